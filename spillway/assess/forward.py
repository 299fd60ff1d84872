"""The planner, run forward on a clock of its own until it has nothing left to do.

This stands in for the autoscaler and the cluster, and decides nothing. A node comes or goes as soon as a plan
says so, the scheduling model places the pods, and they are Ready at once. Demand stays as it is.
"""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from fleet import planner, tuning
from fleet.core import marks
from fleet.cost.moves import observe as observe_moves
from fleet.cost.objective import Move
from fleet.disruption.blockers import Blockers
from fleet.disruption.surge import Surges
from fleet.disruption.trial import Trials
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod
from fleet.model.reasons import Reason
from fleet.model.snapshot import Snapshot
from fleet.plan import Plan
from fleet.scale_up import forecast
from fleet.scale_up.bounds import bounds
from fleet.scheduling.simulation import Simulation
from fleet.state import NEVER, State, Timers
from spillway.assess.at_rest import at_rest

TICK = 15.0
"""Seconds between passes, at least."""
QUIET = 3700.0
"""It has settled once nothing has changed for this long, which outlasts a system pod's first hour."""
LONGEST_WAIT = 86_400.0
"""A node whose release takes longer to pay for is taken to stay."""
QUIET_PASSES = 4
"""In a hurry, it has settled after this many passes with no change."""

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
    reason: Reason | None = None
    """Why the node is removed. With none, it is bought."""
    moves: Sequence[Moved] = ()


