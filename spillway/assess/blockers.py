"""What keeps the nodes that stay, and the same cluster with all of that remedied."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import msgspec

from fleet.core import marks
from fleet.disruption.availability import Availability, is_underused
from fleet.disruption.blockers import Blockers
from fleet.disruption.surge import obstacle
from fleet.disruption.surging import Surges
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.pods import Owner, Pod, PodTemplate
from fleet.model.reasons import Reason
from fleet.model.snapshot import Snapshot
from fleet.plan import Plan
from fleet.scheduling.compatibility import kept_off_spot
from fleet.scheduling.simulation import Simulation
from fleet.state import State
from spillway.assess.at_rest import changed

_ANNOTATE = 'annotate its pods cluster-autoscaler.kubernetes.io/safe-to-evict: "true"'
REMEDIES = {
    Reason.POD_DISRUPTION_BUDGET: "Give each pod one budget, which allows an eviction: add a replica, "
    "mend the pods that are not Ready, or set maxUnavailable: 1.",
    Reason.SAFE_TO_EVICT: "Remove the annotation, or run it on a fixed pool.",
    Reason.BARE_POD: f"Run it under a Deployment, or {_ANNOTATE}.",
    Reason.LOCAL_STORAGE: f"If that data may be lost, {_ANNOTATE}.",
    Reason.JOB: "Wait for it to end, or set features.interrupt_jobs.",
    Reason.KUBE_SYSTEM: "Give it a PodDisruptionBudget.",
    Reason.LANDS_BACK: "Have it tolerate taints by key.",
    Reason.AVAILABILITY: "Run it as a Deployment that may surge, or as several replicas, one to a node.",
    Reason.GRACE_PERIOD: "Shorten its grace period, or raise --max-graceful-termination-sec.",
    Reason.SCALE_DOWN_DISABLED: "Remove the node's annotation, or the autoscaler's flag.",
    Reason.MINIMUM: "Lower the pool's min, or that of its schedule.",
    Reason.UTILISATION: "Raise the threshold of the pool's utilisation rule.",
    Reason.INCOMPATIBLE: "State the pod's kubernetes.io/arch in a node affinity, or taint the other nodes.",
    Reason.SPOT: "If it can bear preemption, turn features.keep_off_spot off.",
    Reason.IN_USE: "Turn features.bring_home on.",
    Reason.DISRUPTION_BUDGET: "Raise the pool's disruption_budget.",
    Reason.GROUP_PROBLEM: "Run `spillway doctor`, which says how to mend the MIG.",
    Reason.AUTOSCALER: "Turn features.hold_and_release on.",
}
_OF_THE_POOL = {Reason.MINIMUM, Reason.UTILISATION, Reason.IN_USE, Reason.GROUP_PROBLEM, Reason.AUTOSCALER}
_OF_THE_POOL |= {Reason.SCALE_DOWN_DISABLED}


class Cause(NamedTuple):
    code: Reason
    subject: str
    """What has to be changed: a workload, a budget, a pod, a pool or a node."""
    special_remedy: str = ""

    @property
    def remedy(self) -> str:
        return self.special_remedy or REMEDIES[self.code]


def causes(snapshot: Snapshot, plan: Plan) -> dict[str, dict[Cause, str]]:
    """By elastic node, all that stands in its way, each in a sentence. A decision names only the first."""
    pods = {pod.template: pod for info in snapshot.elastic for pod in info.evictees}
    singly = copy.copy(snapshot)
    singly.elastic = [snapshot.nodes[pod.node].but(name=pod.uid, evictees=(pod,)) for pod in pods.values()]
    lasting, blockers = Blockers(singly).lasting, Blockers(snapshot)
    surges = Surges(Simulation(snapshot, plan.policy.valuation.next_nodes), blockers, State(snapshot.now))
    availability = Availability(snapshot, surges.workloads)
    sells_spot = any(
        group.can_grow and group.machine and group.machine.spot for group in snapshot.given_groups
    )

    def of(info: NodeInfo) -> Iterator[tuple[Cause, str]]:
        for template, pod in {pod.template: pod for pod in info.evictees}.items():
            if why := lasting.get(pods[template].uid):
                yield Cause(why.code, _name(pod)), why.text
            if (why := blockers.passing([pod])) and template.workload not in surges.workloads(info):
                hint = obstacle(snapshot, pod) if template.workload.startswith("Deployment ") else ""
                text = f"{why.text}, and pod {pod.key} cannot surge: {hint}" if hint else why.text
                yield Cause(why.code, " ".join(why.text.split()[:2])), text
            if sells_spot and (what := kept_off_spot(snapshot, pod)):
                yield Cause(Reason.SPOT, _name(pod)), f"pod {pod.key} is {what}, and is kept off Spot"
        _, code, text = plan.nodes.get(info.name, (None, Reason.UNPLANNED, ""))
        frozen = code is Reason.DISRUPTION_BUDGET and not pool_of(info).pace.disruption_budget.value
        if code in _OF_THE_POOL or frozen:
            yield Cause(code, f"pool {pool_of(info).name}"), text
        elif code is Reason.SPOT and "limits.spot" in text:
            yield Cause(code, "limits.spot", "Raise it."), text
        elif code is Reason.INCOMPATIBLE:
            yield Cause(code, _named(text, info)), text
        blocked = info.name in blockers.lasting
        # Stock's rule lets such a node be drained in the end, though no successor is bought for it.
        if not (blocked or (is_underused(info) and code is not Reason.NEEDED)) and (
            why := availability.lasting(info)
        ):
            yield Cause(why.code, _named(why.text, info)), why.text
        elif snapshot.absent and not blocked and (why := availability.passing(info) or surges.passing(info)):
            yield Cause(why.code, _named(why.text, info), "Mend its pods that are not Ready."), why.text

    return {info.name: dict(of(info)) for info in snapshot.elastic}


def _name(pod: Pod) -> str:
    return pod.template.workload or f"Pod {pod.key}"


def _named(text: str, info: NodeInfo) -> str:
    """The workload that a sentence is about."""
    named = (pod for pod in info.movable if f"pod {pod.key} " in text or f"{_name(pod)} " in f"{text} ")
    return next(map(_name, named), f"node {info.name}")


def remedied(snapshot: Snapshot) -> Snapshot:
    """With every pod free to move, and with no budget, minimum or annotation in the way."""

    @cache
    def free(old: PodTemplate) -> PodTemplate:
        if old.per_node or old.expendable:
            return old
        tolerations = tuple(each for each in old.tolerations if each.key or not old.lands_back)
        owner = Owner("ReplicaSet", "")
        new = replace(old, safe_to_evict="true", owner=owner, tolerations=tolerations, grace_period=0.0)
        new.workload = ""  # So it counts against no workload's availability, and may run on Spot.
        return new

    nodes, config = dict(snapshot.cluster.nodes), snapshot.config
    for info in snapshot.elastic:
        annotations = {k: v for k, v in info.node.annotations.items() if k != marks.SCALE_DOWN_DISABLED}
        pods = tuple(msgspec.structs.replace(pod, template=free(pod.template)) for pod in info.pods)
        nodes[info.name] = NodeInfo(msgspec.structs.replace(info.node, annotations=annotations), pods)
    flags = (*(config.autoscaler.flags or ()), "--scale-down-enabled=true")
    config = changed(
        config,
        pools=tuple(changed(pool, min=0, utilisation=None, disruption_budget=None) for pool in config.pools),
        features=changed(config.features, bring_home=True, hold_and_release=True),
        limits=changed(config.limits, spot=None),
        autoscaler=changed(config.autoscaler, flags=flags),
    )
    cluster = replace(snapshot.cluster, nodes=nodes, budgets=(), autoscalers=frozenset())
    return Snapshot(config, [replace(g, problem="") for g in snapshot.given_groups], cluster, snapshot.now)
