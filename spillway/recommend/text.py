"""A recommendation on the terminal."""

from fleet.catalog.price_table import HOURS_A_MONTH
from spillway import terminal
from spillway.recommend.result import Commitment, Figures, PoolRow, Recommendation
from spillway.terminal import counted, faint, say, strong, wary


def show(found: Recommendation) -> None:
    say(strong(_headline(found)))
    say()
    rows = [("today's", "", "", *_figures(found.today, ""))]
    terminal.table(
        ("pools", "like", ">$/node/h", ">$/month", ">saves", ">moves", ">downtime", ">gaps", ">mean wait"),
        rows + [_row(pool, found.today) for pool in found.pools],
    )
    period = "until the cluster settles" if found.hours is None else f"over {_length(found.hours)}"
    say(faint(f"Simulated, {period}. Each row adds a pool to those above it. Bills are for elastic nodes."))
    if found.after_turnover:
        say(
            faint("Spillway's own swaps would not get there. The moves are the pods that have to start anew.")
        )
    if found.refused:
        terminal.heading("Simulated, and not recommended")
        for pool in found.refused:
            terminal.item(
                "·", f"{pool.name}, at {_month(pool.simulated.cost_per_hour)} a month: {pool.refusal}."
            )
    terminal.heading("The fixed pool that pays best under a commitment, estimated")
    if found.commitments:
        columns = ("term", ">discount", "pool", "machine", ">nodes", ">vcpus", ">gib", ">gpus")
        terminal.table(
            (*columns, ">owed $/month", ">saves $/month"), list(map(_commitment, found.commitments))
        )
    else:
        say("None pays.")
    if found.warnings:
        say()
    for warning in found.warnings:
        terminal.item(wary("!"), warning)
    terminal.heading("Assumed")
    for line in found.assumptions:
        terminal.item(faint("-"), line)


def _headline(found: Recommendation) -> str:
    before = found.today.cost_per_hour
    if not found.pools:
        return (
            f"Keep today's pools. No other was found that would cut their simulated {_month(before)} a month."
        )
    when = ", once today's nodes have come and gone" * found.after_turnover
    after = found.pools[-1].simulated.cost_per_hour
    return (
        f"Adding {counted(len(found.pools), 'pool')} would cut the elastic bill by {1 - after / before:.0%}, "
        f"from {_month(before)} to {_month(after)} a month{when} (simulated)."
    )


def _row(pool: PoolRow, today: Figures) -> tuple[str, ...]:
    saving = f"{_month(pool.saving_per_hour)} ({pool.saving_per_hour / today.cost_per_hour:.0%})"
    return strong(f"+ {pool.name}"), pool.like, f"{pool.price:.3f}", *_figures(pool.simulated, saving)


def _figures(figures: Figures, saving: str) -> tuple[str, ...]:
    return (
        _month(figures.cost_per_hour),
        saving,
        f"{figures.moves:,}",
        "" if figures.downtime is None else f"{figures.downtime:,.0f} s",
        "" if figures.gaps is None else f"{figures.gaps:,}",
        "" if figures.wait_mean is None else f"{figures.wait_mean:,.1f} s",
    )


def _commitment(row: Commitment) -> tuple[str, ...]:
    return (
        counted(row.years, "year"),
        f"{row.discount:.0%}",
        row.pool or f"new, like {row.like}",
        row.machine_type,
        f"{row.nodes_now:,} → " * bool(row.pool) + f"{row.nodes:,}",
        f"{row.cpus:,}",
        f"{row.memory_gib:,.10g}",
        f"{row.gpus:,}" if row.gpus else "",
        _month(row.committed_per_hour),
        _month(row.saving_per_hour),
    )


def _month(per_hour: float) -> str:
    return f"${per_hour * HOURS_A_MONTH:,.0f}"


def _length(hours: float) -> str:
    return f"{hours / 24:.1f} days" if hours >= 48 else f"{hours:.1f} hours"
