"""Pools are added one at a time. The estimate names the next, and a simulation has the last word on it."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from fleet.catalog import on_sale
from fleet.catalog.machines import vm_of
from fleet.core.machine_types import family_of
from spillway.assess.at_rest import changed
from spillway.recommend import commitments, siblings
from spillway.recommend.estimate import Estimate
from spillway.recommend.result import Figures, PoolRow, Recommendation
from spillway.recommend.siblings import Option
from spillway.recommend.trials import Addition, OnCluster, Run, Trial, Trials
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
    config, first = trials.today.config, trials.run([], partial(progress, "today's pools"))
    bill, turnover = first.figures.cost_per_hour / trials.scale, False
    estimate = Estimate(trials.today, families, bill if trials.hours else 0.0)
    rows, added, peaks = _add(trials, trials.run, first, estimate, most, progress)
    if rows and not added and isinstance(trials, OnCluster):
        # A machine that is not worth moving pods for may still be the one to buy when they next need one.
        anew = trials.run_anew([], partial(progress, "today's pools, bought anew")).figures
        least = min(anew.cost_per_hour, first.figures.cost_per_hour)
        base = first._replace(figures=replace(first.figures, cost_per_hour=least, unrun=anew.unrun))
        if (later := _add(trials, trials.run_anew, base, estimate, most, progress))[1]:
            meanwhile = trials.run(later[1], partial(progress, "the new pools on today's nodes")).figures
            dearer = meanwhile.cost_per_hour > (1 + WORTH_A_POOL) * first.figures.cost_per_hour
            if turnover := not (dearer or _harm(first.figures, meanwhile)):
                first, (rows, added, peaks) = base, later
            else:
                estimate = Estimate(trials.today, families)
    kept = [row for row in rows if not row.refusal]
    last = kept[-1].simulated if kept else first.figures
    sizes = commitments.best(estimate, last.cost_per_hour, trials.scale)
    recommendation = Recommendation(
        source,
        trials.hours,
        turnover,
        first.figures,
        kept,
        [row for row in rows if row.refusal],
        sizes,
        [*_warnings(estimate, families, added), *[_PREPAID] * bool(config.commitments), *trials.warnings],
        [*trials.assumptions, *_assumptions(added, {family_of(each.machine_type) for each in sizes})],
    )
    return Found(recommendation, added, peaks)


def _add(
    trials: Trials,
    run: Run,
    first: Trial,
    estimate: Estimate,
    most: int,
    progress: Callable[[str, float], None],
) -> tuple[list[PoolRow], list[Addition], Counter[str]]:
    """A row for each pool that was simulated, the pools that stood, and the most nodes of every pool."""
    added, rows, refused = list[Addition](), list[PoolRow](), list[Option]()
    last, peaks = first.figures, first.peaks
    while first.figures.cost_per_hour and len(added) < most and len(refused) < MOST_REFUSALS:
        best = estimate.best(lambda option: not any(_is_near(option, each) for each in refused))
        if best is None or best.saving * trials.scale <= WORTH_A_TRIAL * first.figures.cost_per_hour:
            break
        others = [*trials.today.config.pools, *(each.supply.pool for each in added)]
        new = Addition(best.option.as_pool(others), best.option.line.like)
        trial = run([*added, new], partial(progress, name := new.supply.pool.name))
        saving = last.cost_per_hour - trial.figures.cost_per_hour
        rows.append(_row(new, saving, trial.figures, refusal(first.figures, trial, name, saving)))
        if rows[-1].refusal:
            refused.append(best.option)
        else:
            estimate.adopt(best.option, new.supply)
            added, last, peaks = [*added, new], trial.figures, peaks | trial.peaks
    for n, row in enumerate(row for row in rows if not row.refusal):
        supply, like = added[n]
        row.max = siblings.bounded(row.max, like.pool, peaks[row.name], row.price)
        added[n] = Addition(supply._replace(pool=changed(supply.pool, max=row.max)), like)
    return rows, added, peaks


def refusal(today: Figures, trial: Trial, pool: str, saving: float) -> str:
    """Why a pool is not to be recommended, or nothing."""
    if not trial.peaks[pool]:
        return "Spillway never bought one"
    if saving <= WORTH_A_POOL * today.cost_per_hour:
        return "the bill rose" if saving < 0 else f"it saved under {WORTH_A_POOL:.0%}"
    return _harm(today, trial.figures)


def _harm(today: Figures, figures: Figures) -> str:
    faults = {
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
    if added:
        yield "Machines are sized by requests. Pods that use more than they request will have less to spare."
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
