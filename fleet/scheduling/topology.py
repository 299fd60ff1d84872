"""The scheduler's rules between pods: affinity, anti-affinity and topology spread.

Each rule needs a count of some pods by the domain, such as the zone, of their nodes. A count is made when it
is first asked for, and kept current from then on as the simulation moves pods.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fleet.core import marks
from fleet.core.constraints import (
    HOST_LABEL,
    PodTerm,
    Selector,
    Selectors,
    Spread,
    Taint,
    Toleration,
    anchors,
    matches,
    tolerates,
)
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod, PodTemplate
from fleet.model.snapshot import Snapshot
from fleet.scheduling import filters
from fleet.scheduling.table import Mask, NodeTable

Labels = Mapping[str, str]
Test = Callable[[Labels], bool]
Counts = Counter[str | None]
Counted = Callable[[Pod, NodeInfo], bool]

_DRAINING = Taint(marks.DRAINING_TAINT, "", "NoSchedule")


class Tests(NamedTuple):
    """What a node's labels must pass, and should. A preference already broken only has to get no worse."""

    required: Sequence[Test] = ()
    preferred: Sequence[Test] = ()
    """These outweigh a soft taint in the scheduler's score."""
    spread: Sequence[Test] = ()
    """These do not."""


class _Tally(NamedTuple):
    key: str
    counted: Counted
    counts: Counts

    def add(self, pod: Pod, info: NodeInfo, step: int) -> None:
        if (domain := info.node.labels.get(self.key)) is not None and self.counted(pod, info):
            self.counts[domain] += step
            if not self.counts[domain]:
                del self.counts[domain]


