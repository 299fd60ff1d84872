import math

import pytest

from fleet.core import marks
from fleet.model.nodes import NodeInfo
from testkit.builders import L, S, World, pod, template
from testkit.run import START, Planner, Run

pytestmark = pytest.mark.usefixtures("replicated")

# A run starts at 02:46:40 UTC.
OPEN, CLOSES = {"cron": "0 2 * * *", "duration": "2h"}, 4 * 3600


def stop(world, how, pool="burst"):
    if how == "paused":
        world.cluster_fields["paused_until"] = CLOSES
    else:
        (world.settings if how == "freeze" else world.pools[pool])["freezes"] = [OPEN]
    return how.split()[-1]


EACH_WAY = pytest.mark.parametrize("how", ["paused", "freeze", "pool freeze"])


def stranded(**settings):
    world = World(**settings).pool("base", S, "fixed").pool("burst", S)
    world.node("base", name="base")
    world.node("burst", template(1), name="used")
    return world


@EACH_WAY
def test_pods_stay_until_it_ends_while_empty_and_dead_nodes_go(how):
    world = stranded()
    code, run = stop(world, how), Run(world)
    world.node("burst", name="empty")
    world.node("burst", template(1), name="dead", ready=False, ready_changed=100)
    run.wait()
    assert run.wait(3600) == {"base": "fixed", "used": code, "empty": "empty", "dead": "dead"}
    assert run.plan.wake_at <= CLOSES
    run.planner = Planner()
    assert run.wait(CLOSES - run.now - 1)["used"] == code
    assert run.wait(1)["used"] == "idle"
    assert run.wait(3600)["used"] == "consolidated"


@EACH_WAY
def test_a_release_is_taken_back_in_the_next_pass(how):
    run = Run(world := stranded())
    assert [run.wait(seconds)["used"] for seconds in (1, 1800, 1, 5)][-1] == "consolidated"
    assert run.plan.policy.released
    code = stop(world, how)
    assert run.wait()["used"] == code
    assert not run.plan.policy.released
    assert marks.CLOSED not in world.nodes["used"].node.taints


def test_a_pools_freeze_leaves_other_pools_alone():
    world = stranded().pool("other", S)
    world.node("other", template(1), name="other")
    stop(world, "pool freeze")
    run = Run(world)
    run.wait()
    assert run.wait(3600) == {"base": "fixed", "used": "freeze", "other": "consolidated"}


def test_a_freeze_opens_on_the_minute_in_its_own_time_zone():
    world = stranded(freezes=[{"cron": "47 11 * * *", "duration": "1h", "timezone": "Asia/Tokyo"}])
    run = Run(world)
    assert run.wait(19)["used"] == "idle"
    assert run.plan.wake_at == START + 20
    assert run.wait(1)["used"] == "freeze"


@EACH_WAY
def test_growth_goes_on(how):
    def policy(world):
        world.cluster_fields["pending"] = (pod(template(3), created=START, unschedulable=True),) * 3
        run = Run(world)
        run.wait()
        return run.plan.policy.caps, run.plan.policy.unwanted, run.plan.policy.minimums

    stop(world := stranded(), how)
    assert policy(world) == policy(stranded())


@EACH_WAY
@pytest.mark.parametrize("arrived", [False, True])
def test_a_swap_under_way_ends_with_no_setback_and_gives_up_its_successor(how, arrived):
    world = World().pool("s", S).pool("burst", L)
    world.node("burst", template(2), name="old")
    run = Run(world)
    assert run.until_ordered(3600) == {"s": 1}
    world.groups["s"] |= {"target": 1, "held_up": 1}
    if arrived:
        world.node("s", name="new", created=run.now)
    code = stop(world, how)
    assert run.wait()["old"] == code
    assert marks.REPLACES not in world.nodes["old"].node.annotations
    if arrived:
        assert run.wait(61) == {"old": code, "new": "empty"}
    else:
        assert run.plan.policy.unwanted == {world.group_id("s"): 1}
    assert not run.planner.state.setbacks
    assert not run.plan.policy.orders


@EACH_WAY
def test_it_holds_even_where_the_autoscalers_own_timers_decide(how):
    world = stranded(features={"hold_and_release": False})
    world.node("burst", name="empty")
    code, run = stop(world, how), Run(world)
    assert run.wait() == {"base": "fixed", "used": code, "empty": "autoscaler"}
    assert [run.plan.nodes[name].marks.state for name in ("used", "empty")] == [marks.HELD, ""]
    world.nodes["empty"] = NodeInfo(world.nodes["empty"].node, (pod(template(1), node="empty"),))
    assert run.wait()["empty"] == code
    assert run.wait(CLOSES)["used"] == "autoscaler"
    assert run.plan.nodes["used"].marks.state == ""


def test_a_pause_that_cannot_be_read_lasts_and_says_why():
    world = stranded()
    world.cluster_fields["paused_until"] = math.inf
    run = Run(world)
    assert run.wait(10**8)["used"] == "paused"
    assert marks.PAUSED_UNTIL in run.plan.nodes["used"].reason
