"""Whole passes over clusters full of odd pods and nodes."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.core import marks
from fleet.core.constraints import (
    HOST_LABEL,
    ZONE_LABEL,
    HostPort,
    PodTerm,
    Spread,
    Taint,
    Toleration,
    selector,
)
from fleet.core.resources import NOTHING, Resources
from fleet.model.cluster import Budget
from fleet.model.nodes import Usage
from fleet.planner import plan
from fleet.scale_up.bounds import bounds
from fleet.scale_up.choice import Offer, choose
from testkit.builders import L, S, World, machine, pod, template
from testkit.run import START, Run

pytestmark = pytest.mark.usefixtures("replicated")

WEB = selector({"app": "web"})
KEEPERS = [template(1, kind="Job"), template("100m", kind=None), template(1, safe_to_evict="false")]
SHAPES = [
    *KEEPERS,
    template("500m"),
    template(3, "10Gi"),
    template(0, "0"),
    template(2, "0"),
    template(0, "1Gi"),
    template(10**9, "8Pi"),
    template(1, gpu=1),
    template("200m", kind="DaemonSet"),
    template(1, priority=-100),
    template(1, labels={marks.PLACEHOLDER: "spare"}, priority=marks.PLACEHOLDER_PRIORITY),
    template(1, labels={}, node_terms=((),), tolerations=(Toleration(operator="Exists"),)),
    template(1, inline_disks=True, host_ports=(HostPort("TCP", 80),), extended=(("acme/fpga", 1),)),
    template(
        1, pod_terms=(PodTerm((), (), "no-such-label", anti=True, required=True, namespace_selector=()),)
    ),
    template(1, pod_terms=(PodTerm(WEB, (), ZONE_LABEL, anti=False, required=True, namespace_selector=()),)),
    template(
        1, spreads=(Spread((), HOST_LABEL, 1, required=True), Spread(WEB, ZONE_LABEL, 1, required=False))
    ),
]
NODES = [
    *[{}] * 6,
    {"ready": False, "created": START},
    {"ready": False, "ready_changed": START},
    {"cordoned": True},
    {"created": START},
    {"allocatable": NOTHING, "capacity": NOTHING},
    {"allocatable": Resources(cpu=4000, pods=110)},
    {"taints": (Taint(marks.DRAINING_TAINT, "", "NoSchedule"),)},
]
POOLS = {
    "base": (S, {"kind": "fixed"}),
    "s": (S, {"min": 1, "zone": "us-central1-b"}),
    "l": (L, {"utilisation": {"above": "80%"}}),
    "gpu": (machine(8, 32, 0.9, gpu=1), {"disruption_budget": "1"}),
    "free": (machine(2, 8, 0.0), {}),
}
SETTINGS = [
    {},
    {"limits": {"cores": 40}},
    {"headroom": [{"name": "spare", "cpu": 1, "memory": "1Gi", "pods": "20%"}]},
    {"load": {"prometheus": "http://127.0.0.1:1", "cpu": "70%"}},
]


@st.composite
def worlds(draw):
    world, templates = World(**draw(st.sampled_from(SETTINGS))), st.sampled_from(SHAPES)
    pools = draw(st.lists(st.sampled_from(sorted(POOLS)), min_size=1, unique=True))
    for name in pools:
        world.pool(name, POOLS[name][0], **POOLS[name][1])
    for n in range(draw(st.integers(0, 8))):
        pool, fields = draw(st.sampled_from(pools)), draw(st.sampled_from(NODES))
        unlabelled = {"labels": {"pool": pool}} if draw(st.integers(0, 5)) == 5 else {}
        world.node(pool, *draw(st.lists(templates, max_size=3)), name=f"node-{n}", **fields, **unlabelled)
    world.cluster_fields = {
        "pending": tuple(
            pod(each, created=START, unschedulable=True) for each in draw(st.lists(templates, max_size=4))
        ),
        "budgets": tuple(
            Budget("default", "all", (), n) for n in draw(st.lists(st.integers(0, 2), max_size=1))
        ),
        "usage": {name: Usage(draw(st.sampled_from([0.1, 0.9])), 0.2, START) for name in world.nodes},
    }
    return world


@given(worlds())
def test_odd_pods_and_nodes_never_stop_a_pass_or_free_a_node_that_must_stay(world):
    run = Run(world)
    for seconds in (0, 61, 1, 200, 3600, 1):
        codes = run.wait(seconds)
        assert codes.keys() == world.nodes.keys()
        moving = [world.nodes[name] for name, code in codes.items() if code in ("consolidated", "replaced")]
        assert not any(each.template in KEEPERS for info in moving for each in info.pods)
        assert Counter(info.node.labels["pool"] for info in moving if info.demand.pods)["gpu"] <= 1
        assert all(-(2**31) < (cost or -1) < 0 for _, cost in run.plan.costs)
        groups, policy = world.group_list(), run.plan.policy
        assert all(
            0 <= low <= high <= 10 for low, high, _ in bounds(world.config, groups, policy, run.now).values()
        )
        pods = {each.uid: each.template.requests for each in world.cluster_fields["pending"]}
        offers = [Offer(group.id, 1, pods) for group in groups if group.elastic]
        assert bool(choose(offers, world.config, groups, policy).group) == bool(offers)


def outcome(plan):
    states = {name: decision.marks for name, decision in plan.nodes.items()}
    policy = plan.policy
    return (
        states,
        policy.orders,
        policy.caps,
        policy.minimums,
        policy.released,
        [r.count for r in plan.reserves],
    )


def changes_on_waking(run, wakes):
    """Sleep as long as each plan allows. Returns how often the plan was then different."""
    changes = 0
    for _ in range(wakes):
        for _ in range(3):  # Its own writes are changes too.
            run.wait(0)
        before, quiet = outcome(run.plan), min(run.plan.wake_at - run.now, 3600)
        assert quiet > 0
        for share in (0.5, 0.999):
            early, _ = plan(run.world.snapshot(run.now + share * quiet), run.planner.state)
            assert outcome(early) == before
        run.wait(quiet)
        changes += outcome(run.plan) != before
    return changes


@given(worlds())
def test_nothing_changes_before_a_plan_asks_to_be_woken(world):
    run = Run(world)
    changes_on_waking(run, 12)
    assert run.now > START + 12


def test_a_plan_asks_to_be_woken_for_each_step_of_a_release_and_seldom_otherwise():
    world = World().pool("base", S, kind="fixed").pool("s", S)
    world.node("base")
    world.node("s", template(1), name="n")
    run, steps = Run(world), []
    for _ in range(8):
        if changes_on_waking(run, 1):
            steps.append((run.now - START, run.plan.nodes["n"].code, bool(run.plan.policy.released)))
    assert steps[:3] == [(60, "consolidated", False), (62, "consolidated", True), (240, "refused", False)]


@given(worlds())
def test_a_pass_leaves_the_state_that_it_is_given_alone_and_so_can_be_repeated(world):
    run, history = Run(world), []
    for seconds in (0, 61, 1, 200, 3600, 1):
        state, snapshot = run.planner.state, world.snapshot(run.now + seconds)
        history.append((state, repr(state)))
        run.wait(seconds)
        again, successor = plan(snapshot, state)
        assert (outcome(again), again.nodes, successor.timers) == (
            outcome(run.plan),
            run.plan.nodes,
            run.planner.state.timers,
        )
    assert [repr(state) for state, _ in history] == [text for _, text in history]
