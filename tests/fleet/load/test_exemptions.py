"""When a hot node is opened all the same."""

import pytest

from fleet.core import marks
from fleet.core.constraints import SYSTEM_PRIORITY, Taint, Toleration, selector
from fleet.model.cluster import Workload
from fleet.model.nodes import Node, NodeInfo
from fleet.tuning import EXEMPTION_GRACE, EXEMPTION_PATIENCE, EXEMPTION_RETRY, EXEMPTION_ROUND
from testkit.builders import S, template
from tests.fleet.load.room import Room


def opened(hot_nodes):
    assert hot_nodes.taints.keys() == hot_nodes.hot.keys(), "an open node is still held"
    names = {name for name, taints in hot_nodes.taints.items() if taints == (marks.BUSY,)}
    assert names == {notice.subject for notice in hot_nodes.notices if notice.code == "load-relief"}
    return names


def hot_room(**settings):
    room = Room(**settings)
    for name, cpu in {"a": 0.95, "b": 0.75, "c": 0.85}.items():
        room.add("base", cpu, template(1), name=name)
    return room


def after_grace(room):
    room.assess()
    return opened(room.assess(EXEMPTION_GRACE))


def test_while_a_pool_can_grow_a_pod_waits_for_it_but_not_for_ever():
    room = hot_room()
    room.wait(template(1))
    assert after_grace(room) == set()
    assert opened(room.assess(EXEMPTION_PATIENCE - EXEMPTION_GRACE)) == {"b"}


def test_a_pod_waits_for_the_last_node_that_is_on_its_way():
    room = hot_room(most=1)
    room.groups["burst"]["target"] = 1
    room.wait(template(1))
    assert after_grace(room) == set()


@pytest.mark.parametrize("cause", ["max", "stockout", "problem", "limits", "selector", "expendable"])
def test_with_no_pool_to_grow_the_least_busy_node_opens(cause):
    room = hot_room(most=0 if cause == "max" else 10)
    room.groups["burst"] |= {"stockout": {"ban": "stockout"}, "problem": {"problem": "gone"}}.get(cause, {})
    room.settings |= {"limits": {"nodes": 3}} if cause == "limits" else {}
    traits = {"selector": {"node_terms": (selector({"pool": "base"}),)}, "expendable": {"priority": -11}}
    room.wait(template(1, **traits.get(cause, {})))
    assert after_grace(room) == {"b"}
    room.wait()
    assert opened(room.assess(1)) == set()


def test_nodes_outside_any_mig_count_towards_the_limits():
    room = hot_room()
    room.settings["limits"] = {"nodes": 4}
    room.nodes["stray"] = NodeInfo(Node("stray", S.allocatable, S.capacity, labels={"pool": "none"}))
    room.wait(template(1))
    assert after_grace(room) == {"b"}


def test_only_as_many_nodes_open_as_the_pods_need():
    room = hot_room(most=0)
    room.wait(*[template(1)] * 3)
    assert after_grace(room) == {"b", "c"}


def test_a_node_that_could_not_take_the_pod_stays_closed():
    room = Room(most=0)
    room.add("base", 0.71, template("3500m"))
    room.add("base", 0.72, taints=(Taint("gpu", "", "NoSchedule"),))
    room.add("base", 0.73, cordoned=True)
    usable = room.add("base", 0.99)
    room.wait(template(1))
    assert after_grace(room) == {usable}


def test_a_pod_that_can_never_start_keeps_no_node_open():
    room = hot_room(most=0)
    room.wait(template(1))
    assert after_grace(room) == {"b"}
    assert opened(room.assess(EXEMPTION_ROUND)) == {"a", "b", "c"}
    assert opened(room.assess(2 * EXEMPTION_ROUND)) == set()
    assert opened(room.assess(EXEMPTION_RETRY - 3 * EXEMPTION_ROUND)) == {"b"}


@pytest.mark.parametrize(
    ("waiting", "unschedulable"),
    [
        (template(1), False),
        (template(1, labels={marks.PLACEHOLDER: "web"}, priority=marks.PLACEHOLDER_PRIORITY), True),
        (template(1, tolerations=(Toleration(operator="Exists"),)), True),
    ],
    ids=["queued", "placeholder", "tolerant"],
)
def test_some_waiting_pods_open_nothing(waiting, unschedulable):
    room = hot_room(most=0)
    room.wait(waiting, unschedulable=unschedulable)
    assert after_grace(room) == set()


def test_strictness_yields_only_to_critical_pods_which_may_preempt():
    room = hot_room(most=0, strict=True)
    room.wait(template(1))
    assert after_grace(room) == opened(room.assess(EXEMPTION_PATIENCE)) == set()
    room.wait(template("3500m", priority=SYSTEM_PRIORITY))
    assert opened(room.assess()) == {"b"}


def test_a_node_opens_for_a_moment_for_a_daemon_set_that_lacks_its_pod():
    room, agent = hot_room(strict=True), template("50m", app="agent", kind="DaemonSet")
    elsewhere = template("50m", app="gpu", kind="DaemonSet", node_terms=(selector({"gpu": "yes"}),))
    room.cluster_fields["daemon_sets"] = (
        Workload("default", "agent", agent),
        Workload("default", "gpu", elsewhere),
    )
    room.place("a", agent)
    assert opened(room.assess()) == {"b", "c"}
    room.place("b", agent)
    hot_nodes = room.assess(1)
    assert opened(hot_nodes) == {"c"}
    assert opened(room.assess(room.state.wake_at - room.now)) == set()
    assert opened(room.assess(EXEMPTION_RETRY - EXEMPTION_ROUND)) == {"c"}
