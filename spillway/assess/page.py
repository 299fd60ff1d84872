"""An assessment as one HTML page that needs no script and no network."""

from collections.abc import Iterable
from html import escape

from simulator.report import STYLE
from spillway.assess import wording
from spillway.assess.result import Assessment
from spillway.assess.wording import Table, monthly
from spillway.terminal import dollars, harmless

OPEN_ROWS = 10
"""The rest of a table is folded away."""

_STYLE = """
h1 { font-size: 1.8rem; line-height: 1.2 }
table { min-width: 640px }
td { white-space: normal; vertical-align: top; overflow-wrap: break-word }
td.number { white-space: nowrap }
.bar { display: flex; height: 1.4rem; margin: .15rem 0 .9rem }
.bar span, .swatch { background: #1f77d0; print-color-adjust: exact }
.bar .fixed, .swatch.fixed { background: #8c959f }
.swatch { display: inline-block; width: .8em; height: .8em; margin-right: .3em }
.label { display: flex; justify-content: space-between; gap: 1rem; font-variant-numeric: tabular-nums }
.label small { color: var(--soft); font-size: inherit }
.warning { border-left: 3px solid #d55e00; padding-left: .75rem; color: var(--ink) }
summary { cursor: pointer; color: var(--soft); padding: .35rem .6rem }
"""


def page(found: Assessment) -> str:
    changes = wording.nodes(found, "goes"), wording.nodes(found, "new"), wording.workloads(found)
    when = found.at[:16].replace("T", " ")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{_text(f"Spillway assessment of {found.source}")}</title>
<style>{STYLE}{_STYLE}</style>
<h1>{_text(wording.headline(found))}</h1>
<p>An estimate for the nodes of <b>{_text(found.source)}</b> as they were at {when} UTC, if demand stayed
the same. Spillway packs the same work onto fewer or cheaper VMs. Nothing in the cluster was changed.</p>
{_bars(found)}
{"".join(f'<p class="warning">{_text(each)}</p>' for each in found.warnings)}
{_section(wording.pools(found), found.elastic_basis)}
{_section(wording.blockers(found), "Each figure is a share of what all the remedies together would save.")}
{"".join(map(_section, changes))}
<h2>What was assumed</h2>
<ul>{"".join(f"<li>{_text(each)}</li>" for each in wording.assumptions(found))}</ul>
</html>
"""


def _text(text: str) -> str:
    return escape(harmless(text))


def _bars(found: Assessment) -> str:
    cost = found.cost_per_hour
    most, bars = max(cost.now, cost.achievable) or 1, []
    bills = cost.now, cost.achievable, cost.with_remedies
    for (name, *_), bill in zip(wording.bills(found).rows, bills, strict=False):
        bars.append(
            f'<div class="label"><b>{name}</b>'
            f"<span><small>{dollars(bill)} an hour ·</small> <b>{monthly(bill)} a month</b></span></div>"
            f'<div class="bar"><span class="fixed" style="width:{cost.fixed / most:.2%}"></span>'
            f'<span style="width:{(bill - cost.fixed) / most:.2%}"></span></div>'
        )
    key = (
        '<p><i class="swatch fixed"></i>Nodes that always stay &emsp;<i class="swatch"></i>Elastic nodes</p>'
    )
    return f"<figure>{''.join(bars)}{key * bool(cost.fixed)}</figure>"


def _section(table: Table, note: str = "") -> str:
    if not table.rows:
        return ""
    kept = [n for n in range(len(table.columns)) if any(row[n] for row in table.rows)]
    classes = [' class="number"' * title.startswith(">") for title in table.columns]

    def grid(rows: Iterable[Iterable[str]]) -> str:
        lines = [("th", [title.lstrip(">") for title in table.columns]), *(("td", [*row]) for row in rows)]
        cells = ("".join(f"<{tag}{classes[n]}>{_text(row[n])}</{tag}>" for n in kept) for tag, row in lines)
        return f'<div class="wide"><table>{"".join(f"<tr>{each}</tr>" for each in cells)}</table></div>'

    rest = table.rows[OPEN_ROWS:]
    folded = f"<details><summary>{len(rest):,} more</summary>{grid(rest)}</details>" if rest else ""
    preface = f"<p>{_text(note)}</p>" * bool(note)
    return f"<h2>{_text(table.title)}</h2>{preface}{grid(table.rows[:OPEN_ROWS])}{folded}\n"
