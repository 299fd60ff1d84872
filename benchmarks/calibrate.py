"""Hold the simulator against the real thing.

    python -m benchmarks.calibrate AUTOSCALER_BINARY [--policy spillway]

Replays three invented hours, squeezed into under ten minutes, through a real cluster-autoscaler, API server,
scheduler and controller manager, with Compute Engine and the kubelets emulated. The model gets the same pods
and the same shortened timers. Half a second can decide which machine is bought, so each policy is run on
several traces, side by side. Exits with 1 if its node-seconds in all are over 10% off.
"""

import dataclasses
import math
import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.traces import E2_TYPES
from fleet.config import Config
from fleet.core.quantity import GIB, HOUR, MIB
from fleet.core.resources import Resources
from fleet.model.groups import Machine
from sandbox import guard
from simulator import baselines, estate, invented
from simulator.engine import Simulation
from simulator.flags import Flags
from simulator.production import Spillway
from simulator.trace import Row, Trace
from simulator.upstream import Upstream
from simulator.workloads import Script
from testkit.kubelet import RUNS_FOR
from testkit.machines import NodeKind
from testkit.world import World

SQUEEZE = 20
TOLERANCE = 0.10
MODEL_RUNS = 15
JITTER = 0.5
"""Seconds by which a step of the trace may come late in the model, as it does on a busy machine."""
TIMING = estate.Timing(boot=10.0)
FIXED_NODES = 2
PACE = {"idle_time": "10s", "cooldown": "10s"}
UPSTREAM = {
    "least-waste": Upstream(
        Flags(
            scan_interval=2.0,
            scale_down_unneeded_time=30.0,
            scale_down_delay_after_add=30.0,
            unremovable_node_recheck_timeout=15.0,
        )
    ),
    "price-packing": Upstream(baselines.tuned_flags(1.01, 0.0), "price", packing=True),
}
PACKING_PROFILE = {
    "plugins": {
        "score": {"disabled": [{"name": "PodTopologySpread"}, {"name": "NodeResourcesBalancedAllocation"}]}
    },
    "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}],
}


class Tally(NamedTuple):
    node_seconds: float
    cost: float
    nodes: float
    evictions: float


def short_trace(seed: int) -> Trace:
    """Six Deployments through five peaks, with some jobs."""
    levels = (0.2, 1.5, 0.9, 0.2, 1.2, 0.2, 1.6, 1.0, 0.2, 1.1, 0.2, 1.4, 0.3)
    curve = [(index * 900.0, level) for index, level in enumerate(levels)]
    rng = random.Random(seed)
    starts = [rng.uniform(0, 2.5 * HOUR) for _ in range(6)]
    jobs = [Row(at, at + rng.uniform(600, 1800), Resources(2000, 4 * GIB, pods=1)) for at in starts]
    replicas = invented.deployments(curve, seed, count=6, cores=60).rows
    # They start one by one: how a burst of all six is cut into scale-ups depends on this machine's speed.
    delay = {owner: 110.0 * index for index, owner in enumerate(sorted({row.owner for row in replicas}))}
    rows = [r._replace(start=r.start + delay[r.owner], end=r.end + delay[r.owner]) for r in replicas] + jobs
    return Trace(tuple(row._replace(start=row.start / SQUEEZE, end=row.end / SQUEEZE) for row in rows))


def small_estate() -> estate.Estate:
    """The pools that the demand curves are measured on, with fewer fixed nodes and shorter timers."""
    base, *elastic = estate.common_pools(E2_TYPES, fixed=FIXED_NODES)
    config = Config.model_validate({"project": "p", "pools": [base, *(pool | PACE for pool in elastic)]})
    return dataclasses.replace(estate.from_config(config, {"base": FIXED_NODES}), timing=TIMING)


def node_kind(machine: Machine) -> NodeKind:
    capacity, room = (
        {"cpu": f"{r.cpu}m", "memory": str(r.memory)} for r in (machine.capacity, machine.allocatable)
    )
    kept = machine.capacity.minus(machine.allocatable)
    reserved = f"cpu={kept.cpu}m,memory={kept.memory - 100 * MIB}"  # The rest is the eviction threshold.
    return NodeKind(machine.type, capacity, room, reserved, machine.price)


def replay(policy: str, binary: Path, logs: Path | None, seed: int) -> Tally:
    guard.install()
    trace, machines = short_trace(seed), small_estate().machines
    with (
        tempfile.TemporaryDirectory() as scratch,
        World(Path(tempfile.mkdtemp(prefix=f"{policy}-{seed}-", dir=logs or scratch)), binary) as world,
    ):
        world.open()
        world.fixed("base", FIXED_NODES, node_kind(machines["base"]))
        for name in E2_TYPES:
            world.elastic(name, node_kind(machines[name]), max=1000, **PACE)
        world.cloud.boot_time = TIMING.boot
        world.start(prepare_upstream(world, UPSTREAM[policy]) if policy in UPSTREAM else {})
        _play(world, Script(trace))
        world.until(lambda: not world.pods(phase="Running") and not any(map(world.size, E2_TYPES)), 600)

        ordered, seconds, cost = {}, 0.0, 0.0
        for write in world.cloud.writes:
            ordered |= dict.fromkeys(write.created, write.time)
            lived = sum(write.time - ordered[name] for name in write.deleted)
            seconds += lived
            cost += lived / HOUR * world.kubelet.kinds[write.mig][1].price
        return Tally(seconds, cost, len(ordered), len(world.moves()))


