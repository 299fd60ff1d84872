"""The floor: the least that fractional nodes could cost for some requests. Waste is the bill above it.

That is a linear programme. Its dual asks for the highest prices of CPU, memory and GPUs at which no machine
is a bargain, and those prices are also what a pod or a node's free room is worth. With three variables and
a feasible origin, a few simplex pivots solve it.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fleet.resources import Resources

_TINY = 1e-12


class Rates(NamedTuple):
    """Dollars an hour for a millicore, a byte and a GPU."""

    cpu: float = 0.0
    memory: float = 0.0
    gpu: float = 0.0

    def value(self, amount: Resources) -> float:
        return self[0] * amount[0] + self[1] * amount[1] + self[2] * amount[2]


def floor_cost(demand: Resources, fixed: Resources, machines: Sequence[tuple[Resources, float]]) -> float:
    """Dollars an hour for what `fixed` cannot hold. Each machine is its usable room and its price."""
    overflow = Resources(*(max(0, amount) for amount in demand.minus(fixed)))
    return shadow_rates(overflow, tuple(dict.fromkeys(machines))).value(overflow)


@lru_cache(maxsize=1024)
def shadow_rates(demand: Resources, machines: tuple[tuple[Resources, float], ...]) -> Rates:
    """The rates at which `demand` is worth its floor. A resource that no machine has is worth nothing."""
    wanted = [k for k in range(3) if demand[k] > 0 and any(room[k] > 0 for room, _ in machines)]
    width = len(wanted)
    # Variables are scaled to each resource's share of the bill, which keeps bytes and GPUs comparable.
    rows = [[max(0, room[k]) / demand[k] for k in wanted] + [price] for room, price in machines]
    gains = [-1.0] * width + [0.0]
    in_columns, in_rows = list(range(width)), list(range(width, width + len(rows)))
    while improving := [c for c in range(width) if gains[c] < -_TINY]:
        column = min(improving, key=in_columns.__getitem__)
        limits = [(row[-1] / row[column], in_rows[r], r) for r, row in enumerate(rows) if row[column] > 0]
        if not limits:
            break
        r = min(limits)[2]
        pivot, rows[r][column] = rows[r][column], 1.0
        rows[r] = [cell / pivot for cell in rows[r]]
        for other in (*rows[:r], *rows[r + 1 :], gains):
            factor, other[column] = other[column], 0.0
            other[:] = [_settled(cell, factor * step) for cell, step in zip(other, rows[r], strict=True)]
        in_columns[column], in_rows[r] = in_rows[r], in_columns[column]
    shares = {wanted[v]: row[-1] for v, row in zip(in_rows, rows, strict=True) if v < width}
    return Rates(*(shares[k] / demand[k] if k in shares else 0.0 for k in range(3)))


def _settled(a: float, b: float) -> float:
    """a - b, with rounding noise taken for the zero that it is."""
    return 0.0 if abs(a - b) <= 1e-10 * abs(a) else a - b
