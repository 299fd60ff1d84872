"""What really holds a node whose pods seem to need it.

A pass stops at the first thing that keeps a node. This goes on to ask what would let it go: an uncordon, or a
cheaper machine, and whether a budget stands in the way. That takes trials, so it runs only when someone asks.
"""

from dataclasses import replace
from functools import cached_property

import msgspec

from fleet import tuning
from fleet.capacity.utilisation import Utilisation
from fleet.disruption import eviction_backoff, holds
from fleet.disruption.blockers import Blockers
from fleet.disruption.review import Review
from fleet.disruption.trial import Trials
from fleet.model.limits import Allowance
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.pods import Pod
from fleet.model.reasons import Reason, Why
from fleet.model.snapshot import Snapshot
from fleet.plan import Plan
from fleet.scale_up.waiting import barrier
from fleet.scheduling.simulation import Simulation
from fleet.state import State

UNSURE = frozenset({Reason.NEEDED, Reason.AVAILABILITY, Reason.GRACE_PERIOD})
"""The reasons behind which a stricter one may lie."""
_CORDON = "node.kubernetes.io/unschedulable"


class Causes:
    """`state` is the one that the pass began with."""

    def __init__(self, snapshot: Snapshot, plan: Plan, state: State) -> None:
        self._snapshot, self._plan, self._state = snapshot, plan, state

    def of(self, name: str) -> Why:
        info, (_, code, text) = self._snapshot.nodes[name], self._plan.nodes[name]
        if code not in UNSURE:
            return Why(code, text)
        queued = self._review.queue(info)
        budget = queued if queued and queued.code is Reason.POD_DISRUPTION_BUDGET else None
        if not (stuck := self._review.trial([info]).stuck):
            return _but("its pods fit elsewhere", budget) if budget else Why(code, text)
        why = self._cordon(info) or self._swap(info, stuck[0], text) or Why(code, text)
        besides = budget and why.code is not budget.code
        return why._replace(text=f"{why.text}; besides, {budget.text}") if budget and besides else why

    def _cordon(self, info: NodeInfo) -> Why | None:
        if (review := self._uncordoned) is None:
            return None
        trial = review.trial([info := review.snapshot.nodes[info.name]])
        kept = dict.fromkeys([move.to.info for move in trial.moves])
        saving = info.price - sum([holds.idle_price(review, each) for each in kept])
        names = [each.name for each in kept if self._snapshot.nodes[each.name].node.cordoned]
        if not names or holds.objection(review, info, trial, saving):
            return None
        return Why(Reason.CORDON, f"its pods would fit elsewhere but for the cordon on {', '.join(names)}")

    def _swap(self, info: NodeInfo, stuck: Pod, text: str) -> Why | None:
        """What stops the cheapest machine that would do in its place, of those on sale if there are any."""
        review, groups, allowance = self._review, self._snapshot.groups, Allowance.of(self._snapshot)
        cheaper = [
            (barrier(groups[new.group_id], *allowance.room(groups[new.group_id])), new.price, new.group_id)
            for new in review.simulation.next_nodes.takers(stuck.template)
            if new.price < (1 - tuning.LEAST_SAVING) * info.price
            if pool_of(new).priority >= pool_of(info).priority
        ]
        unsafe = None
        for barred, price, id_ in sorted(cheaper)[: tuning.MOST_TRIALS]:
            trial = review.trial([info], new := [review.simulation.new_node(id_)])
            offer = f"a node of {id_} would do for ${info.price - price:.4f}/h less"
            if trial.stuck or trial.doubt:
                risk = holds.stuck(review, trial) if trial.fault else None
                unsafe = unsafe or (risk and _but(f"a node of {id_} is cheaper", risk))
            elif barred or not self._snapshot.config.features.replace:
                return Why(Reason.NEEDED, f"{text}; {offer}, but {barred or 'features.replace is off'}")
            elif rule := review.objection([info], trial.moves, new) or review.queue(info):
                return _but(offer, rule)
            else:
                return Why(
                    Reason.NEEDED, f"{text}; {offer}, and is bought if that comes to outweigh the move"
                )
        return unsafe

    @cached_property
    def _review(self) -> Review:
        return self._review_of(self._snapshot)

    @cached_property
    def _uncordoned(self) -> Review | None:
        snapshot, cluster = self._snapshot, self._snapshot.cluster
        opened = {n: _opened(i) for n, i in snapshot.nodes.items() if i.node.cordoned and not i.leaving}
        if not opened:
            return None
        cluster = replace(cluster, nodes={**cluster.nodes, **opened})
        return self._review_of(Snapshot(snapshot.config, snapshot.given_groups, cluster, snapshot.now))

    def _review_of(self, snapshot: Snapshot) -> Review:
        state, load, valuation = (
            self._state.successor(snapshot.now),
            self._plan.hot_nodes,
            self._plan.policy.valuation,
        )
        simulation = Simulation(snapshot, valuation.next_nodes, barred=load.hot)
        trials = Trials(simulation, load, eviction_backoff.margins(snapshot, state))
        utilisation = Utilisation(snapshot, state, valuation.next_nodes)
        return Review(trials, valuation, {}, Blockers(snapshot), utilisation, state)


def _but(prospect: str, rule: Why) -> Why:
    return Why(rule.code, f"{prospect}, but {rule.text}")


def _opened(info: NodeInfo) -> NodeInfo:
    taints = tuple([taint for taint in info.node.taints if taint.key != _CORDON])
    return NodeInfo(msgspec.structs.replace(info.node, cordoned=False, taints=taints), info.pods)
