"""Line plots over time, as inline SVG."""

import itertools
import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from html import escape
from typing import NamedTuple

from fleet.core.quantity import HOUR, show_seconds

POINTS = 240
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 900, 230, 60, 30, 10, 26
DAY = 24 * HOUR
TIME_STEPS = (
    10,
    30,
    60,
    300,
    900,
    1800,
    *(n * HOUR for n in (1, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 7, 14, 30, 90, 365)),
)
DATED_FROM = 10**9
"""Smaller times are seconds from some start of the trace's own, not dates."""


class Line(NamedTuple):
    name: str
    style: str
    """A CSS class."""
    values: Sequence[float]


class Period(NamedTuple):
    start: float
    end: float

    def averages(self, spans: Iterable[tuple[float, float, float]]) -> list[float]:
        """In each of `POINTS` equal slices, the mean sum of amounts that each last between two times."""
        width = (self.end - self.start) / POINTS
        steps = [0.0] * (POINTS + 2)
        for since, until, amount in spans:
            for time, change in ((since, amount), (until, -amount)):
                index, part = divmod(min(max((time - self.start) / width, 0), POINTS), 1)
                steps[int(index)] += change * (1 - part)
                steps[int(index) + 1] += change * part
        return [max(0.0, value) for value in itertools.accumulate(steps[:POINTS])]

    def ticks(self) -> list[tuple[float, str]]:
        """Round times, each as its share of the way along and its label."""
        length = self.end - self.start
        step = next((step for step in TIME_STEPS if length / step <= 8), TIME_STEPS[-1])
        times = (n * step for n in range(math.ceil(self.start / step), int(self.end // step) + 1))
        return [((time - self.start) / length, self._label(time, step)) for time in times]

    def _label(self, time: float, step: float) -> str:
        if self.start < DATED_FROM:
            return f"{time / DAY:g}d" if step >= DAY else show_seconds(time)
        form = "%b %d" if not time % DAY else "%H:%M" if step >= 60 else "%H:%M:%S"
        return datetime.fromtimestamp(time, UTC).strftime(form)


def plot(title: str, period: Period, lines: Sequence[Line], prefix: str = "") -> str:
    """The first line is drawn on top."""
    peak = max(value for line in lines for value in line.values)
    peak = peak if peak > 1e-6 else 1.0
    power = 10 ** math.floor(math.log10(peak / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if peak / (power * factor) <= 5)
    rungs = math.ceil(peak / step)

    def x(share: float) -> str:
        return f"{LEFT + share * (WIDTH - LEFT - RIGHT):.1f}"

    def y(value: float) -> str:
        return f"{HEIGHT - BOTTOM - value / (rungs * step) * (HEIGHT - TOP - BOTTOM):.1f}"

    parts = []
    for level in (rung * step for rung in range(rungs + 1)):
        parts.append(f'<path class="grid" d="M{x(0)} {y(level)}H{x(1)}"/>')
        parts.append(
            f'<text x="{LEFT - 8}" y="{y(level)}" dy="4" text-anchor="end">{prefix}{level:,g}</text>'
        )
    for share, label in period.ticks():
        parts.append(f'<path class="grid" d="M{x(share)} {y(0)}v5"/>')
        parts.append(f'<text x="{x(share)}" y="{HEIGHT - 6}" text-anchor="middle">{label}</text>')
    for line in reversed(lines):
        points = " ".join(f"{x((n + 0.5) / POINTS)},{y(value)}" for n, value in enumerate(line.values))
        parts.append(
            f'<polyline class="{line.style}" points="{points}"><title>{escape(line.name)}</title></polyline>'
        )
    legend = "".join(f'<span class="key {line.style}">{escape(line.name)}</span>' for line in lines)
    return (
        f"<figure><figcaption><b>{escape(title)}</b>{legend}</figcaption>"
        f'<div class="wide"><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg></div></figure>"
    )
