"""The JSON of `spillway report`. Times are seconds since the epoch, and None means not known."""

from collections.abc import Iterable

from msgspec import Struct

from fleet.catalog.price_table import HOURS_A_MONTH

LIVE, DRY_RUN, KUBE_STATE = "live", "dry-run", "kube-state-metrics"


class PoolTotals(Struct):
    """Dollars and counts over a whole period."""

    pool: str
    kind: str = ""
    spent: float | None = None
    floor: float | None = None
    evictions: float | None = None
    surges: float | None = None
    gaps: float | None = None
    gap_seconds: float | None = None


class Period(Struct):
    """Money is the mean in dollars an hour, so that periods of unlike lengths compare."""

    source: str
    start: float
    end: float
    hours: float
    """How many of its hours there are figures for."""
    elastic: float
    fixed: float
    floor: float | None
    waste: float | None
    pools: list[PoolTotals]

    @classmethod
    def of(
        cls,
        source: str,
        start: float,
        end: float,
        seconds: float,
        pools: Iterable[PoolTotals],
        floor: float | None = None,
    ) -> "Period":
        """`floor` is for a lower bound that is not shared out among the pools."""
        pools, hours = sorted(pools, key=lambda each: each.pool), seconds / 3600
        fixed = sum(each.spent or 0.0 for each in pools if each.kind == "fixed") / hours
        elastic = sum(each.spent or 0.0 for each in pools if each.kind != "fixed") / hours
        floors = [each.floor for each in pools if each.floor is not None]
        floor = sum(floors) / hours if floors else floor
        waste = None if floor is None else max(0.0, elastic - floor)
        return cls(source, start, end, hours, elastic, fixed, floor, waste, pools)

    def per_day(self, field: str) -> float | None:
        counts = [count for each in self.pools if (count := getattr(each, field)) is not None]
        return sum(counts) * 24 / self.hours if counts else None


class Saving(Struct):
    """What the waste of before would have cost beyond the waste since. Demand is taken not to matter."""

    per_hour: float
    per_month: float


class Comparison(Struct):
    before: Period | None
    since: Period | None
    """Measured in the same way as `before`."""
    counted: Period | None
    """The time since, by Spillway's own counters."""
    estimated_saving: Saving | None
    notes: list[str]


def estimate(before: Period | None, since: Period | None) -> Saving | None:
    if not (before and since) or before.waste is None or since.waste is None:
        return None
    return Saving(saved := before.waste - since.waste, saved * HOURS_A_MONTH)
