"""Prometheus metrics. Labels hold pools, groups and fixed words, never a node or a pod.

Timings are recorded as they happen. All else is read from the status report at each scrape.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fleet.model.journal import EVICTION, SURGE
from spillway import report
from spillway.monitor import Monitor

_QUICK = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 5)
_REMOTE = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_BOOT = (15, 30, 45, 60, 90, 120, 180, 300, 600, 900)

Samples = Iterable[tuple[Any, ...]]
"""Label values, then the value."""


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._rpc = self._timing("rpc_duration", "Time to answer the autoscaler.", ["rpc"], _QUICK)
        self._rpc_errors = self._counter("rpc_errors", "Calls answered with an error.", ["rpc", "code"])
        self._gce = self._timing("gce_call_duration", "Time of a Compute Engine call.", ["method"], _REMOTE)
        self._gce_errors = self._counter(
            "gce_errors", "Compute Engine calls that failed.", ["method", "kind"]
        )
        self._events = self._counter("provider_events", "Purchases, deletions and failures.", ["code"])
        self._boot = self._timing("vm_boot", "Time from ordering a VM until it runs.", ["pool"], _BOOT)
        self._ready = self._timing(
            "node_ready", "Time from ordering a VM until it is Ready.", ["pool"], _BOOT
        )
        self._plan = self._timing("plan_duration", "Time of a planning pass.", [], _QUICK)
        self._extender = self._timing("extender_duration", "Time to answer the scheduler.", ["verb"], _QUICK)
        # Looking labels up costs more than the observation, and this runs 25,000 times in a large loop.
        self._rpc_named = cache(self._rpc.labels)

    def _timing(self, name: str, help: str, labels: list[str], buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"spillway_{name}_seconds", help, labels, registry=self.registry, buckets=buckets)

    def _counter(self, name: str, help: str, labels: list[str]) -> Counter:
        return Counter(f"spillway_{name}", help, labels, registry=self.registry)

    def rpc(self, name: str, seconds: float, code: str) -> None:
        self._rpc_named(name).observe(seconds)
        if code != "OK":
            self._rpc_errors.labels(name, code).inc()

    def gce_call(self, method: str, seconds: float, error: str) -> None:
        self._gce.labels(method).observe(seconds)
        if error:
            self._gce_errors.labels(method, error).inc()

    def event(self, code: str) -> None:
        self._events.labels(code).inc()

    def booted(self, pool: str, seconds: float) -> None:
        self._boot.labels(pool).observe(seconds)

    def node_ready(self, pool: str, seconds: float) -> None:
        self._ready.labels(pool).observe(seconds)

    def planned(self, seconds: float) -> None:
        self._plan.observe(seconds)

    def extender(self, verb: str, seconds: float) -> None:
        self._extender.labels(verb).observe(seconds)


class State(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        status = self._monitor.status()
        yield from _money(status)
        yield from _sizes(status.pools)
        yield from _health(status)
        yield from _totals(self._monitor)
        yield from _outcomes(self._monitor, status.pools)


def _gauge(name: str, help: str, labels: str, samples: Samples) -> Metric:
    """A value that is not known is left out, so that it cannot pass for zero."""
    family = GaugeMetricFamily(f"spillway_{name}", help, labels=labels.split())
    for *values, value in samples:
        if value is not None:
            family.add_metric(values, value)
    return family


def _total(name: str, help: str, labels: str, counts: Mapping[Any, float]) -> Metric:
    family = CounterMetricFamily(f"spillway_{name}", help, labels=labels.split())
    for key, count in dict(counts).items():
        family.add_metric(key if isinstance(key, tuple) else [key], count)
    return family


def _money(status: report.Status) -> Iterator[Metric]:
    costs = [(pool.name, pool.kind, pool.cost) for pool in status.pools]
    yield _gauge("cost_dollars_per_hour", "What a pool's VMs cost.", "pool kind", costs)
    prepaid = [(pool.name, pool.prepaid) for pool in status.pools if pool.kind == "elastic"]
    yield _gauge("prepaid_dollars_per_hour", "The part of that which is paid for anyway.", "pool", prepaid)
    yield _gauge("floor_dollars_per_hour", "The elastic bill at a perfect fit.", "", [(status.bill.floor,)])
    yield _gauge("waste_dollars_per_hour", "The elastic bill above the floor.", "", [(status.bill.waste,)])
    rules: dict[tuple[str, str], float] = {}
    for each in status.standbys:
        rules[each.kind, each.name] = rules.get((each.kind, each.name), 0.0) + each.cost
    kept = [(*rule, cost) for rule, cost in rules.items()]
    yield _gauge("standby_dollars_per_hour", "What capacity kept ready costs.", "rule name", kept)
    headroom = [each for each in status.standbys if each.kind == "headroom"]
    pods = [(h.name, state, getattr(h, state)) for h in headroom for state in ("wanted", "ready")]
    yield _gauge("headroom_pods", "Pods that room is kept for.", "name state", pods)


def _outcomes(monitor: Monitor, pools: list[report.PoolReport]) -> Iterator[Metric]:
    """Each has the mode as a label, so that a dry run's days can be set beside the later ones."""
    mode = "dry-run" if monitor.dry_run else "live"

    def total(name: str, help: str, labels: str, counts: Mapping[Any, float]) -> Metric:
        keyed = {(mode, *(key if isinstance(key, tuple) else [key])): n for key, n in counts.items()}
        return _total(name, help, f"mode {labels}", keyed)

    spending = monitor.spending
    seconds, spent, floor = spending.totals
    yield total("counted_seconds", "The time that the counters of dollars cover.", "", {(): seconds})
    yield total("spent_dollars", "What a pool's VMs have cost.", "pool kind", spent)
    yield total("prepaid_dollars", "The part of that which was paid for anyway.", "pool", spending.prepaid)
    yield total("floor_dollars", "A pool's share of the elastic bill at a perfect fit.", "pool", floor)
    if monitor.steering:
        # A series has to be there at 0 for its first increase to be seen.
        journal, none = (
            monitor.steering.controllers.journal,
            {p.name: 0 for p in pools if p.kind == "elastic"},
        )
        moves = {(pool, how): 0 for pool in none for how in (EVICTION, SURGE)} | dict(journal.moved)
        yield total("moves", "Pods moved off a pool's nodes.", "pool how", moves)
        yield total("gaps", "Moves that left a workload no Ready pod.", "pool", none | dict(journal.gaps))
        yield total("gap_seconds", "How long those gaps lasted.", "pool", none | dict(journal.gap_seconds))


