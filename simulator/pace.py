"""How often the planner runs in a simulation.

In a cluster it runs after every change. That is a hundred thousand passes for a large cluster's week, so a
large trace gets passes at intervals. The choice depends on the trace alone, so that results can be repeated.
"""

from typing import NamedTuple

from simulator.trace import Trace

INTERVALS = (5, 10, 20, 30, 60, 120, 180, 300, 450, 600)
PASSES_PER_CHANGE = 3
# Work is counted in the time that a full pass spends on one replica.
EXACT_WORK = 800_000
"""The most that is spent on planning at every change: a minute or so."""
SPARSE_WORK, WORK_PER_SECOND = 150_000, 2000
"""The most that is spent at intervals. A longer interval costs accuracy, so more is spent to avoid it."""
QUEUE_WORK = 700_000
"""The most that is spent with the spare passes."""
BASE_SHARE, JOB_SHARE, TRIES_PER_REPLICA = 0.2, 0.25, 15
"""What a pass spends on a replica that it does not try elsewhere, and on a job; and its effort if it does."""


class Pace(NamedTuple):
    interval: float = 0.0
    """The least time between passes."""
    rests: bool = False
    """Whether passes thin out in a cluster where nothing has happened for long."""
    spare: int = 0
    """Passes that may come sooner, while nodes queue to be emptied. Each pass lets only a few go."""

    @property
    def effort(self) -> int:
        """For each pass, if they are at intervals. Nodes beyond it wait their turn, as in a huge cluster."""
        return round(max(6000, 15 * self.interval)) if self.interval else 0


EVERY_CHANGE = Pace()


def mean_pods(trace: Trace, job: float = 1.0) -> float:
    seconds = sum((row.end - row.start) * (1 if row.owner else job) for row in trace.rows)
    return seconds / (trace.end - trace.start)


def pace_for(trace: Trace) -> Pace:
    pods, passes = mean_pods(trace, JOB_SHARE), PASSES_PER_CHANGE * len(trace.demand)
    if passes * pods <= EXACT_WORK:
        return Pace(0.0, rests=True)
    for pace in (Pace(interval, rests=True) for interval in INTERVALS):
        each = min(pods, BASE_SHARE * pods + pace.effort / TRIES_PER_REPLICA)
        work = min(passes, (trace.end - trace.start) / pace.interval) * each
        if work <= SPARSE_WORK + WORK_PER_SECOND * pace.interval:
            break
    return pace._replace(spare=max(0, round((QUEUE_WORK - work) / each)))
