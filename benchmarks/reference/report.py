"""A judgement as text."""

from datetime import UTC, datetime

from benchmarks.reference.findings import AS_STOCK, BY_RULE, WORSE

ROWS = {
    "bill": ("Bill, $", ".3f"),
    "waste": ("Waste, $", ".3f"),
    "mean_wait": ("Mean wait, s", ".1f"),
    "p95_wait": ("95th percentile wait, s", ".1f"),
    "late": ("Pods later than the other's", "d"),
    "evictions": ("Evictions", "d"),
    "surges": ("Surges", "d"),
    "move_downtime": ("Downtime from moves, s", ".0f"),
    "preemption_downtime": ("Downtime from preemptions, s", ".0f"),
    "longest_recovery": ("Longest recovery from one, s", ".0f"),
    "cut_short": ("Jobs and stops cut short", "d"),
    "bought": ("VMs bought", "d"),
    "unused": ("  never used", "d"),
    "most_nodes": ("Nodes at the peak", "d"),
    "last_nodes": ("  at the end", "d"),
    "drains": ("Nodes drained of pods", "d"),
    "drains_by_rule": ("  within stock's rule", "d"),
}
HEADINGS = {
    WORSE: "Worse than stock",
    AS_STOCK: "As stock's own rule has it",
    BY_RULE: "Kept under a named rule",
}


def report(judgement):
    def row(label, cells):
        return f"{label:32}" + "".join(f"{cell:>10}" for cell in cells)

    loads = judgement.load.values()
    lines = [row(f"Seed {judgement.seed}", judgement.figures)]
    for name, (label, style) in ROWS.items():
        lines.append(row(label, (format(getattr(side, name), style) for side in judgement.figures.values())))
    lines.append(row("CPU, cores", (f"{sum(load.cpu.values()) / judgement.length:.2f}" for load in loads)))
    if judgement.starved:
        stall, saturated = max(load.stall for load in loads), max(load.saturated for load in loads)
        lines.append(
            f"CPU STARVATION: none idle for {saturated:.0%} of the day, and stalls of up to {stall:.1f} s."
        )
    for standing, heading in HEADINGS.items():
        findings = [each for each in judgement.findings if each.standing == standing]
        lines.append(f"\n{heading}: {len(findings) or 'nothing'}")
        for each in findings:
            clock = datetime.fromtimestamp(judgement.began + each.at, UTC)
            lines.append(
                f"  {each.at:4.0f} s ({clock:%H:%M:%S} UTC) {each.kind} {each.subject}: {each.detail}"
            )
    return "\n".join(lines)
