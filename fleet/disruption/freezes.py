"""Freezes and the pause. Each answer comes from the clock and the cluster, so a restart changes nothing."""

from fleet.capacity import schedules
from fleet.config.pools import Pool
from fleet.core.moments import show_pause
from fleet.model.reasons import Reason, Why
from fleet.model.snapshot import Snapshot
from fleet.state import State


def stopped(snapshot: Snapshot, state: State, pool: Pool) -> Why | None:
    """Why no pod may be moved off a pool's nodes just now."""
    if not state.reached(snapshot.cluster.paused_until):
        return Why(Reason.PAUSED, f"moves are paused {show_pause(snapshot.cluster.paused_until)}")
    if not (freezes := snapshot.config.freezes + pool.freezes):
        return None
    state.reached(schedules.next_edge(freezes, state.now))
    open_ = next((schedules.describe(each) for each in freezes if schedules.is_open(each, state.now)), "")
    return Why(Reason.FREEZE, f"no pod is moved during the freeze {open_}") if open_ else None
