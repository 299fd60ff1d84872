import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.model.growth import Growth
from fleet.tuning import NEGLIGIBLE

HOUR = 3600


def rooms(demand, hours, share=0.5):
    """The room kept at each half minute."""
    growth, kept = Growth.starting("pods", demand(0), 0), {}
    for now in range(0, int(hours * HOUR), 30):
        growth = growth.observe(demand(now), now)
        kept[now] = growth.room(share)
    return kept


def test_flat_demand_gets_no_room():
    assert set(rooms(lambda now: 500, 2).values()) == {0}


@pytest.mark.parametrize("share", [0.3, 0.9])
def test_a_steady_ramp_gets_its_share_of_a_minutes_growth(share):
    assert rooms(lambda now: 100 + now / 6, 6, share)[5 * HOUR] == pytest.approx(10 * share, rel=0.25)


def test_room_is_kept_on_the_way_up_and_not_on_the_way_down():
    kept = rooms(lambda now: 1000 - 900 * math.cos(now * math.tau / (4 * HOUR)), 12)
    assert kept[9 * HOUR] > 10
    assert kept[11 * HOUR] < 1


def test_one_early_jump_is_not_taken_for_the_rule_and_is_forgotten():
    kept = rooms(lambda now: 10 if now < 120 else 110, 24, share=0.9)
    assert max(kept.values()) < 30
    assert kept[23 * HOUR] < NEGLIGIBLE


@settings(max_examples=30)
@given(st.lists(st.tuples(st.floats(-600, 3000), st.integers(0, 10**6)), max_size=30))
def test_any_demand_and_any_clock_leave_the_room_between_nothing_and_the_demand(steps):
    growth, now = Growth.starting("pods", 0, 1e9), 1e9
    for step, demand in steps:
        now += step
        growth = growth.observe(demand, now)
        assert 0 <= growth.room(0.2) <= growth.room(1) <= demand
        assert growth.wake_at > now
