"""Hold and release: which elastic nodes the autoscaler may remove now.

Every elastic node is held unless it can go: it is empty or dead, or its pods fit on nodes that stay and the
saving has come to outweigh moving them. A move in doubt is made only once stock would make it too. Pods
that can surge leave first, and the node is released with the rest.
"""

from collections.abc import Collection, Sequence

from fleet import tuning
from fleet.core import marks, quantity
from fleet.cost.objective import Move, patience
from fleet.disruption import holds
from fleet.disruption.availability import is_underused
from fleet.disruption.review import Review
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.reasons import Reason, Why
from fleet.state import NEVER, Failures, State, Timers

_NO_ROOM = Why(Reason.NEEDED, "its pods need more room than the other nodes have free")
_UNEXAMINED = Why(Reason.UNEXAMINED, "other nodes are being examined first")
_FRESH = Timers()


def weigh(
    review: Review, candidates: list[NodeInfo], replaced: Collection[str], in_line: Sequence[NodeInfo]
) -> list[NodeInfo]:
    """Release what can go, and return the nodes that stay only because their pods need the room.

    Nodes in `replaced` have successors waiting, so their saving is settled. Room is kept for the pods of
    those `in_line` behind them.
    """
    state, simulation = review.state, review.simulation
    weighing = _Weighing(review, state.timers)
    state.timers = {info.name: Timers() for info in candidates}
    effort = NEVER if state.hurried else state.sparse_effort or tuning.EFFORT
    limit, needed, skipped = simulation.effort + effort, [], False

    def turn(info: NodeInfo) -> tuple[object, ...]:
        """Releases under way, then empty nodes, then those that have waited longest for their turn."""
        last = weighing.last(info)
        under_way = last.released < NEVER or last.begun
        urgency = not info.outgoing, info.name not in replaced, not under_way, bool(info.evictees)
        return urgency, last.examined, review.usefulness(info)

    why: Why | None
    for info in sorted(candidates, key=turn):
        if in_line and not (info.outgoing or info.name in replaced):
            review.commit(in_line, review.trial(in_line).moves)
            in_line = ()
        if simulation.effort > limit and info.evictees and not info.outgoing:
            last, skipped = weighing.last(info), True
            why = last.held or _UNEXAMINED
            state.timers[info.name] = Timers(last.unneeded, last.underused, examined=last.examined, held=why)
            state.reached(state.now + 1)
        else:
            why = state.timers[info.name].held = weighing.decide(info, info.name in replaced)
            state.timers[info.name].examined = state.now
        if why:
            review.hold(info, *why)
            if why.code in (Reason.NEEDED, Reason.MINIMUM) and not _is_hopeless(review, info):
                needed.append(info)
    # Without this, a frequent CronJob would start the wait of the node that it lands on again and again.
    kept = (review.snapshot.nodes[n] for n, (_, why) in review.decisions.items() if why.code is Reason.JOB)
    for info in kept:
        if info.replicas and info.name not in state.timers and simulation.effort <= limit:
            state.timers[info.name] = Timers()
            weighing.time_as_stock(info)
    for timers in () if skipped else state.timers.values():
        timers.examined = 0.0
    _note_underused(review)
    return [info for info in needed if info.name not in review.promised]


def _note_underused(review: Review) -> None:
    """Stock may not see a passing need for a node, nor wait for a Job. So neither stops this clock."""
    state, last = review.state, review.state.underused
    state.underused = {}
    for info in filter(is_underused, review.snapshot.elastic):
        since, needed = last.get(info.name, (NEVER, NEVER))
        if review.decisions[info.name][1].code is not Reason.NEEDED:
            state.underused[info.name] = min(since, state.now), NEVER
        elif since < NEVER and not state.reached(min(needed, state.now) + tuning.PASSING_NEED):
            state.underused[info.name] = since, min(needed, state.now)


def must_close(info: NodeInfo) -> bool:
    """Whether a released node is closed to new pods. The autoscaler itself looks again at an empty one."""
    return marks.CLOSED in info.node.taints if info.leaving else bool(info.evictees) and info.node.ready


def is_sealed(info: NodeInfo, state: State) -> bool:
    """Whether a released node can be drained with no newcomer caught."""
    if info.leaving or state.sparse_effort or not must_close(info):
        return True
    return state.reached(state.timers.get(info.name, _FRESH).closed + tuning.CLOSING_TIME)


def _is_hopeless(review: Review, info: NodeInfo) -> bool:
    refusal = review.state.refusals.get(info.name)
    refused = refusal and refusal.times >= tuning.MOST_REFUSALS and refusal.size == info.needs
    return bool(refused or review.surges.failure(info)) or info.name in review.blockers.lasting


