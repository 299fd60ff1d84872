"""Works out what reservations and commitments leave for the elastic groups.

A reservation does not say whose VMs are in it, and a commitment does not say how much of it is used. So the
project's VMs are listed too, but only where one of the two bears on an elastic MIG.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from fleet.catalog import cover
from fleet.config import Config
from fleet.config.commitments import Commitment
from fleet.config.migs import region_of
from fleet.core.machine_types import family_of, parse_type
from fleet.core.quantity import GIB
from fleet.model.groups import Machine, Prepaid
from provider.compute import Compute, Instance, Vm
from provider.lineup import Lineup
from provider.reservations import Reservation, reservation_of


class Buyer(NamedTuple):
    """An elastic MIG."""

    id: str
    lineup: Lineup
    members: Mapping[str, Machine]
    """By provider id."""

    @classmethod
    def of(cls, config: Config, mig_id: str, lineup: Lineup, vms: Iterable[Vm]) -> "Buyer":
        usual = lineup.next
        assert usual, "its template has been read"
        known = {vm.provider_id(config.project): vm.origin and lineup.by_origin.get(vm.origin) for vm in vms}
        return cls(mig_id, lineup, {member: machine or usual for member, machine in known.items()})

    @property
    def machines(self) -> list[Machine]:
        return [each for each in (self.lineup.next, *self.lineup.by_origin.values()) if each]

    def can_use(self, reservation: Reservation) -> bool:
        return bool(self.lineup.consumer and self.lineup.consumer.can_use(reservation))

    def may_be_in(self, reservation: Reservation) -> bool:
        """Whether any of its VMs may, such as those of an earlier template."""
        zone, machine_type = reservation.hardware[:2]
        alike = (k for k, each in self.members.items() if each.type == machine_type and not each.spot)
        return self.can_use(reservation) or any(f"/{zone}/" in member for member in alike)


class Reading(NamedTuple):
    at: float = -math.inf
    reservations: Sequence[Reservation] = ()
    instances: Mapping[str, Instance] = {}
    """Those that are billed on demand, by provider id. None are read if nothing bears on an elastic MIG."""
    bears: bool = False


def read(gce: Compute, config: Config, buyers: Sequence[Buyer], now: float) -> Reading:
    """Blocks, and raises GceError."""
    reservations = sorted(filter(None, map(reservation_of, gce.reservations())), key=lambda each: each.id)
    committed = drawn_on(buyers) & stated(config, now).keys()
    if not (committed or any(buyer.may_be_in(each) for each in reservations for buyer in buyers)):
        return Reading(now, reservations)
    instances = {each.provider_id(config.project): each for each in gce.instances() if each.on_demand}
    return Reading(now, reservations, instances, True)


def is_in_force(commitment: Commitment, now: float) -> bool:
    return commitment.ends is None or datetime.fromtimestamp(now, UTC).date() < commitment.ends


def stated(config: Config, now: float) -> dict[str, float]:
    """The commitments in force, by `Draw.key`."""
    amounts: dict[str, float] = {}
    for each in config.commitments:
        if is_in_force(each, now):
            cores, memory = cover.keys(each.region, each.family)
            amounts[cores] = amounts.get(cores, 0.0) + each.cores
            amounts[memory] = amounts.get(memory, 0.0) + each.memory / GIB
    return amounts


def unused(reading: Reading) -> dict[str, int]:
    """By reservation. The VMs were listed later, so they may show more use than it does."""
    used = Counter(each.reservation for each in reading.instances.values())
    return {each.id: max(0, each.usable - max(each.in_use, used[each.id])) for each in reading.reservations}


def share_out(
    reading: Reading, config: Config, buyers: Sequence[Buyer], doubted: Iterable[str] = ()
) -> dict[str, Prepaid]:
    """By MIG, for those that something prepaid bears on."""
    if not reading.bears:
        return {}
    places, left = unused(reading) | dict.fromkeys(doubted, 0), _committed(reading, config, buyers)
    found = []
    for buyer in buyers:
        vms = {member: vm for member in buyer.members if (vm := reading.instances.get(member))}
        reserved = frozenset(member for member, vm in vms.items() if vm.reservation in places)
        unreserved = frozenset(member for member, vm in vms.items() if vm.running) - reserved
        usable = [each for each in reading.reservations if buyer.can_use(each)]
        # A place may yet go to a VM that already runs, and then replacing that VM would have saved nothing.
        types = Counter(vms[member].machine_type for member in unreserved)
        for each in usable:
            taken = min(places[each.id], types[each.hardware.machine_type])
            places[each.id] -= taken
            types[each.hardware.machine_type] -= taken
        committed = {key: left[key] for key in sorted(drawn_on([buyer])) if key in left}
        if reserved or usable or committed:
            found.append((buyer.id, reserved, unreserved, [each.id for each in usable], committed))
    return {
        id_: Prepaid(reserved, unreserved, {name: places[name] for name in usable}, committed)
        for id_, reserved, unreserved, usable, committed in found
    }


def missed(last: Reading, reading: Reading, buyers: Sequence[Buyer]) -> set[str]:
    """The reservations that had room, and that none of the new VMs which seemed to match them went into."""
    had_room, found = unused(last) if last.bears else {}, set()
    new = {
        k: vm
        for k, vm in reading.instances.items()
        if not (k in last.instances and last.instances[k].running)
    }
    entered = {vm.reservation for vm in new.values()}
    for buyer in buyers:
        types = {
            vm.machine_type for k in buyer.members if (vm := new.get(k)) and vm.running and not vm.reservation
        }
        matching = (r for r in last.reservations if r.hardware.machine_type in types and buyer.can_use(r))
        found |= {each.id for each in matching if had_room.get(each.id) and each.id not in entered}
    return found


def drawn_on(buyers: Iterable[Buyer]) -> set[str]:
    return {draw.key for buyer in buyers for machine in buyer.machines for draw in machine.cover.committable}


def _committed(reading: Reading, config: Config, buyers: Sequence[Buyer]) -> dict[str, float]:
    """What is left of each commitment after every reservation, and every VM that is not an elastic one."""
    left, known = stated(config, reading.at), {each.id for each in reading.reservations}
    counted = {key for buyer in buyers for key, each in buyer.members.items() if each.cover.committable}
    others = (
        vm for key, vm in reading.instances.items() if key not in counted and vm.reservation not in known
    )
    users = Counter((vm.zone, vm.machine_type) for vm in others)
    for each in reading.reservations:
        users[each.hardware.zone, each.hardware.machine_type] += each.size
    for (zone, name), count in users.items():
        try:
            amounts = cover.usage(region_of(zone), parse_type(name))
        except ValueError:  # Of unknown size, so it may use all.
            amounts = dict.fromkeys(cover.keys(region_of(zone), family_of(name)), math.inf)
        for key in amounts.keys() & left.keys() if count else ():
            left[key] = max(0.0, left[key] - count * amounts[key])
    return left
