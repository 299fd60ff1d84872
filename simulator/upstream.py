"""The baselines: the cluster-autoscaler alone, with one of its own expanders."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fleet.catalog.prices import pod_price
from fleet.core import marks
from fleet.core.quantity import MIB, show_seconds
from fleet.core.resources import Resources, total
from fleet.model.groups import Group
from fleet.model.pods import Owner, PodTemplate
from simulator import scheduler, workloads
from simulator.estate import Estate
from simulator.flags import Flags
from simulator.policy import Option
from simulator.world import SimNode, World

STABILISER = Resources(500, 500 * MIB)
PREFERRED_CORES = ((2, 1), (6, 2), (20, 4), (60, 8), (200, 16), (math.inf, 32))
"""The node size that the price expander favours, up to each size of cluster."""
GPU_UNFITNESS = 1000.0


def least_waste(option: Option, cluster_size: int) -> float:
    assert option.group.machine is not None
    bought, asked = option.group.machine.capacity.times(option.nodes), _asked(option)
    return (bought.cpu - asked.cpu) / bought.cpu + (bought.memory - asked.memory) / bought.memory


def price(option: Option, cluster_size: int) -> float:
    machine = option.group.machine
    assert machine is not None
    preferred = 1000 * next(cores for most, cores in PREFERRED_CORES if cluster_size <= most)
    mismatch = max(preferred / machine.capacity.cpu, machine.capacity.cpu / preferred)
    unfitness = 1 + (mismatch - 1) * (1 - math.tanh((option.nodes - 1) / 15))
    ratio = (machine.price * option.nodes + pod_price(STABILISER)) / (
        pod_price(_asked(option)) + pod_price(STABILISER)
    )
    return (GPU_UNFITNESS if machine.capacity.gpu else unfitness) * ratio


def _asked(option: Option) -> Resources:
    return total([pod.family.template.requests for pod in option.pods])


EXPANDERS = {"least-waste": least_waste, "price": price}
"""Those that the baselines are tuned over."""
SPOT_FIRST = "spot-first"
"""The priority expander, with Spot pools above the rest."""
_SCORES: dict[str, Callable[[Option, int], float]] = EXPANDERS | {
    SPOT_FIRST: lambda option, _: not (option.group.machine and option.group.machine.spot),
    "most-pods": lambda option, _: -len(option.pods),
    "least-nodes": lambda option, _: option.nodes,
    "random": lambda option, _: 0,
}
CHAINED = (SPOT_FIRST, "priority", *(name for name in _SCORES if name != SPOT_FIRST))


@dataclass(frozen=True)
class Upstream:
    flags: Flags = Flags()  # noqa: RUF009
    expander: str = "least-waste"
    """Or several, parted by commas. Each breaks the ties of the one before."""
    packing: bool = False
    only: tuple[str, ...] = ()
    """Use just these pools, in this order of preference, and let them grow without limit.

    A history's pods that accept none of them get the other pools.
    """
    placeholders: int = 0
    placeholder: Resources = Resources()  # noqa: RUF009
    """The requests of each of that many low-priority pods, kept for the whole run."""
    priorities: tuple[tuple[int, str], ...] = ()
    """The priority expander's patterns."""

    def rank(self, estate: Estate, group: Group) -> tuple[int, ...]:
        """Its priority, if it has one. The autoscaler knows a group by its MIG's URL."""
        zone, _, name = group.id.partition("/")
        url = f"https://www.googleapis.com/compute/v1/projects/{estate.config.project}/zones/{zone}/instanceGroups/{name}"
        return max(((rank,) for rank, pattern in self.priorities if re.search(pattern, url)), default=())

    @property
    def scorer(self) -> scheduler.Scorer:
        return scheduler.packing if self.packing else scheduler.stock

    @property
    def setting(self) -> str:
        flags = self.flags
        parts = [
            " and ".join(self.only) or self.expander,
            f"scan {show_seconds(flags.scan_interval)}",
            f"unneeded {show_seconds(flags.scale_down_unneeded_time)}",
            f"threshold {flags.scale_down_utilization_threshold:g}",
            "packing scheduler" if self.packing else "stock scheduler",
        ]
        return ", ".join(parts + [f"{self.placeholders} placeholders"] * bool(self.placeholders))

    def start(self, world: World, rouse: Callable[[], None]) -> "InTree":
        if self.placeholders:
            template = PodTemplate(
                self.placeholder,
                labels={marks.PLACEHOLDER: "spare"},
                owner=Owner("ReplicaSet", "spare"),
                priority=marks.PLACEHOLDER_PRIORITY,
            )
            workloads.scale(world, world.family("spare", template), self.placeholders)
        return InTree(world, self)


class InTree:
    """A provider with static bounds, which a pool's groups share.

    Zones cost the same, so each pool is offered as one group unless the pods are a history's.
    """

    def __init__(self, world: World, policy: Upstream) -> None:
        self.world = world
        self.chain, self.only = policy.expander.split(","), policy.only
        self.ranks = {group.id: policy.rank(world.estate, group) for group in world.estate.groups}
        self.pools: list[tuple[list[str], int, int]] = []
        self._sizes: tuple[int, dict[str, tuple[int, int]]] = -1, {}
        for pool in world.estate.config.pools:
            if pool.elastic:
                unused = policy.only and not world.recorded
                most = 100_000 if pool.name in policy.only else pool.min if unused else pool.max
                groups = [group for group in world.estate.groups if group.pool == pool.name]
                if world.recorded:
                    world.top_up(pool.name, pool.min)
                else:
                    world.buy((groups := groups[:1])[0], pool.min, running=True)
                if most or world.recorded:
                    self.pools.append(([group.id for group in groups], pool.min, most))

    def sizes(self) -> Mapping[str, tuple[int, int]]:
        if self._sizes[0] != self.world.resizes:
            members, sizes = self.world.members, {}
            for groups, least, most in self.pools:
                size, left = sum(len(members[group]) for group in groups), least
                for group in groups:
                    kept = left if group == groups[-1] else min(left, len(members[group]))
                    sizes[group], left = (kept, most - size + len(members[group])), left - kept
            self._sizes = self.world.resizes, sizes
        return self._sizes[1]

    def keeps(self, node: SimNode) -> bool:
        return False

    def choose(self, options: Sequence[Option]) -> Option:
        if chosen := [option for option in options if option.group.pool in self.only]:
            return min(chosen, key=lambda option: self.only.index(option.group.pool))
        for name in self.chain:
            if name == "priority":
                top = max(self.ranks[option.group.id] for option in options)
                options = [option for option in options if self.ranks[option.group.id] == top]
            else:
                scores = [_SCORES[name](option, len(self.world.open)) for option in options]
                best = min(scores)
                options = [option for option, score in zip(options, scores, strict=True) if score == best]
        return self.world.random.choice(options)

    def notice(self) -> None:
        """Nothing here watches the cluster."""
