"""The policies, side by side on one trace."""

from collections.abc import Callable
from typing import NamedTuple

from fleet.config import Config
from simulator import baselines, stock
from simulator.actual import Actual
from simulator.baselines import Progress
from simulator.engine import Outcome, Simulation
from simulator.pace import EVERY_CHANGE, Pace, mean_pods, pace_for
from simulator.production import Spillway
from simulator.upstream import Upstream

ACTUAL, STOCK = "actual", "upstream-default"
GRIDDED, KARPENTER = ("upstream-tuned", "best-single-pool"), "karpenter-tuned"
TUNED = (*GRIDDED, KARPENTER)
POLICIES = ("spillway", STOCK, *TUNED)
GRID_BUDGET = 100_000
"""A baseline gets its whole grid unasked while that is no more than this many pods, over all the runs."""
TUNING_BUDGET = 1_000_000
"""And it is tuned at all while the changes of demand, times the mean pods running, are at most this."""


def run_policy(
    name: str,
    simulation: Simulation,
    whole_grid: bool,
    progress: Progress | None = None,
    yours: Upstream | None = None,
    pace: Pace = EVERY_CHANGE,
) -> Outcome:
    """`yours` is stock as the user runs it."""
    if name == "spillway":
        return simulation.typical(Spillway(simulation.estate.config, pace=pace), progress)
    if name == STOCK:
        return simulation.typical(yours or stock.usual(simulation.estate), progress)
    if name == KARPENTER:
        return baselines.tune_karpenter(simulation, whole_grid, progress)
    choices = _choices(name, simulation, yours)
    return baselines.tune(simulation, choices, whole_grid or _is_affordable(choices, simulation), progress)[1]


def _choices(name: str, simulation: Simulation, yours: Upstream | None) -> list[Upstream]:
    if name == "upstream-tuned":
        return baselines.expanders(stock.usual(simulation.estate), *filter(None, [yours]))
    return baselines.single_pools(simulation)


def _is_affordable(choices: list[Upstream], simulation: Simulation) -> bool:
    return len(choices) * len(baselines.GRID) * len(simulation.trace.rows) <= GRID_BUDGET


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
    pace: Pace = EVERY_CHANGE
    fixed_cost: float | None = None
    """What a history's fixed nodes cost."""


def compare(
    simulation: Simulation,
    whole_grid: bool,
    progress: Callable[[str, float], None] = lambda *_: None,
    yours: Upstream | None = None,
    actual: Actual | None = None,
    interval: float | None = None,
) -> Comparison:
    """`progress` hears what is being run, and what share of that is done.

    `interval` is the least time between Spillway's passes, and by default suits the trace's size.
    """

    def stage(name: str) -> Progress:
        return lambda done: progress(name, done)

    trace = simulation.trace
    pace = pace_for(trace) if interval is None else Pace(interval, rests=True)
    tuned = TUNED if whole_grid or len(trace.demand) * mean_pods(trace) <= TUNING_BUDGET else ()
    outcomes = {ACTUAL: actual.outcome} if actual else {}
    for name in ("spillway", STOCK, *tuned):
        outcomes[name] = run_policy(name, simulation, whole_grid, stage(name), yours, pace)
    ours, extras = outcomes["spillway"], []
    for kind, config in without_extras(simulation.estate.config).items():
        plain = simulation.typical(Spillway(config, pace=pace), stage(f"spillway without {kind}"))
        extras.append(Extra(kind, ours.cost - plain.cost, plain.wait_mean - ours.wait_mean))
    gridded = GRIDDED if tuned and not whole_grid else ()
    hurried = (name for name in gridded if not _is_affordable(_choices(name, simulation, yours), simulation))
    return Comparison(
        simulation, outcomes, tuple(extras), tuple(hurried), pace, actual.fixed_cost if actual else None
    )
