"""When to search for a swap, and when one that was found has been on offer long enough to start."""

import math
from collections.abc import Collection

from fleet import swaps
from fleet.bounds import Allowance
from fleet.review import Review, patience
from fleet.scene import Site, pool_of

SEARCH_SOON, SEARCH_ANYWAY = 30.0, 600.0
RISE = 0.15
"""A search is dear. It runs soon only once waste has risen by this share of the cheapest node's price."""


class Scout:
    def __init__(self) -> None:
        self._search = swaps.Search()
        self._searched_at = -math.inf
        self._market: object = None
        self._least_waste = 0.0
        self._offered: dict[str, float] = {}
        """Since when each node has been part of the best swap."""
        self._ripe_at = math.inf

    def look_again(self) -> None:
        self._least_waste = -math.inf

    def ripe_swap(
        self, review: Review, needed: list[Site], failing: Collection[str], busy: Collection[str]
    ) -> swaps.Proposal | None:
        """A swap of some `needed` nodes to start now, buying from neither `failing` nor `busy` groups."""
        scene, now = review.scene, review.scene.now
        sites = []
        for site in needed:
            cooled = site.host.node.created + pool_of(site).pace.cooldown
            review.wake(cooled)
            if now >= cooled and not review.queue(site):
                sites.append(site)
        if not sites:
            self._offered, self._ripe_at = {}, math.inf
            self.look_again()
            return None
        sellers = {group.id for group in scene.groups.values() if group.can_grow and group.id not in failing}
        if not self._is_time(review, sites, sellers):
            return None
        proposal = self._search.best(
            review, sites, _with_room(review, sellers.difference(busy, scene.coming))
        )
        self._offered = {s.name: self._offered.get(s.name, now) for s in (proposal.old if proposal else ())}
        if proposal is None:
            return None
        idle = max([max(pool_of(site).pace.idle_time, site.asked_idle_time) for site in proposal.old])
        ripe_at = min(self._offered.values()) + max(idle, patience(proposal.cost, proposal.saving))
        if now < ripe_at:
            self._ripe_at = ripe_at
            review.wake(ripe_at)
            return None
        self._offered = {}
        self.look_again()
        return proposal

    def _is_time(self, review: Review, sites: list[Site], sellers: set[str]) -> bool:
        now = review.scene.now
        if (market := (review.scene.config, sellers)) != self._market:
            self._market, self._search, self._searched_at = market, swaps.Search(), -math.inf
        waste = sum([site.price - review.rates.value(site.host.demand) for site in sites])
        self._least_waste = min(self._least_waste, waste)
        risen = waste > self._least_waste + RISE * min([site.price for site in sites])
        due = min(self._searched_at + (SEARCH_SOON if risen else SEARCH_ANYWAY), self._ripe_at)
        if now < due:
            review.wake(due)
            return False
        self._searched_at, self._ripe_at, self._least_waste = now, math.inf, waste
        review.wake(now + SEARCH_ANYWAY)
        return True


def _with_room(review: Review, ids: Collection[str]) -> list[str]:
    """Those of the groups that may grow, the smallest first, which keeps zones even."""
    groups, allowance = review.scene.groups.values(), Allowance.of(review.scene)
    open_ = [group for group in groups if group.id in ids and allowance.room(group)[0]]
    return [group.id for group in sorted(open_, key=lambda each: (each.target, each.id))]
