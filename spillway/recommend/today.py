"""The pools that there are and the pods that they run at some moments, from a trace or from a cluster."""

import bisect
import math
import random
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from fleet.catalog import from_nodes
from fleet.config import Config
from fleet.config.machines import Template
from fleet.config.pools import Pool
from fleet.core.constraints import HOST_LABEL, ZONE_LABEL, Selector, Toleration, matches
from fleet.core.resources import Resources
from fleet.model.groups import Group, Machine
from fleet.model.pods import PodTemplate
from fleet.model.snapshot import Snapshot
from fleet.scheduling.allocatable import NextNodes, next_nodes
from fleet.state import State

if TYPE_CHECKING:
    from simulator.engine import Simulation

MOST_NEEDS = 1000
"""Where pods differ in more ways than this, a sample of so many stands for them."""
_GOLDEN = 0.618034
_SYSTEM_DOMAINS = ("kubernetes.io", "k8s.io", "gke.io", "cloud.google.com", "nvidia.com", "spillway")


class Need(NamedTuple):
    """What the estimate knows of a pod."""

    requests: Resources
    node_terms: tuple[Selector, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    alone: bool = False
    """No two share a node, by an anti-affinity or a host port."""


class Supply(NamedTuple):
    """The groups of a pool that have one kind of machine."""

    pool: Pool
    groups: tuple[Group, ...]
    overhead: Resources
    """What its DaemonSets and static pods ask for on each node."""

    @property
    def machine(self) -> Machine:
        assert self.groups[0].machine is not None
        return self.groups[0].machine

    @property
    def room(self) -> Resources:
        return self.machine.allocatable.minus(self.overhead)

    @property
    def size(self) -> int:
        return sum(group.target for group in self.groups)

    @property
    def zones(self) -> list[str]:
        return sorted({group.zone for group in self.groups})


class Today(NamedTuple):
    config: Config
    supplies: list[Supply]
    moments: list[Counter[Need]]


def own_labels(machine: Machine) -> dict[str, str]:
    """Those that its user chose, and not Kubernetes, GKE, kOps or an agent."""

    def is_own(key: str) -> bool:
        domain = "." + key.rpartition("/")[0]
        chosen = domain in (".node-role.kubernetes.io", ".node-restriction.kubernetes.io")
        return chosen or not domain.endswith(tuple(f".{each}" for each in _SYSTEM_DOMAINS))

    return {key: value for key, value in sorted(machine.labels.items()) if is_own(key)}


def of_trace(simulation: "Simulation", count: int) -> Today:
    """The moments are one in each equal part of the trace, at places that follow no daily rhythm."""
    from simulator.workloads import template_of

    trace, estate = simulation.trace, simulation.estate
    part = (trace.end - trace.start) / count
    times = [trace.start + part * (n + (0.5 + n * _GOLDEN) % 1) for n in range(count)]
    kinds = [Counter[PodTemplate | Resources]() for _ in times]
    for row in trace.rows:
        for n in range(bisect.bisect_left(times, row.start), bisect.bisect_left(times, row.end)):
            kinds[n][row.spec.template if row.spec else row.requests] += 1
    moments = [
        _needs((template_of(kind) if isinstance(kind, Resources) else kind, n) for kind, n in each.items())
        for each in kinds
    ]
    placed = [(g, g.machine.allocatable.minus(estate.room(g))) for g in estate.groups if g.machine]
    return Today(estate.config, _supplies(estate.config, placed), moments)


def of_cluster(snapshot: Snapshot, nodes: NextNodes | None = None) -> Today:
    placed, config = [], snapshot.config
    for id_, info in (nodes or next_nodes(snapshot, State())).by_group.items():
        group = snapshot.groups[id_]
        assert group.machine is not None
        machine = replace(group.machine, allocatable=info.node.allocatable)
        placed.append((replace(group, machine=machine), info.overhead))
    for info in snapshot.fixed:
        if info.pool and info.usable:
            seen = from_nodes.machine(info.node, False, Template(), config.prices, snapshot.autoscaler)
            known = info.machine or seen
            machine = replace(known, allocatable=seen.allocatable, labels=seen.labels, taints=seen.taints)
            zone = from_nodes.zone_of(info.node)
            placed.append((Group(info.name, info.pool.name, False, zone, machine, 1), info.overhead))
    return Today(config, _supplies(config, placed), [needs_in(snapshot)])


def needs_in(snapshot: Snapshot) -> Counter[Need]:
    running = [pod for info in (*snapshot.fixed, *snapshot.elastic) for pod in info.evictees]
    return _needs(Counter([pod.template for pod in (*running, *snapshot.pending)]).items())


def _needs(counts: Iterable[tuple[PodTemplate, int]]) -> Counter[Need]:
    needs = Counter[Need]()
    for template, count in counts:
        alone = bool(template.host_ports) or any(
            term.anti and term.required and term.topology_key == HOST_LABEL
            for term in template.pod_terms
            if matches(term.selector, template.labels)
        )
        needs[Need(template.requests, template.node_terms, template.tolerations, alone)] += count
    if len(needs) <= MOST_NEEDS:
        return needs
    each = math.ceil(needs.total() / MOST_NEEDS)
    sample = random.Random(0).sample(list(needs), needs.total() // each, counts=needs.values())
    return Counter({need: count * each for need, count in Counter(sample).items()})


def _supplies(config: Config, placed: Iterable[tuple[Group, Resources]]) -> list[Supply]:
    pools: Mapping[str, Pool] = {pool.name: pool for pool in config.pools}
    found: dict[object, Supply] = {}
    for group, overhead in placed:
        assert group.machine is not None
        if not (pools[group.pool].max if group.elastic else group.target):
            continue
        of = replace(group.machine, labels={ZONE_LABEL: group.zone, **group.machine.labels})
        key = group.pool, of.type, of.spot, frozenset(of.taints), frozenset(own_labels(of).items())
        known = found.setdefault(key, Supply(pools[group.pool], (), overhead))
        by_zone = {each.zone: each for each in known.groups}
        if twin := by_zone.get(group.zone):
            by_zone[group.zone] = replace(twin, target=twin.target + group.target)
        else:
            by_zone[group.zone] = replace(group, machine=of)
        found[key] = known._replace(groups=tuple(by_zone.values()))
    return list(found.values())
