"""How fast replicas come and go on the elastic nodes.

That sets how soon free room gets used and how long a node lasts, and so which moves have time to pay. Jobs
are left out: they cannot be moved, and the next one may well want the node of the last.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from fleet.cluster import Shape
from fleet.floor import Rates
from fleet.resources import NOTHING, Resources, total
from fleet.scene import Scene, pool_of

EVERY = 300.0
"""Seconds between readings. Whatever comes and goes between two, as moved pods do, is not seen."""
MEMORY = 3600.0
LEISURELY = 2.0
"""Hours. Where nodes last less than this, waiting to release one is a large part of its bill."""
RESTLESS = 0.4
"""The share of recent readings that must have seen a change. One resize, however large, is not a habit."""
_REPLICATORS = ("ReplicaSet", "ReplicationController", "StatefulSet")


class Tempo(NamedTuple):
    """The default is that of a cluster where nothing changes."""

    speed: float = 0.0
    """The dollars an hour of demand that arrive or leave in an hour."""
    life: float = math.inf
    """Hours that the elastic nodes take to come and go at that speed."""
    restless: frozenset[str] = frozenset()
    """The pools that take part, once the change has gone on for a while."""

    def leisure(self, pool: str) -> float:
        """The share of its default waits that a pool can afford."""
        return min(1.0, self.life / LEISURELY) ** 2 if pool in self.restless else 1.0


class Metronome:
    """After a restart it knows of no change, which only makes releases slower."""

    def __init__(self) -> None:
        self._at = math.inf
        self._replicas: dict[str, Resources] = {}
        self._changed: dict[str, float] = {}
        """When each pool's replicas last changed."""
        self._size = self._unrest = 0.0
        self._tempo = Tempo()

    @property
    def wake_at(self) -> float:
        return self._at + EVERY

    def read(self, scene: Scene, rates: Rates) -> Tempo:
        now = scene.now
        if self._at <= now < self.wake_at:
            return self._tempo
        before, after = self._replicas, _replicas(scene)
        size = rates.value(total([*after.values()]))
        if now < self._at:
            self._changed, self._size, self._unrest, self._tempo = {}, size, 0.0, Tempo()
        else:
            step = abs(size - rates.value(total([*before.values()])))
            span, speed = now - self._at, self._tempo.speed
            weight = -math.expm1(-span / MEMORY)
            speed += weight * (step * 3600 / span - speed)
            self._size += weight * (size - self._size)
            self._unrest += weight * ((step > 0) - self._unrest)
            self._changed = {pool: at for pool, at in self._changed.items() if now < at + MEMORY}
            self._changed |= {pool: now for pool, _ in before.items() ^ after.items()}
            restless = frozenset(self._changed if self._unrest > RESTLESS else ())
            self._tempo = Tempo(speed, 2 * self._size / speed if speed else math.inf, restless)
        self._at, self._replicas = now, after
        return self._tempo


def _replicas(scene: Scene) -> dict[str, Resources]:
    """Their requests by elastic pool, with those that wait for a node under no name."""
    parts = defaultdict[str, list[Resources]](list)
    parts[""] = [p.shape.requests for p in scene.cluster.pending if p.unschedulable and _is_replica(p.shape)]
    for site in scene.elastic:
        shapes = site.host.shapes.items()
        parts[pool_of(site).name] += [s.requests.times(count) for s, count in shapes if _is_replica(s)]
    return {pool: sum_ for pool, requests in parts.items() if (sum_ := total(requests)) != NOTHING}


def _is_replica(shape: Shape) -> bool:
    kind = shape.owner.kind if shape.owner else ""
    return kind in _REPLICATORS and not (shape.placeholder or shape.expendable)
