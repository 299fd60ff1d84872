"""Every way in which Spillway did worse than stock on one day, from the two sides' records."""

from dataclasses import dataclass

from benchmarks.reference import availability, idle_nodes, lost_work, waits
from benchmarks.reference.figures import Figures, figures
from benchmarks.reference.findings import Finding
from benchmarks.reference.record import SPILLWAY, STOCK, Load
from benchmarks.reference.stock_rule import LAG, StockRule

MOST_SATURATED = 0.25


@dataclass(frozen=True)
class Judgement:
    seed: int
    began: float
    length: float
    figures: dict[str, Figures]
    findings: list[Finding]
    load: dict[str, Load]
    starved: bool
    """The machine did not keep up, so waits and timers may be off."""


def judge(ours, theirs):
    day, rule = ours.day, StockRule(ours)
    totals = {SPILLWAY: figures(ours, rule, theirs), STOCK: figures(theirs, StockRule(theirs), ours)}
    findings = [
        *availability.outages(ours, theirs, rule),
        *availability.slow_recoveries(ours, theirs),
        *lost_work.cut_short(ours, rule),
        *waits.late_pods(ours, theirs),
        *idle_nodes.kept_nodes(ours, rule),
        *idle_nodes.unused_vms(ours, theirs),
    ]
    mine, stocks = totals[SPILLWAY].bill, totals[STOCK].bill
    if mine > stocks:
        findings.append(Finding(day.length, "higher-bill", "", f"${mine:.3f} against ${stocks:.3f}"))
    load = {SPILLWAY: ours.load, STOCK: theirs.load}
    starved = any(each.stall > LAG or each.saturated > MOST_SATURATED for each in load.values())
    return Judgement(day.seed, ours.began, day.length, totals, sorted(findings), load, starved)
