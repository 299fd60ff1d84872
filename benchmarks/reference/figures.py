"""One side's totals. Money is for the day at its real length; times are seconds as they were run."""

import statistics
from dataclasses import dataclass

from benchmarks.reference import availability, idle_nodes, lost_work
from benchmarks.reference.record import NEVER
from benchmarks.reference.stock_rule import STEP, steps
from benchmarks.reference.waits import late_pods, wait_of
from fleet.core.quantity import HOUR, MIB
from fleet.core.resources import Resources, total
from fleet.cost.lower_bound import lower_bound


@dataclass(frozen=True)
class Figures:
    bill: float
    waste: float
    mean_wait: float
    p95_wait: float
    late: int
    """Pods that were late against the other side's. Stock's count shows how many come by chance."""
    evictions: int
    surges: int
    """Those that were undone included."""
    move_downtime: float
    preemption_downtime: float
    longest_recovery: float
    cut_short: int
    bought: int
    unused: int
    most_nodes: int
    last_nodes: int
    drains: int
    """Of nodes with pods to move."""
    drains_by_rule: int
    """Those that pass the judge's model of stock's rule. On stock's side, this tests the model."""


def figures(record, rule, other):
    day, tenants = record.day, record.tenants()
    hours = day.speed / HOUR
    bill = hours * sum(n.machine.price * (min(n.gone, day.length) - n.created) for n in record.elastic())
    successors = set(map(id, record.successors()))  # Nobody waits for those.
    spans = (wait_of(record, pod) for pod in tenants if id(pod) not in successors)
    waits = sorted(end - start for start, end in spans) or [0.0]
    sizes = [sum(node.created <= at < node.gone for node in record.nodes) for at in steps(0, day.length)]
    evicted = [pod for pod in tenants if pod.evicted < NEVER]
    drains = {pod.node: rule.objection(record.node_of(pod), pod.evicted) for pod in evicted}
    return Figures(
        bill=bill,
        waste=bill - hours * STEP * sum(_lower_bound(record, tenants, at) for at in steps(0, day.length)),
        mean_wait=statistics.mean(waits),
        p95_wait=waits[int(0.95 * len(waits))],
        late=len(list(late_pods(record, other))),
        evictions=len(evicted),
        surges=sum(len(pod.detached) for pod in tenants),
        move_downtime=availability.downtime(record, availability.MOVE),
        preemption_downtime=availability.downtime(record, availability.PREEMPTION),
        longest_recovery=max((took for *_, took in availability.recoveries(record)), default=0.0),
        cut_short=len(list(lost_work.cut_short(record, rule))),
        bought=sum(node.bought for node in record.nodes),
        unused=len(idle_nodes.unused(record)),
        most_nodes=max(sizes),
        last_nodes=sizes[-1],
        drains=len(drains),
        drains_by_rule=sum(not objection for objection in drains.values()),
    )


def _lower_bound(record, tenants, at):
    """Dollars an hour for fractional machines to hold what the fixed pool cannot, with no pod's rules."""
    day = record.day
    demand = total(
        [_size(record.workload(pod)) for pod in tenants if pod.created <= at < pod.deleted and at < pod.ended]
    )
    fixed = total([_size(pool.machine).times(pool.fixed * len(pool.zones)) for pool in day.pools])
    return lower_bound(demand, fixed, [(_size(p.machine), p.machine.price) for p in day.pools if not p.fixed])


def _size(of):
    return Resources(of.cpu, of.memory * MIB, of.gpus)
