"""Adds the bill and its lower bound up over time, for the counters."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

from spillway import report
from spillway.survey import Survey

K = TypeVar("K")

EVERY = 5.0
LONGEST_STEP = 120.0
"""A longer silence, as when the machine was suspended, is left out and not guessed at."""


class Spending:
    """Dollars by pool since the start, and the seconds that they cover."""

    def __init__(self) -> None:
        self.totals: tuple[float, Mapping[tuple[str, str], float], Mapping[str, float]] = 0.0, {}, {}
        """The seconds, the bill by pool and kind, and the lower bound. One value, so that they agree."""
        self.prepaid: Mapping[str, float] = {}
        """The part of each elastic pool's bill that was paid for anyway."""
        self._last: tuple[float, dict[tuple[str, str], float], dict[str, float], dict[str, float]] | None = (
            None
        )

    def count(self, now: float, pools: Sequence[report.PoolReport], seen: Survey | None) -> None:
        """The rates of the last call are taken to have held until now."""
        costs = {(pool.name, pool.kind): pool.cost for pool in pools if pool.cost is not None}
        prepaid = {pool.name: pool.prepaid for pool in pools if pool.kind == "elastic"}
        latest = now, costs, _floors(seen) if seen else {}, prepaid
        (then, cost, floor, prepaid), self._last = self._last or latest, latest
        if 0 <= (step := now - then) <= LONGEST_STEP:
            seconds, spent, least = self.totals
            hours = step / 3600
            self.totals = seconds + step, _added(spent, cost, hours), _added(least, floor, hours)
            self.prepaid = _added(self.prepaid, prepaid, hours)


def _added(totals: Mapping[K, float], rates: Mapping[K, float], hours: float) -> dict[K, float]:
    return {key: totals.get(key, 0.0) + rates.get(key, 0.0) * hours for key in {*totals, *rates}}


def _floors(seen: Survey) -> dict[str, float]:
    """The lower bound is the cluster's. Each elastic pool gets its share by the worth of what it runs."""
    worth, rates = defaultdict[str, float](float), seen.plan.policy.valuation.rates
    for name, pool in seen.snapshot.pools.items():
        if pool.elastic:
            worth[name] = sum([rates.value(info.demand) for info in seen.infos.get(name, ())])
    whole = sum(worth.values())
    return {name: seen.floor * part / whole if whole else 0.0 for name, part in worth.items()}
