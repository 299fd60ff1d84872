"""How commands print. Colour appears only on a terminal, and never when NO_COLOR is set."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Styled(str):
    """Text that keeps its plain length, so that columns line up."""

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
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10**6
    lines = textwrap.wrap(
        text, max(width - len(mark) - 2, 30), break_long_words=False, break_on_hyphens=False
    )
    for index, line in enumerate(lines):
        say(" " * len(mark) if index else mark, " ", line)


def table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A title that starts with `>` aligns its column right. Columns with nothing in them are left out."""
    kept = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    lines = [[faint(title.lstrip(">").upper()) for title in columns], *rows]
    widths = {index: max(len(line[index]) for line in lines) for index in kept}

    def cell(text: str, index: int) -> str:
        padding = " " * (widths[index] - len(text))
        return padding + _painted(text) if columns[index].startswith(">") else _painted(text) + padding

    click.echo("\n".join("  ".join(cell(line[index], index) for index in kept).rstrip() for line in lines))


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 10 or not amount else f"${amount:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def some(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:3]) + (f" and {len(listed) - 3:,} more" if listed[3:] else "")
