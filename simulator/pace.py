"""How often the planner runs in a simulation.

In a cluster it runs after every change. That is a hundred thousand passes for a large cluster's week, so a
large trace gets passes at intervals. The choice depends on the trace alone, so that results can be repeated.
"""

import math
from collections import Counter
from typing import NamedTuple

from fleet.core import marks
from fleet.model.reasons import Reason
from fleet.plan import Plan
from simulator.trace import Trace
from simulator.world import World

INTERVALS = (5, 10, 20, 30, 60, 90, 120, 180, 300, 450, 600)
PASSES_PER_CHANGE = 3
# Work is counted in the time that a full pass spends on one replica.
EXACT_WORK = 800_000
"""The most that is spent on planning at every change: a minute or so."""
SPARSE_WORK, SPARE_WORK = 800_000, 1_200_000
"""The most that is spent at intervals, and with the spare passes too."""
BILLED_DELAY = 60.0
"""Of the time that a node waits for a pass, this much is billed, to err on the dear side."""
BASE_SHARE, JOB_SHARE, TRIES_PER_REPLICA = 0.2, 0.25, 15
"""What a pass spends on a replica that it does not try elsewhere, and on a job; and its effort if it does."""
CHANCE_WORK, MOST_RUNS = 250_000, 5
"""The most that is spent on running a small history several times."""
SOON = 20.0
"""The least time before a spare pass, in which a pod's successor can start."""
URGENT, DOUBLINGS = 0.01, 20
"""The share of the elastic cores that must wait for a spare pass to be spent, and how often that would double
if all were spent at the start. So they last, and go where they save most."""

_WAITING = {
    *(Reason.IDLE, Reason.COOLDOWN, Reason.UNEXAMINED, Reason.SURGING, Reason.REPLACING),
    *(Reason.CONSOLIDATED, Reason.EMPTY, Reason.REPLACED),
}
_QUEUED = {Reason.AVAILABILITY, Reason.DISRUPTION_BUDGET}


class Pace(NamedTuple):
    interval: float = 0.0
    """The least time between passes."""
    rests: bool = False
    """Whether passes thin out in a cluster where nothing has happened for long."""
    spare: int = 0
    """Passes that may come sooner, while nodes wait for one."""

    @property
    def effort(self) -> int:
        """For each pass, if they are at intervals. Nodes beyond it wait their turn, as in a huge cluster."""
        return round(max(6000, 15 * self.interval)) if self.interval else 0


EVERY_CHANGE = Pace()


class Pacer:
    """Says when the next pass may come."""

    def __init__(self, pace: Pace, world: World) -> None:
        self._pace, self._world, self._start = pace, world, world.now
        self._last, self._spent = -math.inf, 0
        self._waiting = self._requested = 0
        self._urgent = math.inf

    def planned(self, plan: Plan) -> None:
        pace, world = self._pace, self._world
        if pace.interval > BILLED_DELAY:
            self._excuse(plan, min(pace.interval, world.now - max(self._last, self._start)))
        self._spent += world.now < self._last + pace.interval
        self._last, self._requested, self._urgent = world.now, world.requested, math.inf
        if self._spent >= pace.spare:
            return
        cores = Counter[Reason]()
        for node in world.open:
            cores[plan.nodes[node.name].code] += node.room.cpu * node.group.elastic
        self._waiting = sum(cores[code] for code in _WAITING)
        self._waiting += sum(cores[code] for code in _QUEUED) if self._waiting else 0
        ahead = self._spent / pace.spare - (world.now - self._start) / world.span
        self._urgent = max(1.0, cores.total() * URGENT * 2 ** (DOUBLINGS * ahead))

    def _excuse(self, plan: Plan, gap: float) -> None:
        """A node that is released now waited about half a gap to be noticed, and half past its timer."""
        for node in self._world.open:
            if plan.nodes[node.name].marks.state == marks.RELEASED != node.marks.state:
                node.excused = max(0.0, gap - BILLED_DELAY)

    @property
    def free_at(self) -> float:
        urgent = self._waiting + abs(self._world.requested - self._requested) >= self._urgent
        return self._last + min(self._pace.interval, SOON if urgent else math.inf)


def runs_for(trace: Trace) -> int:
    """Tie-breaks move a small cluster's bill by some percent, so its history is run several times."""
    work = PASSES_PER_CHANGE * len(trace.demand) * mean_pods(trace, JOB_SHARE) if trace.past else math.inf
    return max(1, min(MOST_RUNS, int(CHANCE_WORK / (work or 1))))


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
        if work <= SPARSE_WORK:
            break
    return pace._replace(spare=max(0, round((SPARE_WORK - work) / each)))
