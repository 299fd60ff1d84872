"""Headroom: how many placeholder pods of which template should keep room free.

Every amount is worked out from real pods alone, so headroom cannot feed on itself.
"""

import math
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from fleet import tuning
from fleet.capacity import schedules
from fleet.config.capacity import Headroom
from fleet.core import marks, quantity
from fleet.core.constraints import HOST_LABEL, PodTerm, Selector, Toleration, matches, selector
from fleet.core.resources import GPU, Resources, total
from fleet.model.cluster import Workload
from fleet.model.growth import Growth
from fleet.model.limits import Allowance
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Owner, Pod, PodTemplate
from fleet.model.reasons import Notice
from fleet.model.snapshot import Snapshot
from fleet.scheduling import filters
from fleet.scheduling.allocatable import NextNodes
from fleet.state import State

NAMESPACE = "spillway-headroom"
"""Placeholders live apart, where no Service, disruption budget or quota of a user's can match them."""


class Reserve(NamedTuple):
    """Room to keep free, as `count` placeholder pods."""

    name: str
    template: PodTemplate
    count: int  # type: ignore[assignment]
    reason: str


def reserves(
    snapshot: Snapshot, state: State, next_nodes: NextNodes
) -> tuple[tuple[Reserve, ...], list[Notice]]:
    found, notices = [], []
    for entry in snapshot.config.headroom:
        workload = snapshot.deployments.get(f"Deployment {entry.deployment}")
        if entry.deployment and not workload:
            problem = f"there is no Deployment {entry.deployment}"
            notices.append(_notice("HeadroomDeploymentMissing", entry, problem))
            continue
        size = entry.cpu, entry.memory, entry.gpu
        model = workload.template if workload else _stated(*size, selector(entry.selector))
        reserve = _reserve(snapshot, state, next_nodes, entry, placeholder_for(model, entry.name))
        found.append(reserve)
        if reserve.count and not _fits_somewhere(reserve.template, snapshot, next_nodes):
            cause = f"no node or pool can take a pod of {_size(reserve.template)}"
            notices.append(_notice("HeadroomFitsNowhere", entry, cause))
    if found and (pod := _shut_out(snapshot, state, next_nodes)):
        state.gave_way = state.now + tuning.GIVE_WAY_AFTER, pod.key
    # It outlasts the shortage, or the placeholders would race the pod for what they have just freed.
    if found and not state.reached(state.gave_way[0]):
        reason = f"given up for now, as the limits left no room for a node for pod {state.gave_way[1]}"
        notices.append(Notice("HeadroomGaveWay", "limits", f"Headroom is {reason}."))
        found = [each._replace(count=0, reason=reason) for each in found]
    return tuple(found), notices


def _shut_out(snapshot: Snapshot, state: State, next_nodes: NextNodes) -> Pod | None:
    """A real pod that cannot take a placeholder's place, and that the limits keep from getting a node."""
    pods = [pod for pod in snapshot.unschedulable if not pod.template.placeholder]
    if not (pods and snapshot.config.limits.model_fields_set):
        return None
    allowance = Allowance.of(snapshot)
    for pod in {pod.template: pod for pod in sorted(pods, key=lambda pod: -pod.created)}.values():
        groups = [i.group for i in next_nodes.takers(pod.template) if i.group and i.group.can_grow]
        limited = not any(allowance.room(g)[0] for g in groups) and any(map(allowance.is_limited, groups))
        if limited and state.reached(pod.created + tuning.GIVE_WAY_AFTER):
            return pod
    return None


def _reserve(
    snapshot: Snapshot, state: State, next_nodes: NextNodes, entry: Headroom, template: PodTemplate
) -> Reserve:
    workload = snapshot.deployments.get(f"Deployment {entry.deployment}")
    if entry.pods.basis == "growth":
        demand = workload.replicas if workload else _in_pods(_asked(template, snapshot, next_nodes), template)
        unit = entry.deployment or repr((template.requests, template.node_terms))
        growth = state.growth.get(entry.name)
        growth = growth if growth and growth.unit == unit else Growth.starting(unit, demand, state.now)
        growth = state.growth[entry.name] = growth.observe(demand, state.now)
        state.reached(growth.wake_at)
        wanted = math.ceil(growth.room(entry.pods.value) - tuning.NEGLIGIBLE)
        expected = f"{growth.forecast:.1f} more pods expected in a minute"
        reason = f"enough for {entry.pods.value:.0%} of growth, with {expected}"
    else:
        wanted, reason = _wanted(entry, template, workload, snapshot)
    state.reached(schedules.next_edge(entry.schedules, state.now))
    if entry.schedules and not any(schedules.is_open(each, state.now) for each in entry.schedules):
        return Reserve(entry.name, template, 0, "outside its schedule")
    count = min(max(wanted, entry.min), entry.max)
    if count != wanted:
        reason += f", {'raised to its min' if count > wanted else 'cut to its max'}"
    reason = f"room for {count} of {_size(template)}: {reason}"
    if stranded := count and _stranded(template, snapshot):
        reason += f"; {stranded} more stand in for room on nodes that take no pods now"
    return Reserve(entry.name, template, count + stranded, reason)


