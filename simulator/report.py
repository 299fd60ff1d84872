"""A comparison as one HTML page that needs no script and no network."""

import itertools
from collections.abc import Iterable, Sequence
from html import escape

from fleet.core.quantity import GIB, HOUR
from simulator import summary
from simulator.comparison import Comparison
from simulator.plots import DATED_FROM, POINTS, Line, Period, plot

STYLE = """
:root { color-scheme: light dark; --ink: #1c2128; --soft: #59636e; --rule: #d9dee4; --paper: #fff }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e9ed; --soft: #9aa4af; --rule: #333b45; --paper: #14181d } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 900px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin-bottom: .25rem; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin: 2rem 0 .5rem }
p, li { color: var(--soft); overflow-wrap: anywhere }
.wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .35rem .6rem; border-bottom: 1px solid var(--rule); text-align: left; white-space: nowrap }
th { color: var(--soft); font-weight: 500 }
.number { text-align: right }
figure { margin: 1.25rem 0 }
figcaption { display: flex; flex-wrap: wrap; gap: 0 1rem }
figcaption b { margin-right: auto }
svg { display: block; min-width: 600px }
text { font-size: 12px; fill: var(--soft) }
.grid { stroke: var(--rule) }
polyline { fill: none; stroke: var(--line); stroke-width: 1.4; stroke-linejoin: round }
.key { font-size: 13px }
.key::before { content: ""; display: inline-block; width: 16px; margin: 0 5px 4px 0;
  border-top: 3px solid var(--line) }
.spillway { --line: #1f77d0; stroke-width: 2.2 }
.upstream-default { --line: #d55e00 }
.upstream-tuned { --line: #e0a100 }
.best-single-pool { --line: #009e73 }
.karpenter-tuned { --line: #cc79a7 }
.actual { --line: #9467bd; stroke-width: 2.2 }
.demand { --line: var(--ink) }
.limit { --line: var(--soft); stroke-dasharray: 4 4 }
.limit::before { border-top-style: dotted }
"""


def page(comparison: Comparison, source: str, notes: Sequence[str]) -> str:
    outcomes = comparison.outcomes
    spent = {name: summary.cost_by_pool(outcome) for name, outcome in outcomes.items()}
    machines = comparison.simulation.estate.machines
    pools = [
        [
            pool,
            machine.type + " Spot" * machine.spot if (machine := machines.get(pool)) else "-",
            f"${machine.price:.3f}" if machine else "-",
            *(summary.money(costs[pool]) if pool in costs else "-" for costs in spent.values()),
        ]
        for pool in dict.fromkeys(itertools.chain(machines, *spent.values()))
        if any(pool in costs for costs in spent.values())
    ]
    columns = ["Pool", "Machine", ">An hour", *(f">{name}" for name in outcomes)]
    title = escape(f"Spillway on {source}")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{STYLE}</style>
<h1>{title}</h1>
<p>{escape(summary.headline(comparison))}</p>
{_table(summary.COLUMNS, summary.table(comparison))}
{_list(notes)}
{_plots(comparison)}
<h2>Cost by pool</h2>
{_table(columns, pools) or "<p>No node was bought.</p>"}
<h2>Settings</h2>
{_list(f"{name}: {outcome.setting}" for name, outcome in outcomes.items())}
</html>
"""


def _plots(comparison: Comparison) -> str:
    simulation, outcomes = comparison.simulation, comparison.outcomes
    trace, fixed = simulation.trace, simulation.estate.fixed_room
    ends = (lease.end for outcome in outcomes.values() for lease in outcome.leases)
    period = Period(trace.start, max(trace.end, max(ends, default=0.0)))

    demand = []
    for title, index, unit in (("CPU, cores", 0, 1000), ("Memory, GiB", 1, GIB), ("GPUs", 2, 1)):
        values = period.averages((row.start, row.end, row.requests[index] / unit) for row in trace.rows)
        lines = [Line("requested", "demand", values)]
        if fixed[index]:
            lines.append(Line("fixed pools", "limit", [fixed[index] / unit] * POINTS))
        if any(values):
            demand.append(plot(title, period, lines))

    nodes, rates, wastes = [], [], []
    floor = period.averages(
        (since, until, (after - before) / (until - since) * HOUR)
        for (since, before), (until, after) in itertools.pairwise(simulation.floor_by_time)
    )
    hours = (period.end - period.start) / POINTS / HOUR
    for name, outcome in outcomes.items():
        nodes.append(Line(name, name, period.averages((each.start, each.end, 1) for each in outcome.leases)))
        rate = period.averages((each.start, each.end, each.price) for each in outcome.leases)
        rates.append(Line(name, name, rate))
        above = itertools.accumulate((paid - least) * hours for paid, least in zip(rate, floor, strict=True))
        wastes.append(Line(name, name, [max(0.0, dollars) for dollars in above]))
    zone = " Times are UTC." * (trace.start >= DATED_FROM)
    return "\n".join(
        [
            f"<h2>Demand</h2><p>Each point is the mean over 1/{POINTS} of the run.{zone}</p>",
            *demand,
            "<h2>Nodes</h2>",
            plot("Elastic nodes", period, nodes),
            "<h2>Cost</h2>",
            plot("Cost an hour", period, [*rates, Line("floor", "limit", floor)], "$"),
            plot("Waste so far", period, wastes, "$"),
        ]
    )


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    kept = [index for index in range(len(columns)) if any(row[index] for row in rows)]

    def line(tag: str, cells: Sequence[str]) -> str:
        openings = [f'<{tag} class="number">' if title.startswith(">") else f"<{tag}>" for title in columns]
        return f"<tr>{''.join(f'{openings[n]}{escape(cells[n])}</{tag}>' for n in kept)}</tr>"

    head = line("th", [title.lstrip(">") for title in columns])
    return f'<div class="wide"><table>{head}{"".join(line("td", row) for row in rows)}</table></div>' * bool(
        rows
    )


def _list(items: Iterable[str]) -> str:
    inner = "".join(f"<li>{escape(item)}</li>" for item in items)
    return f"<ul>{inner}</ul>" if inner else ""
