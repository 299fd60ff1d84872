"""Predict Spillway's side of a race from the history that was recorded on stock's side.

    python -m benchmarks.predict FOLDER [FOLDER ...]

Each FOLDER is one of `python -m benchmarks.reference`. The simulation gets the day's pools and shortened
timers, and the history; nothing of Spillway's side but its configuration. Bills are for the day at its real
length. Exits with 1 if a prediction of Spillway's bill is over 10% off.
"""

import sys
from dataclasses import replace
from pathlib import Path

import click
import yaml

from benchmarks.reference import manifests
from benchmarks.reference.record import SPILLWAY, STOCK, Record
from benchmarks.reference.runner import record_path
from fleet.config import Config
from fleet.core.quantity import HOUR
from fleet.model.autoscaler import Command
from provider import templates
from simulator import actual, estate, history_file
from simulator.engine import Simulation, cost_of
from simulator.flags import Flags
from simulator.production import Spillway
from simulator.upstream import Upstream
from spillway import draft
from testkit.kubelet import POOL

TOLERANCE = 0.1


def bill(record):
    day = record.day
    seconds = ((node, min(node.gone, day.length) - node.created) for node in record.elastic())
    return sum(node.machine.price * billed for node, billed in seconds) * day.speed / HOUR


def config_of(folder, day, machines):
    """The configuration that Spillway ran with, and what `init` writes from each pool's instance template."""
    document = yaml.safe_load(next(folder.glob("*/config/spillway.yaml")).read_text())
    config = Config.model_validate(document)
    for pool, written in zip(config.pools, document["pools"], strict=True):
        kind = manifests.node_kind(machines[pool.name], day.timers, gpu_label=False)
        template = {"properties": kind.but(labels=kind.labels | {POOL: pool.name}).template()}
        seen = templates.build_machine(config, pool, pool.migs[0].location, {}, template, None)
        written["observed"] = draft._observed(
            draft.Draft(pool.name, pool.kind, pool.migs, price=seen.price, seen=seen)
        )
    return Config.model_validate(document)


def as_billed(outcome, day):
    """At the day's own prices. A history does not show a boot disk's type, so its prices differ a little."""
    prices = {pool.machine.price for pool in day.pools}
    leases = [each._replace(price=min(prices, key=lambda p: abs(p - each.price))) for each in outcome.leases]
    return cost_of(leases) * day.speed


def predict(history, folder, day, began):
    """The history's own bill, and those that `spillway simulate` gives for Spillway and stock."""
    history.start, history.end = max(history.start, began), min(history.end, began + day.length)
    timers, machines = day.timers, {pool.name: pool.machine for pool in day.pools}
    timing = estate.Timing(timers.boot, drain=1.0, shutdown=timers.delete_vm)
    real = actual.of(history, config_of(folder, day, machines), timing=timing)
    # A new instance template shows in a history only if stock happened to buy from it, and only from then.
    changes = []
    for step in (step for step in day.steps if step.action == "template"):
        for at, machine in ((0, machines[step.subject]), (step.at, step.machine)):
            after = estate.from_config(config_of(folder, day, machines | {step.subject: machine}))
            changes += [(began + at, estate.labelled(g)) for g in after.groups if g.pool == step.subject]
    grace = (f"--max-graceful-termination-sec={timers.longest_grace:.0f}",)
    pools = replace(real.estate, changes=tuple(changes), autoscaler=Command("1.36", grace))
    flags = Flags(
        scale_down_unneeded_time=timers.unneeded,
        scale_down_delay_after_add=timers.after_add,
        unremovable_node_recheck_timeout=timers.recheck,
        max_pod_eviction_time=timers.eviction,
    )
    simulation = Simulation(real.trace, pools)
    outcomes = real.outcome, *map(simulation.typical, (Spillway(pools.config), Upstream(flags)))
    return [as_billed(outcome, day) for outcome in outcomes]


@click.command(help=__doc__)
@click.argument(
    "folders", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
def main(folders):
    click.echo("          Spillway, $                 Stock, $")
    click.echo("seed       real predicted     off     real first row predicted    off")
    rows = []
    for folder, seed in ((f, int(path.name[5:])) for f in folders for path in sorted(f.glob("seed-*"))):
        ours, theirs = (record_path(folder, seed, side) for side in (SPILLWAY, STOCK))
        if not all(path.exists() for path in (ours, theirs, theirs.with_name("history.jsonl"))):
            click.echo(f"{seed:<6}has no history, or did not finish")
            continue
        history, stock = (
            history_file.parse(theirs.with_name("history.jsonl").read_bytes()),
            Record.read(theirs),
        )
        first_row, predicted, predicted_stock = predict(history, ours.parent, stock.day, stock.began)
        rows.append((bill(Record.read(ours)), predicted, bill(stock), first_row, predicted_stock))
        _show(seed, *rows[-1])
    if rows:
        _show("all", *map(sum, zip(*rows, strict=True)))
    sys.exit(not rows or any(abs(predicted / real - 1) > TOLERANCE for real, predicted, *_ in rows))


def _show(name, real, predicted, stock, first_row, predicted_stock):
    click.echo(
        f"{name:<6}{real:9.2f}{predicted:10.2f}{predicted / real - 1:+8.1%}"
        f"{stock:9.2f}{first_row:10.2f}{predicted_stock:10.2f}{predicted_stock / stock - 1:+7.1%}"
    )


if __name__ == "__main__":
    main()
