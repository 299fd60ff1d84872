"""A group's next node, with the DaemonSet pods that it would really get."""

import pytest

from fleet.core.constraints import selector
from fleet.core.quantity import GIB
from fleet.core.resources import Resources
from fleet.model.cluster import Workload
from fleet.scheduling.allocatable import next_nodes
from fleet.state import State
from testkit.builders import S, World, template
from testkit.run import START, Planner


def agent(cpu, **fields):
    return template(cpu, "0", app="agent", kind="DaemonSet", **fields)


def overhead(world):
    return next_nodes(world.snapshot(START), State()).by_group[world.group_id("s")].overhead[:2]


@pytest.mark.parametrize(("namespace", "taken"), [("default", (1100, GIB)), ("other", (100, 0))])
def test_each_container_that_states_no_request_gets_its_namespaces_default(namespace, taken):
    world = World().pool("s", S)
    world.cluster_fields = {
        "daemon_sets": (Workload("default", "agent", agent("100m"), unstated=Resources(2, 1)),),
        "default_requests": {namespace: Resources(500, GIB)},
    }
    assert overhead(world) == taken


@pytest.mark.parametrize(("running", "taken"), [(1, 1000), ("50m", 100)])
def test_a_daemon_set_counts_for_the_larger_of_its_template_and_its_running_pod(running, taken):
    world = World().pool("base", S, kind="fixed").pool("s", S)
    world.node("base", agent(running))
    world.cluster_fields["daemon_sets"] = (Workload("default", "agent", agent("100m")),)
    assert overhead(world) == (taken, 0)


def test_a_daemon_set_for_other_nodes_takes_no_room():
    world = World().pool("s", S)
    elsewhere = agent(1, node_terms=(selector({"gpu": "yes"}),))
    world.cluster_fields["daemon_sets"] = (Workload("default", "agent", elsewhere),)
    assert overhead(world) == (0, 0)


def test_the_correction_comes_before_the_node_is_ready():
    world = World().pool("s", S)
    real = S.allocatable.minus(Resources(memory=2 * 2**30))
    world.node("s", allocatable=real, ready=False)
    next_nodes = Planner().plan(world.snapshot(0)).policy.valuation.next_nodes
    assert next_nodes.by_group[world.group_id("s")].node.allocatable == real


def test_a_real_node_corrects_the_template_for_good():
    world, planner = World().pool("s", S), Planner()
    real = S.allocatable.minus(Resources(memory=2 * 2**30))
    world.node("s", allocatable=real)
    world.cluster_fields["daemon_sets"] = (
        Workload("default", "agent", template("1200m", "0", kind="DaemonSet")),
    )
    assert "template.memory" in planner.plan(world.snapshot(START)).notices[0].message
    world.nodes.clear()
    info = planner.plan(world.snapshot(START + 1)).policy.valuation.next_nodes.by_group[world.group_id("s")]
    assert (info.node.allocatable, info.room) == (real, real.minus(Resources(cpu=1200, pods=1)))
