"""Slim, immutable pictures of the cluster's objects. Times are seconds since the epoch."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgspec

from fleet import marks
from fleet.autoscaler import Command
from fleet.constraints import PodTerm, Selector, Spread, Taint, Toleration
from fleet.resources import NOTHING, Extended, Resources, total
from fleet.volumes import Storage

_FIRST_REPORT = 10.0
"""Seconds after registering within which a kubelet first reports on its node."""


class Owner(NamedTuple):
    kind: str
    name: str


class WorkloadId(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


@dataclass(frozen=True, eq=False)
class Shape:
    """What the replicas of one workload have in common.

    Shapes compare by identity. Whoever builds them hands out one object for equal contents, so 150,000
    pods cost a few thousand shapes and decisions can be cached by shape.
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
    host_ports: tuple[tuple[str, int], ...] = ()
    priority: int = 0
    safe_to_evict: str = ""
    """The autoscaler's annotation of that name: "true", "false", "on-completion" or empty."""
    local_storage: bool = False
    """Has a hostPath or disk emptyDir that is not listed as safe to evict."""
    claims: bool = False
    """Claims a persistent volume or a device, which may be tied to its zone."""
    inline_disks: bool = False
    device_claims: bool = False
    grace_period: float = 30.0
    mirror: bool = False
    """A static pod, or one that says that it is a DaemonSet's in all but name."""

    @cached_property
    def per_node(self) -> bool:
        """Comes and goes with its node, and never has to be moved."""
        return self.mirror or (self.owner is not None and self.owner.kind == "DaemonSet")

    @cached_property
    def job(self) -> bool:
        return self.owner is not None and self.owner.kind == "Job"

    @cached_property
    def workload(self) -> WorkloadId | None:
        """The replicas that it serves beside: for a Deployment, those of all its ReplicaSets."""
        if self.owner is None or self.per_node or self.job or self.placeholder or self.expendable:
            return None
        kind, name = self.owner
        if kind == "ReplicaSet" and (revision := self.labels.get("pod-template-hash")):
            kind, name = "Deployment", name.removesuffix(f"-{revision}")
        return WorkloadId(kind, self.namespace, name)

    @property
    def expendable(self) -> bool:
        """Of such low priority that the autoscaler neither buys nor keeps a node for it."""
        return self.priority < marks.PLACEHOLDER_PRIORITY

    @cached_property
    def picky(self) -> bool:
        """Asks more of a node than room."""
        return any((self.node_terms, self.preferred_node_terms, self.claims, self.host_ports, self.extended))

    @cached_property
    def placeholder(self) -> bool:
        return marks.PLACEHOLDER in self.labels and self.priority == marks.PLACEHOLDER_PRIORITY


class Pod(msgspec.Struct, frozen=True, gc=False):
    """A pod that has not finished."""

    name: str
    shape: Shape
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

    @property
    def key(self) -> str:
        return f"{self.shape.namespace}/{self.name}"


class Node(msgspec.Struct, frozen=True):
    name: str
    allocatable: Resources
    capacity: Resources = NOTHING
    provider_id: str = ""
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    extended: Extended = ()
    addresses: tuple[str, ...] = ()
    created: float = 0.0
    ready: bool = True
    ready_changed: float = 0.0
    cordoned: bool = False
    version: str = ""

    @property
    def starting(self) -> bool:
        """Not Ready, and has been that way since it registered."""
        return not self.ready and self.ready_changed <= self.created + _FIRST_REPORT


class Host:
    """A node with its pods. Reuse the object for as long as neither changes: it caches sums."""

    def __init__(self, node: Node, pods: tuple[Pod, ...] = ()) -> None:
        self.node = node
        self.pods = pods
        self.used = total([pod.shape.requests for pod in pods])
        self.free = node.allocatable.minus(self.used)
        self.movable = tuple(pod for pod in pods if not (pod.shape.per_node or pod.terminating))
        """The pods that would need another node if this one went, placeholders included."""

    @cached_property
    def evictees(self) -> tuple[Pod, ...]:
        """The movable pods that the autoscaler has to find room for."""
        return tuple(pod for pod in self.movable if not pod.shape.expendable)

    @cached_property
    def needs(self) -> Resources:
        """Requests of the evictees."""
        return total([pod.shape.requests for pod in self.evictees])

    @cached_property
    def largest(self) -> Resources:
        """Requests of the evictee that asks for most CPU."""
        return max([pod.shape.requests for pod in self.evictees], default=NOTHING)

    @cached_property
    def shapes(self) -> Counter[Shape]:
        """How many pods of each shape stay on it, not counting those that are terminating."""
        return Counter(pod.shape for pod in self.pods if not pod.terminating)

    @cached_property
    def replicas(self) -> Counter[WorkloadId]:
        return Counter(pod.shape.workload for pod in self.evictees if pod.shape.workload)

    @cached_property
    def unready(self) -> tuple[Pod, ...]:
        """The pods that do not serve, terminating ones included."""
        return tuple(pod for pod in self.pods if pod.terminating or not (pod.ready and self.node.ready))

    @property
    def usable(self) -> bool:
        return self.node.ready and not self.node.cordoned

    @cached_property
    def demand(self) -> Resources:
        """Requests of real workloads: no DaemonSets and no placeholders."""
        return total([pod.shape.requests for pod in self.movable if not pod.shape.placeholder])

    @cached_property
    def overhead(self) -> Resources:
        """Requests of DaemonSet and static pods."""
        return total([pod.shape.requests for pod in self.pods if pod.shape.per_node])

    @cached_property
    def draining(self) -> bool:
        return any(taint.key == marks.DRAINING_TAINT for taint in self.node.taints)


class Budget(NamedTuple):
    """A PodDisruptionBudget, with the disruptions it allows right now."""

    namespace: str
    name: str
    selector: Selector
    allowed: int


class Workload(NamedTuple):
    """A Deployment or a DaemonSet. Its shape is its pod template's."""

    namespace: str
    name: str
    shape: Shape
    replicas: int = 0
    rolling: bool = False
    """Its rollout is making progress, and it has pods of an older template."""


class Usage(NamedTuple):
    """A node's real load as fractions of its capacity, averaged over the window that ended `at`."""

    cpu: float
    memory: float
    at: float


@dataclass(frozen=True)
class Cluster:
    hosts: Mapping[str, Host] = field(default_factory=dict)
    pending: tuple[Pod, ...] = ()
    """Pods with no node yet, but for those behind a scheduling gate."""
    budgets: tuple[Budget, ...] = ()
    daemon_sets: tuple[Workload, ...] = ()
    deployments: tuple[Workload, ...] = ()
    usage: Mapping[str, Usage] = field(default_factory=dict)
    storage: Storage = field(default_factory=Storage)
    autoscalers: frozenset[Command] = frozenset()
