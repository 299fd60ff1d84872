"""Asking Prometheus about the series of kube-state-metrics.

Each query gives one number for an object over some hours, such as when it was last seen. So the replies grow
with the number of pods, and not with how long they ran.
"""

import itertools
import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from controllers.prometheus import Prometheus, PrometheusError, TooMuch
from fleet.core.quantity import HOUR, show_seconds

WINDOW, SHORTEST_WINDOW = 6 * HOUR, 60.0
LOOKBACK = 300.0
"""For how long Prometheus takes a sample to be current."""
CLUSTER_LABELS = ("cluster", "cluster_name", "k8s_cluster", "k8s_cluster_name", "cluster_id")

Key = tuple[Any, ...]

_POD, _NODE = ("namespace", "pod", "uid"), ("node",)
_RENAMED = ("namespace", "pod", "node", "container")
"""A scrape that adds labels of these names turns the series' own into exported_NAME."""

# `$` is the series, `$w` the window and `$s` the scrape interval. Of several answers, the first word is kept.
_WORD = re.compile(r"\$[a-z]*")
_VALUE = "max", "max_over_time($[$w])"
_EARLIEST = "min", "min_over_time($[$w])"
# These give the step after a sample. A sample's own timestamp() takes Prometheus 2 many times as long.
_LAST_SEEN = "max", "max_over_time(timestamp(count_over_time($[$s]))[$w:$s])"
_FIRST_SEEN = "min", "min_over_time(timestamp(count_over_time($[$s]))[$w:$s])"
_FIRST_TRUE = "min", "min_over_time(timestamp($ == 1)[$w:$s])"
_SUM = "max", "sum by ($by) (max by ($by, $container) (max_over_time($[$w])))"
_LIVES = "max", 'max_over_time(timestamp(count_values by ($key) ("created", max_over_time($[$s])))[$w:$s])'
_SLACK = (
    "max",
    "quantile_over_time(0.5, (kube_poddisruptionbudget_status_expected_pods$match - $)[$w:$s])",
)


class Query(NamedTuple):
    series: str
    form: tuple[str, str]
    key: tuple[str, ...]
    """The labels that name the object."""
    detail: tuple[str, ...] | None = ()
    """The labels that part its several answers. None stands for all that it has."""
    only: str = ""
    instead_of: str = ""
    """It is asked only where this other query finds nothing."""


