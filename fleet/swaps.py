"""The search for nodes whose pods would run for less on other machines.

Sums of room and prices pick the promising swaps cheaply. Only the best few are then tried pod by pod, and
one that fails is not tried again until there is more room for it.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from heapq import nlargest
from itertools import combinations, combinations_with_replacement
from operator import attrgetter
from typing import NamedTuple

from fleet.bounds import Allowance
from fleet.resources import Resources, total
from fleet.review import LEAST_SAVING, Review, upset
from fleet.scene import Site, pool_of
from fleet.space import Bin, Move

SHORTLIST = 7
"""How many of the most wasteful nodes are combined."""
OTHERS = 4
"""How many more are tried alone, in turn, so that those few cannot hide the rest."""
MOST_OLD, MOST_NEW = 3, 2
MOST_MACHINES = 24
TIGHT, ROOMY = 3, 3
"""Purchases offered for some nodes: those that count on free room elsewhere, then those that do not."""
MOST_TRIALS = 24
RIVALS = 4
"""The search ends once this many swaps have been found to work and to pay."""
PRUDENCE = 4.0
"""A swap has to earn back its cost this many times over."""
OVERLAP = 100 / 3600 / PRUDENCE
"""Hours that old and new nodes are both paid for. That is certain, so it has to be earned back only once."""
_BY_GAIN = attrgetter("gain")


class Proposal(NamedTuple):
    old: tuple[Site, ...]
    new: tuple[str, ...]
    """A group id for each node to buy."""
    saving: float
    """Dollars an hour: in price and, once it has been rehearsed, in room that pods could use."""
    cost: float
    """Dollars, for the evictions and the time that old and new nodes both run."""
    gain: float
    """Dollars, over the time that the saving is expected to last."""
    elsewhere: float
    """The worth of the free room on the other nodes."""


class _Purchase(NamedTuple):
    price: float
    room: Resources
    priority: int
    groups: tuple[str, ...]


def bins_for(review: Review, groups: Sequence[str]) -> list[Bin]:
    scene, rooms = review.scene, review.advice.rooms
    return [review.space.new_bin(scene.groups[id_], rooms[id_], serial) for serial, id_ in enumerate(groups)]


class Search:
    def __init__(self) -> None:
        self._failed: dict[object, float] = {}
        self._turn = 0

    def best(self, review: Review, sites: Sequence[Site], groups: Sequence[str]) -> Proposal | None:
        """The best swap of some of `sites` for nodes of `groups` that the scheduler would carry out."""
        proposals = sorted(_promising(review, self._sets(review, sites), groups), key=_BY_GAIN, reverse=True)
        before, self._failed, trials = self._failed, {}, 0
        found: list[Proposal] = []
        for proposal in proposals:
            key = (*((site.name, site.host.needs) for site in proposal.old), proposal.new)
            beaten = len(found) == RIVALS or any(each.gain >= proposal.gain for each in found)
            if proposal.elsewhere <= before.get(key, -1.0):
                self._failed[key] = before[key]
            elif not beaten and trials < MOST_TRIALS and review.space.effort > 0:
                trials += 1
                if not (moves := rehearse(review, proposal.old, proposal.new)):
                    self._failed[key] = proposal.elsewhere
                    continue
                freed = review.payoff.freed(proposal.old, moves)
                if (gain := _gain(review, proposal.saving, freed, proposal.cost)) > 0:
                    found.append(proposal._replace(gain=gain, saving=proposal.saving + max(0.0, freed)))
        self._turn += not found
        return max(found, key=_BY_GAIN, default=None)

    def _sets(self, review: Review, sites: Sequence[Site]) -> list[tuple[Site, ...]]:
        ranked = sorted(sites, key=lambda s: (review.rates.value(s.host.demand) - s.price, s.name))
        worst, rest = sorted(ranked[:SHORTLIST], key=attrgetter("name")), ranked[SHORTLIST:]
        # Every so many in the ranking, since neighbours tend to be alike.
        stride = math.ceil(len(rest) / OTHERS) or 1
        alone = [(site,) for site in rest[self._turn % stride :: stride]]
        return [old for size in range(1, MOST_OLD + 1) for old in combinations(worst, size)] + alone


def rehearse(review: Review, old: Sequence[Site], groups: Sequence[str]) -> list[Move]:
    """Where the pods would go, if they would use a new node of each of `groups` within every bound."""
    new = bins_for(review, groups)
    trial = review.trial(old, new)
    if trial.stuck or not {move.to for move in trial.moves}.issuperset(new):
        return []
    # The new nodes come before the old ones go, so both must fit under the maxima and limits.
    allowance = Allowance.of(review.scene)
    for id_ in groups:
        if not allowance.room(review.scene.groups[id_])[0]:
            return []
        allowance.spend(review.scene.groups[id_], 1)
    return [] if review.objection(old, trial.moves, new) else trial.moves


def _gain(review: Review, saving: float, freed: float, cost: float) -> float:
    return saving * review.payoff.life + freed * review.payoff.in_use(freed) - PRUDENCE * cost


def _promising(review: Review, sets: list[tuple[Site, ...]], groups: Sequence[str]) -> Iterator[Proposal]:
    """For each set of nodes, the best purchases that have room for its pods in sum."""
    scene, space, payoff, value = review.scene, review.space, review.payoff, review.rates.value
    singles = (
        _Purchase(machine.price, review.advice.rooms[id_].usable, scene.pools[group.pool].priority, (id_,))
        for id_ in groups
        if (machine := (group := scene.groups[id_]).machine)
    )
    purchases = _combined(tuple(singles))
    sites = [old[0] for old in sets if len(old) == 1]
    homeless = {
        site.name: total([pod.shape.requests for pod in space.trial([site], thorough=True).stuck])
        for site in sites
    }
    new = bins_for(review, groups)
    usable = {site.name: space.groups_for(site, new) for site in sites}
    # A swap is never hurried: the faster demand changes, the less time it has to pay.
    upsets = {site.name: upset(site, pool_of(site).pace) + review.lost_work(site) for site in sites}
    for old in sets:
        price = sum([site.price for site in old])
        priority = max([pool_of(site).priority for site in old])
        moving, lost = sum([upsets[site.name] for site in old]), payoff.freed(old, ())
        everything, elsewhere = total([site.host.needs for site in old]), space.room_beside(old)
        least = Resources(*map(max, total([homeless[s.name] for s in old]), everything.minus(elsewhere)))
        wanted = set[str]().union(*(usable[site.name] for site in old))
        tight, roomy = list[Proposal](), list[Proposal]()
        for purchase in purchases:
            if (saving := price - purchase.price) < LEAST_SAVING * price:
                break
            if (
                purchase.room.holds(least)
                and purchase.priority >= priority
                and wanted.issuperset(purchase.groups)
            ):
                load, rivals = (everything, roomy) if purchase.room.holds(everything) else (least, tight)
                left = payoff.worth(purchase.groups[0], purchase.room.minus(load))
                cost = moving + purchase.price * OVERLAP
                if (gain := _gain(review, saving, lost + left - value(everything.minus(load)), cost)) > 0:
                    rivals.append(Proposal(old, purchase.groups, saving, cost, gain, value(elsewhere)))
        yield from nlargest(TIGHT, tight, key=_BY_GAIN)
        yield from nlargest(ROOMY, roomy, key=_BY_GAIN)


@lru_cache(maxsize=64)
def _combined(singles: tuple[_Purchase, ...]) -> list[_Purchase]:
    """What could be bought, cheapest first. Of identical machines, pairs use only the first group."""
    distinct = list({each[:3]: each for each in reversed(singles)}.values())[-MOST_MACHINES:]
    purchases = list(singles)
    for count in range(2, MOST_NEW + 1):
        for chosen in combinations_with_replacement(distinct, count):
            prices, rooms, priorities, groups = zip(*chosen, strict=True)
            purchases.append(_Purchase(sum(prices), total(rooms), min(priorities), sum(groups, ())))
    return sorted(purchases, key=lambda each: (each.price, len(each.groups)))
