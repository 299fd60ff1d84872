from dataclasses import replace

import pytest

from fleet.core.constraints import Taint, selector
from fleet.disruption.causes import Causes
from fleet.model.cluster import Budget
from testkit.builders import L, S, World, template
from testkit.run import Run

CORDONED = {"cordoned": True, "taints": (Taint("node.kubernetes.io/unschedulable", "", "NoSchedule"),)}
BLOCKED = "PodDisruptionBudget default/db allows no eviction now"
pytestmark = pytest.mark.usefixtures("replicated")


def db(cpu):
    return template(cpu, app="db", kind="StatefulSet")


def cause(world, name, allowed=None):
    if allowed is not None:
        world.cluster_fields["budgets"] = (Budget("default", "db", selector({"app": "db"}), allowed),)
    run = Run(world)
    assert run.wait()[name] == "needed"
    return Causes(world.snapshot(run.now), run.plan, run.planner.state).of(name)


def test_a_cordon_is_named_if_lifting_it_would_free_the_node():
    world = World().pool("base", S, kind="fixed").pool("burst", S)
    world.node("base", name="shut", **CORDONED)
    assert cause(world, world.node("burst", db(2))) == (
        "cordon",
        "its pods would fit elsewhere but for the cordon on shut",
    )


def test_a_cordon_on_a_full_node_is_not_blamed():
    world = World().pool("base", S, kind="fixed").pool("burst", S)
    world.node("base", template(3), **CORDONED)
    assert cause(world, world.node("burst", db(2))).code == "needed"


def test_a_budget_is_named_if_it_stops_a_swap_for_a_cheaper_machine():
    world = World().pool("large", L).pool("small", S)
    name = world.node("large", db(2))
    assert cause(world, name, allowed=0) == (
        "pod-disruption-budget",
        f"a node of us-central1-a/small would do for $0.4200/h less, but {BLOCKED}",
    )
    assert cause(world, name, allowed=1).code == "needed"


def test_a_budget_on_a_node_that_is_needed_anyway_is_only_mentioned():
    world = World().pool("small", S)
    code, text = cause(world, world.node("small", db(3)), allowed=0)
    assert (code, text.endswith(f"; besides, {BLOCKED}")) == ("needed", True)


@pytest.mark.parametrize(
    ("settings", "small", "large", "code", "words"),
    [
        ({}, {"max": 0}, {}, "needed", "but pool small has a max of 0, which is reached"),
        ({"features": {"replace": False}}, {}, {}, "needed", "but features.replace is off"),
        ({}, {}, {"min": 1}, "minimum", "but pool large is at its minimum of 1"),
    ],
)
def test_a_setting_that_stops_a_swap_is_named(settings, small, large, code, words):
    world = World(**settings).pool("large", L, **large).pool("small", S, **small)
    found = cause(world, world.node("large", db(2)))
    assert (found.code, found.text[-len(words) :]) == (code, words)


def test_the_rule_that_keeps_a_pod_off_a_cheaper_spot_machine_is_named():
    world = World().pool("standard", S).pool("spot", replace(S, spot=True, price=0.04))
    assert cause(world, world.node("standard", db(2))).code == "spot"
