"""One pass's ledger of elastic nodes: who stays and why, who goes, and what is left of each budget."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from fleet.capacity.utilisation import Utilisation
from fleet.core import marks
from fleet.cost.objective import Move, Valuation
from fleet.disruption.availability import Availability
from fleet.disruption.blockers import Blockers
from fleet.disruption.surging import Surges
from fleet.disruption.trial import Trial, Trials
from fleet.model import ca_flags
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.pods import Pod
from fleet.model.reasons import Reason, Why
from fleet.model.renewal import is_stale
from fleet.plan import Rehearsal
from fleet.scheduling.simulation import SimulatedNode
from fleet.state import State


class Review:
    def __init__(
        self,
        trials: Trials,
        valuation: Valuation,
        order: Mapping[str, float],
        blockers: Blockers,
        utilisation: Utilisation,
        state: State,
    ) -> None:
        self.trials, self.valuation, self.blockers, self.state = trials, valuation, blockers, state
        self.simulation, self.snapshot = trials.simulation, trials.simulation.snapshot
        self.surges = Surges(self.simulation, blockers, state)
        self.availability = Availability(self.snapshot, self.surges.workloads)
        self.decisions: dict[str, tuple[str, Why]] = {}
        """Each node's state, and why."""
        self.receiving: dict[str, Pod] = {}
        """Nodes whose room is spoken for, each with a pod that needs it."""
        self.chosen: dict[str, Pod] = {}
        """Those of them that the scheduler has already chosen for a pod."""
        self.promised: set[str] = set()
        """Nodes whose room a half-done drain will need once its last pod has stopped. None is swapped."""
        self.rehearsals: dict[str, Rehearsal] = {}
        self.margin = self.snapshot.margin.draft()
        """Prices, once the nodes that are going have gone."""
        self._order, self._utilisation = order, utilisation
        self._totals = dict(utilisation.totals())
        self._sizes, self._going, self._drains = Counter[str](), Counter[str](), Counter[str]()
        for group in self.snapshot.groups.values():
            self._sizes[group.pool] += group.target

    def usefulness(self, info: NodeInfo) -> tuple[bool, float, str]:
        """Nodes are released in this order: stale ones, and then as the drain order has it."""
        return not is_stale(info), self._order.get(info.name, 1.0), info.name

    def trial(self, infos: Sequence[NodeInfo], new: Sequence[SimulatedNode] = ()) -> Trial:
        return self.trials.drain(sorted(infos, key=self.usefulness), new)

    def hold(self, info: NodeInfo, code: Reason, text: str) -> None:
        self.decisions[info.name] = marks.HELD, Why(code, text)

    def release(self, info: NodeInfo, code: Reason, text: str, moves: Sequence[Move] = ()) -> None:
        """A node whose pods are surging stays held, but counts as going in every other way."""
        self.decisions[info.name] = marks.HELD if code is Reason.SURGING else marks.RELEASED, Why(code, text)
        surging = self.surges.workloads(info) if code is Reason.SURGING else frozenset()
        self.rehearsals[info.name] = Rehearsal(tuple([(pod, to.info.name) for pod, to in moves]), surging)
        if not self.state.hurried:
            self.availability.spend(info)
        if info.group and info.node.provider_id not in info.group.leaving:
            self._going[pool_of(info).name] += 1
            if info.node.ready and info.demand.pods and not self.state.hurried:
                self._drains[pool_of(info).name] += 1
                self.blockers.spend(info.evictees if info.leaving else self._evicted(info))
        if not info.leaving:
            self._totals |= self._utilisation.after(self._totals, [info], moves, ())
        self.commit([info], moves)

    def commit(self, infos: Sequence[NodeInfo], moves: Sequence[Move]) -> None:
        for info in infos:
            self.simulation.drain(info)
            self.margin.drop(info)
        for pod, to in moves:
            self.simulation.place(pod, to)
            self.receiving[to.info.name] = pod

    def objection(
        self, infos: Sequence[NodeInfo], moves: Sequence[Move] = (), new: Sequence[SimulatedNode] = ()
    ) -> Why | None:
        """Why the pools cannot spare these nodes, even with the `new` ones."""
        change = Counter(pool_of(each.info).name for each in new)
        change.subtract(pool_of(info).name for info in infos)
        for name, step in change.items():
            least = self._utilisation.least.get(name, 0)
            if step < 0 and self._sizes[name] - self._going[name] + step < least:
                return Why(Reason.MINIMUM, f"pool {name} is at its minimum of {least}")
        after = self._utilisation.after(self._totals, infos, moves, [each.info for each in new])
        for name, totals in after.items():
            if self._utilisation.would_trigger(name, *totals):
                text = f"without it, pool {name} would be too full for its utilisation rule"
                return Why(Reason.UTILISATION, text)
        return None

    def queue(self, info: NodeInfo, disruptive: bool = False) -> Why | None:
        """Why the node's pods have to wait their turn. `disruptive` says that stock would move them."""
        if not info.demand.pods:
            return self.blockers.passing(info.evictees)
        if why := self.blockers.passing(self._evicted(info)):
            return why
        pool, availability = pool_of(info), self.availability
        allowed = math.ceil(pool.pace.disruption_budget.of(self._sizes[pool.name]))
        if self._drains[pool.name] >= allowed:
            return Why(Reason.DISRUPTION_BUDGET, f"pool {pool.name} may drain {allowed} node(s) at a time")
        if self._drains.total() >= ca_flags.MAX_DRAINS:
            text = f"the autoscaler drains {ca_flags.MAX_DRAINS} nodes at a time"
            return Why(Reason.DISRUPTION_BUDGET, text)
        risk = None if disruptive else availability.lasting(info) or availability.passing(info)
        return (
            availability.rolling(info) or risk or availability.recovering(info) or self.surges.passing(info)
        )

    def _evicted(self, info: NodeInfo) -> list[Pod]:
        surging = self.surges.workloads(info)
        return [pod for pod in info.evictees if pod.template.workload not in surging]
