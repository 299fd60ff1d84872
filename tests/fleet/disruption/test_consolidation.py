"""The search for a swap is not misled by machines that the pods cannot use, or would not fit on."""

from dataclasses import replace

import pytest

from fleet.core.constraints import Taint
from fleet.core.resources import Resources
from fleet.model.cluster import Workload
from testkit.builders import L, M, S, World, template
from testkit.run import Run


def large_node(of, zone="us-central1-a"):
    """A large node with one replica, whose siblings fill a fixed node."""
    world = (
        World()
        .pool("base", replace(S, allocatable=of.requests.times(3)), kind="fixed")
        .pool("large", L, zone=zone)
    )
    world.node("base", of, of, of)
    world.node("large", of)
    return world


@pytest.mark.parametrize("zones", ["a", "ab", "abcf"])
def test_cheaper_pools_with_a_taint_hide_no_swap(zones):
    world = large_node(template(2)).pool("small", S)
    batch = replace(S, price=0.042, spot=True, taints=(Taint("dedicated", "batch", "NoSchedule"),))
    for zone in zones:
        world.pool(f"batch-{zone}", batch, zone=f"us-central1-{zone}")
    assert Run(world).until_ordered(900) == {"small": 1}


@pytest.mark.parametrize("home", "af")
def test_zones_that_a_volume_does_not_reach_hide_no_swap(home):
    world = large_node(template(2, inline_disks=True), zone=f"us-central1-{home}")
    for zone in "abcf":
        world.pool(f"small-{zone}", S, zone=f"us-central1-{zone}")
    assert Run(world).until_ordered(900) == {f"small-{home}": 1}


@pytest.mark.parametrize(("default", "bought"), [(100, "small"), (1000, "medium")])
def test_a_successor_has_room_for_what_a_limit_range_gives_its_daemon_sets(default, bought):
    world = large_node(template("3500m")).pool("small", S).pool("medium", M)
    agent = Workload("default", "agent", template(0, kind="DaemonSet", app="agent"), unstated=Resources(1))
    world.cluster_fields = {"daemon_sets": (agent,), "default_requests": {"default": Resources(default)}}
    assert Run(world).until_ordered(900) == {bought: 1}
