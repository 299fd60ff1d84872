"""One trace, one set of pools, one policy: run it and add up the bill."""

import bisect
import copy
import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

from fleet.core.quantity import HOUR
from simulator.autoscaler import Autoscaler
from simulator.estate import Estate
from simulator.pace import runs_for
from simulator.policy import Policy
from simulator.scheduler import Scheduler
from simulator.trace import Row, Spec, Trace
from simulator.typical import typical
from simulator.workloads import Script, template_of
from simulator.world import STARVED, Lease, World

SETTLE = 900.0
"""Billing goes on for this long after the last pod, or more where the flags keep nodes for longer."""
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
    preemptions: int = 0
    excused_cost: float = 0.0
    """What the cost leaves out for nodes that only waited for a pass, where those are at intervals."""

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
        self._pools_for = cache(
            lambda kind: estate.pools_for(kind.template if isinstance(kind, Spec) else template_of(kind))
        )
        self.misfits = tuple(row for row in trace.rows if not self.pools_for(row))
        self.trace = Trace(tuple(row for row in trace.rows if self.pools_for(row)), trace.past)

    def pools_for(self, row: Row) -> frozenset[str]:
        return self._pools_for(row.spec or row.requests)

    @cached_property
    def script(self) -> Script:
        return Script(self.trace)

    @cached_property
    def floor_by_time(self) -> list[tuple[float, float]]:
        return self.trace.floor(self.estate.fixed_room, self.estate.market)

    @property
    def floor(self) -> float:
        return self.floor_by_time[-1][1]

    def run(self, policy: Policy, progress: Callable[[float], None] | None = None) -> Outcome:
        outcome = self.run_within(math.inf, policy, progress)
        assert outcome is not None
        return outcome

    def typical(self, policy: Policy, progress: Callable[[float], None] | None = None) -> Outcome:
        """Like `run`, but a small history is run with several seeds, and the typical outcome stands."""
        outcomes, runs, other = list[Outcome](), runs_for(self.trace), self

        def advance(done: float) -> None:
            if progress:
                progress((len(outcomes) + done) / runs)

        for _ in range(runs):
            outcomes.append(other.run(policy, advance))
            other = copy.copy(other)
            other.seed += 1
        return typical(outcomes, lambda each: each.cost)

    def run_within(
        self,
        waste: float,
        policy: Policy,
        progress: Callable[[float], None] | None = None,
        moves: float = math.inf,
    ) -> Outcome | None:
        """Like `run`, but gives up once the policy has wasted or moved more than this: both only add up."""
        trace = self.trace
        world = World(self.estate, trace.start, self.seed, trace.end - trace.start)
        for group in self.estate.groups:
            world.buy(group, group.target, running=True)
        for time, group in self.estate.changes:
            world.at(max(time, trace.start), partial(world.change, group))
        self.script.play(world)
        scheduler, autoscaler = Scheduler(world, policy.scorer), Autoscaler(world, policy)
        span = trace.end - trace.start
        check_at, stop = trace.start, trace.end + max(LEAST_OVERTIME, 2 * span)
        idle = max(policy.flags.scale_down_unneeded_time, policy.flags.scale_down_delay_after_add)
        events, busy = world.events, trace.past is None
        stop = stop if busy else trace.end
        while events and events[0][0] <= stop:
            world.now, _, action = heapq.heappop(events)
            action()
            if world.changed:
                scheduler.run()
                world.changed = False
                autoscaler.notice()
            if busy and world.now >= trace.end and not world.jobs:
                busy, stop = False, world.now + max(SETTLE, idle + SETTLE / 3)
            if world.now >= check_at:
                check_at = world.now + span / CHECKS
                if waste < math.inf and self._wasted(world) > waste:
                    return None
                if world.evictions + world.surges > moves:
                    return None
                if progress:
                    progress(min(1.0, (world.now - trace.start) / span))
        world.now = stop
        return self._outcome(world, policy)

    def _wasted(self, world: World) -> float:
        """A low estimate: it allows the floor up to the next change in demand."""
        index = min(bisect.bisect(self.floor_by_time, (world.now,)), len(self.floor_by_time) - 1)
        return cost_of(world.bill()) - self.floor_by_time[index][1]

    def _outcome(self, world: World, policy: Policy) -> Outcome:
        left = [pod for family in world.families for pod in family.pods]
        waits = world.waits + [pod.waited + (0 if pod.node else world.now - pod.created) for pod in left]
        if world.recorded:  # It stops with the cluster still running.
            left = [pod for pod in left if not pod.node and world.now > pod.created + STARVED]
        leases = world.bill()
        return Outcome(
            policy.setting,
            cost_of(leases),
            cost_of(leases) - self.floor,
            world.evictions,
            *wait_figures(waits, len(waits)),
            world.unrun + len(left),
            tuple(leases),
            world.surges,
            world.downtime,
            world.preemptions,
            world.excused_cost,
        )


def wait_figures(waits: list[float], pods: int) -> tuple[float, float]:
    """The mean for so many pods, and the 99th percentile."""
    waits = sorted(waits) or [0.0]
    return sum(waits) / max(1, pods), waits[math.ceil(0.99 * len(waits)) - 1]


def cost_of(leases: list[Lease]) -> float:
    return sum([(end - start) * price for _, start, end, price in leases]) / HOUR
