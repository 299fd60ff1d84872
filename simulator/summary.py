"""A comparison's figures and caveats, the same for the terminal, JSON and the report."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from fleet.core.quantity import HOUR, show_bytes, show_cpu, show_seconds
from fleet.core.resources import Resources
from simulator.comparison import ACTUAL, STOCK, TUNED, Comparison, Extra
from simulator.engine import Outcome
from simulator.pace import runs_for
from simulator.trace import Row

COLUMNS = ("Policy", ">Cost", ">Waste", ">Moves", ">Downtime", ">Mean wait", ">p99 wait", ">Unrun")
SHOWN_MISFITS = 5
FAITHFUL = 0.1
"""Simulated stock should come this close to what really ran."""


def as_json(comparison: Comparison, notes: Sequence[str]) -> dict[str, Any]:
    simulation = comparison.simulation
    trace, real = simulation.trace, comparison.outcomes.get(ACTUAL)
    return {
        "simulated": True,
        "trace": {"pods": len(trace.rows), "start": trace.start, "end": trace.end},
        "floor": round(simulation.floor, 6),
        **({ACTUAL: _figures(real) | {"fixed_cost": round(comparison.fixed_cost or 0.0, 6)}} if real else {}),
        "policies": {name: _figures(each) for name, each in comparison.outcomes.items() if name != ACTUAL},
        "planning_interval": comparison.pace.interval,
        "ahead_of_demand": {
            extra.kind: {"cost": round(extra.cost, 6), "wait_saved": round(extra.wait_saved, 3)}
            for extra in comparison.extras
        },
        "misfits": [
            {
                "line": row.line,
                "cpu": row.requests.cpu / 1000,
                "memory": row.requests.memory,
                "gpu": row.requests.gpu,
            }
            for row in simulation.misfits
        ],
        "notes": list(notes),
    }


def _figures(outcome: Outcome) -> dict[str, Any]:
    return {
        "cost": round(outcome.cost, 6),
        "waste": round(outcome.waste, 6),
        "moves": outcome.moves,
        "evictions": outcome.evictions,
        "downtime": None if math.isnan(outcome.downtime) else round(outcome.downtime, 1),
        "preemptions": outcome.preemptions,
        "wait_mean": round(outcome.wait_mean, 3),
        "wait_p99": round(outcome.wait_p99, 3),
        "unrun": outcome.unrun,
        "node_seconds": round(outcome.node_seconds, 1),
        "pools": {pool: round(cost, 6) for pool, cost in cost_by_pool(outcome).items()},
        "setting": outcome.setting,
    }


def cost_by_pool(outcome: Outcome) -> dict[str, float]:
    costs: dict[str, float] = {}
    for pool, start, end, price in outcome.leases:
        costs[pool] = costs.get(pool, 0.0) + (end - start) * price / HOUR
    return dict(sorted(costs.items()))


def money(amount: float) -> str:
    return f"{'-' * (amount <= -0.005)}${abs(amount):,.2f}"


def headline(comparison: Comparison) -> str:
    simulation = comparison.simulation
    count, span = len(simulation.trace.rows), simulation.trace.end - simulation.trace.start
    length = f"{span / (24 * HOUR):.1f} days" if span > 48 * HOUR else show_seconds(span)
    kind = "simulated but for the first row" if ACTUAL in comparison.outcomes else "simulated"
    return (
        f"{count:,} pod{'s' * (count != 1)} over {length}, {kind}. Waste is the elastic bill above "
        f"{money(simulation.floor)}, the least that fractional nodes could cost."
    )


def table(comparison: Comparison) -> list[list[str]]:
    """Cells under `COLUMNS`. The last is empty unless some policy left pods unrun."""
    unrun = any(outcome.unrun for outcome in comparison.outcomes.values())
    return [
        [
            name,
            money(outcome.cost),
            money(outcome.waste),
            f"{outcome.moves:,}",
            "-" if math.isnan(outcome.downtime) else f"{outcome.downtime:,.0f} s",
            f"{outcome.wait_mean:,.1f} s",
            f"{outcome.wait_p99:,.0f} s",
            f"{outcome.unrun:,}" if unrun else "",
        ]
        for name, outcome in comparison.outcomes.items()
    ]


def findings(comparison: Comparison) -> list[str]:
    lines = [*_against_actual(comparison), *map(_describe_extra, comparison.extras)]
    if interval := comparison.pace.interval:
        excused = comparison.outcomes["spillway"].excused_cost
        left_out = f" Its row leaves out {money(excused)} for nodes that waited for a pass." * bool(excused)
        lines.append(
            f"To save time, Spillway planned only every {show_seconds(interval)}, which tends to overstate "
            f"its cost.{left_out} --plan-every 0 plans on every change, as it does in a cluster."
        )
    if (runs := runs_for(comparison.simulation.trace)) > 1:
        lines.append(
            f"Tie-breaks matter in so small a history, so Spillway and stock each ran {runs} times. "
            "Each row is the run nearest to the mean."
        )
    if TUNED[0] not in comparison.outcomes:
        lines.append("To save time, no baseline was tuned; --whole-grid tunes them.")
    if comparison.hurried:
        lines.append(
            f"To save time, not every setting was tried for {' and '.join(comparison.hurried)}; "
            "--whole-grid may find a better one."
        )
    if misfits := comparison.simulation.misfits:
        lines.append(f"Pods that fit no pool are left out: {describe_misfits(misfits)}.")
    if any(outcome.unrun for outcome in comparison.outcomes.values()):
        lines.append(
            "A policy that leaves pods unrun looks cheaper than it is; raise the pools' max or the limits."
        )
    return lines


def _against_actual(comparison: Comparison) -> list[str]:
    if not (real := comparison.outcomes.get(ACTUAL)):
        return []
    ours, stock = comparison.outcomes["spillway"].cost, comparison.outcomes[STOCK].cost
    lines = [
        f"The elastic nodes that really ran cost {money(real.cost)}, at list prices or those configured. "
        f"Spillway would have cost {_versus(ours, real.cost)}."
    ]
    if abs(stock - real.cost) > FAITHFUL * real.cost + 0.01:
        lines.append(
            f"Simulated stock costs {_versus(stock, real.cost)} than the real one did, so the model lacks "
            "something of your cluster, such as flags, minimums or affinity. Against simulated stock, "
            f"Spillway costs {_versus(ours, stock)}."
        )
    if comparison.fixed_cost:
        lines.append(f"Fixed nodes cost a further {money(comparison.fixed_cost)}, which no row includes.")
    return lines


def _versus(cost: float, other: float) -> str:
    share = f" ({abs(cost / other - 1):.0%})" if other else ""
    return f"{money(abs(cost - other))}{share} {'more' if cost > other else 'less'}"


def _describe_extra(extra: Extra) -> str:
    dearer = "lower" if round(extra.cost, 2) < 0 else "higher"
    sooner = "longer" if round(extra.wait_saved, 1) < 0 else "shorter"
    return (
        f"With {extra.kind}, Spillway's cost is {money(abs(extra.cost))} {dearer} "
        f"and its mean wait {abs(extra.wait_saved):.1f} s {sooner}."
    )


def describe_misfits(rows: Sequence[Row]) -> str:
    counts = Counter(row.requests for row in rows)
    where = {row.requests: f"line {row.line}" if row.line else row.owner for row in reversed(rows)}
    shown = [
        f"{count:,} of {_size(requests)}" + (f" ({where[requests]})" if where[requests] else "")
        for requests, count in counts.most_common(SHOWN_MISFITS)
    ]
    rest = len(rows) - sum(count for _, count in counts.most_common(SHOWN_MISFITS))
    return "; ".join(shown + [f"and {rest:,} more"] * bool(rest))


def _size(requests: Resources) -> str:
    return f"{show_cpu(requests.cpu)} CPU, {show_bytes(requests.memory)}" + f", {requests.gpu} GPU" * bool(
        requests.gpu
    )
