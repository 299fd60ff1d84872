"""Which VMs have a Node, by the cluster view and by the nodes that the autoscaler asks about.

Either is proof that a VM was made and may run pods, whatever Compute Engine has or has not said.
"""

from collections.abc import Callable
from typing import NamedTuple

from fleet.plan import ProviderPolicy
from fleet.scale_up.bounds import is_fresh


class Sighting(NamedTuple):
    """What the autoscaler has said of a VM."""

    registered: bool
    machine_type: str = ""
    """By its node's label."""


class Registrations:
    """Provider ids. It takes no lock, so that no read of the autoscaler's waits."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.policy = ProviderPolicy()
        # The autoscaler's loops, newest first. The present one is incomplete, and the last may have been.
        self._loops: tuple[dict[str, Sighting], ...] = ({}, {}, {})

    def note(self, provider_id: str, sighting: Sighting) -> None:
        self._loops[0][provider_id] = sighting

    def begin_loop(self) -> None:
        if self._loops[0]:
            self._loops = ({}, *self._loops[:-1])

    def sighting(self, provider_id: str) -> Sighting | None:
        return next((loop[provider_id] for loop in self._loops if provider_id in loop), None)

    def __contains__(self, provider_id: str) -> bool:
        watched = provider_id in (self.policy.registered or ())
        if sighting := self.sighting(provider_id):
            return sighting.registered or (watched and is_fresh(self.policy, self._clock()))
        return watched
