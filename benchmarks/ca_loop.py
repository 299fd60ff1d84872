"""Time the real autoscaler's loop behind `spillway serve`, and count the calls it makes.

The control plane is real; Compute Engine and the kubelets are stand-ins. A fifth of the nodes are fixed, and
the rest are elastic and held, in MIGs of 20 with three pods to a node. Nothing is pending. The figures are
means over whole loops, from the two programs' own metrics.

    uv run python -m benchmarks.ca_loop --autoscaler PATH [--nodes 100 1000] [--loops 20]
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import requests
from prometheus_client.parser import text_string_to_metric_families

from fleet.core import marks
from sandbox import guard
from testkit import S, World

MIG_SIZE, PODS_PER_NODE = 20, 3
LOOP = "cluster_autoscaler_function_duration_seconds"
RPC = "spillway_rpc_duration_seconds"
CPU = "process_cpu_seconds_total"


def scrape(replica, server):
    """Each sample, by its name and its labels' values."""
    text = requests.get(f"http://{replica.address(server)}/metrics", timeout=60).text
    wanted = (
        line for line in text.splitlines() if line.startswith((LOOP, RPC, CPU)) and "_bucket" not in line
    )
    families = text_string_to_metric_families("\n".join(wanted))
    return Counter({(s.name, *s.labels.values()): s.value for family in families for s in family.samples})


def after_loops(world, count):
    """Both programs' metrics, read in the pause after this many more loops."""

    def ended():
        return scrape(world.replica, "autoscaler")[f"{LOOP}_count", "main"]

    goal = ended() + count
    # Scraping costs the autoscaler CPU, and no loop is shorter than its scan interval.
    time.sleep(2 * max(0, count - 2))
    world.until(lambda: ended() >= goal, 120 + 30 * count, f"{count} loops")
    return scrape(world.replica, "autoscaler"), scrape(world.replica, "http")


def build(world, nodes):
    migs = nodes // MIG_SIZE
    for n in range(migs):
        if n < migs // 5:
            world.fixed(f"base{n}", MIG_SIZE, S)
        else:
            world.elastic(f"burst{n}", S, MIG_SIZE, quick=False, max=2 * MIG_SIZE)
        world.deploy(f"app{n}", MIG_SIZE * PODS_PER_NODE, cpu="1200m", memory="4Gi")
    world.until(lambda: time.sleep(2) or world.running() == nodes * PODS_PER_NODE, 900, "the pods")
    # With nothing left for it to do, the stand-in would only take CPU from what is measured.
    world.kubelet.stop()
    world.replica.start_spillway()
    world.replica.start_autoscaler({"v": 1})
    world.replica.autoscaler.wait_for(f"http://{world.replica.address('autoscaler')}/metrics")

    def marked():
        time.sleep(5)
        pods, elastic = world.pods(), (migs - migs // 5) * MIG_SIZE
        states = [node["metadata"].get("annotations", {}).get(marks.STATE) for node in world.nodes().values()]
        costed = sum(marks.DELETION_COST in pod["metadata"].get("annotations", {}) for pod in pods)
        return states.count(marks.HELD) == elastic and costed >= elastic * PODS_PER_NODE

    world.until(marked, 900, "Spillway's holds and deletion costs")


def measure(autoscaler, nodes, loops):
    with tempfile.TemporaryDirectory() as folder, World(Path(folder), autoscaler) as world:
        world.open()
        build(world, nodes)
        before, after = after_loops(world, 3), after_loops(world, loops)
        assert not world.cloud.writes, "the cluster did not stand still"
    theirs, ours = (late - early for early, late in zip(before, after, strict=True))
    count = theirs[f"{LOOP}_count", "main"]
    assert theirs[f"{LOOP}_count", "findUnneeded"] >= count - 1, "some loops were cut short"
    calls = Counter({key[1]: value / count for key, value in ours.items() if key[0] == f"{RPC}_count"})
    answering = sum(value for key, value in ours.items() if key[0] == f"{RPC}_sum")
    return {
        "loop, ms": 1000 * theirs[f"{LOOP}_sum", "main"] / count,
        "  in Spillway's handlers, ms": 1000 * answering / count,
        "autoscaler's CPU a loop, ms": 1000 * theirs[CPU,] / count,
        "Spillway's CPU a loop, ms": 1000 * ours[CPU,] / count,
        "calls a loop": calls.total(),
    } | {f"  {name}": each for name, each in calls.most_common()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--autoscaler", type=Path, required=True, help="a cluster-autoscaler binary")
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--loops", type=int, default=20)
    options = parser.parse_args()
    if any(nodes <= 0 or nodes % MIG_SIZE for nodes in options.nodes):
        parser.error(f"--nodes takes multiples of {MIG_SIZE}")
    guard.install()
    columns = [measure(options.autoscaler.resolve(), nodes, options.loops) for nodes in options.nodes]
    print(f"{'nodes':32}", *(f"{nodes:10,}" for nodes in options.nodes))
    for row in columns[-1]:
        print(f"{row:32}", *(f"{column.get(row, 0):10,.1f}" for column in columns))


if __name__ == "__main__":
    main()
