"""The planner, run forward on a clock of its own until it has nothing left to do.

This stands in for the autoscaler and the cluster, and decides nothing. A node comes or goes as soon as a plan
says so, the scheduling model places the pods, and they are Ready at once. Demand stays as it is. The
planner never sees a move under way, so it is not slowed, as it would be for some hours, by having made one.
"""

import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec

from fleet import planner, tuning
from fleet.core import marks
from fleet.disruption.trial import Trials
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod
from fleet.model.reasons import Reason
from fleet.model.snapshot import Snapshot
from fleet.plan import Plan, Rehearsal
from fleet.scale_up import forecast
from fleet.scale_up.bounds import bounds
from fleet.scheduling.simulation import Simulation
from fleet.state import NEVER, Churn, State, Timers
from spillway.assess.at_rest import at_rest, changed

TICK = 15.0
"""Seconds between passes, at least."""
QUIET = 3700.0
"""It has settled once nothing has changed for this long, which outlasts a system pod's first hour."""
LONGEST_WAIT = 86_400.0
"""A node whose release takes longer to pay for is taken to stay."""
QUIET_NODES, FEWEST_PASSES, MOST_PASSES = 1200, 3, 10
"""In a hurry, it has settled after passes with no change over about so many nodes in all.

Each searches other nodes for a swap, but in a large cluster one swap more or less does not matter.
"""

_WAITING = {
    Reason.IDLE,
    Reason.COOLDOWN,
    Reason.UNEXAMINED,
    Reason.REPLACING,
    Reason.STARTING,
    Reason.UNREADY,
}


class Moved(NamedTuple):
    pod: Pod
    to: str
    """Empty if no node has room for it, as can happen to the pods of a dead node."""
    surge: bool
    """Its successor is Ready before it stops."""
    gap: bool
    """It is evicted with every other Ready pod of its workload."""


class Step(NamedTuple):
    node: NodeInfo
    reason: Reason | None
    """Why the node is removed. With none, it is bought."""
    moves: list[Moved]


class Searches(NamedTuple):
    """Passes that look for a swap, in a hurry."""

    most: float = math.inf
    in_vain: int = 0
    """It goes on for at least so many after the last change."""


