"""Where real load is read. Each source makes the same few requests however many nodes there are.

Work that grows with the cluster is done in a thread, since the gRPC servers share the event loop.
"""

import asyncio
import math
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import datetime
from statistics import fmean
from typing import Protocol, TypeVar

import msgspec

from controllers import wire
from controllers.kube import Kube, KubeError
from controllers.prometheus import Prometheus, PrometheusError, Series
from fleet.config.load import Load
from fleet.core import quantity
from fleet.load.usage import believable
from fleet.model.nodes import Node, Usage

T = TypeVar("T")

TIMEOUT = 30.0
MAX_REPLY = 32 * 2**20
"""A Prometheus reply for 5,000 nodes is under 1 MiB."""
NODE_LABELS = ("node", "nodename", "kubernetes_node", "instance")
"""Labels that may hold a node's name or address, in the order they are tried."""

_BY = f"by ({', '.join(NODE_LABELS)})"
_TOTAL = "node_memory_MemTotal_bytes"
# A node counts while it is being scraped, and only if it already was when the window began: the average of
# a few seconds' data would turn a spike into a purchase.
_COVERED = (
    f"and (group {_BY} (time() - timestamp({_TOTAL}) < 150))"
    f" and (group {_BY} (last_over_time({_TOTAL}[5m] offset $window)))"
)
# Idle time over all time, because `1 - rate(idle)` reads any gap in the data as load.
CPU_QUERY = (
    f'(1 - sum {_BY} (rate(node_cpu_seconds_total{{mode=~"idle|iowait"}}[$window]))'
    f" / sum {_BY} (rate(node_cpu_seconds_total[$window]))) {_COVERED}"
)
MEMORY_QUERY = f"avg {_BY} (1 - avg_over_time(node_memory_MemAvailable_bytes[$window]) / {_TOTAL}) {_COVERED}"


class SourceError(Exception):
    """Load could not be read. The message is for the operator."""


class Source(Protocol):
    async def read(self, nodes: Sequence[Node], now: float) -> dict[str, Usage]: ...


def source_for(load: Load, kube: Kube) -> Source:
    if load.source == "prometheus":
        return NodeExporters(load)
    return MetricsServer(load, kube) if load.source == "metrics-server" else CustomMetrics(kube)


class NodeExporters:
    def __init__(self, load: Load) -> None:
        self._load = load

    async def read(self, nodes: Sequence[Node], now: float) -> dict[str, Usage]:
        load, window = self._load, f"{round(self._load.window)}s"
        queries = load.queries.cpu or CPU_QUERY, load.queries.memory or MEMORY_QUERY
        try:
            server = Prometheus(load.prometheus or "", load.token_file, load.ca_file, {}, TIMEOUT, MAX_REPLY)
            cpu, memory = [await server.ask("query", query=q.replace("$window", window)) for q in queries]
        except PrometheusError as error:
            raise SourceError(str(error)) from error
        return await asyncio.to_thread(_matched, cpu, memory, nodes, now)


def _matched(cpu: list[Series], memory: list[Series], nodes: Sequence[Node], now: float) -> dict[str, Usage]:
    names = _directory(nodes)
    cpus, memories = _by_node(cpu, names), _by_node(memory, names)
    return {name: Usage(cpus[name], memories[name], now) for name in cpus.keys() & memories.keys()}


def _directory(nodes: Sequence[Node]) -> dict[str, str]:
    """Node names, by name and by address. An address that two nodes claim belongs to neither."""
    names: dict[str, str] = {}
    for node in nodes:
        for address in node.addresses:
            names[address] = node.name if names.get(address, node.name) == node.name else ""
    return names | {node.name: node.name for node in nodes}


def _by_node(vector: list[Series], names: Mapping[str, str]) -> dict[str, float]:
    values: dict[str, float] = {}
    for series in vector:
        texts = (series.metric.get(label, "") for label in NODE_LABELS)
        found = (names.get(text) or names.get(text.rpartition(":")[0].strip("[]")) for text in texts if text)
        # An idle node can come out a hair under zero.
        name, value = next(filter(None, found), None), round(series.value[1], 9)
        if name and not math.isnan(value):
            # Two series for one node come from a doubled scrape. The lower cannot buy a node by mistake.
            values[name] = min(value, values.get(name, value))
    return values


