"""The simulated cluster: its clock, nodes, pods and bill. The other parts of the model act on this."""

import heapq
import itertools
import math
import random
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from fleet.core import marks
from fleet.core.quantity import HOUR
from fleet.core.resources import Resources
from fleet.model.cluster import Workload
from fleet.model.groups import Group, Machine
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod, PodTemplate, Surge
from fleet.plan import NodeMarks
from simulator.estate import Estate
from simulator.rules import Budget, Tally

STARVED = 900.0
"""A replica that is scaled in after waiting this long counts as unrun, not merely as late."""


class Rule(Protocol):
    def allows(self, node: "SimNode") -> bool: ...


class Family:
    """Pods of one template: a ReplicaSet, or all the jobs of one size."""

    def __init__(self, name: str, template: PodTemplate, groups: frozenset[str], startup: float) -> None:
        self.name = name
        self.template = template
        self.groups = groups
        """The groups whose labels and taints it accepts."""
        self.cpu, self.memory, self.gpu = template.requests[:3]
        self.placeholder = template.placeholder
        self.job = not (name or self.placeholder)
        """Each of its pods runs until it is done."""
        self.pods: dict[SimPod, None] = {}
        self.zones: Counter[str] = Counter()
        self.hosts: dict[SimNode, int] = {}
        self.startup = 0.0 if self.job or self.placeholder else startup
        self.detached = self.ready = 0
        self.down_since = math.inf
        """When an eviction took its last Ready pod."""
        self.stop = 0.0
        self.rules: list[Rule] = []
        self.tallies: list[Tally] = []
        """Those that count its pods."""
        self.spreads: list[tuple[Tally, int]] = []
        """The spreads that it prefers, each with its skew."""
        self.affinities: list[tuple[Tally, int]] = []
        """The pods that it would rather be near (+1) or away from (-1)."""
        self.budgets: list[Budget] = []
        self.on_ready: Callable[[], None] | None = None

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

    def __init__(self, name: str, group: Group, machine: Machine, ordered: float, room: Resources) -> None:
        self.name = name
        self.group = group
        self.group_id = group.id
        self.machine = machine
        self.ordered = ordered
        self.ready_at = math.inf
        self.room = room
        self.cpu, self.memory, self.gpu, self.slots = room[:4]
        self.pods: dict[SimPod, None] = {}
        self.stopping: dict[Pod, float] = {}
        """Deleted pods that still hold their room, with when each will have gone."""
        self.draining = False
        self.candidate = False
        """Carries the autoscaler's soft deletion-candidate taint."""
        self.marks = NodeMarks()
        self.held = self.closed = False
        self.soft_taints = 0
        self.excused = 0.0
        """Seconds that are not billed, since it only waited for a pass that a cluster would have had."""
        self.view: NodeInfo | None = None

    def fits(self, family: Family) -> bool:
        return (
            family.cpu <= self.cpu
            and family.memory <= self.memory
            and family.gpu <= self.gpu
            and self.slots > 0
            and self.group_id in family.groups
            and not self.closed
            and (not family.rules or all(rule.allows(self) for rule in family.rules))
        )

    def has_room(self, family: Family) -> bool:
        return Resources(self.cpu, self.memory, self.gpu, self.slots).holds(family.template.requests)

    def take(self, family: Family, count: int = 1) -> None:
        self.hold(family, count)
        for tally in family.tallies:
            tally.add(self, count)

    def hold(self, family: Family, count: int) -> None:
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


class Controller(Protocol):
    def workload(self) -> Workload: ...


class Lease(NamedTuple):
    """The time for which one elastic node was billed."""

    pool: str
    start: float
    end: float
    price: float


