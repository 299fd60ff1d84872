"""Steers the autoscaler's purchases through each group's maximum, since an expander cannot change a count.

The autoscaler buys one machine type a loop, and as many as the pending pods need. So a group whose last node
would be a poor buy is capped one node short, and the pods left over get their own choice in the next loop.

While nodes boot, it deals the pending pods round them in no set order, and buys again whenever one is left
with no place. It also buys again for a pod that waits for a GPU driver. So once the ordered nodes would hold
the pods, the groups are capped where they are.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleet import tuning
from fleet.core import marks
from fleet.core.resources import total
from fleet.cost.objective import Valuation
from fleet.model.limits import Allowance
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.pods import Pod
from fleet.model.snapshot import Snapshot
from fleet.scheduling import filters
from fleet.scheduling.simulation import Simulation
from fleet.state import State


class Caps(NamedTuple):
    """The fields of `ProviderPolicy` with these names."""

    caps: Mapping[str, int] = {}
    in_step: bool = False
    short: bool = False


def note_orders(snapshot: Snapshot, state: State) -> None:
    """After a restart no order is known, and no purchase is held back for one."""
    if grown := +Counter({id_: size - state.sizes.get(id_, size) for id_, size in snapshot.sizes.items()}):
        state.orders, state.grown_at = (*state.orders, (state.now, dict(grown))), state.now
        if grown.keys() - {id_ for each in state.swaps for id_ in each.swap.buy}:
            state.scaled_up_at = state.now
    if any(size < state.sizes.get(id_, 0) for id_, size in snapshot.sizes.items()):
        state.shrunk_at = state.now
    state.sizes = snapshot.sizes
    recent = (each for each in state.orders if each[0] <= state.now)
    state.orders = tuple([each for each in recent if not state.reached(each[0] + tuning.ORDER_TRUST)])


def cap(simulation: Simulation, valuation: Valuation, state: State) -> Caps:
    snapshot, next_nodes = simulation.snapshot, simulation.next_nodes
    pods = buyable(simulation, state)
    if not pods:
        return Caps()
    starting = Counter(info.group_id for info in snapshot.elastic if info.due and not info.evictees)
    # In the order that they will come up in, which decides the pods that each gets.
    due = sum([Counter(grown) for _, grown in state.orders], starting) & snapshot.blank
    modelled = all(filters.is_modelled(pod, snapshot.cluster.storage) for pod in pods)
    mixing = snapshot.config.features.mixed_purchases
    with simulation.attempt():
        rest = uncovered(simulation, pods, snapshot.blank)
        caps = mixed(simulation, valuation, rest) if mixing and modelled else {}
    is_read = not any(group.problem for group in snapshot.groups.values() if group.elastic)
    takers = (info.group for pod in rest for info in next_nodes.takers(pod.template))
    short = bool(snapshot.coming) and is_read and any(group and group.can_grow for group in takers)
    if mixing and modelled and due:
        # The newest pods wait for the rest of their batch, which the autoscaler would not let them.
        ripe = [pod for pod in pods if state.reached(pod.created + tuning.GATHERING)]
        left = {pod.template for pod in left_by(simulation, ripe, due)}
        if not left:
            return Caps(snapshot.sizes, short=short)
        usable = [next_nodes.groups_for(template) for template in left]
        if all(usable):
            caps |= {id_: n for id_, n in snapshot.sizes.items() if not any(id_ in each for each in usable)}
    return Caps(caps | _device_caps(simulation, pods, due, state), mixing and modelled, short)


def buyable(simulation: Simulation, state: State) -> list[Pod]:
    """The pending pods that the autoscaler may buy for."""
    snapshot, takers = simulation.snapshot, simulation.next_nodes.takers
    return [p for p in snapshot.unschedulable if any(takers(p.template)) or _may_fit(p, snapshot, state)]


def _may_fit(pod: Pod, snapshot: Snapshot, state: State) -> bool:
    """Whether the autoscaler, which copies real nodes, may yet buy for a pod that suits no template."""
    if state.reached(pod.created + tuning.STUCK_POD):
        return False
    real = (NodeInfo(node) for node, _ in state.real_nodes.values())
    suited = (i for i in real if filters.selects(pod.template.node_terms, i.node.labels))
    fits = any(filters.has_room(info.room, pod.template.requests) for info in suited)
    return fits or not filters.is_modelled(pod, snapshot.cluster.storage)


def unwanted(simulation: Simulation, state: State, minimums: Mapping[str, int]) -> Counter[str]:
    """How many of each group's held-up orders no pod, swap or minimum needs."""
    snapshot, next_nodes = simulation.snapshot, simulation.next_nodes
    held = Counter({id_: snapshot.groups[id_].held_up for id_ in next_nodes.by_group}) & snapshot.blank
    if not held:
        return held
    pods, sizes = snapshot.unschedulable, Counter[str]()
    for id_, size in snapshot.sizes.items():
        sizes[snapshot.groups[id_].pool] += size
    odd = {pod.template for pod in pods if not filters.is_modelled(pod, snapshot.cluster.storage)}
    swapped, spare = Counter([id_ for each in state.swaps for id_ in each.swap.buy]), Counter[str]()
    with simulation.attempt():
        rest = uncovered(simulation, pods, snapshot.blank - held)
        for id_ in sorted(held, key=lambda id_: (next_nodes.by_group[id_].room, id_), reverse=True):
            loads, rest = simulation.pack(rest, id_, held[id_])
            if not any(id_ in next_nodes.groups_for(template) for template in odd):
                pool = snapshot.groups[id_].pool
                spare[id_] = max(0, min(held[id_] - len(loads) - swapped[id_], sizes[pool] - minimums[pool]))
                sizes[pool] -= spare[id_]
    return +spare


