"""Replacement: buy new nodes, and release the old ones only once the new ones are Ready.

A swap is written on its old nodes, and nothing is bought for it until it has been read back. So a restart or
another replica carries it on, and a standby or a dry run, which writes nothing, starts nothing. A swap lowers
the bill or is a roll. One that fails is tried again only later and, if room was short, with more to spare.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from fleet import tuning
from fleet.core import marks
from fleet.disruption import consolidation, eviction_backoff, freezes, holds, rolls
from fleet.disruption.review import Review
from fleet.model import ca_flags, renewal
from fleet.model.groups import Group
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.reasons import Notice, Reason
from fleet.model.snapshot import Snapshot
from fleet.state import NEVER, Failures, Progress, State, Swap, Timers


def resume(snapshot: Snapshot, state: State) -> tuple[set[str], set[str]]:
    """Take up swaps found on nodes. Returns the nodes being replaced or due to be, and the successors."""
    stored = dict.fromkeys(filter(None, map(_stored, snapshot.nodes.values())))
    state.ended_swaps = state.ended_swaps.intersection(stored)
    known = {each.swap for each in state.swaps} | state.ended_swaps
    found = sorted((swap for swap in stored if swap not in known), key=lambda swap: swap.at)
    features = snapshot.config.features
    swaps, state.swaps = (*state.swaps, *map(Progress, found)), ()
    for each in swaps:
        swap = each.swap
        enabled = features.hold_and_release and (features.replace or swap.cause)
        # The acting replica may have chosen another, or called this one off.
        erased = (found or each.recorded < NEVER) and not snapshot.nodes.keys().isdisjoint(swap.old)
        if not (enabled and snapshot.groups.keys() >= set(swap.buy)) or (swap not in stored and erased):
            _end(state, swap)
        else:
            recorded = min(each.recorded, state.now) if swap in stored else each.recorded
            state.swaps += (each._replace(recorded=recorded),)
    old = {name for each in state.swaps for name in each.swap.old}
    old |= {info.name for info in snapshot.elastic if renewal.cause(info, state.now)}
    return old, {info.name for each in state.swaps for info in _bought(snapshot, each.swap)}


def annotations(state: State) -> dict[str, tuple[tuple[str, str], ...]]:
    swaps = (each.swap for each in state.swaps)
    return {n: ((marks.REPLACES, msgspec.json.encode(swap).decode()),) for swap in swaps for n in swap.old}


def notices(state: State) -> Iterator[Notice]:
    for id_, each in state.setbacks.items():
        if each.until > state.now:
            yield Notice("replacement-failed", id_, f"A replacement by {id_} was called off: {each.why}.")


class _Setback(NamedTuple):
    why: str
    never_up: bool = False
    """The new nodes are at fault."""


class Replacements:
    """One pass over the swaps. `free` are the nodes that nothing else keeps."""

    def __init__(self, review: Review, free: set[str]) -> None:
        self._review, self._state, self._free = review, review.state, free
        self.orders: Counter[str] = Counter()
        self.due: set[str] = set()
        """Old nodes whose successors are Ready."""
        self.next: list[NodeInfo] = []
        """Those that wait for another of their swap to go."""

    def follow(self) -> None:
        state = self._state
        swaps, state.swaps = state.swaps, ()
        for each in swaps:
            swap, recorded = each.swap, each.recorded < NEVER
            if self._is_withdrawn(swap) or not (recorded or self._is_on_offer(swap)):
                _end(state, swap)
            elif isinstance(outcome := self._advance(each), Progress):
                state.swaps += (outcome,)
            else:
                _end(state, swap)
                for id_ in dict.fromkeys(swap.buy if recorded else ()):
                    self._note(self._review.snapshot.groups[id_], swap, outcome)

    def propose(self, needed: list[NodeInfo]) -> None:
        """Start the rolls that are due, and the best swap of `needed` nodes that has long been on offer."""
        snapshot, state = self._review.snapshot, self._state
        for info, buy in rolls.choose(self._review, self._free):
            self._start((info,), buy, renewal.cause(info, state.now))
        taken = {name for each in state.swaps for name in each.swap.old}
        if snapshot.config.features.replace and len(taken) < ca_flags.MAX_DRAINS:
            busy = {id_ for each in state.swaps for id_ in each.swap.buy}
            untaken = [info for info in needed if info.name not in taken]
            if found := consolidation.ripe_swap(self._review, untaken, busy):
                self._start(found.old, found.new)
        rolls.explain(self._review)

    def _start(self, old: tuple[NodeInfo, ...], buy: tuple[str, ...], cause: str = "") -> None:
        state, newest = self._state, max(info.node.created for info in self._review.snapshot.elastic)
        state.swaps += (Progress(Swap(state.now, tuple(info.name for info in old), buy, newest, cause)),)
        self._advance(state.swaps[-1])
        if not buy:  # This pass has weighed it already, so the next one releases it.
            self._review.hold(old[0], Reason.REPLACING, "it is about to go")
            self._review.commit(old, self._review.trial(old).moves)
            state.reached(state.now + 1)

    def _note(self, group: Group, swap: Swap, setback: _Setback | None) -> None:
        """Back off from a group after a swap that failed, and no longer after one that worked."""
        state, halt = self._state, rolls.setback_key(group)
        if setback is None:
            state.setbacks = {
                key: each for key, each in state.setbacks.items() if key not in (group.id, halt)
            }
            return
        halts = swap.cause and setback.never_up
        key, backoff = (halt, tuning.REFUSAL_BACKOFF) if halts else (group.id, tuning.SWAP_BACKOFF)
        times = state.setbacks[key].times + 1 if key in state.setbacks else 1
        state.setbacks[key] = Failures(times, state.now + backoff.after(times), setback.why)

    def _is_withdrawn(self, swap: Swap) -> bool:
        """Whether the operator has stopped it, which is no fault of its own."""
        snapshot, state = self._review.snapshot, self._state
        old = [info for info in _old(snapshot, swap) if info.elastic]
        if any(freezes.stopped(snapshot, state, pool_of(info)) for info in old):
            return True
        known = swap.cause and old and not _is_unread(snapshot, swap, old)
        return bool(known) and not any(renewal.cause(info, state.now) for info in old)

    def _advance(self, progress: Progress) -> Progress | _Setback | None:
        """How far the swap has come or, at its end, what went wrong: nothing, if it is done."""
        review, state, swap, snapshot = self._review, self._state, progress.swap, self._review.snapshot
        present = [snapshot.nodes[name] for name in swap.old if name in snapshot.nodes]
        old, draining = _old(snapshot, swap), any(info.leaving and info.evictees for info in present)
        if not old:
            return progress if draining else None
        bought, wait = _bought(snapshot, swap), ""
        up = Counter(info.group_id for info in bought if info.node.ready and not info.awaits)
        awaited = Counter(swap.buy) - up
        begun = [info for info in old if info.outgoing or state.timers.get(info.name, Timers()).begun]
        # A GPU driver alone may take as long as a swap, and so may a surge. Each has its own deadline.
        if progress.recorded < NEVER and any([*(i.due for i in bought), *(i.outgoing for i in old)]):
            progress = progress._replace(recorded=state.now)
        if state.reached(progress.recorded + tuning.FINISH_WITHIN):
            return _Setback("it took too long", bool(awaited))
        if progress.recorded < NEVER and _is_unread(snapshot, swap, old):
            progress, wait = progress._replace(resumed=state.now), "its MIGs have been read"
        elif any(info.name not in self._free or review.availability.lasting(info) for info in old):
            return _Setback("a node to be replaced can no longer be drained")
        elif failed := [each for each in map(review.surges.failure, old) if each and each.until > state.now]:
            return _Setback(f"a move was undone: {failed[0].why}", True)
        elif swap.cause == renewal.STALE and any(map(renewal.is_stale, bought)):
            return _Setback("its successor is not on the current template either", True)
        elif awaited:
            if setback := self._order(progress, awaited):
                return setback
            promised = [review.simulation.new_node(id_) for id_ in awaited.elements()]
            review.commit(old, review.trial(old, promised).moves)
            wait = f"a {'new' if swap.cause else 'cheaper'} node of {', '.join(awaited)} is Ready"
        elif not (stuck := next(iter((trial := review.trial(begun or old)).stuck), trial.doubt)):
            if why := holds.spot_limit(review, old, trial.moves):
                return _Setback(why.text)
            # They go in turn, as rehearsed. Side by side, small pods could take the room of large ones.
            first = min(begun or old, key=review.usefulness)
            self.due.add(first.name)
            self.next += [info for info in old if info is not first]
            wait = f"{first.name} has gone"
        elif settling := [info for info in bought if _is_settling(info, state)]:
            wait = f"{settling[0].name} can take pods"
        elif not draining:
            workload = stuck.template.workload
            eviction_backoff.note_failure(state, workload, snapshot.replicas[workload])
            return _Setback("its pods no longer fit on the new nodes")
        for info in old:
            review.simulation.close(info)
            if wait and info.name in self._free and info.name not in self.due:
                review.hold(info, Reason.REPLACING, f"it goes once {wait}")
        for info in bought:
            if info.name in self._free:
                review.hold(info, Reason.SUCCESSOR, f"it was bought to replace {', '.join(swap.old)}")
        return progress

    def _order(self, progress: Progress, awaited: Counter[str]) -> _Setback | None:
        snapshot = self._review.snapshot
        for group in map(snapshot.groups.__getitem__, awaited):
            if not group.can_grow:
                return _Setback(group.ban or group.problem or "the group cannot grow")
        if progress.recorded < NEVER and (missing := awaited - snapshot.coming):
            if self._state.reached((progress.resumed or progress.recorded) + tuning.ORDER_WITHIN):
                return _Setback("no node was ordered, or it was lost", True)
            self.orders |= missing
        return None

    def _is_on_offer(self, swap: Swap) -> bool:
        """Whether a swap that has yet to be written would be proposed now."""
        snapshot = self._review.snapshot
        if not self._free.issuperset(swap.old) or _bought(snapshot, swap):
            return False
        if swap.cause:
            return rolls.is_on_offer(self._review, swap)
        old = [snapshot.nodes[name] for name in swap.old]
        sold = all(snapshot.groups[id_].can_grow for id_ in swap.buy)
        return sold and bool(consolidation.rehearse(self._review, old, swap.buy))


def _end(state: State, swap: Swap) -> None:
    state.ended_swaps |= {swap}
    consolidation.look_again(state)


def _old(snapshot: Snapshot, swap: Swap) -> list[NodeInfo]:
    """The nodes that still wait for it. An empty one goes by itself, unless only a roll can let it."""
    present = (snapshot.nodes[name] for name in swap.old if name in snapshot.nodes)
    return [info for info in present if not info.leaving and (info.evictees or info.outgoing or swap.cause)]


def _stored(info: NodeInfo) -> Swap | None:
    text = info.node.annotations.get(marks.REPLACES)
    try:
        return msgspec.json.decode(text, type=Swap) if text else None
    except msgspec.DecodeError:
        return None


def _is_unread(snapshot: Snapshot, swap: Swap, old: list[NodeInfo]) -> bool:
    """Whether too little is known to go on or to give up, as after a restart."""
    groups = [*(snapshot.groups[id_] for id_ in swap.buy), *(info.group for info in old)]
    unread = any(group.problem for group in snapshot.groups.values())
    return any(bool(group.problem or not group.machine) if group else unread for group in groups)


def _is_settling(info: NodeInfo, state: State) -> bool:
    """Whether a node that is Ready has a taint that its template did not promise."""
    barred = info.machine and not set(info.barring) <= set(info.machine.taints)
    return bool(barred) and not state.reached(info.node.ready_changed + tuning.SETTLE_WITHIN)


def _bought(snapshot: Snapshot, swap: Swap) -> list[NodeInfo]:
    wanted, bought = Counter(swap.buy), []
    for info in snapshot.elastic:
        new = info.node.created > swap.after and info.name not in swap.old
        if new and wanted[info.group_id] > 0 and not info.leaving:
            wanted[info.group_id] -= 1
            bought.append(info)
    return bought
