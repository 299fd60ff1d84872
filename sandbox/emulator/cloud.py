"""The model of one project: managed instance groups whose VMs come and go as a clock advances.

Nothing runs in the background. Whatever has fallen due happens when the model is next touched, so the clock
can be real or virtual. Attributes may be set at any time; across threads, read them inside `with cloud:`.
"""

import heapq
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from fleet.config.migs import region_of
from sandbox.emulator import catalog, reservations
from sandbox.emulator.faults import Fault, Kind
from sandbox.emulator.reservations import Reservation
from sandbox.emulator.state import Call, Error, Json, Mig, Operation, Vm, Write, is_spot


class Cloud:
    def __init__(
        self,
        project: str = "acme-prod",
        clock: Callable[[], float] = time.time,
        *,
        boot_time: float = 0.0,
        delete_time: float = 0.0,
        operation_time: float = 0.0,
        retry_time: float = 5.0,
        apply_when_done: bool = False,
    ) -> None:
        self.project, self.clock = project, clock
        self.boot_time, self.delete_time, self.operation_time = boot_time, delete_time, operation_time
        self.retry_time = retry_time
        """How long a MIG waits before it tries a failed VM again."""
        self.apply_when_done = apply_when_done
        """Whether a write shows (in targetSize and listings) only when its operation ends, or at once."""
        self.migs: dict[str, Mig] = {}
        self.templates: dict[str, Json] = {}
        """Properties, by `global/instanceTemplates/NAME` or `regions/REGION/instanceTemplates/NAME`."""
        self.machine_types: dict[str, Json] = {}
        """Types beyond those whose names say what they are."""
        self.quotas: dict[tuple[str, str], int] = {}
        """Limits by region (or "global") and metric, like `("us-central1", "N2_CPUS")`. Others have none."""
        self.usage: Counter[tuple[str, str]] = Counter()
        self.reservations: dict[str, Reservation] = {}
        self.reassigns = False
        """Whether a running VM gets a place that falls free in a reservation. Google does not say."""
        self.unreachable: set[str] = set()
        """Zones whose reservations and instances are missing from the project's lists."""
        self.granted: set[str] | None = None
        """The caller's IAM permissions. None grants all."""
        self.faults: list[Fault] = []
        self.operations: dict[str, Operation] = {}
        self.unfinished: dict[str, Operation] = {}
        self.calls: list[Call] = []
        self.writes: list[Write] = []
        self.now = clock()
        self._stockouts: list[tuple[str, str, bool | None]] = []
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._serial = itertools.count(1)
        self._numbers: dict[str, Iterator[int]] = {}
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        """Lock the model and bring it up to the clock."""
        self._lock.acquire()
        self._catch_up()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._catch_up()
        finally:
            self._lock.release()

    def add_mig(
        self,
        id: str,
        template: str | Json = "e2-medium",
        size: int = 0,
        *,
        zones: Sequence[str] = (),
        regional_template: bool = False,
        autoscaler: str = "",
        **fields: Any,
    ) -> Mig:
        """Add `location/name` with `size` running VMs. `template` is a machine type, or properties."""
        location, name = id.split("/")
        with self:
            mig = self.migs[id] = Mig(location, name, "", tuple(zones or [location]), fields, boot_time=0.0)
            if mig.regional and not zones:
                mig.zones = zones_of(location)
            self.set_template(id, template, regional_template)
            self.resize(id, size)
            mig.autoscaler, mig.boot_time = autoscaler, None
            return mig

    def set_template(self, id: str, template: str | Json, regional: bool = False, canary: int = 0) -> str:
        """Give a MIG a new template, or a second one for `canary` of its VMs, and return its key.

        The VMs that it has keep theirs.
        """
        with self:
            mig = self.migs[id]
            scope = f"regions/{region_of(mig.location)}" if regional else "global"
            key = f"{scope}/instanceTemplates/{mig.name}-{next(self._serial)}"
            self.templates[key] = (
                catalog.instance_template(template) if isinstance(template, str) else template
            )
            mig.template, mig.canary = (mig.template, (key, canary)) if canary else (key, None)
            return key

    def add_reservation(self, id: str, template: str | Json, count: int, **settings: Any) -> Reservation:
        """Add `zone/name`, for VMs like `template`. Those that already run are taken into it."""
        zone, name = id.split("/")
        properties = catalog.instance_template(template) if isinstance(template, str) else template
        with self:
            self.reservations[id] = Reservation(zone, name, count, properties, **settings)
            self._fill(self.reservations[id])
            return self.reservations[id]

    def delete_reservation(self, id: str) -> None:
        """Its VMs run on, at their full price."""
        with self:
            for vm in self.reservations.pop(id).vms:
                vm.reservation = ""

    def delete_mig(self, id: str) -> None:
        with self:
            for vm in self.migs.pop(id).vms.values():
                vm.action = "DELETING"
                self._release(vm)

    def resize(self, id: str, size: int) -> None:
        """Set a MIG's size, as someone else might."""
        with self:
            self.set_target(self.migs[id], size)

    def preempt(self, vm: Vm) -> None:
        """Stop a VM. Its MIG keeps its target and tries to make it again, under the same name."""
        with self:
            if vm.id and vm.action != "DELETING":
                self._release(vm)
                vm.action = "RECREATING"
                self.after(self.retry_time, lambda: self._attempt(vm))

    def update(self, vm: Vm) -> None:
        """Recreate a VM from its MIG's present template, as a rolling update does."""
        with self:
            vm.template = self.migs[vm.mig].next_template
            self.preempt(vm)

    def stock_out(self, zone: str = "", machine: str = "", spot: bool | None = None) -> None:
        """New VMs fail in a zone (or all), for machine types with a prefix, for Spot, on-demand or both."""
        with self:
            self._stockouts.append((zone, machine, spot))

    def restock(self) -> None:
        with self:
            self._stockouts.clear()

    def fail(
        self, kind: Kind, on: str = "", where: str = "", times: int | None = 1, seconds: float = 30
    ) -> Fault:
        """Spoil the next `times` calls (None: all).

        `on` is "read", "write" or a method as `calls` names it. `where` is a location, a name or a MIG's id.
        """
        with self:
            self.faults.append(Fault(kind, on, where, times, seconds))
            return self.faults[-1]

    def outage(self, seconds: float | None = None) -> None:
        """Answer every call with 503, for so long or until `heal`. VMs go on booting and running."""
        with self:
            fault = self.fail("unavailable", times=None)
            if seconds is not None:
                self.after(seconds, lambda: setattr(fault, "times", 0))

    def heal(self) -> None:
        """End every fault made by `fail` or `outage`."""
        with self:
            self.faults.clear()

    def mig(self, id: str) -> Mig:
        with self:
            return self.migs[id]

    def vms(self) -> list[Vm]:
        with self:
            return [vm for mig in self.migs.values() for vm in mig.vms.values()]

    def machine_type(self, name: str) -> Json | None:
        return self.machine_types.get(name) or catalog.machine_type(name)

    # What follows needs the lock.

    def instance(self, zone: str, name: str) -> Vm | None:
        """The VM that exists under this name, in any MIG."""
        named = (mig.vms[name] for mig in self.migs.values() if name in mig.vms)
        return next((vm for vm in named if vm.id and vm.zone == zone), None)

    def after(self, seconds: float, happen: Callable[[], None]) -> None:
        if seconds > 0:
            heapq.heappush(self._due, (self.now + seconds, next(self._serial), happen))
        else:
            happen()

    def set_target(self, mig: Mig, size: int) -> None:
        # The oldest VMs go first, running or not: the worst that GCE may pick.
        self.delete(mig, mig.staying[: max(0, mig.target - size)])
        numbers = self._numbers.setdefault(mig.name, itertools.count(1))
        self.create(mig, [mig.vm_name(next(numbers)) for _ in range(size - mig.target)])

    def create(self, mig: Mig, names: Sequence[str]) -> None:
        population = Counter(vm.zone for vm in mig.staying)
        for name in names:
            zone = min(mig.zones, key=population.__getitem__)
            population[zone] += 1
            template = mig.next_template
            mig.vms[name] = Vm(self.project, zone, name, mig.id, template, self.templates[template])
            mig.target += 1
            self._attempt(mig.vms[name])

    def delete(self, mig: Mig, vms: Sequence[Vm]) -> None:
        def vanish() -> None:
            for vm in vms:
                self._release(vm)
                del mig.vms[vm.name]

        for vm in vms:
            vm.action, vm.status, vm.error = "DELETING", "STOPPING" if vm.id else "", None
        mig.target -= len(vms)
        self.after(self.delete_time, vanish)

    def _catch_up(self) -> None:
        now = self.clock()
        while self._due and self._due[0][0] <= now:
            self.now, _, happen = heapq.heappop(self._due)
            happen()
        self.now = now

    def _name_taken(self, vm: Vm) -> Error | None:
        if self.instance(vm.zone, vm.name):
            return Error("RESOURCE_ALREADY_EXISTS", f"The resource '{vm.name}' already exists")
        return None

    def _attempt(self, vm: Vm) -> None:
        if vm.action == "DELETING":
            return
        mig, region = self.migs[vm.mig], region_of(vm.zone)
        if vm.template not in self.templates:
            vm.template = mig.next_template
        template = self.templates[vm.template]
        for name in mig.flexible_types or [template["machineType"]]:
            vm.properties = template | {"machineType": name}
            machine = self.machine_type(name) or {"guestCpus": 0}
            spot_has_quota = self.quotas.get((region, "PREEMPTIBLE_CPUS"), 0) > 0
            needed = catalog.quota_needed(vm.properties, machine, spot_has_quota)
            error = mig.error or self._name_taken(vm) or self._over_quota(region, needed)
            held = next((each for each in self.reservations.values() if each.admits(vm)), None)
            if not (error or held):
                error = reservations.refusal(vm) or self._out_of_stock(vm.zone, vm.properties)
            if not error:
                break
        if error:
            vm.error = Error(error.code, f"Instance '{vm.name}' creation failed: {error.message}")
            self.after(max(self.retry_time, 0.01), lambda: self._attempt(vm))
            return
        life = vm.id = 10**18 + next(self._serial)
        vm.status, vm.error, vm.quota = "STAGING", None, needed
        self.usage.update({_quota(region, metric): amount for metric, amount in needed.items()})
        if held:
            held.take(vm)

        def booted() -> None:
            if vm.id == life and vm.action != "DELETING":
                vm.action, vm.status = "NONE", "RUNNING"

        self.after(self.boot_time if mig.boot_time is None else mig.boot_time, booted)

    def _release(self, vm: Vm) -> None:
        self.usage.subtract(
            {_quota(region_of(vm.zone), metric): amount for metric, amount in vm.quota.items()}
        )
        vm.id, vm.status, vm.quota = 0, "", {}
        if held := self.reservations.get(vm.reservation):
            held.vms.remove(vm)
            vm.reservation = ""
            if self.reassigns:
                self._fill(held)

    def _fill(self, reservation: Reservation) -> None:
        for vm in [vm for mig in self.migs.values() for vm in mig.vms.values()]:
            if vm.id and not vm.reservation and vm.action != "DELETING" and reservation.admits(vm):
                reservation.take(vm)

    def _over_quota(self, region: str, needed: dict[str, int]) -> Error | None:
        for metric, amount in needed.items():
            key = _quota(region, metric)
            if key in self.quotas and self.usage[key] + amount > (limit := self.quotas[key]):
                where = "globally" if key[0] == "global" else f"in region {region}"
                return Error("QUOTA_EXCEEDED", f"Quota '{metric}' exceeded.  Limit: {limit:.1f} {where}.")
        return None

    def _out_of_stock(self, zone: str, properties: Json) -> Error | None:
        for where, prefix, spot in self._stockouts:
            kind = properties["machineType"].startswith(prefix) and spot in (
                None,
                is_spot(properties),
            )
            if kind and where in ("", zone):
                return Error(
                    "ZONE_RESOURCE_POOL_EXHAUSTED",
                    f"The zone 'projects/{self.project}/zones/{zone}' does not have enough resources "
                    "available to fulfill the request.",
                )
        return None


def _quota(region: str, metric: str) -> tuple[str, str]:
    return "global" if metric.endswith("_ALL_REGIONS") else region, metric


def zones_of(region: str) -> tuple[str, ...]:
    return tuple(f"{region}-{letter}" for letter in "abc")
