"""How `spillway report` prints."""

from collections.abc import Callable
from datetime import UTC, datetime

from fleet.core.quantity import show_seconds
from spillway import terminal
from spillway.savings.result import DRY_RUN, KUBE_STATE, LIVE, Comparison, Period, PoolTotals, Saving
from spillway.terminal import dollars, faint, good, say, strong, wary

_SOURCES = {LIVE: "Spillway's counters", DRY_RUN: "a dry run's counters", KUBE_STATE: KUBE_STATE}


def show(found: Comparison) -> None:
    before, since, counted = found.before, found.since, found.counted

    def row(title: str, of: Callable[[Period], str], later: Period | None = since) -> tuple[str, ...]:
        return title, of(before) if before else "", of(later) if later else ""

    def money(title: str, of: Callable[[Period], float | None]) -> tuple[str, ...]:
        old, new = (of(each) if each else None for each in (before, since))
        change = f"{new / old - 1:+z.0%}" if old and new is not None else ""
        return title, _dollars(old), _dollars(new), change

    def daily(title: str, field: str) -> tuple[str, ...]:
        return *row(title, lambda p: _count(p.per_day(field), 1), counted), ""

    rows = [
        (*row("From, UTC", lambda p: _time(p.start)), ""),
        (*row("To", lambda p: _time(p.end)), ""),
        (*row("Measured for", lambda p: span(p.hours)), ""),
        (*row("By", lambda p: _SOURCES[p.source]), ""),
        money("Bill an hour", lambda p: p.elastic + p.fixed),
        money("  fixed", lambda p: p.fixed),
        money("  elastic", lambda p: p.elastic),
        money("    a perfect fit", lambda p: p.floor),
        money("    waste", lambda p: p.waste),
        daily("Evictions a day", "evictions"),
        daily("Surges a day", "surges"),
        daily("Gaps a day", "gaps"),
    ]
    terminal.table(("", ">before", ">with Spillway", ">change"), [each for each in rows if any(each[1:])])
    if found.estimated_saving:
        _show_saving(found.estimated_saving)
    if counted:
        terminal.heading(f"By pool, in {span(counted.hours)} of Spillway's counters")
        columns = ("pool", "kind", ">spent", ">a perfect fit", ">evictions", ">surges", ">gaps", ">gap time")
        terminal.table(columns, [_pool_row(each) for each in counted.pools])
    if found.notes:
        say()
    for note in found.notes:
        terminal.item(wary("!"), note)


def _show_saving(saving: Saving) -> None:
    amount = f"{dollars(abs(saving.per_hour))}/h, or ${abs(saving.per_month):,.0f} a month"
    say()
    if saving.per_hour >= 0:
        say(strong("Estimated saving"), "  ", good(amount))
    else:
        say(strong("Estimated loss"), "  ", wary(amount))
    say(faint("An estimate: it supposes that the waste would have stayed as it was. These are not invoices."))


def _pool_row(pool: PoolTotals) -> tuple[str, ...]:
    counts = (_count(each, 0) for each in (pool.evictions, pool.surges, pool.gaps))
    gap_time = show_seconds(pool.gap_seconds) if pool.gap_seconds else ""
    return pool.pool, pool.kind, _dollars(pool.spent), _dollars(pool.floor), *counts, gap_time


def span(hours: float) -> str:
    return f"{hours / 24:.1f} days" if hours >= 47.5 else show_seconds(round(hours * 60) * 60 or hours * 3600)


def _dollars(amount: float | None) -> str:
    return "" if amount is None else dollars(amount)


def _count(count: float | None, digits: int) -> str:
    return "" if count is None else f"{count:,.{digits}f}"


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M}"
