"""The options of the commands that read Prometheus."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from spillway.terminal import BadInput, harmless

_HEADER = re.compile(r"\s*([A-Za-z0-9_-]+)\s*[:=]\s*([ -~]*?)\s*")
_MATCH = re.compile(r"""\s*([A-Za-z_][A-Za-z0-9_]*)\s*=(?!~)\s*(["']?)(.*?)\2\s*""")
_PAGE = re.compile(r"/(api/v1(/query(_range)?)?|graph|query)?/*$")
"""What follows the server's own address in a URL copied from a browser or a script."""


def options(required: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The command gets one argument, `prometheus`: a client or None. The client's errors exit with 1."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        file = click.Path(dir_okay=False, path_type=Path)

        @click.option("--prometheus", "url", metavar="URL", required=required, help="The server to read.")
        @click.option("--token-file", type=file, help="A file with its bearer token.")
        @click.option("--header", "headers", metavar="'NAME: VALUE'", multiple=True, help="Send this too.")
        @click.option("--ca-file", type=file, help="Trust this PEM certificate.")
        @functools.wraps(command)
        def run(
            url: str | None, token_file: Path | None, headers: list[str], ca_file: Path | None, **rest: Any
        ) -> None:
            if url is None:
                if token_file or headers or ca_file:
                    raise BadInput("--token-file, --header and --ca-file go with --prometheus")
                return command(prometheus=None, **rest)
            from controllers.prometheus import Prometheus, PrometheusError

            try:
                client = Prometheus(_address(url), token_file, ca_file, dict(map(_header, headers)))
            except PrometheusError as error:
                raise BadInput(str(error)) from None
            try:
                return command(prometheus=client, **rest)
            except PrometheusError as error:
                raise click.ClickException(harmless(str(error))) from None

        return run

    return decorate


def _matches(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    found = [_MATCH.fullmatch(value) for value in values]
    if not all(found):
        raise click.BadParameter("write it like cluster=prod")
    return {each[1]: each[3] for each in found if each}


match_option = click.option(
    "--match", metavar="LABEL=VALUE", multiple=True, callback=_matches, help="Pick one cluster's series."
)


def _address(url: str) -> str:
    url = url.strip()
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts._replace(path=_PAGE.sub("", parts.path), query="", fragment="").geturl()
    except ValueError:
        pass
    raise BadInput("--prometheus takes a URL like http://localhost:9090")


def _header(text: str) -> tuple[str, str]:
    if not (found := _HEADER.fullmatch(text)):
        raise BadInput("write --header like 'X-Scope-OrgID: team-a', on one line of plain text")
    return found[1], found[2]
