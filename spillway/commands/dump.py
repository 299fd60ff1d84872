"""`spillway dump`"""

import os
import sys
import time
from pathlib import Path

import click

from spillway import remote, terminal


@click.command("dump")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path),
    help="The file to write, or - for standard output.  [default: spillway-TIME.json.gz]",
)
@click.option("--force", is_flag=True, help="Replace the file if there is one.")
@remote.options
def command(output: Path | None, force: bool, url: str | None, path: Path | None) -> None:
    """Save a running Spillway's latest planning pass, for `spillway replay`.

    The file names nodes, pods, labels and prices. It holds no credentials and no pod's environment.

    Exits with 1 if the file exists or there is no pass to save, and 3 if Spillway does not answer.
    """
    output = output or Path(time.strftime("spillway-%Y%m%dT%H%M%SZ.json.gz", time.gmtime()))
    piped = str(output) == "-"
    if piped and sys.stdout.isatty():
        raise click.UsageError("a dump is not text; redirect it, or name a file with -o")
    if not (piped or force) and os.path.lexists(output):
        raise _failure(f"{output} exists; pass --force to replace it, or name another with -o")
    data = remote.fetch_dump(remote.locate(url, path))
    if piped:
        click.echo(data, nl=False)
        return
    try:
        with open(output, "wb" if force else "xb", opener=_private) as file:
            file.write(data)
    except OSError as error:
        raise _failure(f"cannot write {output} ({error.strerror}); name another with -o") from None
    terminal.say(terminal.good("✓"), f" Wrote {output} ({len(data) / 1024:,.0f} KiB).")


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _failure(message: str) -> click.ClickException:
    return click.ClickException(terminal.harmless(message))
