"""`spillway assess`"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from spillway import cluster_options, config_file, terminal
from spillway.terminal import faint, say, strong, wary

if TYPE_CHECKING:
    from spillway.assess.result import Assessment
    from spillway.assess.wording import Table

SHOWN = 10
"""Rows of a list."""


@click.command("assess")
@cluster_options.options
@click.option("--fixed", multiple=True, metavar="PATTERN", help="Pools, nodes or key=value labels that stay.")
@click.option(
    "-c",
    "--config",
    type=click.Path(path_type=Path, readable=False),
    help="Take pools, limits and prices from this configuration, and read its MIGs.",
)
@click.option(
    "--time-limit",
    type=click.IntRange(1),
    metavar="SECONDS",
    help="The CPU time after which it reports what it has. By default 8, or 50 over 150 nodes.",
)
@terminal.json_option
@click.option(
    "--report",
    "page",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write an HTML page for whoever pays the bill.",
)
def command(
    fixed: Sequence[str],
    config: Path | None,
    time_limit: int | None,
    as_json: bool,
    page: Path | None,
    **given: Any,
) -> None:
    """Say what Spillway would save on a cluster as it is now, what would move, and what blocks the rest.

    It only lists objects, and needs nothing installed there. Without --config it does not call Google,
    unless the kubeconfig's own login does.
    """
    started = time.process_time()
    if page:
        terminal.check_writable(page)
    stated = config_file.load(config) if config else None

    reading, inventory, source = cluster_options.load(cluster_options.Given(**given), stated, fixed)

    from spillway.assess import assessment

    deadline = started + (time_limit or (8 if len(reading.cluster.nodes) <= assessment.QUICK_NODES else 50))
    found = assessment.assess(reading, inventory, source, _timer(deadline))

    if as_json:
        terminal.print_json(msgspec.to_builtins(found))
    else:
        _show(found)
    if page:
        from spillway.assess.page import page as render

        try:
            page.write_text(render(found), "utf-8")
        except OSError as error:
            raise click.FileError(str(page), error.strerror) from None
        click.echo(terminal.harmless(f"Wrote {page}"), err=True)


def _timer(deadline: float) -> Callable[[], bool]:
    """Says to stop once a pass that took half as long as the last would end too late."""
    last = time.process_time()

    def stop() -> bool:
        nonlocal last
        before, last = last, time.process_time()
        return last + (last - before) / 2 > deadline

    return stop


def _show(found: "Assessment") -> None:
    from spillway.assess import wording

    say(strong(wording.headline(found)))
    say()
    terminal.table(*wording.bills(found)[1:])
    for warning in found.warnings:
        terminal.item(wary("!"), warning)
    _table(wording.pools(found), len(found.pools))
    terminal.item(faint("-"), found.elastic_basis)
    for table in (wording.nodes(found, "goes"), wording.nodes(found, "new"), wording.workloads(found)):
        _table(table, SHOWN)
    title, _, rows = wording.blockers(found)
    if rows:
        terminal.heading(f"{title}, by what its remedy would save a month")
        width = max(len(row[0]) for row in rows)
        for saving, subject, why, remedy in rows[:SHOWN]:
            terminal.item(strong(saving.rjust(width)), f"{subject}: {why}")
            terminal.item(faint("→".rjust(width)), remedy)
        _more(len(rows) - SHOWN)
    terminal.heading("Assumed")
    for line in wording.assumptions(found):
        terminal.item(faint("-"), line)


def _table(table: "Table", most: int) -> None:
    if table.rows:
        terminal.heading(table.title)
        terminal.table(table.columns, table.rows[:most])
        _more(len(table.rows) - most)


def _more(count: int) -> None:
    if count > 0:
        say(faint(f"and {count:,} more; see them all with --json or --report"))
