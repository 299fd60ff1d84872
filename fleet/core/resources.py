"""Amounts of what a node offers and a pod asks for."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fleet.core import quantity

GPU = "nvidia.com/gpu"
NAMES = ("cpu", "memory", GPU, "pods", "ephemeral-storage")

Amounts = dict[str, int]
"""Amounts by Kubernetes resource name, CPU in millicores."""
Extended = tuple[tuple[str, int], ...]
"""Sorted amounts of the resources that `Resources` has no field for."""


class Resources(NamedTuple):
    """CPU in millicores, memory and ephemeral storage in bytes. A pod's requests have `pods` = 1."""

    cpu: int = 0
    memory: int = 0
    gpu: int = 0
    pods: int = 0
    storage: int = 0

    def plus(self, other: "Resources") -> "Resources":
        a, b, c, d, e = self
        v, w, x, y, z = other
        return tuple.__new__(Resources, (a + v, b + w, c + x, d + y, e + z))

    def minus(self, other: "Resources") -> "Resources":
        a, b, c, d, e = self
        v, w, x, y, z = other
        return tuple.__new__(Resources, (a - v, b - w, c - x, d - y, e - z))

    def times(self, count: int) -> "Resources":
        a, b, c, d, e = self
        return tuple.__new__(Resources, (a * count, b * count, c * count, d * count, e * count))

    def holds(self, other: "Resources") -> bool:
        a, b, c, d, e = self
        v, w, x, y, z = other
        return v <= a and w <= b and x <= c and y <= d and z <= e


NOTHING = Resources()


class Rates(NamedTuple):
    """Dollars an hour for a millicore, a byte and a GPU."""

    cpu: float = 0.0
    memory: float = 0.0
    gpu: float = 0.0

    def value(self, amount: Resources) -> float:
        return self[0] * amount[0] + self[1] * amount[1] + self[2] * amount[2]


def total(items: Iterable[Resources]) -> Resources:
    return Resources(*map(sum, zip(*items, strict=True)))


def amounts(quantities: Mapping[str, str]) -> Amounts:
    """Parse a Kubernetes resource list. Raises ValueError on a malformed quantity."""
    return {
        name: quantity.millis(text) if name == "cpu" else quantity.whole(text)
        for name, text in quantities.items()
    }


def split(listed: Amounts) -> tuple[Resources, Extended]:
    extended = sorted(item for item in listed.items() if item[0] not in NAMES and item[1])
    return Resources(*(listed.get(name, 0) for name in NAMES)), tuple(extended)


def pod_demand(
    containers: Iterable[Amounts],
    init_containers: Iterable[tuple[Amounts, bool]] = (),
    overhead: Amounts | None = None,
    pod_level: Amounts | None = None,
) -> tuple[Resources, Extended]:
    """What the scheduler reserves for a pod. Each init container comes with whether it is a sidecar."""
    sidecars: Amounts = {}
    peak: Amounts = {}
    for requests, is_sidecar in init_containers:
        starting = _added(sidecars, requests)
        peak = _larger(peak, starting)
        if is_sidecar:
            sidecars = starting
    running = sidecars
    for requests in containers:
        running = _added(running, requests)
    return split(_added(_larger(peak, running) | (pod_level or {}), overhead or {}) | {"pods": 1})


def _added(a: Amounts, b: Amounts) -> Amounts:
    return a | {name: a.get(name, 0) + amount for name, amount in b.items()}


def _larger(a: Amounts, b: Amounts) -> Amounts:
    return a | {name: max(a.get(name, 0), amount) for name, amount in b.items()}