class Topology:
    def __init__(self, snapshot: Snapshot, table: NodeTable, next_nodes: NodeTable) -> None:
        self._namespaces, self._nodes, self._table = snapshot.cluster.namespaces, snapshot.nodes, table
        self.added: list[NodeInfo] = []
        """Nodes that are being bought."""
        self.drained: list[NodeInfo] = []
        self._running = defaultdict[int, list[Pod]](list)
        """By identity, as are the next two."""
        self._moved = defaultdict[int, list[tuple[Pod, NodeInfo, int]]](list)
        self._watchers = defaultdict[int, list[_Tally]](list)
        self._tallies: dict[Hashable, Counts] = {}
        self._scopes: dict[_Scope, Mask] = {}
        for info in table.infos:
            for pod in info.pods:
                self._running[pod.template.identity].append(pod)
        daemons = (pod for info in next_nodes.infos for pod in info.pods)
        pods = (*daemons, *snapshot.cluster.pending, *(each[0] for each in self._running.values()))
        self._samples = list({pod.template.identity: pod.template for pod in pods}.values())
        self._by_label = defaultdict[Hashable, list[PodTemplate]](list)
        """By label, by label key, and by required anti-affinity term."""
        for template in self._samples:
            repels = (term for term in dict.fromkeys(template.pod_terms) if term.anti and term.required)
            for label in (*template.labels, *template.labels.items(), *repels):
                self._by_label[label].append(template)
        self._repellers = Selectors((t.selector, t) for t in self._by_label if isinstance(t, PodTerm))

    def add(self, pod: Pod, info: NodeInfo, step: int) -> None:
        """A pod arrives at (+1) or leaves (-1) a node."""
        self._moved[pod.template.identity].append((pod, info, step))
        for tally in self._watchers.get(pod.template.identity, ()):
            tally.add(pod, info, step)

    def tests(self, template: PodTemplate, origin: Labels, drained_count: bool = True) -> Tests:
        """The scheduler goes on counting a node as a domain while it is drained, if `drained_count`."""
        required = self._unrepelled(template) + self._affinity(template, _stays if origin else _is_there)
        preferred = []
        for term in template.pod_terms:
            key = term.topology_key
            if term.required and not term.anti:
                continue
            counts = self._count_terms((term,), key, _is_there)
            if term.required:
                required.append(_at_most(counts, key, 0))
            elif term.anti:
                preferred.append(_at_most(counts, key, counts[origin.get(key)]))
            elif counts[origin.get(key)]:
                preferred.append(_beside(counts, key))
        rules = template.spreads
        required += [self._spread(template, rule, origin, drained_count) for rule in rules if rule.required]
        soft = (rule for rule in rules if not rule.required and rule.topology_key != HOST_LABEL)
        spread = [self._spread(template, rule, origin, True) for rule in soft if rule.topology_key in origin]
        return Tests(required, preferred, spread)

    def is_stacked(self, template: PodTemplate) -> bool:
        """Whether pods that would rather be spread over nodes are all on one."""
        rules = (rule for rule in template.spreads if not rule.required and rule.topology_key == HOST_LABEL)
        return any(len(self._count_spread(template, rule)) == 1 for rule in rules)

    def repels(self, template: PodTemplate, labels: Labels) -> bool:
        """Whether other pods' anti-affinity keeps a pod off a node. A static pod is never scheduled."""
        return not (template.mirror or all(test(labels) for test in self._unrepelled(template)))

    def _unrepelled(self, template: PodTemplate) -> list[Test]:
        repellers = (t for t in self._repellers.matching(template.labels) if self._selects(t, template))
        return [_at_most(self._count_repellers(term), term.topology_key, 0) for term in repellers]

    def _affinity(self, template: PodTemplate, counted: Counted) -> list[Test]:
        """Only pods that match every term count. The first of a kind that matches its own may go anywhere."""
        terms = tuple([term for term in template.pod_terms if term.required and not term.anti])
        counts = {term.topology_key: self._count_terms(terms, term.topology_key, counted) for term in terms}
        if not any(counts.values()) and all(self._selects(term, template) for term in terms):
            return [lambda labels: counts.keys() <= labels.keys()] if terms else []
        return [_beside(each, key) for key, each in counts.items()]

    def _spread(self, template: PodTemplate, rule: Spread, origin: Labels, drained_count: bool) -> Test:
        key, counts = rule.topology_key, self._count_spread(template, rule)
        barred = rule.honours_taints and not tolerates(template.tolerations, _DRAINING)
        if gone := self.drained if barred or not drained_count else ():
            counts = counts - self._count_daemons(template, rule, gone)
        least = min(counts.values(), default=0)
        if least and not len(counts) >= self._domains(template, rule, gone) >= rule.min_domains:
            least = 0
        most = least + rule.max_skew - matches(rule.selector, template.labels)
        if not rule.required:
            most = max(most, counts[origin.get(key)])
        return lambda labels: key in labels and counts[labels[key]] <= most

    def _domains(self, template: PodTemplate, rule: Spread, gone: Sequence[NodeInfo]) -> int:
        """How many domains have a node that the rule looks at."""
        key, scope = rule.topology_key, _Scope.of(template, rule)
        rows, codes = self._table.domains(key)
        sizes = np.bincount(rows[self._eligible(scope)], minlength=len(codes))
        change = Counter([info.node.labels[key] for info in self.added if scope.covers(info)])
        change.subtract([info.node.labels[key] for info in gone if scope.covers(info)])
        before = [(int(sizes[codes[each]]) if each in codes else 0, step) for each, step in change.items()]
        return int(np.count_nonzero(sizes)) + sum([(size + step > 0) - (size > 0) for size, step in before])

    def _eligible(self, scope: "_Scope") -> Mask:
        if scope not in self._scopes:
            labelled = [self._table.domains(key)[0] > 0 for key in scope.keys]
            admitted = self._table.where(scope.terms, scope.admits)
            self._scopes[scope] = np.logical_and.reduce([admitted, *labelled])
        return self._scopes[scope]

    def _count_spread(self, template: PodTemplate, rule: Spread) -> Counts:
        scope, namespace = _Scope.of(template, rule), template.namespace
        if (query := (rule.selector, namespace, rule.topology_key, scope)) not in self._tallies:
            # An empty selector counts nothing here, unlike anywhere else.
            chosen = (each for each in self._matching(rule.selector) if each.namespace == namespace)
            eligible, rows = self._eligible(scope), self._table.rows

            def counted(pod: Pod, info: NodeInfo) -> bool:
                covered = eligible[rows[info.name]] if info.name in rows else scope.covers(info)
                return bool(covered) and not pod.terminating

            tally = _Tally(rule.topology_key, counted, Counter())
            self._tallies[query] = self._begin(tally, chosen if rule.selector else ())
        return self._tallies[query]

    def _count_daemons(self, template: PodTemplate, rule: Spread, infos: Sequence[NodeInfo]) -> Counts:
        return Counter(
            info.node.labels[rule.topology_key]
            for info in filter(_Scope.of(template, rule).covers, infos)
            for pod in info.daemons
            if pod.template.namespace == template.namespace and not pod.terminating
            if matches(rule.selector, pod.template.labels)
        )

    def _count_terms(self, terms: tuple[PodTerm, ...], key: str, counted: Counted) -> Counts:
        if (query := (terms, key, counted)) not in self._tallies:
            near = self._matching(terms[0].selector)
            chosen = (each for each in near if all(self._selects(term, each) for term in terms))
            self._tallies[query] = self._begin(_Tally(key, counted, Counter()), chosen)
        return self._tallies[query]

    def _count_repellers(self, term: PodTerm) -> Counts:
        if term not in self._tallies:
            tally = _Tally(term.topology_key, _is_there, Counter())
            self._tallies[term] = self._begin(tally, self._by_label[term])
        return self._tallies[term]

    def _begin(self, tally: _Tally, chosen: Iterable[PodTemplate]) -> Counts:
        (key, counted, counts), nodes = tally, self._nodes
        for template in chosen:
            self._watchers[template.identity].append(tally)
            placed = self._running.get(template.identity, ())
            domains = [info.node.labels.get(key) for pod in placed if counted(pod, info := nodes[pod.node])]
            counts.update([domain for domain in domains if domain is not None])
            for change in self._moved.get(template.identity, ()):
                tally.add(*change)
        return counts

    def _matching(self, selector: Selector) -> Iterator[PodTemplate]:
        """One template for each identity that a selector matches."""
        options = (
            [t for each in labels for t in self._by_label.get(each, ())] for labels in anchors(selector)
        )
        near = min(options, key=len, default=self._samples)
        return (each for each in near if matches(selector, each.labels))

    def _selects(self, term: PodTerm, template: PodTemplate) -> bool:
        namespace = template.namespace
        within = namespace in term.namespaces
        if not within and term.namespace_selector is not None:
            # Where a namespace's labels may not be read, the answer is the one that allows fewer nodes.
            labels = self._namespaces.get(namespace)
            unknown = labels is None and bool(term.namespace_selector)
            within = term.anti if unknown else matches(term.namespace_selector, labels or {})
        return within and matches(term.selector, template.labels)