class Forward:
    """`snapshot` and `plan` are always the latest. In a hurry, every wait that could be cut short is."""

    def __init__(self, snapshot: Snapshot, hurry: bool = False) -> None:
        self.snapshot, self.plan, self.steps = at_rest(snapshot), Plan(), list[Step]()
        self._hurry, self._state, self._serial = hurry, State(), itertools.count(1)
        self._nodes, self._pending = dict(self.snapshot.cluster.nodes), self.snapshot.cluster.pending
        self._swapping, self._surging = False, dict[str, frozenset[str]]()
        self._groups = {group.id: group for group in self.snapshot.given_groups}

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
                waiting = self._state.offered or any(d.code in _WAITING for d in self.plan.nodes.values())
                rested = quiet >= QUIET_PASSES - 1 if self._hurry else now >= changed_at + QUIET
                if now >= changed_at + LONGEST_WAIT or (rested and not waiting):
                    return True
                quiet += 1
                soonest = now + max(QUIET * self._hurry, TICK, (now - changed_at) / 4)
                then = now + TICK if self._state.swaps else min(max(soonest, self.plan.wake_at), now + QUIET)
            cluster = replace(self.snapshot.cluster, nodes=dict(self._nodes), pending=self._pending)
            self.snapshot = Snapshot(self.snapshot.config, list(self._groups.values()), cluster, then)
            if stop():
                return False

    def _skip_waits(self, quiet: int) -> None:
        """As if each node had long been unneeded. Swaps, then disruptive drains, wait for a quiet pass."""
        state, past = self._state, self.snapshot.now - LONGEST_WAIT
        for info in self.snapshot.elastic:
            timers = state.timers.get(info.name, Timers())
            state.timers[info.name] = replace(timers, unneeded=past, underused=past if quiet > 1 else NEVER)
        self._swapping = self._swapping or quiet > 0
        state.offered = dict.fromkeys(state.timers, past) if self._swapping else {}
        state.searched_at, state.ripe_at = past if self._swapping else self.snapshot.now, NEVER

    def _carry_out(self) -> bool:
        """Whether anything changed."""
        plan, before = self.plan, (len(self.steps), self._pending)
        steering = {
            name: [t for t in d.marks.taints if t in marks.STEERING] for name, d in plan.nodes.items()
        }
        simulation = Simulation(self.snapshot, plan.policy.valuation.next_nodes, steering)
        trials = Trials(simulation, plan.hot_nodes, {})
        going = [info for info in self.snapshot.elastic if self._goes(info)]
        surging = [info for info in going if plan.nodes[info.name].code is Reason.SURGING]
        surges = Surges(simulation, Blockers(self.snapshot), self._state) if surging else None
        self._surging = {info.name: surges.workloads(info) for info in surging if surges}
        for info in going:
            simulation.close(info)
        self._keep_headroom()
        arrivals = self._schedule(trials)
        for info in going:
            arrivals += self._drain(trials, info)
        self._land(arrivals)
        self._remember([step.node for step in self.steps[before[0] :]])
        self._annotate()
        self._buy(simulation, settled=not going and not arrivals)
        return before != (len(self.steps), self._pending)

    def _goes(self, info: NodeInfo) -> bool:
        decision = self.plan.nodes[info.name]
        return decision.marks.state == marks.RELEASED or decision.code is Reason.SURGING

    def _keep_headroom(self) -> None:
        """Placeholders are added and never taken away, since demand does not change."""
        placed = (pod for info in self._nodes.values() for pod in info.movable) if self.plan.reserves else ()
        have = Counter(pod.template.labels.get(marks.PLACEHOLDER) for pod in (*placed, *self._pending))
        for reserve in self.plan.reserves:
            names = (
                f"{reserve.name}-{next(self._serial)}" for _ in range(reserve.count - have[reserve.name])
            )
            self._pending += tuple(Pod(name, reserve.template, name, unschedulable=True) for name in names)

    def _schedule(self, trials: Trials) -> list[Move]:
        moves = trials.run(self.snapshot.pending, thorough=True).moves if self.snapshot.pending else []
        for pod, to in moves:
            trials.simulation.place(pod, to)
        placed = {pod.uid for pod, _ in moves}
        left = (pod for pod in self._pending if pod.uid not in placed)
        self._pending = tuple(msgspec.structs.replace(pod, unschedulable=True) for pod in left)
        return moves

    def _drain(self, trials: Trials, info: NodeInfo) -> list[Move]:
        """A working node stays if its pods no longer fit, after those of the nodes before it have moved."""
        reason = self.plan.nodes[info.name].code
        if reason in (Reason.DEAD, Reason.LEAVING):
            trial = trials.run([p for p in info.evictees if p.template.owner], [info], thorough=True)
        elif (trial := trials.drain([info], quick=True)).stuck:
            return []
        trials.simulation.drain(info)
        for pod, to in trial.moves:
            trials.simulation.place(pod, to)
        self._pending += tuple(msgspec.structs.replace(p, node="", unschedulable=True) for p in trial.stuck)
        homes = [*((pod, to.info.name) for pod, to in trial.moves), *((pod, "") for pod in trial.stuck)]
        moves = [self._moved(info, pod, to) for pod, to in homes if not pod.template.placeholder]
        self.steps.append(Step(info, reason, moves))
        self._resize(info, -1)
        return trial.moves

    def _moved(self, info: NodeInfo, pod: Pod, to: str) -> Moved:
        workload = pod.template.workload
        surge = workload in self._surging.get(info.name, ())
        alone = not workload or info.replicas[workload] >= self.snapshot.replicas[workload]
        return Moved(pod, to, surge, alone and not surge and info.node.ready)

    def _land(self, moves: Iterable[Move]) -> None:
        for to in dict.fromkeys([to for _, to in moves]):
            info = self._nodes[to.info.name]
            pods = (msgspec.structs.replace(p, node=info.name, ready=True) for p in to.arrivals)
            self._nodes[info.name] = NodeInfo(info.node, (*info.pods, *pods))

    def _remember(self, drained: Sequence[NodeInfo]) -> None:
        """The planner learns of moves by seeing them under way, which here they never are."""
        midway = copy.copy(self.snapshot)
        midway.elastic = [info.but(draining=True) for info in drained]
        observe_moves(midway, self._state)

    def _annotate(self) -> None:
        """The planner reads back its swaps, and the releases that were not acted on."""
        for name, info in self._nodes.items():
            if decision := self.plan.nodes.get(name):
                ours = dict(decision.marks.annotations)
                if decision.marks.state == marks.RELEASED:
                    ours[marks.STATE] = marks.RELEASED
                if ours or marks.STATE in info.node.annotations or marks.REPLACES in info.node.annotations:
                    kept = {k: v for k, v in info.node.annotations.items() if not k.startswith(marks.PREFIX)}
                    self._nodes[name] = info.but(
                        node=msgspec.structs.replace(info.node, annotations=kept | ours)
                    )

    def _buy(self, simulation: Simulation, settled: bool) -> None:
        """Up to the groups' minimums; failing that, for the pods that have no room once all else is still."""
        snapshot, policy = self.snapshot, self.plan.policy
        least = bounds(snapshot.config, list(snapshot.groups.values()), policy, snapshot.now)
        wanted = +Counter({id_: least[id_].min - size for id_, size in snapshot.sizes.items()})
        if self._hurry:  # A swap's order would come a pass later.
            new = (each.swap for each in self._state.swaps if each.swap.at == snapshot.now)
            wanted.update(id_ for swap in new for id_ in swap.buy)
        if settled and not wanted and snapshot.unschedulable:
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
            self.steps.append(Step(info.but(node=node, name=name)))
            self._resize(self.steps[-1].node, 1)

    def _resize(self, info: NodeInfo, step: int) -> None:
        group, one = self._groups[info.group_id], {info.node.provider_id}
        members, leaving = group.members | one if step > 0 else group.members - one, group.leaving - one
        self._groups[group.id] = replace(
            group, members=members, leaving=leaving, target=len(members - leaving)
        )
        if step < 0:
            del self._nodes[info.name]
