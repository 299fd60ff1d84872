"""The JSON behind `explain` for a pod, and for a node that has gone. Units are as in `report`."""

from msgspec import Struct

from fleet.model.journal import Departure, MovedPod

MOST_PODS = 20


class Obstacle(Struct):
    pool: str
    group: str
    """Set for a group's next node, and empty for the nodes that a pool has."""
    machine: str
    nodes: int
    reason: str
    """Empty if the pod could run there."""


class Vm(Struct):
    name: str
    group: str
    ordered: float | None
    """Not known of one that was ordered before this replica started."""
    registered: float | None
    awaits: str


class Pending(Struct):
    code: str
    reason: str
    coming: list[Vm]
    """The VMs on their way in the group that will have room for it. The scheduler picks among them."""
    obstacles: list[Obstacle]


class Pod(Struct):
    name: str
    """As NAMESPACE/POD."""
    state: str
    """pending, placed, surging, terminating or gone."""
    workload: str
    node: str = ""
    created: float | None = None
    pending: Pending | None = None
    move: MovedPod | None = None
    """The latest move that it made, or that it is the successor in."""
    departure: Departure | None = None
    """Of the node that this move emptied."""


class Pods(Struct):
    at: float
    pods: list[Pod]


class Gone(Struct):
    at: float
    departure: Departure | None
    moves: list[MovedPod]
