"""Keeps the fixed nodes full through a rollout, so that no fresh pod has to be evicted to refill them.

A Deployment makes a new pod at the instant that it deletes an old one, which then takes some seconds to stop.
The new pod would land on an elastic node meanwhile. So the elastic nodes are closed, and it waits for the old
pod's room. They open at once for any other pod, and for a rollout that needs more than that room. Where
pods differ in priority they are never closed, since a pod that found no node would preempt another.
"""

import math
from collections.abc import Collection, Mapping

from fleet import tuning
from fleet.core import marks
from fleet.core.constraints import SYSTEM_PRIORITY
from fleet.core.resources import total
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod, PodTemplate
from fleet.model.snapshot import Snapshot
from fleet.scheduling import filters
from fleet.scheduling.allocatable import NextNodes
from fleet.state import State


def closed(snapshot: Snapshot, state: State, next_nodes: NextNodes, receiving: Mapping[str, Pod]) -> set[str]:
    """The elastic nodes to close. `receiving` has those whose room is spoken for."""
    before, state.rollouts, features = state.rollouts, frozenset(), snapshot.config.features
    pods: dict[str, list[Pod]] = {workload: [] for workload in snapshot.rollouts | before}
    if not (pods and features.fill_fixed_first and features.scale_in_order) or state.now < state.open_until:
        return set()
    for pod in (*snapshot.pending, *[pod for info in snapshot.nodes.values() for pod in info.pods]):
        if pod.template.workload in pods:
            pods[pod.template.workload].append(pod)
    waiting = {each: template for each in pods if pods[each] and (template := _next(snapshot, pods[each]))}
    if not waiting or _could_preempt(snapshot, waiting.values()):
        return set()
    unplaced = (pod for each in waiting for pod in pods[each] if not pod.node)
    late = any(state.now > pod.created + tuning.ROLLOUT_WAIT for pod in unplaced)
    others = {pod.template for pod in snapshot.pending if pod.template.workload not in waiting}
    shut = [info for info in snapshot.elastic if marks.CLOSED in info.node.taints]
    wanted = any(any(next_nodes.takers(t)) or any(filters.fits(i, t, i.room) for i in shut) for t in others)
    if late or wanted or any(pod.node for pod in receiving.values()):
        state.open_until = state.now + tuning.ROLLOUT_PAUSE * bool(before)
        return set()
    names = {info.name for info in snapshot.elastic if _would_take(snapshot, info, waiting.values())}
    state.rollouts = frozenset(waiting if len(names) <= tuning.ROLLOUT_NODES else ())
    return names if state.rollouts else set()


def _next(snapshot: Snapshot, pods: list[Pod]) -> PodTemplate | None:
    """The template of a rollout's new pods, if they should wait for its old ones to leave the fixed nodes."""
    newest = max(pods, key=lambda pod: (not pod.terminating, pod.created))
    template, now = newest.template, snapshot.now
    new = [pod for pod in pods if pod.template.owner == template.owner and not pod.terminating]
    waiting = [pod for pod in new if not pod.node]
    settled = sum([now > pod.created + tuning.GATHERING for pod in waiting])
    fixed = {info.name: info for info in snapshot.fixed if info.usable and filters.allows(info, template)}
    vacant = sum([filters.copies(info.free, template.requests) for info in fixed.values()])
    # An old pod's room is seen to be vacant a moment before a new pod is seen to take it.
    places = vacant + sum([pod.terminating for pod in pods])
    if now > newest.created + tuning.ROLLOUT_STALLED or settled > places:
        return None
    earlier = (pod for pod in pods if pod.template.owner != template.owner and pod.node in fixed)
    old = [pod for pod in earlier if pod.terminating or not waiting]
    deployment = snapshot.deployments.get(template.workload)
    to_place = (deployment.replicas if deployment else 0) - (len(new) - len(waiting))
    if to_place <= vacant:
        return None
    held = {n: total([p.template.requests for p in old if p.node == n]) for n in {p.node for p in old}}
    freed = (fixed[name].free.plus(requests) for name, requests in held.items())
    return template if any(filters.has_room(room, template.requests) for room in freed) else None


def _could_preempt(snapshot: Snapshot, rolling: Collection[PodTemplate]) -> bool:
    """Whether these pods, or more of any that run, outrank a running one. System pods seldom come."""
    templates = (pod.template for info in snapshot.nodes.values() for pod in info.evictees)
    running = {template.priority for template in templates if not template.placeholder}
    coming = [each.priority for each in rolling] + [each for each in running if each < SYSTEM_PRIORITY]
    return min(running, default=math.inf) < max(coming)


def _would_take(snapshot: Snapshot, info: NodeInfo, templates: Collection[PodTemplate]) -> bool:
    if (
        info.leaving
        or info.starting
        or not (info.usable and any(filters.fits(info, each) for each in templates))
    ):
        return False
    # A DaemonSet makes no pod for a closed node.
    return not filters.missing_daemons(info, snapshot.cluster.daemon_sets)
