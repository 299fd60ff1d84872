"""Adds the bill and its lower bound up over time, for the counters."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from spillway import report
from spillway.survey import Survey

EVERY = 5.0
LONGEST_STEP = 120.0
"""A longer silence, as when the machine was suspended, is left out and not guessed at."""


class Spending:
    """Dollars by pool since the start, and the seconds that they cover."""

    def __init__(self) -> None:
        self.totals: tuple[float, Mapping[tuple[str, str], float], Mapping[str, float]] = 0.0, {}, {}
        """The seconds, the bill by pool and kind, and the lower bound. One value, so that they agree."""
        self._last: tuple[float, dict[tuple[str, str], float], dict[str, float]] | None = None

    def count(self, now: float, pools: Iterable[report.PoolReport], seen: Survey | None) -> None:
        """The rates of the last call are taken to have held until now."""
        costs = {(pool.name, pool.kind): pool.cost for pool in pools if pool.cost is not None}
        floors = _floors(seen) if seen else {}
        (then, cost, floor), self._last = self._last or (now, costs, floors), (now, costs, floors)
        if 0 <= (step := now - then) <= LONGEST_STEP:
            seconds, spent, least = self.totals
            hours = step / 3600
            self.totals = (
                seconds + step,
                {k: spent.get(k, 0.0) + cost.get(k, 0.0) * hours for k in {*spent, *cost}},
                {k: least.get(k, 0.0) + floor.get(k, 0.0) * hours for k in {*least, *floor}},
            )


def _floors(seen: Survey) -> dict[str, float]:
    """The lower bound is the cluster's. Each elastic pool gets its share by the worth of what it runs."""
    worth, rates = defaultdict[str, float](float), seen.plan.policy.valuation.rates
    for name, pool in seen.snapshot.pools.items():
        if pool.elastic:
            worth[name] = sum([rates.value(info.demand) for info in seen.infos.get(name, ())])
    whole = sum(worth.values())
    return {name: seen.floor * part / whole if whole else 0.0 for name, part in worth.items()}
