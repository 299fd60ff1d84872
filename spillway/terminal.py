"""How commands print. Colour appears only on a terminal, and never when NO_COLOR is set."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

_UNWRAPPED = 10**6
_PAGE = b"<!doctype html>"

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class BadInput(click.ClickException):
    exit_code = 2

    def __init__(self, message: str) -> None:
        super().__init__(harmless(message))


def check_writable(page: Path) -> None:
    """Before the run that makes a report, which may be long. Only a page is overwritten."""
    if not page.parent.is_dir() or not os.access(page if page.exists() else page.parent, os.W_OK):
        raise BadInput(f"{page}: cannot be written; check its folder")
    if page.is_file():
        with page.open("rb") as file:
            if not _PAGE.startswith(file.read(len(_PAGE)).lower()):
                raise BadInput(f"{page}: the report would overwrite an input or other data; rename it")


class Styled(str):
    """Text that is coloured only as it is printed, after its own control codes are disarmed."""

    style: dict[str, Any]


def styled(text: str, **style: Any) -> Styled:
    result = Styled(text)
    result.style = style
    return result


def good(text: str) -> Styled:
    return styled(text, fg="green")


def wary(text: str) -> Styled:
    return styled(text, fg="yellow")


def bad(text: str) -> Styled:
    return styled(text, fg="red")


def faint(text: str) -> Styled:
    return styled(text, dim=True)


def strong(text: str) -> Styled:
    return styled(text, bold=True)


def harmless(text: str) -> str:
    """Names and messages come from files, clusters and clouds; none of them may drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _painted(text: str) -> str:
    if text and isinstance(text, Styled) and not os.environ.get("NO_COLOR"):
        return click.style(harmless(text), **text.style)
    return harmless(text)


def say(*parts: str) -> None:
    click.echo("".join(map(_painted, parts)))


def heading(text: str) -> None:
    say()
    say(strong(text))


def item(mark: str, text: str) -> None:
    """A mark, then text that wraps beneath itself on a terminal and stays on one line for grep."""
    import shutil  # Here, so that a command with nothing to wrap starts sooner.
    import textwrap

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _UNWRAPPED
    lines = textwrap.wrap(
        text, max(width - len(mark) - 2, 30), break_long_words=False, break_on_hyphens=False
    )
    for index, line in enumerate(lines):
        say(" " * len(mark) if index else mark, " ", line)


def facts(labelled: Mapping[str, str]) -> None:
    """A line for each that is not empty."""
    for label, fact in labelled.items():
        if fact:
            say(faint(f"  {label:<11}"), fact)


def table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A title that starts with `>` aligns its column right. Columns with nothing in them are left out."""
    from rich.cells import cell_len  # Its Table takes a tenth of a light command's time, just to import.

    stacks = []
    for title, *cells in zip(columns, *rows, strict=True):
        if any(cells):
            cells.insert(0, faint(title.lstrip(">").upper()))
            widths = [cell_len(harmless(cell)) for cell in cells]
            most, right = max(widths), title.startswith(">")
            padded = zip(map(_painted, cells), [" " * (most - width) for width in widths], strict=True)
            stacks.append([gap + cell if right else cell + gap for cell, gap in padded])
    click.echo("\n".join("  ".join(line).rstrip() for line in zip(*stacks, strict=True)))


@contextmanager
def progress(verb: str) -> Iterator[Callable[[str, float], None]]:
    """Takes a stage and its share done. Standard error gets a bar on a terminal, and a few lines in a log."""
    due = time.monotonic() + 2

    def log(stage: str, done: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + 5
            click.echo(harmless(f"{verb} {stage}: {done:.0%}"), err=True)

    if not sys.stderr.isatty():
        yield log
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(verb, total=1)
        yield lambda stage, done: bar.update(task, description=harmless(f"{verb} {stage}"), completed=done)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 10 or not amount else f"${amount:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def some(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:3]) + (f" and {len(listed) - 3:,} more" if listed[3:] else "")
