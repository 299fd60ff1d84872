import pytest

from fleet.core import marks
from fleet.core.constraints import Taint, selector
from fleet.model.cluster import Budget
from testkit.builders import L, M, S, World, machine, template
from testkit.run import Planner, Run

pytestmark = pytest.mark.usefixtures("replicated")

SPOT = machine(4, 16, 0.042, spot=True)


def lone_pod_on_a_large_node(**small):
    world = World().pool("s", S, **small).pool("l", L)
    world.node("l", template(2), name="old")
    return Run(world)


def test_the_small_node_is_ready_before_the_large_one_is_released():
    run = lone_pod_on_a_large_node()
    assert run.until_ordered() == {"s": 1}
    run.world.groups["s"]["target"] = 1
    assert run.wait(120) == {"old": "replacing"}
    assert not run.plan.policy.orders
    run.world.node("s", name="new", created=run.now, ready=False)
    assert run.wait() == {"old": "replacing", "new": "starting"}
    run.world.node("s", name="new", created=run.now)
    assert run.wait() == {"old": "replaced", "new": "successor"}


def test_a_slightly_cheaper_machine_moves_nothing():
    world = World().pool("m", M).pool("other", machine(8, 32, 0.28 * 0.98))
    world.node("m", *[template("260m")] * 30)
    assert Run(world).until_ordered() == {}


def test_a_restart_carries_a_swap_on_without_buying_twice():
    run = lone_pod_on_a_large_node()
    run.until_ordered()
    run.world.groups["s"]["target"] = 1
    run.planner = Planner()
    assert run.wait() == {"old": "replacing"}
    assert not run.plan.policy.orders


def test_the_stored_form_of_a_swap_is_read():
    run = lone_pod_on_a_large_node()
    stored = '{"at":10000.0,"old":["old"],"buy":["us-central1-a/s"],"after":0}'
    run.world.node("l", template(2), name="old", annotations={marks.REPLACES: stored})
    assert run.wait() == {"old": "replacing"}
    run.world.node("l", template(2), name="old", annotations={marks.REPLACES: "{junk"})
    run.planner = Planner()
    assert run.wait() == {"old": "needed"}


def test_a_swap_whose_node_never_comes_is_called_off_and_retried_ever_less():
    run = lone_pod_on_a_large_node()
    starts = []
    for _ in range(4):
        assert run.until_ordered() == {"s": 1}
        starts.append(run.now)
        assert run.wait(61) == {"old": "needed"}
        assert run.plan.notices[0].code == "replacement-failed"
        assert not run.plan.nodes["old"].marks.annotations
    assert starts[3] - starts[2] > starts[2] - starts[1] > starts[1] - starts[0]


def test_pods_return_to_spot_one_at_a_time_once_it_is_back():
    world = World().pool("demand", S).pool("spot", SPOT)
    world.groups["spot"]["ban"] = "stockout"
    world.cluster_fields["budgets"] = (Budget("default", "web", selector({"app": "web"}), 1),)
    for _ in range(2):
        world.node("demand", template(3))
    run = Run(world)
    assert run.until_ordered(3600) == {}
    world.groups["spot"]["ban"] = ""
    for _ in range(run.until_ordered()["spot"]):
        world.node("spot", created=run.now)
    assert list(run.wait().values()).count("replaced") == 1


def test_several_nodes_become_one():
    world = World().pool("s", S).pool("m", M)
    for _ in range(3):
        world.node("s", template("2500m"))
    assert Run(world).until_ordered() == {"m": 1}


def test_a_swap_respects_maxima_limits_priorities_and_its_switch():
    assert lone_pod_on_a_large_node(max=0).until_ordered() == {}
    assert lone_pod_on_a_large_node(priority=-1).until_ordered() == {}
    for settings in ({"limits": {"cores": 16}}, {"features": {"replace": False}}):
        run = lone_pod_on_a_large_node()
        run.world.settings = settings
        assert run.until_ordered() == {}


def test_nothing_is_bought_for_a_swap_that_is_not_on_record():
    run = lone_pod_on_a_large_node()
    run.writes = False
    assert run.until_ordered(600) == {}
    assert {run.wait(30)["old"] for _ in range(60)} == {"replacing"}
    assert not run.plan.notices
    run.writes = True
    assert run.until_ordered(60) == {"s": 1}


def test_a_standby_gives_up_its_own_swap_for_the_leaders():
    leader = lone_pod_on_a_large_node()
    standby = Run(leader.world, writes=False)
    standby.now += 7
    for _ in range(10):
        standby.wait(30)
    leader.now = standby.now
    leader.until_ordered()
    recorded = leader.world.nodes["old"].node.annotations
    leader.world.groups["s"]["target"] = 1
    standby.now, standby.writes = leader.now, True
    assert standby.wait() == {"old": "replacing"}
    assert leader.world.nodes["old"].node.annotations == recorded
    assert not standby.plan.policy.orders


def test_a_standby_drops_a_swap_that_the_leader_has_called_off():
    leader = lone_pod_on_a_large_node()
    leader.until_ordered()
    standby = Run(leader.world, writes=False)
    standby.now = leader.now
    assert standby.wait() == {"old": "replacing"}
    leader.world.node("l", template(2), name="old")
    assert standby.wait() == {"old": "needed"}
    assert not standby.plan.policy.orders


