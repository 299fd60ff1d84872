"""Spillway's waste against its peers, simulated on four public traces.

    python benchmarks/traces.py FOLDER [--half first] [--trace taxi] [--set features.replace=false]

docs/simulator.md says where to get the files and how each becomes pods. The Deployments that follow the
two demand curves, the pools and the fixed nodes are invented. Tune on the first half; report the second.
"""

import csv
import hashlib
import json
import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import click
import yaml

import simulator
from fleet.config import Config
from fleet.core.quantity import HOUR, MIB
from fleet.core.resources import Resources
from simulator import baselines, estate, invented
from simulator.comparison import POLICIES, STOCK, run_policy
from simulator.engine import Outcome, Simulation
from simulator.karpenter import Karpenter
from simulator.trace import Row, Trace

DAY = 24 * HOUR
KARPENTER_DEFAULT = "karpenter-default"
FEW_MOVES = ("upstream-few-moves", "karpenter-few-moves")
"""On the demand curves, each peer at its best with no more moves than Spillway makes."""
MOVES_SEARCHED = (0.5, 1.5)
"""As shares of stock's. A timer is lengthened until the first is met; a run past the second is given up."""
ROWS = (*POLICIES, KARPENTER_DEFAULT, *FEW_MOVES)
TARGETS = {STOCK: 1 / 3, "upstream-tuned": 1 / 2, "best-single-pool": 0.8} | dict.fromkeys(FEW_MOVES, 1 / 2)
MOVES, WASTE = 1.25, 0.4
"""On the demand curves, the most of stock's."""
E2_TYPES = (
    "e2-standard-2",
    "e2-standard-4",
    "e2-standard-8",
    "e2-standard-16",
    "e2-highcpu-8",
    "e2-highmem-4",
)
MODEL = "autoscaler baselines beat engine flags scale_down scheduler upstream workloads world"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spillway" / "baselines"


class Source(NamedTuple):
    file: str
    types: Sequence[str]
    fixed: int = 0
    """Nodes of e2-standard-8."""
    days: float | None = None
    """How much of a half is replayed, if not all of it."""


SOURCES = {
    "taxi": Source("nab/nyc_taxi.csv", E2_TYPES, fixed=6, days=3),
    "elb": Source("nab/elb_request_count_8c0756.csv", E2_TYPES, fixed=6, days=1),
    "alibaba": Source("alibaba-gpu-2023/openb_pod_list_default.csv", estate.COMMON_TYPES),
    "surf": Source("surf/surf_week_tasks.csv", estate.COMMON_TYPES),
}


def load(
    folder: Path, name: str, half: str, seed: int = 0, skip: float = 0, days: float | None = None
) -> Trace:
    """One half of a trace as pods, from `skip` days into it. `seed` picks the invented Deployments."""
    with (folder / SOURCES[name].file).open(newline="") as file:
        records = list(csv.DictReader(file))

    def window(first: float, last: float) -> tuple[float, float]:
        middle = (first + last) // 2
        start, end = (first, middle) if half == "first" else (middle, last)
        start += skip * DAY
        if start >= end:
            raise click.UsageError(f"--skip is past the end of {name}'s {half} half")
        return start, min(end, start + (days or SOURCES[name].days or 1e6) * DAY)

    if name == "alibaba":
        trace = Trace(tuple(_alibaba(record) for record in records if _ran(record)))
        return trace.window(*window(9_849_600, trace.end))  # Before that, the cluster is all but empty.
    if name == "surf":
        trace = Trace(tuple(map(_surf, records)))
        return trace.window(*window(trace.start, max(row.start for row in trace.rows)))
    times = [datetime.fromisoformat(r["timestamp"]).replace(tzinfo=UTC).timestamp() for r in records]
    values = [float(record["value"]) for record in records]
    start, end = window(times[0], times[-1])
    usual = statistics.fmean(values)
    curve = [(at, value / usual) for at, value in zip(times, values, strict=True) if start <= at <= end]
    return invented.deployments(curve, seed, cores=200 if name == "taxi" else 100)


def _ran(record: dict[str, str]) -> bool:
    return bool(record["scheduled_time"]) and int(record["deletion_time"]) > int(record["scheduled_time"])


