"""Learning from moves that went wrong, so that none is repeated for ever.

Spillway only predicts the scheduler. If an evicted pod finds no room after all, the autoscaler buys a node
for it, and the cluster may be just as it was before the move. So from then on that workload's pods are moved
only with room to spare, and each further failure doubles the margin, until the workload is resized.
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
    waiting = (pod.template for pod in snapshot.unschedulable)
    stuck = Counter(_PLACEHOLDERS if each.placeholder else each.workload for each in waiting)
    state.drains = {n: d for n, d in state.drains.items() if now < d.last_seen + tuning.DRAIN_AFTERMATH}
    for info in draining:
        moved = {name: replicas[name] for name in (_ALL, *(pod.template.workload for pod in info.evictees))}
        drain = state.drains.get(info.name, Drain(now, moved, dict(stuck)))
        state.drains[info.name] = drain._replace(last_seen=now)
    # In mid-move a workload may be a pod short, which is no resize.
    sizes = replicas | {n: pods for each in state.drains.values() for n, pods in each.replicas.items()}
    known = state.failed_moves.items()
    state.failed_moves = {n: each for n, each in known if now < each.until and sizes.get(n) == each.size.pods}
    for node, drain in list(state.drains.items()):
        short = stuck - Counter(drain.stuck)
        steady = [name for name, pods in drain.replicas.items() if replicas.get(name, 0) <= pods]
        # A pod that finds no room takes a placeholder's, and which pod that was cannot be told.
        displaced = short[_PLACEHOLDERS] and _ALL in steady
        blamed = list(drain.replicas) if displaced else [name for name in steady if short[name]]
        if blamed and not drain.failed:
            state.drains[node] = drain._replace(failed=True)
            for name in filter(None, blamed):
                note_failure(state, name, sizes[name])
    return {name: int(tuning.MARGIN_BACKOFF.after(each.times)) for name, each in state.failed_moves.items()}


def note_failure(state: State, workload: str, pods: int) -> None:
    times = state.failed_moves[workload].times + 1 if workload in state.failed_moves else 1
    state.failed_moves[workload] = Failures(times, state.now + tuning.MARGIN_LASTS, size=Resources(pods=pods))
