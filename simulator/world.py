"""The simulated cluster: its clock, nodes, pods and bill. The other parts of the model act on this."""

import heapq
import itertools
import math
import random
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from fleet.core import marks
from fleet.model.groups import Group, Machine
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod, PodTemplate, Surge
from fleet.plan import NodeMarks
from simulator.estate import Estate

STARVED = 900.0
"""A replica that is scaled in after waiting this long counts as unrun, not merely as late."""


class Family:
    """Pods of one template: a ReplicaSet, or all the jobs of one size."""

    def __init__(self, name: str, template: PodTemplate, groups: frozenset[str], startup: float) -> None:
        self.name = name
        self.template = template
        self.groups = groups
        """The groups whose labels and taints it accepts."""
        self.cpu, self.memory, self.gpu = template.requests[:3]
        self.placeholder = template.placeholder
        self.job = template.job
        self.pods: dict[SimPod, None] = {}
        self.zones: Counter[str] = Counter()
        self.startup = 0.0 if self.job or self.placeholder else startup
        self.detached = self.ready = 0
        self.down_since = math.inf
        """When an eviction took its last Ready pod."""

    @property
    def replicas(self) -> int:
        return len(self.pods) - self.detached


class SimPod:
    """A pod and, after each eviction, the one its controller makes in its place."""

    __slots__ = (
        "cost",
        "created",
        "duration",
        "family",
        "hint",
        "node",
        "ready",
        "scheduled",
        "serial",
        "successor",
        "surge",
        "view",
        "waited",
    )

    def __init__(self, family: Family, duration: float) -> None:
        self.family = family
        self.duration = duration
        self.serial = 0
        self.created = self.scheduled = self.waited = 0.0
        self.node: SimNode | None = None
        self.hint: SimNode | None = None
        self.cost: int | None = None
        self.ready = False
        self.successor = False
        """Made by a surge, so nobody waited for it."""
        self.surge: Surge | None = None
        self.view: Pod | None = None


class SimNode:
    """A VM from the moment it is ordered. `cpu`, `memory`, `gpu` and `slots` are what is still free."""

    def __init__(self, name: str, group: Group, machine: Machine, ordered: float) -> None:
        self.name = name
        self.group = group
        self.group_id = group.id
        self.machine = machine
        self.ordered = ordered
        self.ready_at = math.inf
        self.cpu, self.memory, self.gpu, self.slots = machine.allocatable[:4]
        self.pods: dict[SimPod, None] = {}
        self.draining = False
        self.candidate = False
        """Carries the autoscaler's soft deletion-candidate taint."""
        self.marks = NodeMarks()
        self.held = self.closed = False
        self.soft_taints = 0
        self.view: NodeInfo | None = None

    def fits(self, family: Family) -> bool:
        return (
            family.cpu <= self.cpu
            and family.memory <= self.memory
            and family.gpu <= self.gpu
            and self.slots > 0
            and self.group_id in family.groups
            and not self.closed
        )

    def take(self, family: Family, count: int = 1) -> None:
        self.cpu -= family.cpu * count
        self.memory -= family.memory * count
        self.gpu -= family.gpu * count
        self.slots -= count

    def mark(self, wanted: NodeMarks) -> None:
        self.marks = wanted
        self.held = wanted.state == marks.HELD
        self.closed = marks.CLOSED in wanted.taints
        self.soft_taints = sum(taint.effect == "PreferNoSchedule" for taint in wanted.taints)
        self.view = None


class Lease(NamedTuple):
    """The time for which one elastic node was billed."""

    pool: str
    start: float
    end: float
    price: float


