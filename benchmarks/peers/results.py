"""One side's figures, worked out in one way from a live record and from a simulated run."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.peers import workload
from benchmarks.reference import availability
from benchmarks.reference.record import NEVER, Load
from benchmarks.reference.waits import wait_of
from fleet.core.quantity import HOUR
from fleet.core.resources import NOTHING
from fleet.cost.lower_bound import lower_bound
from simulator.engine import cost_of
from simulator.world import Lease

SAMPLE_EVERY = 30
SETTLED_FOR = 120.0
"""The cost once settled is the mean over this much of the end."""


class Figures(NamedTuple):
    """Each adds up over seeds."""

    bill: float
    waste: float
    waited: float
    """Pod-seconds without a node, less those of the successors that surges made."""
    pods: float
    """How many replicas the workload added."""
    evictions: float
    surges: float
    downtime: float
    settled: float
    """Dollars an hour."""
    settled_bound: float
    bought: float

    @property
    def wait(self):
        return self.waited / max(1, self.pods)

    @property
    def moves(self):
        return self.evictions + self.surges


def summed(figures, weight=1.0):
    return Figures(*(weight * sum(values) for values in zip(*figures, strict=True)))


@dataclass(frozen=True)
class Sample:
    at: float
    nodes: dict[str, int]
    """The elastic nodes that are being paid for, by type."""
    rate: float
    bound: float
    """Like `rate`, in dollars an hour."""


@dataclass(frozen=True)
class Result:
    policy: str
    seed: int
    figures: Figures
    series: list[Sample]
    load: Load | None = None
    """A simulated run has none."""


def of_record(record):
    day, tenants = record.day, record.tenants()
    leases = [Lease(n.pool, n.created, min(n.stopped, n.gone), n.machine.price) for n in record.elastic()]
    successors = set(map(id, record.successors()))
    spans = (wait_of(record, pod) for pod in tenants if id(pod) not in successors)
    return _result(
        record.side,
        day,
        leases,
        record.load,
        waited=sum(max(0.0, end - start) for start, end in spans),
        evictions=sum(pod.evicted < NEVER for pod in tenants),
        surges=sum(len(pod.detached) for pod in tenants),
        downtime=sum(availability.downtime(record, why) for why in (availability.MOVE, availability.OTHER)),
    )


def of_outcome(policy, day, outcome):
    return _result(
        policy,
        day,
        outcome.leases,
        None,
        waited=outcome.wait_mean * len(workload.trace(day).rows),
        evictions=outcome.evictions,
        surges=outcome.surges,
        downtime=outcome.downtime,
    )


def _result(policy, day, leases, load, **counts):
    trace, site, end = workload.trace(day), workload.pools(), day.length

    def spent_since(start):
        cut = [each._replace(start=max(each.start, start), end=min(each.end, end)) for each in leases]
        return cost_of([each for each in cut if each.start < each.end])

    def sample(at):
        running = [each for each in leases if each.start <= at < each.end]
        demand = next((demand for since, demand in reversed(trace.demand) if since <= at), NOTHING)
        bound = lower_bound(demand, site.fixed_room, site.market)
        return Sample(at, dict(Counter(e.pool for e in running)), sum(e.price for e in running), bound)

    series = [sample(at) for at in range(0, int(end), SAMPLE_EVERY)]
    figures = Figures(
        bill=spent_since(0),
        waste=spent_since(0) - trace.floor(site.fixed_room, site.market)[-1][1],
        pods=len(trace.rows),
        settled=spent_since(end - SETTLED_FOR) / SETTLED_FOR * HOUR,
        settled_bound=series[-1].bound,
        bought=sum(each.start < end for each in leases),
        **counts,
    )
    return Result(policy, day.seed, figures, series, load)
