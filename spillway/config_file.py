"""The configuration file on disk, and the option that names it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fleet.core import document
from fleet.core.document import ConfigError, Fault
from spillway import terminal

if TYPE_CHECKING:
    from fleet.config import Config

SHOWN_FAULTS = 20

option = click.option(
    "-c",
    "--config",
    "path",
    type=click.Path(path_type=Path, readable=False),
    default="spillway.yaml",
    envvar="SPILLWAY_CONFIG",
    show_default=True,
    show_envvar=True,
    help="The configuration file.",
)


class BadConfig(click.ClickException):
    exit_code = 2

    def __init__(self, path: Path, faults: Sequence[Fault]) -> None:
        lines = [
            ": ".join(
                filter(None, (f"{path}:{fault.line}" if fault.line else str(path), fault.key, fault.message))
            )
            for fault in faults[:SHOWN_FAULTS]
        ]
        if len(faults) > SHOWN_FAULTS:
            lines.append("and more")
        super().__init__("\n       ".join(map(terminal.harmless, lines)))
        self.faults = faults


def read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(document.MAX_BYTES + 1)
    except OSError as error:
        message = f"cannot be read ({error.strerror}); name the file with --config, or run `spillway init`"
        raise BadConfig(path, [Fault(0, (), message)]) from None


def parse(path: Path, data: bytes) -> "Config":
    from fleet.config import text  # Loading pydantic takes longer than all the rest of `status`.

    try:
        # Links are not followed: a ConfigMap's real folder is replaced at every edit.
        return text.parse(data, path.absolute().parent)
    except ConfigError as error:
        raise BadConfig(path, error.faults) from None


def load(path: Path | str) -> "Config":
    return parse(Path(path), read(Path(path)))
