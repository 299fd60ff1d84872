"""A history as a trace: what its workloads asked for, without what the autoscaler of the time did to them.

A pod that was evicted and the one made in its place are one replica. A rollout is one request to change
the template, which each policy then carries out at its own pace.
"""

import bisect
import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from fleet.core.constraints import ARCH_LABEL, ZONE_LABEL, Requirement, Selector
from fleet.core.quantity import HOUR
from fleet.model.pods import REVISION, Owner, PodTemplate
from simulator.estate import POOL_LABEL, Estate
from simulator.history import History, Pod, Strategy
from simulator.inventory import Inventory, Life
from simulator.trace import Past, Row, Spec, Standing, Trace

REPLICATORS = ("ReplicaSet", "ReplicationController", "StatefulSet")
LONGEST_ROLLOUT = HOUR
"""Two templates that ran side by side for longer were meant to, and are replayed as they were."""
RETRIED_WITHIN = 400.0
"""A Job's controller backs off for six minutes at most."""
RETURNS_WITHIN = 900.0
"""A Spot node whose name is back by then was preempted, and recreated by its MIG."""
LONGEST_STARTUP = 900.0
"""A pod that became Ready later than this had been so before, and then failed for a while."""


class Replay(NamedTuple):
    trace: Trace
    evictions: int
    waits: list[float]
    """Of the pods in the history."""
    notes: list[str]


class _Step(NamedTuple):
    time: float
    change: int
    spec: Spec
    node: str = ""


def replay(past: History, found: Inventory, estate: Estate) -> Replay:
    return _Replayer(past, found, estate).run()


