"""Does `spillway assess` predict, within 10%, where Spillway really settles on the reference cluster?

    python -m benchmarks.assess_reference --autoscaler PATH --seeds 1 2

The services rise to their peak under the stock autoscaler, then fall to the level of the day's end, and stock
removes what it will. The cluster is then assessed, and handed as it is to Spillway. The control plane and the
autoscaler are real; Compute Engine, the kubelets and the disk driver are stand-ins.
Exits with 1 if a prediction is further off, or a run fails.
"""

import argparse
import io
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks.reference import manifests, runner
from benchmarks.reference.day import SERVICES, SPOT, generate
from benchmarks.reference.record import SPILLWAY, STOCK
from fleet.catalog.machines import named_machine
from sandbox import guard
from spillway import dump_file, remote
from testkit import World, launch, processes
from testkit.kubelet import POOL

TOLERANCE = 0.1
KINDS = "nodes,pods,pdb,ds,deploy,rs,svc,quota,pvc,pv,sc,csinodes,ns,limits"
_UNDER_WAY = {"idle", "cooldown", "replacing", "successor", "surging", "starting", "receiving", "terminating"}
SEARCH_EVERY = 8
_QUICK = """#!{python}
from fleet import tuning
from fleet.cost import objective

tuning.SEARCH_SOON = tuning.SEARCH_ANYWAY = tuning.MOVE_MEMORY = {every}
patience = objective.patience
objective.patience = lambda cost, saving: patience(cost, saving) / {speed}

from spillway.cli import main

main()
"""
"""Spillway, with the waits that no setting shortens cut from hours to seconds. `assess` runs unchanged."""


def trial(seed, options, index):
    guard.install()
    processes.share_ports(index, len(options.seeds))
    day, folder = generate(seed, options.speed), options.folder / f"seed-{seed}"
    folder.mkdir(parents=True)
    prices = {pool.name: _price(pool.machine) for pool in day.pools}

    def bill():
        return sum(prices[node["metadata"]["labels"][POOL]] for node in world.nodes().values())

    with World(folder, options.autoscaler) as world:
        runner._furnish(world, day, STOCK)
        for pool in world.config["pools"]:
            pool["price"] = prices[pool["name"]]
        runner._start(world, day.timers, STOCK)
        _loosen(world, day)
        before, predictions = bill(), _assess(world)
        next(process for process in world.processes if process.name == "autoscaler").stop()
        launch.SPILLWAY = folder / "quick-spillway"
        launch.SPILLWAY.write_text(_QUICK.format(python=sys.executable, every=SEARCH_EVERY, speed=day.speed))
        launch.SPILLWAY.chmod(0o755)
        runner._start(world, day.timers, SPILLWAY)
        began = time.monotonic()
        settled = _settle(world, day, began + options.patience)
        (folder / "settled.json").write_text(world.plane.kubectl("get", KINDS, "-A", "-o", "json"))
        assert not guard.refused, f"the run tried to reach {guard.refused}"
        return before, predictions, bill(), settled, time.monotonic() - began


def _price(machine):
    """With the boot disk that `assess` assumes where no label names one, so that only nodes can differ."""
    gpu_type = manifests.GPU_TYPE * bool(machine.gpus)
    return round(named_machine(machine.type, machine.capacity == SPOT, gpu_type).price, 6)


def _loosen(world, day):
    """Jobs are left out, since they would end before Spillway had settled."""
    lasting = [each for each in day.workloads.values() if each.kind in (*SERVICES, "DaemonSet")]
    for each in lasting:
        manifests.create(world, each, max(step.replicas for step in day.steps if step.subject == each.name))
    possible = [each for each in lasting if each.kind in SERVICES and not each.impossible]
    _wait_for_pods(world, possible)
    for each in lasting:
        if each.kind in SERVICES:
            replicas = day.replicas(each.name, day.length)
            world.scale(each.name, replicas, each.namespace, f"{each.kind.lower()}s")
    _wait_for_pods(world, possible)
    last, since = None, time.monotonic()
    while time.monotonic() < since + day.timers.unneeded + day.timers.recheck + 20:
        if (seen := _placement(world)) != last:
            last, since = seen, time.monotonic()
        time.sleep(3)


