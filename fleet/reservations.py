"""Which pending pods may keep room for themselves: only those that the scheduler could really bind."""

import math
from collections.abc import Sequence

from fleet.cluster import Pod
from fleet.review import Review

YOUNG = 120.0
"""For this long a pending pod is expected to take free room. An older one is stuck on something else."""
BINDS_WITHIN = 15.0
"""The scheduler tries a pod again within 10 s. One that has had room for longer cannot use it."""
LONGEST_BINDING = 1200.0
"""Twice the time that the scheduler gives a volume, after which it marks the pod."""


class Reservations:
    """Remembers since when each pending pod has seemed to have room."""

    def __init__(self) -> None:
        self._fits_since: dict[str, float] = {}

    def reserve(self, review: Review, evicted: Sequence[Pod]) -> None:
        """Set room aside for pending pods, and for those that a drain is about to make pending."""
        scene, now = review.scene, review.scene.now
        pending = [
            p for p in scene.cluster.pending if not (p.shape.per_node or p.shape.expendable or p.terminating)
        ]
        before = self._fits_since
        self._fits_since = since = {pod.uid: before[pod.uid] for pod in pending if pod.uid in before}
        unbindable = {pod.shape for pod in pending if now >= since.get(pod.uid, now) + BINDS_WITHIN}
        waiting = []
        for pod in pending:
            if node := _destination(review, pod):
                review.space.reserve(pod, node)
            elif _is_binding_unseen(review, pod) and now < pod.created + LONGEST_BINDING:
                waiting.append(pod)
            elif now < pod.created + YOUNG and pod.shape not in unbindable:
                review.wake(pod.created + YOUNG)
                waiting.append(pod)
        placed = {move.pod.uid for move in review.space.claim([*evicted, *waiting]) if not move.pod.node}
        for pod in waiting:
            if pod.uid in placed:
                since.setdefault(pod.uid, now)
            else:
                since.pop(pod.uid, None)
        review.wake(
            min((at + BINDS_WITHIN for at in since.values() if now < at + BINDS_WITHIN), default=math.inf)
        )


def _destination(review: Review, pod: Pod) -> str:
    """The node that the scheduler has chosen, where the pod waits for its volume or for preempted pods."""
    claims = (review.scene.cluster.storage.claims.get(key) for key in pod.claims)
    return next((c.selected_node for c in claims if c and c.selected_node and not c.volume), pod.nominated)


def _is_binding_unseen(review: Review, pod: Pod) -> bool:
    """Whether it may be waiting for a volume, on a node that we cannot read from its claim."""
    return not pod.unschedulable and any(key not in review.scene.cluster.storage.claims for key in pod.claims)