class _Scope(NamedTuple):
    """Which nodes a spread constraint looks at."""

    keys: tuple[str, ...]
    terms: tuple[Selector, ...]
    tolerations: tuple[Toleration, ...] | None

    @staticmethod
    def of(template: PodTemplate, rule: Spread) -> "_Scope":
        keys = tuple([each.topology_key for each in template.spreads if each.required == rule.required])
        terms = template.node_terms if rule.honours_affinity else ()
        return _Scope(keys, terms, template.tolerations if rule.honours_taints else None)

    def admits(self, info: NodeInfo) -> bool:
        tolerated = self.tolerations is None or all(tolerates(self.tolerations, t) for t in info.barring)
        return tolerated and filters.selects(self.terms, info.node.labels, info.name)

    def covers(self, info: NodeInfo) -> bool:
        return all(map(info.node.labels.__contains__, self.keys)) and self.admits(info)


def _is_there(pod: Pod, info: NodeInfo) -> bool:
    """The scheduler counts a terminating pod. But the successor of an evicted one needs room after it."""
    return not (pod.terminating and info.leaving)


def _stays(pod: Pod, info: NodeInfo) -> bool:
    return not pod.terminating


def _at_most(counts: Counts, key: str, most: int) -> Test:
    return lambda labels: key not in labels or counts[labels[key]] <= most


def _beside(counts: Counts, key: str) -> Test:
    return lambda labels: key in labels and counts[labels[key]] > 0
