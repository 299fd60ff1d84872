"""How much a group's next node will really hold, learnt from its real nodes and the cluster's DaemonSets."""

from collections.abc import Callable
from functools import lru_cache

from fleet import fit, quantity
from fleet.constraints import TYPE_LABEL
from fleet.groups import Machine
from fleet.plan import Notice, Room
from fleet.resources import NOTHING, Resources, total
from fleet.scene import Scene, Site

TOLERANCE = 0.02
"""A template that is further than this from a real node is reported."""
_SHOWN: tuple[tuple[str, Callable[[int], str]], ...] = (
    ("cpu", quantity.show_cpu),
    ("memory", quantity.show_bytes),
    ("gpus", str),
    ("max_pods", str),
)


class Surveyor:
    """Remembers each group's last real node, so that a correction outlives the node that taught it."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str, Resources], tuple[Resources, Resources]] = {}

    def survey(self, scene: Scene) -> tuple[dict[str, Room], list[Notice]]:
        newest: dict[str, Site] = {}
        for site in scene.elastic:
            if site.group and site.group.machine and _is_typical(site, site.group.machine):
                other = newest.setdefault(site.group.id, site)
                if site.host.node.created > other.host.node.created:
                    newest[site.group.id] = site
        rooms, notices, seen = {}, [], {}
        for group in scene.groups.values():
            if not (group.elastic and (machine := group.machine)):
                continue
            key = (group.id, machine.type, machine.allocatable)
            allocatable, static = self._seen.get(key, (machine.allocatable, NOTHING))
            labels = machine.labels
            if real := newest.get(group.id):
                allocatable, labels = real.host.node.allocatable, real.host.node.labels
                static = total([shape.requests for shape in real.host.shapes if shape.mirror])
            seen[key] = (allocatable, static)
            daemons = [
                d.shape.requests
                for d in scene.cluster.daemon_sets
                if fit.suits(d.shape, labels, machine.taints)
            ]
            rooms[group.id] = _room(allocatable, static, *daemons)
            if allocatable != machine.allocatable and (gap := mismatch(machine.allocatable, allocatable)):
                notices.append(Notice("template-mismatch", group.id, f"Nodes of {group.id} have {gap}."))
        self._seen = seen
        return rooms, notices


@lru_cache(maxsize=512)
def _room(allocatable: Resources, *residents: Resources) -> Room:
    return Room(allocatable, Resources(*(max(0, amount) for amount in allocatable.minus(total(residents)))))


def mismatch(template: Resources, real: Resources) -> str:
    """How a real node's allocatable differs from its template's, with the remedy; empty if it hardly does."""
    gaps = [
        f"{show(has)} {key} where the template says {show(said)} (set the pool's template.{key})"
        for (key, show), said, has in zip(_SHOWN, template, real, strict=False)
        if abs(said - has) > TOLERANCE * has
    ]
    return ", and ".join(gaps)


def _is_typical(site: Site, machine: Machine) -> bool:
    """Not of an earlier instance template, and not still waiting for its GPU driver."""
    node = site.host.node
    if site.group and node.provider_id in site.group.machines:
        return False
    same_type = node.labels.get(TYPE_LABEL, machine.type) == machine.type
    return (
        node.allocatable.cpu > 0 and same_type and bool(node.allocatable.gpu or not machine.allocatable.gpu)
    )
