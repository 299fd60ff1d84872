"""Which kinds of pod the cluster runs, and has run lately."""

import math
from collections import Counter

from fleet import fit
from fleet.cluster import Host, Shape
from fleet.constraints import Selector, Toleration
from fleet.plan import Kind
from fleet.resources import Resources
from fleet.scene import Scene

MEMORY = 6 * 3600.0
"""Seconds over which pods that have gone fade from the mix."""
MOST_KINDS = 64

_Key = tuple[Resources, tuple[Selector, ...], tuple[Toleration, ...]]


class Census:
    def __init__(self) -> None:
        self.shapes: Counter[Shape] = Counter()
        """Pods on nodes right now."""
        self._hosts: set[Host] = set()
        self._weights: dict[_Key, tuple[float, Shape]] = {}
        self._at = -math.inf

    def take(self, scene: Scene) -> tuple[Kind, ...]:
        hosts = set(scene.cluster.hosts.values())
        for host in hosts - self._hosts:
            self.shapes.update(host.shapes)
        for host in self._hosts - hosts:
            self.shapes.subtract(host.shapes)
        self.shapes, self._hosts = +self.shapes, hosts

        running: dict[_Key, tuple[float, Shape]] = {}
        for shape, count in self.shapes.items():
            if not (shape.per_node or shape.placeholder or shape.expendable):
                key = (shape.requests, shape.node_terms, shape.tolerations)
                running[key] = (running.get(key, (0,))[0] + count, shape)
        fading = math.exp(min(0.0, self._at - scene.now) / MEMORY)
        for key, (weight, shape) in self._weights.items():
            if weight * fading > running.get(key, (0.05,))[0]:
                running[key] = (weight * fading, shape)
        self._weights, self._at = running, scene.now

        machines = [(g.id, g.machine) for g in scene.groups.values() if g.elastic and g.machine]
        largest = sorted(running.values(), key=lambda each: -each[0] * (each[1].requests.cpu or 1))
        return tuple(
            Kind(
                s.requests, weight, frozenset(id_ for id_, m in machines if fit.suits(s, m.labels, m.taints))
            )
            for weight, s in largest[:MOST_KINDS]
        )
