"""Kubernetes' vocabulary for where a pod may run: selectors, taints, affinity and spread."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

ZONE_LABEL = "topology.kubernetes.io/zone"
HOST_LABEL = "kubernetes.io/hostname"
TYPE_LABEL = "node.kubernetes.io/instance-type"
ARCH_LABEL, OS_LABEL = "kubernetes.io/arch", "kubernetes.io/os"
GPU_LABEL = "cloud.google.com/gke-accelerator"
SYSTEM_PRIORITY = 2_000_000_000
"""That of system-cluster-critical."""
NAME_FIELD = "metadata.name"
"""The key of a requirement that came from `matchFields`."""


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def met_by(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else self.operator == "Lt" and difference < 0


Selector = tuple[Requirement, ...]
"""Requirements that must all hold. With none, everything matches."""


def selector(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def matches(requirements: Selector, labels: Mapping[str, str]) -> bool:
    return all(each.met_by(labels.get(each.key)) for each in requirements)


def anchors(requirements: Selector) -> list[list[Hashable]]:
    """Ways to look up what may match: each lists labels, or keys, of which a match must have one."""
    listed = [
        [(r.key, value) for value in dict.fromkeys(r.values)] for r in requirements if r.operator == "In"
    ]
    return [*listed, *([each.key] for each in requirements if each.operator == "Exists")]  # type: ignore[list-item]


class Selectors(Generic[T]):
    """Things that each have a selector, found by the labels they match without trying every one."""

    def __init__(self, items: Iterable[tuple[Selector, T]]) -> None:
        self._index: dict[Hashable, list[tuple[Selector, T]]] = {}
        for item in items:
            # The anchor that is least used so far, since many selectors share one such as `tier: web`.
            ways = anchors(item[0])
            for label in min(
                ways, key=lambda way: sum([len(self._index.get(k, ())) for k in way]), default=[None]
            ):
                self._index.setdefault(label, []).append(item)

    def matching(self, labels: Mapping[str, str]) -> list[T]:
        near = (item for label in (None, *labels, *labels.items()) for item in self._index.get(label, ()))
        return [thing for requirements, thing in near if matches(requirements, labels)] if self._index else []


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    return any(
        each.key in ("", taint.key)
        and each.effect in ("", taint.effect)
        and (each.operator == "Exists" or each.value == taint.value)
        for each in tolerations
    )


class HostPort(NamedTuple):
    protocol: str
    port: int
    address: str = "0.0.0.0"

    def clashes(self, other: "HostPort") -> bool:
        same = self.address == other.address or "0.0.0.0" in (self.address, other.address)
        return same and self[:2] == other[:2]


class PodTerm(NamedTuple):
    """One pod affinity or anti-affinity term. It covers the namespaces that it lists or selects."""

    selector: Selector
    namespaces: tuple[str, ...]
    topology_key: str
    anti: bool
    required: bool
    namespace_selector: Selector | None = None


class Spread(NamedTuple):
    """A topology spread constraint, with `matchLabelKeys` folded into its selector."""

    selector: Selector
    topology_key: str
    max_skew: int
    required: bool
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False
