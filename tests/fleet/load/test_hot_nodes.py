"""Which nodes are too busy, and what they carry."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fleet.core import marks
from fleet.core.resources import Resources
from fleet.load import crane
from fleet.model.nodes import NodeInfo, Usage
from testkit.builders import S, pod, template
from testkit.run import Planner
from tests.fleet.load.room import START, WINDOW, Room


def test_without_a_load_section_nothing_is_hot():
    room = Room()
    del room.settings["load"]
    room.add("base", 0.99, memory=0.99)
    hot_nodes = room.assess()
    assert (hot_nodes.hot, hot_nodes.taints, hot_nodes.spare, room.state.wake_at) == ({}, {}, {}, math.inf)
    assert hot_nodes.spare_on(room.next_node("burst")) is None


@pytest.mark.parametrize(
    ("cpu", "memory", "reason"),
    [
        (0.70, 0.85, None),
        (0.71, 0.10, "real CPU use is 71%, over the 70% threshold"),
        (0.10, 0.86, "real memory use is 86%, over the 85% threshold"),
    ],
)
def test_a_node_over_either_threshold_is_tainted_and_held(cpu, memory, reason):
    room = Room()
    node = room.add("burst", cpu, template(1), memory=memory)
    hot_nodes = room.assess()
    assert hot_nodes.hot.get(node) == reason
    assert hot_nodes.taints.get(node) == (reason and (marks.HOT,))


def test_soft_mode_only_steers():
    room = Room(mode="soft")
    node = room.add("burst", 0.9, template(1))
    hot_nodes = room.assess()
    assert (hot_nodes.hot, hot_nodes.taints) == ({}, {node: (marks.BUSY,)})
    assert not hot_nodes.spare[node].holds(Resources())


def test_with_taints_off_a_hot_node_is_still_held():
    room = Room(taints=False)
    node = room.add("burst", 0.9, template(1))
    hot_nodes = room.assess()
    assert (list(hot_nodes.hot), hot_nodes.taints) == ([node], {})


def test_a_pool_overrides_only_the_thresholds_it_names():
    room = Room().pool("batch", S, load={"cpu": "95%"})
    room.add("batch", 0.9, template(1))
    short_of_memory, ordinary = room.add("batch", 0.1, template(1), memory=0.9), room.add("base", 0.9)
    hot_nodes = room.assess()
    assert hot_nodes.hot.keys() == {short_of_memory, ordinary}
    assert hot_nodes.spare_on(room.next_node("batch")).cpu == 3800


def test_load_that_hovers_at_the_threshold_does_not_flap():
    room = Room()
    node = room.add("base", 0)
    states = [bool(room.assess(10, {node: cpu}).hot) for cpu in (0.69, 0.71, 0.69, 0.71, 0.64, 0.62, 0.69)]
    assert states == [False, True, True, True, True, False, False]


def test_after_a_restart_the_taint_says_which_side_a_node_was_on():
    room = Room()
    tainted, _ = room.add("base", 0.67, taints=(marks.HOT,)), room.add("base", 0.67)
    assert room.assess().hot == {tainted: "real CPU use is 67%, not yet back under 63%"}


@pytest.mark.parametrize(
    "usage",
    [
        None,
        Usage(0.9, 0.1, START - 200),
        Usage(0.9, 0.1, START + 3600),
        Usage(90, 10, START),
        Usage(0.9, -0.1, START),
        Usage(math.nan, 0.9, START),
        Usage(math.inf, 0.1, START),
    ],
    ids=["missing", "stale", "future", "percent", "negative", "nan", "infinite"],
)
def test_bad_metrics_lift_the_taint_but_offer_no_room(usage):
    room = Room()
    node = room.add("base", 0.9)
    assert room.assess().taints
    room.cluster_fields["usage"] = {node: usage} if usage else {}
    hot_nodes = room.assess_at(START + 1)
    assert (hot_nodes.hot, hot_nodes.taints) == ({}, {})
    assert [notice.code for notice in hot_nodes.notices] == ["load-unknown"]
    assert not hot_nodes.spare[node].holds(Resources())


def test_it_wakes_when_the_metrics_would_be_stale():
    room = Room()
    room.add("base", 0.9)
    room.assess()
    wake_at = room.state.wake_at
    assert room.assess_at(wake_at - 2).taints
    assert not room.assess_at(wake_at).taints


def test_load_that_no_new_node_would_escape_buys_nothing():
    room = Room()
    room.add("burst", 0.95, template("50m", kind="DaemonSet"))
    booting = room.add("burst", 0.95, template(1), created=START - 30)
    assert not room.assess().hot
    assert room.assess(WINDOW).hot.keys() == {booting}


def test_pods_just_placed_count_until_the_metrics_show_them():
    room = Room()
    node = room.add("base", 0.3)
    room.place(node, template(1), template(1))
    assert room.assess().hot == {
        node: "real CPU use is 30%, or 80% with the pods just placed, over the 70% threshold"
    }
    assert room.assess(WINDOW / 2).readings[node].cpu == pytest.approx(0.55)
    assert room.assess(WINDOW / 2).readings[node].cpu == pytest.approx(0.3)


def test_a_new_replica_counts_for_what_its_settled_siblings_use():
    room, idle = Room(), template(2, app="idle")
    room.add("base", 0.05, idle)
    node = room.add("base", 0.4)
    room.place(node, idle)
    assert room.assess().readings[node].cpu == pytest.approx(0.45)


def test_a_rollout_is_not_counted_on_top_of_the_pods_it_replaced():
    room = Room()
    node = room.add("base", 0.6, template(3))
    room.assess()
    room.nodes[node] = NodeInfo(room.nodes[node].node)
    room.place(node, template(3))
    for _ in range(12):
        assert room.assess(WINDOW / 10).readings[node].cpu == pytest.approx(0.6, abs=0.07)


def test_placeholders_use_nothing():
    room = Room()
    node = room.add("base", 0.5)
    placeholder = template(3, labels={marks.PLACEHOLDER: "web"}, priority=marks.PLACEHOLDER_PRIORITY)
    room.place(node, placeholder)
    hot_nodes = room.assess()
    assert (hot_nodes.readings[node].cpu, hot_nodes.usage.use(pod(placeholder))) == (0.5, Resources())


def test_a_node_with_no_capacity_does_not_stop_the_rest():
    room = Room()
    room.add("base", 0.9, capacity=Resources())
    node = room.add("base", 0.9)
    assert room.assess().hot.keys() == {node}


@pytest.mark.parametrize(("home", "released"), [(0.2, True), (0.5, False), (0.9, False)])
def test_a_pod_is_not_brought_home_to_a_node_that_it_would_make_hot(home, released, replicated):
    room, planner = Room(), Planner()
    room.add("base", home)
    away = room.add("burst", 0.3, template("100m"))
    states = set()
    for _ in range(10):
        room.assess(60)
        states.add(planner.plan(room.snapshot(room.now)).nodes[away].marks.state)
    assert (marks.RELEASED in states) == released


def test_an_unmeasured_node_offers_room_only_while_it_is_too_new_for_metrics():
    room = Room()
    old, new = room.node("base"), room.node("burst", template(1), created=START - 30)
    hot_nodes = room.assess()
    assert (hot_nodes.spare[old].holds(Resources()), hot_nodes.spare[new].cpu) == (False, 1800)
    assert not room.assess(room.state.wake_at - START).spare[new].holds(Resources())


@given(st.floats(0, 0.7), st.floats(0, 0.7), st.lists(st.integers(0, 1200), min_size=1, max_size=3))
def test_a_move_within_the_spare_room_never_makes_a_node_hot(there, here, requests):
    room = Room()
    home = room.add("base", there)
    away = room.add("burst", here, *(template(f"{cpu}m", app=f"app{cpu}") for cpu in requests))
    hot_nodes = room.assess()
    spare = hot_nodes.spare[home].minus(Resources(2))  # For rounding.
    for each in room.nodes[away].pods:
        if spare.holds(hot_nodes.usage.use(each)):
            spare = spare.minus(hot_nodes.usage.use(each))
            room.place(home, each.template)
    del room.nodes[away]
    assert not any(room.assess(100).hot for _ in range(7))


@given(st.lists(st.tuples(st.floats(), st.floats(), st.floats()), max_size=6))
def test_only_believable_metrics_ever_taint(samples):
    room = Room(crane={})
    node = room.add("base", 0, template(1))
    for cpu, memory, age in samples:
        room.cluster_fields["usage"] = {node: Usage(cpu, memory, START - age)}
        if room.assess_at(START).taints:
            assert (0 <= cpu <= 1, 0 <= memory <= 1, -61 < age < 181) == (True, True, True)


def test_a_recreated_node_does_not_inherit_its_namesakes_load():
    room = Room()
    node = room.add("base", 0.9)
    room.assess()
    room.nodes[node] = NodeInfo(replace(room.nodes[node].node, created=START))
    del room.levels[node]
    assert room.assess(1).spare[node].cpu == 2800


@pytest.mark.parametrize(
    ("settings", "stamp"), [({}, "2027-01-15T16:00:00Z"), ({"timezone": "UTC"}, "2027-01-15T08:00:00Z")]
)
def test_crane_stamps_are_in_cranes_time_zone(settings, stamp):
    room = Room(crane=settings)
    node = room.add("base", 0.123456, memory=0.5)
    published = dict(room.assess().annotations[node])
    assert published.keys() == {crane.MARK, *crane.KEYS}
    assert published["cpu_usage_avg_5m"] == f"0.12346,{stamp}"
    assert published["mem_usage_max_avg_1d"] == f"0.50000,{stamp}"


def test_crane_annotations_change_seldom_keep_peaks_and_go_with_the_metrics():
    room = Room(crane={})
    node = room.add("base", 0.6)
    first = room.assess().annotations
    assert room.assess(170, {node: 0.2}).annotations == first

    def cpu_after(seconds):
        published = room.assess(seconds).annotations[node]
        return [float(value.split(",")[0]) for key, value in published if key.startswith("cpu")]

    assert cpu_after(10) == [0.2, 0.6, 0.6]
    assert cpu_after(3600) == [0.2, 0.2, 0.6]
    assert cpu_after(86400) == [0.2, 0.2, 0.2]
    room.levels.clear()
    assert room.assess(1).annotations == {}