class _Replayer:
    def __init__(self, past: History, found: Inventory, estate: Estate) -> None:
        self.past, self.estate, self.lives = past, estate, found.lives
        self.slack = 3 + 2 * past.resolution
        """Events this close may have happened together."""
        self.named = defaultdict[str, list[Life]](list)
        for life in self.lives:
            self.named[life.node.name].append(life)
        self.preempted = {
            first.node.id: first
            for lives in self.named.values()
            for first, second in itertools.pairwise(lives)
            if first.machine.spot and second.start < first.end + RETURNS_WITHIN
        }
        selectors = {term.selector for each in past.templates for term in each.pod_terms}
        selectors |= {rule.selector for each in past.templates for rule in each.spreads}
        selectors |= {budget.selector for budget in past.budgets}
        asked = {requirement for each in selectors for requirement in each}
        self.read_keys = {each.key for each in asked if each.operator != "In"} | {REVISION}
        self.read_labels = {(each.key, value) for each in asked for value in each.values}
        self.rollouts: set[tuple[float, str]] = set()
        self.evictions = 0
        self.kept_off = 0

    def run(self) -> Replay:
        past, notes = self.past, []
        workloads, expendable = defaultdict[tuple[bool, str], list[Pod]](list), 0
        for pod in past.pods:
            template = past.templates[pod.template]
            if template.per_node or template.placeholder or self._end(pod) <= self._start(pod):
                continue
            if template.expendable:
                expendable += 1
                continue
            workloads[_is_replica(template), template.workload or pod.id].append(pod)
        rows, strategies, tasks = list[Row](), dict[str, Strategy](), dict[object, Spec]()
        # They may have waited for something that no node cures, such as a volume or a scheduling gate.
        stuck = [key for key, pods in workloads.items() if all(pod.bound is None for pod in pods)]
        if idle := [workloads.pop(key)[0].name for key in stuck]:
            notes.append(f"Workloads that never got a node are left out: {len(idle):,}, such as {min(idle)}.")
        for (replicas, name), pods in workloads.items():
            if not replicas:
                rows += self._tasks(pods, tasks)
                continue
            kind, _, owner = name.partition(" ")
            if kind == "Deployment":
                strategies[owner] = past.strategies.get(owner, Strategy(owner))
            rows += self._replicas(owner if kind == "Deployment" else name, pods, kind == "Deployment")
        if expendable:
            notes.append(f"Pods of too low a priority to be bought for are left out: {expendable:,}.")
        if not past.has_affinity:
            kept = f" Workloads kept off Spot or an architecture that they never ran on: {self.kept_off:,}."
            notes.append(
                "Metrics have no affinity or spread, so every simulated row packs more freely than your "
                f"cluster may; `spillway record` has them.{kept * bool(self.kept_off)}"
            )
        setting = Past(
            past.start,
            past.end,
            tuple(self._standing()),
            strategies,
            frozenset(self.rollouts),
            tuple(past.budgets),
            tuple(self._preemptions()),
        )
        bound = (pod for pods in workloads.values() for pod in pods if pod.bound is not None)
        waits = [max(0.0, min(pod.bound or 0.0, past.end) - self._start(pod)) for pod in bound]
        return Replay(
            Trace(tuple(sorted(rows, key=lambda row: row.start)), setting), self.evictions, waits, notes
        )

    def _start(self, pod: Pod) -> float:
        return max(pod.created, self.past.start)

    def _end(self, pod: Pod) -> float:
        """When its controller stopped counting it. A StatefulSet counts a pod until it has gone."""
        owner = self.past.templates[pod.template].owner
        deleted = None if owner and owner.kind == "StatefulSet" else pod.deleted
        return min(time for time in (deleted, pod.ended, self.past.end) if time is not None)

    def _life(self, pod: Pod) -> Life | None:
        lives = self.named.get(pod.node, [])
        earlier = [life for life in lives if life.node.created <= (pod.bound or 0.0) + self.slack]
        return earlier[-1] if earlier else next(iter(lives), None)

    def _first_node(self, pod: Pod) -> str:
        return pod.node if pod.bound is not None and pod.bound <= self.past.start else ""

    def _lost_its_node(self, pod: Pod) -> Life | None:
        """The node, if the pod went with it: by a drain, or by a preemption."""
        life, end = self._life(pod), self._end(pod)
        return life if life and end < self.past.end > life.end and life.end < end + RETURNS_WITHIN else None

    def _count_eviction(self, pod: Pod) -> None:
        life = self._lost_its_node(pod)
        self.evictions += bool(life and life.pool.elastic and life.node.id not in self.preempted)

    # Replicas

    def _replicas(self, owner: str, pods: list[Pod], rolls: bool) -> Iterator[Row]:
        specs, barred, times = dict[object, Spec](), self._barred(pods), self._times(pods)
        by_spec = defaultdict[Spec, list[Pod]](list)
        zones = {pod.name: life.zone for pod in pods if pod.volumes and (life := self._life(pod))}
        for pod in pods:
            # A disk stays in its zone, and a Deployment's pods all have the same disks.
            zone = zones.get(pod.name, "") if not rolls else ""
            if rolls and len(set(zones.values())) == 1:
                zone = next(iter(zones.values()))
            by_spec[self._spec(pod, barred, zone, times, specs)].append(pod)
        steps = sorted(
            (step for spec, alike in by_spec.items() for step in self._steps(spec, alike)),
            key=lambda step: step[:2],
        )
        running = defaultdict[Spec, list[_Step]](list)
        for step in self._with_rollouts(owner, steps) if rolls and len(by_spec) > 1 else steps:
            if step.change > 0:
                running[step.spec].append(step)
            elif (begun := running[step.spec].pop()).time < step.time:
                yield Row(begun.time, step.time, step.spec.template.requests, owner, 0, step.spec, begun.node)

    def _steps(self, spec: Spec, pods: list[Pod]) -> Iterator[_Step]:
        """Each start and end, less the ends that a start made good."""
        starts = sorted((self._start(pod), self._first_node(pod)) for pod in pods)
        first = bisect.bisect(starts, (self.past.start, "\uffff"))
        yield from (_Step(time, 1, spec, node) for time, node in starts[:first])
        for pod in sorted(pods, key=self._end):
            end = self._end(pod)
            while first < len(starts) and (
                starts[first][0] < end - self.slack or starts[first][0] <= self._start(pod)
            ):
                yield _Step(starts[first][0], 1, spec)
                first += 1
            if first < len(starts) and starts[first][0] <= end + self.slack and end < self.past.end:
                first += 1
                self._count_eviction(pod)
            else:
                yield _Step(end, -1, spec)
        yield from (_Step(time, 1, spec) for time, _ in starts[first:])

    def _with_rollouts(self, owner: str, steps: list[_Step]) -> Iterator[_Step]:
        """In place of each rollout's many steps, one that changes every replica, and one to its last size."""
        counts, index = Counter[Spec](), 0
        while index < len(steps):
            step = steps[index]
            if (
                len(counts) == 1
                and step.time > self.past.start
                and (end := self._rollout(counts, steps, index))
            ):
                ((old, size),), (last, new, new_size) = counts.items(), end
                self.rollouts.add((step.time, owner))
                yield from [_Step(step.time, -1, old)] * size + [_Step(step.time, 1, new)] * size
                resize = _Step(steps[last].time + 1e-3, 1 if new_size > size else -1, new)
                yield from [resize] * abs(new_size - size)
                counts, index = Counter({new: new_size}), last + 1
                continue
            yield step
            counts[step.spec] += step.change
            counts, index = +counts, index + 1

    def _rollout(self, counts: Counter[Spec], steps: list[_Step], first: int) -> tuple[int, Spec, int] | None:
        """If one begins with this step: its last step, and the template and the size that it ends with."""
        (old,), began = counts, steps[first].time
        soon = itertools.takewhile(lambda n: steps[n].time <= began + self.slack, range(first, len(steps)))
        if all(steps[n].spec is old for n in soon):
            return None
        counts = counts.copy()
        for index in range(first, len(steps)):
            step = steps[index]
            if step.time > began + LONGEST_ROLLOUT or step.time >= self.past.end:
                break
            counts[step.spec] += step.change
            settled = index + 1 == len(steps) or steps[index + 1].time > step.time + self.slack
            if settled and len(left := +counts) == 1:
                ((new, size),) = left.items()
                return None if new is old else (index, new, size)
        return None

    # Jobs and other pods that run until they are done

    def _tasks(self, pods: list[Pod], specs: dict[object, Spec]) -> Iterator[Row]:
        """One that lost its node is left out, and its successor is due from the time that it was."""
        barred, lost = self._barred(pods), list[tuple[float, float, Pod]]()
        for pod in sorted(pods, key=self._start):
            start, node = self._start(pod), self._first_node(pod)
            for earlier in lost:
                if -self.slack <= start - earlier[0] <= RETRIED_WITHIN:
                    lost.remove(earlier)
                    self._count_eviction(earlier[2])
                    start = earlier[1]
                    break
            if pod.bound is None:
                continue
            if not pod.succeeded and len(pods) > 1 and self._lost_its_node(pod):
                lost.append((self._end(pod), start, pod))
            else:
                yield from self._task(pod, start, node, barred, specs)
        for _, start, pod in lost:
            yield from self._task(pod, start, self._first_node(pod), barred, specs)

    def _task(
        self, pod: Pod, start: float, node: str, barred: Selector, specs: dict[object, Spec]
    ) -> Iterator[Row]:
        end = self.past.end if pod.ended is None else min(pod.ended, self.past.end)
        life = self._life(pod) if pod.volumes else None
        spec = self._spec(pod, barred, life.zone if life else "", (0.0, 0.0), specs)
        ran = end - (start if end == self.past.end else max(pod.bound or 0.0, self.past.start))
        if ran > 0:
            yield Row(start, start + ran, spec.template.requests, "", 0, spec, node)

    # Templates

    def _spec(
        self,
        pod: Pod,
        barred: Selector,
        zone: str,
        times: tuple[float | None, float],
        known: dict[object, Spec],
    ) -> Spec:
        """Pods share one unless they differ in a way that the model reads."""
        if (shortcut := (pod.template, barred, zone)) in known:
            return known[shortcut]
        template = self.past.templates[pod.template]
        extra = barred + ((Requirement(ZONE_LABEL, "In", (zone,)),) if zone else ())
        if template.extended:
            wanted = {name for name, _ in template.extended}
            pools = (p for p, of in self.estate.machines.items() if wanted <= dict(of.extended).keys())
            extra += (Requirement(POOL_LABEL, "In", tuple(pools)),)
        labels = {
            k: v for k, v in template.labels.items() if k in self.read_keys or (k, v) in self.read_labels
        }
        owner = template.owner
        template = replace(
            template,
            requests=template.requests._replace(storage=0),
            labels=labels,
            owner=owner if owner is None or _is_replica(template) else Owner(owner.kind, "job"),
            extended=(),
            node_terms=tuple(term + extra for term in template.node_terms or ((),) if term + extra),
        )
        known[shortcut] = known.setdefault(repr(template), Spec(template, *times))
        return known[shortcut]

    def _times(self, pods: Sequence[Pod]) -> tuple[float | None, float]:
        """How long they usually take to become Ready, and to stop."""
        starts = [p.ready - p.bound for p in pods if p.ready is not None and p.bound is not None]
        starts = [each for each in starts if 0 <= each <= LONGEST_STARTUP]
        served = (p for p in pods if p.ready is not None)
        stops = [p.ended - p.deleted for p in served if p.deleted is not None and p.ended is not None]
        stop = statistics.median_high(stops) if stops else 0.0
        return statistics.median(starts) if starts else None, stop if stop > self.past.resolution else 0.0

    def _barred(self, pods: Iterable[Pod]) -> Selector:
        """With affinity unknown, Spot and other architectures are for the workloads seen to run on them."""
        if self.past.has_affinity:
            return ()
        homes = [life.machine for life in map(self._life, pods) if life]
        spot, arches = any(each.spot for each in homes), {each.labels.get(ARCH_LABEL) for each in homes}
        pools = tuple(
            pool
            for pool, machine in self.estate.machines.items()
            if homes and pool in self._pools_seen
            if (machine.spot and not spot) or machine.labels.get(ARCH_LABEL) not in arches
        )
        self.kept_off += bool(pools)
        return (Requirement(POOL_LABEL, "NotIn", pools),) if pools else ()

    @cached_property
    def _pools_seen(self) -> set[str]:
        return {life.pool.name for life in self.lives}

    # Nodes

    def _standing(self) -> Iterator[Standing]:
        """Those that their pool would buy again, or that are fixed."""
        groups = dict[tuple[str, ...], str]()
        for group in self.estate.groups:
            assert group.machine is not None
            groups.setdefault((group.pool, group.machine.type), group.id)
            groups.setdefault((group.pool, group.machine.type, group.zone), group.id)
        for life in self.lives:
            kind = life.pool.name, life.machine.type
            if life.node.created <= self.past.start and kind in groups:
                yield Standing(
                    life.node.name, groups.get((*kind, life.zone), groups[kind]), life.node.created
                )

    def _preemptions(self) -> Iterator[tuple[float, float]]:
        spot = [life for life in self.lives if life.machine.spot]
        starts, ends = sorted(life.start for life in spot), sorted(life.end for life in spot)
        for time in sorted(life.end for life in self.preempted.values()):
            yield time, 1 / max(1, bisect.bisect(starts, time) - bisect.bisect_left(ends, time))


def _is_replica(template: PodTemplate) -> bool:
    return template.owner is not None and template.owner.kind in REPLICATORS
