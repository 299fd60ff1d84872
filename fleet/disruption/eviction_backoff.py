"""Learning from moves that went wrong, so that none is repeated for ever.

Spillway only predicts the scheduler. If an evicted pod finds no room after all, the autoscaler buys a node
for it, and the cluster may be just as it was before the move. So from then on that workload's pods are moved
only with room to spare, and each further failure doubles the margin. That lapses when the workload is resized.
"""

from collections import Counter

from fleet import tuning
from fleet.core.resources import Resources
from fleet.model.snapshot import Snapshot
from fleet.state import Drain, Failures, State

_ALL, _PLACEHOLDERS = "", "placeholders"


def margins(snapshot: Snapshot, state: State) -> dict[str, int]:
    """For how many more pods of a workload there must be room, before any is moved."""
    draining = [info for info in snapshot.elastic if info.draining and info.node.ready]
    if not (draining or state.drains or state.failed_moves):
        return {}
    now, replicas = state.now, {**snapshot.replicas, _ALL: snapshot.replicas.total()}
    stuck = Counter(
        _PLACEHOLDERS if p.template.placeholder else p.template.workload for p in snapshot.unschedulable
    )
    state.drains = {
        n: each for n, each in state.drains.items() if now < each.last_seen + tuning.DRAIN_AFTERMATH
    }
    for info in draining:
        moved = {name: replicas[name] for name in (_ALL, *(pod.template.workload for pod in info.evictees))}
        state.drains[info.name] = state.drains.get(info.name, Drain(now, moved, dict(stuck)))._replace(
            last_seen=now
        )
    # In mid-move a workload may be a pod short, which is no resize.
    sizes = replicas | {
        name: pods for drain in state.drains.values() for name, pods in drain.replicas.items()
    }
    known = state.failed_moves.items()
    state.failed_moves = {
        name: each for name, each in known if now < each.until and sizes.get(name) == each.size.pods
    }
    for node, drain in list(state.drains.items()):
        short = stuck - Counter(drain.stuck)
        steady = [name for name, pods in drain.replicas.items() if replicas.get(name, 0) <= pods]
        # A pod that finds no room takes a placeholder's, and which pod that was cannot be told.
        blamed = (
            list(drain.replicas)
            if short[_PLACEHOLDERS] and _ALL in steady
            else [n for n in steady if short[n]]
        )
        if blamed and not drain.failed:
            state.drains[node] = drain._replace(failed=True)
            for name in filter(None, blamed):
                note_failure(state, name, sizes[name])
    return {name: int(tuning.MARGIN_BACKOFF.after(each.times)) for name, each in state.failed_moves.items()}


def note_failure(state: State, workload: str, pods: int) -> None:
    times = state.failed_moves[workload].times + 1 if workload in state.failed_moves else 1
    state.failed_moves[workload] = Failures(times, state.now + tuning.MARGIN_LASTS, size=Resources(pods=pods))