def prepare_upstream(world: World, upstream: Upstream) -> dict[str, str]:
    """Returns the flags to start the autoscaler with."""
    world.watch_cluster = False  # Spillway is then a plain provider, and its expander is not asked.
    if upstream.packing:
        world.plane.start_scheduler({"profiles": [PACKING_PROFILE]})
    return _as_given(upstream.flags) | {"expander": upstream.expander}


def _as_given(flags: Flags) -> dict[str, str]:
    def text(name: str, value: float) -> str:
        is_duration = isinstance(value, float) and not name.endswith("threshold")
        return f"{value:g}s" if is_duration else str(value).lower()

    return {name.replace("_", "-"): text(name, value) for name, value in flags._asdict().items()}


def _play(world: World, script: Script) -> None:
    sizes = [{"cpu": f"{s.requests.cpu}m", "memory": str(s.requests.memory)} for _, s in script.templates]
    replicas = [0] * len(sizes)
    for (owner, _), size in zip(script.templates, sizes, strict=True):
        if owner:
            world.deploy(owner, 0, **size)
    began = time.monotonic()
    for step, (at, resizes, jobs) in enumerate(script.steps):
        time.sleep(max(0.0, began + at - time.monotonic()))
        world.check()
        for family, change in resizes:
            replicas[family] += change
            world.scale(script.templates[family][0], replicas[family])
        for number, (family, duration) in enumerate(jobs):
            world.job(f"job-{step}-{number}", annotations={RUNS_FOR: str(duration)}, **sizes[family])


def model(policy: str, seed: int) -> list[Tally]:
    """Timing and ties are left to chance, here as in the real programs, so the model is run several times."""
    trace, pools, tallies = short_trace(seed), small_estate(), []
    for number in range(MODEL_RUNS):
        simulation = Simulation(_jittered(trace, random.Random(number)), pools, number)
        run = simulation.run(UPSTREAM.get(policy) or Spillway(pools.config))
        tallies.append(Tally(run.node_seconds, run.cost, len(run.leases), run.moves))
    return tallies


def _jittered(trace: Trace, rng: random.Random) -> Trace:
    late = cache(lambda at: at + rng.uniform(0, JITTER))
    return Trace(tuple(row._replace(start=late(row.start), end=late(row.end)) for row in trace.rows))


def _show(title: str, real: Tally, runs: Sequence[Tally]) -> None:
    click.echo(f"\n{title:<24}{'real':>10}{'model':>10}{'off by':>9}  model's range")
    for name, seen, values in zip(Tally._fields, real, zip(*runs, strict=True), strict=True):
        mean = statistics.fmean(values)
        error = mean / seen - 1 if seen else math.nan
        click.echo(f"{name:<24}{seen:10.5g}{mean:10.5g}{error:+9.1%}  {min(values):.5g} to {max(values):.5g}")


def _sum(tallies: Sequence[Tally]) -> Tally:
    return Tally(*map(sum, zip(*tallies, strict=True)))


@click.command(help=__doc__)
@click.argument("binary", type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path))
@click.option("--policy", "policies", type=click.Choice([*UPSTREAM, "spillway"]), multiple=True)
@click.option("--seed", "seeds", default=(0, 1, 2, 3), multiple=True, help="Invent these Deployments.")
@click.option(
    "--logs", type=click.Path(file_okay=False, path_type=Path), help="Keep the programs' logs here."
)
def main(binary: Path, policies: Sequence[str], seeds: Sequence[int], logs: Path | None) -> None:
    if logs:
        logs.mkdir(parents=True, exist_ok=True)
    worst = 0.0
    for policy in policies or [*UPSTREAM, "spillway"]:
        with ProcessPoolExecutor(len(seeds), multiprocessing.get_context("spawn")) as workers:
            models = list(workers.map(partial(model, policy), seeds))
            reals = list(workers.map(partial(replay, policy, binary, logs), seeds))
        for seed, real, runs in zip(seeds, reals, models, strict=True):
            _show(f"{policy}, seed {seed}", real, runs)
        real, runs = _sum(reals), [_sum(each) for each in zip(*models, strict=True)]
        _show(f"{policy}, in all", real, runs)
        worst = max(worst, abs(statistics.fmean(run.node_seconds for run in runs) / real.node_seconds - 1))
    sys.exit(worst > TOLERANCE)


if __name__ == "__main__":
    main()
