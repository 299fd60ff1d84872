"""Reservations: zonal capacity that is billed whether or not a VM is in it."""

from collections import Counter
from dataclasses import dataclass, field

from sandbox.emulator import catalog
from sandbox.emulator.state import Error, Json, Vm, is_spot


@dataclass(eq=False)
class Reservation:
    zone: str
    name: str
    count: int
    properties: Json
    """Those of the instance template that it was made to match."""
    specific: bool = False
    """Only VMs that name it can use it."""
    status: str = "READY"
    assured: int | None = None
    """How many VMs it can hold just now, if that is not `count`."""
    elsewhere: int = 0
    """The VMs in it of other projects, with which it is shared."""
    fields: Json = field(default_factory=dict)
    """Laid over its JSON."""
    vms: list[Vm] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"{self.zone}/{self.name}"

    @property
    def in_use(self) -> int:
        return len(self.vms) + self.elsewhere

    @property
    def usable(self) -> int:
        return self.count if self.assured is None else self.assured

    def take(self, vm: Vm) -> None:
        self.vms.append(vm)
        vm.reservation = self.id

    def admits(self, vm: Vm) -> bool:
        affinity = vm.properties.get("reservationAffinity", {})
        kind = affinity.get("consumeReservationType", "ANY_RESERVATION")
        named = affinity.get("key") == catalog.RESERVATION_KEY and self.name in affinity.get("values", ())
        wanted = kind == "SPECIFIC_RESERVATION" and named if self.specific else kind == "ANY_RESERVATION"
        alike = vm.zone == self.zone and _exact(vm.properties) == _exact(self.properties)
        has_room = self.status == "READY" and self.in_use < self.usable
        return wanted and alike and has_room and not is_spot(vm.properties)


def refusal(vm: Vm) -> Error | None:
    """Why a VM that no reservation admits cannot be made."""
    affinity = vm.properties.get("reservationAffinity", {})
    if affinity.get("consumeReservationType") != "SPECIFIC_RESERVATION":
        return None
    message = (
        f"Specified reservations {affinity.get('values')} do not have available resources for the request."
    )
    return Error("ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", message)


def instance_properties(properties: Json) -> Json:
    """As a reservation shows them. It lists the GPUs that come with a type, which a template need not."""
    built_in = (catalog.machine_type(properties["machineType"]) or {}).get("accelerators", [])
    gpus = properties.get("guestAccelerators") or [
        {"acceleratorType": each["guestAcceleratorType"], "acceleratorCount": each["guestAcceleratorCount"]}
        for each in built_in
    ]
    scratch = (disk for disk in properties.get("disks", []) if disk.get("type") == "SCRATCH")
    ssds = [{"diskSizeGb": "375", "interface": disk.get("interface", "SCSI")} for disk in scratch]
    shown = {"machineType": properties["machineType"], "guestAccelerators": gpus, "localSsds": ssds}
    shown["minCpuPlatform"] = properties.get("minCpuPlatform", "").replace("Automatic", "")
    return {key: value for key, value in shown.items() if value}


def _exact(properties: Json) -> object:
    shown = instance_properties(properties)
    ssds = Counter(each["interface"] for each in shown.pop("localSsds", []))
    return shown, ssds, properties.get("resourcePolicies", [])
