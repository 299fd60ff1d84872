"""Race Spillway against the stock autoscaler on the reference cluster, and list where it did worse.

    python -m benchmarks.reference --autoscaler PATH --seeds 1 2 3
    python -m benchmarks.reference --judge FOLDER

The control plane and the autoscaler are real; Compute Engine, the kubelets and the disk driver are stand-ins.
Exits with 1 on a finding or a failed run.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import msgspec

from benchmarks.reference import runner
from benchmarks.reference.day import generate
from benchmarks.reference.findings import WORSE
from benchmarks.reference.judge import judge
from benchmarks.reference.record import SPILLWAY, STOCK, Record
from benchmarks.reference.report import report
from sandbox import guard


def parse(arguments):
    parser = argparse.ArgumentParser(
        "python -m benchmarks.reference", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--autoscaler", type=Path, help="a cluster-autoscaler binary")
    what.add_argument("--judge", type=Path, metavar="FOLDER", help="judge the records of an earlier race")
    parser.add_argument("--seeds", type=int, nargs="+", help="all run at once (default: 1, or all in FOLDER)")
    parser.add_argument("--speed", type=float, default=5, help="what timers are divided by (default: 5)")
    parser.add_argument("--folder", type=Path, help="where logs and records go (default: a temporary one)")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(arguments)
    if options.judge:
        options.folder = options.judge
        options.seeds = options.seeds or sorted(int(path.name[5:]) for path in options.judge.glob("seed-*"))
        if not options.seeds:
            parser.error(f"{options.judge} holds no race")
        return options
    if not options.autoscaler.is_file():
        parser.error(f"{options.autoscaler} is not a file")
    if not 0 < options.speed <= 20:
        parser.error("--speed must be above 0 and at most 20")
    options.seeds = sorted(set(options.seeds or [1]))
    options.folder = (options.folder or Path(tempfile.mkdtemp(prefix="race-"))).resolve()
    if any(runner.record_path(options.folder, seed, STOCK).parent.exists() for seed in options.seeds):
        parser.error(f"{options.folder} already holds a race of one of these seeds")
    return options


def main(arguments=None):
    options = parse(arguments)
    if options.autoscaler:
        guard.install()
        days = [generate(seed, options.speed) for seed in options.seeds]
        print(
            f"The day takes {days[0].length / 60:.0f} minutes. Logs are in {options.folder}", file=sys.stderr
        )
        runner.race(days, options.autoscaler.resolve(), options.folder)
    judgements = []
    for seed in options.seeds:
        paths = [runner.record_path(options.folder, seed, side) for side in (SPILLWAY, STOCK)]
        if missing := [path for path in paths if not path.exists()]:
            print(f"Seed {seed} did not finish: there is no {missing[0]}", file=sys.stderr)
        else:
            judgements.append(judge(*map(Record.read, paths)))
    print(msgspec.json.encode(judgements).decode() if options.json else "\n\n".join(map(report, judgements)))
    standings = {finding.standing for each in judgements for finding in each.findings}
    return int(WORSE in standings or len(judgements) < len(options.seeds))


if __name__ == "__main__":
    sys.exit(main())
