"""The HTTP endpoint that kube-scheduler calls to filter and prioritize nodes. It answers from memory."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import msgspec
from aiohttp import web

from controllers import wire
from controllers.objects import read_pod
from fleet.core.address import Address
from fleet.load.hot_nodes import HotNodes
from fleet.load.scoring import Ranker
from fleet.model.pods import Pod
from fleet.model.snapshot import Snapshot

MAX_BODY = 16 * 2**20
"""5,000 names take 0.3 MiB and the largest pod 3 MiB. Whole nodes would fill it at about 1,500."""
MAX_NODES = 50_000
STALE_AFTER = 60.0
"""With no planning pass for this long, every node passes and none is preferred."""
REFUSAL = "too busy by real load"


class _Nodes(msgspec.Struct):
    items: list[msgspec.Raw] | None = None


class _Call(msgspec.Struct, rename="pascal"):
    pod: msgspec.Raw
    node_names: list[str] | None = None
    nodes: _Nodes | None = None


class _Filtered(msgspec.Struct, rename="pascal", omit_defaults=True):
    # Unresolvable, so that the scheduler never preempts a pod on our account.
    failed_and_unresolvable_nodes: dict[str, str]
    node_names: list[str] | None = None
    nodes: _Nodes | None = None


class _Priority(msgspec.Struct, rename="pascal", gc=False):
    host: str
    score: int


_calls = msgspec.json.Decoder(_Call)
_outlines = msgspec.json.Decoder(wire.Outline)


class Extender:
    """`view` gives the last planning pass. `find` gives a pod by uid from the watch, which is fresher."""

    def __init__(
        self,
        view: Callable[[], tuple[Snapshot, HotNodes] | None],
        observe: Callable[[str, float], None] = lambda verb, seconds: None,
        clock: Callable[[], float] = time.time,
        find: Callable[[str], Pod | None] = lambda uid: None,
    ) -> None:
        self._view, self._observe, self._clock, self._find = view, observe, clock, find
        self._ranker = Ranker()

    @asynccontextmanager
    async def serving(self, address: Address) -> AsyncIterator[int]:
        """Listen until the block ends, and give the port. Raises OSError if it cannot."""
        app = web.Application(client_max_size=MAX_BODY)
        for verb in ("filter", "prioritize"):
            app.router.add_post(f"/{verb}", partial(self._handle, verb))
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, auto_decompress=False)
        await runner.setup()
        try:
            await web.TCPSite(runner, address.host, address.port).start()
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()

    async def _handle(self, verb: str, request: web.Request) -> web.Response:
        if (request.content_length or 0) > MAX_BODY:
            text = f"the limit is {MAX_BODY >> 20} MiB; set nodeCacheCapable: true on the extender"
            raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0, text=text)
        body = await request.read()
        started = time.perf_counter()
        try:
            call = _calls.decode(body)
            names = _names(call)
        except (ValueError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"not a scheduler's extender call: {error}") from None
        now = self._clock()
        pod = self._prepare(call, now)
        reply = self._filter(call, pod, names, now) if verb == "filter" else self._prioritize(pod, names, now)
        response = web.Response(body=msgspec.json.encode(reply), content_type="application/json")
        self._observe(verb, time.perf_counter() - started)
        return response

    def _prepare(self, call: _Call, now: float) -> Pod | None:
        """The pod, or None when we have nothing to say about it."""
        latest = self._view()
        if latest is None or now - latest[0].now > STALE_AFTER:
            return None
        self._ranker.update(*latest, now)
        self._ranker.correct(self._find)
        try:
            return read_pod(call.pod)
        except ValueError:
            return None

    def _filter(self, call: _Call, pod: Pod | None, names: list[str], now: float) -> _Filtered:
        admitted = self._ranker.admit(pod, names, now) if pod else names
        refused = dict.fromkeys(set(names).difference(admitted), REFUSAL) if admitted != names else {}
        if call.node_names is not None or call.nodes is None:
            return _Filtered(refused, node_names=admitted)
        kept = [node for name, node in zip(names, call.nodes.items or (), strict=True) if name not in refused]
        return _Filtered(refused, nodes=_Nodes(kept))

    def _prioritize(self, pod: Pod | None, names: list[str], now: float) -> list[_Priority]:
        return list(map(_Priority, names, self._ranker.rank(pod, names, now))) if pod else []


def _names(call: _Call) -> list[str]:
    nodes = (call.nodes.items if call.nodes else None) or []
    if max(len(nodes), len(call.node_names or ())) > MAX_NODES:
        raise ValueError(f"it lists over {MAX_NODES:,} nodes")
    if call.node_names is not None:
        return call.node_names
    return [_outlines.decode(node).metadata.name for node in nodes]
