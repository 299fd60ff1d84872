"""Predict Spillway's side of a race from the history that was recorded on stock's side.

    python -m benchmarks.predict FOLDER [FOLDER ...]

Each FOLDER is one of `python -m benchmarks.reference`. The simulation gets the day's pools and shortened
timers, and the history; nothing of Spillway's side but its configuration. Bills are for the day at its real
length. Exits with 1 if a prediction of Spillway's bill is over 10% off.
"""

import statistics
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
from simulator import actual, estate, history_file
from simulator.engine import Simulation
from simulator.flags import Flags
from simulator.production import Spillway
from simulator.upstream import Upstream
from testkit.kubelet import GPU, POOL

TOLERANCE = 0.1


def bill(record):
    day = record.day
    seconds = ((node, min(node.gone, day.length) - node.created) for node in record.elastic())
    return sum(node.machine.price * billed for node, billed in seconds) * day.speed / HOUR


def config_of(folder, day, machines):
    """The configuration that Spillway ran with, and what `init` would have seen of each pool."""
    document = yaml.safe_load(next(folder.glob("*/config/spillway.yaml")).read_text())
    for pool in document["pools"]:
        machine = machines[pool["name"]]
        kind = manifests.node_kind(machine, day.timers, gpu_label=False)
        pool["observed"] = {
            "machine_type": machine.type,
            "spot": kind.spot,
            "cpu": f"{machine.cpu}m",
            "memory": f"{machine.memory}Mi",
            "labels": kind.labels | {POOL: pool["name"]},
        }
        if machine.gpus:
            taints = [f"{GPU}=present:NoSchedule"]
            pool["observed"] |= {"gpus": machine.gpus, "gpu_type": manifests.GPU_TYPE, "taints": taints}
    return Config.model_validate(document)


def predict(history, folder, day, began, runs):
    """The history's own bill, and the mean bills of Spillway and stock over some seeds of the model."""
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
    simulations = [Simulation(real.trace, pools, seed) for seed in range(runs)]
    outcomes = [
        [each.run(policy) for each in simulations] for policy in (Spillway(pools.config), Upstream(flags))
    ]
    ours, stock = (statistics.fmean(each.cost for each in some) * day.speed for some in outcomes)
    return real.outcome.cost * day.speed, ours, stock


@click.command(help=__doc__)
@click.argument(
    "folders", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--runs", default=1, show_default=True, help="Take the mean over so many seeds of the model.")
def main(folders, runs):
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
        first_row, predicted, predicted_stock = predict(history, ours.parent, stock.day, stock.began, runs)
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
