"""Why the autoscaler would refuse to drain a node, and why Spillway would rather it did not."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fleet import marks
from fleet.autoscaler import Drain
from fleet.cluster import Budget, Host, Pod, Shape
from fleet.constraints import Selectors, tolerates
from fleet.scene import Scene

_RECREATED_BY = {"ReplicaSet", "ReplicationController", "StatefulSet", "Job"}


class Blocker(NamedTuple):
    code: str
    reason: str


class Blockers:
    def __init__(self, scene: Scene) -> None:
        self._now, self._autoscaler = scene.now, scene.autoscaler
        self._interrupt_jobs = scene.config.features.interrupt_jobs
        self._budgets = scene.cluster.budgets
        self._index = Selectors((budget.selector, budget) for budget in self._budgets)
        self._covering: dict[Shape, list[Budget]] = {}
        self._lasting: dict[Drain, dict[Shape, Blocker | None]] = {}
        self._spent: Counter[Budget] = Counter()

    def lasting(self, host: Host) -> Blocker | None:
        """What keeps the node for as long as one of its pods runs, unless `is_doubtful`."""
        return self._first(host, self._autoscaler.strictest)

    def is_doubtful(self, host: Host) -> bool:
        """Whether a blocked node could be drained under flags of the autoscaler that we cannot see."""
        laxest = self._autoscaler.laxest
        return laxest != self._autoscaler.strictest and self._first(host, laxest) is None

    def share(self, pods: Sequence[Pod]) -> float:
        """The share of some pods that would keep their node."""
        drain = self._autoscaler.strictest
        known = self._lasting.setdefault(drain, {})
        return sum(self._of(pod.shape, drain, known) is not None for pod in pods) / (len(pods) or 1)

    def _first(self, host: Host, drain: Drain) -> Blocker | None:
        known = self._lasting.setdefault(drain, {})
        for shape in host.shapes:
            if blocker := self._of(shape, drain, known):
                since = self._now - drain.system_pod_age if blocker.code == "kube-system" else -math.inf
                for pod in host.evictees:
                    if pod.shape is shape and pod.created > since:
                        return Blocker(blocker.code, f"pod {pod.key} {blocker.reason}")
        return None

    def _of(self, shape: Shape, drain: Drain, known: dict[Shape, Blocker | None]) -> Blocker | None:
        if shape not in known:
            known[shape] = self._judge(shape, drain)
        return known[shape]

    def passing(self, host: Host) -> Blocker | None:
        """A PodDisruptionBudget that has nothing left just now."""
        for pod in host.evictees if self._budgets else ():
            for budget in self._cover(pod.shape):
                if budget.allowed <= self._spent[budget]:
                    name = f"{budget.namespace}/{budget.name}"
                    return Blocker(
                        "pod-disruption-budget", f"PodDisruptionBudget {name} allows no eviction now"
                    )
        return None

    def spend(self, host: Host) -> None:
        for pod in host.evictees if self._budgets else ():
            self._spent.update(self._cover(pod.shape))

    def _cover(self, shape: Shape) -> list[Budget]:
        if shape not in self._covering:
            budgets = self._index.matching(shape.labels)
            self._covering[shape] = [budget for budget in budgets if budget.namespace == shape.namespace]
        return self._covering[shape]

    def _judge(self, shape: Shape, drain: Drain) -> Blocker | None:
        if shape.per_node or shape.expendable:
            return None
        if len(self._cover(shape)) > 1:
            return Blocker(
                "pod-disruption-budget", "has several PodDisruptionBudgets, so it cannot be evicted"
            )
        if tolerates(shape.tolerations, marks.CLOSED) and not shape.placeholder:
            return Blocker("lands-back", "tolerates every taint, so it could land back on the draining node")
        if shape.safe_to_evict == "true":
            return None
        if shape.safe_to_evict in ("false", "on-completion"):
            return Blocker("safe-to-evict", f"is annotated safe-to-evict: {shape.safe_to_evict}")
        if shape.owner is None or (drain.custom_controllers and shape.owner.kind not in _RECREATED_BY):
            return Blocker("bare-pod", "has no controller that the autoscaler trusts to recreate it")
        if shape.local_storage and drain.local_storage:
            return Blocker("local-storage", "keeps data in local storage")
        if shape.job and not self._interrupt_jobs:
            return Blocker("job", "belongs to a running Job, which would lose its work")
        if shape.namespace == "kube-system" and drain.system_pod_age and not self._cover(shape):
            return Blocker("kube-system", "is in kube-system and has no PodDisruptionBudget")
        return None
