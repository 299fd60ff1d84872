"""The cheapest blend of node loads that holds some pods: the cutting-stock programme, by column generation.

It grants what no autoscaler has: pods that move freely, nodes that boot at once, and fractions of a node.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import highspy
import numpy as np
from numpy.typing import NDArray

from fleet.core.resources import NOTHING, Resources, total

Array = NDArray[Any]

UNHOUSED = 1000.0
"""Dollars an hour for a pod with no node. It gives the solver somewhere to start, and is in no result."""
TOLERANCE = 1e-4
MOST_ROUNDS = 25
"""Of column generation, unless the result has to be exact. Later ones gain under a thousandth."""
FILLS_AFTER = 8
"""Steps after which a greedy load takes all that it can of a pod class, and not half."""


class PodClass(NamedTuple):
    requests: Resources
    takers: frozenset[str]
    """The keys of the sellers whose labels and taints it accepts."""
    alone: bool = False
    """A node runs only one."""


class Seller(NamedTuple):
    key: str
    room: Resources
    price: float
    least: float = 0.0
    most: float = math.inf
    spot_excess: float = 0.0
    """What a node adds to the Spot cores beyond their allowed share. An on-demand one takes some off."""


class Packing:
    """One moment's pods. Sellers may be added, closed and opened again, and each solution starts the next.

    An `exact` one is a lower bound. Any other finds its loads greedily, and charges for the half node that
    a real fleet leaves empty, without which the largest machine would always look best. `holes` is a
    further share of each node that is empty, as pods leave it one by one.
    """

    def __init__(
        self, pods: Mapping[PodClass, int], sellers: Sequence[Seller], exact: bool = False, holes: float = 0.0
    ) -> None:
        self.classes, self._exact, self._holes = list(pods), exact, holes
        self._counts = np.array(list(pods.values()), float)
        self._sizes = np.array([each.requests[:4] for each in pods], float).reshape(-1, 4)
        self._fixed = total([NOTHING, *(s.room.times(int(s.most)) for s in sellers if not s.price)])
        self._sellers, self._open = list[Seller](), list[int]()
        self._terms: list[tuple[Array, Array, Array]] = []
        self._solver = solver = _solver()
        for row, count in enumerate(self._counts):
            solver.addRow(count, math.inf, 0, [], [])
            solver.addCol(UNHOUSED, 0, math.inf, 1, [row], [1.0])
        solver.addRow(-math.inf, 0, 0, [], [])
        self._worth, self._rents, self._spot_rent = np.zeros(len(pods)), np.zeros(0), 0.0
        self.nodes: Array = np.zeros(0)
        """Of each seller, in the latest solution."""
        for seller in sellers:
            self.add(seller)

    def add(self, seller: Seller) -> int:
        """Returns its index."""
        index = len(self._sellers)
        self._sellers.append(seller)
        self._terms.append(terms := self._terms_of([seller]))
        self._solver.addRow(0, 0, 0, [], [])
        self.limit(index, seller.least, seller.most)
        most = terms[1][0]
        self._offer(index, np.vstack([np.zeros(len(most)), np.diag(most)[most > 0]]))
        return index

    def limit(self, index: int, least: float, most: float) -> None:
        self._solver.changeRowBounds(len(self.classes) + 1 + index, least, most)
        self._open = [each for each in self._open if each != index] + [index] * (most > 0)

    def cheapest(self) -> float:
        """Dollars an hour."""
        rounds, size = 0, len(self.classes)
        while True:
            self._solver.run()
            solution = self._solver.getSolution()
            duals = np.array(solution.row_dual)
            self._worth, self._spot_rent, self._rents = duals[:size], duals[size], duals[size + 1 :]
            self.nodes, rounds = np.array(solution.row_value[size + 1 :]), rounds + 1
            cost = self._solver.getObjectiveValue() - UNHOUSED * sum(solution.col_value[:size])
            if not (size and self._open and (self._exact or rounds <= MOST_ROUNDS) and self._improve()):
                return max(0.0, float(cost))

    def prospects(self, sellers: Sequence[Seller], rounds: int = 3) -> tuple[Array, Array]:
        """For each of many other sellers: about what it would save, and the most memory that it would use.

        This goes by the dual prices of the latest solution, so it is quick and on the high side.
        """
        gains, memory = np.zeros(len(sellers)), np.zeros(len(sellers))
        rooms, most, slack = self._terms_of(sellers)
        prices, left = np.array([each.price for each in sellers]), np.tile(self._counts, (len(sellers), 1))
        rents = self._spot_rent * np.array([each.spot_excess for each in sellers])
        for _ in range(rounds if self.classes else 0):
            loads = _fill(rooms, self._sizes, np.minimum(most, np.floor(left + TOLERANCE)), self._worth)
            margins = loads @ self._worth - _cost(prices, slack, loads) + rents
            repeats = np.where(loads > 0, left / np.maximum(loads, 1), math.inf).min(axis=1)
            repeats[(margins <= 0) | np.isinf(repeats)] = 0
            gains, left = gains + margins * repeats, left - loads * repeats[:, None]
            memory = np.maximum(memory, (loads @ self._sizes[:, 1]) * (repeats > 0))
        return gains, memory

    def _terms_of(self, sellers: Sequence[Seller]) -> tuple[Array, Array, Array]:
        """Their rooms, the most of each class that a node holds, and the share of a fleet that is empty."""
        rooms = np.maximum(np.array([each.room[:4] for each in sellers], float), 1e-9)
        limits = np.array([1 if c.alone else n for c, n in zip(self.classes, self._counts, strict=True)])
        keys = {each.key for each in sellers}
        allowed = {key: limits * [key in each.takers for each in self.classes] for key in keys}
        most = np.minimum(_copies(rooms, self._sizes), [allowed[each.key] for each in sellers])
        asked = ((most > 0) * self._counts) @ self._sizes - self._fixed[:4]
        fleet = np.maximum(1, (asked / rooms).max(axis=1))
        return rooms, most, self._holes + (0 if self._exact else 0.5) / fleet

    def _improve(self) -> bool:
        """Offer each seller's best load, if that would lower the cost."""
        rooms, most, slack = map(np.concatenate, zip(*(self._terms[n] for n in self._open), strict=True))
        sellers = [self._sellers[n] for n in self._open]
        prices = np.array([each.price for each in sellers])
        rents = self._rents[self._open] + self._spot_rent * np.array([s.spot_excess for s in sellers])

        def offered(loads: Array) -> bool:
            paying = loads @ self._worth > _cost(prices, slack, loads) - rents + TOLERANCE
            for at in np.flatnonzero(paying):
                self._offer(self._open[at], loads[at : at + 1])
            return bool(paying.any())

        return offered(_fill(rooms, self._sizes, most, self._worth)) or (
            self._exact and offered(np.array(list(map(self._best_load, rooms, most))))
        )

    def _best_load(self, room: Array, most: Array) -> Array:
        load, solver = np.zeros(len(most)), _solver()
        wanted = np.flatnonzero((most > 0) & (self._worth > 0))
        for _ in room:
            solver.addRow(0, 1, 0, [], [])
        for column, at in enumerate(wanted):
            solver.addCol(-self._worth[at], 0, most[at], len(room), range(len(room)), self._sizes[at] / room)
            solver.changeColIntegrality(column, highspy.HighsVarType.kInteger)
        solver.run()
        load[wanted] = np.round(solver.getSolution().col_value)
        return load

    def _offer(self, index: int, loads: Array) -> None:
        seller, size = self._sellers[index], len(self.classes)
        costs = _cost(np.array([seller.price]), self._terms[index][2], loads)
        cells = np.hstack([loads, np.tile([seller.spot_excess, 1.0], (len(loads), 1))])
        columns, rows = np.nonzero(cells)
        values, starts = cells[columns, rows], np.searchsorted(columns, range(len(loads)))
        rows[rows == size + 1] += index
        bounds = np.zeros(len(loads)), np.full(len(loads), math.inf)
        self._solver.addCols(len(loads), costs, *bounds, len(rows), starts, rows, values)


