import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.capacity.utilisation import Utilisation
from fleet.core.constraints import selector
from fleet.core.resources import NOTHING, total
from fleet.scheduling.allocatable import next_nodes
from fleet.state import State
from testkit.builders import S, World, machine, pod, template

NOW = 10_000.0


def busy(rule, nodes=2, cpu="3500m", extra=(), **settings):
    world = World(**settings).pool("s", S, utilisation=rule, max=100)
    for _ in range(nodes):
        world.node("s", template(cpu), *extra)
    return world


def rules(world):
    snapshot, state = world.snapshot(NOW), State(NOW)
    return Utilisation(snapshot, state, next_nodes(snapshot, state))


def wanted(world):
    return rules(world).minimums.get("s", 0)


def may_release_an_empty_node(world):
    infos = sorted(world.nodes.values(), key=lambda info: info.demand)[1:]
    requests = total(info.demand.plus(info.overhead) for info in infos)
    allocatable = total(info.node.allocatable for info in infos)
    return not rules(world).would_trigger("s", requests, allocatable)


@pytest.mark.parametrize(
    ("rule", "size"),
    [
        ({"above": "80%"}, 3),
        ({"above": "80%", "step": 3}, 5),
        ({"above": "80%", "target": "50%"}, 4),
        ({"above": "80%", "step": 500}, 100),
        ({"above": "90%"}, 0),
    ],
)
def test_a_pool_at_ninety_percent_grows_as_its_rule_says(rule, size):
    assert wanted(busy(rule)) == size


@pytest.mark.parametrize("hungry", [template("100m", "13Gi"), template("100m", gpu=1)])
def test_memory_and_gpus_count_too(hungry):
    world = World().pool("s", machine(4, 16, 1.0, gpu=1), utilisation={"above": "80%"})
    world.node("s", hungry)
    assert wanted(world) == 2


def test_booting_nodes_count_as_allocatable():
    world = busy({"above": "80%", "step": 2})
    world.groups["s"]["target"] = 4
    assert wanted(world) == 0


def test_placeholders_and_daemon_sets_alone_grow_nothing():
    world = World().pool("s", S, utilisation={"above": "50%"})
    spare = template("1500m", labels={"spillway/headroom": "web"}, priority=-10)
    world.node("s", spare, spare, template("500m"))
    assert wanted(world) == 0
    assert wanted(busy({"above": "50%"}, cpu="100m", extra=[template(2, kind="DaemonSet")])) == 0


@pytest.mark.parametrize(
    ("waiting", "age", "size"),
    [
        (template(1), 5, 2),
        (template(1), 600, 3),
        (template(64), 5, 3),
        (template(1, node_terms=(selector({"disk": "ssd"}),)), 5, 3),
    ],
)
def test_pending_pods_come_first_unless_the_pool_cannot_help_them(waiting, age, size):
    world = busy({"above": "80%"})
    world.cluster_fields["pending"] = (pod(waiting, created=NOW - age, unschedulable=True),)
    assert wanted(world) == size


def test_the_last_node_may_go():
    world = busy({"above": "80%", "step": 5}, nodes=1, cpu="100m")
    assert not rules(world).would_trigger("s", NOTHING, NOTHING)


def test_a_step_is_handed_back_once_demand_falls():
    world = busy({"above": "80%", "step": 3}, cpu="2")
    for _ in range(3):
        world.node("s")
    assert may_release_an_empty_node(world)


def test_the_minimum_holds_the_nodes_where_the_autoscalers_timers_decide():
    world = busy({"above": "80%", "target": "50%"}, features={"hold_and_release": False})
    for _ in range(4):
        world.node("s")
    assert wanted(world) == 4


@settings(derandomize=True, max_examples=80, deadline=None)
@given(
    above=st.integers(40, 95),
    way=st.one_of(st.integers(1, 4), st.floats(0.6, 1.0)),
    nodes=st.integers(1, 5),
    cpu=st.integers(100, 3400),
    daemon=st.integers(0, 500),
)
def test_the_rule_settles_and_nothing_it_bought_may_be_released(above, way, nodes, cpu, daemon):
    rule = {"above": f"{above}%"} | (
        {"step": way} if isinstance(way, int) else {"target": f"{above * way:.0f}%"}
    )
    agent = template(f"{daemon}m", kind="DaemonSet")
    world = busy(rule, nodes, f"{cpu}m", [agent])
    while size := wanted(world):
        assert len(world.nodes) < size < 100
        while len(world.nodes) < size:
            world.node("s", agent)
    assert (cpu * nodes + daemon * len(world.nodes)) / (3900 * len(world.nodes)) <= above / 100
    assert len(world.nodes) == nodes or not may_release_an_empty_node(world)