def _notice(code: str, entry: Headroom, cause: str) -> Notice:
    return Notice(code, entry.name, f"Headroom {entry.name} keeps no room: {cause}.")


@lru_cache(maxsize=1024)
def placeholder_for(model: PodTemplate, name: str) -> PodTemplate:
    """A placeholder that can only be where a pod of the model's template could take its place."""
    labels = {marks.PLACEHOLDER: name}
    # Preemption clears one node, so a placeholder must not repel real pods from a whole zone.
    terms = [t for t in model.pod_terms if t.required and (not t.anti or t.topology_key == HOST_LABEL)]
    if model.host_ports and model.labels:
        terms.append(PodTerm(selector(model.labels), (model.namespace,), HOST_LABEL, True, True))
    if any(term.anti and matches(term.selector, model.labels) for term in terms):
        terms.append(PodTerm(selector(labels), (NAMESPACE,), HOST_LABEL, True, True))
    return PodTemplate(
        model.requests,
        NAMESPACE,
        labels,
        Owner("ReplicaSet", name),
        model.extended,
        model.node_terms,
        tolerations=model.tolerations,
        pod_terms=tuple(terms),
        priority=marks.PLACEHOLDER_PRIORITY,
        safe_to_evict="true",
    )


@lru_cache(maxsize=1024)
def _stated(cpu: int, memory: int, gpu: int, nodes: Selector) -> PodTemplate:
    tolerations = (Toleration(GPU, "Exists", "", "NoSchedule"),) if gpu else ()
    terms = (nodes,) if nodes else ()
    return PodTemplate(Resources(cpu, memory, gpu, 1), node_terms=terms, tolerations=tolerations)


def _wanted(
    entry: Headroom, template: PodTemplate, workload: Workload | None, snapshot: Snapshot
) -> tuple[int, str]:
    basis, value, text = entry.pods
    if basis == "count":
        return int(value), "a fixed number"
    if basis == "share":
        whole = workload.replicas if workload else _in_pods(_running(template, snapshot), template)
        counted = f"{whole} replicas" if workload else f"requests worth {whole:.1f} such pods"
        reason = f"{text} of {counted}"
    else:
        infos = _nodes_for(template, snapshot)
        whole = sum(_in_use(i) * (i.node.capacity.cpu / 1000 if basis == "cores" else 1) for i in infos)
        reason = f"{text}, with {whole:.1f} in use"
    return math.ceil(round(value * whole, 9)), reason


def _nodes_for(template: PodTemplate, snapshot: Snapshot) -> list[NodeInfo]:
    """The nodes whose demand the entry follows. Taints that come and go must not change that."""
    return [i for i in snapshot.nodes.values() if filters.selects(template.node_terms, i.node.labels, i.name)]


def _running(template: PodTemplate, snapshot: Snapshot) -> Resources:
    return total([info.demand for info in _nodes_for(template, snapshot)])


def _asked(template: PodTemplate, snapshot: Snapshot, next_nodes: NextNodes) -> Resources:
    """Running pods, and the pending ones that are on their way to the same nodes."""
    coming = [
        other.requests.times(count)
        for other, count in Counter(
            pod.template for pod in snapshot.pending if not pod.template.placeholder
        ).items()
        if template.node_terms in ((), other.node_terms) and _fits_somewhere(other, snapshot, next_nodes)
    ]
    return _running(template, snapshot).plus(total(coming))


def _in_pods(requests: Resources, template: PodTemplate) -> float:
    """Requests as a number of pods of the template, by its GPUs, else its CPU, else its memory."""
    i = next(i for i in (2, 0, 1) if template.requests[i])
    return requests[i] / template.requests[i]


def _in_use(info: NodeInfo) -> float:
    """An elastic node counts only as far as real pods fill it, so those bought for headroom add none."""
    return share_of(info, info.demand) if info.elastic else 1.0


def share_of(info: NodeInfo, requests: Resources) -> float:
    """The largest share that requests take of the CPU, memory or GPUs that DaemonSets leave."""
    return max((requests[i] / info.room[i] for i in range(3) if info.room[i]), default=0.0)


def _stranded(template: PodTemplate, snapshot: Snapshot) -> int:
    """Placeholders whose room no real pod can take, as their node has since been cordoned or tainted."""
    infos = (i for i in snapshot.nodes.values() if (i.barring or i.node.cordoned) and not i.leaving)
    pods = (pod for info in infos if not filters.allows(info, template) for pod in info.movable)
    placeholders = (pod.template for pod in pods if pod.template.placeholder)
    return sum(template.labels.items() <= each.labels.items() for each in placeholders)


def _fits_somewhere(template: PodTemplate, snapshot: Snapshot, next_nodes: NextNodes) -> bool:
    existing = (filters.fits(info, template, info.room) for info in snapshot.nodes.values())
    return any(next_nodes.takers(template)) or any(existing)


def _size(template: PodTemplate) -> str:
    cpu, memory, gpu, *_ = template.requests
    return f"{quantity.show_cpu(cpu)} CPU / {quantity.show_bytes(memory)}" + (f" / {gpu} GPU" if gpu else "")
