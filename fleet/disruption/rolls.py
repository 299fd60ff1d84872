"""Rolls: the swaps that replace a node because it is stale or old, or because someone has asked.

Each takes one node, and a group has one at a time. So a template that does not work costs one VM and no pod.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from fleet import tuning
from fleet.core import marks
from fleet.core.moments import show_time
from fleet.disruption import freezes, holds
from fleet.disruption.review import Review
from fleet.model import ca_flags, renewal
from fleet.model.groups import Group
from fleet.model.limits import Allowance
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.reasons import Reason, Why
from fleet.state import Swap

_ITS_TURN = Why(Reason.UNEXAMINED, "other nodes are being examined first")


def choose(review: Review, free: Collection[str]) -> Iterator[tuple[NodeInfo, tuple[str, ...]]]:
    """Nodes to start on, each with what to buy, and to be in `state.swaps` before the next is asked for.

    The others that are due are held with the reason. `free` are the nodes that nothing else keeps.
    """
    state, simulation = review.state, review.simulation
    taken = {name for each in state.swaps for name in each.swap.old}
    due = [info for info in due_nodes(review) if info.name in free and info.name not in taken]
    due.sort(key=lambda info: (not renewal.is_asked_for(info), info.node.created, info.name))
    # Of very many, the first to be tried changes, so that those that are stuck cannot hide the rest.
    first = int(state.now) % len(due) if len(due) > tuning.MOST_TRIALS else 0
    asked = [info for info in due[:first] if renewal.is_asked_for(info)]
    limit, tried = simulation.effort + tuning.EFFORT // 2, 0
    for info in dict.fromkeys([*asked, *due[first:], *due[:first]]):
        marked, last = review.decisions[info.name]
        if marked != marks.HELD or last.code in (Reason.SURGING, Reason.SUCCESSOR):
            continue
        found: Why | tuple[str, ...] | None = _obstacle(review, info) or _queue(review, info)
        if not found:
            tried += 1
            spent = tried > tuning.MOST_TRIALS or simulation.effort > limit
            found = _ITS_TURN if spent else _purchase(review, info)
            state.reached(state.now + spent)
        if isinstance(found, Why):
            review.hold(info, *found)
        else:
            yield info, found


def due_nodes(review: Review) -> list[NodeInfo]:
    state = review.state
    for info in review.snapshot.elastic:
        state.reached(renewal.expiry(info))
    return [info for info in review.snapshot.elastic if renewal.cause(info, state.now)]


def explain(review: Review) -> None:
    """Add to each due node's reason that it is due."""
    for info in due_nodes(review):
        marked, (code, text) = review.decisions[info.name]
        text = "its pods have room elsewhere" if code is Reason.REPLACED else text
        text = text.partition(", which saves ")[0] if code is Reason.SURGING else text
        cause = renewal.cause(info, review.state.now)
        review.decisions[info.name] = marked, Why(code, f"{text}; it is to be replaced, since {cause}")


def is_on_offer(review: Review, swap: Swap) -> bool:
    info = review.snapshot.nodes[swap.old[0]]
    return not (_obstacle(review, info) or _objection(review, info, swap.buy))


def setback_key(group: Group) -> str:
    """Where `State.setbacks` has the rolls whose nodes never came up. Another template starts afresh."""
    return f"{group.id} (template {group.template})"


def _obstacle(review: Review, info: NodeInfo) -> Why | None:
    """What keeps a node whatever is bought."""
    if why := freezes.stopped(review.snapshot, review.state, pool_of(info)):
        return why
    if review.valuation.lost_work(info, review.state.now):
        return Why(Reason.JOB, "its Jobs would lose their work")
    return review.blockers.lasting.get(info.name) or review.availability.lasting(info)


