"""Look-ahead: what free room is worth, judged by the pods that the cluster really runs."""

import math
from collections.abc import Sequence

from fleet.floor import Rates, shadow_rates
from fleet.groups import Group
from fleet.plan import Advice
from fleet.resources import Resources, total

FOLLOWING = 0.1
"""The pods expected soon enough to use spare room, as a share of those the cluster runs."""
TRUST = 0.9


def market(groups: Sequence[Group], advice: Advice) -> tuple[tuple[Resources, float], ...]:
    """The usable room and price of each distinct elastic machine."""
    offers = (
        (advice.rooms[g.id].usable if g.id in advice.rooms else g.machine.allocatable, g.machine.price)
        for g in groups
        if g.elastic and g.machine
    )
    return tuple(dict.fromkeys(offers))


class Outlook:
    def __init__(self, advice: Advice, groups: Sequence[Group]) -> None:
        self._mix = advice.mix
        demand = total([kind.requests.times(math.ceil(kind.weight)) for kind in self._mix])
        self.rates = shadow_rates(demand, market(groups, advice)) if self._mix else Rates()

    def worth(self, group: str, room: Resources, count: int, used: Resources) -> float:
        """Dollars an hour that later pods should save by what `used` leaves of `count` nodes."""
        free = Resources(*(min(a, b) for a, b in zip(room.times(count).minus(used), room, strict=True)))
        kinds = [kind for kind in self._mix if group in kind.groups and free.holds(kind.requests)]
        blend = [sum(kind.requests[k] * kind.weight for kind in kinds) for k in range(4)]
        expected = sum(rate * amount for rate, amount in zip(self.rates, blend, strict=False))
        if not expected:
            return 0.0
        filled = expected * min(free[k] / blend[k] for k in range(4) if blend[k])
        expected *= FOLLOWING
        return TRUST * expected * -math.expm1(-filled / expected)
