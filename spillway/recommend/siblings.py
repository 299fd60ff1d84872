"""The pools that could be added. Each is like one of today's in all but its machine type."""

import bisect
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from fleet.catalog import on_sale
from fleet.catalog.machines import DEFAULT_REGION, resizer, vm_of
from fleet.catalog.price_table import LOCAL_SSD
from fleet.config import Config
from fleet.config.migs import Mig, region_of
from fleet.config.pools import Pool
from fleet.core.constraints import ARCH_LABEL, OS_LABEL, TYPE_LABEL
from fleet.core.machine_types import MachineType, arch_of
from fleet.core.resources import Resources
from fleet.model import volumes
from fleet.model.groups import Group, Machine
from spillway import draft
from spillway.assess.at_rest import changed
from spillway.recommend.today import Supply, own_labels

GKE_POOL, KOPS_POOL = "cloud.google.com/gke-nodepool", "kops.k8s.io/instancegroup"
MEMORY_MARGIN = 0.01
"""A new node's allocatable memory is a prediction, good to about this share. No load counts on that part."""
MEMORY_STEPS = 10
"""The sizes of memory that are tried for each count of vCPUs, before the best are trimmed to their loads."""
LEAST_MIB, LEAST_MIB_A_CPU = 2048, 1024
"""For a custom type, however little its pods request: they may use more."""
MOST_NODES_A_MIG = 1000
UNSTATED_MAX = 5000
"""Pools that are worked out from nodes have a max of at least this."""
NOT_INHERITED = {"min": 0, "schedules": (), "utilisation": None}
"""Each would buy nodes that no pod has asked for."""


class Line:
    """The machines of one family, made as one of today's elastic pools makes its own."""

    def __init__(self, like: Supply, family: str, config: Config, budget: float) -> None:
        """`budget` is the most that a new pool may cost an hour."""
        self.like, self.family, self.budget, self._prices = like, family, budget, config.prices
        self.key = f"{like.groups[0].id} {family}"
        self.vm = vm_of(like.machine, like.groups[0].zone)
        self._custom_sizes = {
            cpus: sizes[bisect.bisect_left(sizes, max(LEAST_MIB, LEAST_MIB_A_CPU * cpus)) :]
            for cpus, sizes in on_sale.custom_sizes(family).items()
        }
        self._resized = resizer(like.machine, self.vm.zone, config.prices)

    @cached_property
    def options(self) -> list["Option"]:
        types = on_sale.predefined(self.family)
        for cpus, sizes in self._custom_sizes.items():
            ratio = (sizes[-1] / sizes[0]) ** (1 / (MEMORY_STEPS - 1))
            places = {bisect.bisect_left(sizes, int(sizes[0] * ratio**n)) for n in range(MEMORY_STEPS)}
            types += [on_sale.custom(self.family, cpus, sizes[place]) for place in sorted(places)]
        options = (self.option(of) for of in types if on_sale.takes_gpus(of, self.vm.gpu_type, self.vm.gpus))
        return [each for each in options if not each.machine.estimated and each.machine.price <= self.budget]

    def option(self, of: MachineType) -> "Option":
        return Option(self, of, self._resized(of))

    def trimmed(self, option: "Option", memory: float) -> "Option":
        """The custom type of as many vCPUs with the least memory that has this much room, if there is one."""

        def sized(mib: int) -> Option:
            return self.option(on_sale.custom(self.family, option.type.cpus, mib))

        sizes = self._custom_sizes.get(option.type.cpus, range(0))
        place = bisect.bisect_left(sizes, memory, key=lambda mib: sized(mib).room.memory)
        found = [sized(mib) for mib in sizes[place : place + 1]]
        return min([option, *found], key=lambda each: each.machine.price)

    def groups(self, of: MachineType, name: str) -> tuple[Group, ...]:
        found = []
        for group in self.like.groups:
            assert group.machine is not None
            machine = resizer(group.machine, group.zone, self._prices)(of)
            labels = {
                key: name if key in (GKE_POOL, KOPS_POOL) else value for key, value in machine.labels.items()
            }
            machine = replace(machine, labels=labels)
            found.append(Group(Mig(group.zone, name).id, name, True, group.zone, machine))
        return tuple(found)


