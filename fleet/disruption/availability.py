"""Which drains would disrupt a workload, and the stock autoscaler's rule for making them all the same.

A drain may evict one Ready pod of a workload at a time, never its last, and none that would leave over a
quarter of them out of service. Pods that leave by a surge disrupt nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import cached_property
from itertools import chain

from fleet import tuning
from fleet.core import quantity
from fleet.core.constraints import GPU_LABEL
from fleet.model.groups import Machine
from fleet.model.nodes import NodeInfo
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
    """`surging` gives the workloads that would leave a node by a surge."""

    def __init__(self, snapshot: Snapshot, surging: Callable[[NodeInfo], Collection[str]]) -> None:
        self._snapshot, self._surging = snapshot, surging
        self._moving: Counter[str] = Counter()
        """Ready pods on the nodes that have been released."""

    def lasting(self, info: NodeInfo) -> Why | None:
        """What draining the node would do even if all else were well."""
        settings, surging = self._snapshot.autoscaler, self._surging(info)
        for pod in info.movable:
            if (template := pod.template).workload in surging:
                continue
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
            size = self._size(workload)
            if workload not in surging and pods > min(tuning.EVICTED_AT_ONCE, allowance(size)):
                return Why(Reason.AVAILABILITY, f"it runs {pods} of the {size} pod(s) of {workload}")
        return None

    def rolling(self, info: NodeInfo) -> Why | None:
        stateful = any(each.startswith("StatefulSet ") for each in info.replicas)
        rolling = self._stateful_rollouts if stateful else ()
        workload = next((w for w in info.replicas if w in self._snapshot.rollouts or w in rolling), "")
        return Why(Reason.ROLLOUT, f"{workload} is rolling out") if workload else None

    def passing(self, info: NodeInfo) -> Why | None:
        """What it would do just now."""
        for workload, pods in self._serving(info).items():
            size, absent = self._size(workload), self._snapshot.absent.get(workload, ())
            ready = self._snapshot.replicas[workload] - sum([not pod.terminating for pod in absent])
            if (short := size - ready + self._moving[workload]) + pods > allowance(size):
                return Why(Reason.AVAILABILITY, f"{workload} is short of {short} Ready pod(s) of {size}")
        return None

    def recovering(self, info: NodeInfo) -> Why | None:
        """Even where stock's rule allows a drain, it waits for the one before to be made good."""
        since = self._snapshot.now - tuning.POD_STARTUP
        for workload in self._serving(info):
            absent = self._snapshot.absent.get(workload, ())
            if self._moving[workload] or any(pod.created > since for pod in absent):
                return Why(Reason.AVAILABILITY, f"pods of {workload} are still being moved or started")
        return None

    def spend(self, info: NodeInfo) -> None:
        self._moving.update(info.replicas if info.leaving else self._serving(info))

    @cached_property
    def _stateful_rollouts(self) -> set[str]:
        """Those with pods of two revisions, unless none is new: a partition may keep them so for good."""
        snapshot, revisions, active = self._snapshot, defaultdict[str, set[str]](set), set()
        for pod in chain(snapshot.pending, *[info.evictees for info in snapshot.nodes.values()]):
            if revision := pod.template.labels.get("controller-revision-hash"):
                revisions[pod.template.workload].add(revision)
                if pod.created > snapshot.now - tuning.ROLLOUT_STALLED:
                    active.add(pod.template.workload)
        return {workload for workload in active if len(revisions[workload]) > 1}

    def _size(self, workload: str) -> int:
        """A Deployment's size is what it asks for, which its pods may not have caught up with."""
        stopping = sum([pod.terminating for pod in self._snapshot.absent.get(workload, ())])
        deployment = self._snapshot.deployments.get(workload)
        return max(self._snapshot.replicas[workload] + stopping, deployment.replicas if deployment else 0)

    def _serving(self, info: NodeInfo) -> dict[str, int]:
        """The Ready pods of each workload that a drain would evict."""
        unready = Counter([p.template.workload for p in info.unready if not (p.terminating or p.outgoing)])
        evicted = info.replicas.keys() - self._surging(info) if info.replicas else ()
        return {each: pods - unready[each] for each, pods in info.replicas.items() if each in evicted}


def allowance(size: int) -> int:
    """How many of a workload's pods may be out of service."""
    return min(size - 1, max(1, int(size * tuning.DISRUPTIBLE)))
