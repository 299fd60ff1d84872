"""One trace, one set of pools, one policy: run it and add up the bill."""

import bisect
import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

from fleet.core.quantity import HOUR
from simulator.autoscaler import Autoscaler
from simulator.estate import Estate
from simulator.policy import Policy
from simulator.scheduler import Scheduler
from simulator.trace import Trace
from simulator.workloads import Script, template_of
from simulator.world import Lease, World

SETTLE = 900.0
"""Billing goes on for this long after the last pod, which is time for any policy to give its nodes back."""
LEAST_OVERTIME = 24 * HOUR
"""Jobs that are late get this long to finish, or twice the trace's length if that is more."""
CHECKS = 200


@dataclass(frozen=True)
class Outcome:
    setting: str
    cost: float
    waste: float
    evictions: int
    wait_mean: float
    wait_p99: float
    unrun: int
    """Jobs that never finished, and replicas that waited so long that they were scaled in first."""
    leases: tuple[Lease, ...]
    surges: int = 0
    downtime: float = 0.0
    """Seconds, summed over Deployments, for which an eviction left one with no Ready pod."""

    @property
    def moves(self) -> int:
        return self.evictions + self.surges

    @property
    def node_seconds(self) -> float:
        return sum(lease.end - lease.start for lease in self.leases)


class Simulation:
    """A trace on an estate, ready to run under any policy. Pods that fit no pool are set aside."""

    def __init__(self, trace: Trace, estate: Estate, seed: int = 0) -> None:
        self.estate = estate
        self.seed = seed
        self.pools_for = cache(lambda requests: estate.pools_for(template_of(requests)))
        self.misfits = tuple(row for row in trace.rows if not self.pools_for(row.requests))
        self.trace = Trace(tuple(row for row in trace.rows if self.pools_for(row.requests)))

    @cached_property
    def script(self) -> Script:
        return Script(self.trace)

    @cached_property
    def floor_by_time(self) -> list[tuple[float, float]]:
        machines = [(machine.allocatable, machine.price) for machine in self.estate.elastic.values()]
        return self.trace.floor(self.estate.fixed_room, machines)

    @property
    def floor(self) -> float:
        return self.floor_by_time[-1][1]

    def run(self, policy: Policy, progress: Callable[[float], None] | None = None) -> Outcome:
        outcome = self.run_within(math.inf, policy, progress)
        assert outcome is not None
        return outcome

    def run_within(
        self, waste: float, policy: Policy, progress: Callable[[float], None] | None = None
    ) -> Outcome | None:
        """Like `run`, but gives up once the policy has wasted more than this, since waste only adds up."""
        trace = self.trace
        world = World(self.estate, trace.start, self.seed)
        for group in self.estate.groups:
            world.buy(group, group.target, running=True)
        self.script.play(world)
        scheduler, autoscaler = Scheduler(world, policy.scorer), Autoscaler(world, policy)
        span = trace.end - trace.start
        check_at, stop = trace.start, trace.end + max(LEAST_OVERTIME, 2 * span)
        events, busy = world.events, True
        while events and events[0][0] <= stop:
            world.now, _, action = heapq.heappop(events)
            action()
            if world.changed:
                scheduler.run()
                world.changed = False
                autoscaler.notice()
            if busy and world.now >= trace.end and not world.jobs:
                busy, stop = False, world.now + SETTLE
            if world.now >= check_at:
                check_at = world.now + span / CHECKS
                if waste < math.inf and self._wasted(world) > waste:
                    return None
                if progress:
                    progress(min(1.0, (world.now - trace.start) / span))
        world.now = stop
        return self._outcome(world, policy)

    def _wasted(self, world: World) -> float:
        """A low estimate: it allows the floor up to the next change in demand."""
        index = min(bisect.bisect(self.floor_by_time, (world.now,)), len(self.floor_by_time) - 1)
        return _cost(world.bill()) - self.floor_by_time[index][1]

    def _outcome(self, world: World, policy: Policy) -> Outcome:
        left = [pod for family in world.families for pod in family.pods]
        waits = sorted(
            world.waits + [pod.waited + (0 if pod.node else world.now - pod.created) for pod in left]
        )
        leases = world.bill()
        return Outcome(
            policy.setting,
            _cost(leases),
            _cost(leases) - self.floor,
            world.evictions,
            sum(waits) / len(waits),
            waits[math.ceil(0.99 * len(waits)) - 1],
            world.unrun + len(left),
            tuple(leases),
            world.surges,
            world.downtime,
        )


def _cost(leases: list[Lease]) -> float:
    return sum([(end - start) * price for _, start, end, price in leases]) / HOUR
