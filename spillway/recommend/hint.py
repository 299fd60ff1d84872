"""For `spillway status`: whether another pool would save much, by the estimate alone.

It samples the cluster every few minutes and looks at the last day once an hour, beside the planner's passes.
"""

import statistics
from collections import Counter, deque
from typing import NamedTuple

from fleet.catalog.price_table import HOURS_A_MONTH
from fleet.core.quantity import HOUR
from fleet.model.snapshot import Snapshot
from spillway import report
from spillway.recommend import today
from spillway.recommend.estimate import Estimate
from spillway.recommend.today import Need

SAMPLE_EVERY, LOOK_EVERY, WINDOW = 300.0, HOUR, 24 * HOUR
MOMENTS = 12
"""The samples that a look needs, and that it takes."""
LEAST_SHARE, LEAST_DOLLARS_A_MONTH = 0.1, 50.0


class _Sample(NamedTuple):
    at: float
    needs: Counter[Need]
    bill: float
    prepaid: float
    """Of the bill, what reservations and commitments pay anyway. All of it might be lost."""


class Hints:
    def __init__(self) -> None:
        self.latest: report.PoolHint | None = None
        self._samples, self._looked_at, self._pools = deque[_Sample](), 0.0, ""

    def observe(self, snapshot: Snapshot) -> None:
        """It blocks, for a second or two at a look."""
        now, samples = snapshot.now, self._samples
        pools = repr(
            (snapshot.config.digest, [g.machine and g.machine.type for g in snapshot.groups.values()])
        )
        if pools != self._pools:  # The pool may just have been added.
            self.latest, self._looked_at, self._pools = None, 0.0, pools
        if samples and now < samples[-1].at + SAMPLE_EVERY:
            return
        bill, prepaid = sum(i.list_price for i in snapshot.elastic), sum(snapshot.margin.prepaid.values())
        samples.append(_Sample(now, today.needs_in(snapshot), bill, prepaid))
        while samples[0].at < now - WINDOW:
            samples.popleft()
        if len(samples) > 2 * MOMENTS:  # Fewer are kept, ever further apart.
            closest = min(range(1, len(samples) - 1), key=lambda n: samples[n + 1].at - samples[n - 1].at)
            del samples[closest]
        if len(samples) < MOMENTS:
            self.latest = None
        elif now >= self._looked_at + LOOK_EVERY:
            self._looked_at, self.latest = now, self._look(snapshot)

    def _look(self, snapshot: Snapshot) -> report.PoolHint | None:
        last = len(self._samples) - 1
        samples = [self._samples[round(n * last / (MOMENTS - 1))] for n in range(MOMENTS)]
        if statistics.fmean(each.bill for each in samples) * HOURS_A_MONTH < LEAST_DOLLARS_A_MONTH:
            return None
        estimate = Estimate(today.of_cluster(snapshot)._replace(moments=[each.needs for each in samples]))
        if (best := estimate.best()) is None:
            return None
        # A pod that waits is on no bill, so a bill is taken to be at least what its pods would cost.
        bills = [max(each.bill, cost) for each, cost in zip(samples, estimate.costs, strict=True)]
        savings = [saving - each.prepaid for saving, each in zip(best.savings, samples, strict=True)]
        usual = sorted(zip(savings, bills, strict=True))[: MOMENTS - MOMENTS // 4]
        saving, bill = map(statistics.fmean, zip(*usual, strict=True))
        share = statistics.fmean(savings) / statistics.fmean(bills)
        if min(share, saving / (bill or 1)) <= LEAST_SHARE or saving * HOURS_A_MONTH < LEAST_DOLLARS_A_MONTH:
            return None
        machine, like, period = best.option.machine, best.option.line.like, samples[-1].at - samples[0].at
        return report.PoolHint(
            machine.type, machine.spot, like.pool.name, statistics.fmean(savings), share, period
        )
