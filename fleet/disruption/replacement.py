"""Replacement: buy cheaper nodes, and release the old ones only once the new ones are Ready.

A swap is written on its old nodes, and nothing is bought for it until it has been read back. So a restart or
another replica carries it on, and a standby or a dry run, which writes nothing, starts nothing. A swap always
lowers the bill, and one that fails is tried again only later and, if room was short, with more to spare.
"""

from collections import Counter
from collections.abc import Iterator

import msgspec

from fleet import tuning
from fleet.core import marks
from fleet.disruption import consolidation, eviction_backoff
from fleet.disruption.review import Review
from fleet.model import ca_flags
from fleet.model.nodes import NodeInfo
from fleet.model.reasons import Notice, Reason
from fleet.model.snapshot import Snapshot
from fleet.state import NEVER, Failures, Progress, State, Swap


def resume(snapshot: Snapshot, state: State) -> tuple[set[str], set[str]]:
    """Take up swaps found on nodes. Returns the nodes being replaced, and their successors so far."""
    stored = dict.fromkeys(filter(None, map(_stored, snapshot.nodes.values())))
    state.ended_swaps = state.ended_swaps.intersection(stored)
    known = {each.swap for each in state.swaps} | state.ended_swaps
    found = sorted((swap for swap in stored if swap not in known), key=lambda swap: swap.at)
    enabled = snapshot.config.features.replace and snapshot.config.features.hold_and_release
    swaps, state.swaps = (*state.swaps, *map(Progress, found)), ()
    for each in swaps:
        swap = each.swap
        # The acting replica may have chosen another, or called this one off.
        erased = (found or each.recorded < NEVER) and not snapshot.nodes.keys().isdisjoint(swap.old)
        if not (enabled and snapshot.groups.keys() >= set(swap.buy)) or (swap not in stored and erased):
            _end(state, swap)
        else:
            recorded = min(each.recorded, state.now) if swap in stored else each.recorded
            state.swaps += (each._replace(recorded=recorded),)
    old = {name for each in state.swaps for name in each.swap.old}
    return old, {info.name for each in state.swaps for info in _bought(snapshot, each.swap)}


def annotations(state: State) -> dict[str, tuple[tuple[str, str], ...]]:
    swaps = (each.swap for each in state.swaps)
    return {n: ((marks.REPLACES, msgspec.json.encode(swap).decode()),) for swap in swaps for n in swap.old}


def notices(state: State) -> Iterator[Notice]:
    for id_, each in state.setbacks.items():
        if each.until > state.now:
            yield Notice("replacement-failed", id_, f"A replacement by {id_} was called off: {each.why}.")


