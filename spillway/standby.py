"""What each headroom entry, schedule and utilisation rule is doing, and what its spare capacity costs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from fleet.capacity import schedules
from fleet.capacity.headroom import Reserve, share_of
from fleet.capacity.utilisation import Utilisation
from fleet.config.capacity import Schedule
from fleet.config.pools import Pool
from fleet.core import marks
from fleet.model.snapshot import Snapshot
from fleet.scheduling.allocatable import NextNodes
from fleet.state import State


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


def standbys(snapshot: Snapshot, reserves: Sequence[Reserve], next_nodes: NextNodes) -> tuple[Standby, ...]:
    rules = Utilisation(snapshot, State(snapshot.now), next_nodes)
    return (
        *_headroom(snapshot, reserves),
        *(each for pool in snapshot.config.pools for each in _rules(snapshot, pool, rules)),
    )


def _headroom(snapshot: Snapshot, reserves: Sequence[Reserve]) -> Iterator[Standby]:
    placed: dict[str, list[float]] = defaultdict(list)
    for info in snapshot.nodes.values() if snapshot.config.headroom else ():
        pods = [pod for pod in info.movable if pod.template.placeholder]
        shares = [share_of(info, pod.template.requests) for pod in pods]
        # A node without real pods is there for its placeholders alone, so they bear its whole price.
        whole = 1.0 if info.demand.pods else sum(shares) or 1.0
        for pod, share in zip(pods, shares, strict=True):
            placed[pod.template.labels[marks.PLACEHOLDER]].append(info.price * share / whole)
    for entry in snapshot.config.headroom:
        ours = [reserve for reserve in reserves if reserve.name == entry.name]
        reason = "; ".join(reserve.reason for reserve in ours) or "there is nothing to keep room for"
        costs = placed[entry.name]
        yield Standby(
            "headroom", entry.name, sum(each.count for each in ours), len(costs), sum(costs), reason
        )


def _rules(snapshot: Snapshot, pool: Pool, rules: Utilisation) -> Iterator[Standby]:
    if not (pool.schedules or pool.utilisation):
        return
    infos = [info for info in snapshot.elastic if info.pool is pool and not info.leaving]
    ready = sum(info.node.ready for info in infos)
    unused = sorted(
        (info.price * (1 - share_of(info, info.used.minus(info.overhead))) for info in infos),
        reverse=True,
    )
    ruling = schedules.ruling(pool, snapshot.now)
    for schedule in pool.schedules:
        wanted = schedule.min if schedules.is_open(schedule, snapshot.now) else 0
        cost = sum(unused[: schedule.min - pool.min]) if schedule is ruling else 0.0
        yield Standby(
            "schedule", pool.name, wanted, min(ready, wanted), cost, _timing(schedule, snapshot.now)
        )
    if rule := pool.utilisation:
        size, reason = rules.reading(pool)
        kept_free = sum(info.price for info in infos) * (1 - (rule.target or rule.above))
        cost = min(sum(unused), kept_free) if any(info.demand.pods for info in infos) else 0.0
        yield Standby("utilisation", pool.name, size, min(ready, size), cost, reason)


def _timing(schedule: Schedule, now: float) -> str:
    edge = datetime.fromtimestamp(schedules.next_edge([schedule], now), ZoneInfo(schedule.timezone))
    verb = "holds {} nodes until" if schedules.is_open(schedule, now) else "next orders {} nodes on"
    return f"{schedules.describe(schedule)} {verb.format(schedule.min)} {edge:%a %d %b %H:%M}"
