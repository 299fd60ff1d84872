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
from fleet.review import LEAST_SAVING, Review, pool_of, upset
from fleet.scene import Site
from fleet.space import Bin

LONGLIST, SHORTLIST = 12, 6
"""The most wasteful nodes whose pods are tried elsewhere, and how many of those are then combined."""
MOST_OLD, MOST_NEW = 3, 2
MOST_MACHINES = 24
TIGHT, ROOMY = 3, 3
"""Purchases offered for some nodes: those that count on free room elsewhere, then those that do not."""
MOST_TRIALS = 24
PAYBACK = 1.0
"""Hours within which a swap has to earn back its evictions and the time that both sets of nodes run."""
OVERLAP = 100 / 3600
"""Hours that old and new nodes are both paid for."""


class Proposal(NamedTuple):
    old: tuple[Site, ...]
    new: tuple[str, ...]
    """A group id for each node to buy."""
    saving: float
    """Dollars an hour."""
    gain: float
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
        found = None
        for proposal in proposals:
            key = (*((site.name, site.host.needs) for site in proposal.old), proposal.new)
            if proposal.elsewhere <= before.get(key, -1.0):
                self._failed[key] = before[key]
            elif found is None and trials < MOST_TRIALS and review.space.effort > 0:
                trials += 1
                if works(review, proposal.old, proposal.new):
                    found = proposal
                else:
                    self._failed[key] = proposal.elsewhere
        return found


def works(review: Review, old: Sequence[Site], groups: Sequence[str]) -> bool:
    """Whether the pods would move, using a new node of each of `groups`, within every pool's bounds."""
    new = bins_for(review, groups)
    trial = review.space.trial(old, new)
    if trial.stuck or not {move.to for move in trial.moves}.issuperset(new):
        return False
    # The new nodes come before the old ones go, so both must fit under the maxima and limits.
    allowance = Allowance.of(review.scene)
    for id_ in groups:
        if not allowance.room(review.scene.groups[id_])[0]:
            return False
        allowance.spend(review.scene.groups[id_], 1)
    return not review.objection(old, trial.moves, new)


def _promising(review: Review, sites: Sequence[Site], groups: Sequence[str]) -> Iterator[Proposal]:
    """For each set of wasteful nodes, the cheapest purchases that have room for its pods in sum."""
    scene, space, value = review.scene, review.space, review.rates.value
    singles = (
        _Purchase(machine.price, review.advice.rooms[id_].usable, scene.pools[group.pool].priority, (id_,))
        for id_ in groups
        if (machine := (group := scene.groups[id_]).machine)
    )
    purchases = _combined(tuple(singles))
    sites = sorted(sites, key=lambda site: (value(site.host.demand) - site.price, site.name))[:LONGLIST]
    homeless = {
        site.name: total([pod.shape.requests for pod in space.trial([site], thorough=True).stuck])
        for site in sites
    }
    sites = sorted(sites, key=lambda site: value(homeless[site.name]) - site.price)[:SHORTLIST]
    for size in range(1, MOST_OLD + 1):
        for old in combinations(sorted(sites, key=lambda site: site.name), size):
            price = sum([site.price for site in old])
            priority = max([pool_of(site).priority for site in old])
            moving = upset(old)
            everything, elsewhere = total([site.host.needs for site in old]), space.room_beside(old)
            least = Resources(*map(max, total([homeless[s.name] for s in old]), everything.minus(elsewhere)))
            offered = 0
            for purchase in purchases:
                saving = price - purchase.price
                gain = saving * PAYBACK - moving - purchase.price * OVERLAP
                if saving < LEAST_SAVING * price or gain <= 0 or offered == TIGHT + ROOMY:
                    break
                fits = purchase.room.holds(least if offered < TIGHT else everything)
                if fits and purchase.priority >= priority:
                    offered += 1
                    yield Proposal(old, purchase.groups, saving, gain, value(elsewhere))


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