class World:
    def __init__(self, estate: Estate, now: float, seed: int = 0) -> None:
        self.estate = estate
        self.now = now
        self.random = random.Random(seed)
        self.events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._serial = itertools.count(1)

        self.members: dict[str, list[SimNode]] = {group.id: [] for group in estate.groups}
        self.booting: list[SimNode] = []
        self.open: list[SimNode] = []
        """Nodes that are Ready and not being removed."""
        self.draining: list[SimNode] = []
        self.families: list[Family] = []
        self.placeholders: list[Family] = []
        self.pending: dict[SimPod, None] = {}

        # What has happened lately, so that each actor looks only when it might find something new.
        self.untried: list[SimPod] = []
        self.opened: list[SimNode] = []
        self.changed = True
        self.loosened = True
        """Room has appeared, or a restraint has gone, since the autoscaler last looked for spare nodes."""
        self.resizes = 0

        self.leases: list[Lease] = []
        self.waits: list[float] = []
        self.jobs = self.evictions = self.surges = self.unrun = 0
        self.downtime = 0.0

    def at(self, time: float, action: Callable[[], None]) -> None:
        heapq.heappush(self.events, (time, next(self._order), action))

    def family(self, name: str, template: PodTemplate) -> Family:
        family = Family(name, template, self.estate.groups_for(template), self.estate.timing.startup)
        (self.placeholders if family.placeholder else self.families).append(family)
        return family

    def create(self, family: Family, duration: float = math.inf) -> SimPod:
        pod = SimPod(family, duration)
        family.pods[pod] = None
        self.jobs += family.job
        self._enqueue(pod)
        return pod

    def bind(self, pod: SimPod, node: SimNode) -> None:
        del self.pending[pod]
        pod.waited += self.now - pod.created
        pod.node, pod.scheduled = node, self.now
        pod.view = node.view = None
        node.pods[pod] = None
        node.take(pod.family)
        pod.family.zones[node.group.zone] += 1
        self.changed = True
        serial = pod.serial
        if pod.family.job:
            self.at(self.now + pod.duration, lambda: self.delete(pod) if pod.serial == serial else None)
        if pod.family.startup:
            self.at(self.now + pod.family.startup, lambda: self._ready(pod) if pod.serial == serial else None)
        else:
            self._ready(pod)

    def evict(self, pod: SimPod) -> None:
        family = pod.family
        self.evictions += not family.placeholder
        if pod.ready and family.ready == 1 and not (family.job or family.placeholder):
            family.down_since = self.now
        self._unbind(pod)
        self._enqueue(pod)

    def detach(self, pod: SimPod, surge: Surge | None) -> None:
        """Take a pod out of its ReplicaSet's count or, with no `surge`, put it back."""
        assert pod.node is not None
        pod.family.detached += (surge is not None) - (pod.surge is not None)
        pod.surge = surge
        pod.view = pod.node.view = None
        self.changed = True

    def delete(self, pod: SimPod) -> None:
        family = pod.family
        if pod.node:
            self._unbind(pod)
        else:
            del self.pending[pod]
            pod.waited += self.now - pod.created
            self.unrun += not family.placeholder and self.now - pod.created > STARVED
            self.changed = self.loosened = True
        del family.pods[pod]
        self.jobs -= family.job
        if not family.pods:
            self._recover(family)
        if not (family.placeholder or pod.successor):
            self.waits.append(pod.waited)

    def buy(self, group: Group, count: int, running: bool = False) -> None:
        assert group.machine is not None
        for _ in range(count):
            node = SimNode(f"{group.pool}-{next(self._serial)}", group, group.machine, self.now)
            self.members[group.id].append(node)
            self.booting.append(node)
            if running:
                self._register(node)
            else:
                self.at(self.now + self.estate.timing.boot, lambda node=node: self._register(node))  # type: ignore[misc]
        self.resizes += 1
        self.changed = True

    def cordon(self, node: SimNode) -> None:
        self.open.remove(node)
        self.draining.append(node)
        node.draining, node.view = True, None
        self.changed = True

    def release(self, node: SimNode) -> None:
        self.draining.remove(node)
        self.members[node.group_id].remove(node)
        self.leases.append(self._lease(node, self.now + self.estate.timing.shutdown))
        self.resizes += 1
        self.changed = self.loosened = True

    def bill(self) -> list[Lease]:
        """Every lease so far, with the running ones cut off at this moment."""
        running = (node for nodes in self.members.values() for node in nodes if node.group.elastic)
        return self.leases + [self._lease(node, self.now) for node in running]

    def _lease(self, node: SimNode, end: float) -> Lease:
        return Lease(node.group.pool, node.ordered, end, node.machine.price)

    def _register(self, node: SimNode) -> None:
        node.ready_at = self.now
        self.booting.remove(node)
        self.open.append(node)
        self.opened.append(node)
        self.changed = self.loosened = True

    def _ready(self, pod: SimPod) -> None:
        if pod.node:
            pod.ready, pod.view, pod.node.view = True, None, None
            pod.family.ready += 1
            self._recover(pod.family)
            self.changed = True

    def _recover(self, family: Family) -> None:
        self.downtime += max(0.0, self.now - family.down_since)
        family.down_since = math.inf

    def _enqueue(self, pod: SimPod) -> None:
        pod.serial, pod.created = next(self._serial), self.now
        pod.cost = pod.view = pod.hint = None
        self.pending[pod] = None
        self.untried.append(pod)
        self.changed = True

    def _unbind(self, pod: SimPod) -> None:
        node = pod.node
        assert node is not None
        del node.pods[pod]
        node.take(pod.family, -1)
        pod.family.zones[node.group.zone] -= 1
        pod.family.ready -= pod.ready
        pod.ready, pod.node, node.view = False, None, None
        self.opened.append(node)
        self.changed = self.loosened = True
