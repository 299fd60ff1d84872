"""One failure rules out every group that shares its cause, so that the autoscaler need not try them all.

Left alone, it cycles through failing Spot groups for good: each backoff ends before the others have failed.
So a new failure also renews the bans in force. Each ban still ends, and the cheaper group is tried again.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from fleet.catalog import quotas
from fleet.config.migs import region_of
from fleet.core.backoff import Backoff
from fleet.core.machine_types import family_of
from fleet.model.groups import Machine
from provider.compute import Failure

# These match the autoscaler's own backoff, so that a ban does not end while it would still refuse the group.
BACKOFF, FORGOTTEN = Backoff(300.0, 1800.0), 3 * 3600.0

_METRIC = re.compile(r"Quota '(\w+)'")
_HYPERDISK_SPEED = re.compile(r"^(HD[A-Z]+_TOTAL)_(?:IOPS|THROUGHPUT)$")


class Source(NamedTuple):
    """Where a group's VMs come from."""

    group: str
    zone: str
    machine: Machine | None
    alternatives: tuple[Machine, ...] = ()
    """What Compute Engine may make in that machine's place."""


def shares_cause(failure: Failure, failed: Source, other: Source) -> bool:
    if other.alternatives:
        each = (Source(other.group, other.zone, machine) for machine in (other.machine, *other.alternatives))
        return all(shares_cause(failure, failed, one) for one in each)
    ours, theirs = failed.machine, other.machine
    if failed.group == other.group or ours is None or theirs is None:
        return failed.group == other.group
    if failure.stockout:
        same = (failed.zone, ours.type, ours.gpu_type) == (other.zone, theirs.type, theirs.gpu_type)
        # Spot VMs are made of what on-demand ones leave over.
        return same and (theirs.spot or not ours.spot)
    if not failure.quota:
        return False
    metric = match[1] if (match := _METRIC.search(failure.message)) else ""
    if " in zone " in failure.message:
        near = failed.zone == other.zone
    else:
        near = quotas.is_global(metric) or region_of(failed.zone) == region_of(other.zone)
    return near and _shares_quota(metric, ours, theirs)


def _shares_quota(metric: str, ours: Machine, theirs: Machine) -> bool:
    """Whether their VMs count against a quota that has just refused one of ours."""
    if metric.startswith("PREEMPTIBLE_"):
        return theirs.spot and metric in map(quotas.preemptible, theirs.quota)
    # Spot may have quotas of its own, unless a Spot VM has just been counted against this one.
    same_terms = ours.spot or not theirs.spot
    same_family = family_of(ours.type) == family_of(theirs.type)
    match metric:
        case "CPUS_PER_VM_FAMILY":
            return same_terms and same_family
        case "LOCAL_SSD_TOTAL_GB_PER_VM_FAMILY":
            return same_terms and same_family and quotas.LOCAL_SSD_METRIC in theirs.quota
        case "GPUS_PER_GPU_FAMILY":
            return same_terms and any(key.endswith("_GPUS") and key in ours.quota for key in theirs.quota)
    metric = "INSTANCES" if metric.startswith("INSTANCES_") else _HYPERDISK_SPEED.sub(r"\1_GB", metric)
    if metric in theirs.quota:
        return same_terms or not quotas.preemptible(metric)
    # A quota that we did not expect of our own VM is known to be shared only by VMs made of the same things.
    alike = same_family and ours.spot == theirs.spot and ours.quota.keys() == theirs.quota.keys()
    return alike and metric not in ours.quota


@dataclass
class _Ban:
    source: Source
    failure: Failure
    since: float
    times: int
    until: float


class Bans:
    def __init__(self) -> None:
        self._bans: dict[str, _Ban] = {}

    def impose(self, source: Source, failure: Failure, now: float) -> None:
        last = self._bans.get(source.group)
        if last and now < last.until and last.failure.code == failure.code:
            return
        for ban in self._bans.values():
            if now < ban.until:
                ban.until = min(max(ban.until, now + BACKOFF.first), ban.since + BACKOFF.longest)
        times = last.times + 1 if last and now - last.since < FORGOTTEN else 1
        self._bans[source.group] = _Ban(source, failure, now, times, now + BACKOFF.after(times))

    def reason(self, source: Source, now: float) -> str:
        """Why a group must not grow just now, or nothing."""
        for ban in self._bans.values():
            if now < ban.until and shares_cause(ban.failure, ban.source, source):
                where = "" if ban.source.group == source.group else f" in {ban.source.group}"
                return f"{ban.failure.code}{where}: {ban.failure.message}"
        return ""

    def lift(self, group_id: str) -> None:
        self._bans.pop(group_id, None)
