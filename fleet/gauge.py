"""How busy each node is: what the metrics show, plus the pods that arrived too lately to show.

Metrics come by node, so a pod's use is an estimate: its share of its node's load, by requests. A pod
that was just placed is expected to use what its workload's settled replicas do, or else its requests.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet.cluster import Host, Pod, Shape, Usage
from fleet.config.load import Load
from fleet.quantity import MIB
from fleet.resources import NOTHING, Resources
from fleet.scene import Scene

UNSTATED = Resources(100, 200 * MIB)
"""What the scheduler's own scoring assumes of a pod that requests nothing."""
CLOCK_SKEW = 60.0
RELEARN = 60.0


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
    return (
        0 <= usage.cpu <= 1
        and 0 <= usage.memory <= 1
        and usage.at - CLOCK_SKEW <= now < usage.at + load.stale_after
    )


def _weight(shape: Shape) -> tuple[int, int]:
    if shape.placeholder:
        return 0, 0
    return shape.requests.cpu or UNSTATED.cpu, shape.requests.memory or UNSTATED.memory


def _workload(shape: Shape) -> Hashable:
    """The same for every revision of a Deployment, for as long as its requests stay."""
    name = shape.owner.name if shape.owner else tuple(shape.labels.items())
    if isinstance(name, str):
        name = name.removesuffix(f"-{shape.labels.get('pod-template-hash')}")
    return shape.namespace, name, shape.requests


@dataclass
class _Record:
    """What is remembered of one node."""

    host: Host
    usage: Usage
    newest: float = 0.0
    """When its newest pod was placed."""
    departed: list[tuple[Pod, float]] = field(default_factory=list)
    """Pods that are still in the average, with when they went."""

    def __post_init__(self) -> None:
        self._note_newest()

    def follow(self, host: Host, now: float) -> None:
        if host is not self.host:
            present = {pod.uid for pod in host.pods}
            self.departed += [(pod, now) for pod in self.host.pods if pod.uid not in present]
            self.host = host
            self._note_newest()

    def _note_newest(self) -> None:
        self.newest = max((pod.scheduled for pod in self.host.pods), default=0.0)

    def shown(self, window: float, since: float, until: float = math.inf) -> float:
        """How much of the averaged window lies between two times."""
        return max(0.0, min(until, self.usage.at) - max(since, self.usage.at - window)) / window

    def rates(self, window: float) -> tuple[float, float]:
        """Real use for each unit of CPU and of memory requested."""
        cpu = memory = 0.0
        settled = self.usage.at - window
        for pod in self.host.pods:
            part = 1.0 if pod.scheduled <= settled else self.shown(window, pod.scheduled)
            cpu_weight, memory_weight = _weight(pod.shape)
            cpu += cpu_weight * part
            memory += memory_weight * part
        capacity = self.host.node.capacity
        return self.usage.cpu * capacity.cpu / (cpu or 1), self.usage.memory * capacity.memory / (memory or 1)


class Gauge:
    """Remembers recent metrics and pods. Without that history it falls back on requests."""

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}
        self._habits: dict[Hashable, tuple[Resources, float]] = {}
        self._learned = -math.inf
        self._window = 1.0
        self._rates: dict[str, tuple[float, float]] = {}

    def read(self, scene: Scene, load: Load) -> dict[str, Reading]:
        """A reading for each node that has had believable metrics."""
        self._window, self._rates = load.window, {}
        current = set(self._follow(scene, load))
        if current and scene.now - self._learned >= min(RELEARN, load.window / 2):
            self._learn(current, scene.now)
        limits = {name: load.limits(pool.load) for name, pool in scene.pools.items()}
        readings = {}
        for name, record in self._records.items():
            pool, capacity, usage = scene.sites[name].pool, record.host.node.capacity, record.usage
            cpu, memory = self._unseen(record)
            readings[name] = Reading(
                usage.cpu + cpu / capacity.cpu,
                usage.memory + memory / capacity.memory,
                *(limits[pool.name] if pool else load.limits(None)),
                capacity,
                usage,
                name in current,
            )
        return readings

    def expected(self, shape: Shape) -> Resources:
        """What one more pod of this shape will probably use."""
        habit = self._habits.get(_workload(shape))
        return habit[0] if habit else Resources(*_weight(shape))

    def use(self, pod: Pod) -> Resources:
        """What a pod would bring to another node: never less than it would count for on arriving there."""
        expected, record = self.expected(pod.shape), self._records.get(pod.node)
        if record is None or pod.shape.placeholder or pod.scheduled > record.usage.at - self._window:
            return NOTHING if pod.shape.placeholder else expected
        if pod.node not in self._rates:
            self._rates[pod.node] = record.rates(self._window)
        (cpu_rate, memory_rate), (cpu, memory) = self._rates[pod.node], _weight(pod.shape)
        return Resources(
            max(expected.cpu, round(cpu * cpu_rate)), max(expected.memory, round(memory * memory_rate))
        )

    def placed_since(self, moment: float) -> frozenset[str]:
        hosts = (record.host for record in self._records.values() if record.newest >= moment)
        return frozenset(pod.uid for host in hosts for pod in host.pods if pod.scheduled >= moment)

    def _follow(self, scene: Scene, load: Load) -> Iterator[str]:
        """Bring the records up to date, and name the nodes whose metrics are current."""
        known, self._records = self._records, {}
        horizon = scene.now - load.window - load.stale_after
        for name, host in scene.cluster.hosts.items():
            record, usage = known.get(name), scene.cluster.usage.get(name)
            if record and record.host.node.created != host.node.created:
                record = None
            if min(host.node.capacity[:2]) <= 0:
                continue
            if usage and believable(usage, load, scene.now):
                record = record or _Record(host, usage)
                record.usage = usage
                yield name
            if record:
                record.follow(host, scene.now)
                if record.departed:
                    record.departed = [entry for entry in record.departed if entry[1] > horizon]
                self._records[name] = record

    def _learn(self, nodes: set[str], now: float) -> None:
        by_shape: defaultdict[Shape, list[float]] = defaultdict(lambda: [0.0, 0.0, 0])
        for name in nodes:
            record = self._records[name]
            cpu_rate, memory_rate = record.rates(self._window)
            settled = record.usage.at - self._window
            for pod in record.host.pods:
                if pod.scheduled <= settled:
                    sums = by_shape[pod.shape]
                    sums[0] += cpu_rate
                    sums[1] += memory_rate
                    sums[2] += 1
        # A habit outlives its pods, so that it still holds while their successors settle.
        self._habits = {key: habit for key, habit in self._habits.items() if habit[1] > now}
        for shape, (cpu_rates, memory_rates, count) in by_shape.items():
            cpu, memory = _weight(shape)
            use = Resources(round(cpu * cpu_rates / count), round(memory * memory_rates / count))
            self._habits[_workload(shape)] = use, now + 2 * self._window
        self._learned = now

    def _unseen(self, record: _Record) -> tuple[float, float]:
        """Arrivals less departures, so that a rollout or a stream of short jobs is not counted twice."""
        window, settled = self._window, record.usage.at - self._window
        if record.newest <= settled:
            return 0.0, 0.0
        parts = [
            (pod, 1 - record.shown(window, pod.scheduled))
            for pod in record.host.pods
            if pod.scheduled > settled
        ]
        parts += [(pod, -record.shown(window, pod.scheduled, left)) for pod, left in record.departed]
        uses = [(self.expected(pod.shape), part) for pod, part in parts]
        cpu = sum(use.cpu * part for use, part in uses)
        memory = sum(use.memory * part for use, part in uses)
        return max(cpu, 0.0), max(memory, 0.0)
