"""Why the autoscaler would refuse to drain a node, and why Spillway would rather it did not."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from fleet.core.constraints import Selectors
from fleet.model.autoscaler import Drain
from fleet.model.cluster import Budget
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod, PodTemplate
from fleet.model.reasons import Reason, Why
from fleet.model.snapshot import Snapshot

_RECREATED_BY = {"ReplicaSet", "ReplicationController", "StatefulSet", "Job"}


class Blockers:
    def __init__(self, snapshot: Snapshot) -> None:
        self._now, self._autoscaler = snapshot.now, snapshot.autoscaler
        self._interrupt_jobs = snapshot.config.features.interrupt_jobs
        by_namespace = defaultdict(list)
        for budget in snapshot.cluster.budgets:
            by_namespace[budget.namespace].append((budget.selector, budget))
        self._budgets = {namespace: Selectors(budgets) for namespace, budgets in by_namespace.items()}
        self._covering: dict[int, Sequence[Budget]] = {}
        self._spent: Counter[Budget] = Counter()
        strictest = self._autoscaler.strictest
        self.lasting = {i.name: why for i in snapshot.elastic if (why := self._first(i.evictees, strictest))}
        """By node, what keeps it for as long as one of its pods runs, unless it `is_doubtful`."""

    def is_doubtful(self, info: NodeInfo) -> bool:
        """Whether a blocked node could be drained under flags of the autoscaler that we cannot see."""
        laxest = self._autoscaler.laxest
        return laxest != self._autoscaler.strictest and self._first(info.evictees, laxest) is None

    def share(self, pods: Sequence[Pod]) -> float:
        """The share of some pods that would keep their node."""
        blocking = [pod for pod in pods if self._judge(pod, self._autoscaler.strictest)]
        return len(blocking) / (len(pods) or 1)

    def passing(self, pods: Sequence[Pod]) -> Why | None:
        """A PodDisruptionBudget that has nothing left just now."""
        for pod in pods if self._budgets else ():
            for budget in self._cover(pod.template):
                if budget.allowed <= self._spent[budget]:
                    name = f"{budget.namespace}/{budget.name}"
                    text = f"PodDisruptionBudget {name} allows no eviction now"
                    return Why(Reason.POD_DISRUPTION_BUDGET, text)
        return None

    def spend(self, pods: Sequence[Pod]) -> None:
        for pod in pods if self._budgets else ():
            self._spent.update(self._cover(pod.template))

    def _cover(self, template: PodTemplate) -> Sequence[Budget]:
        if template.identity not in self._covering:
            budgets = self._budgets.get(template.namespace)
            self._covering[template.identity] = budgets.matching(template.labels) if budgets else ()
        return self._covering[template.identity]

    def _first(self, pods: Sequence[Pod], drain: Drain) -> Why | None:
        for pod in pods:
            if why := self._judge(pod, drain):
                return Why(why[0], f"pod {pod.key} {why[1]}")
        return None

    def _judge(self, pod: Pod, drain: Drain) -> tuple[Reason, str] | None:
        template = pod.template
        budgets = self._cover(template) if self._budgets else ()
        if len(budgets) > 1:
            return Reason.POD_DISRUPTION_BUDGET, "has several PodDisruptionBudgets, so it cannot be evicted"
        if template.lands_back:
            return Reason.LANDS_BACK, "tolerates every taint, so it could land back on the draining node"
        if template.safe_to_evict == "true":
            return None
        if template.safe_to_evict in ("false", "on-completion"):
            return Reason.SAFE_TO_EVICT, f"is annotated safe-to-evict: {template.safe_to_evict}"
        if template.owner is None or (drain.custom_controllers and template.owner.kind not in _RECREATED_BY):
            return Reason.BARE_POD, "has no controller that the autoscaler trusts to recreate it"
        if template.local_storage and drain.local_storage:
            return Reason.LOCAL_STORAGE, "keeps data in local storage"
        if template.job and not self._interrupt_jobs:
            return Reason.JOB, "belongs to a running Job, which would lose its work"
        young = self._now < pod.created + drain.system_pod_age
        if template.namespace == "kube-system" and young and not budgets:
            return Reason.KUBE_SYSTEM, "is in kube-system and has no PodDisruptionBudget"
        return None
