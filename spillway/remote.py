"""How `status`, `explain` and `dump` reach a running Spillway."""

import http.client
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import click
import msgspec

from fleet.core import document
from fleet.core.address import HTTP, Address
from spillway import config_file
from spillway.terminal import harmless

DEFAULT_URL = f"http://{HTTP}"
DEFAULT_FILE = Path("spillway.yaml")
MAX_REPLY = 64 * 2**20
TIMEOUT = 10.0
MAX_DUMP = 512 * 2**20
DUMP_TIMEOUT = 300.0
DUMP_TYPE = "application/gzip"
_REMEDY = "check that `spillway serve` is running, or give its http.listen with --url"

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Unreachable(click.ClickException):
    exit_code = 3


def options(command: F) -> F:
    url = click.option("--url", envvar="SPILLWAY_URL", show_envvar=True, help="Where Spillway serves HTTP.")
    config = click.option(
        "-c",
        "--config",
        "path",
        type=click.Path(path_type=Path, readable=False),
        envvar="SPILLWAY_CONFIG",
        show_envvar=True,
        help=f"Take that from this file's http.listen.  [default: {DEFAULT_FILE}, else {DEFAULT_URL}]",
    )
    return url(config(command))


def locate(url: str | None, path: Path | None) -> str:
    if url:
        return url if "://" in url else f"http://{url}"
    if path is None and not DEFAULT_FILE.exists():
        return DEFAULT_URL
    try:
        data = config_file.read(path := path or DEFAULT_FILE)
        return f"http://{(_plain_address(data) or config_file.parse(path, data).http.address).local}"
    except config_file.BadConfig as error:
        hint = "A running Spillway keeps its last good configuration; reach it with --url."
        raise click.UsageError(f"{error.message}\n{hint}") from None


def _plain_address(data: bytes) -> Address | None:
    """A file's http.listen, if that is beyond doubt without checking the rest, which is slow."""
    with suppress(ValueError):
        match document.read(data).plain():
            case {"http": {"listen": str(listen)}}:
                return Address.parse(listen)
            case {"project": _} as whole if "http" not in whole and "'listen'" not in repr(whole):
                return Address.parse(HTTP)
    return None


def fetch(url: str, page: str, kind: type[T], /, **query: str) -> T:
    _, body = _get(url, f"{page}?{urlencode(query)}", TIMEOUT, MAX_REPLY)
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.DecodeError:
        raise _stranger(url) from None


def fetch_dump(url: str) -> bytes:
    reply, body = _get(url, "dump", DUMP_TIMEOUT, MAX_DUMP)
    if reply.status in (403, 409):
        raise click.ClickException(
            f"{url} gives no dump: {harmless(body[:300].decode(errors='replace').strip())}"
        )
    if reply.status != 200 or reply.getheader("Content-Type") != DUMP_TYPE:
        raise _stranger(url)
    if reply.length or len(body) == MAX_DUMP:
        raise Unreachable(f"the answer from {url} was cut short; try again, or see its log")
    return body


def _get(url: str, target: str, timeout: float, most: int) -> tuple[http.client.HTTPResponse, bytes]:
    try:
        parts = urlsplit(url)
        connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        with closing(connect(parts.netloc, timeout=timeout)) as connection:
            connection.request("GET", f"{parts.path.rstrip('/')}/{target}")
            reply = connection.getresponse()
            if reply.status == 429 or reply.status >= 500:
                raise Unreachable(f"{url} answers with HTTP {reply.status}; try again, or see its log")
            return reply, reply.read(most)
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise Unreachable(f"no answer from {url} ({cause}); {_REMEDY}") from None


def _stranger(url: str) -> Unreachable:
    return Unreachable(f"what answers at {url} is not this release of Spillway; {_REMEDY}")
