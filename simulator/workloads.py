"""The controllers that make and remove pods: ReplicaSets and Jobs, driven by a trace."""

import math
from collections import Counter, defaultdict
from functools import partial

from fleet.core.constraints import Toleration
from fleet.core.resources import GPU, Resources
from fleet.model.pods import Owner, PodTemplate
from simulator.trace import Trace
from simulator.world import Family, SimPod, World


def template_of(requests: Resources, kind: str = "Job", name: str = "job") -> PodTemplate:
    """A trace's pod. Asking for a GPU tolerates the GPU taint, as the usual admission plugin arranges."""
    tolerations = (Toleration(GPU, "Exists"),) if requests.gpu else ()
    return PodTemplate(requests, labels={"app": name}, owner=Owner(kind, name), tolerations=tolerations)


def scale(world: World, family: Family, replicas: int) -> None:
    """Bring a ReplicaSet to a size. As in Kubernetes, pods are ranked once for the whole scale-in."""
    for _ in range(replicas - len(family.pods)):
        world.create(family)
    if (surplus := len(family.pods) - replicas) <= 0:
        return
    crowd = Counter(pod.node for pod in family.pods)

    def rank(pod: SimPod) -> tuple[bool, int, int, int, int]:
        age = world.now - (pod.scheduled if pod.node else pod.created)
        # Ages compare by their logarithm in nanoseconds, and then the pods' random UIDs decide.
        uid = pod.serial * 2654435761 % 2**32
        return pod.node is not None, pod.cost or 0, -crowd[pod.node], math.frexp(age * 1e9)[1], uid

    for pod in sorted(family.pods, key=rank)[:surplus]:
        world.delete(pod)


class Script:
    """A trace as steps in time, worked out once and played in any number of worlds."""

    def __init__(self, trace: Trace) -> None:
        self.templates: list[tuple[str, PodTemplate]] = []
        index: dict[tuple[str, Resources], int] = {}
        revisions: Counter[str] = Counter()
        resizes: dict[float, Counter[int]] = defaultdict(Counter)
        jobs: dict[float, list[tuple[int, float]]] = defaultdict(list)
        for row in sorted(trace.rows, key=lambda row: row.start):
            if (row.owner, row.requests) not in index:
                # An owner whose requests change has rolled out a new ReplicaSet.
                index[row.owner, row.requests] = len(self.templates)
                revisions[row.owner] += 1
                name = f"{row.owner or 'job'}-{revisions[row.owner]}"
                self.templates.append(
                    (row.owner, template_of(row.requests, "ReplicaSet" if row.owner else "Job", name))
                )
            family = index[row.owner, row.requests]
            if row.owner:
                resizes[row.start][family] += 1
                resizes[row.end][family] -= 1
            else:
                jobs[row.start].append((family, row.end - row.start))
        self.steps = [
            (time, sorted(resizes[time].items(), key=lambda item: item[1] > 0), jobs[time])
            for time in sorted(resizes.keys() | jobs.keys())
        ]

    def play(self, world: World) -> None:
        families = [world.family(name, template) for name, template in self.templates]

        def step(number: int) -> None:
            _, resizes, jobs = self.steps[number]
            for family, change in resizes:
                scale(world, families[family], len(families[family].pods) + change)
            for family, duration in jobs:
                world.create(families[family], duration)
            if number + 1 < len(self.steps):
                world.at(self.steps[number + 1][0], partial(step, number + 1))

        world.at(self.steps[0][0], partial(step, 0))
