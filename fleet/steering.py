"""Fill fixed nodes first, then the fullest elastic ones, with one soft taint.

The stock scheduler prefers nodes with no such taint, and among equals the emptiest. So every elastic node is
tainted until the fixed nodes are full. Then only the tail keeps the taint: the emptiest node, and any more
that the cluster could do without. Pods fill the gaps in the other nodes, and the tail takes what is left.
"""

from collections.abc import Collection, Sequence

from fleet.floor import Rates
from fleet.plan import Kind
from fleet.resources import total
from fleet.scene import Scene, Site

FIXED_SHARE = 0.1
TAIL = 1.0


def usefulness(site: Site, rates: Rates) -> float:
    """The work that a node does for each dollar that it costs."""
    return rates.value(site.host.demand) / (site.price or 1.0)


def shunned(scene: Scene, mix: Sequence[Kind], rates: Rates, avoid: Collection[str]) -> set[str]:
    """The nodes to taint. Those in `avoid` are busy or on their way out."""
    if not scene.config.features.fill_fixed_first:
        return set()
    tainted = {site.name for site in scene.elastic}
    usable = [s for s in scene.sites.values() if s.host.usable and not s.leaving and s.name not in avoid]
    fixed = sorted({site.host.free for site in usable if site.pool and not site.elastic}, reverse=True)
    overflow = [kind for kind in mix if not any(free.holds(kind.requests) for free in fixed)]
    weight = sum(kind.weight * rates.value(kind.requests) for kind in mix)
    if sum(kind.weight * rates.value(kind.requests) for kind in overflow) <= FIXED_SHARE * weight:
        return tainted
    keepers = sorted((s for s in usable if s.elastic), key=lambda s: (-usefulness(s, rates), s.name))
    slack = total([site.host.free for site in usable if site.pool])
    while keepers:
        last = keepers.pop().host
        slack = slack.minus(last.free).minus(last.needs)
        if min(slack) < 0:
            break
    return tainted - {site.name for site in keepers}
