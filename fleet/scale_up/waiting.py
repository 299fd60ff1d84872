"""Why a pod is pending: what is on order for it, or why no pool can take it. No decision depends on this."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from enum import auto
from functools import cached_property
from typing import NamedTuple

from fleet.core import marks
from fleet.model.groups import Group
from fleet.model.limits import Allowance
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod
from fleet.model.reasons import Code
from fleet.scale_up.purchases import left_by
from fleet.scheduling import filters
from fleet.scheduling.obstacles import obstacles
from fleet.scheduling.simulation import Simulation
from fleet.scheduling.table import NodeTable


class Wait(Code):
    """docs/answers.md explains each."""

    NO_POOL, ON_ORDER, UNORDERED, FITS, NOMINATED = auto(), auto(), auto(), auto(), auto()
    GATED, EXPENDABLE, DAEMON_SET, UNTRIED = auto(), auto(), auto(), auto()


class Verdict(NamedTuple):
    code: Wait
    text: str
    group: str = ""
    """The group of the node that is coming for the pod."""


def barrier(group: Group, room: int, limit: str) -> str:
    """Why an elastic group with so much room under a limit cannot add a node just now, or nothing."""
    if not group.can_grow:
        return group.problem or group.ban or "its instance template has not been read"
    return "" if room else f"{limit}, which is reached"


def kind_of(pod: Pod) -> Hashable:
    """Pods of one kind have the same obstacles."""
    return pod.template, pod.claims


class Waiting:
    """Answers for the pending pods of one snapshot. It leaves the simulation as it was."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._snapshot = simulation, simulation.snapshot
        allowance, groups = Allowance.of(self._snapshot), self._snapshot.groups.values()
        # `limits.spot` gives way to a pod that has no other pool.
        self._barriers = {g.id: barrier(g, *allowance.hard_room(g)) for g in groups if g.elastic}

    def verdict(self, pod: Pod) -> Verdict:
        template = pod.template
        if pod.gated:
            return Verdict(Wait.GATED, "a scheduling gate keeps it from the scheduler, so nothing is bought")
        if pod.nominated:
            return Verdict(Wait.NOMINATED, f"it waits for preempted pods on {pod.nominated} to stop")
        if nodes := self._simulation.feasible(pod):
            return Verdict(Wait.FITS, self._room(pod, nodes))
        if template.per_node:
            return Verdict(Wait.DAEMON_SET, "it belongs on one node, so no other is bought for it")
        if template.expendable:
            text = f"no node has room, and none is bought for a pod of priority {template.priority}"
            return Verdict(Wait.EXPENDABLE, text)
        if not pod.unschedulable:
            return Verdict(Wait.UNTRIED, "no scheduler has found it unschedulable, so nothing is bought")
        if pod.uid not in self._left:
            group = self._coming_for(pod)
            return Verdict(Wait.ON_ORDER, f"a node of {group} is on its way", group)
        if self._can_buy(pod):
            return Verdict(Wait.UNORDERED, "a pool could take it, and the autoscaler has yet to order a node")
        return Verdict(Wait.NO_POOL, "no pool can take it")

    def stranded(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        """Those of some unschedulable pods whose verdict is `no-pool`."""
        stuck: dict[Hashable, bool] = {}
        for pod in (pod for pod in pods if not pod.nominated):
            if (kind := kind_of(pod)) not in stuck:
                stuck[kind] = not (self._can_buy(pod) or self._simulation.pick(pod))
            if stuck[kind] and pod.uid in self._left:
                yield pod

    def by_group(self, pod: Pod) -> dict[str, str]:
        """For each elastic group, why no new node of it can take the pod, or nothing."""
        known = self._simulation.next_nodes.by_group
        return {
            id_: (id_ in known and self._obstacle(pod, id_)) or why for id_, why in self._barriers.items()
        }

    def by_pool(self, pod: Pod) -> dict[str, Counter[str]]:
        """For each pool, how many of its nodes have each obstacle. Nodes in no pool are under ""."""
        infos, counts = list(self._snapshot.nodes.values()), dict[str, Counter[str]]()
        if pod.template.per_node:
            infos = [i for i in infos if filters.selects(pod.template.node_terms, i.node.labels, i.name)]
        found = obstacles(self._simulation, pod, [self._simulation.node(info.name) for info in infos])
        for info, why in zip(infos, found, strict=True):
            counts.setdefault(info.pool.name if info.pool else "", Counter())[_closure(info) or why] += 1
        return counts

    def summary(self, pod: Pod) -> str:
        """`by_group` in a sentence for each obstacle. It stays the same for as long as the obstacles do."""
        groups, names = self._snapshot.groups, dict[str, dict[str, None]]()
        found = self.by_group(pod)
        variety = Counter(pool for pool, _ in {(groups[id_].pool, why) for id_, why in found.items()})
        for id_, why in found.items():
            names.setdefault(why, {})[groups[id_].pool if variety[groups[id_].pool] == 1 else id_] = None
        sentences = (f"{', '.join(some)}: {why.rstrip('.')}." for why, some in names.items())
        return " ".join(sentences) or "There is no elastic pool."

    def _room(self, pod: Pod, nodes: list[str]) -> str:
        if all(marks.CLOSED in self._snapshot.nodes[name].node.taints for name in nodes):
            return f"it fits on {nodes[0]}, which Spillway has closed and opens for a pod that needs it"
        if not filters.is_modelled(pod, self._snapshot.cluster.storage):
            return f"it fits on {nodes[0]} but for its devices or disks, which Spillway cannot judge"
        return f"it fits on {nodes[0]}, so it waits for the scheduler or a volume, and not for a node"

    def _obstacle(self, pod: Pod, group: str) -> str:
        simulation = self._simulation
        with simulation.attempt():
            return obstacles(simulation, pod, [simulation.add(simulation.new_node(group))])[0]

    def _can_buy(self, pod: Pod) -> bool:
        return any(not self._obstacle(pod, info.group_id) for info in self._on_sale.takers(pod.template))

    def _coming_for(self, pod: Pod) -> str:
        """Orders are filled in turn, so it is the first after which the pod is no longer left."""
        snapshot, orders = self._snapshot, list(self._snapshot.blank.items())

        def covered(count: int) -> bool:
            return pod not in left_by(self._simulation, snapshot.unschedulable, dict(orders[:count]))

        if count := bisect_left(range(len(orders)), True, key=covered):
            return orders[count - 1][0]
        simulation, starting = self._simulation, [i for i in snapshot.elastic if i.due and i.evictees]
        takers = (info for info in starting if any(simulation.accepting(pod, [simulation.once_up(info)])))
        return next(takers, starting[0]).group_id

    @cached_property
    def _on_sale(self) -> NodeTable:
        return NodeTable([i for i in self._simulation.next_nodes.infos if not self._barriers[i.group_id]])

    @cached_property
    def _left(self) -> set[str]:
        """The UIDs of the unschedulable pods that the nodes on order will not hold."""
        snapshot = self._snapshot
        return {pod.uid for pod in left_by(self._simulation, snapshot.unschedulable, snapshot.blank)}


def _closure(info: NodeInfo) -> str:
    if info.leaving:
        return "it is being removed"
    return "it is starting" if info.starting else "" if info.node.ready else "it is not Ready"
