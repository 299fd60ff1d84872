"""Load as node annotations, in the format that Crane's scheduler reads."""

from datetime import datetime
from zoneinfo import ZoneInfo

from fleet.core import marks
from fleet.core.quantity import HOUR
from fleet.model.nodes import Usage
from fleet.state import Bulletin

MARK = marks.PREFIX + "load"
"""Node annotation. While it is there, the annotations in `KEYS` are ours."""
_SPANS = ("avg_5m", "max_avg_1h", "max_avg_1d")
KEYS = tuple(f"{resource}_usage_{span}" for span in _SPANS for resource in ("cpu", "mem"))
REFRESH = 180.0
"""As often as Crane's own annotator writes. Its scheduler trusts a value for 8 minutes."""


def publish(last: Bulletin, usage: Usage, timezone: str, window: float) -> Bulletin:
    """One node's annotations. They change seldom, since each change is a write to the API server."""
    if last.annotations and usage.at - last.issued < min(REFRESH, window):
        return last
    values = [usage.cpu, usage.memory]
    history = tuple(
        (*((at, peak) for at, peak in peaks if peak > value and at > usage.at - 24 * HOUR), (usage.at, value))
        for peaks, value in zip(last.peaks, values, strict=True)
    )
    for span in (HOUR, 24 * HOUR):
        values += [next(peak for at, peak in peaks if at > usage.at - span) for peaks in history]
    # The Z is a literal: Crane reads the stamp in its own time zone.
    stamp = datetime.fromtimestamp(usage.at, ZoneInfo(timezone)).strftime("%Y-%m-%dT%H:%M:%SZ")
    published = ((key, f"{value:.5f},{stamp}") for key, value in zip(KEYS, values, strict=True))
    return Bulletin(((MARK, "crane"), *published), usage.at, history)
