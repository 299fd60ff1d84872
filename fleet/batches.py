"""Mixed purchases: fill large nodes with most of a batch, and buy smaller ones for the rest.

The autoscaler buys one machine type a loop, and as many as the pending pods need. An expander cannot change
that count, but a group's maximum can. So a group whose last node would be a poor buy is capped one node
short, and the pods left over get their own choice in the next loop.

While nodes boot, the autoscaler deals the pending pods round them in no set order, and buys again whenever
a large pod is left with no place. If an older pod is left, it does not even wait for the rest of a new batch,
and buys it piecemeal. So once the ordered nodes would hold all but the newest pods, every group is capped.

It also takes a node for all that it will ever be from the moment that it is Ready, and buys another for a pod
that waits for its GPU driver. A taint prevents that, and the groups are capped whenever the taint may not.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from fleet import fit, marks, schedules, startup
from fleet.bounds import Allowance
from fleet.cluster import Pod, Shape
from fleet.groups import Group, Machine
from fleet.outlook import Outlook
from fleet.plan import Advice
from fleet.resources import Resources, total
from fleet.scene import Scene, Site, pool_of

MOST_NODES = 50
"""In a larger batch, one node more or less does not matter."""
MOST_SHAPES = 200
LEAST_GAIN = 0.03
"""As a share of the node not bought. The rest of the batch waits one loop longer for it."""
GATHERING = 2.0
"""Seconds for which a new pod waits for others, as the autoscaler itself means it to."""
TRUST = 300.0
"""A node that is not Ready this long after its order may never be, so no purchase waits for it."""
COUNTED_ON = 600.0
"""How long after a node registers the autoscaler is sure to count on it. It gives an order 15 minutes."""

Batch = list[tuple[Shape, int]]


def waiting(scene: Scene, advice: Advice) -> Batch:
    """The pods that the autoscaler would buy for, largest first, less those whose nodes are coming."""
    return uncovered(scene, advice, unplaced(scene), scene.blank)


def size(batch: Batch) -> int:
    return sum(count for _, count in batch)


class Capper:
    """Remembers recent orders. After a restart it knows of none, and holds no purchase back for them."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._orders: list[tuple[float, Counter[str]]] = []
        self._ripe_at = math.inf
        self.grown_at = -math.inf

    @property
    def wake_at(self) -> float:
        return min(self._ripe_at, self._orders[0][0] + TRUST if self._orders else math.inf)

    @property
    def bought_at(self) -> float:
        return self._orders[-1][0] if self._orders else -math.inf

    def cap(self, scene: Scene, advice: Advice, receiving: Mapping[str, Pod]) -> Advice:
        """The advice with the sizes that groups should stop at for now. `receiving` has reserved nodes."""
        sizes = scene.sizes
        if grown := +Counter({id_: nodes - self._sizes.get(id_, nodes) for id_, nodes in sizes.items()}):
            self._orders.append((scene.now, grown))
            self.grown_at = scene.now
        self._sizes, self._ripe_at = sizes, math.inf
        self._orders = [order for order in self._orders if order[0] <= scene.now < order[0] + TRUST]
        if not (pods := _hopeful(scene)):
            return advice
        if scene.coming and not any(group.problem for group in scene.groups.values() if group.elastic):
            advice = replace(advice, short=_is_short(scene, advice, pods))
        if any(not pod.node and _is_closed(scene, name) for name, pod in receiving.items()):
            return replace(advice, caps=sizes)  # The node opens again in a moment.
        empty = (site for site in scene.elastic if is_due(site, scene.now) and not site.host.evictees)
        starting = Counter(site.group.id for site in empty if site.group)
        due = scene.blank & sum([grown for _, grown in self._orders], starting)
        if scene.config.features.mixed_purchases:
            advice = self._cap_batch(scene, advice, pods, due)
        return replace(advice, caps={**advice.caps, **_device_caps(scene, advice, pods, due)})

    def _cap_batch(self, scene: Scene, advice: Advice, pods: list[Pod], due: Counter[str]) -> Advice:
        plain = all(map(is_plain, {pod.shape for pod in pods}))
        ripe = [pod for pod in pods if pod.created + GATHERING <= scene.now]
        if plain and due and not uncovered(scene, advice, ripe, due):
            ripening = (pod.created + GATHERING for pod in pods)
            self._ripe_at = min([at for at in ripening if at > scene.now], default=math.inf)
            return replace(advice, caps=scene.sizes)
        caps = mixed(scene, advice, uncovered(scene, advice, pods, scene.blank))
        return replace(advice, caps=caps, in_step=plain)


