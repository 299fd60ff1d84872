"""Which reservations a MIG's VMs can use. Both come as the REST API gives them.

Whatever is in doubt does not match, so that the VM keeps its full price.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from fleet.core.machine_types import parse_type
from provider.compute import name_in

Json = Mapping[str, Any]
_ANY_PLATFORM = ("", "automatic", "any cpu platform")
_NAME_KEYS = ("compute.googleapis.com/reservation-name", "googleapis.com/reservation-name")


class Hardware(NamedTuple):
    """What a VM and a reservation must agree in."""

    zone: str
    machine_type: str
    gpus: tuple[tuple[str, int], ...]
    local_ssds: tuple[str, ...]
    """The interface of each."""
    min_cpu_platform: str
    placement: frozenset[str]
    confidential: str


class Reservation(NamedTuple):
    name: str
    hardware: Hardware
    size: int
    """The VMs that are billed for."""
    usable: int
    in_use: int
    specific: bool
    """Only VMs that name it can use it."""

    @property
    def id(self) -> str:
        return f"{self.hardware.zone}/{self.name}"


class Consumer(NamedTuple):
    """The VMs of one instance template, in one zone."""

    hardware: Hardware
    names: frozenset[str] | None
    """The reservations that they name, or None if they take any."""

    def can_use(self, reservation: Reservation) -> bool:
        named = self.names is not None and reservation.name in self.names
        allowed = named if reservation.specific else self.names is None
        return allowed and self.hardware == reservation.hardware


def reservation_of(resource: Json) -> Reservation | None:
    """Nothing for one that is not for a machine type, as for TPUs."""
    sku = resource.get("specificReservation", {})
    if not (properties := sku.get("instanceProperties", {})).get("machineType"):
        return None
    hardware = _hardware(
        name_in(resource.get("zone", "")),
        properties,
        properties.get("localSsds", ()),
        resource.get("resourcePolicies", {}).values(),
        resource.get("confidentialComputeType", "").removeprefix("CONFIDENTIAL_COMPUTE_TYPE_"),
    )
    size, in_use = int(sku.get("count", 0)), int(sku.get("inUseCount", 0))
    usable = min(size, int(sku.get("assuredCount", size))) if resource.get("status") == "READY" else 0
    specific = bool(resource.get("specificReservationRequired"))
    return Reservation(resource.get("name", ""), hardware, size, usable, in_use, specific)


def consumer_of(project: str, zone: str, properties: Json) -> Consumer | None:
    """Nothing for VMs that use no reservation. `properties` are an instance template's."""
    affinity, secrecy = (
        properties.get("reservationAffinity", {}),
        properties.get("confidentialInstanceConfig", {}),
    )
    if not is_ordinary(properties):
        return None
    if must_be_reserved(properties) and affinity.get("key") in _NAME_KEYS:
        own = f"projects/{project}/reservations/"
        names: frozenset[str] | None = frozenset(v.removeprefix(own) for v in affinity.get("values", ()))
    elif affinity.get("consumeReservationType", "UNSPECIFIED") in ("ANY_RESERVATION", "UNSPECIFIED"):
        names = None
    else:
        return None
    ssds = [disk for disk in properties.get("disks", ()) if disk.get("type") == "SCRATCH"]
    confidential = secrecy.get("confidentialInstanceType") or "SEV" * secrecy.get(
        "enableConfidentialCompute", 0
    )
    policies = properties.get("resourcePolicies", ())
    return Consumer(_hardware(zone, properties, ssds, policies, confidential), names)


def is_ordinary(properties: Json) -> bool:
    """Whether a VM is billed on demand: not as Spot or flex-start, nor through a sole-tenant node."""
    scheduling = properties.get("scheduling", {})
    standard = scheduling.get("provisioningModel", "STANDARD") in ("STANDARD", "RESERVATION_BOUND")
    return standard and not (scheduling.get("preemptible") or scheduling.get("nodeAffinities"))


def must_be_reserved(properties: Json) -> bool:
    kind: str = properties.get("reservationAffinity", {}).get("consumeReservationType", "")
    return kind == "SPECIFIC_RESERVATION"


def _hardware(
    zone: str, properties: Json, ssds: Iterable[Json], policies: Iterable[str], confidential: str
) -> Hardware:
    name, attached = name_in(properties.get("machineType", "")), properties.get("guestAccelerators", ())
    counts = [
        (name_in(each.get("acceleratorType", "")), each.get("acceleratorCount", 0)) for each in attached
    ]
    gpus = sorted(each for each in counts if each[1])
    interfaces = sorted(each.get("interface") or "SCSI" for each in ssds)
    with suppress(ValueError):
        # What comes with the type may be listed or left out, on either side.
        of = parse_type(name)
        gpus = [] if of.gpus else gpus
        interfaces = [] if of.local_ssd_gib else interfaces
    platform = properties.get("minCpuPlatform", "").lower()
    return Hardware(
        zone,
        name,
        tuple(gpus),
        tuple(interfaces),
        "" if platform in _ANY_PLATFORM else platform,
        frozenset(map(name_in, policies)),
        "" if confidential.endswith("UNSPECIFIED") else confidential,
    )
