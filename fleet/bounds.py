"""The minimum and maximum that each group reports, and whether a purchase is within the limits.

The autoscaler knows only groups, and checks each on its own. Pool bounds, schedules, cluster-wide limits and
bans all have to reach it through these two numbers.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fleet import marks, schedules
from fleet.config import Config
from fleet.groups import Group, Machine
from fleet.plan import Advice
from fleet.resources import NOTHING
from fleet.scene import Scene

STALE_AFTER = 20.0
"""Seconds after which a cluster view no longer justifies a purchase or a removal."""
_MIXED = "the rest of this batch is cheaper on other machines"
_COVERED = "the nodes on order should hold the pending pods"


class Bounds(NamedTuple):
    min: int
    max: int
    reason: str = ""
    """What sets the maximum."""


class Allowance:
    """What may still be bought, under each pool's max and the cluster-wide limits."""

    def __init__(self, config: Config, groups: Sequence[Group], advice: Advice | None = None) -> None:
        self._maxima = {pool.name: pool.max for pool in config.pools}
        self._limits = config.limits
        self.sizes: Counter[str] = Counter()
        others = advice.others if advice else None
        nodes, capacity = others or (0, NOTHING)
        self._spent = {"nodes": nodes, "cores": capacity.cpu / 1000, "memory": capacity.memory}
        self._spent["cost_per_hour"] = 0
        self._limited = any(limit is not None for limit in vars(config.limits).values())
        for group in groups:
            if group.target and (group.machine or group.elastic or others is None):
                own = group.own_machines if self._limited else []
                self.spend(group, group.target - len(own))
                self.sizes[group.pool] += len(own)
                for machine in own:
                    for name, amount in _amounts(machine).items():
                        self._spent[name] += amount

    @classmethod
    def of(cls, scene: Scene) -> "Allowance":
        return cls(scene.config, list(scene.groups.values()), Advice(others=scene.others))

    def _each(self, group: Group) -> dict[str, float]:
        """The most that a VM of the group may take, until Compute Engine has shown what it is."""
        if not self._limited:
            return {}
        if group.machine is None:
            return {"nodes": 1}
        most = _amounts(group.machine)
        for other in map(_amounts, group.alternatives):
            most = {name: max(amount, other[name]) for name, amount in most.items()}
        return most

    def spend(self, group: Group, count: int) -> None:
        self.sizes[group.pool] += count
        for name, amount in self._each(group).items():
            self._spent[name] += amount * count

    def room(self, group: Group) -> tuple[int, str]:
        """How many nodes the group may add, and what stops it there."""
        most = self._maxima.get(group.pool, 0)
        room, reason = most - self.sizes[group.pool], f"pool {group.pool} has a max of {most}"
        for name, amount in self._each(group).items():
            limit = getattr(self._limits, name)
            if limit is not None and amount > 0:
                fits = math.floor((limit - self._spent[name]) / amount + 1e-9)
                if fits < room:
                    room, reason = fits, f"limits.{name} is {limit:g}"
        return max(0, room), reason


def _amounts(machine: Machine) -> dict[str, float]:
    size = machine.capacity
    return {"nodes": 1, "cores": size.cpu / 1000, "memory": size.memory, "cost_per_hour": machine.price}


def is_fresh(advice: Advice, now: float) -> bool:
    return now - advice.at <= STALE_AFTER


def must_keep(
    config: Config,
    advice: Advice,
    provider_id: str,
    annotations: Mapping[str, str],
    residents: Iterable[str],
    now: float,
) -> bool:
    """Whether the autoscaler has to be kept from removing a node, whatever holds are on it so far.

    The mark alone is not enough: it may be an earlier process's, or one that we have yet to take back. Nor
    is the last plan, if a pod has landed since. `residents` are the UIDs of the pods on the node right now.
    """
    if not config.features.hold_and_release:
        return annotations.get(marks.STATE) == marks.HELD  # It is hot.
    released = provider_id in advice.released and annotations.get(marks.STATE) == marks.RELEASED
    stands = released and is_fresh(advice, now) and advice.vetted.issuperset(residents)
    return not stands


