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

from fleet import fit, marks
from fleet.cluster import Host
from fleet.constraints import Taint
from fleet.floor import Rates
from fleet.plan import Kind
from fleet.scene import Scene

OVERFLOWING = 0.1
"""Fixed nodes count as full once this share of the pods that they could run, by value, finds no room."""
JOB_SHARE = (0.15, 0.3)
"""The share of the pods, by value, that are Jobs when the second taint goes out of use and comes into it."""

_Homes = list[tuple[int, float]]
"""The rank, from 1, and the fullness of each node that has room for a kind of pod."""


def taints(
    scene: Scene, mix: Sequence[Kind], rates: Rates, ignored: Collection[str], going: Collection[str]
) -> dict[str, tuple[Taint, ...]]:
    """Our steering taints for each elastic node.

    Nodes that are `ignored`, `going` or being drained come last. The last two still count in ranking the
    others, so that moved pods meet the steering that their move was rehearsed with.
    """
    if not scene.config.features.fill_fixed_first:
        return {}
    draining = {site.name for site in scene.elastic if site.host.draining and site.host.evictees}
    sites = (s for s in scene.sites.values() if s.name not in ignored)
    usable = [s for s in sites if (s.host.usable and not s.leaving) or s.name in draining]
    worth = {kind: kind.weight * rates.value(kind.requests) for kind in mix}
    fixed = [site.host for site in usable if site.pool and not site.elastic]
    # A rollout frees room on them, and makes the pods that should take it, faster than we could taint.
    rolling = scene.rollouts and any(not scene.rollouts.isdisjoint(host.replicas) for host in fixed)
    overflow = {} if rolling else _overflow(fixed, worth)
    ranked = sorted((-_fullness(s.host), s.name, s.host.free) for s in usable if s.elastic and overflow)
    homes = []
    for kind, weight in overflow.items():
        requests, cpu = kind.requests, kind.requests.cpu
        fits = [
            (n, -r) for n, (r, _, free) in enumerate(ranked, 1) if free[0] >= cpu and free.holds(requests)
        ]
        homes.append((weight, fits))
    cuts = [_cut(homes, len(ranked))]
    if _runs_jobs(scene, worth):
        sides = [(weight, [h for h in fits if h[0] <= cuts[0]] or fits) for weight, fits in homes]
        cuts.append(_cut(sides, len(ranked), worthwhile=True) or cuts[0])
    tiers = {name: sum([n >= cut for cut in cuts]) for n, (_, name, _) in enumerate(ranked)}
    tiers |= dict.fromkeys([*going, *draining], len(cuts))
    return {site.name: marks.STEERING[: tiers.get(site.name, len(cuts))] for site in scene.elastic}


def _runs_jobs(scene: Scene, worth: Mapping[Kind, float]) -> bool:
    """Whether to use the second taint. Most nodes change when this does, so it is slow to."""
    # A busy node has one soft taint for that, and must not come to look better than a cool one with two.
    if scene.config.load and scene.config.load.mode == "soft":
        return False
    jobs, everything = sum(worth[kind] for kind in worth if kind.shape.job), sum(worth.values())
    if not JOB_SHARE[0] * everything < jobs <= JOB_SHARE[1] * everything:
        return jobs > JOB_SHARE[1] * everything
    return any(marks.LAST in site.host.node.taints for site in scene.elastic)


def _overflow(fixed: Sequence[Host], worth: Mapping[Kind, float]) -> Mapping[Kind, float]:
    """The worth of each kind that no fixed node has room for, or nothing while they are not yet full."""
    overflow = {kind: worth[kind] for kind in worth if worth[kind] and not _has_room(fixed, kind)}
    # Pods that no fixed node would take even if it were empty say nothing about how full they are.
    crowded_out = sum(worth[kind] for kind in overflow if any(fit.takes(h.node, kind.shape) for h in fixed))
    housed = sum(worth[kind] for kind in worth if kind not in overflow)
    return overflow if crowded_out >= OVERFLOWING * (crowded_out + housed) else {}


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


def _fullness(host: Host) -> float:
    """The share that is taken of whichever of CPU, memory and GPUs is scarcest."""
    sizes = zip(host.used[:3], host.node.allocatable, strict=False)
    return max([used / size for used, size in sizes if size], default=1.0)


def _has_room(hosts: Sequence[Host], kind: Kind) -> bool:
    shape = kind.shape
    return any(host.free.holds(shape.requests) and fit.takes(host.node, shape) for host in hosts)
