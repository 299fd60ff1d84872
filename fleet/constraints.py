"""Kubernetes' vocabulary for where a pod may run: selectors, taints, affinity and spread."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

ZONE_LABEL = "topology.kubernetes.io/zone"
HOST_LABEL = "kubernetes.io/hostname"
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


class PodTerm(NamedTuple):
    """One pod affinity or anti-affinity term. `namespaces` is None where it may mean any namespace."""

    selector: Selector
    namespaces: tuple[str, ...] | None
    topology_key: str
    anti: bool
    required: bool


class Spread(NamedTuple):
    """A topology spread constraint, with `matchLabelKeys` folded into its selector."""

    selector: Selector
    topology_key: str
    max_skew: int
    required: bool
