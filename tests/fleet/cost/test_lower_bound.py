"""The planner and `spillway status` see one overflow."""

import pytest

from fleet.cost import lower_bound
from spillway.survey import Survey
from testkit.builders import L, S, World, template
from testkit.run import START, Planner


@pytest.mark.parametrize(("cordoned", "overflow"), [(True, 9000), (False, 0)])
def test_a_cordoned_fixed_node_offers_its_free_room_to_neither(cordoned, overflow):
    world = World().pool("base", L, kind="fixed").pool("s", S)
    world.node("base", template(1), cordoned=cordoned)
    for _ in range(3):
        world.node("s", template(3))
    snapshot = world.snapshot(START)
    least_priced = lower_bound.demand(snapshot).cpu / 10
    assert lower_bound.priced_overflow(snapshot).cpu == max(overflow, least_priced)
    floor = Survey(snapshot, Planner().plan(snapshot)).floor
    assert floor == pytest.approx(overflow / S.allocatable.cpu * S.price)
