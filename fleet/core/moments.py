"""Times as people read them."""

import math
from datetime import UTC, datetime

from fleet.core import marks


def show_time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"


def show_pause(until: float) -> str:
    """Completes "moves are paused"."""
    if until == math.inf:
        return f"until `spillway resume`, since {marks.PAUSED_UNTIL} is not a time like 2030-01-31T18:00:00Z"
    return f"until {show_time(until)}"
