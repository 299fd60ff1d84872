"""What the emulated project holds."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fleet.config.migs import region_of

Json = dict[str, Any]
_BASE_NAME = re.compile(r"([a-z][-a-z0-9]{0,57})|([a-z][-a-z0-9]{0,51})-(#{1,10})(?:\[([0-9]{1,10})\])?")


class Error(NamedTuple):
    code: str
    message: str


class HttpError(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


def not_found(resource: str) -> HttpError:
    return HttpError(404, "notFound", f"The resource '{resource}' was not found")


def scope_of(location: str) -> str:
    """`zones/us-central1-a`, or `regions/us-central1`."""
    return f"regions/{location}" if region_of(location) == location else f"zones/{location}"


def is_spot(properties: Json) -> bool:
    scheduling = properties.get("scheduling", {})
    return bool(scheduling.get("provisioningModel") == "SPOT" or scheduling.get("preemptible"))


@dataclass(eq=False)
class Vm:
    """A managed instance. It is listed from the moment it is ordered, but has no id until it exists."""

    project: str
    zone: str
    name: str
    mig: str
    template: str
    """The key in `Cloud.templates` of the template that it is made from, which may since have gone."""
    properties: Json
    """That template's properties, with the machine type that a flexible MIG picked."""
    action: str = "CREATING"
    status: str = ""
    id: int = 0
    error: Error | None = None
    quota: dict[str, int] = field(default_factory=dict)
    """What it holds of each quota."""
    reservation: str = ""
    """The id of the one that it is in."""

    @property
    def provider_id(self) -> str:
        return f"gce://{self.project}/{self.zone}/{self.name}"

    @property
    def running(self) -> bool:
        return self.status == "RUNNING"

    @property
    def machine_type(self) -> str:
        return str(self.properties["machineType"])

    @property
    def spot(self) -> bool:
        return is_spot(self.properties)


@dataclass(eq=False)
class Mig:
    location: str
    name: str
    template: str
    """The key of its template in `Cloud.templates`."""
    zones: tuple[str, ...]
    fields: Json
    """Laid over its JSON: `baseInstanceName`, `instanceFlexibilityPolicy`, `allInstancesConfig`, ..."""
    canary: tuple[str, int] | None = None
    """The template of a second version, and how many VMs are to be made from it."""
    target: int = 0
    vms: dict[str, Vm] = field(default_factory=dict)
    autoscaler: str = ""
    """The mode of its own GCE autoscaler, if it has one: ON, OFF or ONLY_SCALE_OUT."""
    boot_time: float | None = None
    error: Error | None = None
    """While set, every attempt to create one of its VMs fails with this."""

    @property
    def id(self) -> str:
        return f"{self.location}/{self.name}"

    @property
    def regional(self) -> bool:
        return region_of(self.location) == self.location

    @property
    def redistributes(self) -> bool:
        policy = self.fields.get("updatePolicy", {})
        return self.regional and policy.get("instanceRedistributionType") != "NONE"

    def vm_name(self, number: int) -> str:
        """The name of its `number`th VM, from 1. Raises ValueError if its base name is not a valid one."""
        base = self.fields.get("baseInstanceName", self.name)
        if not (match := _BASE_NAME.fullmatch(base)):
            raise ValueError(f"{base!r} is not a valid baseInstanceName")
        plain, prefix, digits, first = match.groups()
        return f"{plain}-{number:04}" if plain else f"{prefix}-{number - 1 + int(first or 1):0{len(digits)}}"

    @property
    def flexible_types(self) -> list[str]:
        """The machine types that replace its template's, best rank first."""
        selections = self.fields.get("instanceFlexibilityPolicy", {}).get("instanceSelections", {})
        ranked = sorted(selections.values(), key=lambda each: each.get("rank", 0))
        return [name for each in ranked for name in each["machineTypes"]]

    @property
    def next_template(self) -> str:
        if self.canary and sum(vm.template == self.canary[0] for vm in self.staying) < self.canary[1]:
            return self.canary[0]
        return self.template

    @property
    def running(self) -> list[Vm]:
        return [vm for vm in list(self.vms.values()) if vm.running]

    @property
    def staying(self) -> list[Vm]:
        return [vm for vm in list(self.vms.values()) if vm.action != "DELETING"]


@dataclass(eq=False)
class Operation:
    name: str
    method: str
    mig: Mig
    request_id: str
    done: bool = False
    error: Error | None = None


class Call(NamedTuple):
    """A request that reached the API. `status` is 0 when its reply was lost."""

    time: float
    method: str
    resource: str
    status: int


class Write(NamedTuple):
    """A change that a client of the API really made. Changes made directly on the model are not logged."""

    time: float
    method: str
    mig: str
    request_id: str
    created: tuple[str, ...]
    deleted: tuple[str, ...]
    target: int
