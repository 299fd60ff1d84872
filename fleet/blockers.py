"""Why the autoscaler would refuse to drain a node, and why Spillway would rather it did not."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fleet.cluster import Budget, Host, Pod, Shape
from fleet.constraints import Selectors
from fleet.scene import Scene

_RECREATED_BY = {"ReplicaSet", "ReplicationController", "StatefulSet", "Job"}


class Blocker(NamedTuple):
    code: str
    reason: str


class Blockers:
    def __init__(self, scene: Scene) -> None:
        self._interrupt_jobs = scene.config.features.interrupt_jobs
        self._budgets = scene.cluster.budgets
        self._index = Selectors((budget.selector, budget) for budget in self._budgets)
        self._covering: dict[Shape, list[Budget]] = {}
        self._lasting: dict[Shape, Blocker | None] = {}
        self._spent: Counter[Budget] = Counter()

    def lasting(self, host: Host) -> Blocker | None:
        """What keeps the node for as long as one of its pods runs."""
        for shape in host.shapes:
            if blocker := self._of(shape):
                pod = next(pod for pod in host.pods if pod.shape is shape)
                return Blocker(blocker.code, f"pod {pod.key} {blocker.reason}")
        return None

    def share(self, pods: Sequence[Pod]) -> float:
        """The share of some pods that would keep their node."""
        return sum(self._of(pod.shape) is not None for pod in pods) / (len(pods) or 1)

    def _of(self, shape: Shape) -> Blocker | None:
        if shape not in self._lasting:
            self._lasting[shape] = self._judge(shape)
        return self._lasting[shape]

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

    def _judge(self, shape: Shape) -> Blocker | None:
        if shape.per_node or shape.expendable:
            return None
        if len(self._cover(shape)) > 1:
            return Blocker(
                "pod-disruption-budget", "has several PodDisruptionBudgets, so it cannot be evicted"
            )
        if shape.safe_to_evict == "true":
            return None
        if shape.safe_to_evict in ("false", "on-completion"):
            return Blocker("safe-to-evict", f"is annotated safe-to-evict: {shape.safe_to_evict}")
        if shape.owner is None or shape.owner.kind not in _RECREATED_BY:
            return Blocker("bare-pod", "has no controller that the autoscaler trusts to recreate it")
        if shape.namespace == "kube-system" and not self._cover(shape):
            return Blocker("kube-system", "is in kube-system and has no PodDisruptionBudget")
        if shape.local_storage:
            return Blocker("local-storage", "keeps data in local storage")
        if shape.job and not self._interrupt_jobs:
            return Blocker("job", "belongs to a running Job, which would lose its work")
        return None
