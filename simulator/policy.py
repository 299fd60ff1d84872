"""The seam between the autoscaler's model and whatever stands behind it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from fleet.model.groups import Group
from simulator.flags import Flags
from simulator.scheduler import Scorer
from simulator.world import SimNode, SimPod, World


class Option(NamedTuple):
    """A scale-up that the autoscaler offers its expander."""

    group: Group
    nodes: int
    pods: list[SimPod]


class Backend(Protocol):
    """A cloud provider, an expander and any controllers, within one run."""

    def sizes(self) -> Mapping[str, tuple[int, int]]:
        """The minimum and maximum of each elastic group that the autoscaler is told of."""

    def keeps(self, node: SimNode) -> bool:
        """Whether the provider tells the autoscaler that this node's group is at its minimum."""

    def choose(self, options: Sequence[Option]) -> Option | None: ...

    def notice(self) -> None:
        """Something in the cluster has changed."""


class Policy(Protocol):
    @property
    def flags(self) -> Flags: ...

    @property
    def scorer(self) -> Scorer: ...

    @property
    def setting(self) -> str:
        """How it is set up, for a person."""

    def start(self, world: World, rouse: Callable[[], None]) -> Backend:
        """`rouse` tells the autoscaler's model that the backend's answers have changed."""
