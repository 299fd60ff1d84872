"""What moving pods does to the bill in the long run.

A move lowers the bill at once, but it also uses up free room, and where demand changes that room would soon
have saved a purchase. So a move counts twice over: by the price of the nodes that go, and by the change in
room that the cluster's usual pods could use. CPU with no memory beside it, or the reverse, is worth nothing.
"""

from collections.abc import Sequence
from functools import cached_property

from fleet.plan import Advice, Kind
from fleet.resources import NOTHING, Resources
from fleet.scene import Scene, Site
from fleet.space import Bin, Move
from fleet.tempo import Tempo

LONGEST = 3.0
"""Hours beyond which no saving is counted on."""

_Usual = tuple[float, ...]
"""The requests of the average pod."""


class Payoff:
    def __init__(self, scene: Scene, advice: Advice, mix: Sequence[Kind], tempo: Tempo) -> None:
        self.life = min(LONGEST, tempo.life)
        """Hours that a saving is expected to last."""
        self.tempo = tempo
        self._scene = scene
        self._rooms = advice.rooms
        self._mix = mix
        self._usual: dict[frozenset[int], tuple[_Usual, float]] = {}

    def worth(self, group: str, free: Resources) -> float:
        """Dollars an hour that some room on an elastic group's nodes would save, once pods came to it."""
        if not (self.tempo.speed and (kinds := self._takes.get(group))):
            return 0.0
        if kinds not in self._usual:
            self._usual[kinds] = self._average(kinds)
        usual, price = self._usual[kinds]
        return price * _copies(free, usual)

    def freed(self, sites: Sequence[Site], moves: Sequence[Move]) -> float:
        """What the elastic nodes' free room gains in worth. On fixed nodes, room is there to be used."""
        left: dict[Bin, Resources] = {}
        for pod, to in moves:
            left[to] = left.get(to, to.free).minus(pod.shape.requests)
        after = sum([self.worth(to.group, free) for to, free in left.items()])
        before = sum([self.worth(to.group, to.free if to.site else NOTHING) for to in left])
        return after - before - sum([self.worth(s.group.id, s.host.free) for s in sites if s.group])

    def in_use(self, room: float) -> float:
        """The hours for which room of this worth would be filled, after demand had grown into it."""
        return max(0.0, self.life - abs(room) / self.tempo.speed) if self.tempo.speed else 0.0

    @cached_property
    def _takes(self) -> dict[str, frozenset[int]]:
        """The kinds in the mix that each elastic group would take."""
        return {
            id_: frozenset(n for n, kind in enumerate(self._mix) if id_ in kind.groups) for id_ in self._rooms
        }

    def _average(self, kinds: frozenset[int]) -> tuple[_Usual, float]:
        """The average pod of some kinds, and what it costs on the machine that suits it best."""
        mix = [self._mix[n] for n in sorted(kinds)]
        pods = sum([kind.weight for kind in mix])
        usual = tuple(sum([kind.weight * kind.requests[k] for kind in mix]) / pods for k in range(4))
        prices = (
            group.machine.price / copies
            for id_, takes in self._takes.items()
            if takes >= kinds and (group := self._scene.groups[id_]).machine
            if (copies := _copies(self._rooms[id_].usable, usual))
        )
        return usual, min(prices, default=0.0)


def _copies(free: Resources, usual: _Usual) -> float:
    return max(0.0, min([has / asks for has, asks in zip(free, usual, strict=False) if asks], default=0.0))
