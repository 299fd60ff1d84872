"""How often the planner runs in a simulation. In a cluster it runs about once a second."""

from typing import NamedTuple

from simulator.trace import Trace


class Pace(NamedTuple):
    interval: float = 0.0
    """The least time between passes."""
    rests: bool = False
    """Whether passes thin out in a cluster where nothing has happened for long."""


EVERY_CHANGE = Pace()


def pace_for(trace: Trace) -> Pace:
    return Pace(0.0, True)
