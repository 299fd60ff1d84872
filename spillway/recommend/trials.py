"""Spillway's own planner, simulated with some pools added: over a trace, or on a cluster as it stands."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from fleet.config import Config
from fleet.core.quantity import HOUR
from fleet.core.resources import NOTHING, Resources, total
from fleet.model.groups import Group
from fleet.model.nodes import pool_of
from fleet.model.pods import Pod
from fleet.scheduling.allocatable import next_nodes
from fleet.state import State
from simulator import summary
from simulator.engine import Simulation
from simulator.estate import Estate
from simulator.pace import Pace, pace_for
from simulator.production import Spillway
from spillway.assess import assessment
from spillway.assess.at_rest import changed
from spillway.assess.forward import Forward
from spillway.assess.pools import Inventory
from spillway.assess.reading import Reading
from spillway.recommend import today
from spillway.recommend.result import Figures
from spillway.recommend.today import Supply

MOMENTS = 24
MOST_NODES = 100
"""Of a cluster with more elastic nodes, an even sample of about so many is simulated."""
ENOUGH_DAYS = 7
_ONE_MOMENT = (
    "One moment shows no peaks or troughs. Give --prometheus or --trace before you buy a commitment."
)
_LATE = "Time ran out before a simulation settled, so the savings are rough. Raise --time-limit."


class Addition(NamedTuple):
    supply: Supply
    like: Supply


class Trial(NamedTuple):
    figures: Figures
    peaks: Counter[str]
    """The most nodes that each pool had."""


Run = Callable[[Sequence[Addition], Callable[[float], None]], Trial]


class OnTrace:
    def __init__(self, simulation: Simulation, interval: float | None = None) -> None:
        estate, trace = simulation.estate, simulation.trace
        self.warnings, self.assumptions, self.scale = list[str](), list[str](), 1.0
        self.assumptions += [note for note in estate.notes if "spillway policy" not in note]
        if simulation.misfits:
            self.warnings.append(
                f"Left out, as they fit no pool: {summary.describe_misfits(simulation.misfits)}."
            )
        if estate.changes:
            latest = {group.id: group for group in (*estate.groups, *(group for _, group in estate.changes))}
            simulation = Simulation(trace, replace(estate, groups=tuple(latest.values()), changes=()))
            self.assumptions.append("A pool whose machine type changed has its latest one throughout.")
        self._simulation, self.today = simulation, today.of_trace(simulation, MOMENTS)
        self._pace = pace_for(trace) if interval is None else Pace(interval, rests=True)
        self._span = (trace.end - trace.start) / HOUR
        self.hours: float | None = self._span
        if self._span < 24 * ENOUGH_DAYS:
            self.warnings.append("The trace is under a week long, which is little to base a commitment on.")
        if trace.past is None:
            self.assumptions.append(
                "A CSV file has no DaemonSets. Add their requests to a custom type that just fits its pods."
            )
        if self._pace.interval:
            self.assumptions.append(f"Spillway plans every {self._pace.interval:g} s; see --plan-every.")

    def run(self, added: Sequence[Addition], progress: Callable[[float], None]) -> Trial:
        base = self._simulation
        simulation = Simulation(base.trace, extended(base.estate, added))
        simulation.script, simulation.floor_by_time = base.script, base.floor_by_time
        got = simulation.typical(Spillway(simulation.estate.config, pace=self._pace), progress)
        sizes, peaks = Counter[str](), Counter[str]()
        starts, ends = (
            [(lease[at], step, lease.pool) for lease in got.leases] for at, step in ((1, 1), (2, -1))
        )
        for _, step, pool in sorted(starts + ends):
            sizes[pool] += step
            peaks[pool] = max(peaks[pool], sizes[pool])
        cost = got.cost / self._span
        return Trial(Figures(cost, got.moves, got.downtime, got.wait_mean, unrun=got.unrun), peaks)


def extended(estate: Estate, added: Sequence[Addition]) -> Estate:
    likes = {each.supply.pool.name: each.like.pool.name for each in added}
    return replace(
        estate,
        config=_with_pools(estate.config, added),
        groups=(*estate.groups, *(group for each in added for group in each.supply.groups)),
        daemons={
            **estate.daemons,
            **{n: estate.daemons[of] for n, of in likes.items() if of in estate.daemons},
        },
        warm_up={
            **estate.warm_up,
            **{n: estate.warm_up[of] for n, of in likes.items() if of in estate.warm_up},
        },
    )


class OnCluster:
    """Each simulation starts from the nodes that run now, and ends once the cluster has settled."""

    def __init__(self, reading: Reading, inventory: Inventory, time_limit: float) -> None:
        """`time_limit` is the CPU time for each simulation."""
        self.warnings = [*reading.warnings, _ONE_MOMENT]
        notes = (note for note in inventory.notes if not note.startswith("Only machines like"))
        self.assumptions = [inventory.basis, *notes, "Demand stays as it is now."]
        self.hours: float | None = None
        self._limit, whole = time_limit, assessment.snapshot_of(reading, inventory)
        self._next, self.scale = next_nodes(whole, State()), 1.0
        """What the whole cluster is to the sample that `today` describes."""
        infos, pending = (
            list(whole.nodes.values()),
            [p for p in whole.pending if self._next.takers(p.template)],
        )
        if (stride := math.ceil(len(whole.elastic) / MOST_NODES)) > 1:
            infos.sort(key=lambda info: (info.group_id, info.demand))
            infos, pending = infos[stride // 2 :: stride], pending[stride // 2 :: stride]
            self.scale = sum(i.price for i in whole.elastic) / (sum(i.price for i in infos) or 1)
            pools = tuple(changed(pool, min=pool.min // stride) for pool in inventory.config.pools)
            inventory = inventory._replace(config=changed(inventory.config, pools=pools, headroom=()))
            self.assumptions.append(f"One node in {stride} is simulated, and the figures are scaled up.")
        nodes = {info.name: reading.cluster.nodes[info.name] for info in infos}
        self._elastic, self._inventory = [info for info in infos if info.elastic], inventory
        self._reading = reading._replace(
            cluster=replace(reading.cluster, nodes=nodes, pending=tuple(pending))
        )
        self.today = today.of_cluster(assessment.snapshot_of(self._reading, inventory), self._next)

    def run(self, added: Sequence[Addition], progress: Callable[[float], None]) -> Trial:
        found = assessment.assess(self._reading, self._with(added), "", self._timer(progress))
        self._note(found.settled)
        cost = (found.cost_per_hour.achievable - found.cost_per_hour.fixed) * self.scale
        moves, gaps = sum(row.moves for row in found.workloads), sum(row.gap for row in found.workloads)
        peaks = Counter[str]()
        for row in found.pools:
            peaks[row.name] += math.ceil(row.nodes.achievable * self.scale)
        return Trial(Figures(cost, round(moves * self.scale), gaps=round(gaps * self.scale)), peaks)

    def run_anew(self, added: Sequence[Addition], progress: Callable[[float], None]) -> Trial:
        """As if the elastic nodes were bought again for their pods, which are all counted as moves."""
        gone = [info for info in self._elastic if all(map(_comes_back, info.evictees))]
        pods = [msgspec.structs.replace(p, node="", unschedulable=True) for i in gone for p in i.evictees]
        cluster, names = self._reading.cluster, {info.name for info in gone}
        nodes = {name: info for name, info in cluster.nodes.items() if name not in names}
        cluster = replace(cluster, nodes=nodes, pending=(*cluster.pending, *pods))
        inventory = self._with(added, {i.group_id for i in self._elastic if i.name not in names})
        forward = Forward(
            assessment.snapshot_of(self._reading._replace(cluster=cluster), inventory), hurry=True
        )
        self._note(forward.run(self._timer(progress)))
        end = forward.snapshot
        cost, sizes = sum(info.price for info in end.elastic), Counter(pool_of(i).name for i in end.elastic)
        figures = Figures(cost * self.scale, round(len(pods) * self.scale), unrun=len(end.pending))
        return Trial(figures, Counter({pool: math.ceil(size * self.scale) for pool, size in sizes.items()}))

    def _with(self, added: Sequence[Addition], running: Collection[str] | None = None) -> Inventory:
        """The planner learns a node's real room from its group's nodes. Groups with none are told of it."""

        def told(group: Group, like: str, allocatable: Resources) -> Group:
            assert group.machine is not None
            pods = self._next.by_group[like].pods
            static = total([NOTHING, *(pod.template.requests for pod in pods if pod.template.mirror)])
            return replace(group, machine=replace(group.machine, allocatable=allocatable.minus(static)))

        emptied = (
            {} if running is None else {k: v for k, v in self._next.by_group.items() if k not in running}
        )
        groups = [
            told(g, g.id, emptied[g.id].node.allocatable) if g.id in emptied else g
            for g in self._inventory.groups
        ]
        for supply, like in added:
            groups += [told(group, like.groups[0].id, supply.machine.allocatable) for group in supply.groups]
        return self._inventory._replace(config=_with_pools(self._inventory.config, added), groups=groups)

    def _timer(self, progress: Callable[[float], None]) -> Callable[[], bool]:
        began = time.process_time()

        def stop() -> bool:
            progress(min(1.0, spent := (time.process_time() - began) / self._limit))
            return spent > 1

        return stop

    def _note(self, settled: bool) -> None:
        self.warnings += [_LATE] * (not settled and _LATE not in self.warnings)


Trials = OnTrace | OnCluster


def _comes_back(pod: Pod) -> bool:
    """Whether its controller would make another, for which an autoscaler would buy a node."""
    template = pod.template
    return template.owner is not None and not (template.device_claims or template.inline_disks)


def _with_pools(config: Config, added: Sequence[Addition]) -> Config:
    return changed(config, pools=(*config.pools, *(each.supply.pool for each in added)))
