"""The order in which the elastic nodes should go as demand falls. Those at its end are the fleet to keep.

A scale-in frees a node only if every workload on it shrinks by as many pods as it has there. So the order is
built for the fleet as a whole. The next node is the one that does least work for its price and needs the
smallest scale-in, counting the pods that the same workloads have to drop on the nodes before it.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Mapping

from fleet import tuning
from fleet.core.resources import Rates, Resources
from fleet.model.nodes import NodeInfo
from fleet.model.snapshot import Snapshot
from fleet.state import State


def scores(
    snapshot: Snapshot, state: State, rates: Rates, demand: Resources, pinned: Collection[str]
) -> Mapping[str, float]:
    """By node, lowest first: a mean of the share of its price that is work, and of pods that must go.

    Nodes in `pinned` cannot go, and have none.
    """
    if not math.isclose(state.order_rates.value(demand), rates.value(demand), rel_tol=tuning.RATE_DRIFT):
        state.order_rates = rates
    free = (info for info in snapshot.elastic if info.name not in pinned)
    weight = tuning.SCALE_IN_WEIGHT
    work = {info.name: (1 - weight) * _work(info, state.order_rates) for info in free}
    found = {name: share + weight for name, share in work.items()}
    dropped, sizes = defaultdict[str, int](int), snapshot.replicas

    def score(name: str) -> float:
        replicas = snapshot.nodes[name].replicas.items()
        shares = [(dropped[each] + pods) / sizes[each] for each, pods in replicas]
        return work[name] + weight * max(shares, default=0)

    # A score only rises as nodes are put before it, so most need no second look.
    queue = heapq.nsmallest(tuning.ORDERED_NODES, [(share, name) for name, share in work.items()])
    while queue:
        known, name = queue[0]
        if (actual := score(name)) > known:
            heapq.heapreplace(queue, (actual, name))
            continue
        found[heapq.heappop(queue)[1]] = actual
        for workload, pods in snapshot.nodes[name].replicas.items():
            dropped[workload] += pods
    return found


def _work(info: NodeInfo, rates: Rates) -> float:
    return min(1.0, rates.value(info.demand) / info.price) if info.price > 0 else 0.0
