"""`spillway assess`"""

import gc
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click
import msgspec

from fleet.config import Config
from spillway import config_file, terminal
from spillway import kubeconfig as current
from spillway.terminal import BadInput, faint, say, strong, wary

if TYPE_CHECKING:
    from spillway.assess.reading import Reading
    from spillway.assess.result import Assessment
    from spillway.assess.wording import Table

SHOWN = 10
"""Rows of a list."""


@click.command("assess")
@click.option(
    "--snapshot",
    "files",
    type=click.File("rb"),
    multiple=True,
    help="Read what `kubectl get nodes,pods,... -A -o json` or `-o yaml` wrote. May be repeated.",
)
@current.options
@click.option("--fixed", multiple=True, metavar="PATTERN", help="Pools, nodes or key=value labels that stay.")
@click.option("--spot", multiple=True, metavar="PATTERN", help="Those that are Spot, if no label says so.")
@click.option(
    "-c",
    "--config",
    type=click.Path(path_type=Path, readable=False),
    help="Take pools, limits and prices from this configuration, and read its MIGs.",
)
@click.option("--offline", is_flag=True, help="Read no MIG, but match nodes to the configuration's by name.")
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
    files: Sequence[BinaryIO],
    kubeconfig: str | None,
    context: str | None,
    fixed: Sequence[str],
    spot: Sequence[str],
    config: Path | None,
    offline: bool,
    time_limit: int | None,
    as_json: bool,
    page: Path | None,
) -> None:
    """Say what Spillway would save on a cluster as it is now, what would move, and what blocks the rest.

    It only lists objects, and needs nothing installed there. Without --config it does not call Google,
    unless the kubeconfig's own login does.
    """
    started = time.process_time()
    names = [str(getattr(file, "name", "<stdin>")) for file in files]
    if files and (kubeconfig or context):
        raise click.UsageError("give either --snapshot, or --kubeconfig and --context")
    if config and fixed:
        raise click.UsageError("the configuration says which pools are fixed; leave out --fixed")
    if page:
        terminal.check_writable(page)
    stated = config_file.load(config) if config else None

    from spillway.assess import assessment, pools

    gc.disable()  # A cluster is millions of objects, which the collector would go through again and again.
    try:
        reading, source = _saved(files, names) if files else _live(kubeconfig, context, stated)
        gc.freeze()
    finally:
        gc.enable()
    if stated and not offline:
        from spillway.assess import migs

        inventory = pools.configured(reading, pools.Choices(spot=spot), stated, migs.read(stated))
    elif stated:
        inventory = pools.configured(reading, pools.Choices(spot=spot), stated, None)
    else:
        inventory = pools.infer(reading, pools.Choices(fixed, spot))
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


def _saved(files: Sequence[BinaryIO], names: Sequence[str]) -> tuple["Reading", str]:
    from spillway.assess import reading, saved

    objects = saved.Objects()
    for file, name in zip(files, names, strict=True):
        try:
            saved.read(file, objects)
        except (saved.BadSnapshot, OSError) as error:
            raise BadInput(f"{name}: {error}") from None
    if absent := " and no ".join(kind for kind in ("nodes", "pods") if kind not in objects):
        kinds = ",".join(("nodes", "pods", *reading.ASSUMED))
        raise BadInput(
            f"{', '.join(names)}: there are no {absent} in it; save `kubectl get {kinds} -A -o json`"
        )
    try:
        return reading.read(objects), ", ".join(Path(name).name for name in names)
    except saved.BadSnapshot as error:
        raise BadInput(f"{', '.join(names)}: {error}") from None


def _live(kubeconfig: str | None, context: str | None, stated: Config | None) -> tuple["Reading", str]:
    from controllers import kube
    from spillway.assess import reading

    path = kubeconfig or (stated and stated.kubernetes.kubeconfig and str(stated.kubernetes.kubeconfig))
    found = current.connect(path or None, context)
    try:
        return reading.read(found), context or "the cluster"
    except kube.KubeError as error:
        remedy = "check the kubeconfig and the network, or give --snapshot"
        remedy = "it has to list nodes and pods in all namespaces" if error.status == 403 else remedy
        raise click.ClickException(
            terminal.harmless(f"the cluster cannot be read: {error}; {remedy}")
        ) from None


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