class World:
    def __init__(self, estate: Estate, now: float, seed: int = 0, span: float = math.inf) -> None:
        self.estate = estate
        self.now, self.span = now, span
        self.random = random.Random(seed)
        self.events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._serial = itertools.count(1)

        self.groups = {group.id: group for group in estate.groups}
        self.members: dict[str, list[SimNode]] = {group.id: [] for group in estate.groups}
        self.booting: list[SimNode] = []
        self.open: list[SimNode] = []
        """Nodes that are Ready and not being removed."""
        self.draining: list[SimNode] = []
        self.families: list[Family] = []
        self.placeholders: list[Family] = []
        self.pending: dict[SimPod, None] = {}
        self.budgets: list[Budget] = []
        self.deployments: list[Controller] = []
        self.recorded = False
        """Its pods are a history's, so they have zones to mind, and may keep a node from being drained."""

        # What has happened lately, so that each actor looks only when it might find something new.
        self.untried: list[SimPod] = []
        self.opened: list[SimNode] = []
        self.changed = True
        self.loosened = True
        """Room has appeared, or a restraint has gone, since the autoscaler last looked for spare nodes."""
        self.resizes = 0
        self.requested = 0
        """The millicores of the pods that have a node."""

        self.leases: list[Lease] = []
        self.waits: list[float] = []
        self.jobs = self.evictions = self.surges = self.preemptions = self.unrun = 0
        self.downtime = self.excused_cost = 0.0

    def at(self, time: float, action: Callable[[], None]) -> None:
        heapq.heappush(self.events, (time, next(self._order), action))

    def family(self, name: str, template: PodTemplate, startup: float | None = None) -> Family:
        startup = self.estate.timing.startup if startup is None else startup
        family = Family(name, template, self.estate.groups_for(template), startup)
        (self.placeholders if family.placeholder else self.families).append(family)
        return family

    def create(self, family: Family, duration: float = math.inf) -> SimPod:
        pod = SimPod(family, duration)
        family.pods[pod] = None
        self.jobs += family.job
        self._enqueue(pod)
        return pod

    def bind(self, pod: SimPod, node: SimNode, running: bool = False) -> None:
        del self.pending[pod]
        pod.waited += self.now - pod.created
        pod.node, pod.scheduled = node, self.now
        pod.view = node.view = None
        node.pods[pod] = None
        node.take(pod.family)
        self.requested += pod.family.cpu
        pod.family.zones[node.group.zone] += 1
        pod.family.hosts[node] = pod.family.hosts.get(node, 0) + 1
        self.changed = True
        if pod.family.tallies and self.pending:
            self.opened.append(node)  # A spread or an affinity may now be met elsewhere.
        serial = pod.serial
        if pod.family.job:
            self.at(self.now + pod.duration, lambda: self.delete(pod) if pod.serial == serial else None)
        if running:
            # Its true age is unknown, and a day is past every rule on young pods.
            pod.created = pod.scheduled = max(node.ready_at, self.now - 24 * HOUR) - pod.family.startup
        if pod.family.startup and not running:
            self.at(self.now + pod.family.startup, lambda: self._ready(pod) if pod.serial == serial else None)
        else:
            self._ready(pod)

    def evict(self, pod: SimPod, grace: float = math.inf) -> None:
        family = pod.family
        self.evictions += not family.placeholder
        if pod.ready and family.ready == 1 and not (family.job or family.placeholder):
            family.down_since = self.now
        self._linger(pod, grace)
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
            self._linger(pod, math.inf)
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
            name = f"{group.pool}-{next(self._serial)}"
            node = SimNode(name, group, group.machine, self.now, self.estate.room(group))
            self.members[group.id].append(node)
            self.booting.append(node)
            if running:
                self._register(node)
            else:
                self.at(self.now + self.estate.boot(group.pool), partial(self._register, node))
        self.resizes += 1
        self.changed = True

    def top_up(self, pool: str, least: int) -> None:
        """Start a pool at its minimum."""
        homes = [group for group in self.groups.values() if group.pool == pool]
        missing = least - sum(len(self.members[group.id]) for group in homes)
        for index, group in enumerate(homes):
            self.buy(group, len(range(index, missing, len(homes))), running=True)

    def change(self, group: Group) -> None:
        self.groups[group.id] = group
        self.resizes += 1
        self.changed = True

    def preempt(self, node: SimNode) -> None:
        """Its pods are lost at once, and its MIG makes the VM again."""
        if node not in self.open:
            return
        self.open.remove(node)
        for pod in list(node.pods):
            self._unbind(pod)
            self._enqueue(pod)
            if pod.surge:
                pod.family.detached, pod.surge = pod.family.detached - 1, None
                self.delete(pod)
        self.opened = [each for each in self.opened if each is not node]
        node.mark(NodeMarks())
        node.ready_at, node.candidate = math.inf, False
        self.booting.append(node)
        self.at(self.now + self.estate.boot(node.group.pool), partial(self._register, node))
        self.preemptions += 1
        self.changed = self.loosened = True

    def cordon(self, node: SimNode) -> None:
        self.open.remove(node)
        self.draining.append(node)
        node.draining, node.view = True, None
        self.changed = True

    def uncordon(self, node: SimNode) -> None:
        self.draining.remove(node)
        self.open.append(node)
        self.opened.append(node)
        node.draining, node.view = False, None
        self.changed = self.loosened = True

    def release(self, node: SimNode) -> None:
        self.draining.remove(node)
        self.members[node.group_id].remove(node)
        self.leases.append(self._lease(node, self.now + self.estate.timing.shutdown - node.excused))
        self.excused_cost += node.excused * node.machine.price / HOUR
        self.resizes += 1
        self.changed = self.loosened = True

    def bill(self) -> list[Lease]:
        """Every lease so far, with the running ones cut off at this moment."""
        running = (node for nodes in self.members.values() for node in nodes if node.group.elastic)
        return self.leases + [self._lease(node, self.now) for node in running]

    def _lease(self, node: SimNode, end: float) -> Lease:
        return Lease(node.group.pool, node.ordered, end, node.machine.price)

    def _register(self, node: SimNode) -> None:
        node.ready_at, node.view = self.now, None
        if node.machine.spot and (life := self.estate.spot_life) < math.inf:
            self.at(self.now + self.random.expovariate(1 / life), partial(self.preempt, node))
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
            self.loosened |= bool(pod.family.budgets)
            if pod.family.on_ready:
                pod.family.on_ready()

    def _linger(self, pod: SimPod, grace: float) -> None:
        node, family = pod.node, pod.family
        if not (node and (takes := min(family.stop, grace))):
            return
        deadline = self.now + min(grace, max(takes, family.template.grace_period))
        name, times = str(pod.serial), (pod.created, pod.scheduled)
        left = Pod(f"pod-{name}", family.template, name, node.name, *times, False, True, deadline=deadline)
        node.stopping[left] = self.now + takes
        node.hold(family, 1)

        def gone() -> None:
            del node.stopping[left]
            node.hold(family, -1)
            node.view = None
            if node.ready_at <= self.now:
                self.opened.append(node)
            self.changed = self.loosened = True

        self.at(self.now + takes, gone)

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
        self.requested -= pod.family.cpu
        pod.family.zones[node.group.zone] -= 1
        if beside := pod.family.hosts.pop(node) - 1:
            pod.family.hosts[node] = beside
        pod.family.ready -= pod.ready
        pod.ready, pod.node, node.view = False, None, None
        self.opened.append(node)
        self.changed = self.loosened = True
