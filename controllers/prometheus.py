"""Prometheus's query API, which Thanos, Mimir and Google's managed service also speak."""

import asyncio
import math
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import msgspec

MAX_REPLY = 256 * 2**20
MAX_POINTS = 10_000
"""For each series of one range query. Prometheus refuses over 11,000."""
_TOO_MUCH = ("too many samples", "timed out", "deadline exceeded", "exceeded", "limit")
"""How servers say that a query asks for too much at once."""


class PrometheusError(Exception):
    """The message names the server and, where it can, the remedy."""


class TooMuch(PrometheusError):
    """A shorter period might be answered."""


class Series(msgspec.Struct, gc=False):
    """An instant query fills `value`, and a range query `values`. Each is a time and a number."""

    metric: dict[str, str]
    value: tuple[float, float] = (math.nan, math.nan)
    values: list[tuple[float, float]] = []


class _Data(msgspec.Struct):
    result: list[Series] | None = None


class _Answer(msgspec.Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] = []


_answers = msgspec.json.Decoder(_Answer, strict=False)
_INFINITY = re.compile(rb'"\+Inf"(?=\s*\])')
"""As a value, not a label. msgspec reads every other number that Prometheus writes."""


class Prometheus:
    """Reads its files when it is made. Everything raises PrometheusError. Only `ask` suits an event loop."""

    def __init__(
        self,
        url: str,
        token_file: Path | None = None,
        ca_file: Path | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 150.0,
        max_reply: int = MAX_REPLY,
    ) -> None:
        self._url, self._timeout, self._max_reply = url.rstrip("/"), timeout, max_reply
        self.name = "Prometheus"
        """For messages, so without a password."""
        self.warnings: set[str] = set()
        """What the server has said beside its answers, such as that one of its stores was down."""
        try:
            parts = urlsplit(self._url)
            self.name += f" at {parts._replace(netloc=parts.netloc.rpartition('@')[2]).geturl()}"
            self._headers = dict(headers or {}) | _bearer(token_file)
            self._trust = _trust(ca_file)
        except (OSError, ValueError) as error:
            raise PrometheusError(f"{self.name}: {error}") from error

    def instant(self, query: str, at: float) -> list[Series]:
        return asyncio.run(self.ask("query", query=query, time=f"{at:.3f}"))

    def range(
        self,
        query: str,
        start: float,
        end: float,
        step: float,
        progress: Callable[[float], None] | None = None,
    ) -> list[Series]:
        """Each series once, with its values at `start`, `start + step` and so on up to `end`."""
        joined: dict[frozenset[tuple[str, str]], Series] = {}
        for until, chunk in self.chunks(query, start, end, step):
            for series in chunk:
                if (known := joined.setdefault(frozenset(series.metric.items()), series)) is not series:
                    known.values += series.values
            if progress:
                progress((until - start + step) / (end - start + step))
        return list(joined.values())

    def chunks(
        self, query: str, start: float, end: float, step: float, points: int = MAX_POINTS
    ) -> Iterator[tuple[float, list[Series]]]:
        """A range query in parts, each with its last time. Parts shrink to what the server bears."""
        done, count = 0, math.floor((end - start) / step + 1e-6) + 1
        while done < count:
            points = min(points, count - done)
            first, last = start + done * step, start + (done + points - 1) * step
            form = {"query": query, "start": f"{first:.3f}", "end": f"{last:.3f}", "step": f"{step:.3f}"}
            try:
                found = asyncio.run(self.ask("query_range", **form))
            except TooMuch:
                if points == 1:
                    raise
                points //= 2
                continue
            yield last, found
            done += points

    async def ask(self, page: str, **form: str) -> list[Series]:
        try:
            status, body = await self._get(page, form)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            slow = isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ConnectionTimeoutError)
            cause = "that is no URL" if isinstance(error, aiohttp.InvalidURL) else str(error)
            raise (TooMuch if slow else PrometheusError)(
                f"{self.name}: {cause or 'no answer in time'}"
            ) from error
        try:
            answer = _answers.decode(_INFINITY.sub(b'"Inf"', body))
        except (ValueError, RecursionError) as error:
            hint = "check the token" if status in (401, 403) else "check the URL and the queries"
            raise (TooMuch if status == 504 else PrometheusError)(
                f"{self.name}: HTTP {status}, with no series; {hint}"
            ) from error
        if answer.status != "success":
            heavy = status != 429 and any(words in answer.error for words in _TOO_MUCH)
            raise (TooMuch if heavy else PrometheusError)(f"{self.name}: HTTP {status}: {answer.error[:300]}")
        self.warnings.update(warning[:300] for warning in answer.warnings)
        return (answer.data and answer.data.result) or []

    async def _get(self, page: str, form: dict[str, str]) -> tuple[int, bytearray]:
        """A redirect is not followed, since it would take the headers to another server."""
        body = bytearray()
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=self._trust),
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(total=self._timeout, connect=5),
            ) as session,
            session.get(f"{self._url}/api/v1/{page}", params=form, allow_redirects=False) as reply,
        ):
            async for chunk in reply.content.iter_any():
                body += chunk
                if len(body) > self._max_reply:
                    size = self._max_reply >> 20
                    raise TooMuch(f"{self.name}: the reply is over {size} MiB; ask for fewer series")
            return reply.status, body


def _bearer(token_file: Path | None) -> dict[str, str]:
    if token_file is None:
        return {}
    token = token_file.read_text("utf-8-sig", "replace").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError(f"{token_file} must hold the token alone, on one line of plain text")
    return {"Authorization": f"Bearer {token.removeprefix('Bearer ')}"}


def _trust(ca_file: Path | None) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else True
    except OSError as error:
        raise ValueError(f"cannot read a PEM certificate from {ca_file}: {error}") from error
