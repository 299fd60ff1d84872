"""What each headroom entry, schedule and utilisation rule is doing, and what its spare capacity costs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from fleet import marks, schedules, utilisation
from fleet.config.capacity import Schedule
from fleet.config.pools import Pool
from fleet.headroom import share_of
from fleet.plan import Reserve
from fleet.scene import Scene


class Standby(NamedTuple):
    kind: Literal["headroom", "schedule", "utilisation"]
    name: str
    """The headroom entry, or the pool that has the rule."""
    wanted: int
    """Pods for headroom, nodes for the others."""
    ready: int
    cost: float
    """Dollars an hour for elastic capacity that the rule keeps and no real pod requests."""
    reason: str


def standbys(scene: Scene, reserves: Sequence[Reserve]) -> tuple[Standby, ...]:
    return (
        *_headroom(scene, reserves),
        *(each for pool in scene.config.pools for each in _rules(scene, pool)),
    )


def _headroom(scene: Scene, reserves: Sequence[Reserve]) -> Iterator[Standby]:
    placed: dict[str, list[float]] = defaultdict(list)
    for site in scene.sites.values() if scene.config.headroom else ():
        pods = [pod for pod in site.host.movable if pod.shape.placeholder]
        shares = [share_of(site.host, pod.shape.requests) for pod in pods]
        # A node without real pods is there for its placeholders alone, so they bear its whole price.
        whole = 1.0 if site.host.demand.pods else sum(shares) or 1.0
        for pod, share in zip(pods, shares, strict=True):
            placed[pod.shape.labels[marks.PLACEHOLDER]].append(site.price * share / whole)
    for entry in scene.config.headroom:
        ours = [reserve for reserve in reserves if reserve.name == entry.name]
        reason = "; ".join(reserve.reason for reserve in ours) or "there is nothing to keep room for"
        costs = placed[entry.name]
        yield Standby(
            "headroom", entry.name, sum(each.count for each in ours), len(costs), sum(costs), reason
        )


def _rules(scene: Scene, pool: Pool) -> Iterator[Standby]:
    if not (pool.schedules or pool.utilisation):
        return
    sites = [site for site in scene.elastic if site.pool is pool and not site.leaving]
    ready = sum(site.host.node.ready for site in sites)
    unused = sorted(
        (site.price * (1 - share_of(site.host, site.host.used.minus(site.host.overhead))) for site in sites),
        reverse=True,
    )
    ruling = schedules.ruling(pool, scene.now)
    for schedule in pool.schedules:
        wanted = schedule.min if schedules.is_open(schedule, scene.now) else 0
        cost = sum(unused[: schedule.min - pool.min]) if schedule is ruling else 0.0
        yield Standby("schedule", pool.name, wanted, min(ready, wanted), cost, _timing(schedule, scene.now))
    if rule := pool.utilisation:
        size, reason = utilisation.reading(scene, pool)
        kept_free = sum(site.price for site in sites) * (1 - (rule.target or rule.above))
        cost = min(sum(unused), kept_free) if any(site.host.demand.pods for site in sites) else 0.0
        yield Standby("utilisation", pool.name, size, min(ready, size), cost, reason)


def _timing(schedule: Schedule, now: float) -> str:
    edge = datetime.fromtimestamp(schedules.next_edge([schedule], now), ZoneInfo(schedule.timezone))
    verb = "holds {} nodes until" if schedules.is_open(schedule, now) else "next orders {} nodes on"
    return f"{schedules.describe(schedule)} {verb.format(schedule.min)} {edge:%a %d %b %H:%M}"
