"""Which nodes are too busy for more pods, and what they should carry because of it.

The scheduler and the autoscaler both obey a taint, so one taint keeps pods off a busy node and gets a
node added when all are busy. Nothing here evicts, and without current metrics nothing is tainted.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet import tuning
from fleet.config.load import Load
from fleet.config.pools import Pool
from fleet.core import marks
from fleet.core.constraints import Taint
from fleet.core.marks import Annotations
from fleet.core.resources import Resources, total
from fleet.load import crane, exemptions, usage
from fleet.load.usage import Reading, UsageModel
from fleet.model.nodes import NodeInfo
from fleet.model.reasons import Notice
from fleet.model.snapshot import Snapshot
from fleet.scheduling.allocatable import NextNodes
from fleet.state import Bulletin, State

FULL = Resources(-1, -1)
"""Spare room that holds no pod, however idle."""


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
class HotNodes:
    hot: Mapping[str, str] = field(default_factory=dict)
    """Nodes to hold against scale-down and never plan onto, each with the reason."""
    taints: Mapping[str, tuple[Taint, ...]] = field(default_factory=dict)
    annotations: Mapping[str, Annotations] = field(default_factory=dict)
    spare: Mapping[str, Resources] = field(default_factory=dict)
    """Real CPU and memory left below the thresholds: negative on a busy node, or one never measured."""
    notices: tuple[Notice, ...] = ()
    busy: frozenset[str] = frozenset()
    """The nodes over a threshold, in either mode."""
    readings: Mapping[str, Reading] = field(default_factory=dict)
    standings: Mapping[str, Standing] = field(default_factory=dict)
    """Made here, in the planning pass, so that no call of the scheduler waits for them."""
    arrived: frozenset[str] = frozenset()
    """The uids of the pods that the readings have only just begun to count."""
    load: Load | None = None
    usage: UsageModel = field(default_factory=UsageModel)

    def spare_on(self, info: NodeInfo) -> Resources | None:
        """The real CPU and memory that a node could take before it is too busy, if load is watched."""
        if self.load and info.new:
            return _allowed(self.load, info.pool, info.node.capacity)
        return self.spare.get(info.name)


def assess(snapshot: Snapshot, state: State, next_nodes: NextNodes) -> HotNodes:
    """After a restart, the taints on the nodes say which were busy."""
    load, now = snapshot.config.load, state.now
    if load is None:
        state.usage, state.habits, state.busy, state.bulletins = {}, {}, {}, {}
        return HotNodes()
    model, readings = usage.read(snapshot, state, load)
    was, start = state.busy, now - load.window
    state.busy = {n: _is_busy(snapshot.nodes[n], each, was.get(n), start) for n, each in readings.items()}
    busy = {name: reading for name, reading in readings.items() if state.busy[name] and reading.current}
    hard = load.mode == "hard"
    coolest = sorted(busy if hard and load.taints else (), key=lambda name: (busy[name].pressure, name))
    opened = exemptions.openings(snapshot, state, next_nodes, [snapshot.nodes[name] for name in coolest])
    state.bulletins = {
        name: crane.publish(
            state.bulletins.get(name, Bulletin()), each.measured, load.crane.timezone, load.window
        )
        for name, each in readings.items()
        if load.crane is not None
    }
    spare = {}
    for name, info in snapshot.nodes.items():
        # Going blind never makes room: the last metrics stand, and a node that never had any offers none.
        if reading := readings.get(name):
            spare[name] = FULL if state.busy[name] else reading.spare
            state.reached(reading.measured.at + load.stale_after)
            state.reached(info.node.created + load.window)
        elif state.reached(info.node.created + load.window + load.stale_after):
            spare[name] = FULL
        else:
            taken = total([model.expected(pod.template) for pod in info.pods])
            spare[name] = _allowed(load, info.pool, info.node.capacity).minus(taken)
    return HotNodes(
        hot={name: _reason(reading) for name, reading in busy.items() if hard},
        taints={n: (marks.HOT if hard and n not in opened else marks.BUSY,) for n in busy if load.taints},
        annotations={
            name: each.annotations for name, each in state.bulletins.items() if readings[name].current
        },
        spare=spare,
        notices=(*_blind_spots(snapshot, load, readings), *opened.values()),
        busy=frozenset(busy),
        readings=readings,
        standings=_standings(snapshot, load, readings, busy) if load.extender else {},
        arrived=model.placed_since(now - 2 * tuning.VIEW_LAG),
        load=load,
        usage=model,
    )


def _is_busy(info: NodeInfo, reading: Reading, was: bool | None, window_start: float) -> bool:
    # A new node's average is its boot, and an empty one's load is not from pods. Closing either would
    # buy another just like it, and so on up to the pool's max.
    if info.elastic and (info.node.created > window_start or not info.demand.pods):
        return False
    tainted = marks.HOT in info.node.taints or marks.BUSY in info.node.taints
    return reading.pressure > (tuning.COOL if (tainted if was is None else was) else 1)


def _allowed(load: Load, pool: Pool | None, capacity: Resources) -> Resources:
    cpu, memory = load.limits(pool.load if pool else None)
    return Resources(round(cpu * capacity.cpu), round(memory * capacity.memory))


def _standings(
    snapshot: Snapshot, load: Load, readings: Mapping[str, Reading], busy: Collection[str]
) -> dict[str, Standing]:
    standings = {}
    for name, info in snapshot.nodes.items():
        cores, size = info.node.capacity[:2]
        if cores <= 0 or size <= 0:
            continue
        cpu_limit, memory_limit = load.limits(info.pool.load if info.pool else None)
        reading = readings.get(name)
        measured = reading is not None and reading.current
        cpu, memory = (reading.cpu * cores, reading.memory * size) if reading and measured else info.used[:2]
        limits = cpu_limit * cores, memory_limit * size
        standings[name] = Standing(cpu, memory, *limits, cores, size, info.elastic, name in busy, measured)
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
    return f"{text}, not yet back under {limit * tuning.COOL:.0%}"


def _blind_spots(snapshot: Snapshot, load: Load, readings: Mapping[str, Reading]) -> list[Notice]:
    blind = sorted(
        name
        for name, info in snapshot.nodes.items()
        if info.pool and info.node.ready and not info.leaving
        if snapshot.now >= info.node.created + load.window + load.stale_after
        if name not in readings or not readings[name].current
    )
    if not blind:
        return []
    some = ", ".join(blind[:3]) + (" and others" if blind[3:] else "")
    text = f"no current load metrics for {some}; they take new pods, but none is moved to them on a guess"
    return [Notice("load-unknown", "load", text)]
