"""Headroom sized from recent growth: room for what is likely to arrive before a new node could.

Steady spare room is paid for all day and used for moments. But growth is not spread evenly: a morning ramp
goes on, while a spike turns back. So a running least-squares fit learns how the next minute's rise follows
from the last minute's and the last twenty minutes', and the room is the smallest multiple of that forecast
which would have admitted the wanted share of past growth.

Demand is counted in pods. A restart forgets the history, and the room builds up again from none.
"""

import math
from collections import deque

TICK = 15.0
HORIZON = 4
"""Ticks that it takes to get a node."""
TRENDS = (60.0, 1200.0)
"""Seconds of the averages that demand is compared with."""
MEMORY = 6 * 3600.0
CAUTION = 120.0
"""Ticks without growth that are assumed at the start, so that one early jump is not taken for the rule."""
MULTIPLES = tuple(2 ** (step / 4) for step in range(-8, 13))
"""The largest bounds the cost: on average, room for eight horizons' growth."""
QUIET_WAKE = 8

_FADE = math.exp(-TICK / MEMORY)
_Signs = tuple[float, ...]


class Growth:
    def __init__(self, demand: float, now: float) -> None:
        self.forecast = 0.0
        """The rise expected within the horizon."""
        self.wake_at = math.inf
        self._demand = demand
        self._sampled = now
        self._averages = [demand] * len(TRENDS)
        self._open: deque[tuple[float, _Signs, float]] = deque(maxlen=HORIZON)
        """Demand, signs and forecast at each tick whose outcome is not yet known."""
        size = len(self._signs())
        self._weights = [0.0] * size
        self._products = [[0.0] * size for _ in range(size)]
        self._outcomes = [0.0] * size
        self._risen = 0.0
        self._admitted = [0.0] * len(MULTIPLES)

    def observe(self, demand: float, now: float) -> None:
        if demand == self._demand and now < self.wake_at:
            return
        self._sampled = min(max(self._sampled, now - 4 * MEMORY), now)
        while self._sampled + TICK <= now:
            self._sampled += TICK
            self._sample()
        self._demand = demand
        self.forecast = self._predict(self._signs())
        moving = abs(demand - self._averages[0]) >= 1
        self.wake_at = self._sampled + TICK * (1 if moving else QUIET_WAKE)

    def room(self, share: float) -> float:
        """Pods to keep room for, so that this share of growth finds it. Never more than the demand."""
        enough = (m for m, got in zip(MULTIPLES, self._admitted, strict=True) if got >= share * self._risen)
        return min(next(enough, MULTIPLES[-1]) * self.forecast, self._demand)

    def _signs(self) -> _Signs:
        return (1.0, *(self._demand - average for average in self._averages))

    def _predict(self, signs: _Signs) -> float:
        return max(0.0, sum(weight * sign for weight, sign in zip(self._weights, signs, strict=True)))

    def _sample(self) -> None:
        if len(self._open) == HORIZON:
            before, signs, forecast = self._open[0]
            self._learn(signs, forecast, max(0.0, self._demand - before))
        signs = self._signs()
        self._open.append((self._demand, signs, self._predict(signs)))
        for index, span in enumerate(TRENDS):
            self._averages[index] -= (self._demand - self._averages[index]) * math.expm1(-TICK / span)

    def _learn(self, signs: _Signs, forecast: float, rise: float) -> None:
        self._risen = self._risen * _FADE + rise
        self._admitted = [
            got * _FADE + min(rise, multiple * forecast)
            for multiple, got in zip(MULTIPLES, self._admitted, strict=True)
        ]
        # One Gauss-Seidel sweep for each sample is enough, as the normal equations change so slowly.
        for i, sign in enumerate(signs):
            row = [old * _FADE + sign * other for old, other in zip(self._products[i], signs, strict=True)]
            self._products[i] = row
            self._outcomes[i] = self._outcomes[i] * _FADE + sign * rise
            rest = sum(row[j] * weight for j, weight in enumerate(self._weights) if j != i)
            self._weights[i] = (self._outcomes[i] - rest) / (row[i] + CAUTION)