def _alibaba(record: dict[str, str]) -> Row:
    """It arrives when it was created and runs as long as it did. A share of a GPU takes a whole one."""
    start, ran = int(record["creation_time"]), int(record["deletion_time"]) - int(record["scheduled_time"])
    requests = Resources(int(record["cpu_milli"]), int(record["memory_mib"]) * MIB, int(record["num_gpu"]), 1)
    return Row(start, start + ran, requests)


def _surf(record: dict[str, str]) -> Row:
    """Its memory column is a placeholder, so each task is given 2 GiB a core."""
    start, cores = int(record["submission_time"]) / 1000, int(record["cpu_count"])
    return Row(
        start, start + int(record["duration"]) / 1000, Resources(cores * 1000, cores * 2048 * MIB, 0, 1)
    )


def pools(name: str, overrides: Sequence[str] = ()) -> estate.Estate:
    """A trace's pools. An override is KEY=YAML; a key under `pools.` applies to every elastic pool."""
    source = SOURCES[name]
    document: dict[str, Any] = {
        "project": "simulated",
        "pools": estate.common_pools(source.types, fixed=source.fixed),
    }
    for override in overrides:
        path, _, value = override.partition("=")
        *parents, key = path.split(".")
        sections = [document]
        if parents[:1] == ["pools"]:
            sections, parents = [pool for pool in document["pools"] if pool["kind"] == "elastic"], parents[1:]
        for section in sections:
            for parent in parents:
                section = section.setdefault(parent, {})
            section[key] = yaml.safe_load(value)
    return estate.from_config(Config.model_validate(document), {"base": source.fixed} if source.fixed else {})


def _cached(
    name: str, simulation: Simulation, run: Callable[[], Iterable[Outcome]] | None, stale: bool
) -> list[Outcome]:
    """Results less their leases, kept on disk for as long as the inputs stay and, unless `stale`, the model.

    With nothing to `run`, only those that are there.
    """
    site, folder = simulation.estate, Path(simulator.__file__).parent
    inputs = (
        [(row.start, row.end, row.requests[:3], row.owner) for row in simulation.trace.rows],
        [
            (g.id, g.target, m.price, m.capacity[:3], site.room(g)[:4])
            for g in site.groups
            if (m := g.machine)
        ],
        [(pool.min, pool.max, site.machines[pool.name].taints) for pool in site.config.pools],
        tuple(site.timing),
    )
    sources = b"".join(
        path.read_bytes() for part in MODEL.split() for path in sorted(folder.glob(f"{part}.py"))
    )
    model = hashlib.sha256(sources + repr(baselines.GRID).encode()).hexdigest()
    path = CACHE / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]}-{name}.json"
    kept = json.loads(path.read_text()) if path.exists() else None
    if not (kept and (stale or kept["model"] == model)):
        if run is None:
            return []
        kept = {"model": model, "runs": [asdict(replace(each, leases=())) for each in run()]}
        CACHE.mkdir(parents=True, exist_ok=True)
        scratch = path.with_suffix(f".{os.getpid()}")
        scratch.write_text(json.dumps(kept))
        scratch.replace(path)
    return [
        Outcome(**each | {"waste": each["cost"] - simulation.floor, "leases": ()}) for each in kept["runs"]
    ]


def baseline(policy: str, simulation: Simulation, whole_grid: bool = True, stale: bool = False) -> Outcome:
    def run() -> list[Outcome]:
        if policy == KARPENTER_DEFAULT:
            return [simulation.run(Karpenter())]
        return [run_policy(policy, simulation, whole_grid)]

    whole = _cached(policy, simulation, run if whole_grid else None, stale)
    return (whole or _cached(f"{policy}-quick", simulation, run, stale))[0]


def with_few_moves(policy: str, simulation: Simulation, moves: float, stale: bool = False) -> Outcome:
    """A peer's least wasteful setting among those that move no more pods than this."""
    few, most = (share * baseline(STOCK, simulation, stale=stale).moves for share in MOVES_SEARCHED)

    def run() -> Iterable[Outcome]:
        if policy == FEW_MOVES[0]:
            return baselines.until_moves(simulation, baselines.slowed_upstreams(simulation), few, most)
        return baselines.until_moves(simulation, baselines.slowed_karpenters(), few, most)

    allowed = [each for each in _cached(policy, simulation, run, stale) if each.moves <= moves]
    return min(allowed, key=lambda each: (each.unrun, each.waste))


