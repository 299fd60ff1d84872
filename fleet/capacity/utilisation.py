"""The utilisation rule: grow a pool whose requests pass a share of its allocatable.

Nodes that are ordered but still booting count as allocatable, so the rule asks once and then waits. Nodes
go back only when the pool would stay at or under the line that the rule grew it to, so it never buys what
was just released, and nothing it bought is released until demand falls.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleet import tuning
from fleet.capacity import schedules
from fleet.config.capacity import Utilisation as Rule
from fleet.config.pools import Pool
from fleet.core.resources import NOTHING, Resources, total
from fleet.cost.objective import Move
from fleet.model.nodes import NodeInfo
from fleet.model.snapshot import Snapshot
from fleet.scheduling.allocatable import NextNodes
from fleet.state import State

_WATCHED = {"CPU": 0, "memory": 1, "GPU": 2}


class Reading(NamedTuple):
    size: int
    """The size that the rule wants; zero when it asks for nothing."""
    reason: str


class _Load(NamedTuple):
    size: int
    requests: Resources
    allocatable: Resources
    node: Resources
    """The allocatable of one more node."""
    overhead: Resources
    """What DaemonSets take of each node."""
    in_use: bool
    """It runs pods other than DaemonSets and placeholders."""


Totals = Mapping[str, tuple[Resources, Resources]]
"""The requests and allocatable of pools that have a rule."""


class Utilisation:
    """The rules' readings in one pass, and each pool's minimum."""

    def __init__(self, snapshot: Snapshot, state: State, next_nodes: NextNodes) -> None:
        self._snapshot, self._state, self._next_nodes = snapshot, state, next_nodes
        self._rules = {pool.name: pool.utilisation for pool in snapshot.config.pools if pool.utilisation}
        self._loads = {name: _add_up(snapshot, snapshot.pools[name]) for name in self._rules}
        self.minimums = {n: size for n in self._rules if (size := self.reading(snapshot.pools[n]).size)}
        scheduled = {pool.name: schedules.minimum(pool, state.now) for pool in snapshot.config.pools}
        self.least = {name: max(size, self.minimums.get(name, 0)) for name, size in scheduled.items()}
        for pool in snapshot.config.pools:
            state.reached(schedules.next_change(pool, state.now))

    def reading(self, pool: Pool) -> Reading:
        """What the pool's rule wants, and why."""
        rule, load = self._rules.get(pool.name), self._loads.get(pool.name)
        if not (rule and load and load.in_use):
            return Reading(0, "no pods run on the pool")
        shares = {name: load.requests[i] / load.allocatable[i] for name, i in _watched(rule, load).items()}
        name = max(shares, key=shares.__getitem__, default="CPU")
        seen = f"{name} requests are {shares.get(name, 0.0):.0%} of allocatable"
        if shares.get(name, 0.0) <= rule.above:
            # With the autoscaler's own timers in charge, only a minimum keeps it from undoing the rule.
            kept = 0 if self._snapshot.config.features.hold_and_release else _least_size(rule, load)
            return Reading(kept, f"{seen}, within {rule.above:.0%}")
        seen += f", above {rule.above:.0%}"
        if load.size >= pool.max:
            return Reading(pool.max, f"{seen}, but the pool is at its max of {pool.max}")
        young = (p for p in self._snapshot.pending if not self._state.reached(p.created + tuning.STUCK_POD))
        waiting = dict.fromkeys(pod.template for pod in young if not pod.template.placeholder)
        if any(info.pool is pool for template in waiting for info in self._next_nodes.takers(template)):
            return Reading(load.size, f"{seen}, but pending pods get their nodes first")
        step = _nodes_to(rule.target, rule, load) if rule.target else rule.step or 1
        size = min(load.size + max(step, 1), pool.max)
        return Reading(size, f"{seen}; growing from {load.size} to {size} nodes")

    def totals(self) -> Totals:
        return self.after({}, (), (), [info for info in self._snapshot.elastic if not info.leaving])

    def after(
        self, totals: Totals, gone: Sequence[NodeInfo], moves: Sequence[Move], new: Sequence[NodeInfo]
    ) -> Totals:
        """The totals of the pools that a change touches. Placeholders do not count."""
        if not self._rules:
            return {}
        real = (move for move in moves if not move.pod.template.placeholder)
        steps = [(to.info.pool, pod.template.requests, NOTHING) for pod, to in real]
        for sign, infos in ((1, new), (-1, gone)):
            steps += [
                (i.pool, i.demand.plus(i.overhead).times(sign), i.node.allocatable.times(sign)) for i in infos
            ]
        changed: dict[str, tuple[Resources, Resources]] = {}
        for pool, requests, size in steps:
            if pool and pool.name in self._rules:
                before = changed.get(pool.name) or totals.get(pool.name, (NOTHING, NOTHING))
                changed[pool.name] = before[0].plus(requests), before[1].plus(size)
        return changed

    def would_trigger(self, pool: str, requests: Resources, allocatable: Resources) -> bool:
        """Whether a pool left with these totals would be fuller than its rule keeps it."""
        if not (load := self._loads[pool]) or allocatable == NOTHING:
            return False
        in_use = load.in_use or requests.pods > load.requests.pods
        return in_use and _too_full(self._rules[pool], load, requests, allocatable)


