"""Deletion costs: which pods a ReplicaSet should drop first, so that whole elastic nodes empty.

A pod's cost comes from its node alone: the more a node costs for the work it does, the sooner its pods go.
One more pod therefore changes costs on one node at most. Pods on fixed nodes keep the default and go last.

A workload that asks to be spread over zones is dropped a layer at a time instead: its pods are numbered
within each zone, the highest numbers go first, and the node only orders pods within a layer.

A rollout is the other way round. Its old pods leave the fixed nodes first, so that new ones take their room.
"""

import math
import zlib
from collections.abc import Collection, Iterator
from functools import lru_cache

from fleet.cluster import Owner, Pod, Shape, WorkloadId
from fleet.constraints import ZONE_LABEL
from fleet.floor import Rates
from fleet.resources import Resources
from fleet.scene import Scene, Site

GRADE_STEP = 1.08
RATE_DRIFT = 0.02
_GRADES = 64
_STEPS, _STEPS_A_DOUBLING = 4096, 200
_TIE_BREAKS = _STEPS**2
"""Grades times tie-breaks stay within the 32 bits that a cost may have."""
_LAYER = 2 * _GRADES
_FIRST = -(_GRADES + 1) * _TIE_BREAKS

Change = tuple[Pod, int | None]


def steadied(last: Rates, rates: Rates, demand: Resources) -> Rates:
    """The rates to grade nodes by: the last ones, for as long as they price the demand about right.

    One pod can tip the balance between CPU and memory, and with it every grade, back and forth.
    """
    return last if math.isclose(last.value(demand), rates.value(demand), rel_tol=RATE_DRIFT) else rates


def deletion_costs(scene: Scene, rates: Rates, pinned: Collection[str]) -> tuple[Change, ...]:
    """The costs that have to change. Nodes in `pinned` cannot go, so thinning them gains nothing."""
    enabled = scene.config.features.scale_in_order
    rolling = _overflowing(scene) if enabled else set()
    changes: list[Change] = []
    layered: dict[tuple[str, Owner | None], dict[str, list[tuple[Pod, int]]]] = {}
    for site in scene.sites.values():
        grade = (1 if site.name in pinned else _grade(site, rates)) if site.elastic else 0
        cost = -(grade * _TIE_BREAKS + _tie_break(site)) if grade and enabled else None
        for pod in site.host.movable:
            shape = pod.shape
            if pod.foreign_cost or shape.owner is None or shape.owner.kind != "ReplicaSet":
                continue
            if rolling and not site.elastic and shape.workload in rolling:
                if pod.cost != _FIRST:
                    changes.append((pod, _FIRST))
            elif enabled and (shape.spreads or shape.pod_terms) and _spreads_over_zones(shape):
                zones = layered.setdefault((shape.namespace, shape.owner), {})
                zones.setdefault(site.host.node.labels.get(ZONE_LABEL, ""), []).append((pod, grade))
            elif pod.cost != cost:
                changes.append((pod, cost))
    for zones in layered.values():
        for pods in zones.values():
            changes += _layers(pods)
    return tuple(
        sorted(
            changes, key=lambda change: (change[0].cost is not None and change[1] != _FIRST, change[1] or 0)
        )
    )


def _overflowing(scene: Scene) -> set[WorkloadId]:
    """The rollouts that have pods on elastic nodes."""
    hosts = [site.host for site in scene.elastic] if scene.rollouts else []
    return {workload for host in hosts for workload in host.replicas if workload in scene.rollouts}


def _grade(site: Site, rates: Rates) -> int:
    """From 2, for a node that is all work, up to 63 for one that is nearly all waste."""
    work = rates.value(site.host.demand)
    if work <= 0 or site.price <= 0:
        return _GRADES - 1
    return max(2, min(_GRADES - 1, 4 + math.floor(math.log(site.price / work, GRADE_STEP))))


def _tie_break(site: Site) -> int:
    """Dearest first, and then any fixed order, so that every workload empties the same node."""
    dearness = min(_STEPS - 1, round(math.log2(1 + site.price * 1000) * _STEPS_A_DOUBLING))
    return dearness * _STEPS + zlib.crc32(site.name.encode()) % _STEPS


@lru_cache(maxsize=8192)
def _spreads_over_zones(shape: Shape) -> bool:
    keys = [rule.topology_key for rule in shape.spreads] + [t.topology_key for t in shape.pod_terms if t.anti]
    return ZONE_LABEL in keys


def _layers(pods: list[tuple[Pod, int]]) -> Iterator[Change]:
    """Number one zone's pods from 1, those on elastic nodes last, keeping the numbers that they have."""
    first = 1
    for part in ([p for p in pods if not p[1]], [p for p in pods if p[1]]):
        vacant = set(range(first, first + len(part)))
        layers: dict[str, int] = {}
        for pod, _ in part:
            if pod.cost is not None and (layer := -pod.cost // _LAYER) in vacant:
                layers[pod.name] = layer
                vacant.remove(layer)
        spare = iter(sorted(vacant))
        for pod, grade in sorted(part, key=lambda each: (each[1], each[0].node, each[0].name)):
            cost = -((layers.get(pod.name) or next(spare)) * _LAYER + grade)
            if cost != pod.cost:
                yield pod, cost
        first += len(part)
