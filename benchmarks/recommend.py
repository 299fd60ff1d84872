"""What recommended pools do for waste, on a half of each trace that the recommendation never saw.

    python -m benchmarks.recommend FOLDER [--trace surf] [--keep DIR]

`spillway recommend` gets the first half, today's pools and its defaults. Every policy then runs the second
half on the configuration that it wrote. The traces and today's pools are those of benchmarks/traces.py.
Waste is the bill above the lower bound of TODAY'S pools, so that a dollar less waste is a dollar less bill.
The last column counts it above the bound of the pools that the row ran on.
"""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import click
import yaml

from benchmarks import traces
from simulator import estate
from simulator.comparison import POLICIES, run_policy
from simulator.engine import Outcome, Simulation
from spillway import config_file
from spillway.recommend import config_text, search, text
from spillway.recommend.trials import OnTrace

TUNED, TARGET = "upstream-tuned", 0.5
PEERS = [
    name for name in (*POLICIES, traces.KARPENTER_DEFAULT) if name not in ("spillway", "best-single-pool")
]


def recommended(folder: Path, name: str, seed: int) -> str:
    source, began = traces.SOURCES[name], time.process_time()
    simulation = Simulation(traces.load(folder, name, "first", seed), traces.pools(name))
    found = search.recommend(OnTrace(simulation), name)
    text.show(found.recommendation)
    click.echo(f"That took {time.process_time() - began:.0f} s of CPU.")
    today = {"project": "simulated", "pools": estate.common_pools(source.types, fixed=source.fixed)}
    return config_text.extended(yaml.safe_dump(today).encode(), found.added)


def row(policy: str, pools: str, got: Outcome, floor: float) -> None:
    click.echo(
        f"  {policy:<19}{pools:<12}{got.cost:10.2f}{got.cost - floor:9.2f}{got.moves:7}{got.downtime:8.0f}"
        f"{got.wait_mean:8.1f}{got.unrun:7}{got.waste:11.2f}"
    )


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--trace", "names", type=click.Choice(list(traces.SOURCES)), multiple=True)
@click.option("--policy", "policies", type=click.Choice(["spillway", *PEERS]), multiple=True)
@click.option("--seed", default=0, help="Invent other Deployments for the demand curves.")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the configurations here, and reuse any.",
)
@click.option("--quick", is_flag=True, help="Tune peers one flag at a time, unless the grid is cached.")
@click.option("--stale", is_flag=True, help="Take cached peers even if the model's source has changed.")
def main(
    folder: Path,
    names: Sequence[str],
    policies: Sequence[str],
    seed: int,
    keep: Path | None,
    quick: bool,
    stale: bool,
) -> None:
    for name in names or traces.SOURCES:
        with tempfile.TemporaryDirectory() as scratch:
            if not (path := (keep or Path(scratch)) / f"{name}-{seed}.yaml").exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(recommended(folder, name, seed))
            config = config_file.load(path)
        today, fixed = (
            Simulation(traces.load(folder, name, "second", seed), traces.pools(name)),
            traces.SOURCES[name].fixed,
        )
        after = Simulation(today.trace, estate.from_config(config, {"base": fixed} if fixed else {}))
        added = sorted(after.estate.elastic.keys() - today.estate.elastic.keys())
        click.echo(
            f"\n{name}, second half, simulated. Added: {', '.join(added) or 'nothing'}. "
            f"Lower bound ${today.floor:,.2f} on today's pools, ${after.floor:,.2f} with those."
        )
        click.echo(
            f"  {'policy':<19}{'pools':<12}      bill    waste  moves  down s  wait s  unrun  own waste"
        )
        tuned = traces.baseline(TUNED, today, not quick, stale)
        row(TUNED, "today's", tuned, today.floor)
        for policy in policies or (*PEERS, "spillway"):
            ours = policy == "spillway"
            got = (
                run_policy(policy, after, False) if ours else traces.baseline(policy, after, not quick, stale)
            )
            row(policy, "recommended", got, today.floor)
            if ours:
                ratio = (got.cost - today.floor) / tuned.waste
                verdict = "met" if ratio <= TARGET else "MISSED"
                click.echo(f"    waste / {TUNED} on today's pools: {ratio:.2f}  at most {TARGET}  {verdict}")


if __name__ == "__main__":
    main()
