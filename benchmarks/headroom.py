"""Pod wait against cost with headroom, simulated on two public demand curves.

    python -m benchmarks.headroom FOLDER [--half first] [--plot headroom.svg]

It measures the settings of docs/examples/online-growth.yaml. The traces, pools and baseline are
those of benchmarks/traces.py: the Deployments are invented. Tune on the first half; report the second.
"""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click
import yaml

from benchmarks import traces
from fleet.core.resources import Resources
from simulator import baselines
from simulator.engine import Outcome, Simulation
from simulator.production import Spillway

EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "online-growth.yaml"
CURVES = ("taxi", "elb")
SHARES = (10, 40, 60)
PLACEHOLDERS = (1, 2, 4, 8)
WIDTH, HEIGHT = 440, 330
OURS, THEIRS = "#1765cc", "#b3560b"


class Point(NamedTuple):
    label: str
    outcome: Outcome


class Panel(NamedTuple):
    title: str
    ours: list[Point]
    """The documented setting comes first."""
    theirs: list[Point]
    """`upstream-tuned` comes first."""


def setting(pods: str | None = None) -> list[str]:
    """The example as overrides, with another amount of headroom if `pods` is given."""
    example = yaml.safe_load(EXAMPLE.read_text())
    entries = [entry | {"pods": pods or entry["pods"]} for entry in example["headroom"]]
    pool = example["pools"][-1]
    keys = {f"pools.{key}": pool[key] for key in pool.keys() - {"name", "kind", "max", "migs"}}
    keys |= {"headroom": entries, "features": example.get("features", {})}
    return [f"{key}={json.dumps(value)}" for key, value in keys.items()]


def with_placeholders(simulation: Simulation, count: int) -> Outcome:
    """Upstream with that many placeholders of the example's size, tuned afresh for them."""
    entry = simulation.estate.config.headroom[0]
    size = Resources(entry.cpu, entry.memory, 0, 1)
    choices = [
        dataclasses.replace(each, placeholders=count, placeholder=size) for each in baselines.expanders()
    ]
    return baselines.tune(simulation, choices, whole_grid=False)[1]


def measure(folder: Path, name: str, half: str, seed: int, overrides: Sequence[str], sweep: bool) -> Panel:
    trace = traces.load(folder, name, half, seed)

    def simulation(pods: str | None = None) -> Simulation:
        return Simulation(trace, traces.pools(name, [*setting(pods), *overrides]))

    def spillway(pods: str | None = None) -> Point:
        run = simulation(pods)
        text = run.estate.config.headroom[0].pods.text
        return shown(f"spillway, headroom {text}", text.split()[0], run.run(Spillway(run.estate.config)))

    def shown(policy: str, label: str, got: Outcome) -> Point:
        click.echo(f"  {policy:<36}{got.cost:9.2f}{got.wait_mean:8.1f}{got.wait_p99:7.0f}{got.moves:9}")
        return Point(label, got)

    title = f"{name}, {half} half, {(trace.end - trace.start) / 3600:.0f} h, simulated"
    click.echo(f"\n{title}; invented Deployments, seed {seed}")
    click.echo(f"  {'policy':<36}   cost $  wait s  p99 s  evicted")
    documented = simulation()
    theirs = [shown("upstream-tuned", "0", traces.baseline("upstream-tuned", documented))]
    ours = [spillway()]
    if sweep:
        ours += [spillway(pods) for pods in ("0", *(f"{share}% of growth" for share in SHARES))]
        theirs += [
            shown(f"upstream, {count} placeholder(s)", str(count), with_placeholders(documented, count))
            for count in PLACEHOLDERS
        ]
    mine, tuned = ours[0].outcome, theirs[0].outcome
    for what, ratio, most in (
        ("mean wait", mine.wait_mean / tuned.wait_mean, 0.5),
        ("bill", mine.cost / tuned.cost, 1),
    ):
        verdict = "met" if ratio <= most else "MISSED"
        click.echo(f"    {what + ' / upstream-tuned':<28}{ratio:6.3f}  at most {most:.2f}  {verdict}")
    return Panel(title, ours, theirs)


def _ticks(low: float, high: float) -> list[float]:
    power = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 6)
    return [step * n for n in range(math.floor(low / step), math.floor(high / step) + 2)]


