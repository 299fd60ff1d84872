"""Real load, with a real Prometheus, scheduler and autoscaler."""

import time
from collections import Counter
from pathlib import Path

import pytest
import yaml

from fleet.core import marks
from fleet.load import crane
from testkit import S, free_port
from testkit.monitoring import Monitoring

WINDOW = 15
SMALL = {"cpu": "100m", "memory": "100Mi"}
SCHEDULER_CONFIG = Path(__file__).parents[2] / "deploy" / "scheduler-config.yaml"


@pytest.fixture
def monitoring(cluster):
    return Monitoring(cluster)


def load(monitoring, **keys):
    return {"prometheus": monitoring.url, "window": f"{WINDOW}s", "cpu": "70%"} | keys


def carrying(world, *taints):
    keys = {taint.key for taint in taints}
    nodes = world.nodes().items()
    return {name for name, node in nodes if keys & {taint["key"] for taint in node["spec"].get("taints", [])}}


def hot(world):
    return carrying(world, marks.HOT)


def homes(world, *apps):
    return Counter(pod["spec"]["nodeName"] for app in apps for pod in world.pods(app, "Running"))


def measured(world):
    """The nodes whose load Spillway has published, which needs `crane` in its settings."""
    return {
        name for name, node in world.nodes().items() if crane.MARK in node["metadata"].get("annotations", {})
    }


def with_extender(world):
    """Give the scheduler the shipped configuration, and return the extender's settings to match."""
    listen = f"127.0.0.1:{free_port()}"
    config = yaml.safe_load(SCHEDULER_CONFIG.read_text())
    config["extenders"][0]["urlPrefix"] = f"http://{listen}"
    world.plane.start_scheduler(config)
    return {"listen": listen}


def three_busy_nodes(world, monitoring, **elastic):
    """Fifteen small pods keep three fixed e2-medium nodes 38% busy, against a target of 30%."""
    world.fixed("base", 3)
    world.elastic("burst", **elastic)
    monitoring.cores_per_pod["web"] = 0.152
    world.deploy("web", 0, **SMALL)
    for replicas in range(3, 16, 3):
        world.scale("web", replicas)
        world.until(lambda replicas=replicas: world.running("web") == replicas)
    assert set(homes(world, "web").values()) == {5}
    world.start(load=load(monitoring, cpu="30%"))
    world.until(lambda: len(hot(world)) == 3, what="three hot nodes")


def test_busy_fixed_nodes_get_one_more_node_until_the_load_falls(world, monitoring):
    three_busy_nodes(world, monitoring)
    world.loops(2)
    assert world.created() == []

    world.scale("web", 16)
    world.until(lambda: world.running("web", "burst") == 1)
    world.stays(lambda: world.running("web", "burst") == 1, 2 * WINDOW)
    assert len(world.created()) == 1
    assert world.moves() == []
    assert "38%" in world.replica.command("status").stdout

    monitoring.cores_per_pod["web"] = 0.04
    world.until(lambda: world.running("web", "base") == 16 and not world.nodes("burst"), 180)
    assert world.deleted() == world.created()
    assert len(world.created()) == len(world.moves()) == 1
    assert not hot(world)


def test_a_20_second_spike_adds_nothing(world, monitoring):
    """Over two minutes, the spike lifts the average from 5% to 21%."""
    world.fixed("base", 3)
    world.elastic("burst")
    base = dict.fromkeys(world.nodes("base"), 0.05)
    monitoring.exporters.cpu |= base
    world.start(load=load(monitoring, cpu="30%", window="2m", crane={}))
    world.until(lambda: measured(world) == base.keys(), 240)

    monitoring.exporters.cpu |= dict.fromkeys(base, 1.0)
    world.stays(lambda: not hot(world), 20)
    monitoring.exporters.cpu |= base
    world.deploy("web", 1, **SMALL)
    world.stays(lambda: not hot(world), 15)
    assert world.running("web", "base") == 1
    assert world.created() == []


def test_stopping_prometheus_adds_no_node_and_leaves_no_taint(world, monitoring):
    three_busy_nodes(world, monitoring)
    monitoring.prometheus.stop()
    world.until(lambda: not carrying(world, marks.HOT, marks.BUSY), 60)
    world.scale("web", 16)
    world.until(lambda: world.running("web", "base") == 16)

    # The gap in its data must not read as load when it is back.
    monitoring.cores_per_pod["web"] = 0.02
    monitoring.prometheus.start()
    world.stays(lambda: not hot(world), 2 * WINDOW)
    assert world.created() == []