class Option(NamedTuple):
    line: Line
    type: MachineType
    machine: Machine

    @property
    def room(self) -> Resources:
        room = self.machine.allocatable.minus(self.line.like.overhead)
        return room._replace(memory=room.memory - int(MEMORY_MARGIN * self.machine.allocatable.memory))

    def as_pool(self, others: Sequence[Pool]) -> Supply:
        """Under a name that none of the other pools or their MIGs has."""
        like, taken = self.line.like, {n for p in others for n in (p.name, *(mig.name for mig in p.migs))}
        stem = "n1-" * self.type.name.startswith("custom") + self.type.name + "-spot" * self.machine.spot
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in taken)
        most = min(math.floor(self.line.budget / self.machine.price), MOST_NODES_A_MIG * len(like.groups))
        migs = tuple(Mig(group.zone, name) for group in like.groups)
        pool = changed(like.pool, name=name, migs=migs, max=max(1, most), **NOT_INHERITED)
        return Supply(pool, self.line.groups(self.type, name), like.overhead)


def lines(config: Config, supplies: Sequence[Supply], families: Collection[str] = ()) -> list[Line]:
    """For each kind of elastic pool, the families that its pools have, and those of `families` that suit."""
    kinds: dict[object, list[Supply]] = {}
    for supply in supplies:
        if supply.pool.elastic and not obstacle(supply):
            kinds.setdefault(kind_of(supply), []).append(supply)
    found = []
    for alike in kinds.values():
        alike.sort(key=lambda each: (-each.pool.priority, -each.pool.max * each.machine.price))
        budget = max(each.pool.max * each.machine.price for each in alike)
        models = {_family(each): each for each in reversed(alike)}
        models = {family: alike[0] for family in families if _suits(family, alike[0])} | models
        found += [Line(like, family, config, budget) for family, like in sorted(models.items())]
    return [line for line in found if line.options]


def bounded(most: int, like: Pool, peak: int, price: float) -> int:
    """Where the user has stated no max, the one that `init` would give a pool of the peak size."""
    return draft.room_to_grow(peak, price) if like.max >= UNSTATED_MAX else most


def kind_of(supply: Supply) -> object:
    """What a new pool keeps, whatever its size."""
    machine = supply.machine
    marks = frozenset(own_labels(machine).items()), frozenset(machine.taints)
    return platform(machine), *marks, machine.spot, machine.gpu_type, *_disk_types(machine), *supply.zones


def platform(machine: Machine) -> tuple[str, str]:
    return machine.labels.get(ARCH_LABEL, "amd64"), machine.labels.get(OS_LABEL, "linux")


def obstacle(supply: Supply) -> str:
    """Why no pool can be modelled on this one, or nothing."""
    if LOCAL_SSD in _disk_types(supply.machine):
        return "it has local SSDs, whose number depends on the machine type"
    if any(zone and zone == region_of(zone) for zone in supply.zones):
        return "the zone of its regional MIG is not known"
    try:
        family = _family(supply)
    except ValueError:
        return "the size of its machine type is not known"
    return "" if on_sale.is_sold(family, region(supply)) else f"the catalogue has no {family} in its region"


def _suits(family: str, like: Supply) -> bool:
    labels = {TYPE_LABEL: on_sale.predefined(family)[0].name}
    return (
        on_sale.is_sold(family, region(like))
        and arch_of(family) == platform(like.machine)[0]
        and all(volumes.attaches(disk, labels, like.machine.labels) for disk in _disk_types(like.machine))
    )


def _family(supply: Supply) -> str:
    return vm_of(supply.machine, "").type.family


def region(supply: Supply) -> str:
    return region_of(supply.groups[0].zone) or DEFAULT_REGION


def _disk_types(machine: Machine) -> Iterator[str]:
    return (kind for kind, _ in machine.disks)
