"""Two replicas, each with the real autoscaler."""

import time

import pytest
from prometheus_client.parser import text_string_to_metric_families


@pytest.fixture
def replicas(own_hostnames, world):
    """The leader and the standby, over one full fixed node and an empty elastic pool."""
    world.fixed("base", 1)
    world.elastic("burst", zones="ab", max=10)
    world.deploy("web", 1)
    first, second = world.replica, world.add_replica("second")
    first.hostname, second.hostname = "first", "second"
    world.start()
    second.start_spillway()
    second.start_autoscaler()
    world.until(lambda: acts(first) and "lease" in second.autoscaler.log, what="one to lead and one to wait")
    return first, second


def acts(replica):
    return replica.get("/status").json()["pulse"]["active"]


def writes(replica):
    families = text_string_to_metric_families(replica.get("/metrics").text)
    return sum(
        sample.value for each in families if each.name == "spillway_cluster_writes" for sample in each.samples
    )


@pytest.mark.parametrize("slow", ["boot_time", "operation_time"])
def test_killing_the_leader_mid_scale_up_settles_at_the_nodes_needed(world, replicas, slow, record_property):
    """The standby takes over an unfinished order: its VMs still boot, or GCE has yet to show them."""
    first, second = replicas
    setattr(world.cloud, slow, 40)
    world.cloud.apply_when_done = slow == "operation_time"
    world.scale("web", 4)
    world.until(lambda: any(call.method == "createInstances" for call in world.cloud.calls), what="an order")
    assert not acts(second)
    assert writes(second) == 0

    first.kill()
    killed = time.monotonic()
    world.replica = second
    world.until(lambda: acts(second), what="the standby to take over")
    record_property("takeover_seconds", round(time.monotonic() - killed, 1))
    assert not world.nodes("burst"), "the takeover came too late to show anything"

    world.until(lambda: world.running("web") == 4, what="every pod to run")
    world.loops(5)
    assert len(world.created()) == world.size("burst") == 3
    assert not world.deleted()

    setattr(world.cloud, slow, 1)
    world.scale("web", 1)
    world.until(lambda: not world.nodes("burst"), what="the new leader to hand the nodes back")
    assert len(world.created()) == 3