class _Weighing:
    def __init__(self, review: Review, last: dict[str, Timers]) -> None:
        self._review, self._state, self._last = review, review.state, last

    def last(self, info: NodeInfo) -> Timers:
        return self._last.get(info.name, _FRESH)

    def decide(self, info: NodeInfo, replaced: bool) -> Why | None:
        """Release the node, or say why not."""
        review, now, last = self._review, self._state.now, self.last(info)
        timers, blocker = self._state.timers[info.name], review.blockers.lasting.get(info.name)
        if why := holds.reserved(review, info):
            if not info.evictees:  # Unless the pod does land, the node has been idle all along.
                timers.unneeded, timers.aboard = last.unneeded, frozenset()
            else:
                self.time_as_stock(info)
            return blocker or why
        if info.evictees and not review.simulation.room_beside([info]).holds(info.needs):
            return blocker or _NO_ROOM
        quick = len(review.snapshot.nodes) > tuning.SCORED_NODES and not self._state.hurried
        trial = review.trials.drain([info], quick=quick)
        kept = () if replaced else dict.fromkeys([move.to for move in trial.moves])
        saving = review.margin.saving([info]) - sum([holds.idle_price(review, each.info) for each in kept])
        if why := holds.objection(review, info, trial, saving):
            if why.code is Reason.NO_SAVING:  # The idle node is about to go, and this one's wait goes on.
                timers.unneeded = last.unneeded
            if why.code in (Reason.NO_SAVING, Reason.SPOT, Reason.INCOMPATIBLE):
                self._would_stock(info, now)
            return blocker or why
        stock = self._would_stock(info, self._state.grown_at)
        if not stock and (why := blocker or holds.doubt(trial) or review.availability.lasting(info)):
            wait = quantity.show_seconds(_stock_wait(info))
            until = f"; it goes once it has been under half full, with nothing bought, for {wait}"
            return blocker or why._replace(text=why.text + until)
        aboard = frozenset([pod.uid for pod in (*info.evictees, *info.outgoing)])
        joined = last.aboard is not None and not aboard <= last.aboard
        timers.unneeded = now if joined else min(last.unneeded, timers.underused, now)
        timers.begun = bool(info.outgoing) or (last.begun and not joined)
        timers.aboard = aboard if timers.begun else None
        settled = replaced or timers.begun or (last.released <= now and not joined)
        why = None if settled else self._wait(info, trial.moves, saving)
        surging = review.surges.workloads(info)
        if not info.outgoing:
            why = why or (None if timers.begun and surging else holds.stopping(review, info))
            why = why or review.queue(info, stock)
        if quick and not why:  # In a large cluster, the other orders are tried only when all else is settled.
            full = review.trials.drain([info])
            why = holds.objection(review, info, full, saving) or (None if stock else holds.doubt(full))
            trial = trial._replace(aimed=full.aimed)
        if why and why.code is Reason.TERMINATING and timers.begun:
            review.promised.update([move.to.info.name for move in trial.moves])
        if why := why or self._refusal(info):
            return why
        timers.aboard = aboard
        timers.closed = min(last.closed, now) if marks.CLOSED in info.node.taints else NEVER
        if info.outgoing or surging:
            if not info.outgoing:
                review.surges.start(info, is_sealed(info, self._state), trial.aimed)
            pods = len(info.outgoing) + len(review.surges.pods(info))
            text = (
                f"{pods} pod(s) stay until their successors are Ready elsewhere, which saves ${saving:.4f}/h"
            )
            review.release(info, Reason.SURGING, text, trial.moves)
        elif replaced:
            review.release(info, Reason.REPLACED, "its cheaper successor is Ready", trial.moves)
        else:
            code = Reason.CONSOLIDATED if trial.moves or timers.begun else Reason.EMPTY
            outcome = "its pods have moved" if timers.begun and not trial.moves else _outcome(trial.moves)
            review.release(info, code, f"{outcome}, which saves ${saving:.4f}/h", trial.moves)
        return None

    def time_as_stock(self, info: NodeInfo) -> None:
        """Stock's wait goes on while a node's own pods could leave, whatever keeps it for us."""
        if is_underused(info) and not self._review.trials.drain([info], quick=True).stuck:
            self._would_stock(info, self._state.now)

    def _would_stock(self, info: NodeInfo, bought: float) -> bool:
        """Whether stock would by now drain a node whose pods fit elsewhere, if it last `bought` then."""
        if not ((info.movable or info.outgoing) and is_underused(info)):
            return False
        state = self._state
        since = state.timers[info.name].underused = min(self.last(info).underused, state.now)
        return state.reached(max(since, bought) + _stock_wait(info))

    def _wait(self, info: NodeInfo, moves: Sequence[Move], saving: float) -> Why | None:
        """The timer that still runs for a node that could go. Only a stated one outlasts stock's."""
        state, valuation, pool = self._state, self._review.valuation, pool_of(info)
        since, idle_time = state.timers[info.name].unneeded, valuation.idle_time(pool)
        if info.price < info.list_price and self._would_stock(info, state.scaled_up_at):
            saving += info.list_price - info.price  # Being prepaid is no reason to outlast stock's wait.
        if (lost := valuation.lost_work(info, state.now)) > saving * tuning.JOB_PAYBACK / 3600:
            return Why(Reason.JOB, f"its Jobs would lose ${lost:.2f} of work, to save ${saving:.4f}/h")
        underused = state.underused.get(info.name, (state.now,))[0] if is_underused(info) else NEVER
        overdue = state.reached(max(underused, state.scaled_up_at) + _stock_wait(info))
        patient = pool.thrift or pool.workload_class or not overdue
        cost = valuation.disruption(info) + valuation.regret(info, moves, saving) if patient else 0.0
        cooled = info.node.created + pool.pace.cooldown
        due = max(since + max(idle_time, info.asked_idle_time, patience(cost, saving)), cooled)
        state.timers[info.name].due = due
        if not state.reached(due):
            self._await(info, moves, due)
            wait = quantity.show_seconds(due - since)
            text = f"{_outcome(moves)}; it goes once that has been so for {wait}"
            text += ", since demand is changing fast" * (due < since + pool.pace.idle_time)
            return Why(Reason.COOLDOWN if due == cooled else Reason.IDLE, text)
        if moves or state.reached(min(since, underused) + _stock_wait(info)):
            return None
        if (arrival := self.last(info).awaited) <= state.now + tuning.WORTH_WAITING:
            state.reached(max(arrival, state.now + 1))
            text = "it is empty, but the pods of a dearer node are about to move onto it"
            return Why(Reason.RECEIVING, text)
        lingers = _is_spot(info) and state.now < due + 2 * tuning.WORTH_WAITING
        if lingers and self._on_demand_shrinks():
            state.reached(state.now + 5)
            return Why(Reason.IDLE, "it is empty, but pods may yet come to it from dearer on-demand nodes")
        return None

    def _on_demand_shrinks(self) -> bool:
        """While it does, it is too soon to tell whether a Spot node would only have to be bought again."""
        soon, infos = self._state.now + 2 * tuning.WORTH_WAITING, self._review.snapshot.elastic
        moving = (i for i in infos if i.leaving or max(self.last(i).unneeded, self.last(i).due) <= soon)
        return any(info.evictees and info.node.ready and not _is_spot(info) for info in moving)

    def _await(self, info: NodeInfo, moves: Sequence[Move], due: float) -> None:
        """Note the empty nodes without which a waiting node's pods would not fit."""
        empty = [to.info for to in dict.fromkeys([move.to for move in moves]) if not to.info.evictees]
        if empty and not self._review.simulation.room_beside([info, *empty]).holds(info.needs):
            for timers in filter(None, (self._state.timers.get(each.name) for each in empty)):
                timers.awaited = min(due, timers.awaited)

    def _refusal(self, info: NodeInfo) -> Why | None:
        """Time a release from when it is on the node, which on a standby or in a dry run may be never."""
        state = self._state
        written = info.node.annotations.get(marks.STATE) == marks.RELEASED
        since = min(self.last(info).released, state.now) if written else state.now
        if info.evictees and state.reached(since + tuning.DRAIN_PATIENCE):
            times = state.refusals[info.name].times + 1 if info.name in state.refusals else 1
            until = state.now + tuning.REFUSAL_BACKOFF.after(times)
            state.refusals[info.name] = Failures(times, until, size=info.needs)
            state.reached(until)
            return holds.REFUSED
        state.timers[info.name].released = since
        return None


def _stock_wait(info: NodeInfo) -> float:
    return max(pool_of(info).pace.disruptive_idle_time, info.asked_idle_time)


def _is_spot(info: NodeInfo) -> bool:
    return bool(info.machine and info.machine.spot)


def _outcome(moves: Sequence[Move]) -> str:
    return f"its {len(moves)} pod(s) fit elsewhere" if moves else "it is empty"
