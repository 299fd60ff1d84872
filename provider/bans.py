"""One failure rules out every group that shares its cause, so that the autoscaler need not try them all.

Left alone, it cycles through failing Spot groups for good: each backoff ends before the others have failed.
So a new failure also renews the bans in force. Each ban still ends, and the cheaper group is tried again.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from fleet.config.migs import region_of
from fleet.groups import Machine
from fleet.machine_types import family_of
from provider.compute import Failure

# These match the autoscaler's own backoff, so that a ban does not end while it would still refuse the group.
FIRST, LONGEST, FORGOTTEN = 300.0, 1800.0, 3 * 3600.0

_METRIC = re.compile(r"Quota '(\w+)'")
_FOR_ANY_VM = ("INSTANCES", "IN_USE_ADDRESSES")
_UNDER_PLAIN_CPUS = ("e2", "n1", "f1", "g1")


class Source(NamedTuple):
    """Where a group's VMs come from."""

    group: str
    zone: str
    machine: Machine | None


def quota_metrics(machine: Machine, preemptible: bool = False) -> dict[str, int]:
    """What one VM takes of each regional quota. Spot uses the `preemptible` ones, if a project has any."""
    family = family_of(machine.type)
    cpus = "CPUS" if preemptible or family in _UNDER_PLAIN_CPUS else f"{family.upper()}_CPUS"
    metrics = {cpus: machine.capacity.cpu // 1000}
    if machine.gpu_type:
        model = machine.gpu_type.upper().replace("-TESLA", "").replace("-", "_")
        metrics[f"{model}_GPUS"] = machine.capacity.gpu
    prefix = "PREEMPTIBLE_" if preemptible else ""
    return {prefix + metric: amount for metric, amount in metrics.items()} | {"INSTANCES": 1}


def shares_cause(failure: Failure, failed: Source, other: Source) -> bool:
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
    if metric.endswith("_ALL_REGIONS"):
        return bool(theirs.gpu_type) or not metric.startswith("GPUS")
    if region_of(failed.zone) != region_of(other.zone):
        return False
    if metric in _FOR_ANY_VM:
        return True
    if metric.startswith("PREEMPTIBLE_"):
        return theirs.spot and metric in quota_metrics(theirs, preemptible=True)
    if metric in quota_metrics(ours):
        # Spot may have quotas of its own, unless a Spot VM has just been counted against this one.
        return metric in quota_metrics(theirs) and (ours.spot or not theirs.spot)
    alike = (ours.spot, ours.gpu_type) == (theirs.spot, theirs.gpu_type)
    return alike and family_of(ours.type) == family_of(theirs.type)


@dataclass
class _Ban:
    source: Source
    failure: Failure
    since: float
    length: float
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
                ban.until = min(max(ban.until, now + FIRST), ban.since + LONGEST)
        length = min(2 * last.length, LONGEST) if last and now - last.since < FORGOTTEN else FIRST
        self._bans[source.group] = _Ban(source, failure, now, length, now + length)

    def reason(self, source: Source, now: float) -> str:
        """Why a group must not grow just now, or nothing."""
        for ban in self._bans.values():
            if now < ban.until and shares_cause(ban.failure, ban.source, source):
                where = "" if ban.source.group == source.group else f" in {ban.source.group}"
                return f"{ban.failure.code}{where}: {ban.failure.message}"
        return ""

    def lift(self, group_id: str) -> None:
        self._bans.pop(group_id, None)
