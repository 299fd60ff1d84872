"""How often each workload has lately been moved. A surge counts as an eviction does, even if it is undone."""

import math

from fleet import tuning
from fleet.model.snapshot import Snapshot
from fleet.state import Moved, State


def observe(snapshot: Snapshot, state: State) -> None:
    evicted = (pod for info in snapshot.elastic if info.draining and info.node.ready for pod in info.evictees)
    pods = [*evicted, *(pod for info in snapshot.elastic for pod in info.outgoing)]
    if new := [pod for pod in pods if pod.uid not in state.moving and not pod.template.placeholder]:
        state.moved = {
            w: each for w, each in state.moved.items() if lately(each, state.now) > tuning.NEGLIGIBLE
        }
    for workload in (pod.template.workload for pod in new):
        before = lately(state.moved.get(workload, Moved()), state.now)
        state.moved[workload] = Moved(before + 1, state.now)
    state.moving = frozenset([pod.uid for pod in pods])


def lately(moved: Moved, now: float) -> float:
    return moved.pods * math.exp(min(0.0, moved.at - now) / tuning.MOVE_MEMORY)


def shares(snapshot: Snapshot, state: State) -> dict[str, float]:
    """By workload, how many times each of its pods has lately been moved."""
    return {w: lately(each, state.now) / max(1, snapshot.replicas[w]) for w, each in state.moved.items()}
