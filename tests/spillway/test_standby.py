"""What spare capacity costs."""

import pytest

from fleet.scheduling.allocatable import next_nodes
from fleet.state import State
from spillway.standby import standbys
from testkit.builders import L, S, World, template
from testkit.run import Planner


def cluster(**entry):
    return World(headroom=[{"name": "web"} | entry]).pool("base", S, "fixed").pool("s", S)


def reserve(world, now=0):
    (only,) = Planner().plan(world.snapshot(now)).reserves
    return only


def test_headroom_costs_nothing_on_fixed_nodes_a_share_beside_pods_and_all_of_its_own_node():
    world = cluster(pods=4, cpu="1950m")
    kept = reserve(world)
    world.node("base", kept.template)
    world.node("s", kept.template, template(1))
    world.node("s", kept.template)
    (line,) = standbys(snapshot := world.snapshot(0), [kept], next_nodes(snapshot, State()))
    assert line[:5] == ("headroom", "web", 4, 3, pytest.approx(S.price * 1.5))


def test_schedules_and_utilisation_rules_cost_the_room_they_keep_unused():
    open_now = {"cron": "0 0 * * *", "duration": "2h", "min": 2}
    later = {"cron": "0 8 * * *", "duration": "2h", "min": 5}
    world = World().pool("s", S, schedules=[open_now, later]).pool("l", L, utilisation={"above": "75%"})
    world.node("s")
    world.node("s", template("1950m"))
    world.node("l", template(2))
    lines = standbys(snapshot := world.snapshot(60), [], next_nodes(snapshot, State()))
    assert [line.cost for line in lines] == pytest.approx([S.price * 1.5, 0, L.price / 4])
    assert lines[0].reason.endswith("holds 2 nodes until Thu 01 Jan 02:00")
    assert lines[1].reason.endswith("next orders 5 nodes on Thu 01 Jan 07:55")
