"""What keeps the nodes that stay, and the same cluster with all of that remedied."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec

from fleet.core import marks
from fleet.disruption.availability import Availability
from fleet.disruption.blockers import Blockers
from fleet.disruption.surge import obstacle
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.pods import Owner, Pod, PodTemplate
from fleet.model.reasons import Reason, Why
from fleet.model.snapshot import Snapshot
from fleet.plan import Plan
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
    Reason.AVAILABILITY: "Add replicas on other nodes, or run it as a Deployment that may surge.",
    Reason.GRACE_PERIOD: "Shorten its grace period, or raise --max-graceful-termination-sec.",
    Reason.SCALE_DOWN_DISABLED: "Remove the node's annotation, or the autoscaler's flag.",
    Reason.MINIMUM: "Lower the pool's min, or that of its schedule.",
    Reason.UTILISATION: "Raise the threshold of the pool's utilisation rule.",
    Reason.INCOMPATIBLE: "State the pod's kubernetes.io/arch in a node affinity, or taint the other nodes.",
    Reason.SPOT: "Taint the Spot pools or, if it can bear preemption, relax keep_off_spot or limits.spot.",
    Reason.IN_USE: "Turn features.bring_home on.",
    Reason.DISRUPTION_BUDGET: "Raise the pool's disruption_budget.",
    Reason.GROUP_PROBLEM: "Run `spillway doctor`, which says how to mend the MIG.",
    Reason.AUTOSCALER: "Turn features.hold_and_release on.",
}
_OF_THE_POOL = {Reason.MINIMUM, Reason.UTILISATION, Reason.IN_USE, Reason.GROUP_PROBLEM, Reason.AUTOSCALER}


class Cause(NamedTuple):
    code: Reason
    subject: str
    """What has to be changed: a workload, a budget, a pod, a pool or a node."""


def causes(snapshot: Snapshot, plan: Plan) -> dict[str, dict[Cause, str]]:
    """By elastic node, all that stands in its way, each in a sentence. A decision names only the first."""
    pods = {pod.template: pod for info in snapshot.elastic for pod in info.evictees}
    singly = copy.copy(snapshot)
    singly.elastic = [snapshot.nodes[pod.node].but(name=pod.uid, evictees=(pod,)) for pod in pods.values()]

    def surging(info: NodeInfo) -> set[str]:
        return {pod.template.workload for pod in info.evictees if not obstacle(snapshot, pod)}

    blockers, availability = Blockers(singly), Availability(snapshot, surging)
    by_template = {}
    for (template, pod), alone in zip(pods.items(), singly.elastic, strict=True):
        whys = filter(None, (blockers.lasting.get(pod.uid), blockers.passing(alone.evictees)))
        by_template[template] = {Cause(why.code, _subject(why, [pod])): why.text for why in whys}

    def of(info: NodeInfo) -> Iterator[tuple[Cause, str]]:
        for template in dict.fromkeys([pod.template for pod in info.evictees]):
            yield from by_template[template].items()
        decided = Why(*plan.nodes[info.name][1:]) if info.name in plan.nodes else None
        if (decided and (decided.code in _OF_THE_POOL or not pool_of(info).pace.disruption_budget.value)) or (
            decided and decided.code is Reason.SCALE_DOWN_DISABLED
        ):
            yield Cause(decided.code, f"pool {pool_of(info).name}"), decided.text
        elif decided and decided.code in (Reason.INCOMPATIBLE, Reason.SPOT):
            yield Cause(decided.code, _subject(decided, info.movable)), decided.text
        if (why := availability.lasting(info)) and not any(p.template.owner is None for p in info.evictees):
            yield Cause(why.code, _subject(why, info.movable)), why.text

    return {i.name: {c: text for c, text in of(i) if c.code in REMEDIES} for i in snapshot.elastic}


def _subject(why: Why, pods: tuple[Pod, ...] | list[Pod]) -> str:
    """What the sentence names."""
    words = f"{why.text} ".replace(",", " ")
    if words.startswith("PodDisruptionBudget "):
        return " ".join(words.split()[:2])
    named = (p for p in pods if f"pod {p.key} " in words or f" of {p.template.workload} " in words)
    return next((pod.template.workload or f"Pod {pod.key}" for pod in named), "")


def remedied(snapshot: Snapshot) -> Snapshot:
    """With every pod safe to evict, any drain allowed, and no budget, minimum or annotation in the way."""
    templates: dict[PodTemplate, PodTemplate] = {}

    def freed(pod: Pod) -> Pod:
        old = pod.template
        if old not in templates:
            owner = old.owner or Owner("ReplicaSet", pod.name)
            tolerations = tuple(each for each in old.tolerations if each.key or not old.lands_back)
            new = replace(old, safe_to_evict="true", owner=owner, tolerations=tolerations)
            templates[old] = old if old.per_node or old.expendable else new
        return msgspec.structs.replace(pod, template=templates[old])

    nodes = dict(snapshot.cluster.nodes)
    for info in snapshot.elastic:
        annotations = {k: v for k, v in info.node.annotations.items() if k != marks.SCALE_DOWN_DISABLED}
        node = msgspec.structs.replace(info.node, annotations=annotations)
        nodes[info.name] = NodeInfo(node, tuple(map(freed, info.pods)))
    groups = [
        replace(
            group,
            problem="",
            machine=group.machine and replace(group.machine, drain_threshold=2),
            machines={key: replace(each, drain_threshold=2) for key, each in group.machines.items()},
        )
        for group in snapshot.given_groups
    ]
    config = snapshot.config
    pools = tuple(changed(pool, min=0, utilisation=None, disruption_budget=None) for pool in config.pools)
    features = changed(config.features, bring_home=True, hold_and_release=True, keep_off_spot=False)
    flags = (*(config.autoscaler.flags or ()), "--scale-down-enabled=true")
    config = changed(
        config, pools=pools, features=features, autoscaler=changed(config.autoscaler, flags=flags)
    )
    cluster = replace(snapshot.cluster, nodes=nodes, budgets=(), autoscalers=frozenset())
    return Snapshot(config, groups, cluster, snapshot.now)