def _queue(review: Review, info: NodeInfo) -> Why | None:
    """Why it has to wait its turn."""
    snapshot, pool, swaps = review.snapshot, pool_of(info), [each.swap for each in review.state.swaps]
    old = [snapshot.nodes[name] for swap in swaps for name in swap.old if name in snapshot.nodes]
    size = sum([group.target for group in snapshot.groups.values() if group.pool == pool.name])
    # Successors are not counted, or each would make room for another.
    size -= sum([snapshot.groups[id_].pool == pool.name for swap in swaps for id_ in swap.buy])
    allowed = math.ceil(pool.pace.disruption_budget.of(max(1, size)))
    if sum([each.pool is pool for each in old]) >= allowed or len(old) >= ca_flags.MAX_DRAINS:
        return Why(Reason.DISRUPTION_BUDGET, f"pool {pool.name} may replace {allowed} node(s) at a time")
    if any(each.group_id == info.group_id for each in old):
        return Why(Reason.DISRUPTION_BUDGET, f"the nodes of {info.group_id} are replaced one at a time")
    return holds.reserved(review, info) or review.queue(info)


def _purchase(review: Review, info: NodeInfo) -> Why | tuple[str, ...]:
    """The fewest new nodes that would do: of its own group, or else of another in its pool.

    None are bought if its pods have room elsewhere, unless some of them would soon be moved again.
    """
    assert info.group, "an elastic node always has a group"
    if why := _halted(review, info.group):
        return why
    groups, now = review.snapshot.groups.values(), review.state.now
    unbought = _objection(review, info, ())
    if not (unbought or any(renewal.cause(to.info, now) for _, to in review.trial([info]).moves)):
        return ()
    whys = []
    for group in (info.group, *(g for g in groups if g.pool == info.group.pool and g is not info.group)):
        if why := _unavailable(review, group):
            whys.append(why)
            if why.code is Reason.DISRUPTION_BUDGET and group is info.group:
                return why
            continue
        with review.simulation.attempt():
            review.simulation.drain(info)
            most = len(review.simulation.pack(info.evictees, group.id, tuning.BATCH_NODES)[0])
        for count in range(1, max(1, most) + 1):
            if not (why := _objection(review, info, (group.id,) * count)):
                return (group.id,) * count
        whys += [why] if why else []
    return whys[0] if unbought else ()


def _halted(review: Review, group: Group) -> Why | None:
    """Why the group's new nodes cannot be trusted: one never came up, or the last runs no Ready pod."""
    members = (info for info in review.snapshot.elastic if info.group_id == group.id and not info.leaving)
    newest = max(members, key=lambda info: info.node.created, default=None)
    tried = newest.evictees if newest and not renewal.cause(newest, review.state.now) else ()
    if newest and tried and not any(pod.ready for pod in tried):
        return Why(Reason.GROUP_PROBLEM, f"no pod is Ready yet on {newest.name}, the newest of {group.id}")
    setback = review.state.setbacks.get(setback_key(group))
    if setback and not review.state.reached(setback.until):
        until = f"until {show_time(setback.until)}, or until its template changes"
        return Why(
            Reason.GROUP_PROBLEM, f"a new node of {group.id} did not come up, so none is tried {until}"
        )
    return None


def _unavailable(review: Review, group: Group) -> Why | None:
    state, setback = review.state, review.state.setbacks.get(group.id)
    if not group.can_grow:
        why = group.ban or group.problem or "it has no template"
        return Why(Reason.GROUP_PROBLEM, f"{group.id} cannot grow: {why}")
    if halted := _halted(review, group):
        return halted
    if setback and not state.reached(setback.until):
        return Why(Reason.GROUP_PROBLEM, f"the last replacement by {group.id} was called off: {setback.why}")
    if group.id in review.snapshot.coming or any(group.id in each.swap.buy for each in state.swaps):
        return Why(Reason.DISRUPTION_BUDGET, f"it waits for other new nodes of {group.id}")
    return None


def _objection(review: Review, info: NodeInfo, buy: Sequence[str]) -> Why | None:
    snapshot, allowance = review.snapshot, Allowance.of(review.snapshot)
    for id_, count in Counter(buy).items():
        room, reason = allowance.hard_room(snapshot.groups[id_])
        if room < count or not snapshot.groups[id_].can_grow:
            return Why(Reason.NEEDED, f"its successor has to come first, and {reason}")
    new = [review.simulation.new_node(id_) for id_ in buy]
    trial = review.trial([info], new)
    why = holds.stuck(review, trial) or holds.doubt(trial) or review.objection([info], trial.moves, new)
    return why or holds.spot_limit(review, [info], trial.moves, buy)
