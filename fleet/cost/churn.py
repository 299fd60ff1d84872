"""How fast replicas come and go on the elastic nodes.

That sets how soon free room gets used and how long a node lasts, and so which moves have time to pay. Jobs
are left out: they cannot be moved, and the next one may well want the node of the last.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

from fleet import tuning
from fleet.core.resources import Rates, Resources, total
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.snapshot import Snapshot
from fleet.scheduling.allocatable import NextNodes
from fleet.state import NEVER, Churn, Resizes, State

_REPLICATORS = ("ReplicaSet", "ReplicationController", "StatefulSet")


def observe(snapshot: Snapshot, state: State, rates: Rates, next_nodes: NextNodes) -> Churn:
    """The churn to reckon with: none, once the workloads have kept their sizes for far longer than usual."""
    _sample(snapshot, state, rates)
    _note_resizes(snapshot, state)
    _, at, gap = state.resizes
    if state.churn.unrest < tuning.HABITUAL and state.reached(at + tuning.STILL * gap):
        return Churn(still_since=at)
    return state.churn._replace(growth=_growth(state, next_nodes.by_group))


def _growth(state: State, nodes: Mapping[str, NodeInfo]) -> float:
    """Neither the first batch of orders nor the one under way is a sign of more to come.

    A stockout, a swap and a roll each shrink a group, which starts the count again.
    """
    since = min([at for at, _ in state.orders if at >= state.shrunk_at], default=NEVER) + tuning.BATCH_TIME
    orders = (grown for at, grown in state.orders if since <= at <= state.now - tuning.BATCH_TIME)
    return sum([n * nodes[id_].price for grown in orders for id_, n in grown.items() if id_ in nodes])


def _note_resizes(snapshot: Snapshot, state: State) -> None:
    last, deployments = state.resizes, snapshot.deployments
    others = [count for workload, count in snapshot.replicas.items() if workload not in deployments]
    replicas = sum(others) + sum([each.replicas for each in deployments.values()])
    if replicas != last.replicas:
        gap, since = last.gap, state.now - last.at
        if since >= tuning.BATCH_TIME:
            gap = since if gap == NEVER else gap + tuning.GAP_WEIGHT * (since - gap)
        state.resizes = Resizes(replicas, state.now, gap)


def _sample(snapshot: Snapshot, state: State, rates: Rates) -> None:
    last, now = state.churn, state.now
    if last.at <= now and not state.reached(last.at + tuning.SAMPLE_EVERY):
        return
    state.reached(now + tuning.SAMPLE_EVERY)
    replicas = _replicas(snapshot)
    size = rates.value(total(replicas.values()))
    if now < last.at:
        state.churn = Churn(size=size, replicas=replicas, at=now)
        return
    step, span = abs(size - rates.value(total(last.replicas.values()))), now - last.at
    weight = -math.expm1(-span / tuning.CHURN_MEMORY)
    averages = zip(last, (step * 3600 / span, size, step > 0), strict=False)
    speed, size, unrest = (old + weight * (new - old) for old, new in averages)  # type: ignore[operator]
    changed = {pool: at for pool, at in last.changed.items() if now < at + tuning.CHURN_MEMORY}
    changed |= dict.fromkeys(sorted(pool for pool, _ in last.replicas.items() ^ replicas.items()), now)
    state.churn = Churn(speed, size, unrest, changed, replicas, now)


def _replicas(snapshot: Snapshot) -> dict[str, Resources]:
    """Their requests by elastic pool, with those that wait for a node under no name."""
    parts = defaultdict[str, list[Resources]](list)
    for pool, pods in (
        ("", snapshot.unschedulable),
        *((pool_of(i).name, i.evictees) for i in snapshot.elastic),
    ):
        for template in (pod.template for pod in pods):
            if template.owner and template.owner.kind in _REPLICATORS and not template.placeholder:
                parts[pool].append(template.requests)
    return {pool: total(requests) for pool, requests in parts.items()}
