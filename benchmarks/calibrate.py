"""Hold the simulator against the real thing.

    python benchmarks/calibrate.py AUTOSCALER_BINARY [--policy spillway]

Replays two invented hours, squeezed into under seven minutes, through a real cluster-autoscaler, API server,
scheduler and controller manager, with Compute Engine and the kubelets emulated. Then it runs the model on the
same pods with the same shortened timers. Exits with 1 if their node-seconds are over 10% apart.
"""

import dataclasses
import math
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click

sys.path.insert(0, str(Path(__file__).parent.parent))  # The control plane comes from the tests' harness.

from fleet.config import Config
from fleet.quantity import GIB, HOUR
from fleet.resources import Resources
from sandbox import guard
from sandbox.simulator import baselines, estate, invented
from sandbox.simulator.engine import Simulation
from sandbox.simulator.flags import Flags
from sandbox.simulator.production import Spillway
from sandbox.simulator.trace import Row, Trace
from sandbox.simulator.upstream import Upstream
from sandbox.simulator.workloads import Script
from tests.harness import L, M, S
from tests.harness.kubelet import RUNS_FOR
from tests.harness.machines import NodeKind
from tests.harness.world import World

SQUEEZE = 20
TOLERANCE = 0.10
MODEL_RUNS = 15
TIMING = estate.Timing(boot=10.0)
POOLS = {"small": S, "medium": M, "large": L}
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
    """Six Deployments through a peak, a lull and a lower peak, with some jobs."""
    levels = (0.4, 0.8, 1.5, 1.6, 0.9, 0.4, 0.5, 1.1, 0.7)
    curve = [(index * 900.0, level) for index, level in enumerate(levels)]
    rng = random.Random(seed)
    starts = [rng.uniform(0, 1.4 * HOUR) for _ in range(6)]
    jobs = [Row(at, at + rng.uniform(600, 1800), Resources(2000, 4 * GIB, pods=1)) for at in starts]
    replicas = invented.deployments(curve, seed, count=6, cores=50).rows
    # They start one by one: how a burst of all six is cut into scale-ups depends on this machine's speed.
    delay = {owner: 110.0 * index for index, owner in enumerate(sorted({row.owner for row in replicas}))}
    rows = [r._replace(start=r.start + delay[r.owner], end=r.end + delay[r.owner]) for r in replicas] + jobs
    return Trace(tuple(row._replace(start=row.start / SQUEEZE, end=row.end / SQUEEZE) for row in rows))


def replay(trace: Trace, policy: str, binary: Path, folder: Path) -> Tally:
    with World(folder, binary) as world:
        world.open()
        world.fixed("base", FIXED_NODES, S)
        for name, kind in POOLS.items():
            world.elastic(name, kind, max=100, **PACE)
        world.cloud.boot_time = TIMING.boot
        flags = {}
        if upstream := UPSTREAM.get(policy):
            world.watch_cluster = False  # Spillway is then a plain provider, and its expander is not asked.
            flags = _as_given(upstream.flags) | {"expander": upstream.expander}
            if upstream.packing:
                world.plane.start_scheduler({"profiles": [PACKING_PROFILE]})
        world.start(flags)
        _play(world, Script(trace))
        world.until(lambda: not world.pods(phase="Running") and not any(map(world.size, POOLS)), 600)

        ordered, seconds, cost = {}, 0.0, 0.0
        for write in world.cloud.writes:
            ordered |= dict.fromkeys(write.created, write.time)
            lived = sum(write.time - ordered[name] for name in write.deleted)
            seconds += lived
            cost += lived / HOUR * world.kubelet.kinds[write.mig][1].price
        return Tally(seconds, cost, len(ordered), len(world.evictions()))


def _as_given(flags: Flags) -> dict[str, str]:
    def text(name: str, value: float) -> str:
        is_duration = isinstance(value, float) and not name.endswith("threshold")
        return f"{value:g}s" if is_duration else str(value).lower()

    return {name.replace("_", "-"): text(name, value) for name, value in flags._asdict().items()}


def _play(world: World, script: Script) -> None:
    sizes = [{"cpu": f"{s.requests.cpu}m", "memory": str(s.requests.memory)} for _, s in script.shapes]
    replicas = [0] * len(sizes)
    for (owner, _), size in zip(script.shapes, sizes, strict=True):
        if owner:
            world.deploy(owner, 0, **size)
    began = time.monotonic()
    for step, (at, resizes, jobs) in enumerate(script.steps):
        time.sleep(max(0.0, began + at - time.monotonic()))
        world.check()
        for family, change in resizes:
            replicas[family] += change
            world.scale(script.shapes[family][0], replicas[family])
        for number, (family, duration) in enumerate(jobs):
            world.job(f"job-{step}-{number}", annotations={RUNS_FOR: str(duration)}, **sizes[family])


def model(trace: Trace, policy: str) -> list[Tally]:
    """Ties are broken at random, here as in the real programs, so the model is run several times."""

    def pool(name: str, of: NodeKind, **fields: object) -> dict[str, object]:
        template = {"machine_type": of.type, **of.allocatable}
        return {"name": name, "migs": [f"{estate.ZONE}/{name}"], "template": template, **fields}

    pools = [pool(name, of, kind="elastic", max=100, price=of.price, **PACE) for name, of in POOLS.items()]
    config = Config.model_validate({"project": "p", "pools": [pool("base", S, kind="fixed"), *pools]})
    site = dataclasses.replace(estate.from_config(config, {"base": FIXED_NODES}), timing=TIMING)
    runs = (
        Simulation(trace, site, seed).run(UPSTREAM.get(policy) or Spillway(config))
        for seed in range(MODEL_RUNS)
    )
    return [Tally(run.node_seconds, run.cost, len(run.leases), run.evictions) for run in runs]


@click.command(help=__doc__)
@click.argument("binary", type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path))
@click.option("--policy", "policies", type=click.Choice([*UPSTREAM, "spillway"]), multiple=True)
@click.option("--seed", default=0, help="Invent other Deployments.")
@click.option(
    "--logs", type=click.Path(file_okay=False, path_type=Path), help="Keep the programs' logs here."
)
def main(binary: Path, policies: Sequence[str], seed: int, logs: Path | None) -> None:
    guard.install()
    trace, worst = short_trace(seed), 0.0
    click.echo(
        f"{len(trace.rows)} pods over {trace.end:.0f} s; the model's figures are means of {MODEL_RUNS} runs"
    )
    for policy in policies or [*UPSTREAM, "spillway"]:
        runs = model(trace, policy)
        if logs:
            logs.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            real = replay(
                trace, policy, binary, Path(tempfile.mkdtemp(prefix=f"{policy}-", dir=logs or scratch))
            )
        click.echo(f"\n{policy:<14}{'real':>10}{'model':>10}{'off by':>9}  model's range")
        for name, seen, values in zip(Tally._fields, real, zip(*runs, strict=True), strict=True):
            mean = statistics.fmean(values)
            error = mean / seen - 1 if seen else math.nan
            click.echo(
                f"{name:<14}{seen:10.4g}{mean:10.4g}{error:+9.1%}  {min(values):.4g} to {max(values):.4g}"
            )
        worst = max(worst, abs(statistics.fmean(run.node_seconds for run in runs) / real.node_seconds - 1))
    sys.exit(worst > TOLERANCE)


if __name__ == "__main__":
    main()
