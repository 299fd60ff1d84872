"""Gathers reports from the running parts. It only reads, and is called off the event loop."""

import math
import time
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version
from typing import TYPE_CHECKING

from expander.service import Expander
from fleet.model.groups import Group
from fleet.model.journal import Entries
from fleet.model.reasons import Notice
from provider.billing import PriceUpdater
from provider.core import Provider
from spillway import answers, dump_file, inquiry, needs, report, survey
from spillway.reload import Reloader
from spillway.spending import Spending
from spillway.survey import Survey

if TYPE_CHECKING:
    from spillway.steering import Steering

ACTIVE_WITHIN = 30.0
"""With no cluster, a replica counts as active for this long after the autoscaler's last loop."""


class NoPass(Exception):
    """There is no planning pass to dump. The message says why."""


class ExpanderUse:
    """Whether scale-ups come by way of the expander. If it cannot be reached, the autoscaler just goes on."""

    WITHIN = 30.0

    def __init__(self) -> None:
        self.asked_at = self.below_minimum_at = -math.inf
        self.bypasses = 0
        self.bypassed = False
        """The latest scale-up for pending pods did not ask us."""

    def scaled_up(self, now: float) -> None:
        if now - self.asked_at <= self.WITHIN:
            self.bypassed = False
        elif now - self.below_minimum_at > self.WITHIN:  # Growth to a minimum never involves an expander.
            self.bypassed = True
            self.bypasses += 1

    def notices(self) -> list[Notice]:
        message = "the autoscaler scaled up without asking it; compare its flags with `spillway flags`"
        return [Notice("expander-unused", "expander", message)] if self.bypassed else []


