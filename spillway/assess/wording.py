"""An assessment in sentences and tables, for the terminal and the page alike."""

from collections.abc import Sequence
from typing import NamedTuple

from fleet.catalog.price_table import HOURS_A_MONTH
from spillway.assess.result import Assessment, WorkloadRow
from spillway.terminal import counted, dollars


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    """One that starts with `>` has numbers."""
    rows: Sequence[Sequence[str]]


def monthly(per_hour: float) -> str:
    return f"${per_hour * HOURS_A_MONTH:,.0f}"


def headline(found: Assessment) -> str:
    cost = found.cost_per_hour
    saving = cost.now - cost.achievable
    if saving > 1e-5:
        least = "" if found.settled else "at least "
        return f"Spillway would save {least}{monthly(saving)} a month, {saving / cost.now:.0%} of the bill."
    if not found.settled:
        return "Time ran out before any saving was found."
    if saving < -1e-5:
        return f"The bill would rise by {monthly(-saving)} a month, for pending pods, minimums or headroom."
    return "Spillway would save nothing on this cluster as it is now."


def bills(found: Assessment) -> Table:
    cost = found.cost_per_hour
    now, then = sum(row.nodes.now for row in found.pools), sum(row.nodes.achievable for row in found.pools)
    rows = [("Now", f"{now:,}", cost.now), ("With Spillway", f"{then:,}", cost.achievable)]
    if cost.with_remedies < cost.achievable:
        rows.append(("With the remedies too", "", cost.with_remedies))
    cells = [(name, nodes, dollars(bill), monthly(bill)) for name, nodes, bill in rows]
    return Table("The bill", ("Bill", ">Nodes", ">An hour", ">A month"), cells)


def pools(found: Assessment) -> Table:
    rows = [
        (
            row.name,
            row.kind,
            row.machine + " Spot" * row.spot,
            f"{row.nodes.now:,} → {row.nodes.achievable:,}",
            monthly(row.cost_per_hour.now),
            monthly(row.cost_per_hour.achievable),
        )
        for row in found.pools
    ]
    return Table("Pools", ("Pool", "Kind", "Machine", ">Nodes", ">A month now", ">With Spillway"), rows)


def nodes(found: Assessment, outcome: str) -> Table:
    chosen = sorted(
        (row for row in found.nodes if row.outcome == outcome), key=lambda row: -row.cost_per_hour
    )
    rows = [
        (
            row.pool if outcome == "new" else row.name,
            row.machine + " Spot" * row.spot,
            row.zone * (outcome == "new"),
            f"{row.pods:,}",
            monthly(row.cost_per_hour),
            row.reason * (outcome != "new"),
        )
        for row in chosen
    ]
    title = {"goes": "would go", "new": "would be bought", "stays": "would stay"}[outcome]
    columns = ("Pool" if outcome == "new" else "Node", "Machine", "Zone", ">Pods", ">A month", "Why")
    return Table(f"{counted(len(rows), 'node')} {title}", columns, rows)


def workloads(found: Assessment) -> Table:
    rows = [
        (
            row.workload,
            f"{row.replicas:,}",
            f"{row.moves:,}",
            f"{row.to_spot:,}" * bool(row.to_spot),
            _how(row),
        )
        for row in found.workloads
    ]
    gaps = sum(row.gap for row in found.workloads)
    title = f"{counted(len(rows), 'workload')} would move, {f'{gaps:,}' if gaps else 'none'} with a gap"
    return Table(title, ("Workload", ">Pods", ">Moves", ">To Spot", "How"), rows)


def _how(row: WorkloadRow) -> str:
    if row.gap:
        return "with a gap: no Ready pod until its successor starts"
    if row.surges == row.moves:
        return "no gap: each successor starts first"
    return "no gap: its other pods keep serving"


def blockers(found: Assessment) -> Table:
    rows = [
        (
            monthly(row.saving_per_hour),
            row.subject,
            f"{row.reason[:1].upper()}{row.reason[1:]}. "
            f"It holds {counted(len(row.nodes), 'node')}, at {monthly(row.cost_per_hour)} a month.",
            row.remedy,
        )
        for row in found.blockers
    ]
    return Table("What blocks the rest", (">Saves a month", "What", "Why", "Remedy"), rows)


def assumptions(found: Assessment) -> list[str]:
    missing = (f"No {', '.join(each.kinds)} were seen. Assumed: {each.assumed}." for each in found.missing)
    least, most = map(monthly, found.cost_per_hour.achievable_range)
    chance = (
        f"Chance decides where pods land, so the bill is the mean of outcomes from {least} to {most} a "
        "month. The lists of nodes and workloads show one of them."
    )
    return [*missing, *[chance] * (least != most), *found.assumptions]
