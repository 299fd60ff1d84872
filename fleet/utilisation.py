"""The utilisation rule: grow a pool whose requests pass a share of its allocatable.

Nodes that are ordered but still booting count as allocatable, so the rule asks once and then waits. Nodes
go back only when the pool would stay at or under the line that the rule grew it to, so it never buys what
was just released, and nothing it bought is released until demand falls.
"""

import math
from collections import Counter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from fleet import fit
from fleet.config.capacity import Utilisation
from fleet.config.pools import Pool
from fleet.groups import Machine
from fleet.resources import NOTHING, Resources, total
from fleet.scene import Scene

PENDING_PATIENCE = 300.0
"""A pod that has waited this long is stuck on something that a node will not cure."""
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
    machines: tuple[Machine, ...]
    in_use: bool
    """It runs pods other than DaemonSets and placeholders."""


# Every node that might go asks about its pool, so a pool is added up once for each scene.
_loads: WeakKeyDictionary[Scene, dict[str, _Load | None]] = WeakKeyDictionary()


def minimums(scene: Scene) -> dict[str, int]:
    """The sizes that utilisation rules want now, by pool."""
    sizes = ((pool.name, reading(scene, pool).size) for pool in scene.config.pools if pool.utilisation)
    return {name: size for name, size in sizes if size}


def next_change(scene: Scene) -> float:
    """When a rule next stops waiting for a pending pod."""
    ruled = any(pool.utilisation for pool in scene.config.pools)
    ends = (pod.created + PENDING_PATIENCE for pod in (scene.cluster.pending if ruled else ()))
    return min((end for end in ends if end > scene.now), default=math.inf)


def reading(scene: Scene, pool: Pool) -> Reading:
    """What the pool's rule wants, and why."""
    rule = pool.utilisation
    load = _load(scene, pool) if rule else None
    if not (rule and load and load.in_use):
        return Reading(0, "no pods run on the pool")
    shares = {name: load.requests[i] / load.allocatable[i] for name, i in _watched(rule, load).items()}
    name = max(shares, key=shares.__getitem__, default="CPU")
    share = shares.get(name, 0.0)
    seen = f"{name} requests are {share:.0%} of allocatable"
    if share <= rule.above:
        # With the autoscaler's own timers in charge, only a minimum keeps it from undoing the rule.
        kept = 0 if scene.config.features.hold_and_release else _least_size(rule, load)
        return Reading(kept, f"{seen}, within {rule.above:.0%}")
    seen += f", above {rule.above:.0%}"
    if load.size >= pool.max:
        return Reading(pool.max, f"{seen}, but the pool is at its max of {pool.max}")
    if _pods_are_waiting(scene, load.machines):
        return Reading(load.size, f"{seen}, but pending pods get their nodes first")
    more = _nodes_to(rule.target, rule, load) if rule.target else rule.step or 1
    size = min(load.size + max(more, 1), pool.max)
    return Reading(size, f"{seen}; growing from {load.size} to {size} nodes")


def would_trigger(scene: Scene, pool: Pool, requests: Resources, allocatable: Resources) -> bool:
    """Whether a pool left with these totals would be fuller than its rule keeps it.

    `requests` are those of all its pods but placeholders, DaemonSets included.
    """
    rule = pool.utilisation
    load = _load(scene, pool) if rule and allocatable != NOTHING else None
    if not (rule and load):
        return False
    gains_pods = requests.pods > load.requests.pods
    return (load.in_use or gains_pods) and _too_full(rule, load, requests, allocatable)


def _load(scene: Scene, pool: Pool) -> _Load | None:
    known = _loads.setdefault(scene, {})
    if pool.name not in known:
        known[pool.name] = _add_up(scene, pool)
    return known[pool.name]


def _add_up(scene: Scene, pool: Pool) -> _Load | None:
    hosts = [site.host for site in scene.elastic if site.pool is pool and not site.leaving]
    if not hosts:
        return None
    groups = [group for group in scene.groups.values() if group.pool == pool.name]
    overhead = Resources(*(amount // len(hosts) for amount in total(host.overhead for host in hosts)))
    requests = total(host.demand.plus(host.overhead) for host in hosts)
    allocatable = total(host.node.allocatable for host in hosts)
    # The largest node makes the rule err towards too few nodes, which its next reading puts right.
    node = max(host.node.allocatable for host in hosts)
    registered = Counter(
        s.group.id for s in scene.elastic if s.group and s.host.node.provider_id not in s.group.leaving
    )
    for group in groups:
        booting = max(group.target - registered[group.id], 0)
        allocatable = allocatable.plus((group.machine.allocatable if group.machine else node).times(booting))
        requests = requests.plus(overhead.times(booting))
    machines = tuple(group.machine for group in groups if group.machine)
    node = max((machine.allocatable for machine in machines), default=node)
    size, in_use = sum(group.target for group in groups), any(host.demand.pods for host in hosts)
    return _Load(size, requests, allocatable, node, overhead, machines, in_use)


def _watched(rule: Utilisation, load: _Load) -> dict[str, int]:
    """The resources that more nodes can bring under the line: not those that DaemonSets alone fill to it."""
    line = rule.target or rule.above
    return {
        name: i
        for name, i in _WATCHED.items()
        if load.allocatable[i] and load.overhead[i] < line * load.node[i]
    }


def _nodes_to(line: float, rule: Utilisation, load: _Load) -> int:
    """How many more nodes bring every resource to the line; negative where there are some to spare."""
    needs = (
        (load.requests[i] - line * load.allocatable[i]) / (line * load.node[i] - load.overhead[i])
        for i in _watched(rule, load).values()
    )
    return math.ceil(round(max(needs, default=0), 9))


def _too_full(rule: Utilisation, load: _Load, requests: Resources, allocatable: Resources) -> bool:
    rest_of_step = (rule.step or 1) - 1
    requests = requests.minus(load.overhead.times(rest_of_step))
    allocatable = allocatable.minus(load.node.times(rest_of_step))
    line = rule.target or rule.above
    return any(requests[i] > line * allocatable[i] for i in _watched(rule, load).values())


def _least_size(rule: Utilisation, load: _Load) -> int:
    spare = -_nodes_to(rule.target or rule.above, rule, load) - ((rule.step or 1) - 1)
    return load.size - max(spare, 0)


def _pods_are_waiting(scene: Scene, machines: tuple[Machine, ...]) -> bool:
    shapes = {
        pod.shape
        for pod in scene.cluster.pending
        if not (pod.shape.placeholder or pod.shape.per_node) and scene.now < pod.created + PENDING_PATIENCE
    }
    return any(fit.takes(machine, shape) for shape in shapes for machine in machines)
