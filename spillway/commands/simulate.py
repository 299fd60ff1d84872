"""`spillway simulate`: compare Spillway's bill with the stock autoscaler's on a trace."""

from pathlib import Path
from typing import Any

import click

from simulator import report, summary
from simulator.comparison import STOCK, TUNED, compare
from spillway import config_file, terminal, trace_options


@click.command()
@trace_options.options
@click.option(
    "-c",
    "--config",
    type=click.Path(path_type=Path, readable=False),
    help="Your pools and settings. By default, a history's own pools, or a spread of common ones.",
)
@click.option("--fixed", metavar="POOL=N", multiple=True, help="The size of a fixed pool.")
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
    config: Path | None,
    fixed: tuple[str, ...],
    whole_grid: bool,
    as_json: bool,
    page: Path | None,
    **given: Any,
) -> None:
    """Compare Spillway's bill with the stock autoscaler's, on your cluster's history or on a trace.

    It runs Spillway's real decisions against a model of the cluster-autoscaler, the scheduler and the
    workload controllers. With a history, the first row is what the nodes that really ran cost.
    With no input, it runs an invented day.

    \b
      spillway simulate --prometheus http://localhost:9090 --days 7
      spillway simulate --trace history.jsonl --config spillway.yaml
    """
    inputs, sizes = trace_options.Given(**given), trace_options.sizes(fixed)
    if page:
        terminal.check_writable(page)
    settings = config_file.load(config) if config else None
    simulation, source, real, yours, notes = trace_options.load(inputs, settings, sizes)
    pools = simulation.estate
    with terminal.progress("Simulating") as progress:
        comparison = compare(simulation, whole_grid, progress, yours, real, inputs.plan_every)
    notes = [*summary.findings(comparison), *notes, *pools.notes]
    if as_json:
        terminal.print_json(summary.as_json(comparison, notes))
    else:
        terminal.say(summary.headline(comparison))
        terminal.say()
        terminal.table(summary.COLUMNS, summary.table(comparison))
        terminal.say()
        for name, outcome in comparison.outcomes.items():
            if name in TUNED or (name == STOCK and (real or yours or pools.offers_spot)):
                terminal.item("-", f"{name} is {outcome.setting}.")
        for note in notes:
            terminal.item("-", note)
    if page:
        try:
            page.write_text(report.page(comparison, terminal.harmless(Path(source).name), notes), "utf-8")
        except OSError as error:
            raise click.FileError(str(page), error.strerror) from None
        click.echo(terminal.harmless(f"Wrote {page}"), err=True)
