"""A baseline: Karpenter 1.14, with one NodePool that may buy the machine of every elastic pool."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fleet.core.quantity import show_seconds
from simulator import scheduler
from simulator.flags import Flags
from simulator.karpenter_disruption import Disruption, Settings
from simulator.karpenter_packing import Packer
from simulator.policy import Option
from simulator.world import SimNode, World

BATCH_IDLE, BATCH_MOST = 1.0, 10.0
"""A batch of pending pods ends when none has come for the first, or after the second."""
REQUEUE = 10.0


@dataclass(frozen=True)
class Karpenter(Settings):
    packing: bool = False

    @property
    def flags(self) -> Flags:
        """They only say for how long after the last pod nodes may stay."""
        return Flags(scale_down_unneeded_time=self.consolidate_after)

    @property
    def scorer(self) -> scheduler.Scorer:
        return scheduler.packing if self.packing else scheduler.stock

    @property
    def setting(self) -> str:
        parts = [
            self.consolidation,
            f"after {show_seconds(self.consolidate_after)}",
            f"budget {self.budget}%",
        ]
        parts += ["jobs not disrupted"] * self.spares_jobs
        return ", ".join([*parts, "packing scheduler" if self.packing else "stock scheduler"])

    def start(self, world: World, rouse: Callable[[], None]) -> "Provisioner":
        return Provisioner(world, self)


class Provisioner:
    """It buys and removes nodes itself, and tells the cluster-autoscaler of no group."""

    def __init__(self, world: World, settings: Settings) -> None:
        self.world, self.packer = world, Packer(world)
        self.disruption = Disruption(world, settings, self.packer, self._trigger)
        self.newest_pending = 0
        self.batch_began = self.batch_ends = self.requeue_at = math.inf
        for pool in self.packer.pools.values():
            world.top_up(pool.name, pool.min)

    def sizes(self) -> Mapping[str, tuple[int, int]]:
        return {}

    def keeps(self, node: SimNode) -> bool:
        return True

    def choose(self, options: Sequence[Option]) -> None:
        return None

    def notice(self) -> None:
        pending = self.world.pending
        if pending and (newest := next(reversed(pending)).serial) > self.newest_pending:
            self.newest_pending = newest
            self._trigger()
        self.disruption.notice()

    def _trigger(self) -> None:
        now = self.world.now
        self.batch_began = min(self.batch_began, now)
        self.batch_ends = min(now + BATCH_IDLE, self.batch_began + BATCH_MOST)
        self.world.at(self.batch_ends, self._provision)

    def _provision(self) -> None:
        world, packer = self.world, self.packer
        if world.now not in (self.batch_ends, self.requeue_at):
            return
        self.batch_began = self.batch_ends = self.requeue_at = math.inf
        if packer.waiting() and (packing := packer.pack(packer.nodes())):
            packer.nominate(packing.homes)
            for claim in packing.claims:
                packer.launch(claim)
            self.requeue_at = world.now + REQUEUE
            world.at(self.requeue_at, self._provision)
