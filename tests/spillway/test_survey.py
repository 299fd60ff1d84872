import pytest

from fleet.core.constraints import Taint
from fleet.model.nodes import Usage
from fleet.scale_up import bounds
from spillway import survey
from spillway.monitor import ExpanderUse
from spillway.steering import Arrivals
from testkit.builders import S, World, template
from testkit.run import Planner

NOW = 1e9


def summed(world):
    snapshot, groups = world.snapshot(NOW), world.group_list()
    seen = survey.Survey(snapshot, Planner().plan(snapshot))
    pools = survey.pools(
        snapshot.config, groups, bounds.bounds(snapshot.config, groups, seen.plan.policy, NOW), seen, NOW
    )
    return survey.bill(pools, seen), {pool.name: pool for pool in pools}


@pytest.fixture
def world():
    return World().pool("base", S, "fixed").pool("burst", S)


@pytest.mark.parametrize(
    ("fields", "waste"),
    [({}, 0.14), ({"cordoned": True}, 0.07), ({"taints": (Taint("control-plane", "", "NoSchedule"),)}, 0.07)],
)
def test_waste_counts_the_room_on_fixed_nodes_that_pods_can_use(world, fields, waste):
    world.node("base", **fields)
    world.node("burst", template("1950m"))
    bill, _ = summed(world)
    assert (bill.elastic, bill.fixed, bill.waste) == (0.14, 0.14, pytest.approx(waste))


def test_use_is_averaged_over_the_measured_nodes_alone(world):
    names = [world.node("burst", template("1300m")) for _ in range(3)]
    world.cluster_fields["usage"] = {names[0]: Usage(0.2, 0.5, NOW), names[1]: Usage(0.6, 0.5, NOW)}
    _, pools = summed(world)
    assert (pools["burst"].requested.cpu, pools["burst"].used.cpu) == pytest.approx((1 / 3, 0.4))
    assert (pools["base"].requested, pools["base"].used) == (None, None)


def test_only_a_vm_ordered_since_the_start_is_timed_and_only_once(world):
    timed = []
    arrivals = Arrivals(lambda pool, seconds: timed.append((pool, seconds)))
    world.node("burst")
    arrivals.see_groups(world.group_list(), 0)
    world.node("burst", name="new", ready=False)
    arrivals.see_groups(world.group_list(), 10)
    arrivals.see_hosts(world.nodes, 40)
    world.node("burst", name="new")
    for now in (73, 80):
        arrivals.see_groups(world.group_list(), now)
        arrivals.see_hosts(world.nodes, now)
    assert timed == [("burst", 63)]


def test_growth_to_a_minimum_is_not_taken_for_a_bypassed_expander():
    use = ExpanderUse()
    use.below_minimum_at = 100
    use.scaled_up(101)
    assert use.notices() == []
    use.scaled_up(500)
    assert (use.bypasses, use.notices()[0].code) == (1, "expander-unused")