def unwanted(scene: Scene, advice: Advice, swapping: Collection[str]) -> frozenset[str]:
    """The groups with nodes on order that nothing needs, `swapping` being those that a swap buys from."""
    shapes = {pod.shape for pod in unplaced(scene)} if scene.coming else set()
    nodes = Counter(pool_of(site).name for site in scene.elastic if not site.leaving)

    def is_wanted(group: Group) -> bool:
        least = max(schedules.minimum(scene.pools[group.pool], scene.now), advice.minimums.get(group.pool, 0))
        machine = group.machine
        return not machine or nodes[group.pool] < least or any(fit.takes(machine, each) for each in shapes)

    return frozenset(id_ for id_ in scene.coming if id_ not in swapping and not is_wanted(scene.groups[id_]))


def _is_short(scene: Scene, advice: Advice, pods: list[Pod]) -> bool:
    machines = [group.machine for group in scene.groups.values() if group.can_grow and group.machine]
    left = uncovered(scene, advice, pods, scene.blank)[:MOST_SHAPES]
    return any(fit.takes(machine, shape) for shape, _ in left for machine in machines)


def _is_closed(scene: Scene, name: str) -> bool:
    return marks.CLOSED in scene.sites[name].host.node.taints


def is_due(site: Site, now: float) -> bool:
    """Whether a node has registered, and may yet get what it lacks."""
    return bool(site.awaits) and not site.leaving and now < site.host.node.created + startup.ALLOWANCE


def _has_devices(machine: Machine) -> bool:
    return bool(machine.allocatable.gpu or machine.extended)


def _device_caps(scene: Scene, advice: Advice, pods: list[Pod], due: Counter[str]) -> dict[str, int]:
    """Caps on the groups with devices, if the pods that need them will fit on nodes that are starting."""
    machines = {id_: g.machine for id_, g in scene.groups.items() if g.elastic and g.machine}
    equipped = {id_ for id_, machine in machines.items() if _has_devices(machine)}
    due = Counter({id_: due[id_] for id_ in equipped if due[id_]})
    taken = [site for site in scene.elastic if is_due(site, scene.now) and site.host.evictees]
    asking = {pod.shape for pod in pods if (due or taken) and (pod.shape.requests.gpu or pod.shape.extended)}
    shapes = {shape for shape in asking if any(fit.takes(machines[id_], shape) for id_ in equipped)}
    left = [pod for pod in pods if pod.shape in shapes]
    for site in taken:
        assert site.machine
        free = site.host.free._replace(gpu=site.machine.allocatable.gpu)
        _, rest = _fill_one(list(Counter(pod.shape for pod in left).items()), site.machine, free)
        left = [pod for shape, count in rest for pod in [p for p in left if p.shape is shape][:count]]
    if not shapes or uncovered(scene, advice, left, due):
        return {}
    # Where more than room decides, the autoscaler judges better, for as long as it counts on the nodes.
    nodes = [site.host.node for site in scene.elastic if site.group and site.group.id in due]
    counted = sum(marks.STARTING in n.taints and scene.now < n.created + COUNTED_ON for n in nodes)
    if not taken and counted >= due.total() and not all(map(is_plain, shapes)):
        return {}
    return {id_: scene.sizes[id_] for id_ in equipped}


def unplaced(scene: Scene) -> list[Pod]:
    pending = scene.cluster.pending
    return [pod for pod in pending if pod.unschedulable and not (pod.shape.per_node or pod.shape.expendable)]


