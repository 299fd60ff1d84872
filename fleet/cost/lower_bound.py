"""The least that fractional nodes could cost for what overflows the fixed pools. Waste is the bill above it.

That is a linear programme. Its dual prices for CPU, memory and GPUs are also what a pod's work is worth.
"""

import math
from collections.abc import Iterable
from functools import lru_cache

import highspy
import numpy as np

from fleet.core import marks
from fleet.core.resources import Rates, Resources, total
from fleet.model.snapshot import Snapshot
from fleet.scheduling.allocatable import NextNodes

Market = tuple[tuple[Resources, float], ...]
"""The room and the price of each distinct machine."""


def market(next_nodes: NextNodes) -> Market:
    return tuple(dict.fromkeys([(info.room, info.list_price) for info in next_nodes.infos]))


def demand(snapshot: Snapshot) -> Resources:
    return total([info.demand for info in (*snapshot.fixed, *snapshot.elastic)])


def fixed_room(snapshot: Snapshot) -> Resources:
    """A fixed node that is closed to ordinary pods counts for what it runs."""
    infos = snapshot.fixed
    return total([i.room if i.usable and all(map(marks.is_ours, i.barring)) else i.demand for i in infos])


def overflow(asked: Resources, fixed: Resources) -> Resources:
    return Resources(*(max(0, amount) for amount in asked.minus(fixed)))


def priced_overflow(snapshot: Snapshot) -> Resources:
    """The overflow, taken to be at least a tenth of all demand so that every resource in use has a price."""
    asked = demand(snapshot)
    return Resources(*map(max, overflow(asked, fixed_room(snapshot)), [math.ceil(n / 10) for n in asked]))


def lower_bound(asked: Resources, fixed: Resources, machines: Iterable[tuple[Resources, float]]) -> float:
    """Dollars an hour."""
    excess = overflow(asked, fixed)
    return shadow_rates(excess, tuple(dict.fromkeys(machines))).value(excess)


def shadow_rates(asked: Resources, machines: Market) -> Rates:
    """The rates at which some requests are worth their lower bound. What no machine has is worth nothing."""
    return _solve(asked[:3], machines)


@lru_cache(maxsize=4096)
def _solve(asked: tuple[int, ...], machines: Market) -> Rates:
    wanted = [k for k in range(3) if asked[k] > 0 and any(room[k] > 0 for room, _ in machines)]
    if not wanted:
        return Rates()
    rooms = np.array([[max(0, room[k]) for k in wanted] for room, _ in machines], float)
    units = rooms.max(axis=0)  # In units of the largest machine, bytes and GPUs are comparable.
    gains = np.array([asked[k] for k in wanted]) / units
    rows, width = rooms.shape
    lp = highspy.HighsLp()
    lp.num_row_, lp.num_col_, lp.col_cost_ = rows, width, -gains / gains.max()
    lp.col_lower_, lp.col_upper_ = np.zeros(width), np.full(width, math.inf)
    lp.row_lower_, lp.row_upper_ = np.full(rows, -math.inf), np.array([price for _, price in machines])
    lp.a_matrix_.start_, lp.a_matrix_.index_ = [k * rows for k in range(width + 1)], [*range(rows)] * width
    lp.a_matrix_.value_ = (rooms / units).T.ravel().tolist()
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    for option, value in (("output_flag", False), ("presolve", "off"), ("threads", 1)):
        solver.setOptionValue(option, value)
    solver.passModel(lp)
    solver.run()
    rates = dict(zip(wanted, (solver.getSolution().col_value / units).tolist(), strict=True))
    return Rates(*(max(0.0, rates.get(k, 0.0)) for k in range(3)))