def verdicts(name: str, outcomes: dict[str, Outcome]) -> list[str]:
    ours, lines = outcomes["spillway"], []

    def judge(what: str, mine: float, theirs: float, most: float) -> None:
        ratio = f"{mine / theirs:.2f}" if theirs else "-"
        lines.append(
            f"{what:<34}{ratio:>6}  at most {most:.2f}  {'met' if mine <= most * theirs else 'MISSED'}"
        )

    for policy, most in TARGETS.items():
        if policy in outcomes:
            judge(f"waste / {policy}", ours.waste, outcomes[policy].waste, 1.0 if name == "surf" else most)
    if tuned := outcomes.get("upstream-tuned"):
        judge("mean wait / upstream-tuned", ours.wait_mean, tuned.wait_mean, 1.0)
    if (stock := outcomes.get(STOCK)) and SOURCES[name].fixed:
        judge("moves / upstream-default", ours.moves, stock.moves, MOVES)
        judge("waste at those moves", ours.waste, stock.waste, WASTE)
    return lines


def _outcome(
    policy: str, simulation: Simulation, before: dict[str, Outcome], quick: bool, stale: bool
) -> Outcome:
    if policy == "spillway":
        return run_policy(policy, simulation, False)
    if policy not in FEW_MOVES:
        return baseline(policy, simulation, not quick, stale)
    ours = before.get("spillway")
    moves = ours.moves if ours else MOVES * baseline(STOCK, simulation, stale=stale).moves
    return with_few_moves(policy, simulation, moves, stale)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--half", type=click.Choice(["first", "second"]), default="second", show_default=True)
@click.option("--trace", "names", type=click.Choice(list(SOURCES)), multiple=True, help="Only these traces.")
@click.option("--policy", "policies", type=click.Choice(ROWS), multiple=True, help="Only these policies.")
@click.option("--seed", default=0, help="Invent other Deployments for the demand curves.")
@click.option("--skip", default=0.0, help="Start this many days into the half.")
@click.option("--days", type=float, help="Replay this many days.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=YAML", help="Such as pools.idle_time=30s.")
@click.option("--quick", is_flag=True, help="Tune baselines one flag at a time, unless the grid is cached.")
@click.option("--stale", is_flag=True, help="Take cached baselines even if the model's source has changed.")
def main(
    folder: Path,
    half: str,
    names: Sequence[str],
    policies: Sequence[str],
    seed: int,
    skip: float,
    days: float | None,
    overrides: Sequence[str],
    quick: bool,
    stale: bool,
) -> None:
    for name in names or SOURCES:
        simulation = Simulation(load(folder, name, half, seed, skip, days), pools(name, overrides))
        trace = simulation.trace
        kind = f"invented Deployments, seed {seed}" if trace.rows[0].owner else "jobs"
        click.echo(
            f"\n{name}, {half} half, simulated: {len(trace.rows):,} pods ({kind}) over "
            f"{(trace.end - trace.start) / DAY:.1f} days, {len(simulation.misfits)} more fit no pool, "
            f"floor ${simulation.floor:,.2f}"
        )
        click.echo(
            f"  {'policy':<20}     cost    waste  moves  down s  wait s   p99 s  unrun  cpu s  setting"
        )
        outcomes: dict[str, Outcome] = {}
        for policy in ROWS:
            if policy not in (policies or ROWS) or (policy in FEW_MOVES and not SOURCES[name].fixed):
                continue
            began = time.process_time()
            outcomes[policy] = got = _outcome(policy, simulation, outcomes, quick, stale)
            click.echo(
                f"  {policy:<20}{got.cost:9.2f}{got.waste:9.2f}{got.moves:7}{got.downtime:8.0f}"
                f"{got.wait_mean:8.1f}{got.wait_p99:8.0f}{got.unrun:7}{time.process_time() - began:7.1f}"
                f"  {got.setting}"
            )
        if "spillway" in outcomes:
            click.echo("\n".join(f"    {line}" for line in verdicts(name, outcomes)))


if __name__ == "__main__":
    main()
