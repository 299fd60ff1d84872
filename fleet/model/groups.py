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


class Draw(NamedTuple):
    """What a VM takes of one resource of a commitment."""

    key: str
    """The region, the family and the resource, such as `n2 vCPUs in us-central1`."""
    amount: float
    share: float
    """Of the VM's price."""


class Cover(NamedTuple):
    """The parts of a VM's price that could be paid for in advance. A Spot VM has none."""

    reservable: float = 0.0
    """The share that a reservation would pay."""
    committable: tuple[Draw, ...] = ()


class Prepaid(NamedTuple):
    """What Compute Engine last showed of the reservations and commitments that bear on a group."""

    reserved: frozenset[str] = frozenset()
    """The members that were in a reservation."""
    unreserved: frozenset[str] = frozenset()
    """Those that were running in none. The rest are taken to get what is unused."""
    unused: Mapping[str, int] = {}
    """Room for VMs in each reservation that its next VM could use. Other groups may share them."""
    committed: Mapping[str, float] = {}
    """By `Draw.key`, what all else in the project leaves for the elastic groups' VMs, present and new."""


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
    disks: tuple[tuple[str, int], ...] = ()
    """The type and GiB of each disk that is made with it, the boot disk first."""
    cover: Cover = field(default=Cover())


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
    prepaid: Prepaid | None = None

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
