"""The CPU time that `spillway assess` takes, from start to exit, on invented clusters in a file.

    python -m benchmarks.assess --nodes 150 5000 --seed 1

Objects are padded to the bulk of real ones. Nothing here touches a cluster or a cloud.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import yaml

from testkit.saved_clusters import SavedCluster

ZONES = [f"us-central1-{zone}" for zone in "abc"]


class Shape(NamedTuple):
    fullness: tuple[float, float]
    pods: int
    """On a full node of eight cores."""
    pools: tuple[tuple[str, bool], ...]
    replicas: int = 40
    pinned: float = 0.02
    """The share of workloads that cannot be evicted."""


SHAPES = {
    "loose": Shape((0.35, 0.8), 30, (("e2-standard-8", False), ("e2-standard-16", False))),
    "tight": Shape((0.85, 1.0), 22, (("n2-standard-8", False),)),
    "spot": Shape(
        (0.5, 0.9), 16, (("n2-standard-8", False), ("e2-standard-4", False), ("e2-standard-8", True))
    ),
    "small-apps": Shape((0.4, 0.9), 14, (("e2-standard-8", False), ("e2-highmem-4", False)), 3, 0.06),
}
_PADDING = {
    "env": [{"name": f"SETTING_{n}", "value": "x" * 40} for n in range(12)],
    "volumeMounts": [
        {"name": f"volume-{n}", "mountPath": f"/var/run/{n}", "readOnly": True} for n in range(3)
    ],
    "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10},
}
_CONDITIONS = [
    {"type": kind, "status": "True", "lastProbeTime": None, "lastTransitionTime": "2026-01-01T00:00:00Z"}
    for kind in ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
]


def invent(shape, count, rng):
    cluster, room = SavedCluster(), {}
    for _ in range(count):
        machine, spot = rng.choice(shape.pools)
        name = cluster.node(machine + "-spot" * spot, machine, rng.choice(ZONES), spot)
        room[name] = (int(machine.rpartition("-")[2]) * 1000 - 250) * rng.uniform(*shape.fullness)
        for agent in ("network", "logs", "metrics"):
            cluster.pod(agent, name, "DaemonSet", "kube-system", cpu="50m", memory="100Mi")
    open_, number, mean = list(room), 0, 8000 / shape.pods
    while open_:
        app, number, cpu = f"app-{number}", number + 1, round(mean * rng.choice((0.25, 0.5, 1, 1, 2.25)))
        own, rules, luck = {"labelSelector": {"matchLabels": {"app": app}}}, {}, rng.random()
        if luck < 0.2:
            spread = {"topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "ScheduleAnyway"}
            rules["topologySpreadConstraints"] = [own | spread]
        elif luck < 0.3:
            term = {"weight": 100, "podAffinityTerm": own | {"topologyKey": "kubernetes.io/hostname"}}
            rules["affinity"] = {
                "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}
            }
        replicas, memory = rng.randint(1, 2 * shape.replicas), f"{cpu * rng.choice((1, 2, 3, 4))}Mi"
        if rng.random() < shape.pinned:
            rules["annotations"] = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
            replicas = min(replicas, 10)
        if rng.random() < 0.3:
            cluster.budget(app, int(replicas > 1))
        for _ in range(replicas):
            if not open_:
                break
            at = rng.randrange(len(open_))
            room[open_[at]] -= cpu
            if room[open_[at]] < 0:
                open_[at] = open_[-1]
                open_.pop()
                continue
            cluster.pod(app, open_[at], cpu=f"{cpu}m", memory=memory, **rules)
    for item in cluster.items:
        if item["kind"] == "Pod":
            item["spec"]["containers"][0].update(_PADDING)
            item["status"]["conditions"] = _CONDITIONS
    return cluster


class _Plain(yaml.CSafeDumper):
    def ignore_aliases(self, data):
        return True


def measure(name, count, seed, form, folder):
    cluster, path = invent(SHAPES[name], count, random.Random(seed)), folder / f"{name}-{count}.{form}"
    pods = sum(item["kind"] == "Pod" for item in cluster.items)
    if form == "json":
        cluster.save(path)
    else:
        path.write_text(yaml.dump(cluster.listing(), Dumper=_Plain))
    del cluster
    command = [sys.executable, "-m", "spillway", "assess", "--snapshot", path, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        found = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    cost, late = found["cost_per_hour"], [each for each in found["warnings"] if each.startswith("Time")]
    state = "no" if not found["settled"] else "but for the remedies" if late else "yes"
    size, saving = path.stat().st_size / 2**20, 1 - cost["achievable"] / cost["now"]
    cells = name, f"{count:,}", f"{pods:,}", f"{size:,.0f} MiB", f"{usage.ru_utime + usage.ru_stime:.1f}"
    print("", *cells, f"{saving:.1%}", state, "", sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[150, 5000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--format", choices=("json", "yaml"), default="json")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="where the files are kept (default: they are not)")
    options = parser.parse_args()
    print(" | Shape | Nodes | Pods | File | CPU, s | Saving | Settled |")
    for count in options.nodes:
        for name in options.shapes:
            with tempfile.TemporaryDirectory() as folder:
                measure(name, count, options.seed, options.format, options.folder or Path(folder))


if __name__ == "__main__":
    main()
