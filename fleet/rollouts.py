"""Keeps the fixed nodes full through a rollout, so that no fresh pod has to be evicted to refill them.

A Deployment makes a new pod at the instant that it deletes an old one, which then takes some seconds to stop.
The new pod would land on an elastic node meanwhile. So the elastic nodes are closed, and it waits for the old
pod's room. They open at once for any other pod, and for a rollout that needs more than that room.
"""

import math
from collections.abc import Collection, Mapping

from fleet import fit, marks
from fleet.cluster import Node, Pod, Shape, WorkloadId
from fleet.groups import Machine
from fleet.resources import total
from fleet.scene import Scene, Site

LONGEST_WAIT = 30.0
"""No pod waits for one that has been stopping for longer."""
STALLED_AFTER = 300.0
"""A rollout that has made no pod for this long may never go on."""
BACKOFF = 60.0
"""How long the nodes stay open once they have been in another pod's way."""
DAEMONS_WITHIN = 3.0
"""A node is left open this long after it is Ready, or its DaemonSets would make no pods for it."""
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
        shapes = {
            each: shape
            for each, pods in _pods(scene, workloads).items()
            if (shape := _next(scene, each, pods))
        }
        if not shapes:
            return set()
        if any(pod.node for pod in receiving.values()) or _others_wait(scene, shapes):
            self._open_until = scene.now + BACKOFF * bool(before)
            return set()
        closed = {site.name for site in scene.elastic if _would_take(site, shapes.values(), scene.now)}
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
    if any(not pod.node for pod in new):
        old = [pod for pod in old if pod.terminating]
    stopping = [pod.deadline - pod.shape.grace_period for pod in old if pod.terminating]
    if scene.now > min([newest.created + STALLED_AFTER, *(since + LONGEST_WAIT for since in stopping)]):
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


def _would_take(site: Site, shapes: Collection[Shape], now: float) -> bool:
    host = site.host
    if (
        site.leaving
        or site.starting
        or not (host.evictees or now >= host.node.ready_changed + DAEMONS_WITHIN)
    ):
        return False
    return host.usable and any(host.free.holds(s.requests) and fit.takes(host.node, s) for s in shapes)