def _wait_for_pods(world, workloads):
    for each in workloads:
        while not world.rolled_out(each.name, each.namespace, f"{each.kind.lower()}s"):
            world.check()
            time.sleep(2)


def _placement(world):
    world.check()
    pods = {(pod["metadata"]["uid"], pod["spec"].get("nodeName")) for pod in world.kube.list("pods")}
    return pods, set(world.nodes())


def _assess(world):
    """As a new user would, from the kubeconfig alone; and from a saved file, with the configuration."""
    saved, config = world.folder / "loose.json", world.folder / "assess.yaml"
    saved.write_text(world.plane.kubectl("get", KINDS, "-A", "-o", "json"))
    config.write_text(yaml.safe_dump(world.config | {"gce": {"endpoint": world.emulator.url}}))
    ways = {
        "labels": ["--kubeconfig", world.plane.kubeconfig(), "--fixed", "base"],
        "config": ["--snapshot", saved, "--config", config],
    }
    found = {}
    for name, words in ways.items():
        text = subprocess.check_output([sys.executable, "-m", "spillway", "assess", "--json", *words])
        (world.folder / f"assessment-{name}.json").write_bytes(text)
        found[name] = json.loads(text)["cost_per_hour"]["achievable"]
    return found


def _settle(world, day, deadline):
    """It has settled once it has searched for swaps several times, and is waiting to do nothing."""
    last, since = None, time.monotonic()
    while time.monotonic() < deadline:
        time.sleep(3)
        if (seen := _placement(world)) != last:
            last, since = seen, time.monotonic()
        elif time.monotonic() > since + max(day.timers.disruptive_idle_time, 6 * SEARCH_EVERY) + 10:
            state = _state(world)
            held = {timers.held.code for timers in state.timers.values() if timers.held}
            if state.timers and not (state.offered or state.swaps or held & _UNDER_WAY):
                return True
    return False


def _state(world):
    data = remote.fetch_dump(remote.locate(f"http://{world.replica.address('http')}", None))
    (world.folder / "dump.json.gz").write_bytes(data)
    return dump_file.read(io.BytesIO(data)).state


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--autoscaler", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], help="all run at once")
    parser.add_argument("--speed", type=float, default=20, help="what timers are divided by (default: 20)")
    parser.add_argument("--patience", type=float, default=600, help="the most seconds that Spillway gets")
    parser.add_argument("--folder", type=Path, help="where logs go (default: a temporary one)")
    options = parser.parse_args()
    options.folder = (options.folder or Path(tempfile.mkdtemp(prefix="assess-"))).resolve()
    print(f"Logs are in {options.folder}", file=sys.stderr)
    with multiprocessing.get_context("spawn").Pool(len(options.seeds)) as workers:
        runs = [workers.apply_async(trial, (seed, options, n)) for n, seed in enumerate(options.seeds)]
        workers.close()
        workers.join()
    print(
        "| Seed | Stock, $/h | Spillway, $/h | Predicted from labels | With the configuration | Settled in |"
    )
    worst = 0.0
    for seed, run in zip(options.seeds, runs, strict=True):
        try:
            before, predictions, real, settled, seconds = run.get()
        except Exception as error:
            print(f"Seed {seed} did not finish: {error!r:.200}", file=sys.stderr)
            worst = 1.0
            continue
        errors = {name: each / real - 1 for name, each in predictions.items()}
        cells = (f"{predictions[name]:.3f} ({error:+.1%})" for name, error in errors.items())
        took = f"{seconds:.0f} s" if settled else "not settled"
        print(f"| {seed} | {before:.3f} | {real:.3f} | {' | '.join(cells)} | {took} |")
        worst = max(worst, *map(abs, errors.values()), not settled)
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