def _sizes(pools: list[report.PoolReport]) -> Iterator[Metric]:
    sizes = [(p.name, size, getattr(p, size)) for p in pools for size in ("target", "ready", "min", "max")]
    yield _gauge("pool_nodes", "A pool's size and bounds.", "pool size", sizes)
    for name, help in (("requested", "Requests over allocatable."), ("used", "Real use over capacity.")):
        known = [(pool.name, getattr(pool, name)) for pool in pools if getattr(pool, name)]
        shares = [(pool, kind, getattr(of, kind)) for pool, of in known for kind in ("cpu", "memory")]
        yield _gauge(f"pool_{name}_ratio", help, "pool resource", shares)
    verdicts = [(pool.name, code, count) for pool in pools for code, count in pool.verdicts.items()]
    yield _gauge("nodes", "Nodes by why they stay or go.", "pool reason", verdicts)
    groups = [(pool.name, group) for pool in pools for group in pool.groups]
    yield _gauge(
        "group_nodes", "A group's target size.", "pool group", [(p, g.id, g.target) for p, g in groups]
    )
    banned = [(pool, group.id, bool(group.ban)) for pool, group in groups]
    yield _gauge("group_banned", "1 while a stockout or quota stops its growth.", "pool group", banned)
    frozen = [(pool, group.id, bool(group.problem)) for pool, group in groups]
    yield _gauge("group_frozen", "1 while it is missing, unsafe or unread.", "pool group", frozen)


def _health(status: report.Status) -> Iterator[Metric]:
    pulse = status.pulse
    yield _gauge("build_info", "The running release.", "version", [(status.version, 1)])
    yield _gauge("active", "1 while an autoscaler is calling this replica.", "", [(pulse.active,)])
    yield _gauge("dry_run", "1 in a dry run.", "", [(pulse.dry_run,)])
    ages = {"autoscaler": pulse.autoscaler_age, "gce": pulse.gce_age}
    if pulse.watching:
        ages["cluster"] = pulse.cluster_age
    if pulse.load_age is not None:
        ages["load"] = pulse.load_age
    silences = [(source, float("inf") if age is None else age) for source, age in ages.items()]
    yield _gauge("staleness_seconds", "Time since a source was last heard from.", "source", silences)
    yield _gauge("pending_writes", "Accepted writes not yet done in GCE.", "", [(pulse.pending_writes,)])
    yield _gauge("pending_pods", "Pods with no node, placeholders aside.", "", [(status.pending_pods,)])
    yield _gauge("notices", "Things that need attention.", "code", status.notice_counts.items())


def _totals(monitor: Monitor) -> Iterator[Metric]:
    reloader = monitor.reloader
    yield _total("config_reloads", "Edits of the configuration.", "outcome", reloader.outcomes)
    yield _gauge("config_valid", "0 while the file on disk is refused.", "", [(not reloader.fault,)])
    yield _gauge(
        "config_restart_needed", "1 while an edit awaits a restart.", "", [(bool(reloader.waiting),)]
    )
    calls = {outcome: monitor.expander.calls[outcome] for outcome in ("chosen", "vetoed", "fault")}
    yield _total("expander_calls", "Choices that the autoscaler asked for.", "outcome", calls)
    yield _total("expander_bypasses", "Scale-ups that did not ask it.", "", {(): monitor.use.bypasses})
    if steering := monitor.steering:
        controllers = steering.controllers
        yield _total("cluster_writes", "Writes to the API server.", "what outcome", controllers.writes)
        yield _total("cluster_relists", "Full listings of a resource.", "", {(): controllers.view.relists})
        yield _total("plan_faults", "Planning passes that failed.", "", {(): controllers.faults})
        yield _total(
            "load_read_failures", "Reads of real load that failed.", "", {(): steering.meter.failures}
        )
