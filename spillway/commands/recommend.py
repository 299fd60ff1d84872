"""`spillway recommend`"""

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from fleet.catalog import on_sale
from fleet.config import Config
from spillway import cluster_options, config_file, terminal, trace_options
from spillway.recommend import config_text, creators, search, text
from spillway.recommend.creators.order import is_on_gke, order_of
from spillway.recommend.trials import OnCluster, OnTrace, Trials
from spillway.terminal import BadInput

MOST_POOLS = 10
_CLUSTER = re.compile(r"([a-z][-a-z0-9]{0,40}/)?[a-z0-9][-a-z0-9.]{0,252}")


def _families(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> frozenset[str]:
    named = frozenset(name for value in values for name in value.lower().replace(",", " ").split())
    if odd := named - {"all", *on_sale.FAMILIES}:
        raise click.BadParameter(f"{min(odd)[:40]!r} is not one of all, {', '.join(on_sale.FAMILIES)}")
    return frozenset(on_sale.FAMILIES) if "all" in named else named


@click.command("recommend")
@cluster_options.options
@click.option(
    "--time-limit",
    type=click.IntRange(1),
    default=50,
    show_default=True,
    metavar="SECONDS",
    help="The CPU time for each simulation of a cluster as it stands.",
)
@trace_options.options
@click.option(
    "-c", "--config", type=click.Path(path_type=Path, readable=False), help="Your pools, limits and prices."
)
@click.option(
    "--fixed",
    multiple=True,
    metavar="PATTERN|POOL=N",
    help="In a cluster, the pools, nodes or labels that stay. With a trace, the size of a fixed pool.",
)
@click.option(
    "--family",
    "families",
    multiple=True,
    callback=_families,
    metavar="NAME",
    help="Also look in this machine family, such as n2d, or in `all`. By default, only in those in use.",
)
@click.option(
    "--pools",
    "most",
    type=click.IntRange(0, MOST_POOLS),
    default=search.USUAL_POOLS,
    show_default=True,
    help="The most pools to add.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False, allow_dash=True),
    help="Write a configuration with the new pools to this file, or - to print it.",
)
@click.option("--force", is_flag=True, help="Replace the file if there is one.")
@click.option("--as", "tool", type=click.Choice(creators.TOOLS), help="Print what creates the new pools.")
@click.option(
    "--cluster",
    default="",
    metavar="[ZONE/]NAME",
    help="For --as, a kOps or GKE cluster; ZONE if it is zonal.",
)
@terminal.json_option
def command(
    config: Path | None,
    fixed: Sequence[str],
    families: frozenset[str],
    most: int,
    output: Path | None,
    force: bool,
    tool: str | None,
    cluster: str,
    as_json: bool,
    time_limit: int,
    **given: Any,
) -> None:
    """Find the machine types that would cut the bill, and write what creates them. It changes nothing.

    It reads a cluster as `assess` does, or a history or a trace as `simulate` does. It searches the region's
    machine types, custom ones included, and simulates Spillway with each pool that it would add.

    \b
      spillway recommend --prometheus http://localhost:9090 -c spillway.yaml -o next.yaml
      spillway recommend --snapshot cluster.json --as gke --cluster prod > pools.sh
    """
    printing = str(output) == "-"
    if printing and (tool or as_json):
        raise click.UsageError("--as and --json print too, so give -o a file")
    if cluster and not (tool and _CLUSTER.fullmatch(cluster)):
        raise click.UsageError("--cluster goes with --as, and is a name like prod or us-central1-a/prod")
    if tool in ("kops", "gke") and not cluster:
        raise click.UsageError(f"--as {tool} needs the cluster's name; give --cluster")
    data = config_file.read(config) if config else b""
    stated = config_file.parse(config, data) if config else None
    if output and not printing:
        _check_output(output, force, data, stated)

    trials, source = _load(given, stated, fixed, time_limit, bool(output or tool))
    elastic = [supply for supply in trials.today.supplies if supply.pool.elastic]
    if not elastic:
        raise BadInput("no pool is elastic with a known machine, so there is none to model a new one on")
    if tool == "kops" and any(map(is_on_gke, elastic)):
        raise click.UsageError("these nodes are GKE's, and not kOps's; use --as gke or --as terraform")
    if tool and not cluster and any(map(is_on_gke, elastic)):
        raise click.UsageError("GKE makes its own MIGs, so these will be node pools; give --cluster")
    with terminal.progress("Simulating") as progress:
        found, added, peaks = search.recommend(trials, source, families, most, progress)

    project = trials.today.config.project or "unknown"
    made = creators.write(tool, [order_of(each, tool, project, cluster) for each in added]) if tool else ""
    written = ""
    if output:
        written = (
            config_text.extended(data, added) if stated else config_text.first(trials.today, added, peaks)
        )
    if as_json:
        terminal.print_json(msgspec.to_builtins(found) | ({"creates": made} if tool else {}))
    else:
        with contextlib.redirect_stdout(sys.stderr if tool or printing else sys.stdout):
            text.show(found)
        click.echo(written if printing else made, nl=False)
    if output and not printing:
        _write(output, written, force)


def _load(
    given: dict[str, Any], stated: Config | None, fixed: Sequence[str], limit: int, writes: bool
) -> tuple[Trials, str]:
    traced = trace_options.Given(*(given[name] for name in trace_options.Given._fields))
    if traced.trace or traced.prometheus:
        _refuse((*cluster_options.Given._fields, "time_limit"), "does not go with --trace or --prometheus")
        loaded = trace_options.load(traced, stated, trace_options.sizes(fixed))
        trials = OnTrace(loaded.simulation, traced.plan_every)
        trials.assumptions += loaded.notes
        if not (stated or loaded.actual):
            if writes:
                raise BadInput("a CSV file names no pools, so -o and --as need yours; give --config")
            trials.warnings.append(
                "Today's pools are a built-in spread of common ones; give yours with --config."
            )
        return trials, Path(loaded.source).name
    _refuse(trace_options.Given._fields, "goes with --trace or --prometheus")
    live = cluster_options.Given(*(given[name] for name in cluster_options.Given._fields))
    reading, inventory, source = cluster_options.load(live, stated, fixed)
    return OnCluster(reading, inventory, limit), source


def _refuse(names: Sequence[str], why: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} {why}")


def _check_output(output: Path, force: bool, data: bytes, stated: Config | None) -> None:
    """Before the simulations, which may be long."""
    if os.path.lexists(output) and not force:
        raise click.ClickException(
            terminal.harmless(f"{output} exists; pass --force to replace it, or name another with -o")
        )
    if not output.parent.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK):
        raise BadInput(f"{output}: cannot be written; check its folder")
    if stated and config_file.parse(output, data).model_dump() != stated.model_dump():
        raise BadInput(f"{output}: the configuration has relative paths, so write it in the same folder")


def _write(output: Path, written: str, force: bool) -> None:
    config_file.parse(output, written.encode())
    try:
        with output.open("w" if force else "x", encoding="utf-8", newline="") as file:
            file.write(written)
    except OSError as error:
        raise click.FileError(str(output), error.strerror) from None
    click.echo(terminal.harmless(f"Wrote {output}"), err=True)
