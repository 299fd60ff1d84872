"""Compute Engine as the provider sees it: plain values, and errors typed by the caller's next move."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from fleet.config.migs import Mig

Json = dict[str, Any]
MAX_BATCH = 1000
"""The most VMs that one write may name."""


def name_in(url: str) -> str:
    return url.rpartition("/")[2]


class GceError(Exception):
    kind = "error"
    """A short, stable word, fit for a metric label."""


class Transient(GceError):
    """Try again. A write that ends this way may or may not have been applied."""

    kind = "transient"


class RateLimited(Transient):
    """Try again later. Nothing was applied."""

    kind = "rate_limited"


class NotFound(GceError):
    kind = "not_found"


class Denied(GceError):
    """Credentials or a permission are missing."""

    kind = "denied"


class Rejected(GceError):
    """The request itself is not acceptable."""

    kind = "rejected"


class Failure(NamedTuple):
    """Why a VM could not be made, or an operation failed."""

    code: str
    message: str

    @property
    def stockout(self) -> bool:
        return "RESOURCE_POOL_EXHAUSTED" in self.code or self.code == "INSUFFICIENT_CAPACITY"

    @property
    def quota(self) -> bool:
        return "QUOTA" in self.code


class Origin(NamedTuple):
    """What a VM is made from."""

    template: str
    """The URL of its instance template."""
    machine_type: str = ""
    """The type that a flexible MIG picked, in place of the template's."""

    def is_from(self, template: str) -> bool:
        # A URL may name the project by its id or by its number.
        return self.template.split("/")[-3:] == template.split("/")[-3:]


class Vm(NamedTuple):
    """A MIG's member, which is listed from the moment it is ordered."""

    name: str
    zone: str
    action: str = "CREATING"
    status: str = ""
    """Empty until the VM exists."""
    failure: Failure | None = None
    parked: bool = False
    """It is kept stopped or suspended, outside the MIG's target size."""
    origin: Origin | None = None
    """None until the VM has existed."""

    @property
    def creating(self) -> bool:
        return self.action in ("CREATING", "RECREATING", "CREATING_WITHOUT_RETRIES")

    @property
    def recreating(self) -> bool:
        return self.action == "RECREATING"

    @property
    def leaving(self) -> bool:
        return self.action in ("DELETING", "ABANDONING")

    @property
    def counts(self) -> bool:
        """Whether it is part of the target size."""
        return not self.leaving and not self.parked

    @property
    def running(self) -> bool:
        return self.status == "RUNNING" and self.counts

    @property
    def unborn(self) -> bool:
        """It has never existed, unlike a VM that is being made again after preemption."""
        return self.creating and not self.recreating and self.status in ("", "PENDING")

    def is_stale(self, templates: Sequence[str]) -> bool:
        """Whether it stays, and is known to be made from none of these instance templates."""
        return bool(
            self.origin and templates and self.counts and not any(map(self.origin.is_from, templates))
        )

    def provider_id(self, project: str) -> str:
        return f"gce://{project}/{self.zone}/{self.name}"


class Tally(NamedTuple):
    """A MIG in numbers. When its summary and its listing tally alike, the listing is taken as current."""

    target: int
    actions: frozenset[tuple[str, int]]

    @classmethod
    def of(cls, vms: Iterable[Vm]) -> "Tally":
        listed = list(vms)
        actions = Counter(vm.action for vm in listed if vm.action != "NONE")
        return cls(sum(vm.counts for vm in listed), frozenset(actions.items()))


class MigInfo(NamedTuple):
    """A MIG's summary."""

    mig: Mig
    zones: tuple[str, ...]
    base_name: str
    """What its VMs' names begin with: `worker` for a `baseInstanceName` of `worker-###[5]`."""
    tally: Tally
    autoscaler: str
    """The URL of its own GCE autoscaler, if it has one."""
    settings: Json
    """Its REST form, less the numbers that change as VMs come and go."""

    @property
    def target(self) -> int:
        return self.tally.target


class Operation(NamedTuple):
    name: str
    done: bool
    failure: Failure | None = None
    target: str = ""
    """The URL of what it changes."""


class Instance(NamedTuple):
    """Any VM of the project, in a MIG or not."""

    name: str
    zone: str
    machine_type: str
    on_demand: bool
    """Its vCPUs and memory are being billed, and not as Spot."""
    running: bool
    reservation: str
    """The zone and name of the one that it is in, if that is this project's."""

    def provider_id(self, project: str) -> str:
        return Vm(self.name, self.zone).provider_id(project)


class Quota(NamedTuple):
    limit: float
    usage: float


class Compute(Protocol):
    """Each call blocks, is tried once, and raises nothing but a `GceError`."""

    def migs(self, location: str = "") -> list[MigInfo]:
        """The MIGs of one zone or region, or of the whole project. An unreachable location is left out."""

    def mig(self, mig: Mig) -> MigInfo: ...

    def vms(self, mig: Mig) -> list[Vm]: ...

    def create(self, mig: Mig, vms: Sequence[Vm], request_id: str) -> Operation:
        """Add named VMs. A repeat under the same `request_id` changes nothing."""

    def delete(self, mig: Mig, vms: Sequence[Vm], request_id: str) -> Operation:
        """Delete named VMs, skipping any that are not members."""

    def operation(self, mig: Mig, name: str) -> Operation: ...

    def unfinished_operations(self, location: str) -> list[Operation]: ...

    def template(self, url: str) -> Json: ...

    def instance(self, vm: Vm) -> Json: ...

    def machine_type(self, zone: str, name: str) -> Json: ...

    def reservations(self) -> list[Json]:
        """All of the project's, or an error: with a zone left out, a commitment would seem less used."""

    def instances(self) -> list[Instance]:
        """All of the project's, or an error."""
