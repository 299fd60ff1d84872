"""Which drains would disrupt a workload, and the stock autoscaler's rule for making them all the same.

A drain may take a quarter of a workload's Ready pods, one at least, and never its last. Pods that are not
Ready, or are being moved, count against that quarter.
"""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from fleet import quantity
from fleet.blockers import Blocker
from fleet.cluster import Host, Pod, Shape, WorkloadId
from fleet.groups import Machine
from fleet.machines import GPU_LABEL
from fleet.scene import Scene, Site

STARTING_FOR = 600.0
"""A pod that is not Ready at this age is taken to be broken, and no longer waited for."""


def is_underused(site: Site) -> bool:
    """Whether the stock autoscaler would consider the node at all."""
    threshold = (site.machine or Machine).drain_threshold
    if GPU_LABEL in site.host.node.labels and site.host.node.allocatable.gpu:
        return site.host.used.gpu < Machine.drain_threshold * site.host.node.allocatable.gpu
    sizes = zip(site.host.used[:3], site.host.node.allocatable, strict=False)
    return all(used < threshold * size for used, size in sizes if size)


class Availability:
    """`placed` counts the pods on nodes that are not terminating."""

    def __init__(self, scene: Scene, placed: Mapping[Shape, int]) -> None:
        self._scene, self._placed = scene, placed
        self._moving: Counter[WorkloadId] = Counter()
        """Ready pods on the nodes that have been released."""

    def lasting(self, host: Host) -> Blocker | None:
        """What draining the node would do even if all else were well."""
        grace = self._scene.autoscaler.grace_period
        for pod in host.movable:
            shape = pod.shape
            if shape.expendable:
                if shape.priority >= self._scene.autoscaler.expendable_below:
                    return Blocker(
                        "availability", f"the autoscaler does not take pod {pod.key} to be expendable"
                    )
                continue
            if shape.grace_period > grace and not shape.placeholder:
                stops, waits = map(quantity.show_seconds, (shape.grace_period, grace))
                return Blocker(
                    "grace-period", f"pod {pod.key} may take {stops} to stop, and a drain waits {waits}"
                )
            if shape.owner is None:
                return Blocker("availability", f"pod {pod.key} has no controller to recreate it")
        for workload, pods in host.replicas.items():
            if pods > _allowance(size := self._sizes[workload]):
                return Blocker("availability", f"it runs {pods} of the {size} pod(s) of {workload}")
        return None

    def passing(self, host: Host) -> Blocker | None:
        """What it would do just now."""
        for workload, pods in host.replicas.items():
            if workload in self._scene.rollouts:
                return Blocker("rollout", f"{workload} is rolling out")
            size = self._sizes[workload]
            short = size - self._ready[workload] + self._moving[workload]
            if short + pods - _unready(host, workload) > _allowance(size):
                return Blocker("availability", f"{workload} is short of {short} Ready pod(s) of {size}")
        return None

    def recovering(self, host: Host) -> Blocker | None:
        """Even where stock's rule allows a disruptive drain, it waits for the one before to be made good."""
        since = self._scene.now - STARTING_FOR
        for workload in host.replicas:
            if self._moving[workload] or any(pod.created > since for pod in self._absent.get(workload, ())):
                return Blocker("availability", f"pods of {workload} are still being moved or started")
        return None

    def spend(self, host: Host) -> None:
        self._moving.update({each: pods - _unready(host, each) for each, pods in host.replicas.items()})

    @cached_property
    def _present(self) -> Counter[WorkloadId]:
        present: Counter[WorkloadId] = Counter()
        for shape, pods in self._placed.items():
            if shape.workload:
                present[shape.workload] += pods
        present.update(
            p.shape.workload for p in self._scene.cluster.pending if p.shape.workload and not p.terminating
        )
        return present

    @cached_property
    def _absent(self) -> dict[WorkloadId, list[Pod]]:
        """The pods that should be Ready and are not."""
        absent: dict[WorkloadId, list[Pod]] = {}
        cluster = self._scene.cluster
        pods = [*cluster.pending, *(pod for host in cluster.hosts.values() for pod in host.unready)]
        for pod in pods:
            # A Deployment makes a terminating pod's successor at once. A StatefulSet waits for it to end.
            if (workload := pod.shape.workload) and not (pod.terminating and workload.kind != "StatefulSet"):
                absent.setdefault(workload, []).append(pod)
        return absent

    @cached_property
    def _ready(self) -> Counter[WorkloadId]:
        ready = self._present.copy()
        for workload, pods in self._absent.items():
            ready[workload] -= sum(not pod.terminating for pod in pods)
        return ready

    @cached_property
    def _sizes(self) -> Counter[WorkloadId]:
        """A Deployment's size is what it asks for, which its pods may not have caught up with."""
        sizes = self._ready.copy()
        sizes.update({workload: len(pods) for workload, pods in self._absent.items()})
        for each in self._scene.cluster.deployments:
            if (workload := WorkloadId("Deployment", each.namespace, each.name)) in sizes:
                sizes[workload] = max(sizes[workload], each.replicas)
        return sizes


def _allowance(size: int) -> int:
    """How many of a workload's pods may be out of service."""
    return min(size - 1, max(1, size // 4))


def _unready(host: Host, workload: WorkloadId) -> int:
    return sum(pod.shape.workload == workload and not pod.terminating for pod in host.unready)
