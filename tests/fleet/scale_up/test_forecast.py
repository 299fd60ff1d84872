"""The live caps and the dry run agree on what pods with rules need."""

import pytest

from fleet.core.constraints import HOST_LABEL, ZONE_LABEL, PodTerm, Spread, Taint, selector
from fleet.scale_up import forecast
from fleet.scale_up.bounds import bounds
from fleet.scheduling.simulation import Simulation
from testkit.builders import L, S, World, machine, pod, template
from testkit.run import START, Planner

WEB = selector({"app": "web"})
APART = template("500m", pod_terms=(PodTerm(WEB, ("default",), HOST_LABEL, anti=True, required=True),))


def waiting(world, of, count):
    world.cluster_fields["pending"] = tuple(pod(of, unschedulable=True) for _ in range(count))
    return world


def foreseen(world):
    """Each order as its pool, nodes and pods, and how many pods are left."""
    snapshot = world.snapshot(START)
    valuation = Planner().plan(snapshot).policy.valuation
    made, rest = forecast.purchases(
        Simulation(snapshot, valuation.next_nodes), valuation, snapshot.unschedulable
    )
    return [(offer.group.split("/")[1], offer.count, len(offer.pods)) for offer, _ in made], len(rest)


def may_order(world, planner):
    policy, group = planner.plan(world.snapshot(START)).policy, world.group_id("s")
    return bounds(world.config, world.group_list(), policy, START)[group].max - policy.groups[group].target


def one_a_node():
    return waiting(World().pool("tiny", machine(1, 4, 0.1), max=0).pool("s", S).pool("l", L), APART, 8)


def test_eight_pods_that_avoid_each_other_are_foreseen_as_eight_nodes_in_one_order():
    assert foreseen(one_a_node()) == ([("s", 8, 8)], 0)


def test_the_caps_allow_those_eight_nodes_at_once_and_then_no_more():
    world, planner = one_a_node(), Planner()
    assert may_order(world, planner) == 10
    world.groups["s"]["target"] = 7
    assert may_order(world, planner) == 3
    world.groups["s"]["target"] = 8
    assert may_order(world, planner) == 0


def spread(key, **fields):
    return (Spread(WEB, key, 1, required=True, **fields),)


@pytest.mark.parametrize(("domains", "nodes"), [(1, 1), (3, 3)])
def test_nodes_are_bought_until_a_spread_has_its_minimum_of_domains(domains, nodes):
    web = template("100m", spreads=spread(HOST_LABEL, min_domains=domains))
    assert foreseen(waiting(World().pool("s", S), web, 6)) == ([("s", nodes, 6)], 0)


@pytest.mark.parametrize(("honours", "placed"), [(True, 3), (False, 1)])
def test_a_zone_of_tainted_nodes_holds_a_spread_back_unless_it_honours_taints(honours, placed):
    world = World().pool("s", S).pool("far", S, kind="fixed", zone="us-central1-b")
    world.node("far", taints=(Taint("dedicated", "db", "NoSchedule"),))
    web = template(1, spreads=spread(ZONE_LABEL, honours_taints=honours))
    assert foreseen(waiting(world, web, 3)) == ([("s", 1, placed)], 3 - placed)


@pytest.mark.parametrize(("honours", "placed"), [(True, 3), (False, 1)])
def test_a_zone_that_a_pod_does_not_select_holds_a_spread_back_unless_it_honours_affinity(honours, placed):
    world = World().pool("s", S).pool("far", S, kind="fixed", zone="us-central1-b")
    world.node("far")
    here = (selector({ZONE_LABEL: "us-central1-a"}),)
    web = template(1, node_terms=here, spreads=spread(ZONE_LABEL, honours_affinity=honours))
    assert foreseen(waiting(world, web, 3)) == ([("s", 1, placed)], 3 - placed)


@pytest.mark.parametrize(("team", "outcome"), [("a", ([], 1)), ("b", ([("s", 1, 1)], 0))])
def test_anti_affinity_covers_only_the_namespaces_that_it_selects(team, outcome):
    world = World().pool("s", S).pool("base", S, kind="fixed")
    world.node("base", template("3900m", namespace="shop"))
    world.cluster_fields["namespaces"] = {"default": {}, "shop": {"team": team}}
    term = PodTerm(WEB, (), ZONE_LABEL, anti=True, required=True, namespace_selector=selector({"team": "a"}))
    assert foreseen(waiting(world, template(1, pod_terms=(term,)), 1)) == outcome
