"""Where demand changes, timers shorten and free room counts. Where it does not, neither happens."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.config.pools import Pool
from fleet.cost.objective import Valuation
from fleet.scale_up.choice import Offer, choose
from fleet.state import Churn
from fleet.tuning import SAMPLE_EVERY
from testkit.builders import L, S, World, machine, template
from testkit.run import Run

pytestmark = pytest.mark.usefixtures("replicated")

WEB = template(1, "3500Mi")


def swing(run, pool, of, least, most, times):
    """Resize a workload back and forth on one node."""
    for step in range(times):
        run.world.node(pool, *[of] * (most if step % 2 else least), name="swinging")
        run.wait(SAMPLE_EVERY)


def seconds_until_released(run, name):
    began = run.now
    run.wait(0)
    while run.plan.nodes[name].code not in ("empty", "consolidated"):
        assert run.now < began + 7200
        run.wait(min(run.plan.wake_at - run.now, 60))
    return run.now - began


def restless(of=WEB, **pool):
    run = Run(World().pool("l", L, **pool))
    swing(run, "l", of, 1, 15, times=24)
    run.world.node("l", name="spare")
    return run


def test_an_empty_node_goes_at_once_where_nodes_last_only_minutes():
    assert seconds_until_released(restless(), "spare") < 2


@pytest.mark.parametrize(("pool", "seconds"), [({"idle_time": "60s"}, 60), ({"class": "online"}, 120)])
def test_a_stated_idle_time_or_class_stands(pool, seconds):
    assert seconds_until_released(restless(**pool), "spare") == pytest.approx(seconds)


def test_jobs_that_come_and_go_leave_the_idle_time_alone():
    assert seconds_until_released(restless(template(1, kind="Job")), "spare") == pytest.approx(60)


def test_a_quiet_pool_keeps_its_idle_time_beside_a_restless_one():
    run = restless()
    run.world.pool("quiet", S).node("quiet", name="other")
    assert seconds_until_released(run, "other") == pytest.approx(60)


@pytest.mark.parametrize(("pool", "times"), [("base", 24), ("l", 4)])
def test_change_on_fixed_nodes_or_a_few_resizes_leave_the_idle_time_alone(pool, times):
    run = Run(World().pool("base", L, kind="fixed").pool("l", L))
    swing(run, pool, WEB, 1, 15, times)
    run.world.node("l", name="spare")
    assert seconds_until_released(run, "spare") == pytest.approx(60)


def test_the_idle_time_returns_once_demand_settles():
    run = restless()
    del run.world.nodes["spare"]
    for _ in range(36):
        run.wait(SAMPLE_EVERY)
    run.world.node("l", name="spare")
    assert seconds_until_released(run, "spare") == pytest.approx(60)


@given(st.floats(0, 1e9) | st.just(math.inf))
def test_haste_never_lengthens_a_wait(life):
    pool = Pool.model_validate({"name": "a", "kind": "elastic", "max": 1, "migs": ["us-central1-a/a"]})
    assert 0 <= Valuation(churn=Churn(2.0, life, 1.0, {"a": 0.0})).idle_time(pool) <= pool.pace.idle_time


def memory_node_beside_room(changing, home):
    """A node that its pods fill cheaply, and room elsewhere of which they would take twice as much."""
    world = World().pool("base", L, kind="fixed").pool("s", S).pool("memory", machine(4, 32, 0.18), thrift=1)
    run = Run(world.pool("l", L, min=1))
    pinned = template(1, "3500Mi", safe_to_evict="false")
    for _ in range(10):
        world.node("l", *[pinned] * 15)
    swing(run, "l", pinned, 9 if changing else 15, 15, times=24)
    world.node(home, pinned)
    world.node("memory", *[template(1, "10Gi", app="cache")] * 3, name="snug")
    return seconds_until_released(run, "snug")


def test_a_well_packed_node_is_not_soon_emptied_into_room_that_growth_would_use():
    assert memory_node_beside_room(changing=False, home="l") == pytest.approx(60)
    assert 600 < memory_node_beside_room(changing=True, home="l") < 1900


def test_pods_come_home_to_fixed_nodes_without_that_delay():
    assert memory_node_beside_room(changing=True, home="base") == pytest.approx(60)


def test_a_swap_is_not_made_where_the_node_would_be_gone_before_it_paid():
    def ordered(least):
        run = Run(World().pool("l", L).pool("other", machine(16, 64, 0.5)))
        run.world.groups["other"]["ban"] = "stockout"
        swing(run, "l", WEB, least, 15, times=24)
        del run.world.groups["other"]["ban"]
        return run.until_ordered(900)

    assert (ordered(least=15), ordered(least=1)) == ({"other": 1}, {})


def test_a_long_habit_of_churn_outlasts_a_lull():
    run = restless()
    run.wait(0)
    run.planner.state.resizes = run.planner.state.resizes._replace(gap=20.0)
    run.wait(SAMPLE_EVERY)
    assert run.plan.policy.valuation.churn.speed > 0


def test_a_wave_is_over_once_no_workload_has_been_resized_for_seven_times_the_usual_gap():
    run = Run(World().pool("l", L))
    swing(run, "l", WEB, 1, 15, times=4)
    run.wait(6 * SAMPLE_EVERY)
    assert run.plan.policy.valuation.churn.speed > 0
    run.wait(SAMPLE_EVERY)
    assert run.plan.policy.valuation.churn.speed == 0

    swing(run, "l", WEB, 1, 15, times=1)
    assert run.plan.policy.valuation.churn.speed > 0


@pytest.mark.parametrize(("gaps", "bought"), [((), "s"), ((60,), "s"), ((2, 2, 60), "s"), ((60, 60), "l")])
def test_a_lone_pod_gets_a_large_node_only_while_batch_follows_batch(gaps, bought):
    run = Run(World().pool("s", machine(4, 16, 0.15)).pool("l", L))
    for _ in range(5):
        run.world.node("l", *[WEB] * 15)
    run.wait(0)
    for gap in gaps:
        run.world.node("l", *[WEB] * 15)
        run.wait(0)
        run.wait(gap)
    world, policy = run.world, run.plan.policy
    offers = [Offer(world.group_id(pool), 1, {"pod": WEB.requests}) for pool in "sl"]
    assert choose(offers, world.config, world.group_list(), policy).group == world.group_id(bought)


def test_orders_that_fail_are_no_sign_of_growth():
    run = Run(World().pool("l", L))
    run.wait(0)
    for target in (1, 0, 1, 0, 1):
        run.world.groups["l"]["target"] = target
        run.wait(20)
    run.wait(20)
    assert run.plan.policy.valuation.churn.growth == 0