def _cost(prices: Array, slack: Array, loads: Array) -> Array:
    """A node that runs one pod is never part-filled."""
    costs: Array = prices * (1 + slack * (1 - 1 / np.maximum(1, loads.sum(axis=1))))
    return costs


def _copies(rooms: Array, sizes: Array) -> Array:
    """By room and size, how many fit."""
    copies: Array = np.full((len(rooms), len(sizes)), math.inf)
    for k in range(sizes.shape[1]):
        np.minimum(copies, (rooms[:, k, None] + 1e-6) / np.maximum(sizes[:, k], 1e-30), out=copies)
    np.floor(copies, out=copies)
    return copies


def _fill(rooms: Array, sizes: Array, most: Array, worth: Array) -> Array:
    """For many rooms at once, a load of high worth. Each step adds pods that use little of what is scarce."""
    loads, free, left = np.zeros_like(most), rooms.copy(), most * (worth > 0)
    active, step = np.arange(len(rooms)), 0
    while len(active):
        fitting = np.minimum(left[active], _copies(free[active], sizes))
        shares = np.sqrt(np.maximum(free[active], 1e-9) ** -2 @ sizes.T**2)
        best = np.argmax((fitting > 0) * worth / shares, axis=1)
        taken = fitting[np.arange(len(active)), best]
        taken, step = taken if step >= FILLS_AFTER else np.ceil(taken / 2), step + 1
        loads[active, best] += taken
        left[active, best] -= taken
        free[active] -= taken[:, None] * sizes[best]
        active = active[taken > 0]
    return loads


def _solver() -> Any:
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    for option, value in (("output_flag", False), ("presolve", "off"), ("threads", 1)):
        solver.setOptionValue(option, value)
    return solver
