"""The HTTP listener. It answers GET alone, changes nothing, and shows no secret."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from fleet.core.address import Address
from spillway.monitor import Monitor, NoPass
from spillway.remote import DUMP_TYPE

MAX_LINE = 8190
MAX_HEADERS = 100
MAX_WAITING = 16
"""Reports are built one at a time, so that no reader can slow the provider. This many may queue."""


class _Pages:
    def __init__(self, monitor: Monitor, registry: CollectorRegistry, unready: Callable[[], str]) -> None:
        self._monitor, self._registry, self._unready = monitor, registry, unready
        self.worker = ThreadPoolExecutor(1, "reports")
        self._queue = asyncio.Semaphore(MAX_WAITING)
        self._dumping = asyncio.Lock()

    async def healthz(self, _: web.Request) -> web.Response:
        # A part that dies ends the process, and a restart cures no outage elsewhere. To answer is to be well.
        return web.Response(text="ok\n")

    async def readyz(self, _: web.Request) -> web.Response:
        why = self._unready()
        return web.Response(text=f"{why or 'ok'}\n", status=503 if why else 200)

    async def metrics(self, _: web.Request) -> web.Response:
        return await self._built(lambda: generate_latest(self._registry), CONTENT_TYPE_PLAIN_0_0_4)

    async def status(self, _: web.Request) -> web.Response:
        return await self._json(self._monitor.status)

    async def nodes(self, request: web.Request) -> web.Response:
        name, pool, kind = (request.query.get(key, "") for key in ("name", "pool", "kind"))
        return await self._json(
            lambda: self._monitor.nodes(name, pool, kind, request.query.get("causes") == "1")
        )

    async def pods(self, request: web.Request) -> web.Response:
        wanted = [request.query.get(key, "") for key in ("namespace", "name")]
        return await self._json(lambda: self._monitor.pods(*wanted))

    async def gone(self, request: web.Request) -> web.Response:
        return await self._json(lambda: self._monitor.gone(request.query.get("name", "")))

    async def decisions(self, request: web.Request) -> web.Response:
        last = request.query.get("last", "50")
        if not last.isdecimal() or len(last) > 100:
            raise web.HTTPBadRequest(text="last must be a whole number\n")
        return await self._json(lambda: self._monitor.decisions(request.query.get("pool", ""), int(last)))

    async def dump(self, request: web.Request) -> web.Response:
        # It lists every pod and takes seconds to build, and this port is open to whatever scrapes metrics.
        if not (request.remote and ipaddress.ip_address(request.remote).is_loopback):
            raise web.HTTPForbidden(text="it is served on loopback only; use kubectl exec or port-forward\n")
        if self._dumping.locked():
            raise web.HTTPTooManyRequests(headers={"Retry-After": "5"})
        async with self._dumping:
            try:
                # Not on the reports' worker, where the metrics would wait for it.
                return web.Response(body=await asyncio.to_thread(self._monitor.dump), content_type=DUMP_TYPE)
            except NoPass as error:
                raise web.HTTPConflict(text=f"{error}\n") from None

    async def _json(self, build: Callable[[], msgspec.Struct]) -> web.Response:
        return await self._built(lambda: msgspec.json.encode(build()), "application/json")

    async def _built(self, build: Callable[[], bytes], content_type: str) -> web.Response:
        if self._queue.locked():
            raise web.HTTPTooManyRequests(headers={"Retry-After": "1"})
        async with self._queue:
            body = await asyncio.get_running_loop().run_in_executor(self.worker, build)
        return web.Response(
            body=body, headers={"Content-Type": content_type, "X-Content-Type-Options": "nosniff"}
        )


@web.middleware
async def _no_bodies(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    if request.method in ("GET", "HEAD") and request.body_exists:
        raise web.HTTPRequestEntityTooLarge(0, text="requests here take no body\n")
    return await handler(request)


@asynccontextmanager
async def serving(
    address: Address, monitor: Monitor, registry: CollectorRegistry, unready: Callable[[], str]
) -> AsyncIterator[int]:
    """Yields the port. Raises OSError if it cannot be had."""
    pages = _Pages(monitor, registry, unready)
    app = web.Application(middlewares=[_no_bodies])
    for name in ("healthz", "readyz", "metrics", "status", "nodes", "pods", "gone", "decisions", "dump"):
        app.router.add_get(f"/{name}", getattr(pages, name))
    runner = web.AppRunner(
        app,
        access_log=None,
        shutdown_timeout=1,
        lingering_time=0,
        max_line_size=MAX_LINE,
        max_field_size=MAX_LINE,
        max_headers=MAX_HEADERS,
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, address.host, address.port).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
        pages.worker.shutdown(cancel_futures=True)
