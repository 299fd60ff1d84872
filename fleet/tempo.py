"""How fast the cluster's replicas come and go.

That sets how soon free room gets used and how long an elastic node lasts, and so which moves have time to
pay. Jobs are left out: they cannot be moved, and the next one may well want the node of the last.
"""

import math
from collections import Counter
from typing import NamedTuple

from fleet.cluster import Shape
from fleet.floor import Rates
from fleet.resources import Resources, total
from fleet.scene import Scene

EVERY = 300.0
"""Seconds between readings. Whatever comes and goes between two, as moved pods do, is not seen."""
MEMORY = 3600.0
RESTLESS = 2.0
"""Hours. Where nodes last less than this, waiting to release one is a large part of its bill."""
_REPLICATORS = ("ReplicaSet", "ReplicationController", "StatefulSet")


class Tempo(NamedTuple):
    """The default is that of a cluster where nothing changes."""

    speed: float = 0.0
    """The dollars an hour of demand that arrive or leave in an hour."""
    life: float = math.inf
    """Hours that the elastic nodes take to come and go at that speed."""

    @property
    def leisure(self) -> float:
        """The share of its default waits that a pool can afford."""
        return min(1.0, self.life / RESTLESS) ** 2


class Metronome:
    """After a restart it knows of no change, which only makes releases slower."""

    def __init__(self) -> None:
        self.wake_at = -math.inf
        self._at = -math.inf
        self._demand: Resources | None = None
        self._size = 0.0
        self._tempo = Tempo()

    def read(self, scene: Scene, running: Counter[Shape], overflow: Resources, rates: Rates) -> Tempo:
        now = scene.now
        if self._at <= now < self.wake_at:
            return self._tempo
        shapes = running + Counter(pod.shape for pod in scene.cluster.pending if not pod.terminating)
        demand = total([shape.requests.times(count) for shape, count in shapes.items() if _is_replica(shape)])
        if self._demand is None or now < self._at:
            self._size, self._tempo = rates.value(overflow), Tempo()
        else:
            span, speed = now - self._at, self._tempo.speed
            weight = -math.expm1(-span / MEMORY)
            speed += weight * (abs(rates.value(demand.minus(self._demand))) * 3600 / span - speed)
            self._size += weight * (rates.value(overflow) - self._size)
            self._tempo = Tempo(speed, 2 * self._size / speed if speed else math.inf)
        self._at, self.wake_at, self._demand = now, now + EVERY, demand
        return self._tempo


def _is_replica(shape: Shape) -> bool:
    kind = shape.owner.kind if shape.owner else ""
    return kind in _REPLICATORS and not (shape.placeholder or shape.expendable)
