"""Whether a pod is allowed on a node, leaving aside room and other pods."""

from collections.abc import Iterable, Mapping

from fleet.cluster import Shape
from fleet.constraints import NAME_FIELD, Selector, Taint, tolerates


def selects(term: Selector, labels: Mapping[str, str], name: str = "") -> bool:
    return all(each.met_by(name if each.key == NAME_FIELD else labels.get(each.key)) for each in term)


def suits(shape: Shape, labels: Mapping[str, str], taints: Iterable[Taint], name: str = "") -> bool:
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not tolerates(shape.tolerations, taint):
            return False
    return not shape.node_terms or any(selects(term, labels, name) for term in shape.node_terms)