_REQUESTED = 'resource=~"cpu|memory|nvidia_com_gpu"'
_DEPLOYMENT, _ROLLING = ("namespace", "deployment"), "kube_deployment_spec_strategy_rollingupdate_max"
QUERIES = {
    "pod": Query("kube_pod_info", _LAST_SEEN, _POD, ("node", "created_by_kind", "created_by_name")),
    "owner": Query(
        "kube_pod_owner", _VALUE, _POD, ("owner_kind", "owner_name"), 'owner_is_controller!="false"'
    ),
    "requests": Query("kube_pod_container_resource_requests", _SUM, _POD, ("resource",), _REQUESTED),
    "init requests": Query(
        "kube_pod_init_container_resource_requests", _VALUE, _POD, ("container", "resource"), _REQUESTED
    ),
    "sidecars": Query(
        "kube_pod_init_container_info", _VALUE, _POD, ("container",), 'restart_policy="Always"'
    ),
    "cpu overhead": Query("kube_pod_overhead_cpu_cores", _VALUE, _POD),
    "memory overhead": Query("kube_pod_overhead_memory_bytes", _VALUE, _POD),
    "created": Query("kube_pod_created", _EARLIEST, _POD),
    "pod first": Query("kube_pod_info", _FIRST_SEEN, _POD, instead_of="created"),
    "bound": Query("kube_pod_status_scheduled_time", _EARLIEST, _POD),
    "started": Query("kube_pod_start_time", _EARLIEST, _POD, instead_of="bound"),
    "ready": Query("kube_pod_status_ready_time", _EARLIEST, _POD),
    "deleted": Query("kube_pod_deletion_timestamp", _FIRST_SEEN, _POD),
    "finished": Query("kube_pod_status_phase", _FIRST_TRUE, _POD, ("phase",), 'phase=~"Succeeded|Failed"'),
    "completed": Query("kube_pod_completion_time", _VALUE, _POD),
    "tolerations": Query(
        "kube_pod_tolerations",
        _VALUE,
        _POD,
        ("key", "operator", "value", "effect"),
        'key!~"node.kubernetes.io/.*"',
    ),
    "selectors": Query("kube_pod_nodeselectors", _VALUE, _POD, None),
    "annotations": Query(
        "kube_pod_annotations",
        _VALUE,
        _POD,
        None,
        'annotation_cluster_autoscaler_kubernetes_io_safe_to_evict!=""',
    ),
    "claims": Query("kube_pod_spec_volumes_persistentvolumeclaims_info", _VALUE, _POD),
    "replica sets": Query(
        "kube_replicaset_owner",
        _VALUE,
        ("namespace", "replicaset"),
        ("owner_name",),
        'owner_kind="Deployment"',
    ),
    "deployments": Query("kube_deployment_spec_replicas", _VALUE, _DEPLOYMENT),
    "surge": Query(f"{_ROLLING}_surge", _VALUE, _DEPLOYMENT),
    "unavailable": Query(f"{_ROLLING}_unavailable", _VALUE, _DEPLOYMENT),
    "slack": Query(
        "kube_poddisruptionbudget_status_desired_healthy", _SLACK, ("namespace", "poddisruptionbudget")
    ),
    "node": Query("kube_node_info", _LAST_SEEN, _NODE, ("provider_id",)),
    "lives": Query("kube_node_created", _LIVES, _NODE, ("created",)),
    "node first": Query("kube_node_info", _FIRST_SEEN, _NODE, instead_of="lives"),
    "allocatable": Query("kube_node_status_allocatable", _VALUE, _NODE, ("resource",)),
    "capacity": Query("kube_node_status_capacity", _VALUE, _NODE, ("resource",)),
    "node labels": Query("kube_node_labels", _VALUE, _NODE, None),
    "roles": Query("kube_node_role", _VALUE, _NODE, ("role",)),
    "taints": Query("kube_node_spec_taint", _VALUE, _NODE, ("key", "value", "effect")),
}
NEEDED = ("node", "allocatable", "pod", "requests")
_REMEDY = (
    "Have Prometheus scrape kube-state-metrics 2 with its default metrics. GKE's managed package lacks "
    "them; there, use `spillway record`"
)
_WITHOUT = {
    "created": "pods begin when they were first scraped",
    "lives": "nodes begin when they were first scraped, and no preemption is seen",
    "finished": "a finished pod counts until it was deleted",
    "ready": "pods take the default time to start",
    "deployments": "every Deployment has the default strategy",
}


class Facts:
    """By query, object and detail."""

    def __init__(self) -> None:
        self._found: dict[str, dict[Key, dict[Key, float]]] = defaultdict(dict)

    def all(self, query: str) -> dict[Key, dict[Key, float]]:
        return self._found[query]

    def of(self, query: str, key: Key) -> dict[Key, float]:
        """Some relabelling, and early releases, leave a pod's uid off most of its series."""
        found = self._found[query]
        return found.get(key) or found.get((*key[:2], "")) or {}

    def least(self, query: str, key: Key) -> float | None:
        return min(self.of(query, key).values(), default=None)


