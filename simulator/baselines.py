"""What Spillway is measured against, each tuned in hindsight on the very trace it is judged on."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Generic, TypeVar

from fleet.model import ca_flags
from simulator.engine import Outcome, Simulation
from simulator.flags import Flags
from simulator.karpenter import Karpenter
from simulator.karpenter_disruption import BALANCED, EMPTY, UNDERUSED
from simulator.upstream import EXPANDERS, Upstream

EMPTY_ONLY = 0.001
THRESHOLDS = (1.01, 0.85, 0.7, 0.5, EMPTY_ONLY)
UNNEEDED_TIMES = (0.0, 60.0, 300.0)

LONG_TIMES = (*UNNEEDED_TIMES, 600.0, 900.0, 1200.0, 1800.0, 3600.0, 5400.0, 7200.0)
LOW_THRESHOLDS = (0.6, 0.4, 0.3)
BUDGETS = (30, 100, 10)

Progress = Callable[[float], None]
Peer = TypeVar("Peer", Upstream, Karpenter)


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


class Search(Generic[Peer]):
    """Finds the least wasteful of some policies. One that leaves more pods unrun loses, whatever it saves."""

    def __init__(self, simulation: Simulation, progress: Progress | None, runs: int) -> None:
        self.simulation = simulation
        self.progress = progress
        self.runs = runs
        self.tried: set[Peer] = set()
        self.best: tuple[Peer, Outcome] | None = None

    def among(self, policies: Iterable[Peer]) -> tuple[Peer, Outcome]:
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
    search = Search[Upstream](simulation, progress, len(choices) * len(GRID) if whole_grid else quick_runs)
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


def karpenters(simulation: Simulation, whole_grid: bool) -> list[Karpenter]:
    """Its settings, the likeliest first. Short of the whole grid, all have one budget and no delay."""
    jobs = {not row.owner for row in simulation.trace.rows}
    kinds = [Karpenter(each, packing=True) for each in (UNDERUSED, BALANCED, EMPTY)]
    kinds = kinds[::-1] if jobs == {True} else kinds
    if len(jobs) > 1:
        kinds.insert(0, replace(kinds[0], spares_jobs=True))
    if not whole_grid:
        return [replace(kind, budget=BUDGETS[0]) for kind in kinds]
    pairs = itertools.product(UNNEEDED_TIMES, BUDGETS, kinds)
    return [*(replace(kind, consolidate_after=t, budget=b) for t, b, kind in pairs), Karpenter()]


def tune_karpenter(simulation: Simulation, whole_grid: bool, progress: Progress | None = None) -> Outcome:
    grid = karpenters(simulation, whole_grid)
    return Search[Karpenter](simulation, progress, len(grid)).among(grid)[1]


def slowed_upstreams(simulation: Simulation) -> list[list[Upstream]]:
    """Each setting with ever longer timers: for both expanders and the best single pool, by threshold."""
    pools = single_pools(simulation)
    single, _ = Search[Upstream](simulation, None, 1).among(
        replace(each, flags=tuned_flags(0.5, 0.0)) for each in pools
    )
    return [
        [replace(choice, flags=tuned_flags(threshold, time)) for time in LONG_TIMES]
        for choice in (*expanders(), single)
        for threshold in (*THRESHOLDS, *LOW_THRESHOLDS)
    ]


def slowed_karpenters() -> list[list[Karpenter]]:
    kinds = [*itertools.product((UNDERUSED, BALANCED), (10, 100)), (EMPTY, 100)]
    return [[Karpenter(kind, time, budget, packing=True) for time in LONG_TIMES] for kind, budget in kinds]


def until_moves(
    simulation: Simulation, ladders: Iterable[Iterable[Peer]], few: float, most: float
) -> Iterator[Outcome]:
    """Each ladder's settings in turn, up to the first that makes `few` moves, less those past `most`."""
    for ladder in ladders:
        for policy in ladder:
            if outcome := simulation.run_within(math.inf, policy, moves=most):
                yield outcome
                if outcome.moves <= few:
                    break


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
