"""Polls the source of real load, and keeps each node's latest believable average in memory."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping

from controllers.kube import Kube
from controllers.load_sources import Source, SourceError, source_for
from fleet.config.load import Load
from fleet.load.usage import believable
from fleet.model.nodes import Node, Usage
from fleet.model.reasons import Notice
from fleet.model.snapshot import Snapshot

log = logging.getLogger(__name__)

RULES = [
    {"apiGroups": ["metrics.k8s.io"], "resources": ["nodes"], "verbs": ["list"]},
    {
        "apiGroups": ["custom.metrics.k8s.io"],
        "resources": ["nodes/node_cpu_usage_avg", "nodes/node_memory_usage_avg"],
        "verbs": ["get"],
    },
]
"""What the two Kubernetes sources must be allowed to do, as the rules of a ClusterRole."""
LONGEST_INTERVAL = 10.0
IDLE_INTERVAL = 1.0
BRIDGE = 30.0
"""How long a value stands in for missing ones, so that a lost poll or scrape flaps no taint."""


class Meter:
    """`view` gives the latest snapshot, for its configuration and its nodes."""

    def __init__(
        self,
        kube: Kube,
        view: Callable[[], Snapshot | None] = lambda: None,
        on_change: Callable[[Mapping[str, Usage]], None] = lambda usage: None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.usage: Mapping[str, Usage] = {}
        """Replaced whole, never changed in place."""
        self.notices: tuple[Notice, ...] = ()
        self.last_read = -math.inf
        self.failures = 0
        self._kube, self._view, self._on_change, self._clock = kube, view, on_change, clock
        self._seen: dict[str, float] = {}
        self._source: tuple[object, Source] | None = None

    async def run(self) -> None:
        """Poll until cancelled."""
        while True:
            snapshot = self._view()
            load = snapshot.config.load if snapshot else None
            interval = min(LONGEST_INTERVAL, load.window / 10) if load else IDLE_INTERVAL
            started = time.monotonic()
            if snapshot and load:
                await self.poll(load, [info.node for info in snapshot.cluster.nodes.values()])
            elif self._source:
                self._source, self.notices = None, ()
                self._publish({})
            # A slow source gets as long again to itself.
            spent = time.monotonic() - started
            await asyncio.sleep(max(interval - spent, spent))

    async def read(self, load: Load, nodes: Iterable[Node]) -> dict[str, Usage]:
        """Ask the source once, and return all that it says. Raises SourceError."""
        # A reload that only moves a threshold must not cost the history behind an average.
        key = load if load.source == "prometheus" else (load.source, load.window)
        if self._source is None or self._source[0] != key:
            self._source = key, source_for(load, self._kube)
        return await self._source[1].read(list(nodes), self._clock())

    async def poll(self, load: Load, nodes: Iterable[Node]) -> None:
        problem = ""
        try:
            found = await self.read(load, nodes)
            self.last_read = self._clock()
        except Exception as error:  # Whatever went wrong, old values must go on ageing out.
            if not isinstance(error, SourceError):
                log.exception("reading load failed")
            found, problem = {}, f"cannot read load: {error}"
            self.failures += 1
        now = self._clock()
        if odd := sorted(name for name, usage in found.items() if not believable(usage, load, now)):
            cpu, memory, at = found[odd[0]]
            problem = (
                f"load metrics are ignored for {len(odd)} of {len(found)} nodes: each must be recent and "
                f"from 0 to 1, and {odd[0]} has CPU {cpu:g} and memory {memory:g}, {now - at:.0f}s old"
            )
        if problem and not self.notices:
            log.warning("load is not known", extra={"reason": problem})
        self.notices = (Notice("load-unreadable", "load", problem),) if problem else ()
        self._seen = {name: at for name, at in self._seen.items() if at > now - BRIDGE} | dict.fromkeys(
            found, now
        )
        latest = {**self.usage, **found}.items()
        self._publish(
            {name: each for name, each in latest if name in self._seen and believable(each, load, now)}
        )

    def _publish(self, usage: Mapping[str, Usage]) -> None:
        if usage != self.usage:
            self.usage = usage
            self._on_change(usage)