def _draw(panel: Panel) -> str:
    outcomes = [point.outcome for point in (*panel.ours, *panel.theirs)]
    costs = _ticks(min(each.cost for each in outcomes) * 0.98, max(each.cost for each in outcomes))
    waits = _ticks(0, max(each.wait_mean for each in outcomes))

    def x(cost: float) -> int:
        return round(55 + (cost - costs[0]) / (costs[-1] - costs[0]) * (WIDTH - 80))

    def y(wait: float) -> int:
        return round(HEIGHT - 45 - wait / waits[-1] * (HEIGHT - 80))

    tuned, left, bottom = panel.theirs[0].outcome, x(costs[0]), y(0)
    parts = [
        f'<text x="{left}" y="20" font-weight="bold">{panel.title}</text>',
        f'<path d="M{left} {bottom}V{y(tuned.wait_mean / 2)}H{x(tuned.cost)}V{bottom}" fill="#dff2e1"/>',
        f'<text x="{WIDTH // 2}" y="{HEIGHT - 10}" text-anchor="middle">elastic bill</text>',
        f'<text transform="translate(14 {HEIGHT // 2}) rotate(-90)" text-anchor="middle">mean wait</text>',
        *(f'<text x="{x(cost)}" y="{bottom + 17}" text-anchor="middle">${cost:g}</text>' for cost in costs),
        *(f'<text x="{left - 6}" y="{y(wait) + 4}" text-anchor="end">{wait:g} s</text>' for wait in waits),
        *(f'<path d="M{left} {y(wait)}H{x(costs[-1])}" stroke="#0002"/>' for wait in waits),
    ]
    for points, colour, side in ((panel.theirs, THEIRS, "start"), (panel.ours, OURS, "end")):
        places = [(x(each.cost), y(each.wait_mean), label) for label, each in points]
        line = " ".join(f"{across},{up}" for across, up, _ in sorted(places, key=lambda place: place[1]))
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        for index, (across, up, label) in enumerate(places):
            beside = (
                f'x="{across + 9}" y="{up - 4}"' if side == "start" else f'x="{across - 8}" y="{up + 12}"'
            )
            parts.append(f'<circle cx="{across}" cy="{up}" r="{3 if index else 6}" fill="{colour}"/>')
            if not any(abs(across - a) < 30 and abs(up - b) < 12 for a, b, _ in places[:index]):
                parts.append(f'<text {beside} fill="{colour}" text-anchor="{side}">{label}</text>')
    return "\n".join(parts)


def plot(panels: Sequence[Panel]) -> str:
    legend = (
        (OURS, "Spillway, class online, by share of growth. Large dot: the documented setting."),
        (THEIRS, "Upstream, by number of fixed placeholder pods. Large dot: upstream-tuned."),
        ("#2c7a36", "Shaded: at most half of upstream-tuned's wait, at no higher bill."),
    )
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH * len(panels)} {HEIGHT + 66}"'
        ' font-family="sans-serif" font-size="12"><title>Mean pod wait against cost, simulated</title>',
        '<rect width="100%" height="100%" fill="white"/>',
        *(f'<g transform="translate({WIDTH * n})">\n{_draw(each)}\n</g>' for n, each in enumerate(panels)),
        *(
            f'<text x="20" y="{HEIGHT + 16 + 18 * n}" fill="{colour}">{words}</text>'
            for n, (colour, words) in enumerate(legend)
        ),
    ]
    return "\n".join([*lines, "</svg>\n"])


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--half", type=click.Choice(["first", "second"]), default="second", show_default=True)
@click.option("--trace", "names", type=click.Choice(CURVES), multiple=True, help="Only these curves.")
@click.option("--seed", default=0, help="Invent other Deployments.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=YAML", help="Such as pools.idle_time=30s.")
@click.option("--plot", "svg", type=click.Path(path_type=Path), help="Run other amounts too, and draw them.")
def main(
    folder: Path, half: str, names: Sequence[str], seed: int, overrides: Sequence[str], svg: Path | None
) -> None:
    panels = [measure(folder, name, half, seed, overrides, bool(svg)) for name in names or CURVES]
    if svg:
        svg.write_text(plot(panels))


if __name__ == "__main__":
    main()
