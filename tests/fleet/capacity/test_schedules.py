import math
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.capacity import schedules
from fleet.config.pools import Pool

HOUR = 3600


def pool(*windows, least=0):
    fields = {"name": "burst", "kind": "elastic", "migs": ["us-central1-a/burst"], "min": least, "max": 30}
    return Pool.model_validate(fields | {"schedules": windows})


def window(cron, duration, least=3, timezone="Europe/Berlin", **fields):
    return {"cron": cron, "duration": duration, "timezone": timezone, "min": least} | fields


def at(text):
    return datetime.fromisoformat(text).timestamp()


def changes(of, start, end):
    """Each (time, new minimum) that someone who wakes only at `next_change` sees."""
    seen, now, size = [], start, schedules.minimum(of, start)
    while (now := schedules.next_change(of, now)) < end:
        if size != (size := schedules.minimum(of, now)):
            seen.append((now, size))
    return seen


def test_without_schedules_the_minimum_never_changes():
    assert schedules.minimum(pool(least=2), 0) == 2
    assert schedules.next_change(pool(), 0) == math.inf


def test_nodes_are_ordered_five_minutes_early_and_held_to_the_end():
    office = pool(window("0 8 * * 1-5", "10h"), least=1)
    assert changes(office, at("2026-01-09T00:00+01"), at("2026-01-12T09:00+01")) == [
        (at("2026-01-09T07:55+01"), 3),
        (at("2026-01-09T18:00+01"), 1),
        (at("2026-01-12T07:55+01"), 3),
    ]


def test_a_restart_finds_a_window_that_opened_days_ago():
    month_end = pool(window("0 0 L * *", "3d"))
    assert schedules.minimum(month_end, at("2026-03-02T23:59+01")) == 3
    assert schedules.minimum(month_end, at("2026-03-03T00:00+01")) == 0


def test_the_highest_of_overlapping_windows_counts():
    both = pool(window("0 8 * * *", "10h", 3, lead=0), window("0 12 * * *", "1h", 8, lead=0))
    assert [size for _, size in changes(both, at("2026-01-09T00:00+01"), at("2026-01-10T00:00+01"))] == [
        3,
        8,
        3,
        0,
    ]


def test_a_window_that_overlaps_itself_has_no_gap():
    assert (
        changes(pool(window("0 * * * *", "1h", lead=0)), at("2026-10-24T00:00Z"), at("2026-10-26T00:00Z"))
        == []
    )


def test_a_schedule_never_lowers_the_minimum():
    assert schedules.minimum(pool(window("* * * * *", "1h", 1), least=2), 1e9) == 2


@pytest.mark.parametrize(
    ("cron", "day", "opens"),
    [
        ("0 8 * * *", "2026-03-29", "08:00+02"),
        ("0 8 * * *", "2026-10-25", "08:00+01"),
        ("30 2 * * *", "2026-03-29", "03:00+02"),  # 02:30 does not exist that day
        ("30 2 * * *", "2026-10-25", "02:30+02"),  # and comes twice on this one
    ],
)
def test_a_daily_window_opens_once_on_the_day_the_clocks_change(cron, day, opens):
    start, midnight = at(f"{day}T{opens}"), at(f"{day}T00:00+02")
    daily = pool(window(cron, "20m"))
    assert changes(daily, midnight, midnight + 24 * HOUR) == [(start - 300, 3), (start + 1200, 0)]
    minutes = range(int(midnight), int(midnight) + 24 * HOUR, 60)
    assert sum(schedules.minimum(daily, now) == 3 for now in minutes) == 25


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    hour=st.integers(4, 23),
    minutes=st.integers(1, 3000),
    lead=st.integers(0, 7200),
    zone=st.sampled_from(
        ["UTC", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"]
    ),
    now=st.floats(at("2026-03-04T00:00Z"), at("2026-04-10T00:00Z")),
    part=st.floats(0, 0.999),
)
def test_the_minimum_matches_the_calendar_and_holds_until_the_next_change(
    hour, minutes, lead, zone, now, part
):
    daily = pool(window(f"15 {hour} * * *", f"{minutes}m", timezone=zone, lead=f"{lead}s"))
    days = [(month, day) for month in (3, 4) for day in range(1, 35 - month - (month == 4) * 10)]
    starts = [datetime(2026, *day, hour, 15, tzinfo=ZoneInfo(zone)).timestamp() for day in days]
    expected = 3 * any(start - lead <= now < start + minutes * 60 for start in starts)
    change = schedules.next_change(daily, now)
    assert change > now
    assert schedules.minimum(daily, now) == schedules.minimum(daily, now + part * (change - now)) == expected
