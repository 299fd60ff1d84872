"""Kubernetes' JSON as the slim objects that decisions read. Each reader raises ValueError on an odd one."""

import math
import re
import sys
from collections.abc import Iterator, Mapping
from datetime import datetime

import msgspec

from controllers import wire
from controllers.pod_templates import label_selector, template_of
from fleet.core import marks
from fleet.core.constraints import Taint
from fleet.core.resources import Resources, amounts, split
from fleet.model import autoscaler
from fleet.model.autoscaler import Command
from fleet.model.cluster import Budget, Workload
from fleet.model.nodes import Node
from fleet.model.pods import REVISION, Owner, Pod, PodTemplate, Surge

Json = bytes | msgspec.Raw

_PROVISIONS = frozenset(
    {
        "cluster-autoscaler.kubernetes.io/pod-scale-up-delay",
        "cluster-autoscaler.kubernetes.io/consume-provisioning-request",
        "autoscaling.x-k8s.io/consume-provisioning-request",
    }
)
_EXTERNAL = re.compile(b"externalgrpc")
_ABSENT = wire.Condition()
_pods = msgspec.json.Decoder(wire.Pod)


def read_pod(data: Json) -> Pod:
    pod = _pods.decode(data)
    meta = pod.metadata
    if surge := our_surge(meta.annotations):
        meta = msgspec.structs.replace(meta, labels=meta.labels | {REVISION: surge.revision})
        pod = msgspec.structs.replace(pod, metadata=meta)
    reference = _controller(meta)
    owner = Owner(reference.kind, reference.name) if reference else None
    conditions = {each.type: each for each in pod.status.conditions}
    placed, ready = conditions.get("PodScheduled", _ABSENT), conditions.get("Ready", _ABSENT)
    node = sys.intern(pod.spec.node_name)
    created = _seconds(meta.creation_timestamp)
    cost = our_cost(meta.annotations)
    return Pod(
        meta.name,
        template_of(pod, meta.namespace, owner),
        uid=meta.uid,
        node=node,
        created=created,
        scheduled=(_seconds(placed.last_transition_time) or created) if node else 0.0,
        ready=ready.status == "True",
        terminating=meta.deletion_timestamp is not None,
        unschedulable=not node and placed.reason == "Unschedulable",
        cost=cost,
        foreign_cost=cost is None and marks.DELETION_COST in meta.annotations,
        version=meta.resource_version,
        provided_for=not node
        and (bool(pod.status.nominated_node_name) or not _PROVISIONS.isdisjoint(meta.annotations)),
        nominated="" if node else pod.status.nominated_node_name,
        gated=bool(pod.spec.scheduling_gates),
        deadline=_seconds(meta.deletion_timestamp),
        claims=tuple(
            f"{meta.namespace}/{source.claim_name or f'{meta.name}-{each.name}'}"
            for each in pod.spec.volumes
            if (source := each.persistent_volume_claim or each.ephemeral)
        ),
        autoscaler=_autoscaler(data) if _EXTERNAL.search(data) else None,
        ready_since=_seconds(ready.last_transition_time) if ready.status == "True" else 0.0,
        owner_uid=sys.intern(reference.uid) if reference else "",
        surge=surge,
    )


def _controller(meta: wire.Metadata) -> wire.OwnerReference | None:
    """A pod that we have detached counts as its ReplicaSet's, which is about to adopt it again."""
    references = meta.owner_references
    former = (each for each in references if each.kind == "ReplicaSet" and REVISION in meta.labels)
    return next((each for each in references if each.controller), None) or next(former, None)


def our_surge(annotations: Mapping[str, str]) -> Surge | None:
    text = annotations.get(marks.SURGE)
    try:
        return msgspec.json.decode(text, type=Surge) if text else None
    except msgspec.DecodeError:
        return None


def autoscalers_in(pod: wire.Launch) -> Iterator[Command]:
    commands = (autoscaler.command_of(each.image, each.command + each.args) for each in pod.spec.containers)
    return filter(None, commands)


def _autoscaler(data: Json) -> Command | None:
    commands = autoscalers_in(msgspec.json.decode(data, type=wire.Launch))
    return next((each for each in commands if any("externalgrpc" in word for word in each.words or ())), None)


def unreadable_pod(outline: wire.Outline) -> Pod:
    """Stands in for a pod that cannot be read, so that its node is never taken for empty."""
    meta = outline.metadata
    template = PodTemplate(Resources(pods=1), meta.namespace, safe_to_evict="false")
    node = str(outline.spec.node_name or "")
    return Pod(meta.name, template, meta.uid, node, foreign_cost=True, version=meta.resource_version)


def our_cost(annotations: Mapping[str, str]) -> int | None:
    text = annotations.get(marks.DELETION_COST)
    if text is None or text != annotations.get(marks.OUR_DELETION_COST):
        return None
    return int(text)


def read_node(data: Json) -> Node:
    node = msgspec.json.decode(data, type=wire.Node)
    meta, status = node.metadata, node.status
    ready = next((each for each in status.conditions if each.type == "Ready"), _ABSENT)
    allocatable, extended = split(amounts(status.allocatable))
    return Node(
        sys.intern(meta.name),
        allocatable,
        capacity=split(amounts(status.capacity))[0],
        provider_id=node.spec.provider_id,
        labels=meta.labels,
        annotations=meta.annotations,
        taints=tuple(Taint(each.key, each.value, each.effect) for each in node.spec.taints),
        extended=extended,
        addresses=tuple(each.address for each in status.addresses),
        created=_seconds(meta.creation_timestamp),
        ready=ready.status == "True",
        ready_changed=_seconds(ready.last_transition_time or meta.creation_timestamp),
        cordoned=node.spec.unschedulable,
        version=meta.resource_version,
    )


def read_budget(data: Json) -> Budget:
    budget = msgspec.json.decode(data, type=wire.Budget)
    meta = budget.metadata
    selector = label_selector(budget.spec.selector)
    return Budget(meta.namespace, meta.name, selector, budget.status.disruptions_allowed)


def read_workload(kind: str, data: Json) -> Workload:
    workload = msgspec.json.decode(data, type=wire.Workload)
    meta, spec, status = workload.metadata, workload.spec, workload.status
    template = template_of(spec.template, meta.namespace, Owner(kind, meta.name))
    replicas = status.desired_number_scheduled if spec.replicas is None else spec.replicas
    stalled = spec.paused or any(c.type == "Progressing" and c.status == "False" for c in status.conditions)
    rolling = status.updated_replicas < status.replicas and not stalled
    stated = [each.resources.limits | each.resources.requests for each in spec.template.spec.containers]
    unstated = Resources(*(sum(name not in each for each in stated) for name in ("cpu", "memory")))
    surge = spec.strategy.rolling_update.max_surge if spec.strategy.type == "RollingUpdate" else 0
    if isinstance(surge, str):
        surge = math.ceil(int(surge.removesuffix("%")) * replicas / 100)
    pace = surge, spec.min_ready_seconds, spec.progress_deadline_seconds
    return Workload(meta.namespace, meta.name, template, replicas, rolling, unstated, *pace)


def read_limit_range(data: Json) -> tuple[str, Resources]:
    """Its namespace, and the requests that it gives a container with none."""
    found = msgspec.json.decode(data, type=wire.LimitRange)
    defaults = (each.default_request for each in found.spec.limits if each.type == "Container")
    return found.metadata.namespace, split(amounts(next(defaults, {})))[0]


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0.0
