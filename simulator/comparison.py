"""The four policies, side by side on one trace."""

from collections.abc import Callable
from typing import NamedTuple

from fleet.config import Config
from simulator import baselines
from simulator.baselines import Progress
from simulator.engine import Outcome, Simulation
from simulator.production import Spillway
from simulator.upstream import Upstream

TUNED = ("upstream-tuned", "best-single-pool")
POLICIES = ("spillway", "upstream-default", *TUNED)
GRID_BUDGET = 100_000
"""A baseline gets its whole grid unasked while that is no more than this many pods, over all the runs."""


def run_policy(
    name: str, simulation: Simulation, whole_grid: bool, progress: Progress | None = None
) -> Outcome:
    if name == "spillway":
        return simulation.run(Spillway(simulation.estate.config), progress)
    if name == "upstream-default":
        return simulation.run(Upstream(), progress)
    thorough = whole_grid or _is_affordable(name, simulation)
    return baselines.tune(simulation, _choices(name, simulation), thorough, progress)[1]


def _choices(name: str, simulation: Simulation) -> list[Upstream]:
    return baselines.expanders() if name == "upstream-tuned" else baselines.single_pools(simulation)


def _is_affordable(name: str, simulation: Simulation) -> bool:
    return len(_choices(name, simulation)) * len(baselines.GRID) * len(simulation.trace.rows) <= GRID_BUDGET


class Extra(NamedTuple):
    """What one kind of capacity ahead of demand adds to Spillway's bill, and takes off the mean wait."""

    kind: str
    cost: float
    wait_saved: float


def without_extras(config: Config) -> dict[str, Config]:
    """For each kind of capacity ahead of demand that a configuration has, the same one without it."""
    variants = {"headroom": config.model_copy(update={"headroom": ()})} if config.headroom else {}
    for kind, nothing in (("schedules", ()), ("utilisation", None)):
        if any(getattr(pool, kind) for pool in config.pools):
            pools = tuple(pool.model_copy(update={kind: nothing}) for pool in config.pools)
            variants[kind] = config.model_copy(update={"pools": pools})
    return variants


class Comparison(NamedTuple):
    simulation: Simulation
    outcomes: dict[str, Outcome]
    extras: tuple[Extra, ...]
    hurried: tuple[str, ...]
    """The baselines that were tuned on part of the grid."""


def compare(
    simulation: Simulation, whole_grid: bool, progress: Callable[[str, float], None] = lambda *_: None
) -> Comparison:
    """`progress` hears what is being run, and what share of that is done."""

    def stage(name: str) -> Progress:
        return lambda done: progress(name, done)

    outcomes = {name: run_policy(name, simulation, whole_grid, stage(name)) for name in POLICIES}
    ours, extras = outcomes["spillway"], []
    for kind, config in without_extras(simulation.estate.config).items():
        plain = simulation.run(Spillway(config), stage(f"spillway without {kind}"))
        extras.append(Extra(kind, ours.cost - plain.cost, plain.wait_mean - ours.wait_mean))
    hurried = (name for name in TUNED if not (whole_grid or _is_affordable(name, simulation)))
    return Comparison(simulation, outcomes, tuple(extras), tuple(hurried))
