"""Whether a pod is allowed on a node, leaving aside other pods."""

from collections.abc import Iterable, Mapping

from fleet import marks
from fleet.cluster import Node, Shape
from fleet.constraints import NAME_FIELD, Selector, Taint, tolerates
from fleet.groups import Machine
from fleet.resources import Resources


def selects(term: Selector, labels: Mapping[str, str], name: str = "") -> bool:
    return all(each.met_by(name if each.key == NAME_FIELD else labels.get(each.key)) for each in term)


def suits(shape: Shape, labels: Mapping[str, str], taints: Iterable[Taint], name: str = "") -> bool:
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not tolerates(shape.tolerations, taint):
            return False
    return not shape.node_terms or any(selects(term, labels, name) for term in shape.node_terms)


def takes(empty: Machine | Node, shape: Shape) -> bool:
    """Whether a pod could run on a node that had no others. One that we have closed opens when needed."""
    name = empty.name if isinstance(empty, Node) else ""
    taints = (taint for taint in empty.taints if taint != marks.CLOSED)
    return empty.allocatable.holds(shape.requests) and suits(shape, empty.labels, taints, name)


def copies(free: Resources, requests: Resources) -> int:
    """How many pods of one size some room holds."""
    return min((has // asks for has, asks in zip(free, requests, strict=True) if asks), default=1)
