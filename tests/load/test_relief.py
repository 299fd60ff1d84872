"""When a hot node is opened all the same."""

import pytest

from fleet import marks
from fleet.cluster import Host, Node, Workload
from fleet.constraints import Taint, Toleration, selector
from fleet.relief import CRITICAL, GRACE, PATIENCE, RETRY, ROUND
from tests.builders import S, shape
from tests.load.room import Room


def opened(heat):
    assert heat.taints.keys() == heat.hot.keys(), "an open node is still held"
    names = {name for name, taints in heat.taints.items() if taints == (marks.BUSY,)}
    assert names == {notice.subject for notice in heat.notices if notice.code == "load-relief"}
    return names


def hot_room(**settings):
    room = Room(**settings)
    for name, cpu in {"a": 0.95, "b": 0.75, "c": 0.85}.items():
        room.add("base", cpu, shape(1), name=name)
    return room


def after_grace(room):
    room.assess()
    return opened(room.assess(GRACE))


def test_while_a_pool_can_grow_a_pod_waits_for_it_but_not_for_ever():
    room = hot_room()
    room.wait(shape(1))
    assert after_grace(room) == set()
    assert opened(room.assess(PATIENCE - GRACE)) == {"b"}


def test_a_pod_waits_for_the_last_node_that_is_on_its_way():
    room = hot_room(most=1)
    room.groups["burst"]["target"] = 1
    room.wait(shape(1))
    assert after_grace(room) == set()


@pytest.mark.parametrize("cause", ["max", "stockout", "problem", "limits", "selector", "expendable"])
def test_with_no_pool_to_grow_the_least_busy_node_opens(cause):
    room = hot_room(most=0 if cause == "max" else 10)
    room.groups["burst"] |= {"stockout": {"ban": "stockout"}, "problem": {"problem": "gone"}}.get(cause, {})
    room.settings |= {"limits": {"nodes": 3}} if cause == "limits" else {}
    traits = {"selector": {"node_terms": (selector({"pool": "base"}),)}, "expendable": {"priority": -11}}
    room.wait(shape(1, **traits.get(cause, {})))
    assert after_grace(room) == {"b"}
    room.wait()
    assert opened(room.assess(1)) == set()


def test_nodes_outside_any_mig_count_towards_the_limits():
    room = hot_room()
    room.settings["limits"] = {"nodes": 4}
    room.hosts["stray"] = Host(Node("stray", S.allocatable, S.capacity, labels={"pool": "none"}))
    room.wait(shape(1))
    assert after_grace(room) == {"b"}


def test_only_as_many_nodes_open_as_the_pods_need():
    room = hot_room(most=0)
    room.wait(*[shape(1)] * 3)
    assert after_grace(room) == {"b", "c"}


def test_a_node_that_could_not_take_the_pod_stays_closed():
    room = Room(most=0)
    room.add("base", 0.71, shape("3500m"))
    room.add("base", 0.72, taints=(Taint("gpu", "", "NoSchedule"),))
    room.add("base", 0.73, cordoned=True)
    usable = room.add("base", 0.99)
    room.wait(shape(1))
    assert after_grace(room) == {usable}


def test_a_pod_that_can_never_start_keeps_no_node_open():
    room = hot_room(most=0)
    room.wait(shape(1))
    assert after_grace(room) == {"b"}
    assert opened(room.assess(ROUND)) == {"a", "b", "c"}
    assert opened(room.assess(2 * ROUND)) == set()
    assert opened(room.assess(RETRY - 3 * ROUND)) == {"b"}


@pytest.mark.parametrize(
    ("waiting", "unschedulable"),
    [
        (shape(1), False),
        (shape(1, labels={marks.PLACEHOLDER: "web"}, priority=marks.PLACEHOLDER_PRIORITY), True),
        (shape(1, tolerations=(Toleration(operator="Exists"),)), True),
    ],
    ids=["c20-queued", "placeholder", "tolerant"],
)
def test_some_waiting_pods_open_nothing(waiting, unschedulable):
    room = hot_room(most=0)
    room.wait(waiting, unschedulable=unschedulable)
    assert after_grace(room) == set()


def test_strictness_yields_only_to_critical_pods_which_may_preempt():
    room = hot_room(most=0, strict=True)
    room.wait(shape(1))
    assert after_grace(room) == opened(room.assess(PATIENCE)) == set()
    room.wait(shape("3500m", priority=CRITICAL))
    assert opened(room.assess()) == {"b"}


def test_a_node_opens_for_a_moment_for_a_daemon_set_that_lacks_its_pod():
    room, agent = hot_room(strict=True), shape("50m", app="agent", kind="DaemonSet")
    elsewhere = shape("50m", app="gpu", kind="DaemonSet", node_terms=(selector({"gpu": "yes"}),))
    room.cluster_fields["daemon_sets"] = (
        Workload("default", "agent", agent),
        Workload("default", "gpu", elsewhere),
    )
    room.place("a", agent)
    assert opened(room.assess()) == {"b", "c"}
    room.place("b", agent)
    heat = room.assess(1)
    assert opened(heat) == {"c"}
    assert opened(room.assess(heat.wake_at - room.now)) == set()
    assert opened(room.assess(RETRY - ROUND)) == {"c"}
