"""Which nodes are too busy for more pods, and what they should carry because of it.

The scheduler and the autoscaler both obey a taint, so one taint keeps pods off a busy node and gets a
node added when all are busy. Nothing here evicts, and without current metrics nothing is tainted.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from fleet import crane, marks
from fleet.cluster import Pod
from fleet.config.load import Load
from fleet.config.pools import Pool
from fleet.constraints import Taint
from fleet.gauge import Gauge, Reading
from fleet.groups import Machine
from fleet.plan import Notice
from fleet.relief import Relief
from fleet.resources import Resources
from fleet.scene import Scene, Site

COOL = 0.9
"""A busy node stays busy until its load is under this share of its thresholds."""
FULL = Resources(-1, -1)
"""Spare room that holds no pod, however idle."""
VIEW_LAG = 5.0
"""How far the cluster view may be behind the scheduler."""


@dataclass(frozen=True)
class Heat:
    hot: Mapping[str, str] = field(default_factory=dict)
    """Nodes to hold against scale-down and never plan onto, each with the reason."""
    taints: Mapping[str, tuple[Taint, ...]] = field(default_factory=dict)
    annotations: Mapping[str, crane.Annotations] = field(default_factory=dict)
    spare: Mapping[str, Resources] = field(default_factory=dict)
    """Real CPU and memory left below the thresholds: negative on a busy node, absent where unknown."""
    notices: tuple[Notice, ...] = ()
    wake_at: float = math.inf
    busy: frozenset[str] = frozenset()
    """The nodes over a threshold, in either mode."""
    readings: Mapping[str, Reading] = field(default_factory=dict)
    arrived: frozenset[str] = frozenset()
    """The uids of the pods that the readings have only just begun to count."""
    load: Load | None = None
    gauge: Gauge = field(default_factory=Gauge)

    def use(self, pod: Pod) -> Resources:
        """The real CPU and memory that a pod would bring to another node."""
        return self.gauge.use(pod)

    def spare_when_new(self, pool: Pool, machine: Machine) -> Resources | None:
        """The real CPU and memory that a new node could take before it is too busy."""
        if self.load is None:
            return None
        cpu, memory = self.load.limits(pool.load)
        return Resources(round(cpu * machine.capacity.cpu), round(memory * machine.capacity.memory))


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
            # From the last metrics if they have stopped, so that going blind never frees a node.
            spare={name: FULL if self._busy[name] else reading.spare for name, reading in readings.items()},
            notices=(*_blind_spots(scene, load, readings), *opened.values()),
            wake_at=min(self._relief.wake_at, _next_change(scene, load, readings)),
            busy=frozenset(busy),
            readings=readings,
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
    settled = scene.now - load.window - load.stale_after
    blind = sorted(
        name
        for name, site in scene.sites.items()
        if site.pool and site.host.node.ready and site.host.node.created <= settled and not site.leaving
        if name not in readings or not readings[name].current
    )
    if not blind:
        return []
    some = ", ".join(blind[:3]) + (" and others" if blind[3:] else "")
    return [Notice("load-unknown", "load", f"no current load metrics for {some}; they stay open to pods")]


def _next_change(scene: Scene, load: Load, readings: Mapping[str, Reading]) -> float:
    """When metrics go stale, or a new node has been up for a whole window."""
    times = [reading.measured.at + load.stale_after + 1 for reading in readings.values() if reading.current]
    times += [site.host.node.created + load.window for site in scene.elastic if site.name in readings]
    return min((at for at in times if at > scene.now), default=math.inf)
