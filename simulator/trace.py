"""A workload over time, and the least it could cost."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

from fleet.core.quantity import HOUR
from fleet.core.resources import NOTHING, Resources
from fleet.cost.lower_bound import Market, lower_bound, overflow, shadow_rates
from fleet.model.pods import PodTemplate
from simulator.history import Budget, Strategy

EXACT_FLOORS = 10_000
"""In a history, or with more changes than this, demands of about the same mix share one linear programme."""


@dataclass(frozen=True, eq=False)
class Spec:
    """What a history knows of some pods that are alike."""

    template: PodTemplate
    startup: float | None = None
    """Seconds from binding to Ready."""
    stop: float = 0.0
    """Seconds for which a deleted pod still holds its room."""


class Row(NamedTuple):
    """One pod: a replica of the Deployment `owner`, or a job if that is empty."""

    start: float
    end: float
    requests: Resources
    owner: str = ""
    line: int = 0
    """Where its file has it, for messages."""
    spec: Spec | None = None
    node: str = ""
    """The standing node that it is on at the start."""


class Standing(NamedTuple):
    """A node that is there at the start."""

    name: str
    group: str
    created: float


class Past(NamedTuple):
    """What a history has beside its pods. Its replay starts as the cluster was, and stops at `end`."""

    start: float
    end: float
    nodes: tuple[Standing, ...] = ()
    strategies: Mapping[str, Strategy] = {}
    """Of the owners that are Deployments."""
    rollouts: frozenset[tuple[float, str]] = frozenset()
    """When an owner's rows give way to those of a new template by a rollout, and not all at once."""
    budgets: tuple[Budget, ...] = ()
    preemptions: tuple[tuple[float, float], ...] = ()
    """Each time, with the share of all Spot nodes that it takes."""


@dataclass(frozen=True)
class Trace:
    """Times are seconds since the epoch, which matters only to schedules."""

    rows: tuple[Row, ...]
    past: Past | None = None

    @cached_property
    def start(self) -> float:
        return self.past.start if self.past else min(row.start for row in self.rows)

    @cached_property
    def end(self) -> float:
        return self.past.end if self.past else max(row.end for row in self.rows)

    @cached_property
    def demand(self) -> list[tuple[float, Resources]]:
        """Total requests from each moment at which they change, if no pod ever waited."""
        changes: dict[float, Resources] = defaultdict(Resources)
        for row in self.rows:
            changes[row.start] = changes[row.start].plus(row.requests)
            changes[row.end] = changes[row.end].minus(row.requests)
        times = sorted(changes)
        return list(
            zip(times, itertools.accumulate(map(changes.__getitem__, times), Resources.plus), strict=True)
        )

    def window(self, start: float, end: float) -> "Trace":
        """What runs between two moments, cut off at both."""
        inside = (row for row in self.rows if row.start < end and row.end > start)
        return Trace(
            tuple(row._replace(start=max(row.start, start), end=min(row.end, end)) for row in inside)
        )

    def floor(
        self, fixed: Resources, machines: Sequence[tuple[Resources, float]]
    ) -> list[tuple[float, float]]:
        """The dollars that fractional nodes would have cost by each moment of `demand`."""
        rate = cache(lambda demand: lower_bound(demand, fixed, machines) if demand != NOTHING else 0.0)
        if self.past or len(self.demand) > EXACT_FLOORS:
            rate = cache(partial(_near_bound, fixed, tuple(dict.fromkeys(machines))))
        spent = [(self.start, 0.0)]
        for (since, demand), (until, _) in itertools.pairwise(self.demand):
            spent.append((until, spent[-1][1] + rate(demand) * (until - since) / HOUR))
        return spent


def _near_bound(fixed: Resources, machines: Market, demand: Resources) -> float:
    """The rates for a like demand are a bound too, and the same one unless a machine ties with another."""
    excess = overflow(demand, fixed)
    scale = 2**40 / (max(excess.cpu, excess.gpu) or 1)
    mix = [int(float(f"{amount * scale:.1e}")) >> 20 for amount in excess[:3]]
    return shadow_rates(Resources(*mix), machines).value(excess)
