"""How busy each node is: what the metrics show, plus the pods that arrived too lately to show.

Metrics come by node, so a pod's use is an estimate: its share of its node's load, by requests. A pod
that was just placed is expected to use what its workload's settled replicas do, or else its requests.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet import tuning
from fleet.config.load import Load
from fleet.core.quantity import MIB
from fleet.core.resources import NOTHING, Resources
from fleet.model.nodes import Usage
from fleet.model.pods import Pod, PodTemplate
from fleet.model.snapshot import Snapshot
from fleet.state import State, UsageRecord

UNSTATED = Resources(100, 200 * MIB)
"""What the scheduler's own scoring assumes of a pod that requests nothing."""


class Reading(NamedTuple):
    """A node's load and thresholds, as fractions of its capacity. The load counts pods just placed."""

    cpu: float
    memory: float
    cpu_limit: float
    memory_limit: float
    capacity: Resources
    measured: Usage
    current: bool
    """False when the metrics have stopped, and this builds on the last that came."""

    @property
    def pressure(self) -> float:
        """The load over the nearer threshold: above 1 is too busy."""
        return max(self.cpu / self.cpu_limit, self.memory / self.memory_limit)

    @property
    def spare(self) -> Resources:
        cpu, memory = self.cpu_limit - self.cpu, self.memory_limit - self.memory
        return Resources(round(cpu * self.capacity.cpu), round(memory * self.capacity.memory))


def believable(usage: Usage, load: Load, now: float) -> bool:
    """NaN fails every comparison, so it is refused here too."""
    recent = usage.at - tuning.CLOCK_SKEW <= now < usage.at + load.stale_after
    return 0 <= usage.cpu <= 1 and 0 <= usage.memory <= 1 and recent


def _weight(template: PodTemplate) -> tuple[int, int]:
    if template.placeholder:
        return 0, 0
    return template.requests.cpu or UNSTATED.cpu, template.requests.memory or UNSTATED.memory


def _habit(template: PodTemplate) -> str:
    """The same for every revision of a Deployment, for as long as its requests stay."""
    name = template.workload or (template.namespace, sorted(template.labels.items()))
    return f"{name} {template.requests[:3]}"


@dataclass(frozen=True)
class UsageModel:
    """Recent metrics and pods. Without that history it falls back on requests."""

    records: Mapping[str, UsageRecord] = field(default_factory=dict)
    habits: Mapping[str, tuple[Resources, float]] = field(default_factory=dict)
    window: float = 1.0
    _rates: dict[str, tuple[float, float]] = field(default_factory=dict, compare=False, repr=False)

    def expected(self, template: PodTemplate) -> Resources:
        """What one more pod of a template will probably use."""
        habit = self.habits.get(_habit(template))
        return habit[0] if habit else Resources(*_weight(template))

    def use(self, pod: Pod) -> Resources:
        """What a pod would bring to another node: never less than it would count for on arriving there."""
        expected, record = self.expected(pod.template), self.records.get(pod.node)
        if record is None or pod.template.placeholder or pod.scheduled > record.usage.at - self.window:
            return NOTHING if pod.template.placeholder else expected
        shares = zip(expected, _weight(pod.template), self.rates(pod.node), strict=False)
        return Resources(*(max(least, round(weight * rate)) for least, weight, rate in shares))

    def placed_since(self, moment: float) -> frozenset[str]:
        recent = (record for record in self.records.values() if record.newest >= moment)
        return frozenset(pod.uid for record in recent for pod in record.pods if pod.scheduled >= moment)

    def rates(self, node: str) -> tuple[float, float]:
        """Real use for each unit of CPU and of memory requested."""
        if node not in self._rates:
            record, cpu, memory = self.records[node], 0.0, 0.0
            usage, size = record.usage, record.capacity
            for pod in record.pods:
                part = 1.0 if pod.scheduled <= usage.at - self.window else self._shown(usage, pod.scheduled)
                cpu_weight, memory_weight = _weight(pod.template)
                cpu, memory = cpu + cpu_weight * part, memory + memory_weight * part
            self._rates[node] = usage.cpu * size.cpu / (cpu or 1), usage.memory * size.memory / (memory or 1)
        return self._rates[node]

    def unseen(self, record: UsageRecord) -> tuple[float, float]:
        """Arrivals less departures, so that a rollout or a stream of short jobs is not counted twice."""
        usage, settled = record.usage, record.usage.at - self.window
        if record.newest <= settled:
            return 0.0, 0.0
        parts = [(p, 1 - self._shown(usage, p.scheduled)) for p in record.pods if p.scheduled > settled]
        parts += [(pod, -self._shown(usage, pod.scheduled, left)) for pod, left in record.departed]
        uses = [(self.expected(pod.template), part) for pod, part in parts]
        cpu, memory = (max(0.0, sum([use[k] * part for use, part in uses])) for k in (0, 1))
        return cpu, memory

    def _shown(self, usage: Usage, since: float, until: float = math.inf) -> float:
        """How much of the averaged window lies between two times."""
        return max(0.0, min(until, usage.at) - max(since, usage.at - self.window)) / self.window


