"""`spillway simulate`: compare Spillway's bill with the stock autoscaler's on a trace."""

import gc
import math
import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar

import click

from fleet.config import Config
from fleet.core.quantity import HOUR
from simulator import actual, estate, history_file, invented, pace, report, stock, summary, trace_file
from simulator.comparison import STOCK, TUNED, compare
from simulator.engine import Simulation
from simulator.history import History
from spillway import config_file, prometheus_options, terminal
from spillway.terminal import BadInput

if TYPE_CHECKING:
    from controllers.prometheus import Prometheus

T = TypeVar("T")

EXAMPLE_FIXED_NODES = 3
MOST_FIXED_NODES = 5000
USUAL_DAYS = 7


def _sizes(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, int]:
    count = click.IntRange(0, MOST_FIXED_NODES)
    if odd := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{odd[0]!r} is not POOL=N; write it like base=6")
    return {pool: count(size, param, ctx) for pool, _, size in (value.partition("=") for value in values)}


@click.command()
@click.option(
    "--trace",
    type=click.File("rb"),
    help="A file of `spillway record`, or pods as CSV: start,end,cpu,memory and optionally gpu,owner. "
    "By default, an invented day.",
)
@prometheus_options.options(required=False)
@prometheus_options.match_option
@click.option(
    "--days",
    type=click.FloatRange(0, trace_file.MAX_DAYS, min_open=True),
    metavar="N",
    help=f"Replay the last so many days. By default {USUAL_DAYS} of Prometheus, and all of a recording.",
)
@click.option(
    "-c",
    "--config",
    type=click.Path(path_type=Path, readable=False),
    help="Your pools and settings. By default, a history's own pools, or a spread of common ones.",
)
@click.option("--fixed", metavar="POOL=N", multiple=True, callback=_sizes, help="The size of a fixed pool.")
@click.option(
    "--stock-flags",
    metavar="FLAGS",
    help="Your autoscaler's flags, or a file that has them, such as its manifest. A recording has its own.",
)
@click.option(
    "--priorities", type=click.File("rb"), help="Your priority expander's ConfigMap. A recording has its own."
)
@click.option(
    "--spot-life",
    type=click.FloatRange(0.25, 10_000),
    metavar="HOURS",
    help="Preempt Spot nodes at random, after so long on average. By default, as often as in the history.",
)
@click.option(
    "--boot",
    type=click.IntRange(1, 840),
    default=round(estate.Timing().boot),
    show_default=True,
    metavar="SECONDS",
    help="From the order of a VM to a Ready node or, in a history, to its registration.",
)
@click.option(
    "--whole-grid", is_flag=True, help="Tune the baselines over every setting, however long it takes."
)
@click.option(
    "--plan-every",
    type=click.IntRange(0, pace.INTERVALS[-1]),
    metavar="SECONDS",
    help="The least time between Spillway's passes. By default 0, or more on a large trace.",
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
    prometheus: "Prometheus | None",
    match: dict[str, str],
    days: float | None,
    config: Path | None,
    fixed: dict[str, int],
    stock_flags: str | None,
    priorities: BinaryIO | None,
    spot_life: float | None,
    boot: int,
    whole_grid: bool,
    plan_every: int | None,
    as_json: bool,
    page: Path | None,
) -> None:
    """Compare Spillway's bill with the stock autoscaler's, on your cluster's history or on a trace.

    It runs Spillway's real decisions against a model of the cluster-autoscaler, the scheduler and the
    workload controllers. With a history, the first row is what the nodes that really ran cost.

    \b
      spillway simulate --prometheus http://localhost:9090 --days 7
      spillway simulate --trace history.jsonl --config spillway.yaml
    """
    if trace and prometheus:
        raise BadInput("give --trace or --prometheus, and not both")
    if match and not prometheus:
        raise BadInput("--match goes with --prometheus")
    if any(math.isnan(number or 0) for number in (days, spot_life)):
        raise BadInput("--days and --spot-life take a number")
    source = _name(trace) if trace else "Prometheus's history" if prometheus else "the built-in example"
    if page:
        terminal.check_writable(page)
    settings = config_file.load(config) if config else None
    words = _stock_words(stock_flags) if stock_flags is not None else None
    ranks = _parsed(priorities, stock.priorities_in) if priorities else ()
    timing = estate.Timing(boot=boot)
    read = _ask(prometheus, match, days or USUAL_DAYS, settings) if prometheus else _read(trace, source)
    try:
        if isinstance(read, History):
            read.start = max(read.start, read.end - (days or math.inf) * 24 * HOUR)
            real = actual.of(read, settings, fixed, timing)
            pods, pools, notes, seen = real.trace, real.estate, real.notes, read.autoscaler
        elif days:
            raise ValueError("--days goes with --prometheus or a recording; cut a CSV file instead")
        else:
            pools = replace(_pools(settings, fixed, EXAMPLE_FIXED_NODES * (trace is None)), timing=timing)
            real, pods, notes, seen = None, read.trace, list(read.notes), None
        yours, drain_rules = stock.choose(seen, words, ranks, pools, notes)
    except ValueError as error:
        raise BadInput(str(error)) from None
    if spot_life:
        pods = replace(pods, past=pods.past and pods.past._replace(preemptions=()))
    elif any(each.spot for each in pools.elastic.values()) and not (pods.past and pods.past.preemptions):
        notes.append("No Spot node is preempted; --spot-life says how often they should be.")
    pools = replace(pools, autoscaler=drain_rules, spot_life=(spot_life or math.inf) * HOUR)
    simulation = Simulation(pods, pools)
    if not simulation.misfits and not simulation.trace.rows:
        raise BadInput(f"{source} has no pod that needs a node, DaemonSets aside")
    if not simulation.trace.rows:
        misfits = summary.describe_misfits(simulation.misfits)
        raise BadInput(f"no pod fits any pool: {misfits}. Check the units, and the pools' sizes and taints")

    gc.freeze()  # The trace would otherwise be gone through again and again, for a tenth of the time.
    gc.set_threshold(10_000, 10, 100)
    with terminal.progress("Simulating") as progress:
        comparison = compare(simulation, whole_grid, progress, yours, real, plan_every)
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


