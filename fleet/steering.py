"""Fill fixed nodes first, then the fullest elastic ones, with one soft taint.

The stock scheduler prefers nodes with no such taint, and among equals the emptiest. So every elastic node is
tainted, and once the fixed nodes are full the taint is lifted from the fullest ones that still have room.
"""

from collections.abc import Collection, Sequence

from fleet.floor import Rates
from fleet.plan import Kind
from fleet.scene import Scene

FIXED_SHARE = 0.5
REACH = 0.5


def shunned(scene: Scene, mix: Sequence[Kind], rates: Rates, avoid: Collection[str]) -> set[str]:
    """The nodes to taint. Those in `avoid` are hot or on their way out."""
    if not scene.config.features.fill_fixed_first:
        return set()
    tainted = {site.name for site in scene.elastic}
    usable = [s for s in scene.sites.values() if s.host.usable and not s.leaving and s.name not in avoid]
    fixed = {site.host.free for site in usable if site.pool and not site.elastic}
    overflow = [kind for kind in mix if not any(free.holds(kind.requests) for free in fixed)]
    weight = sum(kind.weight * rates.value(kind.requests) for kind in mix)
    if sum(kind.weight * rates.value(kind.requests) for kind in overflow) <= FIXED_SHARE * weight:
        return tainted
    elastic = [site for site in usable if site.elastic and site.host.demand.pods]
    elastic.sort(key=lambda site: (-rates.value(site.host.demand) / (site.price or 1), site.name))
    for site in elastic[:-1]:
        left = [kind for kind in overflow if not site.host.free.holds(kind.requests)]
        tainted.discard(site.name)
        overflow = left
        if sum(kind.weight * rates.value(kind.requests) for kind in overflow) <= REACH * weight:
            break
    return tainted
