"""What a history really cost, and the trace and the estate that replay it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from fleet.config import Config
from fleet.core.quantity import HOUR
from simulator import inventory
from simulator.engine import Outcome, Simulation, cost_of, wait_figures
from simulator.estate import Estate, Timing
from simulator.history import History
from simulator.replay import replay
from simulator.trace import Trace
from simulator.world import Lease


class Actual(NamedTuple):
    trace: Trace
    estate: Estate
    outcome: Outcome
    """Of the elastic nodes that really ran. Its downtime is unknown."""
    fixed_cost: float
    notes: list[str]


def of(
    past: History, config: Config | None, fixed: Mapping[str, int] | None = None, timing: Timing | None = None
) -> Actual:
    """Raises ValueError, with the remedy."""
    fixed, timing = fixed or {}, timing or Timing()
    found = inventory.take(past, config, fixed)
    if not found.lives:
        raise ValueError("the history has no node, so there is no bill to compare with")
    estate = inventory.estate_of(past, found, fixed, timing)
    replayed = replay(past, found, estate)
    simulation = Simulation(replayed.trace, estate)
    leases, fixed_cost = [], 0.0
    for life in found.lives:
        # A VM is billed from its order, as it is in a simulation.
        start, end = max(past.start, life.start - timing.boot), min(past.end, life.end + timing.shutdown)
        if life.pool.elastic:
            leases.append(Lease(life.pool.name, start, end, life.machine.price))
        else:
            fixed_cost += (end - start) * life.machine.price / HOUR
    cost = cost_of(leases)
    outcome = Outcome(
        "the nodes that really ran",
        cost,
        cost - simulation.floor,
        replayed.evictions,
        *wait_figures(replayed.waits, len(replayed.waits) - replayed.evictions),
        0,
        tuple(leases),
        downtime=math.nan,
        preemptions=len(replayed.trace.past.preemptions if replayed.trace.past else ()),
    )
    return Actual(replayed.trace, estate, outcome, fixed_cost, [*past.notes, *found.notes, *replayed.notes])
