"""Timetables. Each answer comes from the clock alone, so a restart inside a window changes nothing."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim

from fleet.config.capacity import Freeze, Schedule, Window
from fleet.config.pools import Pool

_MOST_CHAINED = 1000


def minimum(pool: Pool, now: float) -> int:
    """The pool's minimum, raised by whichever of its schedules are open or about to be."""
    schedule = ruling(pool, now) if pool.schedules else None
    return schedule.min if schedule else pool.min


def ruling(pool: Pool, now: float) -> Schedule | None:
    """The schedule that sets the pool's minimum, if any raises it."""
    raising = (each for each in pool.schedules if each.min > pool.min and is_open(each, now))
    return max(raising, key=lambda each: each.min, default=None)


def next_change(pool: Pool, now: float) -> float:
    """A time after `now` before which the pool's minimum stays as it is."""
    return next_edge(pool.schedules, now) if pool.schedules else math.inf


def is_open(window: Window | Freeze, now: float) -> bool:
    """Whether it applies: from the lead time before a start until the duration has passed."""
    return _start(window, now) - window.lead <= now


def next_edge(windows: Iterable[Window | Freeze], now: float) -> float:
    """When one of the windows next opens, or may close."""
    edges = (_start(each, now) + (each.duration if is_open(each, now) else -each.lead) for each in windows)
    return min(edges, default=math.inf)


def closes(freezes: Sequence[Freeze], now: float) -> float | None:
    """The first moment at which none of them is open, unless very many follow on from each other."""
    for _ in range(_MOST_CHAINED):
        if not (ends := [_start(each, now) + each.duration for each in freezes if is_open(each, now)]):
            return now
        now = max(ends)
    return None


def describe(window: Window | Freeze) -> str:
    return f'"{window.cron}" ({window.timezone})'


def _start(window: Window | Freeze, now: float) -> float:
    """The earliest start whose window has not yet closed."""
    start = _first_after(window.cron, window.timezone, (now - window.duration) // 60 * 60)
    # Rounding in the subtraction must not leave a window open at the very moment it closes.
    return start if start + window.duration > now else _first_after(window.cron, window.timezone, start)


@lru_cache(maxsize=4096)
def _first_after(cron: str, zone: str, moment: float) -> float:
    starts = (each.timestamp() for each in CronSim(cron, datetime.fromtimestamp(moment, ZoneInfo(zone))))
    # In the hour that repeats when clocks go back, cronsim offers that hour's first pass, which is over.
    return next((start for start in starts if start > moment), math.inf)
