"""Headroom sized from recent growth: room for what is likely to arrive before a new node could.

Steady spare room is paid for all day and used for moments. But growth is not spread evenly: a morning ramp
goes on, while a spike turns back. So a running least-squares fit learns how the next minute's rise follows
from the last minute's and the last twenty minutes', and the room is the smallest multiple of that forecast
which would have admitted the wanted share of past growth.

Demand is counted in pods. A restart forgets the history, and the room builds up again from none.
"""

import math
from copy import copy
from dataclasses import dataclass

from fleet import tuning
from fleet.tuning import GROWTH_MULTIPLES, GROWTH_TICK, GROWTH_TRENDS

_FADE = math.exp(-GROWTH_TICK / tuning.GROWTH_MEMORY)
_Vector = tuple[float, ...]
_ZEROS: _Vector = (0.0,) * (1 + len(GROWTH_TRENDS))


@dataclass
class Growth:
    unit: str
    """What is being counted. History in pods of one size means nothing for another."""
    demand: float
    sampled: float
    averages: _Vector
    forecast: float = 0.0
    """The rise expected within the horizon."""
    wake_at: float = math.inf
    unsettled: tuple[tuple[float, _Vector, float], ...] = ()
    """Demand, signs and forecast at each tick whose outcome is not yet known."""
    weights: _Vector = _ZEROS
    products: tuple[_Vector, ...] = (_ZEROS,) * len(_ZEROS)
    outcomes: _Vector = _ZEROS
    risen: float = 0.0
    admitted: _Vector = (0.0,) * len(GROWTH_MULTIPLES)

    @classmethod
    def starting(cls, unit: str, demand: float, now: float) -> "Growth":
        return cls(unit, demand, now, (demand,) * len(GROWTH_TRENDS))

    def observe(self, demand: float, now: float) -> "Growth":
        if demand == self.demand and now < self.wake_at:
            return self
        new = copy(self)
        new.sampled = min(max(self.sampled, now - 4 * tuning.GROWTH_MEMORY), now)
        while new.sampled + GROWTH_TICK <= now:
            new._sample()
        new.demand = demand
        new.forecast = new._predict(new._signs())
        ticks = 1 if abs(demand - new.averages[0]) >= 1 else tuning.GROWTH_QUIET
        new.wake_at = new.sampled + GROWTH_TICK * ticks
        return new

    def room(self, share: float) -> float:
        """Pods to keep room for, so that this share of growth finds it. Never more than the demand."""
        outcomes = zip(GROWTH_MULTIPLES, self.admitted, strict=True)
        enough = (multiple for multiple, got in outcomes if got >= share * self.risen)
        return min(next(enough, GROWTH_MULTIPLES[-1]) * self.forecast, self.demand)

    def _signs(self) -> _Vector:
        return (1.0, *(self.demand - average for average in self.averages))

    def _predict(self, signs: _Vector) -> float:
        return max(0.0, sum(weight * sign for weight, sign in zip(self.weights, signs, strict=True)))

    def _sample(self) -> None:
        if len(self.unsettled) == tuning.GROWTH_HORIZON:
            before, signs, forecast = self.unsettled[0]
            self._learn(signs, forecast, max(0.0, self.demand - before))
        self.sampled, signs = self.sampled + GROWTH_TICK, self._signs()
        latest = self.demand, signs, self._predict(signs)
        self.unsettled = (*self.unsettled, latest)[-tuning.GROWTH_HORIZON :]
        spans = zip(self.averages, GROWTH_TRENDS, strict=True)
        self.averages = tuple(old - (self.demand - old) * math.expm1(-GROWTH_TICK / s) for old, s in spans)

    def _learn(self, signs: _Vector, forecast: float, rise: float) -> None:
        self.risen = self.risen * _FADE + rise
        self.admitted = _faded(self.admitted, [min(rise, each * forecast) for each in GROWTH_MULTIPLES])
        self.outcomes = _faded(self.outcomes, [sign * rise for sign in signs])
        rows = zip(self.products, signs, strict=True)
        self.products = tuple(_faded(row, [a * b for b in signs]) for row, a in rows)
        # One Gauss-Seidel sweep for each sample is enough, as the normal equations change so slowly.
        weights = list(self.weights)
        for i, row in enumerate(self.products):
            rest = sum(row[j] * weight for j, weight in enumerate(weights) if j != i)
            weights[i] = (self.outcomes[i] - rest) / (row[i] + tuning.GROWTH_PRIOR)
        self.weights = tuple(weights)


def _faded(sums: _Vector, more: list[float]) -> _Vector:
    return tuple(old * _FADE + new for old, new in zip(sums, more, strict=True))