@pytest.mark.parametrize("skew", [-300, 300])
def test_the_successor_is_known_whatever_the_api_servers_clock_says(skew):
    run = lone_pod_on_a_large_node()
    run.world.node("s", template("3800m"), created=run.now + skew)
    assert run.until_ordered() == {"s": 2}
    run.world.node("s", name="new", created=run.now + 20 + skew)
    codes = run.wait(20)
    assert (codes["old"], codes["new"]) == ("replaced", "successor")


def test_a_ready_successor_is_given_time_to_lose_its_start_up_taints():
    run = lone_pod_on_a_large_node()
    run.until_ordered()
    born = {"name": "new", "created": run.now, "ready_changed": run.now}
    run.world.node("s", taints=(Taint("node.kubernetes.io/network-unavailable", "", "NoSchedule"),), **born)
    assert run.wait(20) == {"old": "replacing", "new": "successor"}
    assert not run.plan.policy.orders
    run.world.node("s", **born)
    assert run.wait() == {"old": "replaced", "new": "successor"}


def test_a_successor_that_stays_tainted_is_given_up():
    run = lone_pod_on_a_large_node()
    run.until_ordered()
    taints = (Taint("dedicated", "db", "NoSchedule"),)
    run.world.node("s", name="new", created=run.now, ready_changed=run.now, taints=taints)
    assert run.wait(400) == {"old": "needed", "new": "idle"}


def test_after_a_swap_is_called_off_for_want_of_room_the_next_has_some_to_spare():
    world = World().pool("s", S).pool("m", M).pool("l", L)
    world.node("l", template(2), name="old")
    run = Run(world)
    assert run.until_ordered() == {"s": 1}
    world.node("s", template(3, app="thief", safe_to_evict="false"), created=run.now)
    assert run.wait()["old"] == "needed"
    assert run.until_ordered() == {"m": 1}


def test_successors_are_not_bought_for_ever_for_a_node_that_is_never_drained():
    run, orders = lone_pod_on_a_large_node(), 0
    while orders < 9 and run.until_ordered(4 * 3600):
        orders += 1
        run.world.node("s", name="new", created=run.now + orders)
        assert [run.wait(seconds)["old"] for seconds in (9, 1, 200)] == ["replaced", "replaced", "refused"]
        del run.world.nodes["new"]
    assert orders == 3
    run.world.node("l", template(1), name="old")
    assert run.until_ordered() == {"s": 1}


def test_no_order_outlives_the_holds_being_turned_off():
    run = lone_pod_on_a_large_node()
    run.until_ordered()
    run.world.settings = {"features": {"hold_and_release": False}}
    run.wait()
    assert not run.plan.policy.orders


def test_nodes_that_cannot_be_swapped_do_not_hide_those_that_can():
    world = World().pool("l", L, max=50).pool("demand", S).pool("spot", SPOT)
    for _ in range(20):
        world.node("l", template(15))
    world.node("demand", template(3))
    assert Run(world).until_ordered() == {"spot": 1}


@pytest.mark.parametrize("unread", [["l"], ["s"], ["l", "s"]])
@pytest.mark.parametrize("listed", [True, False])
def test_a_swap_outlasts_a_restart_whose_first_passes_have_not_read_the_migs(unread, listed):
    run = lone_pod_on_a_large_node()
    run.until_ordered()
    run.world.node("s", name="new", created=run.now)
    run.planner, groups = Planner(), {pool: dict(fields) for pool, fields in run.world.groups.items()}
    for pool in unread:
        run.world.groups[pool] |= {"problem": "it has not been read yet"}
        run.world.groups[pool] |= {} if listed else {"members": frozenset(), "target": 0, "machine": None}
    for seconds in (1, 100):
        assert "empty" not in run.wait(seconds).values()
        assert not run.plan.policy.orders
    run.world.groups = groups
    assert run.wait() == {"old": "replaced", "new": "successor"}


def test_a_vm_is_priced_as_what_it_is_and_not_by_its_groups_new_template():
    world = World().pool("rolled", S).pool("m", M)
    name = world.node("rolled", template(3))
    world.groups["rolled"] |= {"machine": L, "machines": {world.nodes[name].node.provider_id: S}}
    assert world.snapshot(0).nodes[name].price == S.price
    assert Run(world).until_ordered() == {}


def test_the_old_nodes_go_in_turn_and_no_other_takes_their_room():
    world = World().pool("s", S, disruption_budget=3).pool("m", M)
    for name in "abc":
        world.node("s", template("2500m", app=name), name=name)
    run = Run(world)
    assert run.until_ordered() == {"m": 1}
    world.node("s", template(2, app="d"), name="d")
    world.node("m", name="new", created=run.now)
    assert run.wait() == {
        "a": "replaced",
        "b": "replacing",
        "c": "replacing",
        "d": "needed",
        "new": "successor",
    }


def test_a_swap_waits_its_idle_time_however_long_the_cluster_has_been_still():
    world = World().pool("base", M, kind="fixed").pool("s", S).pool("l", L, idle_time="30m")
    world.groups["s"]["ban"] = "a stockout"
    world.node("l", template(2))
    run = Run(world)
    for replicas in (1, 2, 3):
        world.node("base", *[template("2500m", app="other")] * replicas, name="fixed")
        run.wait(20)
    assert run.until_ordered(3600) == {}
    assert run.plan.policy.valuation.churn.still_since < run.now
    world.groups["s"]["ban"] = ""
    assert (run.until_ordered(1800), run.until_ordered(60)) == ({}, {"s": 1})
