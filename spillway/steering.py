"""Wires up all that needs a cluster: the controllers, the load meter and the scheduler extender."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from controllers.deletions import Deletions
from controllers.extender import Extender
from controllers.kube import DryRun, Kube
from controllers.load import Meter
from controllers.loop import Controllers
from fleet import tuning
from fleet.config import Config
from fleet.load.hot_nodes import HotNodes
from fleet.model.groups import Group
from fleet.model.nodes import NodeInfo, Usage
from fleet.model.reasons import Notice
from fleet.model.snapshot import Snapshot
from provider.core import Provider, Target
from provider.refusals import Refused
from spillway.metrics import Metrics

TICK = 0.25
REVIEW_EVERY = 1.0


class Arrivals:
    """Times each VM from its order to its node being Ready. VMs that were there at the start do not count."""

    def __init__(self, arrived: Callable[[str, float], None]) -> None:
        self._arrived = arrived
        self._members: dict[str, frozenset[str]] = {}
        self._awaited: dict[str, tuple[Group, float]] = {}
        self._ordered: dict[str, float] = {}
        """It also has those that are Ready, as they may yet wait for a driver."""

    def see_groups(self, groups: Sequence[Group], now: float) -> None:
        members = {group.id: group.members for group in groups if group.elastic and not group.problem}
        for group in groups:
            if group.id in members and self._members.get(group.id, group.members) is not group.members:
                self._awaited |= dict.fromkeys(group.members - self._members[group.id], (group, now))
        self._members = members
        self._awaited = {
            vm: order for vm, order in self._awaited.items() if vm in members.get(order[0].id, ())
        }
        if self._awaited:
            recent = {vm: at for vm, at in self._ordered.items() if now < at + tuning.STARTUP_ALLOWANCE}
            self._ordered = recent | {vm: at for vm, (_, at) in self._awaited.items()}

    def ordered(self, provider_id: str) -> float | None:
        return self._ordered.get(provider_id)

    def see_hosts(self, infos: Mapping[str, NodeInfo], now: float) -> None:
        for info in infos.values() if self._awaited else ():
            if info.node.ready and (order := self._awaited.pop(info.node.provider_id, None)):
                self._arrived(order[0].pool, now - order[1])


class Steering:
    def __init__(
        self,
        kube: Kube,
        provider: Provider,
        metrics: Metrics,
        other_notices: Callable[[], Iterable[Notice]],
        dry_run: bool,
    ) -> None:
        self._provider, self._metrics, self._dry_run = provider, metrics, dry_run
        self.meter, self.arrivals = Meter(kube, self._snapshot), Arrivals(metrics.node_ready)
        self.controllers = Controllers(
            DryRun(kube) if dry_run else kube,
            self._inputs,
            provider.set_policy,
            self._usage,
            lambda: [*other_notices(), *self.meter.notices],
        )
        provider.residents = self.controllers.view.residents
        self._deletions = Deletions(kube, self.controllers.view, self.controllers.writes)
        provider.record_deletion = self._deletions.record
        self.extender = Extender(
            self._extender_view, observe=metrics.extender, find=self.controllers.view.pod
        )

    def notices(self) -> list[Notice]:
        return [*self.meter.notices, *self.controllers.notices]

    async def run(self) -> None:
        """Until cancelled."""
        # Before the first read no node has a group, and a plan would take every hold off.
        while not self._provider.ready:
            await asyncio.sleep(0.05)
        async with asyncio.TaskGroup() as tasks:
            for part in (self.controllers.run(), self.meter.run(), self._take_timings()):
                tasks.create_task(part)
            if not self._dry_run:
                tasks.create_task(self._follow_deletions())

    async def _follow_deletions(self) -> None:
        while True:
            if self.controllers.acting and self._provider.caught_up:
                await asyncio.to_thread(self._review_deletions)
            await asyncio.sleep(REVIEW_EVERY)

    def _review_deletions(self) -> None:
        groups = [group for group in self._provider.groups() if group.elastic and not group.problem]
        homes = {member: group.id for group in groups for member in group.members - group.leaving}
        resumed, cancelled = self._deletions.review(homes)
        if cancelled:
            self._provider.cancel(cancelled, "which is in use again")
        for provider_id in resumed:
            with suppress(Refused):  # The provider has logged why.
                self._provider.delete(homes[provider_id], [Target(provider_id)])

    async def _take_timings(self) -> None:
        arrivals, timed = self.arrivals, None
        while True:
            arrivals.see_groups(self._provider.groups(), time.time())
            if (last := self.controllers.last) and last is not timed:
                timed = last
                self._metrics.planned(last.seconds)
                arrivals.see_hosts(last.snapshot.cluster.nodes, last.snapshot.now)
            await asyncio.sleep(TICK)

    def _inputs(self) -> tuple[Config, Sequence[Group], float]:
        # A dry run needs no autoscaler to show what it would write.
        called_at = time.time() if self._dry_run else self._provider.last_refresh
        return self._provider.config, self._provider.groups(), called_at

    def _usage(self, _: Mapping[str, NodeInfo]) -> Mapping[str, Usage]:
        return self.meter.usage

    def _snapshot(self) -> Snapshot | None:
        return last.snapshot if (last := self.controllers.last) else None

    def _extender_view(self) -> tuple[Snapshot, HotNodes] | None:
        last = self.controllers.last
        return (last.snapshot, last.plan.hot_nodes) if last and not self._dry_run else None
