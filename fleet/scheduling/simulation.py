"""Where the scheduler would put pods: on the cluster's nodes, and on nodes that are yet to be bought.

Spillway cannot place a pod, so it predicts the stock scheduler: of the nodes that pass every filter, those
with the fewest soft taints, and of those the emptiest.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from heapq import merge
from itertools import count, groupby
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from fleet import tuning
from fleet.core import marks
from fleet.core.constraints import HOST_LABEL, Taint, tolerates
from fleet.core.resources import NOTHING, Resources, total
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod, PodTemplate
from fleet.model.snapshot import Snapshot
from fleet.scheduling import compatibility, filters
from fleet.scheduling.allocatable import NextNodes
from fleet.scheduling.table import NodeTable
from fleet.scheduling.topology import Labels, Tests, Topology

_TAINT_WEIGHT = 10.0
"""More than any difference in emptiness."""
_SEARCH = 30
"""What beginning a search takes, in tries of one node."""


@dataclass(eq=False, slots=True)
class SimulatedNode:
    info: NodeInfo
    free: Resources
    soft_taints: int
    row: int = -1
    """Its place in the table, unless it is yet to be bought."""
    arrivals: tuple[Pod, ...] = ()


class Landing(NamedTuple):
    node: SimulatedNode
    weakens: bool = False
    """It is worse there, by one of its preferences."""
    fault: str = ""
    """Why it might not work on some node that the scheduler likes as much."""


class Simulation:
    """`steering` has the taints that we are about to steer with, and `barred` the nodes that take no pods."""

    def __init__(
        self,
        snapshot: Snapshot,
        next_nodes: NextNodes,
        steering: Mapping[str, Sequence[Taint]] | None = None,
        barred: Collection[str] = (),
    ) -> None:
        self.snapshot, self.next_nodes = snapshot, next_nodes
        self._steering, self._barred, self._storage = steering or {}, barred, snapshot.cluster.storage
        self._nodes: dict[int, SimulatedNode] = {}
        self._undo: list[Callable[[], object]] = []
        self._serial = count()
        self._last: tuple[PodTemplate, NDArray[np.float64], NDArray[np.float64]] | None = None
        self.effort = 0
        """How many times a pod has been tried on a node."""

    def feasible(self, pod: Pod) -> list[str]:
        """Every node that the scheduler could bind a pod to."""
        passes = self._filter(pod, {}, self._tests(pod, {}))
        return [node.info.name for node in self._ranked(pod, (), False) if passes(node)]

    def domains(self, pod: Pod, key: str) -> set[str]:
        """The values of a label, such as zones, in which other pods would let a new node take a pod."""
        rows, codes = self.table.domains(key)
        samples = (self.table.infos[int((rows == code).argmax())] for code in codes.values() if code)
        places, required = (info.node.labels for info in samples), self._tests(pod, {}).required
        return {each[key] for each in places if all(test({**each, HOST_LABEL: ""}) for test in required)}

    def accepting(self, pod: Pod, nodes: Iterable[SimulatedNode]) -> Iterator[SimulatedNode]:
        """Those of some new nodes that the pod could be bound to, and would work on."""
        origin, template = self._origin(pod), pod.template
        passes, fault = self._filter(pod, origin, self._tests(pod, origin)), self._fault(pod, origin)
        roomy = (node for node in nodes if filters.fits(node.info, template, node.free))
        return (node for node in roomy if passes(node) and not (fault and fault(node)))

    def pick(
        self, pod: Pod, new: Sequence[SimulatedNode] = (), drained_count: bool = True, spot: bool = True
    ) -> Landing | None:
        """Where the scheduler would put a pod, of the open nodes and some new ones, with or without Spot."""
        self.effort += _SEARCH
        template, origin = pod.template, self._origin(pod)
        tests = self._tests(pod, origin, drained_count)
        passes, fault = self._filter(pod, origin, tests), self._fault(pod, origin)
        liked = [(term,) for term in template.preferred_node_terms if filters.selects((term,), origin)]
        heeds = not (template.tolerations and tolerates(template.tolerations, marks.ELASTIC))
        best, faults = None, dict[int, str]()
        tried = map(self._tried, self._ranked(pod, new, heeds))
        nodes = tried if spot else (node for node in tried if not compatibility.is_spot(node.info))
        for seen, node in enumerate(filter(passes, nodes)):
            labels, tier = node.info.node.labels, node.soft_taints * heeds
            if best and (seen == tuning.SCORED_NODES or (not best[0][0] and tier > best[0][1])):
                break
            suits = all(t(labels) for t in tests.preferred) and all(filters.selects(t, labels) for t in liked)
            rank = not suits, tier, not all(test(labels) for test in tests.spread)
            if best is None or rank < best[0]:
                best = rank, node
            if fault and (why := fault(node)):
                faults.setdefault(tier, why)
            if not (fault or rank[0] or rank[2]):
                break
        risk = next((why for tier, why in faults.items() if best and tier <= best[0][1]), "")
        return best and Landing(best[1], best[0][0] or best[0][2], risk)

    def pack(self, pods: Sequence[Pod], group: str, most: int) -> tuple[list[list[Pod]], list[Pod]]:
        """Buy up to `most` nodes as the autoscaler would, first fit. Returns their pods, and the rest."""
        nodes, blank, rest = list[SimulatedNode](), self.next_nodes.by_group[group], list[Pod]()
        for template, alike in groupby(pods, lambda pod: pod.template):
            start = 0
            if not filters.fits(blank, template):
                rest += alike
                continue
            for pod in alike:
                # Without rules, a pod finds no room where the one like it before it found none.
                tests = self._tests(pod, {})
                start = 0 if pod.claims or tests.required else start
                later = range(start, len(nodes))
                roomy = (n for n in later if filters.has_room(nodes[n].free, template.requests))
                passes = self._filter(pod, {}, tests)
                start = next((n for n in roomy if passes(nodes[n])), len(nodes))
                if start == len(nodes) < most:
                    mark, node = len(self._undo), self.add(self.new_node(group))
                    if self._filter(pod, {}, self._tests(pod, {}))(node):
                        nodes.append(node)
                    else:
                        self._rewind(mark)
                if start < len(nodes):
                    self.place(pod, nodes[start])
                else:
                    rest.append(pod)
        return [list(node.arrivals) for node in nodes], rest

    def fill(self, pods: Sequence[Pod], node: SimulatedNode) -> list[Pod]:
        """Place what pods a node takes, and return the rest."""
        rest = []
        for pod in pods:
            if any(self.accepting(pod, [node])):
                self.place(pod, node)
            else:
                rest.append(pod)
        return rest

    # Changes. Those made within `attempt` are taken back at its end.

    @contextmanager
    def attempt(self) -> Iterator[None]:
        mark = len(self._undo)
        try:
            yield
        finally:
            self._rewind(mark)

    def new_node(self, group: str) -> SimulatedNode:
        """A group's next node, which is not part of the cluster until it is added."""
        info, name = self.next_nodes.by_group[group], f"{group}#{next(self._serial)}"
        node = msgspec.structs.replace(info.node, name=name, labels={**info.node.labels, HOST_LABEL: name})
        return SimulatedNode(info.but(node=node, name=name), info.free, self._most_steered)

    def add(self, node: SimulatedNode) -> SimulatedNode:
        if topology := self._topology:
            if kept_off := [p for p in node.info.pods if topology.repels(p.template, node.info.node.labels)]:
                node.info = node.info.but(pods=tuple([p for p in node.info.pods if p not in kept_off]))
                node.free = node.free.plus(total([p.template.requests for p in kept_off]))
            topology.added.append(node.info)
            self._undo.append(topology.added.pop)
            self._count(node.info.pods, node.info, 1)
        return node

    def once_up(self, info: NodeInfo) -> SimulatedNode:
        """A node as it will be with its devices in, its startup taints off and its terminating pods gone."""
        node, machine = info.node, info.machine
        if machine:
            size = node.allocatable._replace(gpu=max(node.allocatable.gpu, machine.allocatable.gpu))
            taints = tuple([t for t in machine.taints if not self.snapshot.autoscaler.is_temporary(t)])
            node = msgspec.structs.replace(node, allocatable=size, taints=taints, extended=machine.extended)
        up = NodeInfo(node, tuple([pod for pod in info.pods if not pod.terminating]))
        return SimulatedNode(up, up.free, 0)

    def place(self, pod: Pod, node: SimulatedNode) -> None:
        self._undo.append(partial(self._set, node, node.free, node.arrivals))
        self._set(node, node.free.minus(pod.template.requests), (*node.arrivals, pod))
        self._count((pod,), node.info, 1)

    def close(self, info: NodeInfo) -> None:
        """Place nothing more on a node."""
        row = self.table.rows[info.name]
        self._undo.append(partial(self._emptiness.__setitem__, row, self._emptiness[row]))
        self._emptiness[row] = -np.inf

    def drain(self, info: NodeInfo) -> None:
        self.close(info)
        if (topology := self._topology) and info not in topology.drained:
            topology.drained.append(info)
            self._undo.append(topology.drained.pop)
            self._count(info.movable, info, -1)

    # Looking

    def node(self, name: str) -> SimulatedNode:
        return self._at(self.table.rows[name])

    def room_beside(self, infos: Iterable[NodeInfo]) -> Resources:
        """The free room of all the other usable nodes together, before any change."""
        room = self._spare
        for info in infos:
            room = room.minus(self._spares.get(info.name, NOTHING))
        return room

    def stacked(self, pods: Iterable[Pod]) -> list[Pod]:
        """Those of the pods whose workload would rather be spread over nodes, and is all on one."""
        topology, spread = self._topology, (pod for pod in pods if pod.template.spreads)
        return [pod for pod in spread if topology.is_stacked(pod.template)] if topology else []

    def _tried(self, node: SimulatedNode) -> SimulatedNode:
        self.effort += 1
        return node

    def _rewind(self, mark: int) -> None:
        while len(self._undo) > mark:
            self._undo.pop()()

    def _set(self, node: SimulatedNode, free: Resources, arrivals: tuple[Pod, ...]) -> None:
        node.free, node.arrivals = free, arrivals
        if node.row >= 0:
            self._free[:, node.row] = free
            if self._emptiness[node.row] > -np.inf:
                self._emptiness[node.row] = _emptiness(node.info, free)

    def _count(self, pods: Sequence[Pod], info: NodeInfo, step: int) -> None:
        if topology := self._topology:
            for pod in pods:
                topology.add(pod, info, step)
                self._undo.append(partial(topology.add, pod, info, -step))

    def _origin(self, pod: Pod) -> Labels:
        return self.snapshot.nodes[pod.node].node.labels if pod.node in self.snapshot.nodes else {}

    def _tests(self, pod: Pod, origin: Labels, drained_count: bool = True) -> Tests:
        return self._topology.tests(pod.template, origin, drained_count) if self._topology else Tests()

    def _filter(self, pod: Pod, origin: Labels, tests: Tests) -> Callable[[SimulatedNode], bool]:
        """Every filter but those of `filters.fits`, which the table runs on many nodes at once."""
        template = pod.template
        stored = pod.claims or template.inline_disks or template.device_claims

        def passes(node: SimulatedNode) -> bool:
            info = node.info
            if tests.required and not all(test(info.node.labels) for test in tests.required):
                return False
            if not (stored or template.host_ports or template.extended):
                return True
            residents = info.pods + node.arrivals
            mounts = not stored or filters.mounts(info, pod, residents, self._storage, origin)
            return mounts and filters.fits_beside(info, template, residents)

        return passes

    def _fault(self, pod: Pod, origin: Labels) -> Callable[[SimulatedNode], str] | None:
        disks = compatibility.disk_types(pod, self._storage) if origin else ()
        kept_off = origin and self._has_spot and compatibility.kept_off_spot(self.snapshot, pod)
        if not (origin and (disks or kept_off or self.snapshot.mixes_platforms)):
            return None

        def fault(node: SimulatedNode) -> str:
            why = compatibility.fault(pod.template, disks, origin, node.info)
            return why or (compatibility.spot_fault(node.info) if kept_off else "")

        return fault

    def _ranks(self, template: PodTemplate, heeds: bool) -> NDArray[np.float64]:
        """The scheduler's order of the table: infinity for nodes that are closed or fail `filters.fits`."""
        if self._last is None or self._last[0] is not template:
            (cores, size, soft), asked = self._scales, template.requests
            burden = soft * heeds + asked[0] / cores + asked[1] / size
            ranks = np.where(self.table.allowed(template), burden, np.inf)
            self._last = template, ranks, np.array([[amount or -np.inf] for amount in asked], float)
        ranks = self._last[1] - self._emptiness
        ranks[np.logical_or.reduce(self._free < self._last[2])] = np.inf
        return ranks

    def _ranked(self, pod: Pod, new: Sequence[SimulatedNode], heeds: bool) -> Iterator[SimulatedNode]:
        """The nodes that pass `filters.fits`, in the scheduler's order but for the pod's preferences."""

        def rank(node: SimulatedNode) -> float:
            emptiness = _emptiness(node.info, node.free.minus(pod.template.requests))
            return _TAINT_WEIGHT * node.soft_taints * heeds - emptiness

        def existing() -> Iterator[SimulatedNode]:
            ranks = self._ranks(pod.template, heeds)
            # The best will usually do, so they are found one at a time and not sorted.
            while ranks.size and ranks[row := int(ranks.argmin())] < np.inf:
                yield self._at(row)
                ranks[row] = np.inf

        roomy = [node for node in new if filters.fits(node.info, pod.template, node.free)]
        return iter(merge(sorted(roomy, key=rank), existing(), key=rank)) if roomy else existing()

    def _at(self, row: int) -> SimulatedNode:
        if row not in self._nodes:
            info = self.table.infos[row]
            self._nodes[row] = SimulatedNode(info, info.free, self._soft_taints(info), row)
        return self._nodes[row]

    def _soft_taints(self, info: NodeInfo) -> int:
        keys = {t.key for t in info.node.taints if t.effect == "PreferNoSchedule" and t not in marks.STEERING}
        # The autoscaler is about to taint a released node. Pods planned onto it, or a closed one, undo that.
        if info.node.annotations.get(marks.STATE) == marks.RELEASED or marks.CLOSED in info.node.taints:
            keys.add(marks.CANDIDATE_TAINT)
        return len(keys) + len(self._steering.get(info.name, ()))

    def _is_open(self, info: NodeInfo) -> bool:
        return info.node.ready and not info.leaving and info.name not in self._barred

    @cached_property
    def table(self) -> NodeTable:
        return NodeTable([self.snapshot.nodes[name] for name in sorted(self.snapshot.nodes)])

    @cached_property
    def _emptiness(self) -> NDArray[np.float64]:
        """Minus infinity for a node that takes no pods."""
        return np.array([_emptiness(i, i.free) if self._is_open(i) else -np.inf for i in self.table.infos])

    @cached_property
    def _free(self) -> NDArray[np.float64]:
        columns = [*zip(*[info.free for info in self.table.infos], strict=True)]
        return np.array(columns or [()] * len(NOTHING), float)

    @cached_property
    def _scales(self) -> list[NDArray[np.float64]]:
        """Each node's CPU and memory, and what its soft taints weigh."""
        infos = self.table.infos
        sizes = ([info.node.allocatable[k] or 1 for info in infos] for k in (0, 1))
        soft = [_TAINT_WEIGHT * self._soft_taints(info) for info in infos]
        return [np.array(each, float) for each in (*sizes, soft)]

    @cached_property
    def _spares(self) -> dict[str, Resources]:
        usable = (info for info in self.snapshot.nodes.values() if info.usable and self._is_open(info))
        return {i.name: i.free if min(i.free) >= 0 else Resources(*map(max, i.free, NOTHING)) for i in usable}

    @cached_property
    def _spare(self) -> Resources:
        return total(self._spares.values())

    @cached_property
    def _has_spot(self) -> bool:
        return any(map(compatibility.is_spot, (*self.next_nodes.infos, *self.snapshot.nodes.values())))

    @cached_property
    def _most_steered(self) -> int:
        """How many steering taints an empty node gets."""
        return max(map(len, self._steering.values()), default=0)

    @cached_property
    def _topology(self) -> Topology | None:
        """None where no pod has such rules."""
        cluster = self.snapshot.cluster
        pending = (pod.template.pod_terms or pod.template.spreads for pod in cluster.pending)
        ruled = any(info.has_rules for info in cluster.nodes.values()) or any(pending)
        return Topology(self.snapshot, self.table, self.next_nodes) if ruled else None


def _emptiness(info: NodeInfo, free: Resources) -> float:
    size = info.node.allocatable
    return free[0] / (size[0] or 1) + free[1] / (size[1] or 1)
