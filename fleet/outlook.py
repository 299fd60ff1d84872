"""Look-ahead: what free room is worth, judged by the pods that the cluster really runs.

Pods arrive in ones and twos, and the cheapest node for each batch is a small, badly filled one. So a node is
credited with the pods that would come to fill it. They are dealt from the cluster's own mix, because room
of the wrong size or the wrong proportions is worth nothing.
"""

import math
import random
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fleet.floor import Rates
from fleet.groups import Group
from fleet.plan import Advice, Kind
from fleet.resources import Resources, total
from fleet.scene import Scene

FOLLOWING = 3.0
"""The pods expected soon enough to use spare room, as a multiple of those that the cluster runs."""
FOLLOWING_PINNED = 0.03
"""The same where pods cannot be moved, so that a node that proves too large can never be swapped."""
STRANDING = 0.1
"""The share of a node expected to sit idle when its pods cannot be moved and end at different times."""
CHOICE = 0.04
"""What later pods gain by having a machine chosen to suit them, as they do when they find no room."""
MISFITS = 12
"""A node counts as full once this many pods in a row do not fit."""
_DEALS = 8
_HAND = 120


def market(groups: Sequence[Group], advice: Advice) -> tuple[tuple[Resources, float], ...]:
    """The usable room and price of each distinct elastic machine."""
    offers = (
        (advice.rooms[g.id].usable if g.id in advice.rooms else g.machine.allocatable, g.machine.price)
        for g in groups
        if g.elastic and g.machine
    )
    return tuple(dict.fromkeys(offers))


def overflow(scene: Scene) -> Resources:
    """What the fixed pools cannot hold, taken to be at least a tenth of all demand so that it has a price."""
    demand = total([site.host.demand for site in scene.sites.values()])
    fixed = [s.host for s in scene.sites.values() if s.pool and not s.elastic]
    excess = demand.minus(total([host.node.allocatable.minus(host.overhead) for host in fixed]))
    return Resources(*(max(over, math.ceil(whole / 10)) for over, whole in zip(excess, demand, strict=True)))


class _Filling(NamedTuple):
    value: float
    pods: float


class Outlook:
    def __init__(self, advice: Advice, groups: Sequence[Group]) -> None:
        mix = advice.mix
        self._stranding = STRANDING * advice.pinned
        self._rates = advice.rates
        self._choice = 0.0 if advice.reserving else CHOICE
        self._following = FOLLOWING + (FOLLOWING_PINNED - FOLLOWING) * advice.pinned
        self._kinds: dict[str, tuple[Kind, ...]] = {}
        self._markups: list[tuple[float, frozenset[Kind]]] = []
        for group in groups:
            if group.can_grow and group.machine and group.id in advice.rooms:
                room = advice.rooms[group.id].usable
                kinds = tuple(kind for kind in mix if group.id in kind.groups and room.holds(kind.requests))
                if kinds and (full := _fill(room, kinds, self._rates)).value:
                    self._kinds[group.id] = kinds
                    markup = group.machine.price * (1 + self._idle(full.pods)) / full.value
                    self._markups.append((markup, frozenset(kinds)))

    def worth(self, group: str, room: Resources, price: float, count: int, used: Resources) -> float:
        """Dollars an hour that `count` nodes holding `used` should gain or lose by what comes later."""
        gain = joining = 0.0
        if kinds := self._kinds.get(group):
            free = Resources(*map(min, room.times(count).minus(used), room))
            value, joining = _fill(free, kinds, self._rates)
            expected = self._following * sum(self._rates.value(kind.requests) * kind.weight for kind in kinds)
            # Those pods would otherwise go to the best machine for them, which is never quite full either.
            markup = min(markup for markup, takes in self._markups if takes.issuperset(kinds))
            gain = (1 - self._choice) * min(markup * expected * -math.expm1(-value / expected), price)
        return gain - price * count * self._idle((used.pods + joining) / count)

    def _idle(self, pods_per_node: float) -> float:
        return self._stranding * (1 - 1 / max(1.0, pods_per_node))


@lru_cache(maxsize=256)
def _deck(kinds: tuple[Kind, ...]) -> list[Resources]:
    requests, weights = [kind.requests for kind in kinds], [kind.weight for kind in kinds]
    return random.Random(0).choices(requests, weights, k=_DEALS * _HAND)


@lru_cache(maxsize=256)
def _fill(free: Resources, kinds: tuple[Kind, ...], rates: Rates) -> _Filling:
    """What some room takes, on average, before several pods in a row do not fit."""
    deck = _deck(kinds)
    value = pods = 0.0
    for start in range(0, len(deck), _HAND):
        left, misfits = free, 0
        for requests in deck[start : start + _HAND]:
            if left.holds(requests):
                left, misfits = left.minus(requests), 0
            elif (misfits := misfits + 1) == MISFITS:
                break
        value += rates.value(free.minus(left))
        pods += free.pods - left.pods
    return _Filling(value / _DEALS, pods / _DEALS)
