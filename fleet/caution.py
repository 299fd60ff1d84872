"""Learning from moves that went wrong, so that none is repeated for ever.

Spillway only predicts the scheduler. If an evicted pod finds no room after all, the autoscaler buys a node
for it, and the cluster may be just as it was before the move. So from then on that workload's pods are moved
only with room to spare, and each further failure doubles the margin. That lapses when the workload is
resized, or after a day, since other pods may simply have got to the room first.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fleet.cluster import Shape
from fleet.scene import Scene

AFTERMATH = 30.0
"""Seconds after a drain in which a pod that finds no node is put down to it."""
LASTS = 86_400.0
WIDEST = 1024


class _Count(NamedTuple):
    pods: Counter[Shape]
    stuck: Counter[Shape]


@dataclass
class _Drain:
    last_seen: float
    shapes: set[Shape]
    before: _Count
    failed: bool = False


class _Lesson(NamedTuple):
    margin: int
    pods: int
    at: float


class Caution:
    """After a restart it knows of no failure, so each may happen once more."""

    def __init__(self) -> None:
        self._lessons: dict[Shape, _Lesson] = {}
        self._drains: dict[str, _Drain] = {}

    def margins(
        self, scene: Scene, placed: Mapping[Shape, int], misfits: Iterable[Shape]
    ) -> dict[Shape, int]:
        """How many more pods of a shape must fit, before any is moved.

        `placed` counts the pods on nodes. `misfits` have just failed to fit on the nodes bought for them.
        """
        now, failed = scene.now, set(misfits)
        draining = [site for site in scene.elastic if site.host.draining and site.host.node.ready]
        if not (draining or failed or self._drains or self._lessons):
            return {}
        pending = [pod for pod in scene.cluster.pending if not pod.terminating]
        count = _Count(Counter(placed), Counter([pod.shape for pod in pending if pod.unschedulable]))
        count.pods.update([pod.shape for pod in pending])
        self._drains = {name: each for name, each in self._drains.items() if now < each.last_seen + AFTERMATH}
        for site in draining:
            shapes = {pod.shape for pod in site.host.evictees}
            self._drains.setdefault(site.name, _Drain(now, shapes, count)).last_seen = now

        # In mid-move a workload may be a pod short, which is no resize.
        moving = {
            shape: drain.before.pods[shape] for drain in self._drains.values() for shape in drain.shapes
        }
        self._lessons = {
            shape: lesson
            for shape, lesson in self._lessons.items()
            if now < lesson.at + LASTS and moving.get(shape, count.pods[shape]) == lesson.pods
        }
        for drain in self._drains.values():
            if not drain.failed and (blamed := _blamed(drain, count)):
                drain.failed = True
                failed |= blamed
        for shape in failed:
            margin = min(WIDEST, 2 * self._lessons[shape].margin) if shape in self._lessons else 1
            self._lessons[shape] = _Lesson(margin, moving.get(shape, count.pods[shape]), now)
        return {shape: lesson.margin for shape, lesson in self._lessons.items()}


def _blamed(drain: _Drain, now: _Count) -> set[Shape]:
    """The moved workloads that are short of room without having grown."""
    before = drain.before
    short = now.stuck - before.stuck
    # A pod that finds no room takes a placeholder's, and which pod that was cannot be told.
    if any(shape.placeholder for shape in short) and now.pods.total() <= before.pods.total():
        return drain.shapes
    return {s for s in drain.shapes if s in short and not s.placeholder and now.pods[s] <= before.pods[s]}
