"""Rules between pods: affinity, anti-affinity and topology spread.

Preferences count as much as requirements here, because saving money is no reason to move a pod against its
owner's wishes. A preference that the pod's present place already breaks only has to get no worse.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from fleet import fit
from fleet.cluster import Shape
from fleet.constraints import PodTerm, Selector, Selectors, Spread, anchors, matches
from fleet.scene import Scene

Labels = Mapping[str, str]
Test = Callable[[Labels], bool]
Change = tuple[Shape, Labels, int]
"""A pod of some shape arriving at (+1) or leaving (-1) a node with some labels."""


class Neighbours:
    def __init__(self, scene: Scene, shapes: Iterable[Shape]) -> None:
        self._scene = scene
        self._shapes = tuple(shapes)
        terms = ((shape, term) for shape in self._shapes for term in shape.pod_terms)
        self._repellers = Selectors((t.selector, (shape, t)) for shape, t in terms if t.anti and t.required)
        self.matter = any(shape.pod_terms or shape.spreads for shape in self._shapes)
        """Whether any pod in the cluster has such rules."""
        self._repelled: dict[Shape, list[tuple[Shape, PodTerm]]] = {}
        self._selected: dict[tuple[Selector, tuple[str, ...] | None], frozenset[Shape]] = {}
        self._counts: dict[tuple[frozenset[Shape], str], Counter[str | None]] = {}
        self._domains: dict[tuple[tuple[Selector, ...], str], Counter[str | None]] = {}

    def tests(
        self, shape: Shape, origin: Labels, changes: list[Change], gone: list[Labels], lax: bool = False
    ) -> list[Test]:
        """What a node's labels must pass to take a pod, after `changes` and without the nodes in `gone`.

        If `lax`, preferences do not count.
        """
        tests = []
        if shape not in self._repelled:
            near = self._repellers.matching(shape.labels)
            self._repelled[shape] = [(other, term) for other, term in near if _within(term.namespaces, shape)]
        for other, term in self._repelled[shape]:
            counts = self._count(frozenset([other]), term.topology_key, changes)
            tests.append(_at_most(counts, term.topology_key, 0))
        for term in (term for term in shape.pod_terms if term.required or not lax):
            key = term.topology_key
            counts = self._count(self._select(term.selector, term.namespaces), key, changes)
            now = counts[origin.get(key)]
            if term.anti:
                tests.append(_at_most(counts, key, 0 if term.required else now))
            elif term.required or now:
                tests.append(_beside(counts, key))
        tests += [
            self._spread(shape, spread, origin, changes, gone)
            for spread in shape.spreads
            if spread.required or not lax
        ]
        return tests

    def _spread(
        self, shape: Shape, rule: Spread, origin: Labels, changes: list[Change], gone: list[Labels]
    ) -> Test:
        key = rule.topology_key
        if not (rule.required or key in origin):
            return lambda labels: True
        counts = self._count(self._select(rule.selector, (shape.namespace,)), key, changes)
        if (shape.node_terms, key) not in self._domains:
            nodes = (site.host.node for site in self._scene.sites.values())
            eligible = (n for n in nodes if fit.suits(shape, n.labels, (), n.name))
            self._domains[shape.node_terms, key] = Counter(node.labels.get(key) for node in eligible)
        domains = self._domains[shape.node_terms, key]
        # A zone that loses its last node still counts: the pods were spread to survive losing one. Under a
        # required rule so does a node, as the scheduler goes on counting it while it is drained.
        lost = Counter(() if rule.required or key.endswith("/zone") else (labels.get(key) for labels in gone))
        kept = (counts.get(d, 0) for d, nodes in domains.items() if d and nodes > lost.get(d, 0))
        most = _least(kept) + rule.max_skew - 1
        if not rule.required:
            most = max(most, counts[origin.get(key)])
        return lambda labels: key in labels and counts[labels[key]] <= most

    def _select(self, selector: Selector, namespaces: tuple[str, ...] | None) -> frozenset[Shape]:
        if (selector, namespaces) not in self._selected:
            labels = anchors(selector)
            near = [s for label in labels for s in self._by_label.get(label, ())] if labels else self._shapes
            chosen = frozenset(s for s in near if _within(namespaces, s) and matches(selector, s.labels))
            self._selected[selector, namespaces] = chosen
        return self._selected[selector, namespaces]

    def _count(self, shapes: frozenset[Shape], key: str, changes: list[Change]) -> Counter[str | None]:
        if (shapes, key) not in self._counts:
            homes = (labels.get(key) for shape in shapes for labels in self._homes.get(shape, ()))
            self._counts[shapes, key] = Counter(homes)
        counts = self._counts[shapes, key].copy()
        for shape, labels, step in changes:
            if shape in shapes:
                counts[labels.get(key)] += step
        return counts

    @cached_property
    def _by_label(self) -> dict[tuple[str, str], list[Shape]]:
        shapes: dict[tuple[str, str], list[Shape]] = {}
        for shape in self._shapes:
            for label in shape.labels.items():
                shapes.setdefault(label, []).append(shape)
        return shapes

    @cached_property
    def _homes(self) -> dict[Shape, list[Labels]]:
        homes: dict[Shape, list[Labels]] = {}
        for host in self._scene.cluster.hosts.values():
            for pod in host.pods:
                if not pod.terminating:
                    homes.setdefault(pod.shape, []).append(host.node.labels)
        return homes


def _least(counts: Iterable[int]) -> int:
    """The smallest count. Among thousands of nodes an empty one is soon found, and ends the search."""
    seen = []
    for count in counts:
        if count <= 0:
            return 0
        seen.append(count)
    return min(seen, default=0)


def _within(namespaces: tuple[str, ...] | None, shape: Shape) -> bool:
    return namespaces is None or shape.namespace in namespaces


def _at_most(counts: Counter[str | None], key: str, most: int) -> Test:
    return lambda labels: key not in labels or counts[labels[key]] <= most


def _beside(counts: Counter[str | None], key: str) -> Test:
    return lambda labels: key in labels and counts[labels[key]] > 0
