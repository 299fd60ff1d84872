"""The search for nodes whose pods would run for less on other machines.

Sums of room and prices pick the promising swaps cheaply. Only the best few are then tried pod by pod, and
one that fails is not tried again until there is more room for it.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from heapq import nlargest
from itertools import combinations, combinations_with_replacement
from operator import attrgetter
from typing import NamedTuple

from fleet import tuning
from fleet.core.resources import Resources, total
from fleet.cost.objective import Move, patience
from fleet.disruption import holds
from fleet.disruption.review import Review
from fleet.model.limits import Allowance
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.renewal import is_stale
from fleet.state import NEVER, State

_BY_GAIN = attrgetter("gain")


class Proposal(NamedTuple):
    old: tuple[NodeInfo, ...]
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


def look_again(state: State) -> None:
    state.least_waste = -NEVER


def ripe_swap(review: Review, needed: list[NodeInfo], busy: Collection[str]) -> Proposal | None:
    """A swap of some `needed` nodes that has been on offer long enough, and buys from no `busy` group."""
    snapshot, state = review.snapshot, review.state
    state.prepaid_at |= dict.fromkeys(snapshot.margin.prepaid, state.now)
    lapsed = (id_ for id_ in state.prepaid_at if id_ not in snapshot.margin.prepaid)
    unread = {id_ for id_ in lapsed if not state.reached(state.prepaid_at[id_] + tuning.PREPAID_LAPSE)}
    needed = [info for info in needed if info.group_id not in unread]
    cooled = [info for info in needed if state.reached(info.node.created + pool_of(info).pace.cooldown)]
    worst, others = _sample(review, cooled, tuning.SCORED_NODES, tuning.SCORED_NODES)
    infos = [info for info in worst + others if not review.queue(info)]
    if not infos:
        state.search_turn += bool(others)
        state.offered, state.ripe_at = {}, NEVER
        look_again(state)
        return None
    failing = {id_ for id_, each in state.setbacks.items() if not state.reached(each.until)}
    sellers = [group for group in snapshot.groups.values() if group.can_grow and group.id not in failing]
    still = review.valuation.churn.still_since
    if not _is_time(
        review, infos, " ".join([snapshot.config.digest, repr(still), *(group.id for group in sellers)])
    ):
        return None
    allowance = Allowance.of(snapshot)
    sellers.sort(key=lambda group: (group.target, group.id))  # The smallest first, which keeps zones even.
    free = (group for group in sellers if group.id not in busy and group.id not in snapshot.coming)
    open_ = [group.id for group in free if allowance.hard_room(group)[0]]
    proposal = _best(review, infos, open_)
    state.offered = {i.name: state.offered.get(i.name, state.now) for i in (proposal.old if proposal else ())}
    if proposal is None:
        return None
    idle = max([max(pool_of(info).pace.idle_time, info.asked_idle_time) for info in proposal.old])
    offered = min(state.offered.values())
    # What the end of a wave brings to light has been on offer since the wave's last resize.
    stated = any(pool_of(info).thrift or pool_of(info).workload_class for info in proposal.old)
    since = still if still < offered < still + tuning.SEARCH_ANYWAY and not stated else offered
    ripe_at = max(offered + idle, since + patience(proposal.cost, proposal.saving))
    if not state.reached(ripe_at):
        state.ripe_at = ripe_at
        return None
    state.offered = {}
    look_again(state)
    return proposal


def rehearse(review: Review, old: Sequence[NodeInfo], groups: Sequence[str]) -> list[Move]:
    """Where the pods would go, if they would use a new node of each of `groups` within every bound."""
    new = [review.simulation.new_node(id_) for id_ in groups]
    trial = review.trial(old, new)
    if trial.stuck or trial.doubt or not {move.to for move in trial.moves}.issuperset(new):
        return []
    # The new nodes come before the old ones go, so both must fit under the maxima and limits.
    allowance = Allowance.of(review.snapshot)
    for id_ in groups:
        if not allowance.hard_room(review.snapshot.groups[id_])[0]:
            return []
        allowance.spend(review.snapshot.groups[id_], 1)
    why = review.objection(old, trial.moves, new) or holds.spot_limit(review, old, trial.moves, groups)
    return [] if why else trial.moves


def _is_time(review: Review, infos: list[NodeInfo], market: str) -> bool:
    state = review.state
    if market != state.market:
        state.market, state.unworkable, state.search_turn, state.searched_at = market, {}, 0, -NEVER
    waste = sum([info.price - review.valuation.work(info) for info in infos])
    state.least_waste = min(state.least_waste, waste)
    risen = waste > state.least_waste + tuning.WASTE_RISE * min([info.price for info in infos])
    interval = tuning.SEARCH_SOON if risen else tuning.SEARCH_ANYWAY
    if not state.reached(min(state.searched_at + interval, state.ripe_at)):
        return False
    state.searched_at, state.ripe_at, state.least_waste = state.now, NEVER, waste
    state.reached(state.now + tuning.SEARCH_ANYWAY)
    return True


def _best(review: Review, infos: Sequence[NodeInfo], groups: Sequence[str]) -> Proposal | None:
    """The best swap of some of `infos` for nodes of `groups` that the scheduler would carry out."""
    state, valuation, simulation = review.state, review.valuation, review.simulation
    proposals = sorted(_promising(review, _sets(review, infos), groups), key=_merit, reverse=True)
    before, state.unworkable, trials, found = state.unworkable, {}, 0, list[Proposal]()
    limit = simulation.effort + (state.sparse_effort or tuning.EFFORT) // 2
    for proposal in proposals:
        key = repr(([(info.name, info.needs[:]) for info in proposal.old], proposal.new))
        beaten = len(found) == tuning.RIVALS or any(_merit(each) >= _merit(proposal) for each in found)
        if proposal.elsewhere <= before.get(key, -1.0):
            state.unworkable[key] = before[key]
        elif not beaten and trials < tuning.MOST_TRIALS and simulation.effort < limit:
            trials += 1
            if not (moves := rehearse(review, proposal.old, proposal.new)):
                state.unworkable[key] = proposal.elsewhere
                continue
            freed = valuation.freed(proposal.old, moves)
            if (gain := valuation.swap_gain(proposal.saving, freed, proposal.cost)) > 0:
                found.append(proposal._replace(gain=gain, saving=proposal.saving + max(0.0, freed)))
    state.search_turn += not found
    return max(found, key=_merit, default=None)


def _merit(proposal: Proposal) -> tuple[bool, float]:
    """Of the swaps that pay, those that take a stale node go first."""
    return any(map(is_stale, proposal.old)), proposal.gain


def _sets(review: Review, infos: Sequence[NodeInfo]) -> list[tuple[NodeInfo, ...]]:
    worst, others = _sample(review, infos, tuning.SHORTLIST, tuning.OTHER_NODES)
    worst.sort(key=attrgetter("name"))
    together = [old for size in range(1, tuning.MOST_OLD + 1) for old in combinations(worst, size)]
    return together + [(info,) for info in others]


def _sample(
    review: Review, infos: Sequence[NodeInfo], worst: int, others: int
) -> tuple[list[NodeInfo], list[NodeInfo]]:
    """So many of the most wasteful nodes, and so many of the rest, in turn."""
    ranked = sorted(infos, key=lambda i: (review.valuation.work(i) - i.price, not is_stale(i), i.name))
    # Every so many in the ranking, since neighbours tend to be alike.
    stride = math.ceil(len(ranked[worst:]) / others) or 1
    return ranked[:worst], ranked[worst + review.state.search_turn % stride :: stride]


def _promising(review: Review, sets: list[tuple[NodeInfo, ...]], groups: Sequence[str]) -> Iterator[Proposal]:
    """For each set of nodes, the best purchases that its pods could use and that hold them in sum."""
    simulation, valuation, value = review.simulation, review.valuation, review.valuation.rates.value
    new = [simulation.new_node(id_) for id_ in groups]
    homeless, usable, musts, moving = {}, {}, {}, {}
    for info in (old[0] for old in sets if len(old) == 1):
        pods = sorted(info.evictees, key=lambda pod: pod.template.requests, reverse=True)
        stuck = review.trials.run(pods, [info], thorough=True).stuck
        with simulation.attempt():
            simulation.drain(info)
            unlike = {(pod.template, pod.claims): pod for pod in pods}
            takers = {
                k: frozenset(n.info.group_id for n in simulation.accepting(p, new)) for k, p in unlike.items()
            }
        homeless[info] = total([pod.template.requests for pod in stuck])
        usable[info] = set[str]().union(*takers.values())
        musts[info] = {takers[pod.template, pod.claims] for pod in stuck}
        # A swap is never hurried: the faster demand changes, the less time it has to pay.
        lost = valuation.lost_work(info, review.state.now)
        moving[info] = valuation.disruption(info) + lost
    singles = [_Purchase(n.info.price, n.free, pool_of(n.info).priority, (n.info.group_id,)) for n in new]
    limit = review.snapshot.config.limits.spot
    staying = None if limit is None else holds.staying_cores(review)

    def passes_spot_limit(old: Sequence[NodeInfo], buy: Sequence[str]) -> bool:
        if staying is None or limit is None:
            return False
        change = holds.change_in_cores(review, old, buy)
        return change.spot > 0 and staying.add(change).exceed(limit)

    for old in sets:
        price, priority = sum([info.price for info in old]), max([pool_of(info).priority for info in old])
        evictions, lost = sum([moving[info] for info in old]), valuation.freed(old, ())
        everything, elsewhere = total([info.needs for info in old]), simulation.room_beside(old)
        least = Resources(*map(max, total([homeless[info] for info in old]), everything.minus(elsewhere)))
        wanted = set[str]().union(*map(usable.__getitem__, old))
        needs = [each for info in old for each in musts[info]]
        tight, roomy = list[Proposal](), list[Proposal]()
        suitable = tuple([each for each in singles if each.groups[0] in wanted and each.priority >= priority])
        for purchase in _combined(suitable):
            if (saving := price - purchase.price) < tuning.LEAST_SAVING * price:
                break
            if purchase.room.holds(least) and not any(each.isdisjoint(purchase.groups) for each in needs):
                if review.margin:  # Prepaid prices hold for one node, and do not add up.
                    saving = review.margin.saving(old, [review.snapshot.groups[g] for g in purchase.groups])
                    if saving < tuning.LEAST_SAVING * price:
                        continue
                load, rivals = (everything, roomy) if purchase.room.holds(everything) else (least, tight)
                left = valuation.room(purchase.groups[0], purchase.room.minus(load))
                # The overlap is certain, so it has to be earned back only once.
                cost = evictions + purchase.price * tuning.OVERLAP / 3600 / tuning.PRUDENCE
                gain = valuation.swap_gain(saving, lost + left - value(everything.minus(load)), cost)
                if gain > 0 and not passes_spot_limit(old, purchase.groups):
                    rivals.append(Proposal(old, purchase.groups, saving, cost, gain, value(elsewhere)))
        yield from nlargest(tuning.OFFERS, tight, key=_BY_GAIN)
        yield from nlargest(tuning.OFFERS, roomy, key=_BY_GAIN)


@lru_cache(maxsize=64)
def _combined(singles: tuple[_Purchase, ...]) -> list[_Purchase]:
    """What could be bought, cheapest first. Of identical machines, pairs use only the first group."""
    distinct = list({each[:3]: each for each in reversed(singles)}.values())[-tuning.PAIRED_MACHINES :]
    purchases = list(singles)
    for count in range(2, tuning.MOST_NEW + 1):
        for chosen in combinations_with_replacement(distinct, count):
            prices, rooms, priorities, groups = zip(*chosen, strict=True)
            purchases.append(_Purchase(sum(prices), total(rooms), min(priorities), sum(groups, ())))
    return sorted(purchases, key=lambda each: (each.price, len(each.groups)))
