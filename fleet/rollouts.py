"""Keeps the fixed nodes full through a rollout, so that no fresh pod has to be evicted to refill them.

A Deployment makes a new pod at the instant that it deletes an old one, which then takes some seconds to stop.
The new pod would land on an elastic node meanwhile. So the elastic nodes are closed, and it waits for the old
pod's room. They open at once for any other pod, and for a rollout that needs more than that room. Where
pods differ in priority they are never closed, since a pod that found no node would preempt another.
"""

import math
from collections.abc import Collection, Mapping

from fleet import fit, marks
from fleet.cluster import Node, Pod, Shape, WorkloadId
from fleet.groups import Machine
from fleet.resources import total
from fleet.scene import Scene, Site

LONGEST_WAIT = 30.0
"""No new pod waits longer for an old one's room."""
SETTLED = 2.0
"""By this age, the old pod that a new one was made for is seen to be stopping."""
SYSTEM_PRIORITY = 2_000_000_000
STALLED_AFTER = 300.0
"""A rollout that has made no pod for this long may never go on."""
BACKOFF = 60.0
"""How long the nodes stay open once they have been in another pod's way."""
MOST_NODES = 25
"""With more to close, the writes would take longer than a step of the rollout."""


class Rollouts:
    def __init__(self) -> None:
        self._waiting: set[WorkloadId] = set()
        self._open_until = -math.inf

    def closed(self, scene: Scene, receiving: Mapping[str, Pod]) -> set[str]:
        """The elastic nodes to close. `receiving` has those whose room is spoken for."""
        before, self._waiting = self._waiting, set()
        workloads = scene.rollouts | before
        features = scene.config.features
        if not (workloads and features.fill_fixed_first and features.scale_in_order):
            return set()
        if scene.now < self._open_until:
            return set()
        pods = _pods(scene, workloads)
        shapes = {each: shape for each in pods if (shape := _next(scene, each, pods[each]))}
        if not shapes or _could_preempt(scene, shapes.values()):
            return set()
        late = any(not p.node and scene.now > p.created + LONGEST_WAIT for each in shapes for p in pods[each])
        if late or any(pod.node for pod in receiving.values()) or _others_wait(scene, shapes):
            self._open_until = scene.now + BACKOFF * bool(before)
            return set()
        closed = {site.name for site in scene.elastic if _would_take(scene, site, shapes.values())}
        if len(closed) > MOST_NODES:
            return set()
        self._waiting = set(shapes)
        return closed


def _pods(scene: Scene, workloads: set[WorkloadId]) -> dict[WorkloadId, list[Pod]]:
    found: dict[WorkloadId, list[Pod]] = {}
    for pods in (scene.cluster.pending, *(host.pods for host in scene.cluster.hosts.values())):
        for pod in pods:
            if (workload := pod.shape.workload) and workload in workloads:
                found.setdefault(workload, []).append(pod)
    return found


def _next(scene: Scene, workload: WorkloadId, pods: list[Pod]) -> Shape | None:
    """The shape of the rollout's new pods, if they should wait for its old ones to leave the fixed nodes."""
    newest = max(pods, key=lambda pod: (not pod.terminating, pod.created))
    shape, sites = newest.shape, scene.sites
    new = [pod for pod in pods if pod.shape.owner == shape.owner and not pod.terminating]
    fixed = {
        name: site.host for name, site in sites.items() if site.pool and not site.elastic and site.host.usable
    }
    fixed = {name: host for name, host in fixed.items() if fit.takes(host.node, shape)}
    old = [pod for pod in pods if pod.shape.owner != shape.owner and pod.node in fixed]
    if waiting := [pod for pod in new if not pod.node]:
        old = [pod for pod in old if pod.terminating]
    stopping = sum(pod.terminating for pod in pods)
    if (
        scene.now > newest.created + STALLED_AFTER
        or sum(scene.now > p.created + SETTLED for p in waiting) > stopping
    ):
        return None
    wanted = (d.replicas for d in scene.cluster.deployments if (d.namespace, d.name) == workload[1:])
    to_place = next(wanted, 0) - sum(bool(pod.node) for pod in new)
    free_now = sum(max(0, fit.copies(host.free, shape.requests)) for host in fixed.values())
    freed = (
        fixed[name].free.plus(total([pod.shape.requests for pod in old if pod.node == name]))
        for name in {pod.node for pod in old}
    )
    return shape if to_place > free_now and any(room.holds(shape.requests) for room in freed) else None


def _others_wait(scene: Scene, rolling: Collection[WorkloadId]) -> bool:
    """Whether a pod outside the rollouts is pending that some elastic node could take."""
    shapes = {pod.shape for pod in scene.cluster.pending if pod.shape.workload not in rolling}
    machines = [group.machine for group in scene.groups.values() if group.elastic and group.machine]
    empty: list[Machine | Node] = [
        *machines,
        *(site.host.node for site in scene.elastic if marks.CLOSED in site.host.node.taints),
    ]
    return any(fit.takes(each, shape) for shape in shapes if not shape.expendable for each in empty)


def _could_preempt(scene: Scene, rolling: Collection[Shape]) -> bool:
    """Whether these pods, or more of any that run, outrank a running one. System pods seldom come."""
    running = {
        p.shape.priority for h in scene.cluster.hosts.values() for p in h.evictees if not p.shape.placeholder
    }
    coming = [*(shape.priority for shape in rolling), *(each for each in running if each < SYSTEM_PRIORITY)]
    return min(running, default=math.inf) < max(coming)


def _would_take(scene: Scene, site: Site, shapes: Collection[Shape]) -> bool:
    host = site.host
    if site.leaving or site.starting or not host.usable:
        return False
    present = {(shape.namespace, shape.owner) for shape in host.shapes}
    for each in scene.cluster.daemon_sets:
        if (each.namespace, each.shape.owner) not in present and fit.takes(host.node, each.shape):
            return False  # A DaemonSet makes no pod for a closed node.
    return any(host.free.holds(s.requests) and fit.takes(host.node, s) for s in shapes)
