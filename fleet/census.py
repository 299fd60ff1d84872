"""Which kinds of pod the cluster runs, and has run lately."""

import math
from bisect import bisect
from collections import Counter
from itertools import accumulate

from fleet import fit
from fleet.cluster import Host, Shape
from fleet.plan import Kind
from fleet.scene import Scene

EVERY = 300.0
"""Seconds between counts, unless the number of pods has changed by a quarter."""
MEMORY = 6 * 3600.0
"""Seconds over which pods that have gone fade from the mix."""
MOST_KINDS = 32
_FORGOTTEN = 0.1


class Census:
    def __init__(self) -> None:
        self.shapes: Counter[Shape] = Counter()
        """Pods on nodes right now."""
        self._hosts: dict[Host, None] = {}
        """In the cluster's order. A set's would vary from run to run, and the mix with it."""
        self._weights: dict[object, tuple[float, Shape]] = {}
        self._mix: tuple[Kind, ...] = ()
        self._at = -math.inf
        self._pods = 0

    def take(self, scene: Scene) -> tuple[Kind, ...]:
        hosts = dict.fromkeys(scene.cluster.hosts.values())
        for host in hosts:
            if host not in self._hosts:
                self.shapes.update(host.shapes)
        for host in self._hosts.keys() - hosts.keys():
            self.shapes.subtract(host.shapes)
            for shape in host.shapes:
                if not self.shapes[shape]:
                    del self.shapes[shape]
        self._hosts = hosts
        pods = sum([len(host.movable) for host in hosts])
        if not self._at <= scene.now < self._at + EVERY or abs(pods - self._pods) > self._pods / 4:
            self._pods = pods
            self._update(scene.now)
            self._mix = self._kinds(scene)
        return self._mix

    def _update(self, now: float) -> None:
        weights: dict[object, tuple[float, Shape]] = {}
        for shape, count in self.shapes.items():
            if not (shape.per_node or shape.placeholder or shape.expendable):
                key = _likeness(shape)
                weights[key] = (weights.get(key, (0,))[0] + count, shape)
        fading = math.exp(min(0.0, self._at - now) / MEMORY)
        for key, (weight, shape) in self._weights.items():
            if weight * fading > weights.get(key, (_FORGOTTEN,))[0]:
                weights[key] = (weight * fading, shape)
        self._weights, self._at = weights, now

    def _kinds(self, scene: Scene) -> tuple[Kind, ...]:
        kinds = _sample(list(self._weights.values()))
        machines = [(g.id, g.machine) for g in scene.groups.values() if g.elastic and g.machine]
        return tuple(
            Kind(
                shape,
                weight,
                frozenset(
                    id_ for id_, machine in machines if fit.suits(shape, machine.labels, machine.taints)
                ),
            )
            for weight, shape in kinds
        )


def _sample(kinds: list[tuple[float, Shape]]) -> list[tuple[float, Shape]]:
    """Of too many kinds, those at even steps through their CPU, each weighted up to stand for its step."""
    if len(kinds) <= MOST_KINDS:
        return sorted(kinds, key=_bulk, reverse=True)
    kinds.sort(key=lambda kind: kind[1].requests)
    ends = list(accumulate(map(_bulk, kinds)))
    step = ends[-1] / MOST_KINDS
    picks = Counter(kinds[bisect(ends, (n + 0.5) * step)] for n in range(MOST_KINDS))
    return [(kind[0] * count * step / _bulk(kind), kind[1]) for kind, count in picks.items()]


def _likeness(shape: Shape) -> object:
    """Equal for pods of about one size that run in the same places."""
    cpu, memory, gpu = shape.requests[:3]
    size = round(3 * math.log2(cpu + 1)), round(2 * math.log2(memory + 1)), gpu
    return size, shape.node_terms, shape.tolerations, shape.owner and shape.owner.kind


def _bulk(kind: tuple[float, Shape]) -> float:
    return kind[0] * (kind[1].requests.cpu or 1)
