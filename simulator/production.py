"""The `spillway` policy: the production decisions, fed and obeyed as the servers and controllers would."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from msgspec.structs import replace as amend

from fleet import planner
from fleet.config import Config
from fleet.core import marks
from fleet.core.constraints import HOST_LABEL, Taint, Toleration, selector
from fleet.model import ca_flags
from fleet.model.cluster import Budget, Cluster, Workload
from fleet.model.groups import Group
from fleet.model.nodes import Node, NodeInfo
from fleet.model.pods import Owner, Pod, PodTemplate
from fleet.model.reasons import Reason
from fleet.model.snapshot import Snapshot
from fleet.plan import Action, Plan, ProviderPolicy
from fleet.scale_up import bounds
from fleet.scale_up.choice import Offer, choose
from fleet.state import State
from simulator import flags, scheduler, workloads
from simulator.estate import POOL_LABEL
from simulator.pace import EVERY_CHANGE, Pace, Pacer
from simulator.policy import Option
from simulator.world import Family, SimNode, SimPod, World

DRAINING = Taint(marks.DRAINING_TAINT, "", "NoSchedule")
CANDIDATE = Taint(marks.CANDIDATE_TAINT, "", "PreferNoSchedule")

RESTS_AFTER = 1800.0
_SETTLED = (Reason.FIXED, Reason.UNMANAGED, Reason.NEEDED, Reason.JOB, Reason.MINIMUM, Reason.NO_SAVING)

Observer = Callable[[Snapshot, Plan], None]


@dataclass(frozen=True)
class Spillway:
    config: Config
    observer: Observer | None = None
    """Is shown every planning pass."""
    pace: Pace = EVERY_CHANGE

    @property
    def flags(self) -> flags.Flags:
        return flags.parse(ca_flags.behaviour_flags(self.config))

    @property
    def scorer(self) -> scheduler.Scorer:
        return scheduler.stock

    @property
    def setting(self) -> str:
        return "the flags of `spillway flags`, stock scheduler"

    def start(self, world: World, rouse: Callable[[], None]) -> "Installation":
        return Installation(world, self, rouse)


class Installation:
    def __init__(self, world: World, policy: Spillway, rouse: Callable[[], None]) -> None:
        self.world = world
        self.config = policy.config
        self.observer = policy.observer
        self.rouse = rouse
        self.state = State(sparse_effort=policy.pace.effort)
        self.view = View(world)
        self.provider_policy = ProviderPolicy()
        self.pace, self.changed_at = policy.pace, world.now
        self.plan_at, self.pacer = math.inf, Pacer(policy.pace, world)
        self.reserves: dict[PodTemplate, Family] = {}
        self._sizes: dict[str, tuple[int, int]] = {}
        self._sized_at = -1
        for pool in self.config.pools:
            world.top_up(pool.name, pool.min)

    def sizes(self) -> Mapping[str, tuple[int, int]]:
        if self._sized_at != self.world.resizes:
            groups = self.view.groups()
            limits = bounds.bounds(self.config, groups, self._fresh_policy(), self.world.now)
            self._sizes = {group.id: limits[group.id][:2] for group in groups if group.elastic}
            self._sized_at = self.world.resizes
        return self._sizes

    def keeps(self, node: SimNode) -> bool:
        info, provider_policy = self.view.info(node), self._fresh_policy()
        residents = (pod.uid for pod in info.pods)
        return bounds.must_keep(
            self.config, provider_policy, node.name, info.node.annotations, residents, self.world.now
        )

    def choose(self, options: Sequence[Option]) -> Option | None:
        offers = [
            Offer(
                each.group.id,
                each.nodes,
                {str(pod.serial): pod.family.template.requests for pod in each.pods},
            )
            for each in options
        ]
        chosen = choose(offers, self.config, self.view.groups(), self._fresh_policy()).group
        return next((option for option in options if option.group.id == chosen), None)

    def notice(self) -> None:
        self.changed_at = self.world.now
        self._plan_by(self.world.now + self.world.estate.timing.planning)

    def _fresh_policy(self) -> ProviderPolicy:
        """On a quiet cluster the controllers keep the provider's policy current without planning again."""
        if self.provider_policy.at != self.world.now:
            self.provider_policy = replace(self.provider_policy, at=self.world.now)
        return self.provider_policy

    def _plan_by(self, time: float) -> None:
        time = max(time, self.pacer.free_at)
        if time < self.plan_at:
            self.plan_at = time
            self.world.at(time, self._plan)

    def _plan(self) -> None:
        world = self.world
        if world.now != self.plan_at:
            return
        self.plan_at = math.inf
        snapshot = Snapshot(self.config, self.view.groups(), self.view.cluster(), world.now)
        plan, self.state = planner.plan(snapshot, self.state)
        if self.observer:
            self.observer(snapshot, plan)
        self.pacer.planned(plan)
        # A cap suits only the pods that were pending, and would hold up others until the next pass.
        self._set_policy(replace(plan.policy, caps={}, in_step=False) if self.pace.interval else plan.policy)
        self._mark(plan)
        surges = [(self.view.find(pod), action) for pod, action in plan.surges]
        for pod, cost in plan.costs:
            if not pod.terminating:
                self.view.set_cost(pod, cost)
        for found, action in surges:
            if found.node and action is Action.DETACH:
                workloads.detach(world, found)
                if self.pace.interval:
                    world.at(world.now + found.family.startup + 1, partial(self._finish, found.family))
            elif found.node:
                workloads.restore(world, found, action is Action.FINISH)
        self._reserve(plan)
        self._plan_by(max(plan.wake_at, world.now + max(world.estate.timing.planning, self._rest(plan))))

    def _rest(self, plan: Plan) -> float:
        """The planner samples even a still cluster every few minutes. While no timer runs, fewer will do."""
        still = self.world.now - self.changed_at
        if not self.pace.rests or still < RESTS_AFTER or self.world.pending or self.state.offered:
            return 0.0
        if any(each.code not in _SETTLED for each in plan.nodes.values()):
            return 0.0
        config = self.config
        if (
            config.headroom
            or config.freezes
            or any(p.freezes or p.schedules or p.max_age for p in config.pools)
        ):
            return 0.0
        return still / 4

    def _finish(self, family: Family) -> None:
        """End a surge as the pass would that is left out. One that has gone wrong waits for the next."""
        if family.ready == len(family.pods):
            self.state.detached |= {family.template.workload}
            for pod in [pod for pod in family.pods if pod.surge]:
                workloads.restore(self.world, pod, to_go=True)

    def _set_policy(self, provider_policy: ProviderPolicy) -> None:
        before = self._sizes, self.provider_policy.vetted
        self.provider_policy, self._sized_at = provider_policy, -1
        if (self.sizes(), provider_policy.vetted) != before:
            self.rouse()

    def _mark(self, plan: Plan) -> None:
        for node in (*self.world.open, *self.world.draining):
            if (wanted := plan.nodes[node.name].marks) != node.marks:
                if wanted.state != node.marks.state:
                    self.rouse()
                if node.closed and marks.CLOSED not in wanted.taints:
                    self.world.opened.append(node)
                    self.world.changed = True
                node.mark(wanted)
                self.notice()

    def _reserve(self, plan: Plan) -> None:
        counts = {reserve.template: reserve.count for reserve in plan.reserves}
        for reserve in plan.reserves:
            if reserve.template not in self.reserves:
                self.reserves[reserve.template] = self.world.family("", reserve.template)
        for template, family in self.reserves.items():
            workloads.scale(self.world, family, counts.get(template, 0))


