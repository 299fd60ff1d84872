from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet import tuning
from fleet.core.constraints import selector
from fleet.plan import ProviderPolicy
from fleet.scale_up.bounds import bounds, refusal
from testkit.builders import S, World, machine, pod, template
from testkit.run import START, Run

SPOT = machine(4, 16, 0.042, spot=True, labels={"spot": "true"})
DEMAND = replace(S, labels={"spot": "false"})
ANYWHERE = template(3)
ONLY = {kind: template(3, app=kind, node_terms=(selector({"spot": kind}),)) for kind in ("true", "false")}


def cluster(limit="70%", **demand):
    return (
        World(limits={"spot": limit})
        .pool("demand", DEMAND, **{"max": 99} | demand)
        .pool("spot", SPOT, max=99)
    )


def rooms(world, policy=None):
    policy, groups = policy or ProviderPolicy(), world.group_list()
    found = bounds(world.config, groups, policy, policy.at if policy.groups else START)
    result = {group.pool: found[group.id].max - group.target for group in groups}
    for group in (each for each in groups if each.elastic):
        assert not refusal(world.config, groups, group.id, result[group.pool], policy)
    return result


def grow(world, pending):
    """Buy as the autoscaler would, Spot if it may, for pods that need a node each. Returns the purchases."""
    run, bought = Run(world), []
    while pending:
        world.cluster_fields["pending"] = tuple(
            pod(each, created=run.now, unschedulable=True) for each in pending
        )
        run.wait(5)
        room = rooms(world, run.plan.policy)
        takes = {
            pool: [each for each in pending if each is not ONLY[other]][: room[pool]]
            for pool, other in (("spot", "false"), ("demand", "true"))
        }
        pool = next(pool for pool in takes if takes[pool])
        bought.append((pool, len(takes[pool])))
        for each in takes[pool]:
            pending.remove(each)
            world.node(pool, each)
    return bought


def test_a_batch_in_an_empty_cluster_is_split_at_the_limit():
    assert grow(cluster(), [ANYWHERE] * 10) == [("demand", 3), ("spot", 7)]


@settings(max_examples=20)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=4), st.sampled_from([0, 25, 50, 70, 90, 100]))
def test_spot_stays_within_a_node_of_the_limit_and_never_above(batches, percent):
    world = cluster(f"{percent}%")
    for size in batches:
        assert len(grow(world, [ANYWHERE] * size)) <= 3
        spot = sum(name.startswith("spot") for name in world.nodes)
        assert spot == len(world.nodes) * percent // 100


def test_pods_that_only_spot_suits_get_it_and_no_more_is_bought():
    assert grow(cluster("0%"), [ONLY["true"]] * 2 + [ANYWHERE] * 3) == [("spot", 2), ("demand", 3)]


def test_pods_that_spot_does_not_suit_are_bought_for_at_once():
    assert grow(cluster(), [ONLY["false"]] * 10) == [("demand", 10)]


def test_the_limit_gives_way_when_nothing_on_demand_can_grow():
    assert grow(cluster(max=1), [ANYWHERE] * 10) == [("demand", 1), ("spot", 9)]
    world = cluster()
    assert rooms(world)["spot"] == 0
    world.groups["demand"]["ban"] = "stockout"
    assert rooms(world)["spot"] == 99
    assert rooms(World(limits={"spot": "70%"}).pool("spot", SPOT)) == {"spot": 10}


def test_a_pod_that_on_demand_has_long_failed_to_serve_gets_spot():
    run = Run(world := cluster())
    world.cluster_fields["pending"] = (pod(ANYWHERE, created=run.now, unschedulable=True),)
    for seconds, room in ((1, 0), (tuning.STUCK_POD, 1)):
        run.wait(seconds)
        assert rooms(world, run.plan.policy)["spot"] == room


def test_an_exemption_is_used_once_however_many_groups_have_it():
    run = Run(world := cluster().pool("spare", SPOT))
    world.settings["features"] = {"mixed_purchases": False}
    world.cluster_fields["pending"] = (pod(ONLY["true"], created=run.now, unschedulable=True),)
    run.wait()
    assert rooms(world, run.plan.policy)["spare"] == 1
    world.groups["spot"]["target"] = 1
    assert rooms(world, run.plan.policy)["spare"] == 0


def test_fixed_cores_do_not_count_and_a_group_that_may_be_spot_does():
    world = cluster("50%").pool("base", S, "fixed").pool("canary", S)
    world.groups["canary"]["alternatives"] = (SPOT,)
    for pool in ("base", "base", "demand"):
        world.node(pool)
    assert (rooms(world)["spot"], rooms(world)["canary"]) == (1, 1)
    assert "limits.spot is 50%" in refusal(world.config, world.group_list(), world.group_id("spot"), 2)


@pytest.mark.usefixtures("replicated")
def test_a_spot_node_is_swapped_for_a_smaller_one_even_at_the_limit():
    world = cluster("80%").pool("large", machine(16, 64, 0.168, spot=True))
    world.node("demand", template("3800m", app="pinned", safe_to_evict="false"))
    world.node("large", ANYWHERE)
    run = Run(world)
    assert run.until_ordered() == {"spot": 1}
    assert rooms(world, run.plan.policy)["spot"] == 1