class Forward:
    """`snapshot` and `plan` are always the latest. In a hurry, every wait that could be cut short is.

    With a `seed`, moved pods reach the scheduler in a random order, and not the largest first.
    `replicas` are those of the whole cluster, if the snapshot has only a part of it.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        hurry: bool = False,
        seed: int = 0,
        searches: Searches = Searches(),  # noqa: B008
        replicas: Counter[str] | None = None,
    ) -> None:
        self.snapshot, self.plan, self.steps = at_rest(snapshot), Plan(), list[Step]()
        self._hurry, self._state, self._serial = hurry, State(hurried=hurry), itertools.count(1)
        self._nodes, self._pending = dict(self.snapshot.cluster.nodes), self.snapshot.cluster.pending
        self._swapping, self._random = False, random.Random(seed) if seed else None
        self._groups = {group.id: group for group in self.snapshot.given_groups}
        self._replicas, (self._searches, self._in_vain) = replicas, searches
        self.unswapped = False
        """Whether it has run out of searches."""
        self._advance(self.snapshot.now)

    def run(self, stop: Callable[[], bool] = lambda: False) -> bool:
        """Whether it settled. `stop` is asked before each pass but the first."""
        changed_at, quiet = self.snapshot.now, 0
        while True:
            now = self.snapshot.now
            if self._hurry:
                self._skip_waits(quiet)
            self.plan, self._state = planner.plan(self.snapshot, self._state)
            if self._carry_out():
                changed_at, quiet, then = now, 0, now + TICK
            else:
                if now >= changed_at + LONGEST_WAIT or self._has_rested(quiet + 1, now - changed_at):
                    return True
                quiet += 1
                soonest = now + max(QUIET * self._hurry, TICK, (now - changed_at) / 4)
                then = now + TICK if self._state.swaps else min(max(soonest, self.plan.wake_at), now + QUIET)
            self._advance(then)
            if stop():
                return False

    def _advance(self, now: float) -> None:
        config = self.snapshot.config
        if self._hurry and self._searches <= 0 and config.features.replace and self.snapshot.elastic:
            config, self.unswapped = changed(config, features=changed(config.features, replace=False)), True
        cluster = replace(self.snapshot.cluster, nodes=dict(self._nodes), pending=self._pending)
        self.snapshot = Snapshot(config, list(self._groups.values()), cluster, now)
        if self._replicas:
            self.snapshot.replicas = self._replicas

    def _has_rested(self, passes: int, seconds: float) -> bool:
        if any(decision.code in _WAITING for decision in self.plan.nodes.values()):
            return False
        if self._hurry and self.snapshot.config.features.replace and passes < self._in_vain:
            return False
        if self._hurry:
            return passes >= FEWEST_PASSES and (
                passes >= MOST_PASSES or passes * len(self._nodes) >= QUIET_NODES
            )
        return seconds >= QUIET and not self._state.offered

    def _skip_waits(self, quiet: int) -> None:
        """As if each node had long been unneeded. Swaps, then disruptive drains, wait for a quiet pass."""
        state, past = self._state, self.snapshot.now - LONGEST_WAIT
        for info in self.snapshot.elastic:
            timers = state.timers.get(info.name, Timers())
            state.timers[info.name] = replace(timers, unneeded=past, underused=past if quiet > 1 else NEVER)
        state.churn = Churn()
        self._swapping = self._swapping or quiet > 0
        self._searches -= self._swapping
        state.offered = dict.fromkeys(state.timers, past) if self._swapping else {}
        state.searched_at, state.ripe_at = past if self._swapping else self.snapshot.now, NEVER

    def _carry_out(self) -> bool:
        """Whether anything changed. The scheduler is quicker than any drain, so pending pods go first."""
        plan, before = self.plan, (len(self.steps), self._pending)
        steering = {n: [t for t in d.marks.taints if t in marks.STEERING] for n, d in plan.nodes.items()}
        simulation = Simulation(self.snapshot, plan.policy.valuation.next_nodes, steering)
        self._keep_headroom()
        moves = self._schedule(simulation)
        for name, rehearsal in () if moves else self._rehearsals(simulation).items():
            self._remove(self.snapshot.nodes[name], rehearsal)
            moves += rehearsal.moves
        self._land(moves)
        self._annotate()
        self._buy(simulation, still=not (moves or plan.rehearsals))
        return before != (len(self.steps), self._pending)

    def _keep_headroom(self) -> None:
        """Placeholders are added and never taken away, since demand does not change."""
        placed = (pod for info in self._nodes.values() for pod in info.movable) if self.plan.reserves else ()
        have = Counter(pod.template.labels.get(marks.PLACEHOLDER) for pod in (*placed, *self._pending))
        for reserve in self.plan.reserves:
            names = (
                f"{reserve.name}-{next(self._serial)}" for _ in range(reserve.count - have[reserve.name])
            )
            self._pending += tuple(Pod(name, reserve.template, name, unschedulable=True) for name in names)

    def _schedule(self, simulation: Simulation) -> list[tuple[Pod, str]]:
        if not self.snapshot.pending:
            return []
        trial = Trials(simulation, self.plan.hot_nodes, {}).run(self.snapshot.pending, thorough=True)
        homes = {pod.uid: to.info.name for pod, to in trial.moves}
        left = (pod for pod in self._pending if pod.uid not in homes)
        self._pending = tuple(msgspec.structs.replace(pod, unschedulable=True) for pod in left)
        for step in self.steps if homes else ():
            step.moves[:] = [each._replace(to=each.to or homes.get(each.pod.uid, "")) for each in step.moves]
        return [(pod, homes[pod.uid]) for pod, _ in trial.moves]

    def _rehearsals(self, simulation: Simulation) -> Mapping[str, Rehearsal]:
        planned = self.plan.rehearsals
        pods = [pod for each in planned.values() for pod, _ in each.moves]
        if not (self._random and pods):
            return planned
        self._random.shuffle(pods)
        infos = [self.snapshot.nodes[name] for name in planned]
        trial = Trials(simulation, self.plan.hot_nodes, {}).run(pods, infos)
        if trial.stuck:
            return planned
        moves = [(pod, to.info.name) for pod, to in trial.moves]
        return {n: r._replace(moves=tuple(m for m in moves if m[0].node == n)) for n, r in planned.items()}

    def _remove(self, info: NodeInfo, rehearsal: Rehearsal) -> None:
        """The pods of a dead or leaving node are made again, and wait to be scheduled."""
        lost = [] if rehearsal.moves else [pod for pod in info.evictees if pod.template.owner]
        self._pending += tuple(msgspec.structs.replace(pod, node="", unschedulable=True) for pod in lost)

        def moved(pod: Pod, to: str) -> Moved:
            workload = pod.template.workload
            surge = workload in rehearsal.surging
            down = sum([each.node != info.name for each in self.snapshot.absent.get(workload, ())])
            alone = not workload or info.replicas[workload] + down >= self.snapshot.replicas[workload]
            return Moved(pod, to, surge, alone and not surge and info.node.ready)

        homes = (*rehearsal.moves, *((pod, "") for pod in lost))
        reason = self.plan.nodes[info.name].code
        if reason is Reason.SURGING:
            reason = Reason.REPLACED if marks.REPLACES in info.node.annotations else Reason.CONSOLIDATED
        self.steps.append(Step(info, reason, [moved(p, to) for p, to in homes if not p.template.placeholder]))
        self._resize(info, -1)

    def _land(self, moves: Iterable[tuple[Pod, str]]) -> None:
        arrivals = defaultdict[str, list[Pod]](list)
        for pod, name in moves:
            arrivals[name].append(msgspec.structs.replace(pod, node=name, ready=True))
        for name, pods in arrivals.items():
            self._nodes[name] = NodeInfo(self._nodes[name].node, (*self._nodes[name].pods, *pods))

    def _annotate(self) -> None:
        """The planner buys for a swap only once it has read it back."""
        for name, decision in self.plan.nodes.items():
            info = self._nodes.get(name)
            if info and (decision.marks.annotations or marks.REPLACES in info.node.annotations):
                kept = {key: text for key, text in info.node.annotations.items() if key != marks.REPLACES}
                node = msgspec.structs.replace(info.node, annotations=kept | dict(decision.marks.annotations))
                self._nodes[name] = info.but(node=node)

    def _buy(self, simulation: Simulation, still: bool) -> None:
        """Up to the groups' minimums; failing that, for the pods that have no room once all else is still."""
        snapshot, policy = self.snapshot, self.plan.policy
        least = bounds(snapshot.config, list(snapshot.groups.values()), policy, snapshot.now)
        wanted = +Counter({id_: least[id_].min - size for id_, size in snapshot.sizes.items()})
        if self._hurry:  # A swap's order would come a pass later.
            new = (each.swap for each in self._state.swaps if each.swap.at == snapshot.now)
            wanted.update(id_ for swap in new for id_ in swap.buy)
        if still and not wanted and snapshot.unschedulable:
            pods = snapshot.unschedulable[: tuning.BATCH_EFFORT // (len(snapshot.sizes) or 1)]
            for offer, _ in forecast.purchases(simulation, policy.valuation, pods)[0]:
                wanted[offer.group] += offer.count
        for id_ in wanted.elements():
            info, serial = simulation.new_node(id_).info, next(self._serial)
            name = f"new-{snapshot.groups[id_].pool}-{serial}"
            labels = {key: name if value == info.name else value for key, value in info.node.labels.items()}
            node = msgspec.structs.replace(
                info.node, name=name, provider_id=name, labels=labels, created=snapshot.now + 1
            )
            daemons = (Pod(f"{name}-{n}", p.template, f"{name}-{n}", name) for n, p in enumerate(info.pods))
            self._nodes[name] = NodeInfo(node, tuple(daemons))
            self.steps.append(Step(info.but(node=node, name=name), None, []))
            self._resize(self.steps[-1].node, 1)

    def _resize(self, info: NodeInfo, step: int) -> None:
        group, one = self._groups[info.group_id], {info.node.provider_id}
        members, leaving = group.members | one if step > 0 else group.members - one, group.leaving - one
        self._groups[group.id] = replace(
            group, members=members, leaving=leaving, target=len(members - leaving)
        )
        if step < 0:
            del self._nodes[info.name]
