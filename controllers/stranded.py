"""Finds the pods that no pool can take, for `status` and for an Event on each. No pass waits for it."""

import math
import time
from collections.abc import Hashable, Iterator

from fleet.model.pods import Pod
from fleet.model.reasons import Notice
from fleet.model.snapshot import Snapshot
from fleet.plan import Plan
from fleet.scale_up.waiting import Wait, Waiting, kind_of
from fleet.scheduling.simulation import Simulation

PATIENCE = 5.0
"""A younger pod may only be waiting for its claim, or for the pod before it to stop."""
EVERY = 3.0
DUTY = 0.05
"""The most of a core that this takes, so a large cluster is looked at less often."""
MOST_WORDED = 5000
"""Kinds of pod times groups, in one look. The other kinds keep their words, or wait their turn."""


class Stranded:
    def __init__(self) -> None:
        self.pods: list[tuple[Pod, str]] = []
        """Each with why."""
        self.notices: list[Notice] = []
        self._words: dict[Hashable, str] = {}
        """By kind, the stalest first."""
        self._due = -math.inf

    def look(self, snapshot: Snapshot, plan: Plan) -> None:
        old = (pod for pod in snapshot.unschedulable if pod.created + PATIENCE <= snapshot.now)
        pods = [pod for pod in old if not pod.template.placeholder]
        if pods and snapshot.now >= self._due:
            self.pods = self._find(snapshot, plan, pods)
        else:
            still = {pod.uid for pod in pods}
            self.pods = [each for each in self.pods if each[0].uid in still]
        self.notices = list(_notices(self.pods))

    def _find(self, snapshot: Snapshot, plan: Plan, pods: list[Pod]) -> list[tuple[Pod, str]]:
        began = time.thread_time()
        waiting = Waiting(Simulation(snapshot, plan.policy.valuation.next_nodes, barred=plan.hot_nodes.hot))
        pods = sorted(waiting.stranded(pods), key=lambda pod: (pod.created, pod.key))
        samples = {kind_of(pod): pod for pod in pods}
        words = {kind: why for kind, why in self._words.items() if kind in samples}
        turn = [*(kind for kind in samples if kind not in words), *words]
        for kind in turn[: max(1, MOST_WORDED // (len(snapshot.sizes) or 1))]:
            words.pop(kind, None)
            words[kind] = waiting.summary(samples[kind])
        self._words = words
        self._due = snapshot.now + max(EVERY, (time.thread_time() - began) / DUTY)
        return [(pod, words.get(kind_of(pod), "`spillway explain` says why.")) for pod in pods]


def _notices(stranded: list[tuple[Pod, str]]) -> Iterator[Notice]:
    """One for each workload and reason."""
    alike: dict[tuple[str, str], list[Pod]] = {}
    for pod, why in stranded:
        alike.setdefault((pod.template.workload or pod.key, why), []).append(pod)
    for (workload, why), (first, *others) in alike.items():
        more = f" or {len(others):,} more of {workload}" if others else ""
        yield Notice(Wait.NO_POOL, first.key, f"No pool can take pod {first.key}{more}. {why}")