class _NodeMetrics(wire.Wire, frozen=True):
    metadata: wire.Identity
    timestamp: datetime
    usage: wire.Texts


class MetricsServer:
    """metrics.k8s.io gives only the last few seconds, so the average is built up here over one window."""

    SAMPLES = 40

    def __init__(self, load: Load, kube: Kube) -> None:
        self._load, self._kube = load, kube
        self._history: dict[str, deque[tuple[float, float, float]]] = {}

    async def read(self, nodes: Sequence[Node], now: float) -> dict[str, Usage]:
        return await asyncio.to_thread(self._read, nodes, now)

    def _read(self, nodes: Sequence[Node], now: float) -> dict[str, Usage]:
        items = _items(self._kube, "/apis/metrics.k8s.io/v1beta1/nodes", _NodeMetrics)
        latest = {item.metadata.name: item for item in items}
        self._history = {node.name: self._history.get(node.name) or deque() for node in nodes}
        averages = {}
        for node in nodes:
            item, (cores, size) = latest.get(node.name), node.capacity[:2]
            if item is None or min(cores, size) <= 0:
                continue
            # A saturated node can read a little over its capacity.
            cpu = _amount(item.usage.get("cpu", "")) * 1000 / cores
            memory = _amount(item.usage.get("memory", "")) / size
            sample = Usage(1.0 if 1 < cpu < 1.2 else cpu, memory, item.timestamp.timestamp())
            if believable(sample, self._load, now) and (mean := self._average(node.name, sample, now)):
                averages[node.name] = mean
        return averages

    def _average(self, name: str, sample: Usage, now: float) -> Usage | None:
        history, window = self._history[name], self._load.window
        if history and now - history[-1][0] > self._load.stale_after:
            history.clear()
        if not history or now - history[-1][0] >= window / self.SAMPLES:
            history.append((now, sample.cpu, sample.memory))
        while len(history) > 1 and history[1][0] <= now - window:
            history.popleft()
        if history[0][0] > now - window:
            return None
        # The oldest sample lies before the window, and is kept only to show that all of it was seen.
        _, cpu, memory = zip(*list(history)[1:], strict=True)
        return Usage(fmean(cpu), fmean(memory), sample.at)


class _MetricValue(wire.Wire, frozen=True):
    described_object: wire.Identity
    timestamp: datetime
    value: str


class _Version(wire.Wire, frozen=True):
    version: str


class _ApiGroup(wire.Wire, frozen=True):
    preferred_version: _Version


class CustomMetrics:
    """The two metrics that Volcano reads. The adapter's own rule does the averaging."""

    ROOT = "/apis/custom.metrics.k8s.io"

    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    async def read(self, nodes: Sequence[Node], now: float) -> dict[str, Usage]:
        return await asyncio.to_thread(self._read, nodes)

    def _read(self, nodes: Sequence[Node]) -> dict[str, Usage]:
        version = _get(self._kube, self.ROOT, _ApiGroup).preferred_version.version
        found = []
        for metric in ("node_cpu_usage_avg", "node_memory_usage_avg"):
            items = _items(self._kube, f"{self.ROOT}/{version}/nodes/*/{metric}", _MetricValue)
            found.append({item.described_object.name: item for item in items})
        pairs = {n.name: (found[0].get(n.name), found[1].get(n.name)) for n in nodes}
        return {
            name: Usage(
                _amount(cpu.value), _amount(memory.value), min(cpu.timestamp, memory.timestamp).timestamp()
            )
            for name, (cpu, memory) in pairs.items()
            if cpu and memory
        }


class _List(msgspec.Struct):
    items: list[msgspec.Raw] | None = None


def _get(kube: Kube, path: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(kube.get(path), type=kind)
    except KubeError as error:
        hints = {403: "; grant Spillway get and list on it", 404: "; is that API installed?"}
        raise SourceError(f"{error}{hints.get(error.status, '')}") from error
    except ValueError as error:
        raise SourceError(f"GET {path}: the answer cannot be read: {error}") from error


def _items(kube: Kube, path: str, kind: type[T]) -> list[T]:
    """The items of a list, less any odd ones."""
    items = []
    for raw in _get(kube, path, _List).items or ():
        try:
            items.append(msgspec.json.decode(raw, type=kind))
        except ValueError:
            continue
    return items


def _amount(text: str) -> float:
    try:
        return quantity.millis(text) / 1000
    except ValueError:
        return math.nan
