"""Deletion costs: which pods a ReplicaSet should drop first, so that whole elastic nodes empty.

A pod's cost comes from its node's place in the drain order. Pods on fixed nodes keep the default and go last.

A workload that asks to be spread over zones is dropped a layer at a time instead: its pods are numbered
within each zone, the highest numbers go first, and the node only orders pods within a layer.

A rollout is the other way round. Its old pods leave the fixed nodes first, so that new ones take their room.
"""

import math
import zlib
from collections.abc import Iterator, Mapping

from fleet import tuning
from fleet.core import marks
from fleet.core.constraints import ZONE_LABEL
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Owner, Pod
from fleet.model.snapshot import Snapshot
from fleet.state import State

_GRADES = 64
_STEPS, _STEPS_A_DOUBLING = 4096, 200
_TIE_BREAKS = _STEPS**2
"""Grades times tie-breaks stay within the 32 bits that a cost may have."""
_LAYER = 2 * _GRADES
_FIRST = -(_GRADES + 1) * _TIE_BREAKS

Change = tuple[Pod, int | None]


def changes(snapshot: Snapshot, state: State, scores: Mapping[str, float]) -> tuple[Change, ...]:
    """The costs that have to change. A node with no score cannot go, so thinning it gains nothing."""
    enabled = snapshot.config.features.scale_in_order
    infos = snapshot.elastic if enabled and snapshot.rollouts else ()
    rolling = {workload for info in infos for workload in snapshot.rollouts.intersection(info.replicas)}
    turns = state.counted[1] // tuning.LAYERED_PODS + 1
    state.layer_turn = (state.layer_turn + 1) % turns
    changes: list[Change] = []
    layered: dict[tuple[str, Owner | None], dict[str, list[tuple[Pod, int]]]] = {}
    for info in snapshot.nodes.values():
        grade = _grade(info, scores.get(info.name)) if info.elastic else 0
        cost = -(grade * _TIE_BREAKS + _tie_break(info)) if grade and enabled else None
        for pod in info.movable:
            template = pod.template
            if pod.foreign_cost or template.owner is None or template.owner.kind != "ReplicaSet":
                continue
            if pod.cost == marks.LAST_TO_GO and _has_surplus(snapshot, template.workload):
                continue
            if rolling and not info.elastic and template.workload in rolling:
                if pod.cost != _FIRST:
                    changes.append((pod, _FIRST))
            elif enabled and template.zone_spread:
                if turns > 1 and zlib.crc32(template.workload.encode()) % turns != state.layer_turn:
                    continue
                zones = layered.setdefault((template.namespace, template.owner), {})
                zones.setdefault(info.node.labels.get(ZONE_LABEL, ""), []).append((pod, grade))
            elif pod.cost != cost:
                changes.append((pod, cost))
    for zones in layered.values():
        for pods in zones.values():
            changes += _layers(pods)
    changes.sort(key=lambda change: (change[0].cost is not None and change[1] != _FIRST, change[1] or 0))
    return tuple(changes)


def _has_surplus(snapshot: Snapshot, workload: str) -> bool:
    deployment = snapshot.deployments.get(workload)
    return bool(deployment and not deployment.rolling and snapshot.replicas[workload] > deployment.replicas)


def _grade(info: NodeInfo, score: float | None) -> int:
    """From 63 for the first node in the drain order down to 2 for the last, or 1 if it is not in it.

    A grade that its pods already have stands until it is three off, which spares writes.
    """
    if score is None:
        return 1
    grade = 2 + round((_GRADES - 3) * (1 - score))
    ours = (-pod.cost for pod in info.movable if pod.cost and not pod.foreign_cost)
    written = next((cost // _TIE_BREAKS or cost % _LAYER for cost in ours), 0)
    return written if 1 < written < _GRADES and abs(written - grade) < 3 else grade


def _tie_break(info: NodeInfo) -> int:
    """Dearest first, and then any fixed order, so that every workload empties the same node."""
    dearness = min(_STEPS - 1, round(math.log2(1 + info.price * 1000) * _STEPS_A_DOUBLING))
    return dearness * _STEPS + zlib.crc32(info.name.encode()) % _STEPS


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
