"""Chooses the two periods, and what each is measured by."""

import json
from collections.abc import Callable, Mapping
from functools import partial

from pydantic import ValidationError

from controllers.prometheus import Prometheus, PrometheusError
from fleet.config import Config
from fleet.core.constraints import TYPE_LABEL
from simulator import inventory, kube_state
from simulator.kube_series import CLUSTER_LABELS
from spillway.savings import counters, from_history
from spillway.savings.result import DRY_RUN, KUBE_STATE, LIVE, Comparison, Period, estimate
from spillway.savings.text import span

DAY = 24.0
"""Hours. Demand has a daily cycle, so a shorter period says little."""
UNLIKE = 1.5
"""How many times the lower bound of one period may be that of the other, before that is pointed out."""
_UNLABELLED = (
    "Some nodes' series have no labels. Unless a --config states their machine, it is guessed by size "
    "and priced on demand. Start kube-state-metrics with --metric-labels-allowlist=nodes=[*]."
)


class Question:
    """Everything raises PrometheusError."""

    def __init__(
        self,
        prometheus: Prometheus,
        match: Mapping[str, str],
        config: Config | None,
        progress: Callable[[str, float], None],
    ) -> None:
        self._prometheus, self._match, self._config, self._progress = prometheus, match, config, progress
        self._matchers = ",".join(f"{label}={json.dumps(value)}" for label, value in match.items())
        self._notes: list[str] = []

    def compare(self, now: float, hours: float, live_at: float | None, source: str | None) -> Comparison:
        """`live_at` and `source` are found out if they are not given."""
        prometheus, length = self._prometheus, hours * 3600
        self._refuse_several_clusters(now, length)
        live_at = live_at or counters.went_live(prometheus, self._matchers, now)
        earlier = (live_at or now) - length, live_at or now
        later = (max(live_at, now - length), now) if live_at else None
        counted = counters.read(prometheus, self._matchers, LIVE, *later) if later else None
        before = (
            None if source == KUBE_STATE else counters.read(prometheus, self._matchers, DRY_RUN, *earlier)
        )
        since = counted
        if source == KUBE_STATE or not (source or (before and before.hours >= 0.9 * min(DAY, hours))):
            before, since = self._from_kube_state(earlier, later, before, counted, bool(source))
        if not (before or since):
            raise PrometheusError(
                f"{prometheus.name} has no spillway_counted_seconds_total in those {span(hours)}; "
                f"have it scrape Spillway's /metrics. {' '.join(self._notes)}".strip()
            )
        self._doubt(before, since, live_at)
        self._notes += [f"Prometheus warns: {each}" for each in sorted(prometheus.warnings)[:3]]
        return Comparison(before, since, counted, estimate(before, since), self._notes)

    def _refuse_several_clusters(self, now: float, length: float) -> None:
        """They would pass for replicas of one."""
        query = f"last_over_time(spillway_build_info{{{self._matchers}}}[{length:.0f}s])"
        found = self._prometheus.instant(f"count by ({', '.join(CLUSTER_LABELS)}) ({query})", now)
        for label in CLUSTER_LABELS:
            if len(names := sorted({each.metric.get(label, "") for each in found} - {""})) > 1:
                raise PrometheusError(
                    f"{self._prometheus.name} has several clusters ({', '.join(names[:5])}); "
                    f"pick one, as with --match {label}={names[0]}"
                )

    def _from_kube_state(
        self,
        earlier: tuple[float, float],
        later: tuple[float, float] | None,
        dry_run: Period | None,
        counted: Period | None,
        insisted: bool,
    ) -> tuple[Period | None, Period | None]:
        """Both periods, so that they are measured alike; or else those of the counters."""
        config, pasts, notes = self._config or self._pools_served((later or earlier)[1]), [], list[str]()
        try:
            for stage, times in (("the days before", earlier), ("the days since", later)):
                if times:
                    told = partial(self._progress, stage)
                    past = kube_state.read(self._prometheus, *times, told, self._match)
                    pasts.append((past, inventory.take(past, config).lives))
                    notes += [note for note in past.notes if "not scraped" in note]
                    notes += [_UNLABELLED] * any(TYPE_LABEL not in node.labels for node in past.nodes)
        except PrometheusError as error:
            if insisted:
                raise
            self._notes.append(f"kube-state-metrics is not used: {error}.")
            return dry_run, counted
        before, *since = from_history.periods(pasts)
        if dry_run and not insisted and dry_run.hours >= 0.9 * before.hours:
            return dry_run, counted
        self._notes += dict.fromkeys(notes)
        return before, since[0] if since else None

    def _pools_served(self, at: float) -> Config | None:
        """The pools and their MIGs, as Spillway's metrics give them."""

        def labels(name: str) -> list[dict[str, str]]:
            query = f"last_over_time(spillway_{name}{{{self._matchers}}}[1h])"
            return [each.metric for each in self._prometheus.instant(query, at)]

        kinds = {each.get("pool"): each.get("kind") for each in labels("cost_dollars_per_hour")}
        homes = {each.get("group", ""): each.get("pool") for each in labels("group_nodes")}
        pools = [
            {"name": name, "kind": kind, "migs": migs} | ({"max": 1} if kind == "elastic" else {})
            for name, kind in kinds.items()
            if (migs := [group for group, pool in homes.items() if pool == name and "/" in group])
        ]
        try:
            return Config.model_validate({"project": "unknown", "pools": pools})
        except ValidationError:
            return None

    def _doubt(self, before: Period | None, since: Period | None, live_at: float | None) -> None:
        if live_at is None:
            self._notes.append(
                "Prometheus has seen no Spillway outside a dry run. If one runs, give --since; if not, "
                "`spillway simulate --prometheus` estimates what it would save."
            )
        elif since is None:
            self._notes.append("There are no counters of a live Spillway in that time.")
        if before is None:
            self._notes.append("There are no figures from before Spillway went live, so no saving is given.")
        if not (before and since):
            return
        if (shortest := min(before.hours, since.hours)) < 0.9 * DAY:
            self._notes.append(
                f"One period has only {span(shortest)}, so the time of day may be what differs."
            )
        if before.floor is None or since.floor is None:
            self._notes.append("With no cluster in view Spillway knows no waste, so no saving is given.")
        elif max(before.floor, since.floor) > UNLIKE * min(before.floor, since.floor):
            self._notes.append("Demand differed much between the periods, which makes the estimate rougher.")
