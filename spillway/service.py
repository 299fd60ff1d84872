"""Starts the parts, runs them until a signal, and stops them in an order that loses nothing."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import click

from expander import server as expander_server
from expander.service import Decision, Expander
from fleet.config.servers import ListenError
from fleet.core.address import Address
from provider import server as provider_server
from provider.billing import PriceUpdater
from provider.core import Provider
from spillway import connect, needs, reload, spending, web
from spillway.metrics import Metrics, State
from spillway.monitor import ExpanderUse, Monitor
from spillway.reload import Reloader

log = logging.getLogger(__name__)

NARRATE_EVERY = 2.0
FORESEE_EVERY = 10.0
HINT_EVERY = 30.0


async def run(reloader: Reloader, dry_run: bool) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    # The file is followed anyway. Left at its default, the customary reload signal would kill us.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    await _Service(reloader, dry_run, stop).run()


class _Service:
    def __init__(self, reloader: Reloader, dry_run: bool, stop: asyncio.Event) -> None:
        self._reloader, self._dry_run, self._stop = reloader, dry_run, stop
        self._config = config = reloader.config
        self._listening = self._failed = False
        self._metrics, self._use = Metrics(), ExpanderUse()
        kube = connect.cluster(config.kubernetes) if needs.has_cluster(config) else None
        self._provider = provider = Provider(
            config,
            connect.compute(config.project, config.gce.endpoint, self._metrics.gce_call),
            watching=kube is not None,
            dry_run=dry_run,
            on_event=lambda notice: self._metrics.event(notice.code),
            on_boot=self._booted,
        )
        self._expander = Expander(lambda: (provider.config, provider.groups(), provider.policy), self._chose)
        self._prices = PriceUpdater(provider)
        self._monitor = Monitor(provider, self._expander, reloader, self._use, self._prices, dry_run)
        self._metrics.registry.register(State(self._monitor))
        if kube:
            from spillway.steering import Steering

            self._monitor.steering = Steering(
                kube, provider, self._metrics, self._monitor.own_notices, dry_run
            )

    async def run(self) -> None:
        async with AsyncExitStack() as parts:
            ports = await self._listen(parts)
            if self._monitor.steering:
                await parts.enter_async_context(self._running(self._monitor.steering.run()))
                await parts.enter_async_context(self._running(self._hint()))
            await parts.enter_async_context(self._running(self._follow_config()))
            await parts.enter_async_context(self._running(self._count()))
            parts.enter_context(self._prices.running())
            if self._dry_run:
                await parts.enter_async_context(self._running(self._narrate()))
                await parts.enter_async_context(self._running(self._foresee()))
            self._listening = True
            cluster = self._monitor.steering is not None
            log.info("serving", extra={"ports": ports, "dry_run": self._dry_run, "cluster": cluster})
            for notice in () if cluster else needs.cluster_notices(self._config):
                log.warning(notice.message, extra={"key": notice.subject})
            await self._stop.wait()
            log.info("stopping", extra={"pending_writes": self._provider.pending_writes})
        log.info("stopped")
        if self._failed:
            raise click.ClickException("a part of Spillway failed; the log above says how")

    async def _listen(self, parts: AsyncExitStack) -> dict[str, int]:
        """HTTP opens first and closes last, so that probes are answered while writes are being finished."""
        config, steering, ports = self._config, self._monitor.steering, {}

        async def open_port(key: str, address: Address, listener: AbstractAsyncContextManager[int]) -> None:
            try:
                ports[key] = await parts.enter_async_context(listener)
            except OSError as error:
                cause = os.strerror(error.errno) if error.errno else error
                remedy = f"stop what uses it, or change {key}.listen"
                raise click.ClickException(f"cannot listen on {address} ({cause}); {remedy}") from None
            except ListenError as error:
                raise click.ClickException(str(error)) from None

        pages = web.serving(config.http.address, self._monitor, self._metrics.registry, self._unready)
        await open_port("http", config.http.address, pages)
        await open_port("expander", config.expander.address, self._serving_expander())
        if steering and config.load and (extender := config.load.extender):
            await open_port("load.extender", extender.address, steering.extender.serving(extender.address))
        rpcs = provider_server.serving(self._provider, config.provider, observe=self._answered)
        await open_port("provider", config.provider.address, rpcs)
        return ports

    @asynccontextmanager
    async def _serving_expander(self) -> AsyncIterator[int]:
        listening = await expander_server.start(self._expander, self._config.expander)
        try:
            yield listening.port
        finally:
            await listening.server.stop(1)

    @asynccontextmanager
    async def _running(self, part: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
        """A part that dies stops the whole in good order. Half a Spillway would still look healthy."""

        async def guarded() -> None:
            try:
                await part
            except Exception:
                log.exception("a part failed")
                self._failed = True
                self._stop.set()

        task = asyncio.create_task(guarded())
        await asyncio.sleep(0)
        try:
            yield
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    async def _follow_config(self) -> None:
        while True:
            await asyncio.sleep(reload.INTERVAL)
            await asyncio.to_thread(self._reloader.check, self._provider.reconfigure)

    async def _count(self) -> None:
        while True:
            try:
                await asyncio.to_thread(self._monitor.count)
            except Exception:  # A counter is no reason to stop scaling.
                log.exception("the counters of dollars have missed a step")
            await asyncio.sleep(spending.EVERY)

    async def _hint(self) -> None:
        from spillway.recommend.hint import Hints

        hints, steering = Hints(), self._monitor.steering
        while steering:
            try:
                if last := steering.controllers.last:
                    await asyncio.to_thread(hints.observe, last.snapshot)
                    self._monitor.pool_hint = hints.latest
            except Exception:  # A hint is no reason to stop scaling.
                log.exception("the search for a better pool failed")
            last = None  # A snapshot is large, and by the next turn there are newer ones.
            await asyncio.sleep(HINT_EVERY)

    async def _foresee(self) -> None:
        """It runs for a fifth of the time at most."""
        if (steering := self._monitor.steering) is None:
            return
        self._monitor.later = ["go on to any swaps and moves, which are being worked out"]
        from spillway import foresight

        while (last := steering.controllers.last) is None:
            await asyncio.sleep(0.2)
        while True:
            began, last = time.monotonic(), steering.controllers.last or last
            try:
                self._monitor.later = await asyncio.to_thread(
                    foresight.look, last.snapshot, self._stop.is_set
                )
            except Exception:
                log.exception("looking ahead failed")
                self._monitor.later = ["go on to swaps and moves that could not be worked out; see the log"]
            await asyncio.sleep(max(FORESEE_EVERY, 4 * (time.monotonic() - began)))

    async def _narrate(self) -> None:
        """Log what a real run would do, each thing once for as long as it holds."""
        told: list[str] = []
        while True:
            would = (await asyncio.to_thread(self._monitor.status)).would
            for line in would:
                if line not in told:
                    log.info("would %s", line, extra={"code": "dry_run"})
            told = would
            await asyncio.sleep(NARRATE_EVERY)

    def _unready(self) -> str:
        """Nothing here waits for the autoscaler: it starts after us, and on a standby it never calls."""
        if self._stop.is_set():
            return "stopping"
        return "" if self._listening and self._provider.ready else "reading the MIGs"

    def _answered(self, rpc: str, seconds: float, code: str) -> None:
        self._metrics.rpc(rpc, seconds, code)
        if rpc == "NodeGroups":
            bounds = self._provider.bounds()
            if any(g.id in bounds and bounds[g.id].min > g.target for g in self._provider.groups()):
                self._use.below_minimum_at = time.time()
        elif rpc == "NodeGroupIncreaseSize" and code == "OK":
            self._use.scaled_up(time.time())

    def _chose(self, decision: Decision) -> None:
        self._metrics.rpc("BestOptions", decision.seconds, "OK")
        self._use.asked_at = decision.at

    def _booted(self, group_id: str, seconds: float) -> None:
        pools = (pool.name for pool in self._provider.config.pools for m in pool.migs if m.id == group_id)
        self._metrics.booted(next(pools, ""), seconds)
