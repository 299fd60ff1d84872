"""Runs the sides in real time, each in a process of its own with its own control plane, all at once."""

import multiprocessing
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks import calibrate
from benchmarks.peers import kwok, results, workload
from benchmarks.peers.policies import PEERS
from benchmarks.reference import runner, stock
from benchmarks.reference.record import SPILLWAY, STOCK
from benchmarks.reference.recorder import Recorder
from sandbox import guard
from simulator.karpenter import Karpenter
from testkit import World, processes

SETTING_UP = 3
"""How many sides may do so at once."""
STAGGER = 7.0
"""Seconds between the starts of two sides, so that those of one seed do not all want the CPU at once."""


class Programs(NamedTuple):
    autoscaler: Path | None = None
    karpenter: Path | None = None
    crds: tuple[Path, ...] = ()


def race(sides, programs, folder):
    """`sides` are pairs of a policy and a Day. One that fails prints why, and leaves no record."""
    context = multiprocessing.get_context("spawn")
    gates = context.Semaphore(SETTING_UP), context.Barrier(len(sides))
    children = [
        context.Process(target=_run, args=(*side, programs, folder, index, *gates), daemon=True)
        for index, side in enumerate(sides)
    ]
    for child in children:
        child.start()
    for child in children:
        child.join()


def _run(policy, day, programs, folder, index, turn, barrier):
    guard.install()
    processes.share_ports(index, barrier.parties)
    path = runner.record_path(folder, day.seed, policy)
    with World(path.parent, programs.autoscaler) as world:
        try:
            with turn:
                path.parent.mkdir(parents=True)
                recording = _set_up(world, policy, day.timers, programs)
        finally:
            barrier.wait()  # Set-up takes more CPU than the race does. The others go on if this one fails.
        time.sleep(STAGGER * index)
        recorder = recording(world, policy, day)
        runner._play(world, day, policy, recorder)
        record = recorder.close()
        assert not guard.refused, f"the run tried to reach {guard.refused}"
        record.save(path)
    path.with_name("result.json").write_bytes(msgspec.json.encode(results.of_record(record)))


def _set_up(world, policy, timers, programs):
    """Returns the kind of Recorder that the side needs."""
    site, peer = workload.pools(), PEERS.get(policy)
    world.plane.audit_reads = False
    world.kubelet.interval = 0.25
    world.open()
    world.fixed("base", workload.FIXED_NODES, calibrate.node_kind(site.machines["base"]))
    everywhere = {"tolerations": [{"operator": "Exists"}], "priorityClassName": "system-node-critical"}
    for each in workload.DAEMON_SETS:
        world.daemon_set(each.name, cpu=f"{each.cpu}m", memory=f"{each.memory}Mi", **everywhere)
    world.cloud.boot_time, world.kubelet.not_ready_for = timers.boot, timers.node_ready
    if isinstance(peer, Karpenter):
        kwok.start(world, peer, timers.boot, programs.karpenter, programs.crds)
        return kwok.ClaimRecorder
    for name, machine in site.elastic.items():
        world.elastic(name, calibrate.node_kind(machine), quick=False, max=1000)
    quiet = {"v": runner.LOG_LEVEL}
    if policy == STOCK:
        stock.start(world, quiet)
        return Recorder
    flags = {} if policy == SPILLWAY else calibrate.prepare_upstream(world, peer)
    world.replica.start_spillway()
    world.replica.start_autoscaler(flags | quiet)
    world.until(lambda: world.replica.get("/status").json()["pulse"]["active"], 300, "the autoscaler's calls")
    return Recorder