def read(snapshot: Snapshot, state: State, load: Load) -> tuple[UsageModel, dict[str, Reading]]:
    """The model, and a reading for each node that has had believable metrics."""
    current = _follow(snapshot, state, load)
    model = UsageModel(state.usage, state.habits, load.window)
    if current and state.now - state.learned_at >= min(tuning.RELEARN, load.window / 2):
        _learn(model, state, current)
    limits = {name: load.limits(pool.load) for name, pool in snapshot.pools.items()}
    readings = {}
    for name, record in state.usage.items():
        pool, size, usage = snapshot.nodes[name].pool, record.capacity, record.usage
        cpu, memory = model.unseen(record)
        levels = usage.cpu + cpu / size.cpu, usage.memory + memory / size.memory
        thresholds = limits[pool.name] if pool else load.limits(None)
        readings[name] = Reading(*levels, *thresholds, size, usage, name in current)
    return model, readings


def _follow(snapshot: Snapshot, state: State, load: Load) -> dict[str, None]:
    """Bring the records up to date, and name the nodes whose metrics are current."""
    known, state.usage, current = state.usage, {}, dict[str, None]()
    horizon = state.now - load.window - load.stale_after
    for name, info in snapshot.nodes.items():
        node, last, usage = info.node, known.get(name), snapshot.cluster.usage.get(name)
        last = last if last and last.created == node.created else None
        fresh = usage if usage and believable(usage, load, state.now) else None
        if min(node.capacity[:2]) <= 0 or not (usage := fresh or (last.usage if last else None)):
            continue
        if fresh:
            current[name] = None
        departed = [entry for entry in last.departed if entry[1] > horizon] if last else []
        if last and last.pods is info.pods:
            newest = last.newest
        else:
            present = {pod.uid for pod in info.pods}
            newest = max([pod.scheduled for pod in info.pods], default=0.0)
            departed += [(pod, state.now) for pod in (last.pods if last else ()) if pod.uid not in present]
        record = UsageRecord(node.created, node.capacity, usage, info.pods, newest, tuple(departed))
        state.usage[name] = record
    return current


def _learn(model: UsageModel, state: State, nodes: Mapping[str, None]) -> None:
    rates = defaultdict[PodTemplate, list[tuple[float, float]]](list)
    for name in nodes:
        record, rate = model.records[name], model.rates(name)
        for pod in record.pods:
            if pod.scheduled <= record.usage.at - model.window:
                rates[pod.template].append(rate)
    # A habit outlives its pods, so that it still holds while their successors settle.
    for key in [key for key, (_, until) in state.habits.items() if until <= state.now]:
        del state.habits[key]
    for template, seen in rates.items():
        by_resource = zip(_weight(template), *seen, strict=True)
        use = [round(weight * sum(each) / len(seen)) for weight, *each in by_resource]
        state.habits[_habit(template)] = Resources(*use), state.now + 2 * model.window
    state.learned_at = state.now
