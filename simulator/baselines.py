"""What Spillway is measured against, each tuned in hindsight on the very trace it is judged on."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from fleet.model import ca_flags
from simulator.engine import Outcome, Simulation
from simulator.flags import Flags
from simulator.upstream import EXPANDERS, Upstream

EMPTY_ONLY = 0.001
THRESHOLDS = (1.01, 0.85, 0.7, 0.5, EMPTY_ONLY)
UNNEEDED_TIMES = (0.0, 60.0, 300.0)

Progress = Callable[[float], None]


def tuned_flags(threshold: float, unneeded: float) -> Flags:
    """As quick to look and to drain as Spillway has it."""
    return Flags(
        scan_interval=ca_flags.SCAN_INTERVAL,
        scale_down_unneeded_time=unneeded,
        scale_down_delay_after_add=0.0,
        scale_down_utilization_threshold=threshold,
        scale_down_gpu_utilization_threshold=threshold,
        unremovable_node_recheck_timeout=ca_flags.RECHECK_TIME,
        max_drain_parallelism=ca_flags.MAX_DRAINS,
    )


GRID = (*(tuned_flags(t, u) for u in UNNEEDED_TIMES for t in THRESHOLDS), Flags())


class Search:
    """Finds the least wasteful of some policies. One that leaves more pods unrun loses, whatever it saves."""

    def __init__(self, simulation: Simulation, progress: Progress | None, runs: int) -> None:
        self.simulation = simulation
        self.progress = progress
        self.runs = runs
        self.tried: set[Upstream] = set()
        self.best: tuple[Upstream, Outcome] | None = None

    def among(self, policies: Iterable[Upstream]) -> tuple[Upstream, Outcome]:
        for policy in policies:
            if policy in self.tried:
                continue
            best = self.best[1] if self.best else None
            bar = best.waste if best and not best.unrun else math.inf
            outcome = self.simulation.run_within(bar, policy, self._report)
            self.tried.add(policy)
            if outcome and (best is None or (outcome.unrun, outcome.waste) < (best.unrun, best.waste)):
                self.best = policy, outcome
        assert self.best is not None
        return self.best

    def _report(self, done: float) -> None:
        if self.progress:
            self.progress(min(1.0, (len(self.tried) + done) / self.runs))


def tune(
    simulation: Simulation, choices: list[Upstream], whole_grid: bool, progress: Progress | None = None
) -> tuple[Upstream, Outcome]:
    """The best of `choices` at its best flags.

    Short of the whole grid, it varies one thing at a time from the likeliest start: the choice, then the
    threshold, then the timer.
    """
    quick_runs = len(choices) + len(THRESHOLDS) + len(UNNEEDED_TIMES) - 2
    search = Search(simulation, progress, len(choices) * len(GRID) if whole_grid else quick_runs)
    # Moving a replica is cheap, while moving a job throws its work away.
    rows = simulation.trace.rows
    jobs = sum((row.end - row.start) * row.requests.cpu * (-1 if row.owner else 1) for row in rows) > 0
    start = tuned_flags(0.5 if jobs else THRESHOLDS[0], UNNEEDED_TIMES[0])
    best, _ = search.among(replace(choice, flags=start) for choice in choices)
    best, _ = search.among(replace(best, flags=tuned_flags(t, UNNEEDED_TIMES[0])) for t in THRESHOLDS)
    threshold = best.flags.scale_down_utilization_threshold
    found = search.among(replace(best, flags=tuned_flags(threshold, u)) for u in UNNEEDED_TIMES)
    if whole_grid:
        return search.among(replace(choice, flags=flags) for choice in choices for flags in GRID)
    return found


def expanders(*others: Upstream) -> list[Upstream]:
    """Also with the expanders of some other policies."""
    usual = (Upstream(expander=name, packing=True) for name in reversed(EXPANDERS))
    return list(dict.fromkeys([*usual, *(replace(each, flags=Flags(), packing=True) for each in others)]))


def single_pools(simulation: Simulation) -> list[Upstream]:
    """One pool for the pods with GPUs and one for the rest, out of those that fit the most pods."""
    elastic = simulation.estate.elastic
    fits: dict[bool, dict[str, int]] = {}
    for row in simulation.trace.rows:
        for pool in simulation.pools_for(row) & elastic.keys():
            counts = fits.setdefault(row.requests.gpu > 0, {})
            counts[pool] = counts.get(pool, 0) + 1
    sides = [
        # Larger machines tend to win, and a good result early cuts the other runs short.
        sorted((p for p in counts if counts[p] == max(counts.values())), key=lambda p: (-elastic[p].price, p))
        for _, counts in sorted(fits.items())
    ]
    return [Upstream(packing=True, only=tuple(dict.fromkeys(pools))) for pools in itertools.product(*sides)]
