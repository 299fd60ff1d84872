"""The bill and its lower bound in periods of a cluster's history, from the nodes and pods that really ran."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fleet.capacity.headroom import NAMESPACE
from fleet.core import marks
from fleet.core.quantity import HOUR
from fleet.core.resources import NOTHING, Resources, total
from fleet.cost.lower_bound import Market, lower_bound
from simulator.estate import Timing
from simulator.history import History, Pod
from simulator.inventory import Life
from spillway.savings.result import KUBE_STATE, Period, PoolTotals

MOMENTS = 1000
"""The lower bound is the mean of its values at this many times."""
_VM = Timing()
"""A VM is billed before and after its node is seen. Leaving that out would favour the side that buys more."""

Span = tuple[float, float, Resources]


def periods(pasts: Sequence[tuple[History, Sequence[Life]]]) -> list[Period]:
    """All are held against the same machines, or a change to cheaper ones would lower the bound too."""
    accounts = [_Account(past, lives) for past, lives in pasts]
    market = tuple(dict.fromkeys(machine for each in accounts for machine in each.market()))
    return [each.period(market) for each in accounts]


class _Account:
    def __init__(self, past: History, lives: Sequence[Life]) -> None:
        self._past, self._lives = past, lives
        self._daemons: Mapping[str, list[Span]] = defaultdict(list)
        self._tenants: Mapping[str, list[Span]] = defaultdict(list)
        for pod in past.pods:
            template = past.templates[pod.template]
            if pod.node and template.namespace != NAMESPACE:  # The series lack a placeholder's label.
                by_node = self._daemons if template.per_node else self._tenants
                by_node[pod.node].append((pod.bound or pod.created, self._end(pod), template.requests))

    def market(self) -> Market:
        """The newest node of each machine and price stands for the others."""
        lives = (life for life in self._lives if life.pool.elastic)
        newest = {(life.pool.name, life.machine.type, life.machine.price): life for life in lives}
        return tuple((self._room(life), life.machine.price) for life in newest.values())

    def period(self, market: Market) -> Period:
        past, pools = self._past, dict[str, PoolTotals]()
        for life in self._lives:
            pool = pools.setdefault(life.pool.name, PoolTotals(life.pool.name, life.pool.kind))
            billed = min(past.end, life.end + _VM.shutdown) - max(past.start, life.start - _VM.boot)
            pool.spent = (pool.spent or 0.0) + life.machine.price * billed / HOUR
        # A fixed node that is closed to ordinary pods counts for what it runs, so neither is counted.
        open_ = [life for life in self._lives if life.pool.elastic or _is_open(life)]
        asked = self._sample(s for name in {life.node.name for life in open_} for s in self._tenants[name])
        fixed = self._sample((f.start, f.end, self._room(f)) for f in open_ if not f.pool.elastic)
        bounds = [
            lower_bound(Resources(*a), Resources(*f), market) for a, f in zip(asked, fixed, strict=True)
        ]
        seconds = past.end - past.start
        return Period.of(KUBE_STATE, past.start, past.end, seconds, pools.values(), float(np.mean(bounds)))

    def _end(self, pod: Pod) -> float:
        return min(each for each in (pod.deleted, pod.ended, self._past.end) if each is not None)

    def _room(self, life: Life) -> Resources:
        middle = (life.start + life.end) / 2
        daemons = [asked for start, end, asked in self._daemons[life.node.name] if start <= middle < end]
        return Resources(*(max(0, amount) for amount in life.node.allocatable.minus(total(daemons))))

    def _sample(self, spans: Iterable[Span]) -> list[list[int]]:
        """What they add up to at each of the moments."""
        start, end = self._past.start, self._past.end
        moments = start + (np.arange(MOMENTS) + 0.5) * (end - start) / MOMENTS
        steps: NDArray[np.int64] = np.zeros((MOMENTS + 1, len(NOTHING)), np.int64)
        if lasting := [span for span in spans if span[0] < span[1]]:
            starts, ends, amounts = map(np.array, zip(*lasting, strict=True))
            np.add.at(steps, moments.searchsorted(starts), amounts)
            np.subtract.at(steps, moments.searchsorted(ends), amounts)
        sums: list[list[int]] = steps.cumsum(axis=0)[:-1].tolist()
        return sums


def _is_open(life: Life) -> bool:
    return all(taint.effect == "PreferNoSchedule" or marks.is_ours(taint) for taint in life.node.taints)
