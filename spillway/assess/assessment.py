"""From a cluster and its pools to an assessment: settle it as it is, and again with its blockers remedied."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from itertools import takewhile
from statistics import fmean

import msgspec

from fleet.catalog import from_nodes
from fleet.model.groups import Machine
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.reasons import BLOCKED, Reason
from fleet.model.snapshot import Snapshot
from fleet.scheduling.compatibility import is_spot
from simulator.typical import typical
from spillway.assess import blockers, pools, sample
from spillway.assess.blockers import Cause
from spillway.assess.forward import Forward, Searches
from spillway.assess.pools import Inventory
from spillway.assess.reading import Reading
from spillway.assess.result import (
    Assessment,
    BlockerRow,
    Change,
    Cost,
    Missing,
    NodeRow,
    PoolRow,
    WorkloadRow,
)
from spillway.terminal import counted, dollars

UNHURRIED_NODES = 20
"""With more elastic nodes, waits and turns are skipped. They order the moves, and cost a pass each."""
MOST_RUNS, RUN_PODS = 9, 1000
"""Chance decides a node or two, which matters in a small cluster. That is settled several times, with about
so many pods in all, and the bill is their mean."""
SWAP_NODES, FEWEST_SEARCHES = 15_000, 20
"""Swaps are sought in passes over so many nodes in all, unless those are too few. The rest are sampled."""
QUICK_NODES = 150
"""A larger cluster gets more time. It needs more searches too, since each tries only a few of its nodes."""

_GOES = {
    Reason.EMPTY: "it is empty",
    Reason.CONSOLIDATED: "its pods fit elsewhere",
    Reason.REPLACED: "its pods run for less on a new node",
    Reason.DEAD: "it is not Ready",
    Reason.LEAVING: "it is being removed already",
}


def assess(reading: Reading, inventory: Inventory, source: str, stop: Callable[[], bool]) -> Assessment:
    """`stop` says that time is up."""
    start = snapshot_of(reading, inventory)
    hurry = len(start.elastic) > UNHURRIED_NODES

    def machine(info: NodeInfo) -> Machine | None:
        return inventory.machines.get(info.name, info.machine)

    def bill(snapshot: Snapshot) -> float:
        return round(sum(of.price for of in map(machine, snapshot.nodes.values()) if of), 6)

    passes = SWAP_NODES // len(start.nodes)
    searches = Searches(passes * (passes >= FEWEST_SEARCHES))
    patient = searches._replace(in_vain=FEWEST_SEARCHES * (len(start.nodes) > QUICK_NODES))
    runs = [Forward(start, hurry, searches=patient)]
    settled, most = runs[0].run(stop), min(MOST_RUNS, RUN_PODS // (start.replicas.total() or 1))
    others = (Forward(start, seed=seed) for seed in range(1, most if settled and not hurry else 0))
    runs += takewhile(lambda other: other.run(stop), others)
    forward = typical(runs, lambda run: bill(run.snapshot))
    end, causes = forward.snapshot, blockers.causes(forward.snapshot, forward.plan)
    swaps = sample.swaps(end, stop) if forward.unswapped and settled else sample.Estimate(0, [])
    blocked = any(causes.values())
    further = Forward(blockers.remedied(end), hurry, searches=searches) if blocked and not stop() else None
    finished = further.run(stop) if further else not blocked

    best = further.snapshot if further else end
    if bill(best) >= bill(end) or all(name in best.nodes for name in causes if causes[name]):
        best = end  # No remedy can be credited with it.
    nodes = list(_nodes(start, forward, machine))
    fixed = round(sum(row.cost_per_hour for row in nodes if row.kind != "elastic"), 6)
    warnings = [*reading.warnings, *_warnings(start, end, inventory)]
    sampled, bills = round(swaps.saving, 6), [bill(run.snapshot) for run in runs]
    # A node that a remedy frees might have been swapped too, which must not count twice.
    remedies = (bill(end) - bill(best)) * (1 - sampled / (bill(end) - fixed or 1))
    achievable, least, dearest = (round(of(bills) - sampled, 6) for of in (fmean, min, max))
    if swaps.changes:
        warnings.append(
            f"Of the saving, {dollars(sampled)} an hour is for swaps to cheaper machines, estimated from a "
            f"sample of {swaps.sampled:,} nodes. The lists of nodes and workloads leave those swaps out."
        )
    if not (settled and finished):
        what = "the remedies" if settled else "Spillway"
        warnings.append(f"Time ran out, so {what} may save more than this says. Raise --time-limit.")
    missing = defaultdict[str, list[str]](list)
    for kind, assumed in reading.missing.items():
        missing[assumed].append(kind)
    return Assessment(
        source,
        f"{datetime.fromtimestamp(reading.at, UTC):%Y-%m-%dT%H:%M:%SZ}",
        settled,
        Cost(bill(start), achievable, round(achievable - remedies, 6), fixed, (least, dearest), sampled),
        inventory.basis,
        _pools(nodes, [*swaps.changes, *(_to_mean(forward, runs) if least < dearest else ())]),
        nodes,
        _workloads(start, forward, machine),
        _blockers(forward, causes, best, remedies),
        [Missing(kinds, assumed) for assumed, kinds in missing.items()],
        warnings,
        [*inventory.notes, *_assumptions(start, inventory)],
    )


def snapshot_of(reading: Reading, inventory: Inventory) -> Snapshot:
    nodes = dict(reading.cluster.nodes)
    for name, info in nodes.items():
        if (known_as := pools.identity(info.node)) != info.node.provider_id:
            nodes[name] = info.but(node=msgspec.structs.replace(info.node, provider_id=known_as))
    return Snapshot(inventory.config, inventory.groups, replace(reading.cluster, nodes=nodes), reading.at)


def _nodes(
    start: Snapshot, forward: Forward, machine: Callable[[NodeInfo], Machine | None]
) -> Iterator[NodeRow]:
    gone = {step.node.name: step.reason for step in forward.steps if step.reason}
    for name, info in sorted(({**forward.snapshot.nodes, **start.nodes}).items()):
        of, decision = machine(info), forward.plan.nodes.get(name)
        if name in gone:
            outcome, code, reason = "goes", gone[name], _GOES[gone[name]]
        else:
            outcome = "stays" if name in start.nodes else "new"
            code, reason = decision[1:] if decision else (Reason.UNPLANNED, "it has only just been bought")
        yield NodeRow(
            name,
            info.pool.name if info.pool else from_nodes.pool_name(info.node),
            info.pool.kind if info.pool else "unmanaged",
            _described(of),
            bool(of and of.spot),
            from_nodes.zone_of(info.node),
            round(of.price, 6) if of else 0.0,
            info.demand.pods,
            outcome,
            code.value,
            reason,
        )


def _described(of: Machine | None) -> str:
    return of.type + f" + {of.gpu_type}" * bool(of.gpu_type) if of else ""


def _to_mean(shown: Forward, runs: list[Forward]) -> Iterator[tuple[NodeInfo, float]]:
    yield from ((info, -1) for info in shown.snapshot.elastic)
    yield from ((info, 1 / len(runs)) for run in runs for info in run.snapshot.elastic)


def _pools(nodes: list[NodeRow], changes: list[tuple[NodeInfo, float]]) -> list[PoolRow]:
    """`changes` are nodes to add to the outcome, each so many times."""
    found = dict[tuple[str, str, str, bool], PoolRow]()

    def add(key: tuple[str, str, str, bool], price: float, now: int, achievable: float) -> None:
        row = found.setdefault(key, PoolRow(*key, Change(0, 0), Change(0, 0)))
        for change, each in ((row.nodes, 1), (row.cost_per_hour, price)):
            change.now, change.achievable = change.now + now * each, change.achievable + achievable * each

    for node in nodes:
        key = node.pool, node.kind, node.machine, node.spot
        add(key, node.cost_per_hour, node.outcome != "new", node.outcome != "goes")
    for info, count in changes:
        add((pool_of(info).name, "elastic", _described(info.machine), is_spot(info)), info.price, 0, count)
    for row in found.values():
        cost = row.cost_per_hour
        row.nodes.achievable = max(0, round(row.nodes.achievable))
        cost.now, cost.achievable = round(cost.now, 6), max(0.0, round(cost.achievable, 6))
    return sorted(found.values(), key=lambda row: (row.kind, -row.cost_per_hour.now, row.name, row.machine))


def _workloads(
    start: Snapshot, forward: Forward, machine: Callable[[NodeInfo], Machine | None]
) -> list[WorkloadRow]:
    def on_spot(snapshot: Snapshot) -> Counter[str]:
        infos = (info for info in snapshot.nodes.values() if (of := machine(info)) and of.spot)
        return Counter([pod.template.workload for info in infos for pod in info.evictees])

    to_spot, rows = on_spot(forward.snapshot) - on_spot(start), dict[str, WorkloadRow]()
    for move in (move for step in forward.steps for move in step.moves):
        workload = move.pod.template.workload
        if (name := workload or f"Pod {move.pod.key}") not in rows:
            replicas, spot = (start.replicas[workload], to_spot[workload]) if workload else (1, 0)
            rows[name] = WorkloadRow(name, replicas, 0, 0, False, spot)
        row = rows[name]
        row.moves, row.surges, row.gap = row.moves + 1, row.surges + move.surge, row.gap or move.gap
    return sorted(rows.values(), key=lambda row: (not row.gap, -row.moves, row.workload))


def _blockers(
    forward: Forward, causes: Mapping[str, Mapping[Cause, str]], best: Snapshot, saving: float
) -> list[BlockerRow]:
    """The saving is shared among the blocked nodes that then go, by price, and among each node's causes.

    A cause is listed if its node then goes, or if it is what the planner gives as its reason.
    """
    infos = [info for info in forward.snapshot.elastic if causes[info.name]]
    freed = {info.name: info.price for info in infos if info.name not in best.nodes}
    whole, rows = sum(freed.values()), dict[Cause, BlockerRow]()
    for info in infos:
        _, decided, _ = forward.plan.nodes.get(info.name, (None, None, ""))
        share = saving * freed.get(info.name, 0) / (whole or 1) / len(causes[info.name])
        for cause, text in causes[info.name].items():
            if share or cause.code is decided or (decided in BLOCKED and cause.code in BLOCKED):
                new = BlockerRow(cause.code.value, cause.subject, text, cause.remedy, [], 0, 0)
                row = rows.setdefault(cause, new)
                row.nodes.append(info.name)
                row.cost_per_hour, row.saving_per_hour = (
                    row.cost_per_hour + info.price,
                    row.saving_per_hour + share,
                )
    for row in rows.values():
        row.cost_per_hour, row.saving_per_hour = round(row.cost_per_hour, 6), round(row.saving_per_hour, 6)
    return sorted(rows.values(), key=lambda r: (-r.saving_per_hour, -r.cost_per_hour, r.subject, r.code))


def _warnings(start: Snapshot, end: Snapshot, inventory: Inventory) -> Iterator[str]:
    if foreign := len(start.nodes) - len(inventory.machines):
        yield f"The bill leaves out {counted(foreign, 'node')} on other clouds."
    if placed := len({p.uid for p in start.pending} - {p.uid for p in end.pending}):
        yield f"The achievable bill includes room for {counted(placed, 'pod')} now pending."
    if stuck := len(end.pending):
        yield f"No pool has room for {counted(stuck, 'pending pod')}, which the bill leaves out."


def _assumptions(start: Snapshot, inventory: Inventory) -> Iterator[str]:
    yield "Demand stays as it is now, running Jobs included, and every VM that is ordered can be had."
    dates = {source.date[:10] for of in inventory.machines.values() for source in of.price_sources}
    dated = f" of {min(dates - {''})} or later" if dates - {""} else ""
    stated = ", where the configuration states none," * (
        start.config.prices.model_fields_set != set() or "" in dates
    )
    yield f"Prices{stated} are Google's list prices{dated} for VMs, GPUs and boot disks, with no discounts."
    if start.config.load:
        yield "No node is really busy: real load is not read."
