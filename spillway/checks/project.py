"""Checks of the Compute Engine project: access, and the MIGs' settings."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from fleet.config import Config
from fleet.config.migs import Mig
from fleet.config.pools import Pool
from fleet.model.groups import Group, Machine
from fleet.model.limits import Allowance
from provider.catalogue import Catalogue
from provider.compute import Denied, GceError, MigInfo, NotFound, Vm
from provider.gce import Gce
from provider.lineup import Lineup, LineupReader
from provider.refusals import refusal
from provider.templates import template_urls
from spillway import connect
from spillway.checks import Finding, unless_any
from spillway.terminal import counted, some

GRANT = "grant Spillway's IAM role to the account in use"
_UNSETTLING = (
    (
        "updatePolicy",
        "type",
        "PROACTIVE",
        "replaces VMs by itself, with no drain, when its template changes",
        "OPPORTUNISTIC",
    ),
    (
        "standbyPolicy",
        "mode",
        "SCALE_OUT_POOL",
        "grows by waking parked VMs, which Spillway does not expect",
        "MANUAL",
    ),
    ("targetSizePolicy", "mode", "BULK", "makes all of a batch of VMs or none", "INDIVIDUAL"),
)


@dataclass
class Reading:
    """As much as could be read of one MIG."""

    pool: Pool
    mig: Mig
    info: MigInfo | None = None
    vms: Sequence[Vm] = ()
    lineup: Lineup = field(default_factory=Lineup)
    faults: list[Finding] = field(default_factory=list)

    @property
    def machine(self) -> Machine | None:
        return self.lineup.next

    @property
    def stale(self) -> list[str]:
        """The names of its VMs that are not on its current template."""
        current = template_urls(self.info.settings) if self.info else []
        return [vm.name for vm in self.vms if vm.is_stale(current)]


def read(gce: Gce, config: Config) -> list[Reading]:
    """Raises GceError if the project cannot be listed at all."""
    listed = {info.mig.id: info for info in gce.migs()}
    catalogue = Catalogue(gce)

    def fill(reading: Reading) -> Reading:
        mig = reading.mig
        try:
            reading.info = listed.get(mig.id) or gce.mig(mig)
            reading.vms = gce.vms(mig)
            reader = LineupReader(catalogue, gce, config, reading.pool, reading.info)
            reading.lineup = reader.read({}, {}, Lineup())
        except (GceError, ValueError) as error:
            reading.faults.append(_unread(reading, error, listed))
        return reading

    with ThreadPoolExecutor(connect.PARALLEL_READS) as workers:
        return list(workers.map(fill, (Reading(pool, mig) for pool in config.pools for mig in pool.migs)))


def _unread(reading: Reading, error: Exception, listed: Mapping[str, MigInfo]) -> Finding:
    mig = reading.mig
    if reading.info is None and isinstance(error, NotFound):
        elsewhere = [info.mig.id for info in listed.values() if info.mig.name == mig.name]
        remedy = (
            f"did you mean {some(elsewhere)}?" if elsewhere else f"correct it in pool {reading.pool.name}"
        )
        return Finding("error", f"{mig.id} does not exist", remedy)
    remedy = GRANT if isinstance(error, Denied) else "check its instance template, or try again"
    return Finding("error", f"{mig.id} cannot be read: {error}", remedy)


def access(gce: Gce, config: Config, readings: Sequence[Reading]) -> Iterator[Finding]:
    how = "in the emulator" if config.gce.endpoint else "with these credentials"
    yield Finding("ok", f"project {config.project} can be read {how}")
    for mig in [each.mig for each in readings if each.pool.elastic and each.info][:1]:
        try:
            gce.mig(mig)
            gce.unfinished_operations(mig.location)
        except GceError as error:
            yield Finding("error", f"writes cannot be followed: {error}", GRANT)
        yield Finding("skipped", "only a write would prove compute.instanceGroupManagers.update")


def groups_of(config: Config, readings: Sequence[Reading]) -> list[Group]:
    return [
        Group(
            each.mig.id,
            each.pool.name,
            each.pool.elastic,
            each.info.zones[0] if len(each.info.zones) == 1 else "",
            each.machine,
            each.info.target,
            frozenset(vm.provider_id(config.project) for vm in each.vms),
        )
        for each in readings
        if each.info
    ]


def stale(readings: Sequence[Reading]) -> Iterator[Finding]:
    for reading in readings:
        if names := reading.stale:
            count = counted(len(names), "VM")
            message = f"{reading.mig.id} has {count} not on its current template ({some(names)})"
            if reading.pool.roll:
                yield Finding("note", message, "`spillway status` shows how the roll is going")
            elif reading.pool.elastic:
                yield Finding("warning", message, "set the pool's `roll: true`, or use `spillway replace`")
            else:
                yield Finding(
                    "warning", message, "roll it with your own tool, as Spillway replaces no fixed node"
                )


def migs(config: Config, readings: Sequence[Reading]) -> Iterator[Finding]:
    findings = [finding for reading in readings for finding in (*reading.faults, *_settings(reading))]
    groups = groups_of(config, readings)
    allowance = Allowance(config, groups)
    for pool in config.pools:
        size = allowance.sizes[pool.name]
        rooms = [allowance.hard_room(group) for group in groups if group.pool == pool.name]
        if pool.elastic and size >= pool.max:
            where = f"{'above' if size > pool.max else 'at'} its max of {pool.max}"
            message = f"pool {pool.name} has {counted(size, 'VM')}, {where}, so it cannot grow"
            findings.append(Finding("warning", message, "raise max"))
        elif pool.elastic and rooms and not max(rooms)[0]:
            findings.append(
                Finding("warning", f"pool {pool.name} cannot grow: {rooms[0][1]}", "raise that limit")
            )
        if pool.elastic and size < pool.min:
            message = (
                f"pool {pool.name} has {size} VMs, so {pool.min - size} will be bought at once for its min"
            )
            findings.append(Finding("warning", message, "lower min if that is not meant"))
    return unless_any(findings, f"{counted(len(readings), 'MIG')} can be used as configured")


def _settings(reading: Reading) -> Iterator[Finding]:
    info, name, machine = reading.info, reading.mig.id, reading.machine
    if info is None:
        return
    if why := refusal(info, reading.pool.elastic):
        problem, _, remedy = why.partition("; ")
        yield Finding("error", f"{name} will be left alone: {problem}", remedy)
    if failure := next((vm.failure for vm in reading.vms if vm.failure), None):
        remedy = "add a pool of another zone or type" if failure.stockout else "remove that cause"
        yield Finding("warning", f"{name} cannot make a VM: {failure.message}", remedy)
    if not reading.pool.elastic:
        return
    for section, key, value, effect, better in _UNSETTLING:
        if info.settings.get(section, {}).get(key) == value:
            yield Finding("warning", f"{name} {effect}", f"set its {section}.{key} to {better}")
    if machine and machine.estimated:
        remedy = f"set {' and '.join(machine.estimated)}, or the pool's price"
        yield Finding("warning", f"the price of {machine.type} in {name} is an estimate", remedy)
