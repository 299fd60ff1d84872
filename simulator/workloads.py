"""The controllers that make and remove pods: ReplicaSets and Jobs, driven by a trace."""

import math
from collections import Counter, defaultdict
from functools import partial

from fleet.core import marks
from fleet.core.constraints import Toleration
from fleet.core.resources import GPU, Resources
from fleet.model.pods import REVISION, Owner, PodTemplate, Surge
from simulator.trace import Trace
from simulator.world import Family, SimPod, World


def template_of(requests: Resources, kind: str = "Job", name: str = "job", revision: str = "") -> PodTemplate:
    """A trace's pod. Asking for a GPU tolerates the GPU taint, as the usual admission plugin arranges."""
    tolerations = (Toleration(GPU, "Exists"),) if requests.gpu else ()
    namespace, _, name = name.rpartition("/")
    labels = {"app": name} | ({REVISION: revision} if revision else {})
    owner = Owner(kind, f"{name}-{revision}" if revision else name)
    return PodTemplate(requests, namespace or "default", labels, owner, tolerations=tolerations)


def scale(world: World, family: Family, replicas: int) -> None:
    """Bring a ReplicaSet to a size. As in Kubernetes, pods are ranked once for the whole scale-in."""
    for _ in range(replicas - family.replicas):
        world.create(family)
    if (surplus := family.replicas - replicas) <= 0:
        return
    attached = [pod for pod in family.pods if not pod.surge]
    crowd = Counter(pod.node for pod in attached)

    def rank(pod: SimPod) -> tuple[bool, bool, int, int, int, int]:
        age = world.now - (pod.scheduled if pod.node else pod.created)
        # Ages compare by their logarithm in nanoseconds, and then the pods' random UIDs decide.
        uid = pod.serial * 2654435761 % 2**32
        return pod.node is not None, pod.ready, pod.cost or 0, -crowd[pod.node], math.frexp(age * 1e9)[1], uid

    for pod in sorted(attached, key=rank)[:surplus]:
        world.delete(pod)


def detach(world: World, pod: SimPod) -> None:
    """A pod loses its label, and its ReplicaSet makes another. Every such surge counts, even if undone."""
    world.detach(pod, Surge(pod.family.template.labels[REVISION], world.now))
    world.create(pod.family).successor = True
    world.surges += 1


def restore(world: World, pod: SimPod, to_go: bool) -> None:
    replicas = pod.family.replicas
    pod.cost = marks.FIRST_TO_GO if to_go else None
    world.detach(pod, None)
    scale(world, pod.family, replicas)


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
                kind, revision = "ReplicaSet" if row.owner else "Job", str(revisions[row.owner])
                self.templates.append(
                    (row.owner, template_of(row.requests, kind, row.owner or "job", revision))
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
                scale(world, families[family], families[family].replicas + change)
            for family, duration in jobs:
                world.create(families[family], duration)
            if number + 1 < len(self.steps):
                world.at(self.steps[number + 1][0], partial(step, number + 1))

        world.at(self.steps[0][0], partial(step, 0))
