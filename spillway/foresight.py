"""The swaps and moves that a dry run would lead to, from running the planner forward until it settles.

A dry run writes nothing, so its own passes never get beyond the first step of a swap or a drain.
"""

import time
from collections.abc import Callable, Iterator

from fleet.model.snapshot import Snapshot
from spillway.assess.assessment import UNHURRIED_NODES
from spillway.assess.forward import Forward, Moved, Step
from spillway.terminal import counted, dollars

MOST_CPU = 20.0
"""Seconds for one look."""
SHOWN_PODS = 10


def look(snapshot: Snapshot, stop: Callable[[], bool] = lambda: False) -> list[str]:
    """It blocks."""
    began, forward = time.thread_time(), Forward(snapshot, len(snapshot.elastic) > UNHURRIED_NODES)
    start = forward.snapshot
    settled = forward.run(lambda: stop() or time.thread_time() > began + MOST_CPU)
    return list(_lines(start, forward, settled))


def _lines(start: Snapshot, forward: Forward, settled: bool) -> Iterator[str]:
    """Purchases alone are left out, as `status` has already listed them."""
    if steps := forward.steps if any(step.reason for step in forward.steps) else []:
        moves = [move for step in steps for move in step.moves]
        surges, gaps = sum(move.surge for move in moves), sum(move.gap for move in moves)
        before, after = map(_bill, (start, forward.snapshot))
        yield (
            f"take the elastic bill from {before}/h to an estimated {after}/h if demand stays as it is, with "
            f"{counted(len(moves) - surges, 'eviction')}, {counted(surges, 'surge')} and "
            f"{counted(gaps, 'pod')} moved with a gap"
        )
    if not settled:
        yield "go on to more swaps or moves than there was time to work out"
    for number, step in enumerate(steps):
        yield f"{'then' if number else 'first'} {_step(step)}"


def _bill(snapshot: Snapshot) -> str:
    """Less what is prepaid, or a swap for a larger, reserved machine would seem to raise it."""
    return dollars(sum(info.list_price for info in snapshot.elastic) - sum(snapshot.margin.prepaid.values()))


def _step(step: Step) -> str:
    info = step.node
    machine = info.machine.type if info.machine else "a VM"
    node = f"{info.name} ({machine} in {info.group_id}, {dollars(info.price)}/h)"
    if step.reason is None:
        return f"buy {node}"
    moves = [_move(move) for move in sorted(step.moves, key=lambda m: (not m.gap, m.surge))[:SHOWN_PODS]]
    if more := len(step.moves) - len(moves):
        moves.append(f"move {counted(more, 'more pod')}")
    return f"remove {node}: {', '.join(moves) or step.reason}"


def _move(move: Moved) -> str:
    text = f"{'surge' if move.surge else 'evict'} {move.pod.key} to {move.to or 'no node'}"
    return text + " with a gap" * move.gap
