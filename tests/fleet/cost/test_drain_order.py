"""Which nodes a falling demand should empty first."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet import tuning
from fleet.core.resources import Rates, Resources
from fleet.cost import drain_order
from fleet.state import State
from testkit.builders import S, World, template

A, B, C = (template("900m", app=app) for app in "abc")
RATES = Rates(S.price / S.allocatable.cpu)


def scores(world, pinned=()):
    return drain_order.scores(world.snapshot(0), State(), RATES, Resources(1000), pinned)


def order(world):
    found = scores(world)
    return sorted(found, key=found.get)


def cluster(**loads):
    world = World().pool("base", S, kind="fixed").pool("burst", S, max=500)
    for of in (A, B):
        world.node("base", *[of] * 4)
    for name, pods in loads.items():
        world.node("burst", *pods, name=name)
    return world


def test_a_node_that_a_small_scale_in_empties_comes_before_a_slightly_emptier_one_with_an_only_replica():
    assert order(cluster(single=[C], shared=[A, template("200m", app="b")])) == ["shared", "single"]


def test_nodes_of_different_workloads_take_turns():
    world = cluster(a1=[A, A], a2=[A, A], b1=[B, B], b2=[B, B])
    assert [name[1] for name in order(world)] == ["1", "1", "2", "2"]


def test_a_node_that_cannot_go_has_no_place():
    assert scores(cluster(held=[A], free=[A]), pinned={"held"}).keys() == {"free"}


def test_beyond_the_nodes_that_are_ordered_together_the_emptiest_comes_first(monkeypatch):
    monkeypatch.setattr(tuning, "ORDERED_NODES", 1)
    assert order(cluster(three=[A] * 3, one=[A], two=[C, C])) == ["one", "two", "three"]


@given(st.lists(st.lists(st.sampled_from([A, B, C]), min_size=1, max_size=4), min_size=1, max_size=8))
def test_a_score_weighs_the_work_and_the_scale_in_that_empties_the_node_and_those_before_it(loads):
    world = cluster(**{f"n{n}": pods for n, pods in enumerate(loads)})
    snapshot, found, gone = world.snapshot(0), scores(world), []
    for name in sorted(found, key=lambda name: (round(found[name], 9), name)):
        info = snapshot.nodes[name]
        gone += [pod.template.workload for pod in info.pods]
        share = max(gone.count(each) / snapshot.replicas[each] for each in info.replicas)
        assert found[name] == pytest.approx(0.8 * RATES.value(info.demand) / S.price + 0.2 * share)
        assert 0 < found[name] <= 1
