"""Nodes are swapped for cheaper ones: bought first, released after, and only when it pays."""

import pytest

from fleet.core import marks
from testkit import L, M, S
from tests.e2e.scenes import add_a_fixed_replica, code, pods_on, states


def times(world, user, verb, resource):
    return [
        w.time
        for w in world.plane.writes(user)
        if (w.verb, w.resource) == (verb, resource) and w.status < 300
    ]


def test_a_nearly_empty_large_node_gives_way_to_a_small_one(world):
    world.elastic("large", L, size=1)
    world.elastic("small", S)
    world.deploy("web", 1, cpu="2")
    world.until(lambda: world.running("web") == 1)
    original = pods_on(world, world.nodes())
    add_a_fixed_replica(world, "web")
    world.kubelet.not_ready_for = 10

    world.start()
    world.until(lambda: world.running("web", "small") == 1 and world.size("large") == 0, 300)
    world.loops(10)

    assert world.moves() == original
    (ready,) = times(world, "kubelet", "patch", "nodes/status")
    assert ready < times(world, "controller-manager", "delete", "pods")[0]
    assert world.created() == list(world.nodes("small"))


def test_a_node_is_not_swapped_to_save_two_percent(world):
    world.elastic("medium", M, size=1)
    world.elastic("other", S.but(price=M.price * 0.98))
    world.deploy("web", 1, cpu="3800m", memory="100Mi")
    world.until(lambda: world.running("web") == 1)
    add_a_fixed_replica(world, "web")

    world.start()
    world.loops(30)

    assert code(world, *world.nodes("medium")) == "needed"
    assert list(states(world, "medium").values()) == [marks.HELD]
    assert (world.cloud.writes, world.moves()) == ([], [])


@pytest.mark.longest
def test_pods_return_to_spot_one_at_a_time_once_it_is_back(world):
    world.elastic("standard", S, size=2)
    world.elastic("spot", S.but(spot=True))
    world.cloud.stock_out("us-central1-a", "e2", True)
    world.deploy("web", 2, cpu="3")
    world.disruption_budget("web", maxUnavailable=1)
    world.until(lambda: world.ready("web") == 2)
    original = pods_on(world, world.nodes())
    backoff = {"initial-node-group-backoff-duration": "10s", "max-node-group-backoff-duration": "10s"}

    world.start(backoff, features={"surge": False})
    world.until(lambda: world.created("spot") and world.size("spot") == 0, 240, "a try at Spot to fail")
    world.loops(10)
    assert world.moves() == []

    world.cloud.restock()

    def moved():
        assert world.ready("web") >= 1
        return world.running("web", "spot") == 2 and world.size("standard") == 0

    world.until(moved, 900)
    world.loops(10)

    assert sorted(world.moves()) == original
    bought = times(world, "kubelet", "create", "nodes")[2:]
    evicted = times(world, "autoscaler", "create", "pods/eviction")
    assert all(node < pod for node, pod in zip(bought, evicted, strict=True))
    assert (world.size("spot"), world.created("standard")) == (2, [])
