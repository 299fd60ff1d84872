"""Nodes, each with its pods and what it belongs to."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from fleet import tuning
from fleet.config.pools import Pool
from fleet.core import marks
from fleet.core.constraints import Taint
from fleet.core.resources import NOTHING, Extended, Resources, total
from fleet.model.groups import Group, Machine
from fleet.model.pods import Pod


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
        return not self.ready and self.ready_changed <= self.created + tuning.FIRST_REPORT


class Usage(NamedTuple):
    """A node's real load as fractions of its capacity, averaged over the window that ended `at`."""

    cpu: float
    memory: float
    at: float


class NodeInfo:
    """A node with its pods and their sums. The cluster view keeps one until either changes.

    A snapshot fills in the rest, on a copy. Nodes outside every pool have neither pool nor group.
    """

    pool: Pool | None = None
    group: Group | None = None
    machine: Machine | None = None
    """What its own VM is, which the group's next one may not be."""
    elastic = False
    price = 0.0
    """What removing it would save an hour: nothing, unless it is elastic, and little if it is prepaid."""
    awaits = ""
    """What it lacks of its template, such as a GPU driver, while it starts."""
    due = False
    """It may yet get what it awaits."""
    new = False
    """It is yet to be bought."""

    def __init__(self, node: Node, pods: tuple[Pod, ...] = ()) -> None:
        self.node, self.name, self.pods = node, node.name, pods
        self.daemons = tuple([pod for pod in pods if pod.template.per_node])
        tenants = [pod for pod in pods if not (pod.template.per_node or pod.terminating)]
        self.outgoing = tuple([pod for pod in tenants if pod.outgoing])
        self.movable = tuple([pod for pod in tenants if not pod.outgoing] if self.outgoing else tenants)
        """The pods that would need another node if this one went, placeholders included."""
        self.evictees = tuple([pod for pod in self.movable if not pod.template.expendable])
        """Those of them that the autoscaler has to find room for."""
        self.unready = tuple([pod for pod in pods if pod.terminating or not (pod.ready and node.ready)])
        serving = [p.template for p in self.evictees if not (p.template.job or p.template.placeholder)]
        self.replicas = Counter([template.workload for template in serving if template.workload])
        self.has_rules = any(pod.template.pod_terms or pod.template.spreads for pod in pods)
        self.used = total([pod.template.requests for pod in pods])
        self.free = node.allocatable.minus(self.used)
        self.overhead = total([pod.template.requests for pod in self.daemons])
        self.room = Resources(*[max(0, amount) for amount in node.allocatable.minus(self.overhead)])
        """What it offers to pods other than its DaemonSets'."""
        self.needs = total([pod.template.requests for pod in self.evictees])
        self.demand = total([pod.template.requests for pod in tenants if not pod.template.placeholder])
        """Requests of real workloads: no DaemonSets and no placeholders."""
        self.usable = node.ready and not node.cordoned
        self.draining = any(taint.key == marks.DRAINING_TAINT for taint in node.taints)
        self.leaving = self.draining
        """It is being drained or its VM is being deleted."""
        self.barring = tuple([t for t in node.taints if t.effect != "PreferNoSchedule" and t != marks.CLOSED])
        """Its hard taints. A node that we have closed opens as soon as its room is needed."""

    def but(self, **fields: Any) -> "NodeInfo":
        other = object.__new__(NodeInfo)
        other.__dict__ = self.__dict__ | fields
        return other

    @property
    def starting(self) -> bool:
        return bool(self.awaits) or self.node.starting

    @property
    def group_id(self) -> str:
        return self.group.id if self.group else ""

    @property
    def list_price(self) -> float:
        """What an elastic node costs an hour, prepaid or not."""
        return self.machine.price if self.elastic and self.machine else 0.0

    @property
    def asked_idle_time(self) -> float:
        """The idle time that its instance template asks for, unless its pool states one."""
        stated = self.pool is None or self.pool.idle_time is not None
        return 0.0 if stated or not self.machine else self.machine.unneeded_time


def pool_of(info: NodeInfo) -> Pool:
    assert info.pool, "an elastic node always has a pool"
    return info.pool