class View:
    """The world as the controllers' watch shows it. What has not changed is the same object as before."""

    def __init__(self, world: World) -> None:
        self.world = world
        self._groups = {group.id: group for group in world.estate.groups}
        self._grouped_at = -1
        self._listed: tuple[Group, ...] = ()
        self._daemon_sets = {pool: self._daemon_set(pool) for pool in world.estate.daemons}
        self._nodes: dict[str, SimNode] = {}
        self._faces: dict[str, tuple[object, Node]] = {}

    def groups(self) -> tuple[Group, ...]:
        if self._grouped_at != self.world.resizes:
            for name, group in self._groups.items():
                nodes, machine = self.world.members[name], self.world.groups[name].machine
                members = frozenset([node.name for node in nodes])
                if members != group.members or machine is not group.machine:
                    older = {node.name: node.machine for node in nodes if node.machine is not machine}
                    self._groups[name] = replace(
                        group, machine=machine, target=len(members), members=members, machines=older
                    )
            self._grouped_at, self._listed = self.world.resizes, tuple(self._groups.values())
        return self._listed

    def cluster(self) -> Cluster:
        world = self.world
        self._nodes = {node.name: node for node in (*world.open, *world.draining)}
        return Cluster(
            {name: node.view or self.info(node) for name, node in self._nodes.items()},
            tuple([pod.view or _pod(pod) for pod in world.pending]),
            tuple([Budget(*each.names, each.allowed) for each in world.budgets if each.exists]),
            tuple(self._daemon_sets.values()),
            tuple([each.workload() for each in world.deployments]),
            autoscalers=frozenset({world.estate.autoscaler}),
        )

    def info(self, node: SimNode) -> NodeInfo:
        if node.view is None:
            state = (node.marks, node.draining, node.candidate, node.ready_at)
            known = self._faces.get(node.name)
            if known is None or known[0] != state:
                known = self._faces[node.name] = (state, _node(node))
            pods = [*[pod.view or _pod(pod) for pod in node.pods], *node.stopping]
            if daemons := self._daemon_sets.get(node.group.pool):
                pods.append(
                    Pod(node.name, daemons.template, node.name, node.name, node.ready_at, node.ready_at)
                )
            node.view = NodeInfo(known[1], tuple(pods))
        return node.view

    def find(self, seen: Pod) -> SimPod:
        node = self._nodes.get(seen.node)
        return next(pod for pod in (node.pods if node else self.world.pending) if pod.view is seen)

    def set_cost(self, seen: Pod, cost: int | None) -> None:
        pod = self.find(seen)
        pod.cost, pod.view = cost, amend(seen, cost=cost)
        if pod.node:
            pod.node.view = None

    def _daemon_set(self, pool: str) -> Workload:
        """One stands for all that run in a pool."""
        template = PodTemplate(
            self.world.estate.daemons[pool],
            owner=Owner("DaemonSet", pool),
            node_terms=(selector({POOL_LABEL: pool}),),
            tolerations=(Toleration(operator="Exists"),),
        )
        return Workload(template.namespace, pool, template)


def _pod(pod: SimPod) -> Pod:
    uid, node = str(pod.serial), pod.node
    pod.view = Pod(
        f"pod-{uid}",
        pod.family.template,
        uid,
        node.name if node else "",
        pod.created,
        pod.scheduled if node else 0.0,
        ready=pod.ready,
        unschedulable=node is None,
        cost=pod.cost,
        ready_since=pod.scheduled + pod.family.startup if pod.ready else 0.0,
        surge=pod.surge,
    )
    return pod.view


def _node(node: SimNode) -> Node:
    machine, state = node.machine, node.marks.state
    annotations = dict(node.marks.annotations)
    if state:
        annotations[marks.STATE] = state
    return Node(
        node.name,
        machine.allocatable,
        machine.capacity,
        provider_id=node.name,
        labels={**machine.labels, HOST_LABEL: node.name},
        annotations=annotations,
        taints=machine.taints
        + node.marks.taints
        + (DRAINING,) * node.draining
        + (CANDIDATE,) * node.candidate,
        created=node.ready_at,
        ready_changed=node.ready_at,
    )
