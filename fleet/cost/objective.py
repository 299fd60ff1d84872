"""What nodes, spare room and moves are worth. Buying, releasing and replacing all weigh them here.

Spare room is worth the pods that would come to fill it, at what they cost on the machine that suits them
best. They are the cluster's own average pod, so CPU with no memory beside it, or the reverse, is worthless.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet import tuning
from fleet.config.pools import Pool
from fleet.core.resources import NOTHING, Rates, Resources
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.pods import Pod
from fleet.scheduling.allocatable import NextNodes
from fleet.scheduling.simulation import SimulatedNode
from fleet.state import Churn, PodClass


class Move(NamedTuple):
    pod: Pod
    to: SimulatedNode


class _AveragePod(NamedTuple):
    requests: tuple[float, ...] = ()
    price: float = 0.0
    """Dollars an hour, on the machine that suits it best."""
    running: float = 0.0
    """How many the cluster runs."""

    def copies(self, free: Resources) -> float:
        shares = [has / asks for has, asks in zip(free, self.requests, strict=False) if asks]
        return max(0.0, min(shares, default=0.0) - tuning.FRAGMENT)


@dataclass(frozen=True)
class Valuation:
    """Worth is in dollars an hour and cost in dollars. The default knows no cluster, and values no room."""

    next_nodes: NextNodes = field(default_factory=lambda: NextNodes({}))
    rates: Rates = field(default_factory=Rates)
    mix: Sequence[PodClass] = ()
    churn: Churn = field(default_factory=Churn)
    look_ahead: bool = False
    reserving: bool = False
    """Headroom is kept, so nodes are bought before the pods that will use them are known."""
    pinned: float = 0.0
    """The share of the pending pods that will never be moved once they run."""
    moved: Mapping[str, float] = field(default_factory=dict)
    """By workload, how many times each of its pods has lately been moved."""
    _averages: dict[object, _AveragePod] = field(default_factory=dict, compare=False, repr=False)

    # Nodes and room

    def work(self, info: NodeInfo) -> float:
        """What a node's pods would cost if they were perfectly packed."""
        return self.rates.value(info.demand)

    def room(self, group: str, free: Resources) -> float:
        """What some room on one of an elastic group's nodes would save, once pods came to it."""
        average = self._average(group)
        return average.price * average.copies(free)

    def purchase(self, group: str, room: Resources, price: float, count: int, used: Resources) -> float:
        """What `count` new nodes holding `used` should gain or lose by the pods that come and go later."""
        gain = joining = 0.0
        if self.look_ahead and (average := self._average(group)).price:
            free = Resources(*map(min, room.times(count).minus(used), room))
            running, movable = average.running * average.price, 1 - self.pinned
            following = tuning.FOLLOWING * movable + tuning.FOLLOWING_PINNED * self.pinned
            expected = following * running + tuning.GROWING * self.churn.growth * movable
            gain = min(expected * -math.expm1(-self.room(group, free) / expected), price)
            growing, joining = movable * bool(self.churn.growth), average.copies(free)
            gain *= 1 if self.reserving else 1 - tuning.LATER_CHOICE * (1 - growing)
            # Some of a node is free all the time, so large nodes cost a small fleet more.
            fleet = running + self.churn.growth + price * count
            gain -= movable * self._part_filled * price * price * count / fleet
        return gain - price * count * self._stranded((used.pods + joining) / count)

    @property
    def _part_filled(self) -> float:
        """The nodes' worth of room that a changing demand leaves free."""
        short_lived = max(0.0, 1 - self.life / tuning.LEISURELY)
        growing = tuning.PART_FILLED * bool(self.churn.growth)
        return growing + tuning.PART_FILLED_RESTLESS * short_lived * self._habit

    @property
    def _habit(self) -> float:
        """From 0 to 1, how far churn is the rule, and not one wave of demand."""
        return min(1.0, max(0.0, self.churn.unrest - tuning.QUIET) / (tuning.HABITUAL - tuning.QUIET))

    # Moves

    @property
    def life(self) -> float:
        """Hours that a saving is expected to last: as long as the elastic nodes take to come and go."""
        churn = self.churn
        return min(tuning.HORIZON, 2 * churn.size / churn.speed if churn.speed else math.inf)

    def idle_time(self, pool: Pool) -> float:
        """A pool's idle time, with the default cut short where it has long been churning."""
        stated = pool.workload_class or pool.idle_time is not None
        hurried = self.churn.unrest > tuning.RESTLESS and pool.name in self.churn.changed and not stated
        return pool.pace.idle_time * (min(1.0, self.life / tuning.LEISURELY) ** 2 if hurried else 1.0)

    def disruption(self, info: NodeInfo) -> float:
        """The cost of moving a node's pods. A stated thrift prices them all alike."""
        pool = pool_of(info)
        pods = [pod for pod in info.movable if not pod.template.placeholder]
        if pool.thrift:
            return tuning.MOVE_COST * len(pods) / pool.thrift
        # Where replicas come and go, a scale-in may make the move for nothing. But where nodes last only
        # minutes, waiting for one is much of their bill.
        habit = 1.0 if self.churn.growth else self._habit  # Growth is about to use the room.
        needless = tuning.MOVED_IN_VAIN * habit * math.sqrt(min(1.0, self.life / tuning.LEISURELY))
        return tuning.MOVE_COST * sum(map(self._burden, pods)) * (1 + needless) / pool.pace.thrift

    def _burden(self, pod: Pod) -> float:
        """What a move costs a pod's workload, as a multiple of the least."""
        # A pod that has once failed its probe seems to have taken all that time to start.
        startup = pod.ready_since - pod.scheduled
        slowness = startup / tuning.SLOW_START if 0 < startup < tuning.POD_STARTUP else 0.0
        return (1 + slowness) * (1 + tuning.MOVED_AGAIN * self.moved.get(pod.template.workload, 0.0))

    def lost_work(self, info: NodeInfo, now: float) -> float:
        """The dollars spent so far on a node's Jobs, except those that say they are safe to evict."""
        jobs = [p for p in info.evictees if p.template.job and p.scheduled and not p.template.safe_to_evict]
        return sum([self.rates.value(pod.template.requests) * (now - pod.scheduled) / 3600 for pod in jobs])

    def freed(self, infos: Sequence[NodeInfo], moves: Sequence[Move]) -> float:
        """What the elastic nodes' free room gains in worth. On fixed nodes, room is there to be used."""
        if not self.churn.speed:
            return 0.0
        left: dict[SimulatedNode, Resources] = {}
        for pod, to in moves:
            left[to] = left.get(to, to.free).minus(pod.template.requests)
        after = sum([self.room(to.info.group_id, free) for to, free in left.items()])
        before = sum([self.room(to.info.group_id, NOTHING if to.info.new else to.free) for to in left])
        return after - before - sum([self.room(info.group_id, info.free) for info in infos])

    def in_use(self, worth: float) -> float:
        """The hours for which room of this worth would be filled, after demand had grown into it."""
        return max(0.0, self.life - abs(worth) / self.churn.speed) if self.churn.speed else 0.0

    def regret(self, info: NodeInfo, moves: Sequence[Move], saving: float) -> float:
        """The dollars lost later by a drain whose pods take up room that is worth more than their node."""
        freed = self.freed([info], moves) if moves else 0.0
        return min(max(0.0, -freed - saving) * self.in_use(freed), saving * tuning.LONGEST_REGRET / 3600)

    def swap_gain(self, saving: float, freed: float, cost: float) -> float:
        return saving * self.life + freed * self.in_use(freed) - tuning.PRUDENCE * cost

    def _stranded(self, pods_per_node: float) -> float:
        return tuning.STRANDING * self.pinned * (1 - 1 / max(1.0, pods_per_node))

    def _average(self, group: str) -> _AveragePod:
        """Of the classes that a group would take."""
        if group not in self._averages:
            mix = tuple([each for each in self.mix if group in each.groups])
            if mix not in self._averages:
                self._averages[mix] = self._average_of(mix) if mix else _AveragePod()
            self._averages[group] = self._averages[mix]
        return self._averages[group]

    def _average_of(self, mix: Sequence[PodClass]) -> _AveragePod:
        pods = sum([each.weight for each in mix])
        sums = [sum([each.weight * each.template.requests[k] for each in mix]) for k in range(4)]
        average = _AveragePod(tuple([amount / pods for amount in sums]))
        takers = frozenset.intersection(*(each.groups for each in mix))
        infos = [info for id_, info in self.next_nodes.by_group.items() if id_ in takers]
        open_ = [info for info in infos if info.group and info.group.can_grow] or infos
        prices = (i.price * (1 + self._stranded(n)) / n for i in open_ if (n := average.copies(i.room)))
        return average._replace(price=min(prices, default=0.0), running=pods)


def patience(cost: float, saving: float) -> float:
    """The seconds for which a saving must have been on offer before pods are moved for it.

    Demand may return, or a scale-in may empty the node for free. Waiting until the money lost equals the
    cost of the move is never worse than twice the best choice in hindsight.
    """
    return cost * 3600 / saving if cost and saving else 0.0
