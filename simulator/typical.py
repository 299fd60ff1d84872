"""Chance, such as the scheduler's tie-breaks, moves a small cluster's bill by a node or two."""

import statistics
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def typical(runs: Sequence[T], cost: Callable[[T], float]) -> T:
    """The run that is nearest to their mean cost, and the dearer of two. Unlike a mean, it adds up."""
    mean = statistics.fmean(map(cost, runs))
    return min(runs, key=lambda run: (round(abs(cost(run) - mean), 6), -round(cost(run), 6)))
