"""Pools are added one at a time. The estimate names the next, and a simulation has the last word on it."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from fleet.catalog import on_sale
from fleet.catalog.machines import vm_of
from fleet.core.machine_types import family_of
from spillway.assess.at_rest import changed
from spillway.recommend import commitments, siblings
from spillway.recommend.estimate import Estimate
from spillway.recommend.result import Figures, PoolRow, Recommendation
from spillway.recommend.siblings import Option
from spillway.recommend.trials import Addition, Trial, Trials
from spillway.terminal import some

USUAL_POOLS, MOST_REFUSALS = 3, 2
WORTH_A_TRIAL, WORTH_A_POOL = 0.005, 0.01
"""The least that a pool must save, as a share of today's bill: in the estimate, and in the simulation."""
NOISE = 1.1
"""Runs are chaotic, so downtime counts as longer only beyond this many times today's."""
LONGER_WAIT = 60.0
"""Seconds. A pod that has a node to itself waits for it to boot, but a longer rise means a shortage."""
NEAR = 1.5
"""Once a machine is refused, so are those of its line that are within so many times its price."""

_PREPAID = (
    "Every VM is counted at its full price, though your commitments pay for some. "
    "A new pool saves nothing on those, and a new commitment has to leave them out."
)


class Found(NamedTuple):
    recommendation: Recommendation
    added: list[Addition]
    peaks: Counter[str]
    """The most nodes that each pool had in any simulation that stood."""


def recommend(
    trials: Trials,
    source: str,
    families: Collection[str] = (),
    most: int = USUAL_POOLS,
    progress: Callable[[str, float], None] = lambda *_: None,
) -> Found:
    config = trials.today.config
    first = last = trials.run([], partial(progress, "today's pools"))
    bill = first.figures.cost_per_hour
    estimate = Estimate(trials.today, families, bill / trials.scale if trials.hours else 0.0)
    added, rows, refused, peaks = list[Addition](), list[PoolRow](), list[Option](), first.peaks
    while len(added) < most and len(refused) < MOST_REFUSALS:
        best = estimate.best(lambda option: not any(_is_near(option, each) for each in refused))
        if best is None or best.saving * trials.scale <= WORTH_A_TRIAL * bill:
            break
        new = Addition(
            best.option.as_pool([*config.pools, *(a.supply.pool for a in added)]), best.option.line.like
        )
        trial = trials.run([*added, new], partial(progress, new.supply.pool.name))
        saving = last.figures.cost_per_hour - trial.figures.cost_per_hour
        rows.append(
            _row(new, saving, trial.figures, refusal(first.figures, trial, new.supply.pool.name, saving))
        )
        if rows[-1].refusal:
            refused.append(best.option)
        else:
            estimate.adopt(best.option, new.supply)
            added, last, peaks = [*added, new], trial, peaks | trial.peaks
    rows, refusals = [row for row in rows if not row.refusal], [row for row in rows if row.refusal]
    for n, (row, (supply, like)) in enumerate(zip(rows, added, strict=True)):
        row.max = siblings.bounded(row.max, like.pool, peaks[row.name])
        added[n] = Addition(supply._replace(pool=changed(supply.pool, max=row.max)), like)
    sizes = commitments.best(estimate, trials.scale)
    recommendation = Recommendation(
        source,
        trials.hours,
        first.figures,
        rows,
        refusals,
        sizes,
        [*_warnings(estimate, families, added), *[_PREPAID] * bool(config.commitments), *trials.warnings],
        [*trials.assumptions, *_assumptions(added, {family_of(each.machine_type) for each in sizes})],
    )
    return Found(recommendation, added, peaks)


def refusal(today: Figures, trial: Trial, pool: str, saving: float) -> str:
    """Why a pool is not to be recommended, or nothing."""
    figures = trial.figures
    faults = {
        "Spillway never bought one": not trial.peaks[pool],
        "the bill rose": saving < 0,
        f"it saved under {WORTH_A_POOL:.0%}": saving <= WORTH_A_POOL * today.cost_per_hour,
        "more pods got no node": figures.unrun > today.unrun,
        "there was more downtime": (figures.downtime or 0) > NOISE * (today.downtime or 0),
        "more workloads had a gap": (figures.gaps or 0) > (today.gaps or 0),
        "pods waited much longer": (figures.wait_mean or 0) > (today.wait_mean or 0) + LONGER_WAIT,
    }
    return next((fault for fault, found in faults.items() if found), "")


def _is_near(option: Option, other: Option) -> bool:
    ratio = option.machine.price / other.machine.price
    return option.line is other.line and abs(math.log(ratio)) < math.log(NEAR)


def _row(new: Addition, saving: float, figures: Figures, why_not: str) -> PoolRow:
    pool, machine = new.supply.pool, new.supply.machine
    return PoolRow(
        pool.name,
        machine.type,
        new.like.pool.name,
        machine.spot,
        machine.gpu_type,
        vm_of(machine, "").gpus,
        new.supply.zones,
        pool.max,
        machine.price,
        saving,
        figures,
        why_not,
    )


def _warnings(estimate: Estimate, families: Collection[str], added: Sequence[Addition]) -> Iterator[str]:
    obstacles = {s.pool.name: siblings.obstacle(s) for s in estimate.supplies if s.pool.elastic}
    for why in sorted(set(obstacles.values()) - {""}):
        yield f"No pool is modelled on {some(name for name, its in obstacles.items() if its == why)}: {why}."
    if estimate.pinned > 0.05:
        yield (
            f"Pods with {estimate.pinned:.0%} of the requested CPU cannot use a new pool. "
            "Those that select a pool or a machine type by name could select a label of your own."
        )
    unsuited = set(families) - {option.line.family for option in estimate.options}
    if unsuited and len(families) < len(on_sale.FAMILIES):
        yield f"Left out for their region, architecture, disks or GPUs: {', '.join(sorted(unsuited))}."
    for supply, like in added:
        if (new := family_of(supply.machine.type)) != (old := family_of(like.machine.type)):
            yield (
                f"{new} cores differ in speed from {old} ones, and requests are taken to stay the same. "
                f"Check that your zones, image and quota allow {new}."
            )


def _assumptions(added: Sequence[Addition], committed: Collection[str]) -> Iterator[str]:
    yield "Prices are Google's list prices for VMs, GPUs and disks, where the configuration states none."
    if priced := {like.pool.name for _, like in added if like.pool.price}:
        yield f"A new pool's price is as far from the list price as that of {some(priced)} is."
    if committed:
        yield f"Discounts are from {on_sale.DISCOUNTS_SOURCE}."
    for family in sorted(committed):
        if (discounts := on_sale.discounts(family)) and discounts.sustained:
            yield (
                f"An {family} VM that runs all month gets {discounts.sustained:.0%} off with no commitment, "
                "so a commitment saves that much less than is shown."
            )
