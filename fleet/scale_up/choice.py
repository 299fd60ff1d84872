"""The expander's choice: which of the autoscaler's options wastes the least money.

Every option is priced as a way to run all the pending pods: its own nodes, plus the nodes that the pods it
leaves out would then need, less what the cluster's usual pods are expected to make of the room left over.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from fleet import tuning
from fleet.config import Config
from fleet.core.resources import NOTHING, Resources, total
from fleet.cost.objective import Valuation
from fleet.model.groups import Group
from fleet.model.prepaid import Margin
from fleet.plan import ProviderPolicy

# Only where no group's price is known: rough dollars an hour for a millicore, a byte and a GPU.
_NOMINAL = (0.03 / 1000, 0.004 / 2**30, 1.0)
_SAME = 1e-6


class Offer(NamedTuple):
    group: str
    count: int  # type: ignore[assignment]
    pods: Mapping[str, Resources]
    allocatable: Resources | None = None


class Score(NamedTuple):
    """One option's figures, in dollars an hour. The lowest `total` wins."""

    group: str
    pool: str
    count: int  # type: ignore[assignment]
    pods: int
    cost: float = 0.0
    left_out: float = 0.0
    """What the pods it does not take would cost elsewhere."""
    credit: float = 0.0
    """What its spare room is expected to save."""
    excluded: str = ""

    @property
    def total(self) -> float:
        return self.cost + self.left_out - self.credit


class Choice(NamedTuple):
    group: str | None
    reason: str
    scores: tuple[Score, ...]


class _Option(NamedTuple):
    offer: Offer
    pool: str
    zone: str
    price: float
    room: Resources
    pods: frozenset[str]
    demand: Resources


def choose(
    offers: Sequence[Offer], config: Config, groups: Sequence[Group], policy: ProviderPolicy
) -> Choice:
    """The same offers give the same choice in any order."""
    known, margin = {group.id: group for group in groups}, Margin(groups)
    priorities = {pool.name: pool.priority for pool in config.pools}
    options, excluded = [], []
    for offer in sorted(offers, key=lambda each: each.group):
        group = known.get(offer.group)
        why = group and (group.problem or group.ban if group.elastic else "its pool is fixed")
        if group and why:
            excluded.append(Score(offer.group, group.pool, offer.count, len(offer.pods), excluded=why))
        else:
            options.append(_option(offer, group, policy, margin))
    if not options:
        reasons = "; ".join(f"{score.group}: {score.excluded}" for score in excluded)
        return Choice(None, f"no option may grow ({reasons})", tuple(excluded))

    doubted = [o for o in options if not o.pods.isdisjoint(policy.unsuited.get(o.offer.group, ()))]
    for option in doubted if len(doubted) < len(options) else ():
        why = "a pod might not work on its architecture, or its disk might not attach"
        options.remove(option)
        offer = option.offer
        excluded.append(Score(offer.group, option.pool, offer.count, len(offer.pods), excluded=why))

    top = max(priorities.get(option.pool, 0) for option in options)
    basket = _Basket(options, policy.valuation)
    ranked = []
    for option in options:
        score = basket.score(option)
        if (priority := priorities.get(option.pool, 0)) < top:
            excluded.append(score._replace(excluded=f"its priority {priority} is below {top}"))
        else:
            ranked.append((score, option))
    ranked.sort(key=lambda each: each[0].total)
    best, tied = _settle(ranked, groups)
    rest = [score for score, _ in ranked if score is not best]
    return Choice(best.group, _reason(best, rest, tied, excluded), (best, *rest, *excluded))


def _option(offer: Offer, group: Group | None, policy: ProviderPolicy, margin: Margin) -> _Option:
    demand = total(offer.pods.values())
    if group and group.machine:
        known = policy.valuation.next_nodes.by_group.get(group.id)
        room = known.room if known else group.machine.allocatable
        price = margin.price(group, offer.count)
        # After a template change, the autoscaler counts on nodes as large as the group's old ones.
        needed = math.ceil(_fill(demand, room) / (1 + tuning.TEMPLATE_TOLERANCE)) if known else 0
        if needed > offer.count:
            offer, price = offer._replace(count=needed), margin.price(group, needed) * tuning.SECOND_BOOT
    else:
        room = offer.allocatable or demand
        price = sum(rate * amount for rate, amount in zip(_NOMINAL, room, strict=False))
    pool, zone = (group.pool, group.zone) if group else ("", "")
    return _Option(offer, pool, zone, price, room, frozenset(offer.pods), demand)


