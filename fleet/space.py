"""The cluster's free room, and where the scheduler would put pods that lost their node.

Spillway cannot place a pod. So a move counts as safe only if it works out the way the stock scheduler would
do it (untainted nodes first, then the emptiest), whichever of the evicted pods comes back first.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from fleet import compatibility, fit, marks, volumes
from fleet.cluster import Pod, Shape
from fleet.constraints import HOST_LABEL, ZONE_LABEL, Taint, tolerates
from fleet.groups import Group
from fleet.heat import Heat
from fleet.neighbours import Change, Labels, Neighbours
from fleet.plan import Room
from fleet.resources import Extended, Resources, total
from fleet.scene import Scene, Site

EFFORT = 600_000
"""Pod-against-node checks in one stage of a pass. It bounds the time at any size; the rest waits."""
_SAMPLE = 40
"""Like the scheduler, a search ends once it has found this many nodes that would do."""
_DEAR = 4
"""What weighing a node's labels or score takes, in checks of its room."""
_SIZE = attrgetter("shape.requests")


@dataclass(eq=False, slots=True)
class Bin:
    """A node that pods could go to. One that is yet to be bought has no site."""

    name: str
    labels: Labels
    taints: tuple[Taint, ...]
    size: Resources
    free: Resources
    shunned: int
    """How many soft taints the scheduler sees on it."""
    extended: Extended = ()
    spare: Resources | None = None
    site: Site | None = None
    pool: str = ""
    group: str = ""
    arrivals: tuple[Pod, ...] = ()
    disks: int | None = None
    """How many disks a node that is yet to be bought will attach."""


class Move(NamedTuple):
    pod: Pod
    to: Bin


class Trial(NamedTuple):
    moves: list[Move]
    stuck: list[Pod]
    """Pods that found no place. With any, the move is off."""
    fault: str = ""
    """Set if the first of them has a place, but might not work there."""


