"""Many nodes as arrays, so that a filter runs once for each distinct kind of node."""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fleet.core.constraints import NAME_FIELD, Selector
from fleet.model.nodes import NodeInfo
from fleet.model.pods import PodTemplate
from fleet.scheduling import filters

Mask = NDArray[np.bool_]
Codes = NDArray[np.intp]


class NodeTable:
    def __init__(self, infos: Sequence[NodeInfo]) -> None:
        self.infos, self.rows = infos, {info.name: row for row, info in enumerate(infos)}
        self._kinds: dict[frozenset[str], tuple[Codes, list[NodeInfo]]] = {}
        self._domains: dict[str, tuple[Codes, dict[str | None, int]]] = {}
        self._allowed: dict[Hashable, Mask] = {}

    def allowed(self, template: PodTemplate) -> Mask:
        """`filters.allows`, for every node."""
        rules = template.node_terms, template.tolerations
        if rules not in self._allowed:
            self._allowed[rules] = self.where(template.node_terms, lambda i: filters.allows(i, template))
        return self._allowed[rules]

    def takers(self, template: PodTemplate) -> Iterator[NodeInfo]:
        """The nodes that a pod could run on, if they ran nothing but their DaemonSets."""
        allowed = (self.infos[row] for row in self.allowed(template).nonzero()[0].tolist())
        return (info for info in allowed if filters.has_room(info.room, template.requests))

    def where(self, terms: Sequence[Selector], test: Callable[[NodeInfo], bool]) -> Mask:
        """A test that reads no more of a node than its taints, its cordon and the labels in `terms`."""
        keys = frozenset([each.key for term in terms for each in term])
        if keys not in self._kinds:
            named, infos = NAME_FIELD in keys, list(self.infos)
            kinds = [
                (i.barring, i.node.cordoned, named and i.name, *map(i.node.labels.get, keys)) for i in infos
            ]
            samples = dict(zip(kinds, self.infos, strict=True))
            codes = {kind: code for code, kind in enumerate(samples)}
            self._kinds[keys] = np.array([codes[kind] for kind in kinds], np.intp), [*samples.values()]
        rows, infos = self._kinds[keys]
        return np.array([test(info) for info in infos], bool)[rows]

    def domains(self, key: str) -> tuple[Codes, dict[str | None, int]]:
        """Each node's value of a label as a number, and the number of each value. A missing label is 0."""
        if key not in self._domains:
            codes: dict[str | None, int] = {None: 0}
            rows = [codes.setdefault(info.node.labels.get(key), len(codes)) for info in self.infos]
            self._domains[key] = np.array(rows, np.intp), codes
        return self._domains[key]
