"""Invented Deployments that follow a demand curve. The built-in example is made of them."""

import bisect
import math
import random
from collections.abc import Sequence

from fleet.core.quantity import GIB, HOUR
from fleet.core.resources import Resources
from simulator.trace import Row, Trace

CPUS = (250, 500, 500, 750, 1000, 1000, 1500, 2000, 3000)
GIB_PER_CORE = (1, 2, 2, 3, 4, 4, 6, 8)
STEP = 300.0
"""Each Deployment is resized this often, on a beat of its own."""
TOLERANCE = 0.1
"""Like a HorizontalPodAutoscaler, it ignores a change of less than this share."""

Curve = Sequence[tuple[float, float]]
"""Times, with the demand at each as a multiple of the usual."""


def deployments(curve: Curve, seed: int, count: int = 12, cores: float = 200.0) -> Trace:
    """Deployments that ask for about `cores` in all when the curve is at 1.

    They differ in pod size, in their share of the load, in how much of it is steady, and by some noise.
    """
    rng = random.Random(seed)
    shares = [rng.uniform(0.3, 1.7) for _ in range(count)]
    start, end = curve[0][0], curve[-1][0]
    rows = []
    for number, share in enumerate(shares, 1):
        cpu = rng.choice(CPUS)
        requests = Resources(cpu, cpu * rng.choice(GIB_PER_CORE) * GIB // 1000, pods=1)
        # Services with larger pods take more of the load, though not in proportion.
        usual = cores * share / sum(shares) / math.sqrt(cpu / 1000)
        steady, drift = rng.uniform(0.05, 0.35), 0.0
        name, born = f"app-{number}", list[float]()
        now, beat = start, rng.uniform(1, STEP)
        while now < end:
            drift = 0.9 * drift + rng.gauss(0, 0.03)
            wanted = max(1.0, usual * (steady + (1 - steady) * _level(curve, now)) * math.exp(drift))
            if abs(wanted - len(born)) > TOLERANCE * len(born):
                born += [now] * (math.ceil(wanted) - len(born))
                while len(born) > math.ceil(wanted):
                    rows.append(Row(born.pop(), now, requests, name))
            now, beat = now + round(beat), STEP
        rows += [Row(since, end, requests, name) for since in born]
    return Trace(tuple(sorted(rows)))


def example() -> Trace:
    """A day of eight services that peak in the afternoon, with a batch of jobs in the night."""
    monday = 1_767_571_200.0
    curve = [(monday + hour * HOUR, 1 - 0.75 * math.cos((hour - 3) * math.tau / 24)) for hour in range(25)]
    rng = random.Random(0)
    starts = [monday + 2 * HOUR + rng.randrange(1800) for _ in range(30)]
    jobs = [Row(at, at + rng.randrange(600, 3600), Resources(2000, 6 * GIB, pods=1)) for at in starts]
    return Trace((*deployments(curve, seed=0, count=8, cores=80).rows, *jobs))


def _level(curve: Curve, time: float) -> float:
    index = bisect.bisect(curve, (time, math.inf))
    (before, low), (after, high) = curve[index - 1], curve[index]
    return low + (high - low) * (time - before) / (after - before)