class Space:
    def __init__(
        self,
        scene: Scene,
        heat: Heat,
        shapes: Collection[Shape],
        steering: Mapping[str, Sequence[Taint]],
        margins: Mapping[Shape, int],
    ) -> None:
        """`steering` has the taints that we are about to steer with, by node. `Caution` gives `margins`."""
        self.margins = margins
        self._scene = scene
        self._heat = heat
        self._shapes = shapes
        self._steering = steering
        self._neighbours = Neighbours(scene, shapes)
        self._changes: list[Change] = []
        self._gone: list[Labels] = []
        self._closed: set[str] = set()
        self._storage = scene.cluster.storage
        self.receiving: dict[str, Pod] = {}
        """Nodes whose room is spoken for, each with a pod that needs it."""
        self.chosen: dict[str, Pod] = {}
        """Those of them that the scheduler has already chosen for a pod."""
        self.effort = EFFORT

    @cached_property
    def bins(self) -> list[Bin]:
        """Nodes with room for anything, in about the order that the scheduler likes them."""
        least = Resources(*map(min, zip(*(s.requests for s in self._shapes if not s.per_node), strict=True)))
        bins = [
            self._bin(site)
            for name, site in self._scene.sites.items()
            if site.host.usable and not site.leaving and name not in self._heat.hot
            if site.host.free.holds(least)
        ]
        return sorted(bins, key=lambda each: (each.shunned, -_emptiness(each, each.free), each.name))

    def _bin(self, site: Site) -> Bin:
        name, node = site.name, site.host.node
        keys = {t.key for t in node.taints if t.effect == "PreferNoSchedule" and t not in marks.STEERING}
        # The autoscaler is about to taint a released node. Planning pods onto it would undo the release.
        if node.annotations.get(marks.STATE) == marks.RELEASED:
            keys.add(marks.CANDIDATE_TAINT)
        soft = len(keys) + len(self._steering.get(name, ()))
        # A closed node opens again as soon as its room is needed.
        hard = tuple([t for t in node.taints if t.effect != "PreferNoSchedule" and t != marks.CLOSED])
        spare, pool = self._heat.spare.get(name), site.pool.name if site.pool else ""
        size, free = node.allocatable, site.host.free
        group = site.group.id if site.group else ""
        return Bin(name, node.labels, hard, size, free, soft, node.extended, spare, site, pool, group)

    @cached_property
    def _slack(self) -> Resources:
        return total([each.free for each in self.bins])

    def room_beside(self, sites: Sequence[Site]) -> Resources:
        """The free room of all the other nodes together."""
        return self._slack.minus(total([site.host.free for site in sites if site.name in self._binned]))

    def could_hold(self, site: Site) -> bool:
        """Whether the other nodes have room for a node's pods in sum, and for the largest of them."""
        if not site.host.evictees:
            return True
        if self.effort < 0:
            return False
        self.effort -= len(self.bins) // 2
        cpu, memory = site.host.largest[:2]
        return self.room_beside([site]).holds(site.host.needs) and any(
            each.free[0] >= cpu and each.free[1] >= memory and each.site is not site for each in self.bins
        )

    @cached_property
    def _binned(self) -> set[str]:
        return {each.name for each in self.bins}

    @cached_property
    def _emptiest(self) -> int:
        """How many steering taints an empty node gets."""
        return max(map(len, self._steering.values()), default=0)

    def new_bin(self, group: Group, room: Room, serial: int) -> Bin:
        assert group.machine
        shunned = self._emptiest
        name = f"{group.id}#{serial}"
        labels = {ZONE_LABEL: group.zone, **group.machine.labels, HOST_LABEL: name}
        spare = self._heat.spare_when_new(self._scene.pools[group.pool], group.machine)
        taints, extended = group.machine.taints, group.machine.extended
        size, free = room.allocatable, room.usable
        new = Bin(name, labels, taints, size, free, shunned, extended, spare, None, group.pool, group.id)
        new.disks = volumes.disk_limit(group.machine.type, group.machine.capacity.cpu // 1000)
        return new

    def groups_for(self, site: Site, new: Sequence[Bin]) -> set[str]:
        """The groups of those new nodes that some pod of a node is allowed on and would work on."""
        origin = site.host.node.labels
        pods = {pod.shape: pod for pod in site.host.evictees}
        disks = {shape: compatibility.disk_types(pod, self._storage) for shape, pod in pods.items()}
        return {
            each.group
            for each in new
            if any(
                fit.suits(shape, each.labels, each.taints)
                and not compatibility.fault(shape, disks[shape], origin, each.labels, each.taints)
                for shape in pods
            )
        }

    def close(self, name: str) -> None:
        """Plan nothing more onto a node."""
        self._closed.add(name)

    def trial(self, sites: Sequence[Site], new: Sequence[Bin] = (), thorough: bool = False) -> Trial:
        """Try emptying some nodes, both at once and in the order given. Nothing changes.

        If `thorough`, carry on past a pod that is stuck.
        """
        lots = [sorted(site.host.evictees, key=_SIZE) for site in sites]
        pods = sorted(chain(*lots), key=_SIZE)
        if not pods:
            return Trial([], [])
        first = self._run(pods[::-1], sites, new, thorough)
        if first.stuck:
            return first
        orders = [pods, *_in_turn(lots)] if pods[0].shape.requests != pods[-1].shape.requests else []
        if wary := {pod.shape: pod for pod in pods[::-1] if pod.shape in self.margins}:
            orders.append(pods[::-1] + [pod for pod in wary.values() for _ in range(self.margins[pod.shape])])
        others = (self._run(order, sites, new, thorough=False) for order in orders)
        return next((each._replace(moves=first.moves) for each in others if each.stuck), first)

    def lax_trial(self, site: Site) -> Trial:
        """Try emptying a node as the autoscaler would: in one order, and heeding no preferences."""
        pods = sorted(site.host.evictees, key=_SIZE, reverse=True)
        if any(pod.shape in self.margins for pod in pods):
            return Trial([], pods)
        return self._run(pods, [site], (), thorough=False, lax=True)

    def claim(self, pods: Sequence[Pod]) -> list[Move]:
        """Set room aside for pods that are about to need it, as far as there is any."""
        moves = self._run(pods, (), (), thorough=True, lax=True, moving=False).moves if pods else []
        self.commit((), moves)
        return moves

    def reserve(self, pod: Pod, node: str) -> None:
        """Set room aside for a pod on the node that the scheduler has chosen for it."""
        self.chosen[node] = pod
        self.commit((), [Move(pod, each) for each in self.bins if each.name == node])

    def commit(self, sites: Sequence[Site], moves: Iterable[Move]) -> None:
        self._leave(sites)
        self._closed.update(site.name for site in sites)
        for move in moves:
            self._arrive(move.pod, move.to)
            self.receiving[move.to.name] = move.pod

    def _leave(self, sites: Sequence[Site]) -> None:
        for site in sites if self._neighbours.matter else ():
            self._gone.append(site.host.node.labels)
            self._changes += [(pod.shape, site.host.node.labels, -1) for pod in site.host.movable]

    def _arrive(self, pod: Pod, to: Bin) -> None:
        to.free = to.free.minus(pod.shape.requests)
        to.arrivals += (pod,)
        if to.spare is not None:
            to.spare = to.spare.minus(self._heat.use(pod))
        self._changes.append((pod.shape, to.labels, 1))

    def _run(
        self,
        pods: Sequence[Pod],
        sites: Sequence[Site],
        new: Sequence[Bin],
        thorough: bool,
        lax: bool = False,
        moving: bool = True,
    ) -> Trial:
        changes, gone = len(self._changes), len(self._gone)
        self._leave(sites)
        out = self._closed.union(site.name for site in sites)
        bins = [*new, *(each for each in self.bins if each.name not in out)]
        self.effort -= len(bins) // 4
        trial, before, hopeless = Trial([], []), [], set()
        for pod in pods:
            to, fault = (None, "") if pod.shape in hopeless or self.effort < 0 else self._pick(pod, bins, lax)
            if fault and moving:
                to, trial = None, trial if trial.stuck else trial._replace(fault=fault)
            # The scheduler does not know real load, so it would make this node hot rather than try another.
            if to is None or (to.spare is not None and not to.spare.holds(self._heat.use(pod))):
                trial.stuck.append(pod)
                if not pod.claims:
                    hopeless.add(pod.shape)
                if not thorough:
                    break
                continue
            before.append((to, to.free, to.spare, to.arrivals))
            self._arrive(pod, to)
            trial.moves.append(Move(pod, to))
        for to, free, spare, arrivals in reversed(before):
            to.free, to.spare, to.arrivals = free, spare, arrivals
        del self._changes[changes:], self._gone[gone:]
        return trial

    def _pick(self, pod: Pod, bins: list[Bin], lax: bool) -> tuple[Bin | None, str]:
        """Where the pod would land, and what is wrong with any node that the scheduler likes as much."""
        shape = pod.shape
        host = self._scene.cluster.hosts.get(pod.node)
        origin = host.node.labels if host else {}
        tests = self._neighbours.matter and self._neighbours.tests(
            shape, origin, self._changes, self._gone, lax
        )
        if tests:
            self.effort -= len(tests) * len(self._changes)
        cpu, memory = shape.requests[:2]
        picky = bool(tests or shape.picky)
        heeds = not (shape.tolerations and tolerates(shape.tolerations, marks.ELASTIC))
        best, best_rank, found = None, (0, 0.0), 0
        disks = compatibility.disk_types(pod, self._storage) if shape.claims else set()
        wary = bool(origin and (disks or self._scene.mixes_platforms))
        faults: dict[int, str] = {}
        for seen, each in enumerate(bins):
            free = each.free
            if free[0] < cpu or free[1] < memory or not free.holds(shape.requests):
                continue
            if found >= _SAMPLE or (heeds and best and best.site and each.shunned > best.shunned):
                self.effort += len(bins) - seen
                break
            if picky or each.taints:
                self.effort -= _DEAR
                if not (
                    _admits(each, shape, {} if lax else origin)
                    and all(test(each.labels) for test in tests or ())
                ):
                    continue
                if shape.claims and not self._mounts(each, pod, origin):
                    continue
            found += 1
            rank = (-each.shunned * heeds, _emptiness(each, (free[0] - cpu, free[1] - memory)))
            if wary and (fault := compatibility.fault(shape, disks, origin, each.labels, each.taints)):
                faults[rank[0]] = f"{each.name if each.site else f'a node of {each.group}'} {fault}"
            if best is None or rank > best_rank:
                best, best_rank = each, rank
        self.effort -= len(bins) + _DEAR * found
        return best, faults.get(best_rank[0], "")

    def _mounts(self, each: Bin, pod: Pod, origin: Labels) -> bool:
        """Whether the pod's volumes reach a node, and it can attach that many more."""
        found = [self._storage.volume(key) for key in pod.claims]
        unknown = None in found or pod.shape.inline_disks or pod.shape.device_claims or not found
        if unknown and origin and origin.get(ZONE_LABEL) != each.labels.get(ZONE_LABEL):
            return False
        ours = [volume for volume in found if volume]
        for terms in (volume.node_terms for volume in ours if volume.node_terms):
            if not any(fit.selects(term, each.labels, each.name) for term in terms):
                return False
        stated = self._storage.limits.get(each.name)
        limits = stated.limits if stated else {volumes.DISK_DRIVER: each.disks}
        keys = {key for other in (*_residents(each), pod) for key in other.claims}
        attached = Counter(volume.driver for key in keys if (volume := self._storage.volume(key)))
        return all((most := limits.get(v.driver)) is None or attached[v.driver] <= most for v in ours)


def _residents(each: Bin) -> tuple[Pod, ...]:
    return (each.site.host.pods if each.site else ()) + each.arrivals


def _in_turn(lots: list[list[Pod]]) -> Iterator[list[Pod]]:
    """The orders that each node's own trial will take, once the nodes before it have been released."""
    gone = list[Pod]()
    for lot in lots if len(lots) > 1 else ():
        yield gone + lot
        gone = gone + lot[::-1]
    if gone:
        yield gone


def _emptiness(each: Bin, free: Sequence[int]) -> float:
    return free[0] / (each.size[0] or 1) + free[1] / (each.size[1] or 1)


def _admits(each: Bin, shape: Shape, origin: Mapping[str, str]) -> bool:
    if not fit.suits(shape, each.labels, each.taints, each.name):
        return False
    if origin and any(
        fit.selects(t, origin) and not fit.selects(t, each.labels) for t in shape.preferred_node_terms
    ):
        return False
    if not (shape.host_ports or shape.extended):
        return True
    residents = [pod.shape for pod in _residents(each)]
    left = Counter(dict(each.extended))
    for other in (*residents, shape):
        left.subtract(dict(other.extended))
    clash = any(port in other.host_ports for other in residents for port in shape.host_ports)
    return not clash and all(left[name] >= 0 for name, _ in shape.extended)