def _pools(config: Config | None, fixed: dict[str, int], base: int) -> estate.Estate:
    if config:
        return estate.from_config(config, fixed)
    if fixed.keys() - {"base"}:
        raise ValueError("the built-in fixed pool is named base; give --fixed base=N, or a --config")
    return estate.built_in(fixed.get("base", base))


def _name(file: BinaryIO) -> str:
    return str(getattr(file, "name", "<stdin>"))


def _ask(prometheus: "Prometheus", match: dict[str, str], days: float, config: Config | None) -> History:
    from simulator import kube_state

    pools = config.pools if config else ()
    keys = {key for pool in pools for key in (*pool.selector, *estate.stated(pool).labels)}
    end = time.time()
    with terminal.progress("Reading") as progress:
        return kube_state.read(
            prometheus, end - days * 24 * HOUR, end, partial(progress, "Prometheus"), match, keys
        )


def _read(trace: BinaryIO | None, source: str) -> trace_file.Reading | History:
    if trace is None:
        note = "The pods are an invented example; give yours with --prometheus or --trace."
        return trace_file.Reading(invented.example(), (note,))
    try:
        data = trace.read(trace_file.MAX_BYTES + 1)
        if history_file.is_history(data):
            return history_file.parse(data + trace.read(history_file.MAX_BYTES))
        return trace_file.parse(data)
    except trace_file.TraceError as error:
        raise BadInput(f"{source}{f':{error.line}' * bool(error.line)}: {error}") from None


def _stock_words(given: str) -> tuple[str, ...]:
    try:
        if "--" in given and not os.path.isfile(given):  # noqa: PTH113
            return stock.words_in(given)
        with Path(given).open("rb") as file:
            return _parsed(file, stock.words_in)
    except OSError as error:
        raise BadInput(
            f"--stock-flags has no flag like --expander=priority, and as a file: {error.strerror}"
        ) from None
    except ValueError as error:
        raise BadInput(f"--stock-flags {error}") from None


def _parsed(file: BinaryIO, parse: Callable[[str], T]) -> T:
    try:
        if len(data := file.read(stock.MAX_BYTES + 1)) > stock.MAX_BYTES:
            raise ValueError("is over 1 MiB; give only the autoscaler's part")
        return parse(trace_file.text_of(data))
    except ValueError as error:
        raise BadInput(f"{_name(file)}: {error}") from None