class Survey:
    """`start` and `end` are narrowed to the time for which there are series."""

    def __init__(self, prometheus: Prometheus, start: float, end: float, match: Mapping[str, str]) -> None:
        self._prometheus = prometheus
        self._match = [f"{label}={json.dumps(value)}" for label, value in match.items()]
        self._notes: list[str] = []
        nodes = self._selector("kube_node_info")
        step = min(LOOKBACK, math.ceil((end - start) / 100))
        found = prometheus.range(
            f"max by ({', '.join(CLUSTER_LABELS)}) (timestamp({nodes}))", start, end, step
        )
        if not found:
            raise self._missing([nodes], end - start)
        for label in CLUSTER_LABELS:
            if len(names := sorted({each.metric.get(label, "") for each in found} - {""})) > 1:
                raise PrometheusError(
                    f"{prometheus.name} has several clusters ({', '.join(names[:5])}); "
                    f"pick one, as with --match {label}={names[0]}"
                )
        times = sorted({time for each in found for _, time in each.values})
        self.start, self.end = max(start, times[0]), end if times[-1] > end - 2 * step else times[-1]
        if self.end <= self.start:
            raise self._missing([nodes], end - start)
        if self.end - self.start < 0.98 * (end - start):
            self._notes.append(f"Prometheus has series for only {_show(self.end - self.start)} of that time.")
        if gaps := sum(b - a for a, b in itertools.pairwise(times) if b - a > 2 * LOOKBACK):
            self._notes.append(
                f"kube-state-metrics was not scraped for {_show(gaps)}. "
                "What came and went in that time is missing from every row."
            )
        recent = prometheus.instant(f"{nodes}[15m]", times[-1])
        steps = [b[0] - a[0] for each in recent for a, b in itertools.pairwise(each.values)]
        self.interval = max(1.0, round(statistics.median(steps or [60.0])))
        pods = prometheus.instant(f"topk(1, {self._selector('kube_pod_info')})", times[-1])
        seen = {label for each in (*recent, *pods) for label in each.metric}
        self._labels = {name: f"exported_{name}" for name in _RENAMED if f"exported_{name}" in seen}
        if "pod" in self._labels:
            sample = f"topk(1, {self._selector(QUERIES['requests'].series, 'exported_container!=``')})"
            if prometheus.instant(sample, times[-1]):
                self._labels["container"] = "exported_container"

    def read(self, progress: Callable[[float], None]) -> Facts:
        facts = Facts()
        for number, (name, query) in enumerate(sorted(QUERIES.items(), key=lambda q: q[0] not in NEEDED)):
            if number == len(NEEDED) and (absent := [QUERIES[n].series for n in NEEDED if not facts.all(n)]):
                raise self._missing(absent, self.end - self.start)
            if query.instead_of and facts.all(query.instead_of):
                continue
            for until in self._ask(query, facts.all(name)):
                progress((number + (until - self.start) / (self.end - self.start)) / len(QUERIES))
        return facts

    def notes(self, facts: Facts) -> list[str]:
        notes = self._notes + [f"Prometheus warns: {each}" for each in sorted(self._prometheus.warnings)[:3]]
        for name, result in _WITHOUT.items():
            if not facts.all(name) and (name != "finished" or not self._has(QUERIES[name].series)):
                notes.append(
                    f"There is no {QUERIES[name].series}, so {result}. Let kube-state-metrics export it."
                )
        labels = (name for found in facts.all("node labels").values() for each in found for name, _ in each)
        if not any(name.endswith("instance_type") for name in labels):
            notes.append(
                "No kube_node_labels gives a machine type or tells Spot. Start kube-state-metrics with "
                "--metric-labels-allowlist=nodes=[*], or name each pool's machine in a --config."
            )
        if not facts.all("selectors"):
            notes.append(
                "There is no kube_pod_nodeselectors, so node selectors are unknown. Start kube-state-metrics "
                "with --metric-opt-in-list=kube_pod_nodeselectors."
            )
        return notes

    def _has(self, series: str) -> bool:
        return bool(self._prometheus.instant(f"count({self._selector(series)})", self.end))

    def _ask(self, query: Query, into: dict[Key, dict[Key, float]]) -> Iterator[float]:
        """Yields how far it has come. Windows shrink to what the server bears."""
        key = [self._labels.get(name, name) for name in query.key]
        detail = [self._labels.get(name, name) for name in query.detail or ()]
        best, text = min if query.form[0] == "min" else max, query.form[1]
        if query.detail is not None:
            text = f"{query.form[0]} by ($by) ({text})"
        since, window = self.start, WINDOW
        while since < self.end:
            until = min(self.end, since + window)
            words = {
                "$by": ", ".join(key + detail),
                "$key": ", ".join(key),
                "$container": self._labels.get("container", "container"),
                "$w": f"{math.ceil(until - since + self.interval)}s",
                "$s": f"{self.interval:.0f}s",
                "$match": self._selector(""),
                "$": self._selector(query.series, query.only),
            }
            try:
                found = self._prometheus.instant(_WORD.sub(lambda m: words[m[0]], text), until)  # noqa: B023
            except TooMuch:
                if (window := (until - since) / 2) < SHORTEST_WINDOW:
                    raise
                continue
            for series in found:
                labels, value = series.metric, series.value[1]
                if math.isfinite(value) and value >= 0:
                    answers = into.setdefault(tuple([labels.get(name, "") for name in key]), {})
                    parts = labels.items() if query.detail is None else [labels.get(n, "") for n in detail]
                    which = tuple(parts)
                    answers[which] = best(value, answers.get(which, value))
            yield (since := until)

    def _selector(self, series: str, only: str = "") -> str:
        matchers = ", ".join(filter(None, [*self._match, only]))
        return f"{series}{{{matchers}}}" if matchers else series

    def _missing(self, series: list[str], span: float) -> PrometheusError:
        return PrometheusError(
            f"{self._prometheus.name} has no {' or '.join(series)} in those {_show(span)}. {_REMEDY}"
        )


def _show(span: float) -> str:
    return f"{span / (24 * HOUR):.1f} days" if span > 48 * HOUR else show_seconds(span)
