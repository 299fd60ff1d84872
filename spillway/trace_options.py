"""A trace or a history, with the pools to run it on, for the commands that simulate."""

import gc
import math
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeVar

import click

from fleet.config import Config
from fleet.core.quantity import HOUR
from simulator import actual, estate, history_file, invented, pace, stock, summary, trace_file
from simulator.actual import Actual
from simulator.engine import Simulation
from simulator.history import History
from simulator.upstream import Upstream
from spillway import prometheus_options, terminal
from spillway.terminal import BadInput

if TYPE_CHECKING:
    from controllers.prometheus import Prometheus

T = TypeVar("T")

EXAMPLE_FIXED_NODES = 3
MOST_FIXED_NODES = 5000
USUAL_DAYS = 7
USUAL_BOOT = round(estate.Timing().boot)

_OPTIONS: tuple[Callable[[Any], Any], ...] = (
    click.option(
        "--trace",
        type=click.File("rb"),
        help="A file of `spillway record`, or pods as CSV: start,end,cpu,memory and optionally gpu,owner.",
    ),
    prometheus_options.options(required=False),
    prometheus_options.match_option,
    click.option(
        "--days",
        type=click.FloatRange(0, trace_file.MAX_DAYS, min_open=True),
        metavar="N",
        help=f"Replay the last so many days. By default {USUAL_DAYS} of Prometheus, and all of a recording.",
    ),
    click.option(
        "--stock-flags",
        metavar="FLAGS",
        help="Your autoscaler's flags, or a file with them, such as its manifest. A recording has its own.",
    ),
    click.option(
        "--priorities",
        type=click.File("rb"),
        help="Your priority expander's ConfigMap. A recording has its own.",
    ),
    click.option(
        "--spot-life",
        type=click.FloatRange(0.25, 10_000),
        metavar="HOURS",
        help="Preempt Spot nodes at random, after so long on average. By default, as the history did.",
    ),
    click.option(
        "--boot",
        type=click.IntRange(1, 840),
        default=USUAL_BOOT,
        show_default=True,
        metavar="SECONDS",
        help="From the order of a VM to a Ready node or, in a history, to its registration.",
    ),
    click.option(
        "--plan-every",
        type=click.IntRange(0, pace.INTERVALS[-1]),
        metavar="SECONDS",
        help="The least time between Spillway's passes. By default 0, or more on a large trace.",
    ),
)


def options(command: T) -> T:
    """Passes the fields of `Given` as arguments."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


class Given(NamedTuple):
    trace: BinaryIO | None
    prometheus: "Prometheus | None"
    match: dict[str, str]
    days: float | None
    stock_flags: str | None
    priorities: BinaryIO | None
    spot_life: float | None
    boot: int
    plan_every: int | None


class Loaded(NamedTuple):
    simulation: Simulation
    source: str
    actual: Actual | None
    stock: Upstream | None
    """As the user runs it, if that is known."""
    notes: list[str]


def sizes(values: Iterable[str]) -> dict[str, int]:
    """From the POOL=N of --fixed."""
    found = {}
    for value in values:
        pool, equals, size = value.partition("=")
        try:
            if not equals:
                raise click.BadParameter(f"{value!r} is not POOL=N; write it like base=6")
            found[pool] = click.IntRange(0, MOST_FIXED_NODES)(size)
        except click.BadParameter as error:
            raise click.BadParameter(error.message, param_hint="'--fixed'") from None
    return found


def load(given: Given, config: Config | None, fixed: dict[str, int]) -> Loaded:
    """With neither a trace nor Prometheus, an invented day."""
    trace, prometheus, match, days, stock_flags, priorities, spot_life, boot, _ = given
    if trace and prometheus:
        raise BadInput("give --trace or --prometheus, and not both")
    if match and not prometheus:
        raise BadInput("--match goes with --prometheus")
    if any(math.isnan(number or 0) for number in (days, spot_life)):
        raise BadInput("--days and --spot-life take a number")
    source = _name(trace) if trace else "Prometheus's history" if prometheus else "the built-in example"
    words = _stock_words(stock_flags) if stock_flags is not None else None
    ranks = _parsed(priorities, stock.priorities_in) if priorities else ()
    timing = estate.Timing(boot=boot)
    read = _ask(prometheus, match, days or USUAL_DAYS, config) if prometheus else _read(trace, source)
    try:
        if isinstance(read, History):
            read.start = max(read.start, read.end - (days or math.inf) * 24 * HOUR)
            real = actual.of(read, config, fixed, timing)
            pods, pools, notes, seen = real.trace, real.estate, real.notes, read.autoscaler
        elif days:
            raise ValueError("--days goes with --prometheus or a recording; cut a CSV file instead")
        else:
            pools = replace(_pools(config, fixed, EXAMPLE_FIXED_NODES * (trace is None)), timing=timing)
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
    return Loaded(simulation, source, real, yours, notes)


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
