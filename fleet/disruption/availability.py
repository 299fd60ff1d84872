"""Which drains would disrupt a workload, and the stock autoscaler's rule for making them all the same.

A drain may take a quarter of a workload's Ready pods, one at least, and never its last. Pods that are not
Ready, or are being moved, count against that quarter.
"""

from collections import Counter
from functools import cached_property

from fleet import tuning
from fleet.core import quantity
from fleet.core.constraints import GPU_LABEL
from fleet.model.groups import Machine
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod
from fleet.model.reasons import Reason, Why
from fleet.model.snapshot import Snapshot


def is_underused(info: NodeInfo) -> bool:
    """Whether the stock autoscaler would consider the node at all."""
    size = info.node.allocatable
    if GPU_LABEL in info.node.labels and size.gpu:
        return info.used.gpu < Machine.drain_threshold * size.gpu
    threshold = (info.machine or Machine).drain_threshold
    return all(used < threshold * has for used, has in zip(info.used[:3], size, strict=False) if has)


class Availability:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._moving: Counter[str] = Counter()
        """Ready pods on the nodes that have been released."""

    def lasting(self, info: NodeInfo) -> Why | None:
        """What draining the node would do even if all else were well."""
        settings = self._snapshot.autoscaler
        for pod in info.movable:
            template = pod.template
            if template.expendable:
                if template.priority >= settings.expendable_below:
                    text = f"the autoscaler does not take pod {pod.key} to be expendable"
                    return Why(Reason.AVAILABILITY, text)
            elif template.grace_period > settings.grace_period and not template.placeholder:
                stops, waits = map(quantity.show_seconds, (template.grace_period, settings.grace_period))
                text = f"pod {pod.key} may take {stops} to stop, and a drain waits {waits}"
                return Why(Reason.GRACE_PERIOD, text)
            elif template.owner is None:
                return Why(Reason.AVAILABILITY, f"pod {pod.key} has no controller to recreate it")
        for workload, pods in info.replicas.items():
            if pods > _allowance(size := self._size(workload)):
                return Why(Reason.AVAILABILITY, f"it runs {pods} of the {size} pod(s) of {workload}")
        return None

    def passing(self, info: NodeInfo) -> Why | None:
        """What it would do just now."""
        for workload, pods in _serving(info).items():
            if workload in self._snapshot.rollouts:
                return Why(Reason.ROLLOUT, f"{workload} is rolling out")
            size, absent = self._size(workload), self._absent.get(workload, ())
            ready = self._snapshot.replicas[workload] - sum([not pod.terminating for pod in absent])
            if (short := size - ready + self._moving[workload]) + pods > _allowance(size):
                return Why(Reason.AVAILABILITY, f"{workload} is short of {short} Ready pod(s) of {size}")
        return None

    def recovering(self, info: NodeInfo) -> Why | None:
        """Even where stock's rule allows a disruptive drain, it waits for the one before to be made good."""
        since = self._snapshot.now - tuning.POD_STARTUP
        for workload in info.replicas:
            if self._moving[workload] or any(pod.created > since for pod in self._absent.get(workload, ())):
                return Why(Reason.AVAILABILITY, f"pods of {workload} are still being moved or started")
        return None

    def spend(self, info: NodeInfo) -> None:
        self._moving.update(_serving(info))

    def _size(self, workload: str) -> int:
        """A Deployment's size is what it asks for, which its pods may not have caught up with."""
        stopping = sum([pod.terminating for pod in self._absent.get(workload, ())])
        deployment = self._snapshot.deployments.get(workload)
        return max(self._snapshot.replicas[workload] + stopping, deployment.replicas if deployment else 0)

    @cached_property
    def _absent(self) -> dict[str, list[Pod]]:
        """The pods that should be Ready and are not."""
        absent: dict[str, list[Pod]] = {}
        unready = [pod for info in self._snapshot.nodes.values() for pod in info.unready]
        for pod in (*self._snapshot.pending, *unready):
            # A Deployment makes a terminating pod's successor at once. A StatefulSet waits for it to end.
            if (owner := pod.template.owner) and (owner.kind == "StatefulSet" or not pod.terminating):
                absent.setdefault(pod.template.workload, []).append(pod)
        return absent


def _allowance(size: int) -> int:
    """How many of a workload's pods may be out of service."""
    return min(size - 1, max(1, int(size * tuning.DISRUPTIBLE)))


def _serving(info: NodeInfo) -> dict[str, int]:
    """The Ready pods of each workload on a node."""
    unready = Counter([pod.template.workload for pod in info.unready if not pod.terminating])
    return {workload: pods - unready[workload] for workload, pods in info.replicas.items()}