def test_a_hot_node_gets_exactly_one_neighbour_which_stays(world, monitoring):
    world.elastic("burst", S, size=1, min=1)
    born = time.monotonic()
    (first,) = world.nodes("burst")
    world.deploy("hog", 1, cpu="780m")
    monitoring.cores_per_pod["hog"] = 3.8
    world.start(load=load(monitoring, cpu="80%"))
    world.until(lambda: hot(world) == {first})

    # Pods that a queue holds back are not waiting for a node.
    world.deploy("gated", 2, cpu="500m", schedulingGates=[{"name": "example.com/quota"}])
    world.deploy("queued", 2, cpu="500m", schedulerName="volcano")
    # After a minute the autoscaler takes the hot node, not our template, as its model of a new one.
    world.stays(lambda: hot(world) == {first} and not world.created(), max(10, born + 70 - time.monotonic()))

    world.deploy("web", 1, cpu="500m")
    (second,) = world.until(lambda: homes(world, "web"))
    world.stays(lambda: hot(world) == {first} and world.nodes().keys() == {first, second}, 3 * WINDOW)
    assert world.created() == [second]
    assert world.moves() == world.deleted() == []
    assert world.nodes()[first]["metadata"]["annotations"][marks.STATE] == marks.HELD


@pytest.mark.parametrize("means", ["off", "taints", "soft taints", "extender", "soft extender"])
def test_new_pods_go_to_the_idle_node_not_the_one_with_few_requests(world, monitoring, means):
    world.fixed("base", 2, S)
    world.elastic("burst", S)
    a, b = world.nodes("base")
    world.bare_pod("on-a", cpu="1638m", nodeName=a)
    world.bare_pod("on-b", cpu="3549m", nodeName=b)
    monitoring.exporters.cpu |= {a: 0.77, b: 0.01}
    settings = load(monitoring, crane={}, mode="soft" if "soft" in means else "hard")
    if "extender" in means:
        settings |= {"taints": False, "extender": with_extender(world)}
    if means == "off":
        world.start()
    else:
        world.start(load=settings)
        world.until(lambda: measured(world) == {a, b})
        world.until(lambda: carrying(world, marks.HOT, marks.BUSY) == ({a} if "taints" in means else set()))

    world.deploy("one", 1, **SMALL)
    world.deploy("two", 1, **SMALL)
    world.until(lambda: homes(world, "one", "two").total() == 2)
    assert homes(world, "one", "two") == {a if means == "off" else b: 2}
    assert world.created() == world.moves() == []


def test_the_extender_catches_a_burst_and_never_strands_a_pod(cluster, monitoring):
    """Each pod counts for 10% of a node. By requests alone, the burst would be shared evenly."""
    cluster.fixed("base", 2, S)
    a, b = cluster.nodes("base")
    monitoring.exporters.cpu |= {a: 0.55, b: 0.05}
    cluster.start(load=load(monitoring, taints=False, extender=with_extender(cluster)))
    cluster.until(lambda: "55%" in cluster.replica.command("status", "--nodes").stdout)

    cluster.deploy("web", 7, cpu="400m", memory="100Mi")
    cluster.until(lambda: cluster.running("web") == 7)
    # There is room for one. The next pod can be filtered before the watch shows where the last one went.
    assert homes(cluster, "web")[a] <= 2

    cluster.scale("web", 11)
    cluster.until(lambda: cluster.running("web") == 11, 30)

    cluster.replica.spillway.kill()
    cluster.scale("web", 12)
    cluster.until(lambda: cluster.running("web") == 12, 30)


def test_a_taint_lands_in_time_lets_system_pods_in_and_goes_when_either_program_stops(world, monitoring):
    world.fixed("base", 1)
    world.elastic("burst")
    (node,) = world.nodes("base")
    world.start(load=load(monitoring, crane={}))
    world.until(lambda: measured(world))
    monitoring.exporters.cpu[node] = 0.72
    world.until(lambda: hot(world), WINDOW + 15)

    world.daemon_set("agent", **SMALL)
    world.until(lambda: world.running("agent", "base") == 1 and hot(world), 60)
    assert world.created() == []
    world.deploy("dns", 1, "kube-system", priorityClassName="system-cluster-critical", **SMALL)
    world.until(lambda: world.running("dns", "base") == 1 and hot(world), 60)

    world.replica.autoscaler.kill()
    world.until(lambda: not hot(world), 60)
    world.replica.autoscaler.start()
    world.until(lambda: hot(world))
    assert world.replica.spillway.stop() == 0
    assert not carrying(world, marks.HOT, marks.BUSY)


@pytest.mark.parametrize("strict", [False, True], ids=["lenient", "strict"])
def test_with_no_pool_to_grow_a_pod_takes_the_least_busy_node(world, monitoring, strict):
    world.fixed("base", 3)
    world.elastic("burst", max=0)
    a, b, c = world.nodes("base")
    monitoring.exporters.cpu |= {a: 0.95, b: 0.75, c: 0.85}
    world.start(load=load(monitoring, strict=strict))
    world.until(lambda: len(hot(world)) == 3)

    world.deploy("web", 1, **SMALL)
    if strict:
        world.stays(lambda: len(hot(world)) == 3 and not world.running("web"), 20)
    else:
        assert world.until(lambda: homes(world, "web"), 60) == {b: 1}
        world.until(lambda: len(hot(world)) == 3, 30)
