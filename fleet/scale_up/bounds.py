"""The minimum and maximum that each group reports, and whether a purchase is within the limits.

The autoscaler knows only groups, and checks each on its own. Pool bounds, schedules, cluster-wide limits and
bans all have to reach it through these two numbers.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fleet import tuning
from fleet.capacity import schedules
from fleet.config import Config
from fleet.core import marks
from fleet.model.groups import Group
from fleet.model.limits import Allowance
from fleet.model.prepaid import Margin
from fleet.plan import ProviderPolicy

_MIXED = "the rest of this batch is cheaper on other machines"
_COVERED = "the nodes on order should hold the pending pods"
_PREPAID = "that many are paid for already, and any more get a choice of their own"
_SPOT = "the rest of this batch may be Spot"


class Bounds(NamedTuple):
    min: int
    max: int
    reason: str = ""
    """What sets the maximum."""


def is_fresh(policy: ProviderPolicy, now: float) -> bool:
    return now - policy.at <= tuning.STALE_AFTER


def must_keep(
    config: Config,
    policy: ProviderPolicy,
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
    released = provider_id in policy.released and annotations.get(marks.STATE) == marks.RELEASED
    stands = released and is_fresh(policy, now) and policy.vetted.issuperset(residents)
    return not stands


def refusal(
    config: Config, groups: Sequence[Group], group_id: str, delta: int, policy: ProviderPolicy | None = None
) -> str:
    """Why a group may not grow by `delta`, or nothing if it may."""
    group = next((each for each in groups if each.id == group_id), None)
    if group is None or not group.elastic:
        return "it is not in an elastic pool"
    policy = policy or ProviderPolicy()
    allowance = Allowance(config, groups, policy.others)
    room, reason = allowance.room(group)
    ordered = policy.orders.get(group_id, 0) - _bought(group, policy)
    room = max(room, min(allowance.hard_room(group)[0], max(ordered, _exempt(group, groups, policy))))
    return "" if delta <= room else f"it has room for {room} more, not {delta}: {reason}"


def bounds(config: Config, groups: Sequence[Group], policy: ProviderPolicy, now: float) -> dict[str, Bounds]:
    fresh = is_fresh(policy, now)
    overtaken = policy.in_step and any(_bought(group, policy) for group in groups if group.elastic)
    pledged = Allowance(config, groups, policy.others)
    allowance = Allowance(config, groups, policy.others)
    prepaid = prepaid_batches(config, groups, allowance)
    members: dict[str, list[Group]] = {}
    result: dict[str, Bounds] = {}
    for group in groups:
        members.setdefault(group.pool, []).append(group)
        result[group.id] = Bounds(group.target, group.target, group.problem or "its pool is fixed")
    for pool in config.pools:
        if not pool.elastic:
            continue
        raised = policy.minimums.get(pool.name, 0) if fresh else 0
        least = max(schedules.minimum(pool, now), raised)
        ours = members.get(pool.name, [])
        minimums = _split(least, ours, policy, pledged) if least else Counter()
        for group in ours:
            if group.problem:
                continue
            room, reason = allowance.room(group) if group.can_grow else (0, group.ban or "it has no template")
            low = minimums[group.id]
            if fresh and group.can_grow and (most := allowance.hard_room(group)[0]):
                room = max(room, min(most, _exempt(group, groups, policy)))
                # An order asks for so many more nodes, and not for the return of any that have gone since.
                base, order = max(low, group.target), 0 if overtaken else policy.orders.get(group.id, 0)
                wanted = order and group.target + order - _bought(group, policy)
                # A swap was held to `limits.spot` by what it leaves, with its old nodes gone.
                if extra := max(0, min(wanted - base, pledged.hard_room(group)[0])):
                    pledged.spend(group, extra)
                    low = base + extra
                cap = group.target if overtaken else policy.caps.get(group.id, -1)
                if group.target <= cap < group.target + room:
                    room = cap - group.target
                    reason = _MIXED if room else _COVERED
                if policy.spot and (part := policy.spot.caps.get(group.id, room)) < room:
                    room, reason = part, _SPOT
            if prepaid.get(group.id, room) < room:
                room, reason = prepaid[group.id], _PREPAID
            result[group.id] = Bounds(low, max(low, group.target + room), reason)
    return result


def prepaid_batches(config: Config, groups: Sequence[Group], allowance: Allowance) -> dict[str, int]:
    """Where a purchase stops, so that one group does not take a whole batch for being partly prepaid."""
    if not (config.features.mixed_purchases and any(group.prepaid for group in groups)):
        return {}
    margin = Margin(groups)
    sellers = [group for group in groups if group.can_grow and allowance.room(group)[0]]
    return {group.id: n for group in sellers if len(sellers) > 1 and (n := margin.discounted(group))}


def is_short(groups: Sequence[Group], policy: ProviderPolicy, now: float) -> bool:
    """Whether pods are known to need more than all that is on order."""
    return policy.short and is_fresh(policy, now) and not any(_bought(g, policy) for g in groups if g.elastic)


def _exempt(group: Group, groups: Sequence[Group], policy: ProviderPolicy) -> int:
    """The Spot nodes that it may add beyond `limits.spot`, until any group has added some for those pods."""
    count = policy.spot.exempt.get(group.id, 0) if policy.spot else 0
    return count if count and not any(_bought(each, policy) for each in groups if each.spot) else 0


def _bought(group: Group, policy: ProviderPolicy) -> int:
    """The nodes added since the policy was given, whatever has been removed."""
    then = policy.groups.get(group.id, group)
    return 0 if then is group else max(group.target - then.target, len(group.members - then.members))


def _split(least: int, groups: list[Group], policy: ProviderPolicy, allowance: Allowance) -> Counter[str]:
    """Share a pool's minimum out: over nodes that stay, then released ones, and only then new ones."""
    shares = Counter({group.id: group.target for group in groups if group.problem})
    left = least - shares.total()
    sound = [group for group in groups if not group.problem]
    staying = {g.id: g.target - len((policy.released & g.members) - g.leaving) for g in sound}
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
