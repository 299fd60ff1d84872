"""Persistent volumes: where they may be mounted, and which machines can attach them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet.core.constraints import NAME_FIELD, TYPE_LABEL, Requirement, Selector
from fleet.model.groups import Machine

DISK_DRIVER = "pd.csi.storage.gke.io"
REGIONAL = "regional-pd"
"""Stands for the disk type of any replicated Persistent Disk, which few families attach."""
_DISK_LABEL = "disk-type.gke.io/"

_EARLY = "e2 n1 f1 g1 n2 n2d t2a t2d c2 c2d m1 m2 a2"
_FAMILIES = {
    disk: frozenset(families.split())
    for disk, families in {
        REGIONAL: "e2 n1 n2 n2d",
        "pd-standard": _EARLY,
        "pd-ssd": f"{_EARLY} g2 c3 c3d m3 z3 a3",
        "pd-balanced": f"{_EARLY} g2 c3 c3d m3 z3 a3 h3",
        "hyperdisk-balanced": "c3 c3d c4 c4a c4d n4 n4a n4d m1 m2 m3 m4 h3 h4d z3 x4 a3 a4 a4x g4",
    }.items()
}
"""The families of which every size attaches a disk type. Other types depend on the size."""
_HYPERDISK_LIMITS = {
    "n4": ((8, 15), (80, 31)),
    "c4": ((2, 7), (4, 15), (24, 31), (48, 63), (96, 127)),
    "c4a": ((2, 7), (8, 15), (48, 31), (72, 63)),
    "c4d": ((2, 3), (4, 7), (8, 15), (96, 31), (192, 63), (384, 127)),
}
"""Up to how many vCPUs a machine attaches how many disks, as the disk driver reports it."""
_SHARED_CORE_LIMIT, _USUAL_LIMIT = 15, 127


class Claim(NamedTuple):
    namespace: str
    name: str
    volume: str = ""
    """Empty until it is bound."""
    storage_class: str = ""
    selected_node: str = ""
    """The node that the scheduler chose for its pod, beside which its volume is being made."""
    exclusive: bool = False
    """ReadWriteOncePod."""
    deleted: bool = False
    """It stays attached while a pod uses it, but no other pod is bound with it."""
    shared: bool = False
    """Pods on several nodes may mount it at once."""


class Volume(NamedTuple):
    name: str
    driver: str = ""
    disk_type: str = ""
    storage_class: str = ""
    node_terms: tuple[Selector, ...] = ()
    """One must match a node that mounts it, if there are any."""


class StorageClass(NamedTuple):
    name: str
    disk_type: str = ""
    driver: str = ""
    waits: bool = False
    """It makes a volume only once the scheduler has chosen a node."""
    node_terms: tuple[Selector, ...] = ()


class AttachLimits(NamedTuple):
    node: str
    limits: Mapping[str, int]
    """By driver."""


@dataclass(frozen=True)
class Storage:
    """It is empty where Spillway may not read these objects."""

    claims: Mapping[str, Claim] = field(default_factory=dict)
    """By namespace/name."""
    volumes: Mapping[str, Volume] = field(default_factory=dict)
    classes: Mapping[str, StorageClass] = field(default_factory=dict)
    limits: Mapping[str, AttachLimits] = field(default_factory=dict)
    readable: bool = False
    held: frozenset[str] = frozenset()
    """The exclusive claims that a pod on some node has."""

    def volume(self, key: str) -> Volume | None:
        """A claim's volume, or the one that would be made for its pod. With none, the pod cannot be bound."""
        claim = self.claims.get(key)
        if claim and not claim.volume and (made := self.classes.get(claim.storage_class)) and made.waits:
            chosen = (Requirement(NAME_FIELD, "In", (claim.selected_node,)),) if claim.selected_node else ()
            terms = tuple(term + chosen for term in made.node_terms or ((),))
            return Volume("", made.driver, made.disk_type, "", terms)
        volume = self.volumes.get(claim.volume) if claim else None
        if volume and not volume.disk_type and volume.storage_class in self.classes:
            return volume._replace(disk_type=self.classes[volume.storage_class].disk_type)
        return volume


def attaches(disk_type: str, labels: Mapping[str, str], origin: Mapping[str, str]) -> bool:
    """Whether a node is sure to attach a disk, whose type may be unknown, that `origin` has attached.

    With no origin, only a family that is known not to is ruled out.
    """
    machine, source = labels.get(TYPE_LABEL, ""), origin.get(TYPE_LABEL, "")
    if labels.get(_DISK_LABEL + disk_type) == "true" or (origin and machine == source):
        return True
    family, home = _family(machine), _family(source)
    if disk_type in _FAMILIES:
        strange = not any(family in families for families in _FAMILIES.values())
        return family in _FAMILIES[disk_type] or family == home or (strange and not origin)
    if disk_type or not origin:
        return not origin
    likely = [families for disk, families in _FAMILIES.items() if home in families and disk != REGIONAL]
    return family == home or (bool(likely) and all(family in families for families in likely))


def disk_limit(machine: Machine) -> int:
    """How many disks a new node attaches, beside its boot disk."""
    family, cpus = _family(machine.type), machine.capacity.cpu // 1000
    if re.search("-(micro|small|medium)", machine.type):
        return _SHARED_CORE_LIMIT
    if family in _FAMILIES["hyperdisk-balanced"] - _FAMILIES["pd-balanced"]:
        steps = _HYPERDISK_LIMITS.get(family, _HYPERDISK_LIMITS["c4d"])
        return next((disks for most, disks in steps if cpus <= most), steps[-1][1])
    return _USUAL_LIMIT


def _family(machine_type: str) -> str:
    family = machine_type.partition("-")[0]
    return "n1" if family == "custom" else family