def uncovered(simulation: Simulation, pods: Sequence[Pod], coming: Mapping[str, int]) -> list[Pod]:
    """Place pods on the nodes that are starting or on order, and return those that are left."""
    rest, snapshot = list(pods), simulation.snapshot
    for info in snapshot.elastic:
        if info.due and info.evictees:
            rest = simulation.fill(rest, simulation.once_up(info))
    for id_, count in coming.items():
        if rest and snapshot.groups[id_].can_grow:
            _, rest = simulation.pack(rest, id_, min(count, tuning.BATCH_NODES))
    return rest


def left_by(simulation: Simulation, pods: Sequence[Pod], coming: Mapping[str, int]) -> list[Pod]:
    """The pods that `uncovered` would leave. Nothing changes."""
    with simulation.attempt():
        return uncovered(simulation, pods, coming)


def _device_caps(simulation: Simulation, pods: list[Pod], due: Counter[str], state: State) -> dict[str, int]:
    """Caps on the groups with devices, if the pods that need them will fit on nodes that are starting."""
    snapshot, next_nodes = simulation.snapshot, simulation.next_nodes
    asking = [pod for pod in pods if pod.template.requests.gpu or pod.template.extended]
    asking = [pod for pod in asking if any(next_nodes.takers(pod.template))]
    if not asking or left_by(simulation, asking, due):
        return {}
    caps = {i.group_id: snapshot.sizes[i.group_id] for i in next_nodes.infos if i.room.gpu or i.node.extended}
    others = [pod for pod in pods if not (pod.template.requests.gpu or pod.template.extended)]
    for template in {pod.template for pod in left_by(simulation, asking + others, snapshot.blank)}:
        takers = {id_ for id_ in next_nodes.groups_for(template) if snapshot.groups[id_].can_grow}
        if takers and takers <= caps.keys():
            return {}  # Another pod needs one more of those machines.
    # Of a pod that we cannot model the autoscaler judges better, for as long as it counts on the nodes.
    nodes = [info.node for info in snapshot.elastic if info.due and info.group_id in caps]
    counted = sum(
        not state.reached(n.created + tuning.COUNTED_ON) for n in nodes if marks.STARTING in n.taints
    )
    modelled = all(filters.is_modelled(pod, snapshot.cluster.storage) for pod in asking)
    return caps if modelled or counted < max(len(nodes), sum(due[id_] for id_ in caps)) else {}


def mixed(simulation: Simulation, valuation: Valuation, pods: Sequence[Pod]) -> dict[str, int]:
    """Caps for the groups whose last node would be a poor buy for a batch."""
    snapshot = simulation.snapshot
    nodes = {id_: i for id_, i in simulation.next_nodes.by_group.items() if snapshot.groups[id_].can_grow}
    if len(pods) < 2 or len(pods) * len(nodes) > tuning.BATCH_EFFORT:
        return {}
    allowance = Allowance.of(snapshot)

    def net_cost(id_: str, load: list[Pod], to_beat: float = math.inf) -> float:
        info, used = nodes[id_], total([pod.template.requests for pod in load])

        def of(count: int) -> float:
            return info.price * count - valuation.purchase(id_, info.room, info.price, count, used)

        least = max([1, *(math.ceil(asked / has) for asked, has in zip(used, info.room, strict=True) if has)])
        if info.price * (least - 1) >= to_beat or of(least) >= to_beat:
            return math.inf
        with simulation.attempt():
            most = min(allowance.room(snapshot.groups[id_])[0], tuning.BATCH_NODES)
            loads, rest = simulation.pack(load, id_, most)
        return math.inf if rest else of(len(loads))

    caps = {}
    for id_, info in nodes.items():
        priority = pool_of(info).priority
        cheaper = (each for each, other in nodes.items() if other.price < info.price)
        rivals = [each for each in cheaper if pool_of(nodes[each]).priority >= priority]
        with simulation.attempt():
            loads = simulation.pack(pods, id_, tuning.BATCH_NODES + 1)[0] if rivals else []
        if 1 < len(loads) <= tuning.BATCH_NODES:
            to_beat = net_cost(id_, loads[-1]) - tuning.LEAST_SAVING * info.price
            if any(net_cost(rival, loads[-1], to_beat) < to_beat for rival in rivals):
                caps[id_] = snapshot.sizes[id_] + len(loads) - 1
    return caps
