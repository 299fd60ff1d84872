"""The controllers that make and remove pods: Deployments, ReplicaSets and Jobs, driven by a trace."""

import math
from collections import Counter, defaultdict
from functools import partial

from fleet.core import marks
from fleet.core.constraints import Toleration
from fleet.core.resources import GPU, Resources
from fleet.model.cluster import Workload
from fleet.model.pods import REVISION, Owner, PodTemplate, Surge
from simulator import rules
from simulator.history import Strategy
from simulator.rules import share_of
from simulator.trace import Past, Spec, Trace
from simulator.world import Family, SimNode, SimPod, World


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
    pod.cost = marks.FIRST_TO_GO if to_go else marks.LAST_TO_GO
    world.detach(pod, None)
    scale(world, pod.family, replicas)


class Deployment:
    """An owner's ReplicaSets, one for each template that it has had."""

    def __init__(self, world: World, first: Family, strategy: Strategy) -> None:
        self.world, self.first, self.strategy = world, first, strategy
        self.wanted: dict[Family, int] = {}
        """Those that have pods or should."""
        self.retiring: list[Family] = []
        self.current = first
        self.order: dict[Family, int] = {}

    def resize(self, family: Family, change: int, rolling: bool) -> None:
        self.wanted[family] = wanted = self.wanted.get(family, 0) + change
        if rolling and change < 0:
            self.retiring.append(family)
            return
        if family in self.retiring:
            self.retiring.remove(family)
        if rolling:
            self.current, family.on_ready = family, self._soon
        if self.retiring and family is self.current:
            self._roll()
        else:
            scale(self.world, family, wanted)

    def workload(self) -> Workload:
        """It has the template of the newest ReplicaSet in use."""
        self.wanted = {family: count for family, count in self.wanted.items() if count or family.pods}
        newest = max(self.wanted, key=self.order.__getitem__, default=self.first)
        template, replicas = (self.current if self.retiring else newest).template, sum(self.wanted.values())
        return Workload(
            template.namespace,
            self.first.name.rpartition("/")[2],
            template,
            replicas,
            rolling=bool(self.retiring),
            max_surge=share_of(self.strategy.max_surge, replicas, up=True),
            min_ready=self.strategy.min_ready,
        )

    def _soon(self) -> None:
        if self.retiring:
            self.world.at(self.world.now + self.strategy.min_ready, self._roll)

    def _roll(self) -> None:
        """As far as the strategy allows just now. Old pods that are not Ready cost nothing to stop."""
        new, wanted = self.current, self.wanted.get(self.current, 0)
        surge = share_of(self.strategy.max_surge, wanted, up=True)
        spare = share_of(self.strategy.max_unavailable, wanted, up=False) or int(not surge)
        for old in self.retiring:
            needed = wanted - spare - new.ready - sum(each.ready for each in self.retiring if each is not old)
            scale(self.world, old, max(0, min(old.replicas, needed)))
        self.retiring = [old for old in self.retiring if old.replicas]
        room = wanted + surge - sum(old.replicas for old in self.retiring)
        scale(self.world, new, min(wanted, max(room, new.replicas)))


class Script:
    """A trace as steps in time, worked out once and played in any number of worlds."""

    def __init__(self, trace: Trace) -> None:
        self.past = trace.past
        self.templates: list[tuple[str, PodTemplate]] = []
        self.specs: list[Spec | None] = []
        self.placed: dict[int, list[tuple[str, float]]] = defaultdict(list)
        """By template, the node and the duration of each pod that is running at the start."""
        index: dict[tuple[str, object], int] = {}
        revisions: Counter[str] = Counter()
        resizes: dict[float, Counter[int]] = defaultdict(Counter)
        jobs: dict[float, list[tuple[int, float]]] = defaultdict(list)
        for row in sorted(trace.rows, key=lambda row: row.start):
            if (key := (row.owner, row.spec or row.requests)) not in index:
                # An owner whose requests change has rolled out a new ReplicaSet.
                index[key] = len(self.templates)
                revisions[row.owner] += 1
                kind, revision = "ReplicaSet" if row.owner else "Job", str(revisions[row.owner])
                template = (
                    row.spec.template
                    if row.spec
                    else template_of(row.requests, kind, row.owner or "job", revision)
                )
                self.templates.append((row.owner, template))
                self.specs.append(row.spec)
            family = index[key]
            if row.node:
                self.placed[family].append((row.node, row.end - row.start))
            if row.owner:
                resizes[row.start][family] += 1
                resizes[row.end][family] -= 1
            elif not row.node:
                jobs[row.start].append((family, row.end - row.start))
        self.steps = [
            (time, sorted(resizes[time].items(), key=lambda item: item[1] > 0), jobs[time])
            for time in sorted(resizes.keys() | jobs.keys())
        ]

    def play(self, world: World) -> None:
        past, families, owners = self.past, list[Family](), dict[str, Deployment]()
        for (name, template), spec in zip(self.templates, self.specs, strict=True):
            families.append(family := world.family(name, template, spec.startup if spec else None))
            family.stop = spec.stop if spec else 0.0
            if name and name not in owners:
                strategy = past.strategies.get(name) if past else Strategy(name)
                owners[name] = Deployment(world, family, strategy or Strategy(name))
                world.deployments += [owners[name]] if strategy else []
            if name:
                owners[name].order[family] = len(families)
        if past:
            self._set_scene(world, past, families)
        rollouts = past.rollouts if past else ()

        def step(number: int) -> None:
            time, resizes, jobs = self.steps[number]
            for index, change in resizes:
                family = families[index]
                owners[family.name].resize(family, change, (time, family.name) in rollouts)
            for index, duration in jobs:
                world.create(families[index], duration)
            if number + 1 < len(self.steps):
                world.at(self.steps[number + 1][0], partial(step, number + 1))

        if self.steps:
            world.at(self.steps[0][0], partial(step, 0))

    def _set_scene(self, world: World, past: Past, families: list[Family]) -> None:
        """The nodes that were there at the start, with their pods, and the preemptions to come."""
        world.recorded = True
        rules.link(world, families, past.budgets)
        nodes, unnamed = dict[str, SimNode](), {id_: list(members) for id_, members in world.members.items()}
        for name, id_, created in past.nodes:
            if world.groups[id_].elastic:
                world.buy(world.groups[id_], 1, running=True)
                unnamed[id_].append(world.members[id_][-1])
            if unnamed[id_]:
                nodes[name] = unnamed[id_].pop()
                nodes[name].ready_at = created
        for index, places in self.placed.items():
            for name, duration in places:
                pod, node = world.create(families[index], duration), nodes.get(name)
                # A pod stays where it is, whatever its rules would now say.
                if node and node.has_room(pod.family):
                    world.bind(pod, node, running=True)
        for time, share in past.preemptions:
            world.at(time, partial(_preempt, world, share))


def _preempt(world: World, share: float) -> None:
    spot = [node for node in world.open if node.machine.spot]
    for node in world.random.sample(spot, min(len(spot), int(share * len(spot) + world.random.random()))):
        world.preempt(node)
