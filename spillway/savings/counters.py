"""Adds up Spillway's own counters in Prometheus, over restarts and replicas.

Every replica counts the same dollars and moves, each from its own start. A sum would count them twice, and
the highest would lose whatever came before a restart. So each moment is taken from just one process.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from controllers.prometheus import Prometheus, Series
from fleet.model.journal import SURGE
from spillway.savings.result import Period, PoolTotals

POINTS = 1000
LOOK_BACK = 400 * 86_400.0
_FIELDS = {
    "spent_dollars": "spent",
    "floor_dollars": "floor",
    "moves": "evictions",
    "gaps": "gaps",
    "gap_seconds": "gap_seconds",
}
_NOT_OF_A_REPLICA = ("__name__", "pool", "kind", "how")

Replica = frozenset[tuple[str, str]]


class _Span(NamedTuple):
    """Part of one process's life, by the times of its samples."""

    first: float
    last: float
    whole: bool
    """It counts from the process's start, and not from the first sample."""


def went_live(prometheus: Prometheus, matchers: str, now: float) -> float | None:
    """When a Spillway first ran outside a dry run. It is found to the day, and then ever more closely."""
    start, end = now - LOOK_BACK, now
    for step in (86_400, 600, 1):
        query = f"count(min_over_time(spillway_dry_run{{{matchers}}}[{step + 1}s]) == 0)"
        found = prometheus.range(query, end - math.ceil((end - start) / step) * step, end, step)
        if not found:
            return None if end == now and step == 86_400 else start
        end = found[0].values[0][0]
        start = end - step - 1
    return start


def read(prometheus: Prometheus, matchers: str, mode: str, start: float, end: float) -> Period | None:
    step = max(1, math.ceil((end - start) / POINTS))
    selector = ",".join(filter(None, (f'mode="{mode}"', matchers)))

    def series(name: str) -> list[Series]:
        query = f"last_over_time(spillway_{name}_total{{{selector}}}[{step + 1}s])"
        return prometheus.range(query, end - (end - start) // step * step, end, step)

    clocks = {_replica(each): each for each in series("counted_seconds")}
    spans = _cover(clocks, start)
    seconds = sum(_increase(clocks[replica], span) for replica in spans for span in spans[replica])
    if not seconds:
        return None
    pools: dict[str, PoolTotals] = {}
    for name, field in _FIELDS.items():
        for each in series(name):
            labels = each.metric
            pool = pools.setdefault(key := labels.get("pool", ""), PoolTotals(key))
            pool.kind = labels.get("kind", pool.kind)
            into = "surges" if labels.get("how") == SURGE else field
            amount = sum(_increase(each, span) for span in spans.get(_replica(each), ()))
            setattr(pool, into, (getattr(pool, into) or 0.0) + amount)
    every = [span for each in spans.values() for span in each]
    last = max(span.last for span in every)
    first = max(start, min(last - seconds, *(span.first for span in every)))
    return Period.of(mode, first, last, seconds, pools.values())


def _replica(series: Series) -> Replica:
    return frozenset(item for item in series.metric.items() if item[0] not in _NOT_OF_A_REPLICA)


def _lives(clock: Series) -> Iterator[list[tuple[float, float]]]:
    """A replica's samples of its seconds, split at each restart."""
    life: list[tuple[float, float]] = []
    for sample in clock.values:
        if life and sample[1] < life[-1][1]:
            yield life
            life = []
        life.append(sample)
    yield life


def _cover(clocks: dict[Replica, Series], start: float) -> dict[Replica, list[_Span]]:
    """Spans that do not overlap. A process is followed to its end, and then the oldest that outlived it."""
    lives = [(replica, life) for replica, clock in clocks.items() for life in _lives(clock) if life]
    spans, covered = defaultdict(list), start
    for replica, life in sorted(lives, key=lambda each: each[1][0][0] - each[1][0][1]):
        later = [at for at, _ in life if at >= covered]
        if later:
            whole = life[0][0] - life[0][1] >= covered
            spans[replica].append(_Span(later[0], covered := later[-1], whole))
    return spans


def _increase(series: Series, span: _Span) -> float:
    low = bisect_left(series.values, (span.first,))
    values = series.values[low : bisect_right(series.values, (span.last, math.inf))]
    if not values:
        return 0.0
    # A series that begins later, as that of a new pool does, began at zero.
    before = values[0][1] if values[0][0] == span.first and not span.whole else 0.0
    return max(0.0, values[-1][1] - before)
