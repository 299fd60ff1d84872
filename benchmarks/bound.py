"""The waste that no autoscaler could avoid on a trace, because a pod cannot be split between nodes.

    python -m benchmarks.bound FOLDER [--half first] [--trace alibaba] [--moments 400]

At evenly spaced moments it solves the cutting-stock programme for the pods that the trace then runs: the
cheapest blend of node loads that covers them all. That grants what no real policy has: pods that move
freely, nodes that boot at once, and fractions of a loaded node. A policy can only get under it by leaving
pods pending. The traces and pools are those of benchmarks/traces.py.
"""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import highspy

from benchmarks import traces
from fleet.core.quantity import HOUR
from fleet.core.resources import Resources, total
from fleet.cost.lower_bound import lower_bound
from fleet.scheduling import filters
from simulator.engine import Simulation
from simulator.trace import Row

UNHOUSED = 1000.0
"""Dollars an hour for a pod with no node. It only gives the solver somewhere to start."""
TOLERANCE = 1e-4


class Seller(NamedTuple):
    pool: str
    room: Resources
    price: float
    most: float


class Packer:
    """Column generation. The loads found at one moment are offered again at the next."""

    def __init__(self, simulation: Simulation) -> None:
        estate = simulation.estate
        self._pools_for = lambda size: simulation.pools_for(Row(0, 0, size))
        self._sellers = [
            Seller(name, m.allocatable, m.price, highspy.kHighsInf) for name, m in estate.elastic.items()
        ]
        self._sellers += [
            Seller(g.pool, g.machine.allocatable, 0.0, g.target) for g in estate.groups if not g.elastic
        ]
        self._loads: list[tuple[int, Mapping[Resources, int]]] = []

    def cheapest(self, pods: Mapping[Resources, int]) -> float:
        """Dollars an hour."""
        rows = {size: row for row, size in enumerate(pods)}
        solver = _solver()
        for row, count in enumerate(pods.values()):
            solver.addRow(count, highspy.kHighsInf, 0, [], [])
            solver.addCol(UNHOUSED, 0, highspy.kHighsInf, 1, [row], [1.0])
        for seller in self._sellers:
            solver.addRow(0, seller.most, 0, [], [])
        fresh, offered = self._loads, []
        while True:
            for index, load in fresh:
                cells = {rows[size]: min(count, pods[size]) for size, count in load.items() if size in rows}
                cells[len(rows) + index] = 1
                price = self._sellers[index].price
                solver.addCol(price, 0, highspy.kHighsInf, len(cells), list(cells), list(cells.values()))
            offered += fresh
            solver.run()
            solution = solver.getSolution()
            worth, rents = dict(zip(pods, solution.row_dual, strict=False)), solution.row_dual[len(rows) :]
            fresh = []
            for index, seller in enumerate(self._sellers):
                load = self._best_load(seller, pods, worth)
                if sum(worth[size] * count for size, count in load.items()) > (
                    seller.price - rents[index] + TOLERANCE
                ):
                    fresh.append((index, load))
            if not fresh:
                used = solution.col_value[len(rows) :]
                self._loads = [load for load, share in zip(offered, used, strict=True) if share > 0]
                return solver.getObjectiveValue()

    def _best_load(
        self, seller: Seller, pods: Mapping[Resources, int], worth: Mapping[Resources, float]
    ) -> dict[Resources, int]:
        """The pods of most worth that one node holds."""
        sizes = [size for size in pods if worth[size] > 0 and seller.pool in self._pools_for(size)]
        if not sizes:
            return {}
        solver, rows = _solver(), list(range(len(seller.room)))
        for _ in rows:
            solver.addRow(0, 1, 0, [], [])
        for column, size in enumerate(sizes):
            shares = [asks / (has or 1) for asks, has in zip(size, seller.room, strict=True)]
            most = min(pods[size], filters.copies(seller.room, size))
            solver.addCol(-worth[size], 0, most, len(rows), rows, shares)
            solver.changeColIntegrality(column, highspy.HighsVarType.kInteger)
        solver.run()
        return {
            size: round(n) for size, n in zip(sizes, solver.getSolution().col_value, strict=True) if n > 0.5
        }


def _solver() -> highspy.Highs:
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("threads", 1)
    return solver


def unavoidable(simulation: Simulation, moments: int) -> float:
    """Dollars of waste over the whole trace."""
    trace, estate, packer = simulation.trace, simulation.estate, Packer(simulation)
    machines = [(machine.allocatable, machine.price) for machine in estate.elastic.values()]
    span, rates = trace.end - trace.start, []
    for moment in range(moments):
        now = trace.start + span * (moment + 0.5) / moments
        running = [row.requests for row in trace.rows if row.start <= now < row.end]
        floor = lower_bound(total(running), estate.fixed_room, machines)
        rates.append(packer.cheapest(Counter(running)) - floor if running else 0.0)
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
