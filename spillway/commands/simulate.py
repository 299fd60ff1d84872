"""`spillway simulate`: compare Spillway's bill with the stock autoscaler's on a trace."""

import dataclasses
import os
from pathlib import Path
from typing import BinaryIO

import click

from simulator import estate, invented, report, summary, trace_file
from simulator.comparison import TUNED, compare
from simulator.engine import Simulation
from spillway import config_file, terminal
from spillway.terminal import BadInput

EXAMPLE_FIXED_NODES = 3
MOST_FIXED_NODES = 5000


def _sizes(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, int]:
    count = click.IntRange(0, MOST_FIXED_NODES)
    if odd := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{odd[0]!r} is not POOL=N; write it like base=6")
    return {pool: count(size, param, ctx) for pool, _, size in (value.partition("=") for value in values)}


@click.command()
@click.option(
    "--trace",
    type=click.File("rb"),
    help="Pods as CSV: start,end,cpu,memory and optionally gpu,owner. By default, an invented day.",
)
@click.option(
    "-c",
    "--config",
    type=click.Path(path_type=Path, readable=False),
    help="Your pools and settings. By default, a spread of common pools.",
)
@click.option("--fixed", metavar="POOL=N", multiple=True, callback=_sizes, help="The size of a fixed pool.")
@click.option(
    "--boot",
    type=click.IntRange(1, 840),
    default=round(estate.Timing().boot),
    show_default=True,
    metavar="SECONDS",
    help="From the order of a VM to a Ready node.",
)
@click.option(
    "--whole-grid", is_flag=True, help="Tune the baselines over every setting, however long it takes."
)
@terminal.json_option
@click.option(
    "--report",
    "page",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also write an HTML page with plots.",
)
def command(
    trace: BinaryIO | None,
    config: Path | None,
    fixed: dict[str, int],
    boot: int,
    whole_grid: bool,
    as_json: bool,
    page: Path | None,
) -> None:
    """Compare Spillway's bill with the stock autoscaler's on a trace. Needs no cloud.

    It runs Spillway's real decisions against a model of the cluster-autoscaler, the scheduler and the
    ReplicaSet controller. Rows that share an owner are a Deployment; rows with none are jobs.
    """
    source = str(getattr(trace, "name", "<stdin>")) if trace else "the built-in example"
    if page:
        _check_writable(page, [Path(source), config])
    pools = _pools(config, fixed, EXAMPLE_FIXED_NODES if trace is None else 0)
    pools = dataclasses.replace(pools, timing=estate.Timing(boot=boot))
    reading = _read(trace, source)
    simulation = Simulation(reading.trace, pools)
    if not simulation.trace.rows:
        misfits = summary.describe_misfits(simulation.misfits)
        raise BadInput(f"no pod fits any pool: {misfits}. Check the units, and the pools' sizes and taints")

    with terminal.progress("Simulating") as progress:
        comparison = compare(simulation, whole_grid, progress)
    notes = [*summary.findings(comparison), *reading.notes, *pools.notes]
    if as_json:
        terminal.print_json(summary.as_json(comparison, notes))
    else:
        terminal.say(summary.headline(comparison))
        terminal.say()
        terminal.table(summary.COLUMNS, summary.table(comparison))
        terminal.say()
        for name in TUNED:
            terminal.item("-", f"{name} is {comparison.outcomes[name].setting}.")
        for note in notes:
            terminal.item("-", note)
    if page:
        try:
            page.write_text(report.page(comparison, terminal.harmless(Path(source).name), notes), "utf-8")
        except OSError as error:
            raise click.FileError(str(page), error.strerror) from None
        click.echo(terminal.harmless(f"Wrote {page}"), err=True)


def _check_writable(page: Path, inputs: list[Path | None]) -> None:
    """Before the run, which may be long."""
    if not page.parent.is_dir() or not os.access(page if page.exists() else page.parent, os.W_OK):
        raise BadInput(f"{page}: cannot be written; check its folder")
    if page.exists() and any(path and path.exists() and page.samefile(path) for path in inputs):
        raise BadInput(f"{page}: the report would overwrite an input; name another file")


def _pools(config: Path | None, fixed: dict[str, int], base: int) -> estate.Estate:
    try:
        if config:
            return estate.from_config(config_file.load(config), fixed)
        if fixed.keys() - {"base"}:
            raise ValueError("the built-in fixed pool is named base; give --fixed base=N, or a --config")
        return estate.built_in(fixed.get("base", base))
    except ValueError as error:
        raise BadInput(str(error)) from None


def _read(trace: BinaryIO | None, source: str) -> trace_file.Reading:
    if trace is None:
        return trace_file.Reading(
            invented.example(), ("The pods are an invented example; give yours with --trace.",)
        )
    try:
        return trace_file.parse(trace.read(trace_file.MAX_BYTES + 1))
    except trace_file.TraceError as error:
        raise BadInput(f"{source}{f':{error.line}' * bool(error.line)}: {error}") from None
