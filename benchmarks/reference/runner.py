"""Runs the sides of a race, each in a process of its own with its own control plane, all at once."""

import math
import multiprocessing
import sys
import time
from collections import Counter

from benchmarks.reference import manifests, stock
from benchmarks.reference.record import SPILLWAY, STOCK
from benchmarks.reference.recorder import Recorder
from sandbox import guard
from testkit import Process, World, processes

POOL_MAX = 30
"""High enough that neither side meets it."""
LOG_LEVEL = 1
STAGGER = 30.0
"""Seconds between the starts of two days. A day's first minute, when all is deployed, takes the most CPU."""


def record_path(folder, seed, side):
    return folder / f"seed-{seed}" / side / "record.json"


def race(days, autoscaler, folder):
    """Leaves each side's logs and record in `folder`. A side that fails prints why, and leaves no record."""
    sides = [(day, side) for day in days for side in (SPILLWAY, STOCK)]
    context = multiprocessing.get_context("spawn")
    # Set-up takes more CPU than the day does, so no day starts until every side is set up.
    barrier = context.Barrier(len(sides))
    children = [
        context.Process(target=_run, args=(day, side, autoscaler, folder, barrier, index), daemon=True)
        for index, (day, side) in enumerate(sides)
    ]
    for child in children:
        child.start()
    for child in children:
        child.join()


def _run(day, side, autoscaler, folder, barrier, index):
    guard.install()
    processes.share_ports(index, barrier.parties)
    path = record_path(folder, day.seed, side)
    with World(path.parent, autoscaler) as world:
        try:
            path.parent.mkdir(parents=True)
            _furnish(world, day, side)
            _start(world, day.timers, side)
            history = _record_history(world) if side == STOCK else None
        except BaseException:
            barrier.abort()
            raise
        barrier.wait()
        time.sleep(STAGGER * (index // 2))
        recorder = Recorder(world, side, day)
        _play(world, day, side, recorder)
        record = recorder.close()
        if history:
            history.stop()
        assert not guard.refused, f"the run tried to reach {guard.refused}"
        record.save(path)


def _furnish(world, day, side):
    timers, cloud = day.timers, world.cloud
    world.plane.audit_reads = False
    world.kubelet.interval = 0.25
    world.open()
    pace = {key: _seconds(getattr(timers, key)) for key in ("idle_time", "cooldown", "disruptive_idle_time")}
    for pool in day.pools:
        kind = manifests.node_kind(pool.machine, timers, gpu_label=side == STOCK)
        if pool.fixed:
            world.fixed(pool.name, pool.fixed, kind, pool.zones)
        else:
            world.elastic(pool.name, kind, zones=pool.zones, max=POOL_MAX, **pace)
    world.storage_class(manifests.STORAGE_CLASS, provision_time=timers.provision_volume)
    cloud.boot_time, cloud.delete_time = timers.boot, timers.delete_vm
    cloud.operation_time, cloud.retry_time = timers.operation, timers.recreate_vm
    world.kubelet.not_ready_for = timers.node_ready
    time.sleep(timers.startup_taint)


def _start(world, timers, side):
    both = {
        "scale-down-unready-time": _seconds(timers.unready),
        "scale-down-delay-after-failure": _seconds(timers.after_failure),
        "initial-node-group-backoff-duration": _seconds(timers.first_backoff),
        "max-node-group-backoff-duration": _seconds(timers.last_backoff),
        "max-node-provision-time": _seconds(timers.provision_node),
        "max-pod-eviction-time": _seconds(timers.eviction),
        "max-graceful-termination-sec": str(math.ceil(timers.longest_grace)),
    }
    if side == STOCK:
        # Under Spillway the chart sets these, and the pools' own timers take their place.
        own = {
            "scale-down-unneeded-time": _seconds(timers.unneeded),
            "scale-down-delay-after-add": _seconds(timers.after_add),
            "unremovable-node-recheck-timeout": _seconds(timers.recheck),
        }
        stock.start(world, both | own | {"v": LOG_LEVEL})
        return
    world.extra_flags = both
    world.replica.start_spillway()
    world.replica.start_autoscaler({"v": LOG_LEVEL})
    world.until(lambda: world.replica.get("/status").json()["pulse"]["active"], 300, "the autoscaler's calls")


def _record_history(world):
    """Into history.jsonl, from which benchmarks/predict.py predicts the other side."""
    command = [sys.executable, "-m", "spillway", "record", "--kubeconfig", world.plane.kubeconfig()]
    process = world.adopt(Process(world.folder, "history", command).start())
    world.until(lambda: "Recording" in process.tail(), 300, "the history's first lines")
    return process


def _seconds(seconds):
    return f"{math.ceil(seconds)}s"


def _play(world, day, side, recorder):
    def wait_until(at):
        while (left := at - recorder.now()) > 0:
            world.check()
            recorder.check()
            time.sleep(min(left, 2))

    created = set()
    moments = [(step.at, step) for step in day.steps] + [(end, None) for _, end in day.outages]
    for at, step in sorted(moments, key=lambda moment: moment[0]):
        wait_until(at)
        if step is None:
            world.cloud.heal()
        elif step.action == "outage":
            _fail_api(world.cloud)
        elif step.action == "template":
            world.change_template(step.subject, manifests.node_kind(step.machine, day.timers, side == STOCK))
        elif step.action == "preempt":
            _preempt(world, step.subject, recorder)
        elif step.subject not in created:
            manifests.create(world, day.workloads[step.subject], step.replicas)
            created.add(step.subject)
        else:
            workload = day.workloads[step.subject]
            where = workload.namespace, f"{workload.kind.lower()}s"
            if step.action == "rollout":
                world.rollout(workload.name, *where)
            else:
                world.scale(workload.name, step.replicas, *where)
    wait_until(day.length)


def _fail_api(cloud):
    """Every call is answered 503, but the first order of VMs is carried out all the same."""
    with cloud:
        cloud.fail("late_error", "createInstances")
        cloud.fail("unavailable", times=None)


def _preempt(world, workload, recorder):
    hosts = Counter(pod["spec"]["nodeName"] for pod in world.pods(workload, "Running"))
    running = [vm for vm in world.cloud.vms() if vm.running and vm.spot]
    if vm := max(running, key=lambda vm: hosts[vm.name], default=None):
        recorder.preempt(vm)
