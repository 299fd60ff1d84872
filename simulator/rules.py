"""The rules between pods: affinity, anti-affinity, topology spread, host ports and disruption budgets.

This is the cluster's side of them, kept apart from the planner's prediction so that one can test the other.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

from fleet.core.constraints import HOST_LABEL, PodTerm, Selector, Selectors, Spread, matches
from simulator import history

if TYPE_CHECKING:
    from simulator.world import Family, SimNode, World


def share_of(share: int | str, whole: int, up: bool) -> int:
    """A count, or a percentage rounded as Kubernetes does for that field."""
    if isinstance(share, int):
        return share
    return (int(share[:-1]) * whole + 99 * up) // 100


class Tally:
    """Some pods, counted by the domain of their nodes. A domain with none is left out."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.counts: dict[Hashable, int] = {}

    def domain(self, node: "SimNode") -> Hashable:
        return node if self.key == HOST_LABEL else node.machine.labels.get(self.key)

    def at(self, node: "SimNode") -> int:
        return self.counts.get(self.domain(node), 0)

    def add(self, node: "SimNode", step: int) -> None:
        if (domain := self.domain(node)) is not None and (count := self.counts.pop(domain, 0) + step):
            self.counts[domain] = count


class Apart:
    def __init__(self, tally: Tally) -> None:
        self.tally = tally

    def allows(self, node: "SimNode") -> bool:
        return not self.tally.at(node)


class Beside:
    """The first pod of a kind that selects itself may go anywhere."""

    def __init__(self, tally: Tally, selects_itself: bool) -> None:
        self.tally, self.selects_itself = tally, selects_itself

    def allows(self, node: "SimNode") -> bool:
        return bool(self.tally.at(node)) or (self.selects_itself and not self.tally.counts)


class Even:
    def __init__(self, tally: Tally, rule: Spread, family: "Family", world: "World") -> None:
        self.tally, self.rule, self.family, self.world = tally, rule, family, world
        self.most = rule.max_skew - matches(rule.selector, family.template.labels)
        self._counted = (-1, 0)

    def allows(self, node: "SimNode") -> bool:
        if (domain := self.tally.domain(node)) is None:
            return False
        counts = self.tally.counts
        if (here := counts.get(domain, 0)) <= self.most:
            return True
        full = len(counts) >= self._domains() >= self.rule.min_domains
        return full and here - min(counts.values()) <= self.most

    def _domains(self) -> int:
        world = self.world
        if self._counted[0] != world.resizes:
            homes = [nodes for group in self.family.groups if (nodes := world.members[group])]
            if self.tally.key == HOST_LABEL:
                self._counted = world.resizes, sum(map(len, homes))
            else:
                self._counted = world.resizes, len({self.tally.domain(nodes[0]) for nodes in homes} - {None})
        return self._counted[1]


class Budget:
    def __init__(self, spec: history.Budget, world: "World") -> None:
        self.spec, self.world = spec, world
        self.names = spec.namespace, spec.name, spec.selector
        self.families: list[Family] = []

    @property
    def exists(self) -> bool:
        return (
            self.spec.created <= self.world.now < (math.inf if self.spec.ended is None else self.spec.ended)
        )

    @property
    def allowed(self) -> int:
        spec = self.spec
        expected = sum([family.replicas for family in self.families])
        if spec.max_unavailable is not None:
            wanted = expected - share_of(spec.max_unavailable, expected, up=True)
        else:
            wanted = share_of(spec.min_available or 0, expected, up=True)
        return max(0, sum([family.ready for family in self.families]) - max(0, wanted))


def link(world: "World", families: Sequence["Family"], budgets: Iterable[history.Budget]) -> None:
    """Give each family its rules, the tallies that count its pods, and the budgets that cover them."""
    selected: dict[tuple[Selector, tuple[str, ...] | None, str], Tally] = {}
    repelling: dict[PodTerm, Tally] = {}
    ports: dict[object, Tally] = {}

    def tally_of(selector: Selector, namespaces: tuple[str, ...] | None, key: str) -> Tally:
        return selected.setdefault((selector, namespaces, key), Tally(key))

    for family in families:
        template = family.template
        for port in template.host_ports:
            family.tallies.append(ports.setdefault(port[:2], Tally(HOST_LABEL)))
            family.rules.append(Apart(family.tallies[-1]))
        for rule in template.spreads:
            tally = tally_of(rule.selector, (template.namespace,), rule.topology_key)
            if rule.required:
                family.rules.append(Even(tally, rule, family, world))
            else:
                family.spreads.append((tally, rule.max_skew))
        for term in template.pod_terms:
            tally = tally_of(term.selector, _namespaces(term), term.topology_key)
            if not term.required:
                family.affinities.append((tally, -1 if term.anti else 1))
            elif term.anti:
                family.rules.append(Apart(tally))
                family.tallies.append(repelling.setdefault(term, Tally(term.topology_key)))
            else:
                family.rules.append(Beside(tally, matches(term.selector, template.labels)))

    counting = Selectors((query[0], (query[1], tally)) for query, tally in selected.items())
    repellers = Selectors((term.selector, (_namespaces(term), tally)) for term, tally in repelling.items())
    world.budgets = [Budget(spec, world) for spec in budgets]
    covering = Selectors((budget.spec.selector, budget) for budget in world.budgets)
    for family in families:
        labels, namespace = family.template.labels, family.template.namespace
        family.tallies += [t for within, t in counting.matching(labels) if not within or namespace in within]
        repels = (t for within, t in repellers.matching(labels) if not within or namespace in within)
        family.rules += map(Apart, repels)
        family.budgets = [each for each in covering.matching(labels) if each.spec.namespace == namespace]
        for budget in family.budgets:
            budget.families.append(family)


def _namespaces(term: PodTerm) -> tuple[str, ...] | None:
    """A history has no labels of namespaces, so a selector of them is taken to select all."""
    return term.namespaces if term.namespace_selector is None else None
