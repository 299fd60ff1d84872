"""The baselines: the cluster-autoscaler alone, with one of its own expanders."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fleet.catalog.prices import pod_price
from fleet.core import marks
from fleet.core.quantity import MIB, show_seconds
from fleet.core.resources import Resources, total
from fleet.model.pods import Owner, PodTemplate
from simulator import scheduler, workloads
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


@dataclass(frozen=True)
class Upstream:
    flags: Flags = Flags()  # noqa: RUF009
    expander: str = "least-waste"
    packing: bool = False
    only: tuple[str, ...] = ()
    """Use just these pools, in this order of preference, and let them grow without limit."""
    placeholders: int = 0
    placeholder: Resources = Resources()  # noqa: RUF009
    """The requests of each of that many low-priority pods, kept for the whole run."""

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
    """A provider with static bounds. Zones cost the same, so each pool is offered as one group."""

    def __init__(self, world: World, policy: Upstream) -> None:
        self.world = world
        self.score = EXPANDERS[policy.expander]
        self.only = policy.only
        self._sizes = {}
        for pool in world.estate.config.pools:
            if pool.elastic:
                most = pool.max if not policy.only else 100_000 if pool.name in policy.only else pool.min
                group = next(group for group in world.estate.groups if group.pool == pool.name)
                world.buy(group, pool.min, running=True)
                if most:
                    self._sizes[group.id] = (pool.min, most)

    def sizes(self) -> Mapping[str, tuple[int, int]]:
        return self._sizes

    def keeps(self, node: SimNode) -> bool:
        return False

    def choose(self, options: Sequence[Option]) -> Option:
        if self.only:
            return min(options, key=lambda option: self.only.index(option.group.pool))
        scores = [self.score(option, len(self.world.open)) for option in options]
        best = min(scores)
        return self.world.random.choice(
            [o for o, score in zip(options, scores, strict=True) if score == best]
        )

    def notice(self) -> None:
        """Nothing here watches the cluster."""