class Monitor:
    def __init__(
        self,
        provider: Provider,
        expander: Expander,
        reloader: Reloader,
        use: ExpanderUse,
        prices: PriceUpdater,
        dry_run: bool,
    ) -> None:
        self.provider, self.expander, self.reloader, self.use = provider, expander, reloader, use
        self.prices, self.dry_run = prices, dry_run
        self.steering: Steering | None = None
        self._version = version("spillway-autoscaler")
        self._latest: Survey | None = None
        self.spending = Spending()
        self.later: list[str] = []
        """In a dry run, the swaps and moves that would follow."""
        self.pool_hint: report.PoolHint | None = None

    def own_notices(self) -> list[Notice]:
        """All but the cluster's."""
        unmet = [] if self.steering else needs.cluster_notices(self.provider.config)
        return [*self.reloader.notices(), *self.provider.notices(), *self.use.notices(), *unmet]

    def status(self) -> report.Status:
        now, config, seen = time.time(), self.provider.config, self._survey()
        pools = survey.pools(config, self.provider.groups(), self.provider.bounds(), seen, now)
        notices = dict.fromkeys([*self.own_notices(), *(self.steering.notices() if self.steering else ())])
        return report.Status(
            version=self._version,
            at=now,
            project=config.project,
            pulse=self._pulse(now),
            bill=survey.bill(pools, seen),
            prices=report.Prices(_price_sources(self.provider.groups(), now), self.prices.error),
            pools=pools,
            pending_pods=seen.pending_pods if seen else None,
            standbys=seen.standbys if seen else [],
            notices=[report.NoticeReport(*notice) for notice in list(notices)[: report.MOST_NOTICES]],
            notice_counts=dict(Counter(notice.code for notice in notices)),
            would=_shortened(_would(pools, seen), self.later) if self.dry_run else [],
            controls=survey.controls(config, self.provider.groups(), seen, now),
            pool_hint=self.pool_hint,
        )

    def nodes(self, name: str = "", pool: str = "", kind: str = "", causes: bool = False) -> report.Nodes:
        """With `causes`, it looks behind the pass's reasons, which takes trials."""
        if (last := self.steering.controllers.last if self.steering else None) is None:
            return report.Nodes(self.steering is not None, 0, [])
        seen = Survey(last.snapshot, last.plan)
        infos = [
            info
            for info in (seen.infos.get(pool, []) if pool else seen.snapshot.nodes.values())
            if name in ("", info.name) and (not kind or (info.pool and info.pool.kind == kind))
        ]
        infos.sort(key=lambda info: (info.elastic, info.pool.name if info.pool else "", info.name))
        listed = infos[: report.MOST_NODES]
        nodes = inquiry.nodes(seen, last.state, listed) if causes else list(map(seen.node, listed))
        return report.Nodes(True, len(infos), nodes)

    def pods(self, namespace: str, name: str) -> answers.Pods:
        if self.steering is None or (last := self.steering.controllers.last) is None:
            return answers.Pods(time.time(), [])
        view, entries = self.steering.controllers.view, self.steering.controllers.journal.entries()
        gated = [pod for pod in map(view.pod, view.residents("")) if pod and pod.gated]
        asked = inquiry.Inquiry(last.snapshot, last.plan, entries, gated, self.steering.arrivals.ordered)
        return answers.Pods(time.time(), asked.pods(namespace, name))

    def gone(self, name: str) -> answers.Gone:
        entries = self.steering.controllers.journal.entries() if self.steering else Entries()
        return inquiry.gone(entries, name, time.time())

    def count(self) -> None:
        """Bring the counters of dollars up to now. They begin once both the bill and its bound are known."""
        provider, seen, now = self.provider, self._survey(), time.time()
        if provider.ready and (seen or not self.steering):
            pools = survey.pools(provider.config, provider.groups(), provider.bounds(), None, now)
            self.spending.count(time.monotonic(), pools, seen)

    def decisions(self, pool: str, last: int) -> report.Decisions:
        kept = [
            decision
            for decision in reversed(self.expander.decisions.copy())
            if not pool or any(score.pool == pool for score in decision.choice.scores)
        ]
        return report.Decisions(time.time(), [survey.decision(d.at, d.choice) for d in kept[:last]])

    def dump(self) -> bytes:
        """Raises NoPass."""
        if self.steering is None:
            raise NoPass("it watches no cluster, so it makes no plans; set kubernetes.kubeconfig")
        if (last := self.steering.controllers.last) is None:
            raise NoPass("its first plan is not made yet; try again, or see its log")
        return dump_file.write(last.snapshot, last.state, last.plan)

    def _survey(self) -> Survey | None:
        last = self.steering.controllers.last if self.steering else None
        if last and (self._latest is None or self._latest.snapshot is not last.snapshot):
            self._latest = Survey(last.snapshot, last.plan)
        return self._latest

    def _pulse(self, now: float) -> report.Pulse:
        def age(at: float) -> float | None:
            return max(0.0, now - at) if math.isfinite(at) else None

        provider, steering = self.provider, self.steering
        acting = steering.controllers.acting if steering else now - provider.last_refresh < ACTIVE_WITHIN
        return report.Pulse(
            active=acting and not self.dry_run,
            dry_run=self.dry_run,
            watching=steering is not None,
            autoscaler_age=age(provider.last_refresh),
            gce_age=age(provider.last_read),
            cluster_age=age(steering.controllers.view.current_at) if steering else None,
            load_age=age(steering.meter.last_read) if steering and provider.config.load else None,
            expander_age=age(self.use.asked_at),
            pending_writes=provider.pending_writes,
        )


def _price_sources(groups: Iterable[Group], now: float) -> list[report.PriceSource]:
    used = [(source, group.id) for group in groups if group.machine for source in group.machine.price_sources]
    reports = []
    for name in sorted({source.name for source, _ in used}):
        date = min(source.date for source, _ in used if source.name == name) or None
        age = max(0.0, now - datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp()) if date else None
        ids = sorted({group for source, group in used if source.name == name})
        reports.append(report.PriceSource(name, date, age, ids))
    return reports


def _shortened(*parts: list[str]) -> list[str]:
    """Each part keeps its beginning, however long the others are."""
    most, lines = report.MOST_NOTICES // len(parts) - 1, []
    for part in parts:
        lines += part[:most] + [f"do {len(part) - most:,} more such things"] * (len(part) > most)
    return lines


def _would(pools: list[report.PoolReport], seen: Survey | None) -> list[str]:
    growth = [
        f"grow {group.id} from {group.target} to its minimum of {group.min}"
        for pool in pools
        for group in pool.groups
        if group.min > group.target
    ]
    return growth + (seen.purchases + seen.would() if seen else [])
