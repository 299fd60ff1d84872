"""The search for nodes whose pods would run for less on other machines."""

from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

from fleet.bounds import Allowance
from fleet.groups import Group
from fleet.resources import Resources, total
from fleet.review import LEAST_SAVING, MOVE_COST, Review, pool_of
from fleet.scene import Site
from fleet.space import Bin

SHORTLIST = 6
MOST_OLD = 3
MOST_NEW = 2
MOST_MACHINES = 16
MOST_TRIALS = 24
PAYBACK = 1.0
"""Hours within which a swap has to earn back its evictions and the time that both sets of nodes run."""
OVERLAP = 100 / 3600
"""Hours that old and new nodes are both paid for."""
OPEN_NEW = False


class Proposal(NamedTuple):
    old: tuple[Site, ...]
    new: tuple[Group, ...]
    saving: float
    """Dollars an hour."""
    gain: float


class _Purchase(NamedTuple):
    price: float
    room: Resources
    priority: int
    groups: tuple[Group, ...]


def bins_for(review: Review, groups: Sequence[Group]) -> list[Bin]:
    shunned = review.scene.config.features.fill_fixed_first and not OPEN_NEW
    return [review.space.new_bin(g, review.advice.rooms[g.id], n, shunned) for n, g in enumerate(groups)]


def best_swap(review: Review, sites: Sequence[Site], groups: Sequence[Group]) -> Proposal | None:
    """The most gainful swap of some of `sites` for nodes of `groups` that the scheduler would carry out."""
    by_waste = sorted(sites, key=lambda site: (review.rates.value(site.host.demand) - site.price, site.name))
    proposals = sorted(_promising(review, by_waste[:SHORTLIST], groups), key=lambda each: -each.gain)
    for proposal in proposals[:MOST_TRIALS]:
        new = bins_for(review, proposal.new)
        trial = review.space.trial(proposal.old, new)
        if trial.stuck or not {move.to for move in trial.moves}.issuperset(new):
            continue
        if not review.objection(proposal.old, trial.moves, new) and _affordable(review, proposal.new):
            return proposal
    return None


def _promising(review: Review, sites: list[Site], groups: Sequence[Group]) -> Iterator[Proposal]:
    """For each set of nodes, the cheapest purchases that have room in sum. Only a trial can say more."""
    purchases = _purchases(review, groups)
    homeless, largest = {}, {}
    for site in sites:
        stuck = [pod.shape.requests for pod in review.space.trial([site], thorough=True).stuck]
        homeless[site.name] = total(stuck)
        largest[site.name] = Resources(*map(max, zip(*stuck, strict=True)))
    whole = {site.name: total([pod.shape.requests for pod in site.host.evictees]) for site in sites}
    for size in range(1, MOST_OLD + 1):
        for old in combinations(sites, size):
            price = sum(site.price for site in old)
            priority = max(pool_of(site).priority for site in old)
            moves = sum(site.host.demand.pods / pool_of(site).pace.thrift for site in old)
            least = total([homeless[site.name] for site in old])
            everything = total([whole[site.name] for site in old])
            tight = 0
            for purchase in purchases:
                saving = price - purchase.price
                gain = saving * PAYBACK - moves * MOVE_COST - purchase.price * OVERLAP
                if saving < LEAST_SAVING * price or gain <= 0:
                    break
                if purchase.priority < priority or not purchase.room.holds(least):
                    continue
                roomy = purchase.room.holds(everything)
                if roomy or tight < 2:
                    yield Proposal(old, purchase.groups, saving, gain)
                tight += 1
                if roomy and tight > 3:
                    break


def _purchases(review: Review, groups: Sequence[Group]) -> list[_Purchase]:
    """What could be bought, cheapest first."""
    purchases = []
    for count in range(1, MOST_NEW + 1):
        for chosen in combinations_with_replacement(groups, count):
            price = sum(group.machine.price for group in chosen if group.machine)
            room = total([review.advice.rooms[group.id].usable for group in chosen])
            priority = min(review.scene.pools[group.pool].priority for group in chosen)
            purchases.append(_Purchase(price, room, priority, chosen))
    return sorted(purchases, key=lambda each: (each.price, len(each.groups)))


def _affordable(review: Review, new: Sequence[Group]) -> bool:
    """The new nodes come before the old ones go, so both must fit under the maxima and limits."""
    allowance = Allowance(review.scene.config, list(review.scene.groups.values()), review.advice)
    for group in new:
        if not allowance.room(group)[0]:
            return False
        allowance.spend(group, 1)
    return True
