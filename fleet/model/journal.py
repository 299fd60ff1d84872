"""What became of nodes and pods. This is a stored format: later releases must read it.

Times are seconds since the epoch, and 0 until the thing has happened.
"""

from msgspec import Struct

EVICTION, SURGE = "eviction", "surge"


class Cause(Struct, frozen=True):
    """Why a node was emptied or removed."""

    code: str
    reason: str
    saving: float = 0.0
    """Dollars an hour: its price, less its share of the nodes bought to replace it."""
    decided: bool = False
    """It comes from the replica that made the decision, and not from one that looked on."""


class Departure(Struct, frozen=True):
    node: str
    pool: str
    machine: str
    cost: float
    created: float
    at: float
    """When it began to be emptied."""
    cause: Cause
    gone: float = 0.0

    @property
    def key(self) -> str:
        return f"{self.node} {self.created}"


class MovedPod(Struct, frozen=True):
    key: str
    """Its UID."""
    pod: str
    workload: str
    how: str
    at: float
    source: str
    pool: str
    cause: Cause
    since: float
    until: float
    """Its successor is a pod of its workload that was created between those two times."""
    successor: str = ""
    to: str = ""
    ready: float = 0.0
    gap: float = 0.0
    """Seconds for which the move left its workload with no Ready pod."""


class Entries(Struct, frozen=True):
    """Oldest first."""

    departures: tuple[Departure, ...] = ()
    moves: tuple[MovedPod, ...] = ()
