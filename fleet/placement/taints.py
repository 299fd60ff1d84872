"""Fill fixed nodes first, then the fullest elastic ones, with soft taints.

The stock scheduler prefers the nodes with the fewest such taints, and among equals the emptiest. So every
elastic node is tainted until the fixed nodes are full. Then the taint is lifted from the fullest few. Lifting
too few leaves large pods to the emptiest node of all, and lifting too many sends small pods past the gaps
that they would fill, so the number is chosen by where the cluster's own kinds of pod would land.

A Job that lands badly cannot be moved later. So where many Jobs run, the nodes are cut once more in the same
way, and the emptiest get a second taint.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate

from fleet import tuning
from fleet.core import marks
from fleet.core.constraints import Taint
from fleet.cost.objective import Valuation
from fleet.model.nodes import NodeInfo
from fleet.model.snapshot import Snapshot
from fleet.scheduling import filters
from fleet.state import PodClass

_Homes = list[tuple[int, float]]
"""The rank, from 1, and the fullness of each node that has room for a kind of pod."""


def steer(
    snapshot: Snapshot, valuation: Valuation, ignored: Collection[str], going: Collection[str]
) -> dict[str, tuple[Taint, ...]]:
    """Our steering taints for each elastic node.

    Nodes that are `ignored`, `going` or being drained come last. The last two still count in ranking the
    others, so that moved pods meet the steering that their move was rehearsed with.
    """
    if not snapshot.config.features.fill_fixed_first:
        return {}
    draining = {info.name for info in snapshot.elastic if info.draining and info.evictees}
    infos = (s for s in snapshot.nodes.values() if s.name not in ignored)
    usable = [s for s in infos if (s.usable and not s.leaving) or s.name in draining]
    worth = {kind: kind.weight * valuation.rates.value(kind.template.requests) for kind in valuation.mix}
    fixed = [info for info in usable if info.pool and not info.elastic]
    # A rollout frees room on them, and makes the pods that should take it, faster than we could taint.
    rolling = snapshot.rollouts and any(not snapshot.rollouts.isdisjoint(info.replicas) for info in fixed)
    overflow = {} if rolling else _overflow(fixed, worth)
    ranked = [(_fullness(info), info) for info in usable if info.elastic and overflow]
    ranked.sort(key=lambda each: (-each[0], each[1].name))
    undrained = [(n, full, _undrained(i)) for n, (full, i) in enumerate(ranked, 1)]
    homes = [
        (weight, [(n, full) for n, full, i in undrained if filters.fits(i, kind.template)])
        for kind, weight in overflow.items()
    ]
    cuts = [_cut(homes, len(ranked))]
    if _runs_jobs(snapshot, worth):
        sides = [(weight, [h for h in fits if h[0] <= cuts[0]] or fits) for weight, fits in homes]
        cuts.append(_cut(sides, len(ranked), worthwhile=True) or cuts[0])
    tiers = {info.name: sum([n >= cut for cut in cuts]) for n, (_, info) in enumerate(ranked)}
    tiers |= dict.fromkeys([*going, *draining], len(cuts))
    return {info.name: marks.STEERING[: tiers.get(info.name, len(cuts))] for info in snapshot.elastic}


def _undrained(info: NodeInfo) -> NodeInfo:
    others = (taint for taint in info.barring if taint.key != marks.DRAINING_TAINT)
    return info.but(barring=tuple(others)) if info.draining else info


def _runs_jobs(snapshot: Snapshot, worth: Mapping[PodClass, float]) -> bool:
    """Whether to use the second taint. Most nodes change when this does, so it is slow to."""
    # A busy node has one soft taint for that, and must not come to look better than a cool one with two.
    if snapshot.config.load and snapshot.config.load.mode == "soft":
        return False
    jobs, everything = sum(worth[kind] for kind in worth if kind.template.job), sum(worth.values())
    if not tuning.JOBS_FEW * everything < jobs <= tuning.JOBS_MANY * everything:
        return jobs > tuning.JOBS_MANY * everything
    return any(marks.LAST in info.node.taints for info in snapshot.elastic)


def _overflow(fixed: Sequence[NodeInfo], worth: Mapping[PodClass, float]) -> Mapping[PodClass, float]:
    """The worth of each kind that no fixed node has room for, or nothing while they are not yet full."""
    kinds = (kind for kind in worth if worth[kind])
    overflow = {kind: worth[kind] for kind in kinds if not any(filters.fits(i, kind.template) for i in fixed)}
    # Pods that no fixed node would take even if it were empty say nothing about how full they are.
    crowded_out = sum(worth[k] for k in overflow if any(filters.fits(i, k.template, i.room) for i in fixed))
    housed = sum(worth[kind] for kind in worth if kind not in overflow)
    return overflow if crowded_out >= tuning.OVERFLOWING * (crowded_out + housed) else {}


def _cut(homes: Iterable[tuple[float, _Homes]], nodes: int, worthwhile: bool = False) -> int:
    """How many of the fullest nodes to prefer, so that pods land on nodes that are as full as can be.

    If that gains nothing and has to be `worthwhile`, none.
    """
    # gains[n] is what preferring the nth fullest node adds to the fullness of the nodes that pods land on.
    gains = [0.0] * (nodes + 1)
    for weight, fits in homes:
        for (n, fullness), (_, before) in zip(fits, fits[-1:] + fits, strict=False):
            gains[n] += weight * (fullness - before)
    totals = [round(gain, 9) for gain in accumulate(gains)]
    best = max(range(nodes), key=lambda n: (totals[n], n), default=0)
    return 0 if worthwhile and totals[best] <= 0 else best


def _fullness(info: NodeInfo) -> float:
    """The share that is taken of whichever of CPU, memory and GPUs is scarcest."""
    sizes = zip(info.used[:3], info.node.allocatable, strict=False)
    return max([used / size for used, size in sizes if size], default=1.0)