class Replacements:
    """One pass over the swaps. `free` are the nodes that nothing else keeps."""

    def __init__(self, review: Review, free: set[str]) -> None:
        self._review, self._state, self._free = review, review.state, free
        self.orders: Counter[str] = Counter()
        self.due: set[str] = set()
        """Old nodes whose successors are Ready."""

    def follow(self) -> None:
        state = self._state
        swaps, state.swaps = state.swaps, ()
        for each in swaps:
            swap, recorded = each.swap, each.recorded < NEVER
            outcome = self._advance(each) if recorded or self._is_on_offer(swap) else ""
            if isinstance(outcome, Progress):
                state.swaps += (outcome,)
                continue
            _end(state, swap)
            for id_ in dict.fromkeys(swap.buy if recorded else ()):
                times = state.setbacks.pop(id_).times + 1 if id_ in state.setbacks else 1
                if outcome:
                    until = state.now + tuning.SWAP_BACKOFF.after(times)
                    state.setbacks[id_] = Failures(times, until, outcome)

    def propose(self, needed: list[NodeInfo]) -> None:
        """Start the best swap among nodes that would otherwise stay, once it has long been on offer."""
        snapshot, state = self._review.snapshot, self._state
        taken = {name for each in state.swaps for name in each.swap.old}
        if not snapshot.config.features.replace or len(taken) >= ca_flags.MAX_DRAINS:
            return
        busy = {id_ for each in state.swaps for id_ in each.swap.buy}
        if found := consolidation.ripe_swap(self._review, [i for i in needed if i.name not in taken], busy):
            newest = max(info.node.created for info in snapshot.elastic)
            swap = Swap(state.now, tuple(info.name for info in found.old), found.new, newest)
            state.swaps += (Progress(swap),)
            self._advance(state.swaps[-1])

    def _advance(self, progress: Progress) -> Progress | str:
        """How far the swap has come or, at its end, what went wrong: nothing, if it is done."""
        review, state, swap, snapshot = self._review, self._state, progress.swap, self._review.snapshot
        present = [snapshot.nodes[name] for name in swap.old if name in snapshot.nodes]
        old = [info for info in present if not info.leaving and info.evictees]
        draining = any(info.leaving and info.evictees for info in present)
        if not old:
            return progress if draining else ""
        bought, wait = _bought(snapshot, swap), ""
        up = Counter(info.group_id for info in bought if info.node.ready and not info.awaits)
        if progress.recorded < NEVER and any(info.due for info in bought):
            progress = progress._replace(recorded=state.now)  # A GPU driver alone may take as long as a swap.
        if state.reached(progress.recorded + tuning.FINISH_WITHIN):
            return "it took too long"
        if progress.recorded < NEVER and _is_unread(snapshot, swap, old):
            progress, wait = progress._replace(resumed=state.now), "its MIGs have been read"
        elif any(info.name not in self._free or review.availability.lasting(info) for info in old):
            return "a node to be replaced can no longer be drained"
        elif awaited := Counter(swap.buy) - up:
            if setback := self._order(progress, awaited):
                return setback
            promised = [review.simulation.new_node(id_) for id_ in awaited.elements()]
            review.commit(old, review.trial(old, promised).moves)
            wait = f"a cheaper node of {', '.join(awaited)} is Ready"
        elif not (stuck := next(iter((trial := review.trial(old)).stuck), trial.doubt)):
            self.due.update(info.name for info in old)
        elif settling := [info for info in bought if _is_settling(info, state)]:
            wait = f"{settling[0].name} can take pods"
        elif not draining:
            workload = stuck.template.workload
            eviction_backoff.note_failure(state, workload, snapshot.replicas[workload])
            return "its pods no longer fit on the new nodes"
        for info in old:
            review.simulation.close(info)
            if wait and info.name in self._free:
                review.hold(info, Reason.REPLACING, f"it goes once {wait}")
        for info in bought:
            if info.name in self._free:
                review.hold(info, Reason.SUCCESSOR, f"it was bought to replace {', '.join(swap.old)}")
        return progress

    def _order(self, progress: Progress, awaited: Counter[str]) -> str:
        snapshot = self._review.snapshot
        for group in map(snapshot.groups.__getitem__, awaited):
            if not group.can_grow:
                return group.ban or group.problem or "the group cannot grow"
        if progress.recorded < NEVER and (missing := awaited - snapshot.coming):
            if self._state.reached((progress.resumed or progress.recorded) + tuning.ORDER_WITHIN):
                return "no node was ordered, or it was lost"
            self.orders |= missing
        return ""

    def _is_on_offer(self, swap: Swap) -> bool:
        """Whether a swap that has yet to be written would be proposed now."""
        snapshot = self._review.snapshot
        if not self._free.issuperset(swap.old) or _bought(snapshot, swap):
            return False
        old = [snapshot.nodes[name] for name in swap.old]
        sold = all(snapshot.groups[id_].can_grow for id_ in swap.buy)
        return sold and bool(consolidation.rehearse(self._review, old, swap.buy))


def _end(state: State, swap: Swap) -> None:
    state.ended_swaps |= {swap}
    consolidation.look_again(state)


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