def _hopeful(scene: Scene) -> list[Pod]:
    """Not the pods that suit no machine, once the autoscaler has had long enough to show otherwise."""
    pods, long_ago = unplaced(scene), scene.now - TRUST
    machines = [group.machine for group in scene.groups.values() if group.elastic and group.machine]
    old = {pod.shape for pod in pods if pod.created <= long_ago}
    hopeless = {s for s in old if len(old) <= MOST_SHAPES and not any(fit.takes(m, s) for m in machines)}
    return [pod for pod in pods if pod.shape not in hopeless]


def is_plain(shape: Shape) -> bool:
    """Whether it needs nothing of a suitable node but room."""
    return not (shape.claims or shape.host_ports or shape.extended or shape.pod_terms or shape.spreads)


def uncovered(scene: Scene, advice: Advice, pods: list[Pod], coming: Counter[str]) -> Batch:
    batch = list(Counter(pod.shape for pod in pods).items())
    batch.sort(key=lambda each: each[0].requests, reverse=True)
    for group in scene.groups.values() if len(batch) <= MOST_SHAPES else ():
        _, batch = fill(batch, group, advice, min(coming[group.id], MOST_NODES) if group.can_grow else 0)
    return batch


def mixed(scene: Scene, advice: Advice, batch: Batch) -> dict[str, int]:
    """Caps for the groups whose last node would be a poor buy for a batch."""
    if not (scene.config.features.mixed_purchases and size(batch) > 1 and len(batch) <= MOST_SHAPES):
        return {}
    allowance = Allowance.of(scene)
    spare = {group.id: allowance.room(group)[0] for group in scene.groups.values() if group.can_grow}
    groups = [scene.groups[id_] for id_ in spare]
    lasts = {
        g.id: loads
        for g in groups
        if 1 < len(loads := fill(batch, g, advice, MOST_NODES + 1)[0]) <= MOST_NODES
    }
    if not lasts:
        return {}
    outlook = Outlook(advice, list(scene.groups.values()))

    def net_cost(group: Group, load: Batch) -> float:
        assert group.machine
        loads, rest = fill(load, group, advice, min(spare[group.id], MOST_NODES))
        if rest:
            return math.inf
        price, room, count = group.machine.price, advice.rooms[group.id].usable, len(loads)
        used = total([shape.requests.times(pods) for shape, pods in load])
        return price * count - outlook.worth(group.id, room, price, count, used)

    result = {}
    for id_, loads in lasts.items():
        group = scene.groups[id_]
        assert group.machine
        rank = scene.pools[group.pool].priority
        rivals = [
            g
            for g in groups
            if g.machine and g.machine.price < group.machine.price and scene.pools[g.pool].priority >= rank
        ]
        best = min([net_cost(rival, loads[-1]) for rival in rivals], default=math.inf)
        if best < net_cost(group, loads[-1]) - LEAST_GAIN * group.machine.price:
            result[id_] = group.target + len(loads) - 1
    return result


def fill(batch: Batch, group: Group, advice: Advice, most: int) -> tuple[list[Batch], Batch]:
    """The pods on each of up to `most` new nodes of a group, and the rest."""
    loads = list[Batch]()
    while batch and len(loads) < most:
        assert group.machine
        taken, batch = _fill_one(batch, group.machine, advice.rooms[group.id].usable)
        if not taken:
            break
        loads.append(taken)
    return loads, batch


def _fill_one(batch: Batch, machine: Machine, free: Resources) -> tuple[Batch, Batch]:
    """The pods that some room on one node takes, largest first, and the rest."""
    taken, rest, devices = list[tuple[Shape, int]](), [], dict(machine.extended)
    for shape, count in batch:
        fits = 0
        if free.holds(shape.requests) and fit.suits(shape, machine.labels, machine.taints):
            most = [devices.get(name, 0) // amount for name, amount in shape.extended]
            fits = min(count, fit.copies(free, shape.requests), *most)
            devices |= {name: devices.get(name, 0) - fits * amount for name, amount in shape.extended}
            free = free.minus(shape.requests.times(fits))
            taken += [(shape, fits)] if fits else []
        if fits < count:
            rest.append((shape, count - fits))
    return taken, rest
