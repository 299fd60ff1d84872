"""An autoscaler that stops working is restarted and gives way to the standby. A healthy one is left alone."""

import os
import signal
import sys

import pytest
import yaml

from spillway import watchdog
from spillway.watchdog import Loops, Progress
from testkit.chart import SPILLWAY, LocalPod, Rendering
from testkit.launch import OWN_HOSTNAME
from testkit.proxy import Proxy

AUTOSCALER = "cluster-autoscaler"
QUICK = {
    "leader-elect-lease-duration": "9s",
    "leader-elect-renew-deadline": "6s",
    "leader-elect-retry-period": "1s",
}


class Side:
    """An autoscaler under the chart's probes, its watchdog, and a Spillway that it dials through `link`."""

    def __init__(self, world, name, split, flags, cloud_config):
        replica = world.add_replica(name)
        values = replica.values() | {"split": {"enabled": split, "host": "127.0.0.1"}}
        values["autoscaler"]["extraFlags"] = QUICK | flags
        chart, self.name = Rendering(values), name
        ours, theirs = (LocalPod(replica.folder, chart.pod(c), chart.find) for c in ("spillway", AUTOSCALER))
        if split:
            theirs = LocalPod(replica.folder / "split", theirs.spec, chart.find)
        theirs.mount()
        ours.mount(f"kubernetes:\n  kubeconfig: {world.plane.kubeconfig('spillway+confined')}\n")
        self.spillway = world.adopt(ours.process("spillway", SPILLWAY).start())
        self.ready = lambda: self.spillway.wait_for(ours.probe("spillway", "startup"))

        self.link = Proxy(replica.ports["provider"])
        world.callback(self.link.close)
        path = theirs.folder / "cloud-config/cloud.yaml"
        dialled = {"address": f"127.0.0.1:{self.link.port}"}
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | dialled | cloud_config))

        account = f"--kubeconfig={world.plane.kubeconfig('autoscaler+confined')}"
        self.watchdog = theirs.process("watchdog", sys.executable, account)
        self.autoscaler = theirs.process(AUTOSCALER, world.autoscaler_binary, account, "--v=4")
        for process in (self.watchdog, self.autoscaler):
            process.command[:0] = [*OWN_HOSTNAME, name]
        world.adopt(self.watchdog.start())
        self.container = theirs.supervised(AUTOSCALER, self.autoscaler, speed=3)
        world.callback(self.autoscaler.kill)

    def loops(self):
        return self.autoscaler.log.count("Starting main loop")


class Pair:
    def __init__(self, world, split, flags, cloud_config):
        self.world = world
        world.fixed("base", 1)
        world.elastic("burst")
        world.replica.write_config()
        self.sides = [Side(world, name, split, flags, cloud_config) for name in ("left", "right")]
        for side in self.sides:
            side.ready()
            side.autoscaler.start()
        self.until(lambda: any(side.loops() >= 2 for side in self.sides), "one to lead")
        self.standby, self.leader = sorted(self.sides, key=Side.loops)

    def until(self, condition, what):
        self.world.until(lambda: [side.container.sync() for side in self.sides] and condition(), what=what)

    def restarts(self):
        return self.leader.container.restarts, self.standby.container.restarts

    def the_standby_takes_over(self):
        self.until(
            lambda: self.standby.loops() and self.leader.container.restarts, "a restart and a takeover"
        )
        self.world.deploy("web", 2)
        self.until(lambda: self.world.created(), "the standby to buy a node")
        assert self.restarts() == (1, 0)


@pytest.mark.usefixtures("own_hostnames")
def test_a_stuck_main_loop_and_then_a_frozen_process_each_give_way(world):
    pair = Pair(world, False, {"max-inactivity": "10s"}, {"grpc_timeout": "1h"})
    pair.leader.link.cut(silently=True)
    pair.the_standby_takes_over()
    assert "last activity" in pair.leader.watchdog.log

    pair.leader.link.mend()
    before = pair.leader.loops()
    os.kill(pair.standby.autoscaler.pid, signal.SIGSTOP)
    pair.until(lambda: pair.leader.loops() > before and pair.restarts() == (1, 1), "the first to lead again")


@pytest.mark.usefixtures("own_hostnames")
def test_a_split_autoscaler_outlasts_a_cloud_outage_but_gives_way_when_spillway_vanishes(world):
    pair = Pair(world, True, {}, {"grpc_timeout": "3s"})
    world.cloud.outage()
    goal = pair.leader.loops() + watchdog.FAILED_LOOPS + 2
    pair.until(lambda: pair.leader.loops() > goal, "loops to go on")
    assert (pair.restarts(), pair.standby.loops()) == ((0, 0), 0)
    world.cloud.heal()

    pair.leader.link.cut(silently=True)
    pair.the_standby_takes_over()
    assert "cannot reach Spillway" in pair.leader.watchdog.log


def first_fault(seen_at):
    """The second at which a watchdog that looks for an hour finds fault, if it does."""
    loops = Loops()
    return next((now for now in range(3600) if loops.fault(seen_at(now), now)), None)


@pytest.mark.parametrize(
    "seen_at",
    [
        lambda now: None,
        lambda now: Progress(now // 2, now // 2),
        lambda now: Progress(now // 590, now // 590 + 1),
        lambda now: Progress(now // 590, now // 590),
        lambda now: Progress(now // 2, now // 20),
        lambda now: Progress(5, 6) if now < 500 else Progress(now // 2 - 244, 6 if now < 520 else now),
        lambda now: Progress(0, 0) if now < 1100 else Progress(now, now),
    ],
    ids=[
        "a standby",
        "quick loops",
        "long loops",
        "long reads",
        "short runs of failures",
        "a long loop and then a restart of Spillway",
        "caches that fill slowly",
    ],
)
def test_a_working_autoscaler_keeps_its_lease(seen_at):
    assert first_fault(seen_at) is None


@pytest.mark.parametrize(
    ("seen_at", "within"),
    [
        (lambda now: Progress(now // 2, min(now // 2, 50)), range(130, 140)),
        (lambda now: Progress(now // 7, 0), range(30, 50)),
        (lambda now: None if now < 100 else Progress(0, 0), range(1300, 1310)),
    ],
    ids=["Spillway goes away", "Spillway never answers", "no loop begins"],
)
def test_a_leader_that_gets_nowhere_loses_its_lease(seen_at, within):
    assert first_fault(seen_at) in within
