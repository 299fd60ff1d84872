"""Load as node annotations, in the format that Crane's scheduler reads."""

from dataclasses import dataclass, field
from datetime import datetime
from zoneinfo import ZoneInfo

from fleet import marks
from fleet.cluster import Usage
from fleet.quantity import HOUR

Annotations = tuple[tuple[str, str], ...]

MARK = marks.PREFIX + "load"
"""Node annotation. While it is there, the annotations in `KEYS` are ours."""
KEYS = tuple(
    f"{resource}_usage_{span}"
    for span in ("avg_5m", "max_avg_1h", "max_avg_1d")
    for resource in ("cpu", "mem")
)
REFRESH = 180.0
"""As often as Crane's own annotator writes. Its scheduler trusts a value for 8 minutes."""


@dataclass
class Bulletin:
    """One node's annotations. They change seldom, since each change is a write to the API server."""

    annotations: Annotations = ()
    _issued: float = 0.0
    _peaks: tuple[list[tuple[float, float]], ...] = field(default_factory=lambda: ([], []))
    """For CPU and memory: the time and value of each issue in the last day that no later one passed."""

    def update(self, usage: Usage, timezone: str, window: float) -> Annotations:
        if self.annotations and usage.at - self._issued < min(REFRESH, window):
            return self.annotations
        self._issued = usage.at
        values = [usage.cpu, usage.memory]
        for peaks, value in zip(self._peaks, values, strict=True):
            peaks[:] = [(at, peak) for at, peak in peaks if peak > value and at > usage.at - 24 * HOUR]
            peaks.append((usage.at, value))
        for span in (HOUR, 24 * HOUR):
            values += [next(peak for at, peak in peaks if at > usage.at - span) for peaks in self._peaks]
        # The Z is a literal: Crane reads the stamp in its own time zone.
        stamp = datetime.fromtimestamp(usage.at, ZoneInfo(timezone)).strftime("%Y-%m-%dT%H:%M:%SZ")
        published = ((key, f"{value:.5f},{stamp}") for key, value in zip(KEYS, values, strict=True))
        self.annotations = ((MARK, "crane"), *published)
        return self.annotations