class _Basket:
    """Prices ways of running all the pending pods. A set of pods is an integer, with a bit for each."""

    def __init__(self, options: list[_Option], valuation: Valuation) -> None:
        self._options, self._valuation = options, valuation
        requests = {uid: asked for option in options for uid, asked in option.offer.pods.items()}
        self._requests = np.array([*requests.values()], float).reshape(-1, len(NOTHING))
        bits = {uid: 1 << n for n, uid in enumerate(requests)}
        self._takes = {option.offer.group: sum(map(bits.__getitem__, option.pods)) for option in options}
        self._all = (1 << len(bits)) - 1
        self._remainders, self._demands = {0: 0.0}, dict[int, Resources]()
        self._costs: dict[tuple[str, int], float] = {}

    def score(self, option: _Option) -> Score:
        group, count, pods, _ = option.offer
        left_out = self._remainder(self._all ^ self._takes[group])
        credit = self._credit(option, count, option.demand)
        return Score(group, option.pool, count, len(pods), option.price * count, left_out, credit)

    def _credit(self, option: _Option, count: int, demand: Resources) -> float:
        return self._valuation.purchase(option.offer.group, option.room, option.price, count, demand)

    def _remainder(self, pods: int) -> float:
        """The cheapest of the options that take most of these pods, and so on for the rest."""
        steps = []
        while pods not in self._remainders:
            parts = [takes & pods for takes in self._takes.values()]
            most = max(map(int.bit_count, parts))
            largest = zip(self._options, parts, strict=True)
            costs = [(self._cost(option, part), part) for option, part in largest if part.bit_count() == most]
            cost, taken = min(costs, key=itemgetter(0))
            steps.append((pods, cost))
            pods ^= taken
        rest = self._remainders[pods]
        for earlier, cost in reversed(steps):
            rest = self._remainders[earlier] = cost + rest
        return rest

    def _cost(self, option: _Option, pods: int) -> float:
        if pods not in self._demands:
            bytes_ = np.frombuffer(pods.to_bytes(len(self._requests) // 8 + 1, "little"), np.uint8)
            chosen = np.unpackbits(bytes_, count=len(self._requests), bitorder="little")
            self._demands[pods] = Resources(*map(int, chosen @ self._requests))
        if (key := (option.offer.group, pods)) not in self._costs:
            # Its last node may be nearly empty, so only the others say how well such pods pack.
            fill = _fill(self._demands[pods], option.room)
            full = (option.offer.count - 1) * fill / (_fill(option.demand, option.room) or 1.0)
            count = min(option.offer.count, max(math.ceil(fill - _SAME), math.floor(full + _SAME) + 1))
            self._costs[key] = option.price * count - self._credit(option, count, self._demands[pods])
        return self._costs[key]


def _fill(demand: Resources, room: Resources) -> float:
    return max((asked / has for asked, has in zip(demand, room, strict=True) if has > 0), default=0.0)


def _settle(ranked: list[tuple[Score, _Option]], groups: Sequence[Group]) -> tuple[Score, bool]:
    """Break a tie at the top: most pods, then the emptiest zone, then the most nodes."""
    first, leader = ranked[0]
    machines = {group.id: group.machine.type for group in groups if group.machine}

    def ties(score: Score, option: _Option) -> bool:
        # A real node reports a little less room than its template, which must not part identical machines.
        twin = machines.get(score.group, "a") == machines.get(first.group, "b") and option.pods == leader.pods
        figures = (score.cost, first.cost) if twin else (score.total, first.total)
        return math.isclose(*figures, rel_tol=_SAME)

    elastic: Counter[str] = Counter()
    everything: Counter[str] = Counter()
    for group in groups:
        elastic[group.zone] += group.target * group.elastic
        everything[group.zone] += group.target
    tied = [each for each in ranked if ties(*each)]
    best, _ = min(
        tied,
        key=lambda t: (-t[0].pods, elastic[t[1].zone], everything[t[1].zone], -t[0].count, t[0].group),
    )
    return best, len(tied) > 1


def _reason(best: Score, rest: list[Score], tied: bool, excluded: list[Score]) -> str:
    text = f"{best.count} x {best.group} runs {best.pods} pending pod(s) for ${best.cost:.4f}/h"
    if best.left_out:
        text += f", leaving pods that cost ${best.left_out:.4f}/h elsewhere"
    if best.credit:
        text += f", with spare room worth ${best.credit:.4f}/h to the pods this cluster runs"
    if tied:
        return f"{text}; it ties with {rest[0].group} and keeps the zones most even"
    if rest:
        return f"{text}; the next best, {rest[0].group}, wastes ${rest[0].total - best.total:.4f}/h more"
    ending = f"{excluded[0].group} is out: {excluded[0].excluded}" if excluded else "the only option"
    return f"{text}; {ending}"
