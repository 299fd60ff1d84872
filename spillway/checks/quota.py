"""Checks the project's quotas against what the elastic pools could grow to."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from fleet.catalog import quotas
from fleet.config.migs import region_of
from fleet.model.groups import Machine
from provider.compute import Denied, GceError, Quota
from provider.gce import Gce
from spillway.checks import Finding, unless_any
from spillway.checks.project import GRANT, Reading
from spillway.terminal import some

_PROJECT = "the project"


def check(gce: Gce, readings: Sequence[Reading]) -> Iterator[Finding]:
    sizes: Counter[str] = Counter()
    regions = defaultdict(list)
    elastic = [each for each in readings if each.pool.elastic]
    for reading in elastic:
        sizes[reading.pool.name] += reading.info.target if reading.info else 0
        if reading.machine:
            regions[region_of(reading.mig.location)].append(reading)
    for region, members in sorted(regions.items()):
        try:
            yield from _shortfalls(region, gce.quotas(region), members, sizes)
        except GceError as error:
            yield Finding("warning", f"the quotas of {region} cannot be read: {error}", GRANT)
    if regions:
        try:
            yield from _shortfalls(_PROJECT, gce.project_quotas(), elastic, sizes)
        except Denied as error:
            # Nothing else needs this permission, so a role may well go without it.
            yield Finding("skipped", f"the all-region quotas cannot be read: {error}", GRANT)
        except GceError as error:
            yield Finding("warning", f"the all-region quotas cannot be read: {error}", "try again")


def _taken(machine: Machine, place: str, limits: Mapping[str, Quota]) -> dict[str, int]:
    """What one VM takes of a place's quotas. Spot VMs must use the preemptible ones that were granted."""

    def charged(metric: str) -> str:
        own = quotas.preemptible(metric) if machine.spot else ""
        granted = any(limits[each].limit > 0 for each in (own, "PREEMPTIBLE_CPUS") if each in limits)
        return own if own in limits and granted else metric

    return {
        charged(metric): amount
        for metric, amount in machine.quota.items()
        if quotas.is_global(metric) == (place == _PROJECT)
    }


def _shortfalls(
    place: str, limits: Mapping[str, Quota], readings: Sequence[Reading], sizes: Mapping[str, int]
) -> Iterator[Finding]:
    """Takes the worst case, in which a pool grows by its largest machine and in this place alone."""
    needed: dict[str, dict[str, int]] = defaultdict(dict)
    stopped: dict[str, list[str]] = defaultdict(list)
    left = {metric: max(0, limit - usage) for metric, (limit, usage) in limits.items() if limit >= 0}
    for reading in readings:
        pool, room = reading.pool.name, max(0, reading.pool.max - sizes[reading.pool.name])
        machines = filter(None, (reading.machine, *reading.lineup.alternatives))
        takings = [_taken(machine, place, limits) for machine in machines]
        for metric in {metric for each in takings for metric in each}:
            amounts = [each.get(metric, 0) for each in takings]
            needed[metric][pool] = max(max(amounts) * room, needed[metric].get(pool, 0))
            if room and min(amounts) > left.get(metric, math.inf):
                stopped[metric].append(reading.mig.id)
    findings = []
    for metric in sorted(needed.keys() & left.keys()):
        effect = f"; {some(stopped[metric])} cannot grow at all" if stopped[metric] else ""
        for words, need in _wants(needed[metric], left[metric]).items():
            message = f"{metric} in {place} has {left[metric]:.0f} left, and {words}{effect}"
            remedy = f"ask for a limit of {limits[metric].usage + need:.0f}"
            findings.append(Finding("warning", message, remedy + ("" if effect else ", or lower max")))
    if needed.keys() & limits.keys():
        yield from unless_any(findings, f"{place} has room for every pool's max")
    # Only some projects have all-region quotas, but a region's unlisted ones may still apply.
    if place != _PROJECT and (unlisted := needed.keys() - limits.keys()):
        yield Finding("skipped", f"{place} publishes no quota for {some(unlisted)}")


def _wants(by_pool: Mapping[str, int], left: float) -> dict[str, int]:
    """The pools that each want more than is left, or else all of them if they do together."""
    alone = {
        f"pool {pool} needs {need} to reach its max": need for pool, need in by_pool.items() if need > left
    }
    if alone or (together := sum(by_pool.values())) <= left:
        return alone
    return {f"pools {some(by_pool)} need {together} to all reach their max": together}
