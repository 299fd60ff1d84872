"""Fill fixed nodes first, then the fullest elastic ones, with one soft taint.

The stock scheduler prefers nodes with no such taint, and among equals the emptiest. So every elastic node is
tainted until the fixed nodes are full. Then the taint is lifted from the fullest few. Lifting too few leaves
large pods to the emptiest node of all, and lifting too many sends small pods past the gaps that they would
fill, so the number is chosen by where the cluster's own kinds of pod would land.
"""

from collections.abc import Collection, Sequence
from itertools import accumulate

from fleet import fit
from fleet.cluster import Host
from fleet.floor import Rates
from fleet.plan import Kind
from fleet.scene import Scene, Site

OVERFLOWING = 0.1
"""Fixed nodes count as full once this share of the pods that they could run, by value, finds no room."""


def usefulness(site: Site, rates: Rates) -> float:
    """The work that a node does for each dollar that it costs."""
    return rates.value(site.host.demand) / (site.price or 1.0)


def shunned(scene: Scene, mix: Sequence[Kind], rates: Rates, avoid: Collection[str]) -> set[str]:
    """The nodes to taint. Those in `avoid` are busy or on their way out."""
    if not scene.config.features.fill_fixed_first:
        return set()
    tainted = {site.name for site in scene.elastic}
    usable = [s for s in scene.sites.values() if s.host.usable and not s.leaving and s.name not in avoid]
    fixed = [site.host for site in usable if site.pool and not site.elastic]
    worth = {kind: kind.weight * rates.value(kind.requests) for kind in mix}
    overflow = {kind: worth[kind] for kind in mix if not _has_room(fixed, kind)}
    # Pods that no fixed node would take even if it were empty say nothing about how full they are.
    crowded_out = sum(worth[kind] for kind in overflow if any(fit.takes(h.node, kind.shape) for h in fixed))
    housed = sum(worth[kind] for kind in mix if kind not in overflow)
    if not any(overflow.values()) or crowded_out < OVERFLOWING * (crowded_out + housed):
        return tainted
    ranked = sorted((-usefulness(site, rates), site.name, site.host.free) for site in usable if site.elastic)
    # gains[n] is what opening the nth fullest node adds to the fullness of the nodes that pods land on.
    gains = [0.0] * (len(ranked) + 1)
    for kind, weight in overflow.items():
        cpu = kind.requests.cpu
        homes = [
            (n, -rank)
            for n, (rank, _, free) in enumerate(ranked, 1)
            if free[0] >= cpu and free.holds(kind.requests)
        ]
        for (n, fullness), (_, before) in zip(homes, homes[-1:] + homes, strict=False):
            gains[n] += weight * (fullness - before)
    totals = [round(gain, 9) for gain in accumulate(gains)]
    opened = max(range(len(ranked)), key=lambda n: (totals[n], n), default=0)
    return tainted - {name for _, name, _ in ranked[:opened]}


def _has_room(hosts: Sequence[Host], kind: Kind) -> bool:
    shape = kind.shape
    return any(host.free.holds(shape.requests) and fit.takes(host.node, shape) for host in hosts)
