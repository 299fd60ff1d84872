"""Slim, immutable pictures of pods. Times are seconds since the epoch."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from fleet.core import marks
from fleet.core.constraints import ZONE_LABEL, HostPort, PodTerm, Selector, Spread, Toleration, tolerates
from fleet.core.resources import Extended, Resources
from fleet.model.autoscaler import Command

REVISION = "pod-template-hash"


class Owner(NamedTuple):
    kind: str
    name: str


@dataclass(eq=False, slots=True, weakref_slot=True)
class PodTemplate:
    """What the replicas of one workload have in common. Never change one.

    Templates compare by identity. Whoever builds them hands out one object for equal contents.
    """

    requests: Resources
    namespace: str = "default"
    labels: Mapping[str, str] = field(default_factory=dict)
    owner: Owner | None = None
    extended: Extended = ()
    node_terms: tuple[Selector, ...] = ()
    """Required node affinity, each term with `nodeSelector` folded in. One must match, if there are any."""
    preferred_node_terms: tuple[Selector, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    pod_terms: tuple[PodTerm, ...] = ()
    spreads: tuple[Spread, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    priority: int = 0
    safe_to_evict: str = ""
    """The autoscaler's annotation of that name: "true", "false", "on-completion" or empty."""
    local_storage: bool = False
    """Has a hostPath or disk emptyDir that is not listed as safe to evict."""
    inline_disks: bool = False
    device_claims: bool = False
    grace_period: float = 30.0
    mirror: bool = False
    """A static pod, or one that says that it is a DaemonSet's in all but name."""

    per_node: bool = field(init=False)
    """Comes and goes with its node, and never has to be moved."""
    job: bool = field(init=False)
    placeholder: bool = field(init=False)
    expendable: bool = field(init=False)
    """Of such low priority that the autoscaler neither buys nor keeps a node for it."""
    workload: str = field(init=False)
    """Such as `Deployment shop/web`, which all its ReplicaSets share. Empty for a bare pod."""
    identity: int = field(init=False)
    """Equal for pods that no selector tells apart, and that have the same affinity."""
    lands_back: bool = field(init=False)
    zone_spread: bool = field(init=False)

    def __post_init__(self) -> None:
        kind, name = self.owner or ("", "")
        self.per_node, self.job = self.mirror or kind == "DaemonSet", kind == "Job"
        self.placeholder = marks.PLACEHOLDER in self.labels and self.priority == marks.PLACEHOLDER_PRIORITY
        self.expendable = self.priority < marks.PLACEHOLDER_PRIORITY
        if kind == "ReplicaSet" and (revision := self.labels.get(REVISION)):
            kind, name = "Deployment", name.removesuffix(f"-{revision}")
        self.workload = kind and sys.intern(f"{kind} {self.namespace}/{name}")
        self.identity = hash((self.namespace, frozenset(self.labels.items()), self.pod_terms))
        self.lands_back = tolerates(self.tolerations, marks.CLOSED) and not self.placeholder
        keys = [s.topology_key for s in self.spreads] + [t.topology_key for t in self.pod_terms if t.anti]
        self.zone_spread = ZONE_LABEL in keys


class Surge(msgspec.Struct, frozen=True):
    """The stored form of `marks.SURGE`."""

    revision: str
    at: float
    writer: str = ""
    """The replica that detached the pod, and restores it on stopping."""


class Pod(msgspec.Struct, frozen=True, gc=False):
    """A pod that has not finished."""

    name: str
    template: PodTemplate
    uid: str = ""
    node: str = ""
    created: float = 0.0
    scheduled: float = 0.0
    ready: bool = True
    terminating: bool = False
    unschedulable: bool = False
    """The scheduler has tried it and found no node."""
    cost: int | None = None
    """The deletion cost, if the one it carries is ours."""
    foreign_cost: bool = False
    version: str = ""
    provided_for: bool = False
    """Pending, but it has a nominated node, a provisioning request or a scale-up delay of its own."""
    nominated: str = ""
    gated: bool = False
    """A scheduling gate keeps it from the scheduler."""
    deadline: float = 0.0
    """When the grace period of a terminating pod ends."""
    claims: tuple[str, ...] = ()
    """Its persistent volume claims, each as namespace/name."""
    autoscaler: Command | None = None
    """Set if it runs an autoscaler that uses an external provider."""
    ready_since: float = 0.0
    owner_uid: str = ""
    surge: Surge | None = None
    """Set while it is detached from its ReplicaSet."""

    @property
    def outgoing(self) -> bool:
        """A successor stands for it, and it goes once that one is available."""
        return (self.surge is not None or self.cost == marks.FIRST_TO_GO) and not self.terminating

    @property
    def key(self) -> str:
        return f"{self.template.namespace}/{self.name}"
