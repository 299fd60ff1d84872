"""The search for nodes whose pods would run for less on other machines.

Sums of room and prices pick the promising swaps cheaply. Only the best few are then tried pod by pod, and
one that fails is not tried again until there is more room for it.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

from fleet.bounds import Allowance
from fleet.resources import Resources, total
from fleet.review import LEAST_SAVING, Review, pool_of
from fleet.scene import Site
from fleet.space import Bin, Move

SHORTLIST = 7
"""How many of the most wasteful nodes are combined."""
MOST_OLD, MOST_NEW = 3, 2
MOST_MACHINES = 24
TIGHT, ROOMY = 3, 3
"""Purchases offered for some nodes: those that count on free room elsewhere, then those that do not."""
MOST_TRIALS = 24
RIVALS = 4
"""The search ends once this many swaps have been found to work and to pay."""
PRUDENCE = 4.0
"""A swap has to earn back the cost of its evictions this many times over."""
OVERLAP = 100 / 3600
"""Hours that old and new nodes are both paid for."""


class Proposal(NamedTuple):
    old: tuple[Site, ...]
    new: tuple[str, ...]
    """A group id for each node to buy."""
    saving: float
    """Dollars an hour."""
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

    def best(self, review: Review, sites: Sequence[Site], groups: Sequence[str]) -> Proposal | None:
        """The best swap of some of `sites` for nodes of `groups` that the scheduler would carry out."""
        proposals = sorted(_promising(review, sites, groups), key=lambda each: -each.gain)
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
        return max(found, key=lambda each: each.gain, default=None)


def rehearse(review: Review, old: Sequence[Site], groups: Sequence[str]) -> list[Move]:
    """Where the pods would go, if they would use a new node of each of `groups` within every bound."""
    new = bins_for(review, groups)
    trial = review.space.trial(old, new)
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


def _promising(review: Review, sites: Sequence[Site], groups: Sequence[str]) -> Iterator[Proposal]:
    """For each set of wasteful nodes, the cheapest purchases that have room for its pods in sum."""
    scene, space, value = review.scene, review.space, review.rates.value
    singles = (
        _Purchase(machine.price, review.advice.rooms[id_].usable, scene.pools[group.pool].priority, (id_,))
        for id_ in groups
        if (machine := (group := scene.groups[id_]).machine)
    )
    purchases = _combined(tuple(singles))
    sites = sorted(sites, key=lambda site: (value(site.host.demand) - site.price, site.name))[:SHORTLIST]
    homeless = {
        site.name: total([pod.shape.requests for pod in space.trial([site], thorough=True).stuck])
        for site in sites
    }
    upsets = {site.name: review.upset(site, pool_of(site).pace) for site in sites}
    for size in range(1, MOST_OLD + 1):
        for old in combinations(sorted(sites, key=lambda site: site.name), size):
            price = sum([site.price for site in old])
            priority = max([pool_of(site).priority for site in old])
            moving, lost = sum([upsets[site.name] for site in old]), review.payoff.freed(old, ())
            everything, elsewhere = total([site.host.needs for site in old]), space.room_beside(old)
            least = Resources(*map(max, total([homeless[s.name] for s in old]), everything.minus(elsewhere)))
            tight, roomy = list[Proposal](), list[Proposal]()
            for purchase in purchases:
                if (saving := price - purchase.price) < LEAST_SAVING * price:
                    break
                if purchase.room.holds(least) and purchase.priority >= priority:
                    whole = purchase.room.holds(everything)
                    left = review.payoff.worth(
                        purchase.groups[0], purchase.room.minus(everything if whole else least)
                    )
                    taken = 0.0 if whole else value(everything.minus(least))
                    cost = moving + purchase.price * OVERLAP / PRUDENCE
                    if (gain := _gain(review, saving, lost + left - taken, cost)) > 0:
                        proposal = Proposal(old, purchase.groups, saving, cost, gain, value(elsewhere))
                        (roomy if whole else tight).append(proposal)
            yield from sorted(tight, key=lambda each: -each.gain)[:TIGHT]
            yield from sorted(roomy, key=lambda each: -each.gain)[:ROOMY]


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
