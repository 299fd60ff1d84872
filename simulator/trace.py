"""A workload over time, and the least it could cost."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from fleet.core.quantity import HOUR
from fleet.core.resources import NOTHING, Resources
from fleet.cost.lower_bound import lower_bound


class Row(NamedTuple):
    """One pod: a replica of the Deployment `owner`, or a job if that is empty."""

    start: float
    end: float
    requests: Resources
    owner: str = ""
    line: int = 0
    """Where its file has it, for messages."""


@dataclass(frozen=True)
class Trace:
    """Times are seconds since the epoch, which matters only to schedules."""

    rows: tuple[Row, ...]

    @cached_property
    def start(self) -> float:
        return min(row.start for row in self.rows)

    @cached_property
    def end(self) -> float:
        return max(row.end for row in self.rows)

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
        spent = [(self.start, 0.0)]
        for (since, demand), (until, _) in itertools.pairwise(self.demand):
            spent.append((until, spent[-1][1] + rate(demand) * (until - since) / HOUR))
        return spent
