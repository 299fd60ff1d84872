"""The waste that no autoscaler could avoid on a trace, because a pod cannot be split between nodes.

    python -m benchmarks.bound FOLDER [--half first] [--trace alibaba] [--moments 400]

At evenly spaced moments it solves the cutting-stock programme for the pods that the trace then runs: the
cheapest blend of node loads that covers them all. That grants what no real policy has: pods that move
freely, nodes that boot at once, and fractions of a loaded node. A policy can only get under it by leaving
pods pending. The traces and pools are those of benchmarks/traces.py.
"""

import statistics
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import click

from benchmarks import traces
from fleet.core.quantity import HOUR
from fleet.core.resources import total
from fleet.cost.lower_bound import lower_bound
from simulator.engine import Simulation
from simulator.trace import Row
from spillway.recommend.packing import Packing, PodClass, Seller


def unavoidable(simulation: Simulation, moments: int) -> float:
    """Dollars of waste over the whole trace."""
    trace, estate = simulation.trace, simulation.estate
    machines = [(machine.allocatable, machine.price) for machine in estate.elastic.values()]
    sellers = [Seller(name, *machine) for name, machine in zip(estate.elastic, machines, strict=True)]
    sellers += [
        Seller(g.pool, g.machine.allocatable, 0.0, 0, g.target) for g in estate.groups if not g.elastic
    ]

    @cache
    def cheapest(sizes: frozenset) -> float:
        pods = {PodClass(size, simulation.pools_for(Row(0, 0, size))): count for size, count in sorted(sizes)}
        return Packing(pods, sellers, exact=True).cheapest()

    span, rates = trace.end - trace.start, []
    for moment in range(moments):
        now = trace.start + span * (moment + 0.5) / moments
        running = [row.requests for row in trace.rows if row.start <= now < row.end]
        floor = lower_bound(total(running), estate.fixed_room, machines)
        rates.append(cheapest(frozenset(Counter(running).items())) - floor if running else 0.0)
    return statistics.fmean(rates) * span / HOUR


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--half", type=click.Choice(["first", "second"]), default="second", show_default=True)
@click.option("--trace", "names", type=click.Choice(list(traces.SOURCES)), multiple=True)
@click.option("--seed", default=0, help="Invent other Deployments for the demand curves.")
@click.option("--moments", type=click.IntRange(1), default=400, show_default=True)
@click.option("--set", "overrides", multiple=True, metavar="KEY=YAML", help="As in benchmarks/traces.py.")
def main(
    folder: Path, half: str, names: Sequence[str], seed: int, moments: int, overrides: Sequence[str]
) -> None:
    for name in names or traces.SOURCES:
        simulation = Simulation(traces.load(folder, name, half, seed), traces.pools(name, overrides))
        click.echo(
            f"{name}, {half} half: ${unavoidable(simulation, moments):,.2f} of waste cannot be avoided"
        )


if __name__ == "__main__":
    main()
