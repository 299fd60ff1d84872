"""Which nodes are too busy for more pods, and what they should carry because of it.

The scheduler and the autoscaler both obey a taint, so one taint keeps pods off a busy node and gets a
node added when all are busy. Nothing here evicts, and without current metrics nothing is tainted.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet import crane, marks
from fleet.cluster import Pod
from fleet.config.load import Load
from fleet.config.pools import Pool
from fleet.constraints import Taint
from fleet.gauge import Gauge, Reading
from fleet.groups import Machine
from fleet.plan import Notice
from fleet.relief import Relief
from fleet.resources import Resources, total
from fleet.scene import Scene, Site

COOL = 0.9
"""A busy node stays busy until its load is under this share of its thresholds."""
FULL = Resources(-1, -1)
"""Spare room that holds no pod, however idle."""
VIEW_LAG = 5.0
"""How far the cluster view may be behind the scheduler."""


class Standing(NamedTuple):
    """A node as the extender sees it, in millicores and bytes."""

    cpu: float
    memory: float
    cpu_limit: float
    memory_limit: float
    cpu_capacity: int
    memory_capacity: int
    elastic: bool
    busy: bool
    measured: bool
    """False where requests stand in for metrics. That is good enough for a score, but not for a refusal."""


@dataclass(frozen=True)
class Heat:
    hot: Mapping[str, str] = field(default_factory=dict)
    """Nodes to hold against scale-down and never plan onto, each with the reason."""
    taints: Mapping[str, tuple[Taint, ...]] = field(default_factory=dict)
    annotations: Mapping[str, crane.Annotations] = field(default_factory=dict)
    spare: Mapping[str, Resources] = field(default_factory=dict)
    """Real CPU and memory left below the thresholds: negative on a busy node, or one never measured."""
    notices: tuple[Notice, ...] = ()
    wake_at: float = math.inf
    busy: frozenset[str] = frozenset()
    """The nodes over a threshold, in either mode."""
    readings: Mapping[str, Reading] = field(default_factory=dict)
    standings: Mapping[str, Standing] = field(default_factory=dict)
    """Made here, in the planning pass, so that no call of the scheduler waits for them."""
    arrived: frozenset[str] = frozenset()
    """The uids of the pods that the readings have only just begun to count."""
    load: Load | None = None
    gauge: Gauge = field(default_factory=Gauge)

    def use(self, pod: Pod) -> Resources:
        """The real CPU and memory that a pod would bring to another node."""
        return self.gauge.use(pod)

    def spare_when_new(self, pool: Pool, machine: Machine) -> Resources | None:
        """The real CPU and memory that a new node could take before it is too busy."""
        return _allowed(self.load, pool, machine.capacity) if self.load else None


class Thermostat:
    """Holds timers and recent history. After a restart, the taints on the nodes say which were busy."""

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._gauge = Gauge()
        self._relief = Relief()
        self._busy: dict[str, bool] = {}
        self._bulletins: dict[str, crane.Bulletin] = {}

    def assess(self, scene: Scene) -> Heat:
        load = scene.config.load
        if load is None:
            self._forget()
            return Heat()
        readings = self._gauge.read(scene, load)
        self._busy = {
            name: self._is_busy(scene.sites[name], reading, scene.now - load.window)
            for name, reading in readings.items()
        }
        busy = {name: reading for name, reading in readings.items() if self._busy[name] and reading.current}
        hard = load.mode == "hard"
        opened = self._relief.openings(scene, busy if hard and load.taints else {}, load.strict)
        taints = {name: (marks.HOT if hard and name not in opened else marks.BUSY,) for name in busy}
        return Heat(
            hot={name: _reason(reading) for name, reading in busy.items()} if hard else {},
            taints=taints if load.taints else {},
            annotations=self._publish(load, readings),
            spare={
                name: self._spare(site, readings.get(name), scene, load) for name, site in scene.sites.items()
            },
            notices=(*_blind_spots(scene, load, readings), *opened.values()),
            wake_at=min(self._relief.wake_at, _next_change(scene, load, readings)),
            busy=frozenset(busy),
            readings=readings,
            standings=_standings(scene, load, readings, busy) if load.extender else {},
            arrived=self._gauge.placed_since(scene.now - 2 * VIEW_LAG),
            load=load,
            gauge=self._gauge,
        )

    def _is_busy(self, site: Site, reading: Reading, window_start: float) -> bool:
        pressure = reading.pressure
        if pressure <= COOL:
            return False
        # A new node's average is its boot, and an empty one's load is not from pods. Closing either would
        # buy another just like it, and so on up to the pool's max.
        if site.elastic and (site.host.node.created > window_start or not site.host.demand.pods):
            return False
        tainted = marks.HOT in site.host.node.taints or marks.BUSY in site.host.node.taints
        return pressure > 1 or self._busy.get(site.name, tainted)

    def _spare(self, site: Site, reading: Reading | None, scene: Scene, load: Load) -> Resources:
        """Going blind never makes room: the last metrics stand, and a node that never had any offers none."""
        if reading:
            return FULL if self._busy[site.name] else reading.spare
        if _is_overdue(site, load, scene.now):
            return FULL
        taken = total([self._gauge.expected(pod.shape) for pod in site.host.pods])
        return _allowed(load, site.pool, site.host.node.capacity).minus(taken)

    def _publish(self, load: Load, readings: Mapping[str, Reading]) -> dict[str, crane.Annotations]:
        if load.crane is None:
            self._bulletins = {}
            return {}
        self._bulletins = {name: self._bulletins.get(name) or crane.Bulletin() for name in readings}
        return {
            name: self._bulletins[name].update(reading.measured, load.crane.timezone, load.window)
            for name, reading in readings.items()
            if reading.current
        }


def _allowed(load: Load, pool: Pool | None, capacity: Resources) -> Resources:
    cpu, memory = load.limits(pool.load if pool else None)
    return Resources(round(cpu * capacity.cpu), round(memory * capacity.memory))


def _is_overdue(site: Site, load: Load, now: float) -> bool:
    """Whether the node is old enough that it should have metrics."""
    return site.host.node.created <= now - load.window - load.stale_after


def _standings(
    scene: Scene, load: Load, readings: Mapping[str, Reading], busy: Collection[str]
) -> dict[str, Standing]:
    standings = {}
    for name, site in scene.sites.items():
        cores, size = site.host.node.capacity[:2]
        if cores <= 0 or size <= 0:
            continue
        cpu_limit, memory_limit = load.limits(site.pool.load if site.pool else None)
        reading = readings.get(name)
        measured = reading is not None and reading.current
        cpu, memory = (
            (reading.cpu * cores, reading.memory * size) if reading and measured else site.host.used[:2]
        )
        limits = cpu_limit * cores, memory_limit * size
        standings[name] = Standing(cpu, memory, *limits, cores, size, site.elastic, name in busy, measured)
    return standings


def _reason(reading: Reading) -> str:
    cpu = ("CPU", reading.cpu, reading.measured.cpu, reading.cpu_limit)
    memory = ("memory", reading.memory, reading.measured.memory, reading.memory_limit)
    name, level, measured, limit = max(cpu, memory, key=lambda each: each[1] / each[3])
    text = f"real {name} use is {measured:.0%}"
    if level - measured >= 0.01:
        text += f", or {level:.0%} with the pods just placed"
    if level > limit:
        return f"{text}, over the {limit:.0%} threshold"
    return f"{text}, not yet back under {limit * COOL:.0%}"


def _blind_spots(scene: Scene, load: Load, readings: Mapping[str, Reading]) -> list[Notice]:
    blind = sorted(
        name
        for name, site in scene.sites.items()
        if site.pool and site.host.node.ready and not site.leaving and _is_overdue(site, load, scene.now)
        if name not in readings or not readings[name].current
    )
    if not blind:
        return []
    some = ", ".join(blind[:3]) + (" and others" if blind[3:] else "")
    return [
        Notice(
            "load-unknown",
            "load",
            f"no current load metrics for {some}; they take new pods, but none is moved to them on a guess",
        )
    ]


def _next_change(scene: Scene, load: Load, readings: Mapping[str, Reading]) -> float:
    """When metrics go stale, or a node stops being new."""
    times = [reading.measured.at + load.stale_after for reading in readings.values() if reading.current]
    for name, site in scene.sites.items():
        times.append(site.host.node.created + load.window + (0 if name in readings else load.stale_after))
    return min((at for at in times if at > scene.now), default=math.inf)
