"""Results as text."""

import math

from benchmarks.peers.policies import KARPENTER, KARPENTER_BEST, NAMES, TUNED
from benchmarks.peers.results import summed
from benchmarks.peers.workload import LENGTH
from benchmarks.reference.record import SPILLWAY

COLUMNS = {
    "bill": ("bill $", ".3f"),
    "waste": ("waste $", ".3f"),
    "wait": ("wait s", ".1f"),
    "moves": ("moves", ".0f"),
    "surges": ("surges", ".0f"),
    "downtime": ("down s", ".0f"),
    "bought": ("VMs", ".0f"),
    "settled": ("end $/h", ".3f"),
    "settled_bound": ("bound", ".3f"),
}
_OF_KARPENTER = {"waste": 0.5, "settled": 1.0, "wait": 1.0, "moves": 0.25}
TARGETS = {KARPENTER: _OF_KARPENTER, KARPENTER_BEST: _OF_KARPENTER, TUNED: {"waste": 0.5}}
"""The most that Spillway's figure may be of a peer's."""


def report(results):
    sides = {name: {r.seed: r for r in results if r.policy == name} for name in NAMES}
    sides = {name: by_seed for name, by_seed in sides.items() if by_seed}
    parts = []
    for seed in sorted({result.seed for result in results}):
        rows = [by_seed[seed] for by_seed in sides.values() if seed in by_seed]
        parts.append([_heading(f"Seed {seed}"), *(row(r.policy, r.figures) + _load(r.load) for r in rows)])
    for seeds in sorted({tuple(sorted(by_seed)) for by_seed in sides.values() if len(by_seed) > 1}):
        having = [name for name, by_seed in sides.items() if by_seed.keys() >= set(seeds)]
        parts.append([_heading(_title(seeds)), *(row(name, _sum(sides[name], seeds)) for name in having)])
    ours = sides.pop(SPILLWAY, {})
    shared = {name: sorted(ours.keys() & by_seed.keys()) for name, by_seed in sides.items()}
    parts.append(
        [
            f"spillway / {name}, {_title(seeds).lower()}: "
            + _ratios(_sum(ours, seeds), _sum(sides[name], seeds), TARGETS.get(name, {}))
            for name, seeds in shared.items()
            if seeds
        ]
    )
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def errors(live, modelled):
    """How far the simulator is from each policy's live runs, in all and on its worst seed."""
    parts = []
    for name in NAMES:
        pairs = [(a.figures, b.figures) for a, b in zip(live, modelled, strict=True) if a.policy == name]
        if pairs:
            real, model = map(summed, zip(*pairs, strict=True))
            worst = (max((_error(*pair, figure) for pair in pairs), key=abs) for figure in COLUMNS)
            lines = [_heading(name), row("live", real), row("simulated", model)]
            lines.append(f"{'off by':18}" + "".join(f"{_error(real, model, f):+9.0%}" for f in COLUMNS))
            lines.append(f"{'on the worst seed':18}" + "".join(f"{each:+9.0%}" for each in worst))
            parts.append("\n".join(lines))
    return "\n\n".join(parts)


def _error(real, model, figure):
    seen, made = getattr(real, figure), getattr(model, figure)
    return made / seen - 1 if seen else math.inf if made else 0.0


def series(result):
    lines = [f"{result.policy}, seed {result.seed}: seconds, $ an hour, its lower bound, nodes"]
    for each in result.series:
        nodes = ", ".join(f"{count} {name}" for name, count in sorted(each.nodes.items()))
        lines.append(f"{each.at:6.0f}{each.rate:7.2f}{each.bound:7.2f}  {nodes}")
    return "\n".join(lines)


def row(label, figures):
    return f"{label:18}" + "".join(
        f"{getattr(figures, name):9{style}}" for name, (_, style) in COLUMNS.items()
    )


def _heading(title):
    return f"{title:18}" + "".join(f"{label:>9}" for label, _ in COLUMNS.values())


def _title(seeds):
    if len(seeds) > 3 and seeds[-1] - seeds[0] == len(seeds) - 1:
        return f"Seeds {seeds[0]} to {seeds[-1]}"
    return f"Seed{'s' * (len(seeds) > 1)} {' '.join(map(str, seeds))}"


def _sum(by_seed, seeds):
    return summed([by_seed[seed].figures for seed in seeds])


def _load(load):
    return f"  {sum(load.cpu.values()) / LENGTH:.2f} cores, stalled {load.stall:.1f} s" if load else ""


def _ratios(ours, theirs, targets):
    def ratio(name):
        mine, peers = getattr(ours, name), getattr(theirs, name)
        text = f"{name} {mine / peers:.2f}" if peers else f"{name} -"
        if name not in targets:
            return text
        return f"{text} ({'met' if mine <= targets[name] * peers else 'MISSED'}: {targets[name]:g})"

    return ", ".join(map(ratio, _OF_KARPENTER))