def _add_up(snapshot: Snapshot, pool: Pool) -> _Load | None:
    infos = [info for info in snapshot.elastic if info.pool is pool and not info.leaving]
    if not infos:
        return None
    groups = [group for group in snapshot.groups.values() if group.pool == pool.name]
    overhead = Resources(*(amount // len(infos) for amount in total(info.overhead for info in infos)))
    requests = total(info.demand.plus(info.overhead) for info in infos)
    allocatable = total(info.node.allocatable for info in infos)
    # The largest node makes the rule err towards too few nodes, which its next reading puts right.
    node = max(info.node.allocatable for info in infos)
    staying = (i for i in snapshot.elastic if i.group and i.node.provider_id not in i.group.leaving)
    registered = Counter(info.group_id for info in staying)
    for group in groups:
        booting = max(group.target - registered[group.id], 0)
        allocatable = allocatable.plus((group.machine.allocatable if group.machine else node).times(booting))
        requests = requests.plus(overhead.times(booting))
    machines = tuple(group.machine for group in groups if group.machine)
    node = max((machine.allocatable for machine in machines), default=node)
    size, in_use = sum(group.target for group in groups), any(info.demand.pods for info in infos)
    return _Load(size, requests, allocatable, node, overhead, in_use)


def _watched(rule: Rule, load: _Load) -> dict[str, int]:
    """The resources that more nodes can bring under the line: not those that DaemonSets alone fill to it."""
    line = rule.target or rule.above
    watched = ((name, i) for name, i in _WATCHED.items() if load.allocatable[i])
    return {name: i for name, i in watched if load.overhead[i] < line * load.node[i]}


def _nodes_to(line: float, rule: Rule, load: _Load) -> int:
    """How many more nodes bring every resource to the line; negative where there are some to spare."""
    needs = (
        (load.requests[i] - line * load.allocatable[i]) / (line * load.node[i] - load.overhead[i])
        for i in _watched(rule, load).values()
    )
    return math.ceil(round(max(needs, default=0), 9))


def _too_full(rule: Rule, load: _Load, requests: Resources, allocatable: Resources) -> bool:
    rest_of_step = (rule.step or 1) - 1
    requests = requests.minus(load.overhead.times(rest_of_step))
    allocatable = allocatable.minus(load.node.times(rest_of_step))
    line = rule.target or rule.above
    return any(requests[i] > line * allocatable[i] for i in _watched(rule, load).values())


def _least_size(rule: Rule, load: _Load) -> int:
    spare = -_nodes_to(rule.target or rule.above, rule, load) - ((rule.step or 1) - 1)
    return load.size - max(spare, 0)
