"""Headroom, schedules and utilisation rules, with the real autoscaler and scheduler."""

import time
from datetime import datetime
from zoneinfo import ZoneInfo

from fleet.capacity.headroom import NAMESPACE
from testkit import L, S, until
from testkit.kubelet import POOL


def placeholders(world, phase="Running"):
    return [pod for pod in world.pods(phase=phase) if pod["metadata"]["namespace"] == NAMESPACE]


def seconds_to_bind(world, app, replicas):
    def bound():
        return sum("nodeName" in pod["spec"] for pod in world.pods(app)) == replicas

    began = time.monotonic()
    world.scale(app, replicas)
    until(bound, 30, "a node for the new replica")
    return time.monotonic() - began


def test_a_new_replica_is_bound_at_once_and_the_headroom_returns(world, record_property):
    world.fixed("base", 2)
    world.elastic("burst")
    world.deploy("web", 1)
    world.until(lambda: world.running("web") == 1)
    world.cloud.boot_time = 60
    world.start(headroom=[{"name": "web", "cpu": "600m", "memory": "1000Mi", "pods": 2}])
    world.until(lambda: len(placeholders(world)) == 2, 180)
    assert world.size("burst") == 1, "the free fixed node counts first"

    waited = seconds_to_bind(world, "web", 2)
    record_property("seconds_to_bind", waited)
    assert waited < 2
    assert len(placeholders(world)) == 1

    world.until(lambda: len(placeholders(world)) == 2, 180)
    assert (len(world.created()), world.deleted(), world.moves()) == (2, [], [])
    assert "web" in world.replica.command("status").stdout


def test_headroom_for_a_large_pod_admits_it_where_the_same_cpu_in_fragments_does_not(world):
    world.fixed("small", 4, S)
    world.fixed("large", 1, L)
    world.elastic("s", S)
    world.elastic("l", L)
    world.deploy("db", 1, cpu="12")
    world.deploy("filler", 4, cpu="2", nodeSelector={POOL: "small"})
    world.until(lambda: world.running() == 5)
    world.deploy("big", 0, cpu="6")
    world.cloud.boot_time = 15
    world.start(headroom=[{"name": "crumbs", "cpu": "1", "pods": 6}])
    world.until(lambda: len(placeholders(world)) == 6)
    assert world.created() == []

    world.scale("big", 1)
    world.until(lambda: world.pods("big", "Pending"))
    world.stays(lambda: not world.running("big"), 10)
    world.until(lambda: world.running("big", "l") == 1)
    world.scale("big", 0)
    world.until(lambda: not world.nodes("l"))

    world.config["headroom"] = [{"name": "big", "deployment": "default/big", "pods": 1}]
    world.replica.write_config()
    world.until(
        lambda: [pod["spec"]["nodeName"] in world.nodes("l") for pod in placeholders(world)] == [True]
    )
    assert seconds_to_bind(world, "big", 1) < 2
    assert world.created("s") == []


def test_a_share_of_nothing_lets_the_pool_reach_zero(world):
    world.elastic("s", S, max=20)
    world.start(headroom=[{"name": "spare", "cpu": "3", "memory": "1Gi", "pods": "20%"}])
    world.deploy("web", 10, cpu="3")
    world.until(lambda: world.running("web") == 10 and len(placeholders(world)) == 2)
    world.loops(8)
    assert (world.size("s"), len(world.created()), len(placeholders(world, None))) == (12, 12, 2)

    world.scale("web", 0)
    world.until(lambda: world.size("s") == 0 and not placeholders(world, None))
    world.loops(3)
    assert len(world.created()) == 12


def test_scheduled_nodes_are_ready_on_time_survive_idleness_and_a_restart_and_then_go(world):
    opens = (time.time() + 160) // 60 * 60  # A start beside a dozen other tests can take a minute.
    closes = opens + 40
    local = datetime.fromtimestamp(opens, ZoneInfo("Asia/Kolkata"))
    window = {"cron": f"{local.minute} {local.hour} * * *", "timezone": "Asia/Kolkata", "lead": "30s"}
    world.elastic("s", S, zones="ab", schedules=[window | {"duration": "40s", "min": 3}])
    world.cloud.boot_time = 10
    world.start()
    world.stays(lambda: not world.created(), opens - 32 - time.time())
    world.until(lambda: len(world.nodes("s", ready=True)) == 3)
    assert time.time() < opens

    world.stays(lambda: world.size("s") == 3, opens + 5 - time.time())
    world.replica.spillway.kill()
    world.replica.start_spillway()
    world.stays(lambda: world.size("s") == 3, closes - time.time())
    world.until(lambda: world.size("s") == 0, 60)
    assert len(world.created()) == 3


def test_the_utilisation_rule_buys_once_while_nodes_boot_and_does_not_fight_scale_down(world):
    world.elastic("s", S, utilisation={"above": "70%", "target": "40%"})
    world.cloud.boot_time = 10
    world.start()
    world.deploy("web", 2, cpu="3")
    world.until(lambda: len(world.nodes("s", ready=True)) == 4)
    world.stays(lambda: world.size("s") == 4, 25)

    world.scale("web", 0)
    world.until(lambda: world.size("s") == 0)
    assert len(world.created()) == 4
