import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.model.cluster import Workload
from fleet.model.pods import Owner
from testkit.builders import L, S, World, machine, template
from testkit.run import Run

pytestmark = pytest.mark.usefixtures("replicated")

SPOT = machine(4, 16, 0.042, spot=True)
PINNED = template("100m", app="pinned", safe_to_evict="false")
ALONE, STATEFUL, WEB = template(2, app="alone"), template(2, app="db", kind="StatefulSet"), template(2)


def cluster(**stated):
    """A full fixed node has a replica of the StatefulSet, and one of `web`."""
    world = World(**stated).pool("base", S, "fixed").pool("demand", S).pool("spot", SPOT)
    world.node("base", STATEFUL, WEB)
    return world


def outcome(world, name="old"):
    run = Run(world)
    run.wait()
    return run.wait(6 * 3600)[name]


@pytest.mark.parametrize(("of", "code"), [(ALONE, "spot"), (STATEFUL, "spot"), (WEB, "consolidated")])
def test_only_a_replicated_stateless_pod_is_released_onto_spot(of, code):
    for stated, expected in (({}, code), ({"features": {"keep_off_spot": False}}, "consolidated")):
        world = cluster(**stated)
        world.node("demand", of, name="old")
        world.node("spot", PINNED)
        assert outcome(world) == expected


@pytest.mark.parametrize(("of", "bought"), [(ALONE, "demand"), (STATEFUL, "demand"), (WEB, "spot")])
def test_a_swap_buys_on_demand_for_the_others(of, bought):
    world = cluster().pool("large", L)
    world.node("large", of)
    assert Run(world).until_ordered() == {bought: 1}


def test_a_pod_stays_if_the_scheduler_likes_a_spot_node_as_much_as_an_on_demand_one():
    world = cluster(features={"fill_fixed_first": False})
    world.node("demand", ALONE, name="old")
    world.node("demand", PINNED)
    assert outcome(world) == "consolidated"
    world.node("spot", PINNED, template(1, app="pinned"))
    assert outcome(world) == "spot"


@pytest.mark.parametrize(("keep", "code"), [(True, "spot"), (False, "consolidated")])
def test_a_pod_that_might_be_left_pending_stays_since_spot_would_be_bought_for_it(keep, code):
    world = World(features={"keep_off_spot": keep}).pool("base", S, "fixed").pool("spot", SPOT)
    world.node("base", template("1800m"))
    world.node("base", template("2900m"))
    world.pool("large", L).node("large", ALONE, template("900m"), name="old")
    assert outcome(world) == code


def test_it_still_goes_home_and_from_spot_to_spot():
    world = cluster()
    world.node("spot", PINNED)
    world.node("spot", ALONE, name="old")
    assert outcome(world) == "consolidated"
    world.node("demand", ALONE, name="old")
    world.node("base")
    assert outcome(world) == "consolidated"


def test_a_spot_node_outside_every_pool_is_known_by_its_label():
    world = cluster()
    world.node("demand", ALONE, name="old")
    world.node("base", labels={"pool": "none", "cloud.google.com/gke-spot": "true"})
    assert outcome(world) == "spot"


def test_one_replica_with_two_pods_for_a_moment_is_still_alone():
    world, labels = cluster(), {"pod-template-hash": "1"}
    twice = template(1, labels=labels, owner=Owner("ReplicaSet", "alone-1"))
    world.cluster_fields["deployments"] = (Workload("default", "alone", twice, 1),)
    world.node("demand", twice, name="old")
    world.node("spot", twice, PINNED)
    assert outcome(world) == "spot"


@pytest.mark.parametrize(("limit", "code"), [("50%", "consolidated"), ("49%", "spot")])
def test_a_release_onto_spot_keeps_to_the_limit(limit, code):
    world = cluster(limits={"spot": limit})
    world.node("demand", WEB, name="old")
    world.node("demand", PINNED, template(3, app="pinned"))
    world.node("spot", PINNED)
    assert outcome(world) == code


def test_the_limit_keeps_no_node_that_is_empty_or_whose_pods_can_go_home():
    world = cluster(limits={"spot": "10%"})
    world.node("spot", PINNED)
    world.node("demand", name="old")
    assert outcome(world) == "empty"
    world.node("demand", WEB, name="old")
    world.node("base")
    assert outcome(world) == "consolidated"


def test_spot_offers_beyond_the_limit_do_not_hide_an_on_demand_one():
    world = cluster(limits={"spot": "50%"}).pool("large", L)
    for n in range(8):
        world.pool(f"spot{n}", machine(4, 16, 0.04 + n / 1000, spot=True))
    world.node("large", WEB)
    assert Run(world).until_ordered() == {"demand": 1}


@settings(max_examples=20)
@given(st.integers(1, 6), st.sampled_from([0, 30, 50, 70, 100]))
def test_swaps_fill_spot_up_to_the_limit_and_no_further(nodes, percent):
    world, big = World(limits={"spot": f"{percent}%"}).pool("demand", S).pool("spot", SPOT), template(3)
    world.pool("base", S, "fixed").node("base", big)
    for _ in range(nodes):
        world.node("demand", big)
    run = Run(world)
    while run.until_ordered(1800):
        (progress,) = run.planner.state.swaps
        for name in progress.swap.old:
            del world.nodes[name]
            world.node("spot", big, created=run.now)
    assert sum(name.startswith("spot") for name in world.nodes) == nodes * percent // 100
