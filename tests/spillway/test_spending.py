import pytest

from spillway import survey
from spillway.spending import Spending
from testkit.builders import L, S, World, template
from testkit.run import Planner


def test_the_counters_add_up_to_the_bill_and_the_bound_and_leave_a_long_silence_out():
    world, spending = World().pool("base", S, kind="fixed").pool("small", S).pool("large", L), Spending()
    for pool, cpu in (("base", 3.9), ("small", 3), ("large", 9)):
        world.node(pool, template(cpu))
    snapshot = world.snapshot(1e9)
    seen = survey.Survey(snapshot, Planner().plan(snapshot))
    pools = survey.pools(world.config, world.group_list(), {}, None, 1e9)
    for now in (*range(0, 3601, 5), 90_000):
        spending.count(now, pools, seen)
    seconds, spent, floor = spending.totals
    assert seconds == 3600
    assert spent == pytest.approx(
        {("base", "fixed"): 0.14, ("small", "elastic"): 0.14, ("large", "elastic"): 0.56}
    )
    assert floor == pytest.approx({"small": seen.floor / 4, "large": seen.floor * 3 / 4})
