"""Node groups as decisions see them. A group is one MIG, or one fixed pool chosen by selector."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet.core.constraints import Taint
from fleet.core.resources import Extended, Resources


class Source(NamedTuple):
    name: str
    date: str = ""
    """ISO 8601. The configuration has none."""


@dataclass(frozen=True)
class Machine:
    """What one more node of a group would be."""

    type: str
    capacity: Resources
    allocatable: Resources
    price: float
    """Dollars an hour, with GPUs and disks."""
    spot: bool = False
    estimated: tuple[str, ...] = ()
    """What the price table did not know, as the configuration keys that would state it."""
    gpu_type: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    extended: Extended = ()
    quota: Mapping[str, int] = field(default_factory=dict)
    """What it takes of each of Compute Engine's standard quotas."""
    price_sources: frozenset[Source] = frozenset()
    unneeded_time: float = 0.0
    """How long its template asks the autoscaler to keep an unneeded node, if it does."""
    drain_threshold: float = 0.5
    """The utilisation below which the stock autoscaler would drain it."""


@dataclass(frozen=True)
class Group:
    id: str
    pool: str
    elastic: bool
    zone: str = ""
    machine: Machine | None = None
    target: int = 0
    members: frozenset[str] = frozenset()
    """Provider ids of its VMs, from the moment they are ordered until they are gone."""
    leaving: frozenset[str] = frozenset()
    """The members that are being deleted, and no longer count towards the target."""
    ban: str = ""
    """Why it must not grow just now: a stockout or quota error, its own or one whose cause it shares."""
    problem: str = ""
    """Why it cannot be driven at all just now: refused as unsafe, missing, or not read lately."""
    machines: Mapping[str, Machine] = field(default_factory=dict)
    """The members that are not what the next node is sure to be, by provider id."""
    alternatives: tuple[Machine, ...] = ()
    """What else the next node may turn out to be: a canary, or another of a flexible MIG's types."""
    template: str = ""
    """The name of the instance template that its next VM is made from."""
    stale: frozenset[str] = frozenset()
    """The members that were made from a template which the MIG no longer uses."""
    held_up: int = 0
    """VMs whose order Compute Engine has yet to take, after a try that failed."""

    def machine_of(self, provider_id: str) -> Machine | None:
        return self.machines.get(provider_id, self.machine)

    @property
    def own_machines(self) -> list[Machine]:
        """Those of `machines` that count towards the target."""
        return [machine for member, machine in self.machines.items() if member not in self.leaving]

    @property
    def riskiest(self) -> Machine | None:
        """What its next VM may be: a Spot one, if it may be that."""
        return next((each for each in (self.machine, *self.alternatives) if each and each.spot), self.machine)

    @property
    def spot(self) -> bool:
        return bool((machine := self.riskiest) and machine.spot)

    @property
    def can_grow(self) -> bool:
        return self.elastic and self.machine is not None and not self.ban and not self.problem