def refusal(
    config: Config, groups: Sequence[Group], group_id: str, delta: int, advice: Advice | None = None
) -> str:
    """Why a group may not grow by `delta`, or nothing if it may."""
    group = next((each for each in groups if each.id == group_id), None)
    if group is None or not group.elastic:
        return "it is not in an elastic pool"
    room, reason = Allowance(config, groups, advice).room(group)
    return "" if delta <= room else f"it has room for {room} more, not {delta}: {reason}"


def bounds(config: Config, groups: Sequence[Group], advice: Advice, now: float) -> dict[str, Bounds]:
    fresh = is_fresh(advice, now)
    overtaken = advice.in_step and any(_bought(group, advice) for group in groups if group.elastic)
    pledged = Allowance(config, groups, advice)
    allowance = Allowance(config, groups, advice)
    members: dict[str, list[Group]] = {}
    result: dict[str, Bounds] = {}
    for group in groups:
        members.setdefault(group.pool, []).append(group)
        result[group.id] = Bounds(group.target, group.target, group.problem or "its pool is fixed")
    for pool in config.pools:
        if not pool.elastic:
            continue
        raised = advice.minimums.get(pool.name, 0) if fresh else 0
        least = max(schedules.minimum(pool, now), raised)
        ours = members.get(pool.name, [])
        minimums = _split(least, ours, advice, pledged) if least else Counter()
        for group in ours:
            if group.problem:
                continue
            room, reason = allowance.room(group) if group.can_grow else (0, group.ban or "it has no template")
            low = minimums[group.id]
            if fresh and room:
                base, floor = max(low, group.target), 0 if overtaken else _floor(group, advice)
                if extra := max(0, min(floor - base, pledged.room(group)[0])):
                    pledged.spend(group, extra)
                    low = base + extra
                cap = group.target if overtaken else advice.caps.get(group.id, -1)
                if group.target <= cap < group.target + room:
                    room = cap - group.target
                    reason = _MIXED if room else _COVERED
            result[group.id] = Bounds(low, max(low, group.target + room), reason)
    return result


def is_short(groups: Sequence[Group], advice: Advice, now: float) -> bool:
    """Whether pods are known to need more than all that is on order."""
    return advice.short and is_fresh(advice, now) and not any(_bought(g, advice) for g in groups if g.elastic)


def _bought(group: Group, advice: Advice) -> int:
    """The nodes added since the advice was given, whatever has been removed."""
    then = advice.groups.get(group.id, group)
    return 0 if then is group else max(group.target - then.target, len(group.members - then.members))


def _floor(group: Group, advice: Advice) -> int:
    """A floor asks for so many more nodes, and not for the return of any that have gone since."""
    if group.id not in advice.floors:
        return 0
    wanted = advice.floors[group.id] - advice.groups.get(group.id, group).target
    return group.target + wanted - _bought(group, advice)


def _split(least: int, groups: list[Group], advice: Advice, allowance: Allowance) -> Counter[str]:
    """Share a pool's minimum out: over nodes that stay, then released ones, and only then new ones."""
    shares = Counter({group.id: group.target for group in groups if group.problem})
    left = least - shares.total()
    sound = [group for group in groups if not group.problem]
    staying = {g.id: g.target - len((advice.released & g.members) - g.leaving) for g in sound}
    for ceilings in (staying, {group.id: group.target for group in sound}, None):
        queue = sorted((shares[group.id], group.id, group) for group in sound)
        while left > 0 and queue:
            share, _, group = heapq.heappop(queue)
            if ceilings is None and group.can_grow and allowance.room(group)[0]:
                allowance.spend(group, 1)
            elif ceilings is None or share >= ceilings[group.id]:
                continue
            shares[group.id] += 1
            left -= 1
            heapq.heappush(queue, (share + 1, group.id, group))
    return shares
