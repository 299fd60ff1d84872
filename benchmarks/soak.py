"""Run the real autoscaler and control plane with every feature on, under seeded churn and faults.

Compute Engine, the kubelets and the node-exporters are stand-ins. The last seven minutes are quiet: demand
first stands still, then falls to what the fixed pool holds. `soak_checks` says what must be true of the run.
The seed fixes what is done to the cluster; the programs' own timing still varies.

    uv run python -m benchmarks.soak --autoscaler PATH [--minutes 30] [--seed 1] [--folder DIR]
"""

import argparse
import pickle
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import yaml

from benchmarks import soak_checks
from benchmarks.soak_record import Witness
from benchmarks.soak_story import Story
from sandbox import guard
from testkit import M, S, World, free_port
from testkit.kubelet import STOPS_IN
from testkit.monitoring import Monitoring
from testkit.recorder import Recorder

SCHEDULER_CONFIG = Path(__file__).parents[1] / "deploy" / "scheduler-config.yaml"
PACE = {"idle_time": "15s", "cooldown": "20s", "thrift": 3}
"""Shorter than any class's, so that a run holds many lifetimes of a node."""
SCHEDULE_LEAD, SCHEDULE_LASTS = 10, 120


def furnish(world, opens):
    """The pools and the workloads. `opens` is the minute at which the schedule's window does."""
    cron = datetime.fromtimestamp(opens, UTC).strftime("%M %H * * *")
    schedule = {"cron": cron, "duration": f"{SCHEDULE_LASTS}s", "lead": f"{SCHEDULE_LEAD}s", "min": 3}
    world.fixed("base", 1, S, zones="ab")
    world.elastic("spot", S.but(spot=True), zones="ab", max=4, **PACE)
    world.elastic("standard", S, zones="bc", min=1, max=6, schedules=[schedule], **PACE)
    world.elastic("large", M, zones="ac", max=3, utilisation={"above": "90%", "target": "80%"}, **PACE)
    world.cloud.boot_time, world.cloud.delete_time, world.cloud.operation_time = 8, 3, 1
    world.kubelet.not_ready_for = 1

    apart = {"labelSelector": {"matchLabels": {"app": "store"}}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    world.daemon_set("agent", cpu="100m", memory="200Mi")
    world.deploy("web", 2)
    world.deploy("api", 1, cpu="1200m", memory="3Gi", annotations={STOPS_IN: "2"})
    world.deploy("store", 3, cpu="500m", memory="2Gi", affinity=apart, annotations={STOPS_IN: "4"})
    world.deploy("cache", 4, cpu="200m", memory="1Gi", annotations={STOPS_IN: "2"})
    world.deploy("surge", 0, cpu="3", memory="4Gi")
    world.deploy(soak_checks.TOO_BIG, 1, cpu="64")
    world.disruption_budget("api", maxUnavailable=1)
    for app, least in soak_checks.BUDGETS.items():
        world.disruption_budget(app, minAvailable=least)


def start(world, monitoring):
    """Returns the recorder through which the autoscaler calls Spillway."""
    extender = f"127.0.0.1:{free_port()}"
    scheduler = yaml.safe_load(SCHEDULER_CONFIG.read_text())
    scheduler["extenders"][0]["urlPrefix"] = f"http://{extender}"
    world.plane.start_scheduler(scheduler)
    monitoring.cores_per_pod.update({"web": 0.3, "api": 0.6, "store": 0.2, "cache": 0.1, "surge": 1.5})
    world.config |= {
        "limits": {"nodes": 12, "cost_per_hour": 5},
        "headroom": [{"name": "web", "deployment": "default/web", "pods": 2}],
        "load": {
            "prometheus": monitoring.url,
            "window": "15s",
            "extender": {"listen": extender},
            "crane": {},
        },
    }
    world.replica.start_spillway()
    recorder = Recorder(world.replica)
    world.callback(recorder.close)
    world.replica.start_autoscaler(recorder.flags)
    world.loops(1)
    return recorder


def soak(folder, autoscaler, seconds, seed):
    tail = min(420, seconds / 2)
    opens = (time.time() + (seconds - tail) / 3) // 60 * 60 + 60
    with World(folder, autoscaler) as world:
        world.open()
        furnish(world, opens)
        monitoring = Monitoring(world)
        witness = Witness(world)
        witness.recorder = start(world, monitoring)
        story = Story(world, monitoring, witness, seed)
        story.at(opens - SCHEDULE_LEAD, lambda: witness.note("the schedule opens", explains=2))
        story.at(opens + SCHEDULE_LASTS, lambda: witness.note("the schedule closes", explains=2, eases=True))
        ends = time.time() + seconds
        story.churn(until=ends - tail)
        story.settle(until=ends)
        return witness.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--autoscaler", type=Path, required=True, help="a cluster-autoscaler binary")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="a new folder for the logs and the timeline")
    options = parser.parse_args()
    guard.install()
    folder = (options.folder or Path(tempfile.mkdtemp()) / "soak").resolve()
    folder.mkdir(parents=True)
    print(f"logs are in {folder}", flush=True)
    record = soak(folder, options.autoscaler.resolve(), options.minutes * 60, options.seed)
    # Half an hour is too long to wait for a second look at the same run.
    (folder / "record.pickle").write_bytes(pickle.dumps(record))
    sys.exit(0 if soak_checks.judge(record) else 1)


if __name__ == "__main__":
    main()
