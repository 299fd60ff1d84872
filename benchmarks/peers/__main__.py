"""Race Spillway against the stock autoscaler, the tuned one and Karpenter, on the same machines and prices.

    python -m benchmarks.peers --autoscaler PATH --karpenter PATH --crds FOLDER... --seeds 1 2 --folder OUT
    python -m benchmarks.peers --folder OUT     (report on the records that are there)
    python -m benchmarks.peers --simulated --seeds 1 2

A live race takes 40 minutes. The control plane and the autoscalers are real; Compute Engine and the kubelets
are stand-ins. docs/peers.md has the method. Exits with 1 if a side fails.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.peers import live, report, results, simulated, workload
from benchmarks.peers.policies import KARPENTER, KARPENTER_BEST, NAMES
from benchmarks.reference.record import Record
from benchmarks.reference.runner import record_path
from sandbox import guard


def parse(arguments):
    parser = argparse.ArgumentParser(
        "python -m benchmarks.peers", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--autoscaler", type=_file, metavar="PATH", help="a cluster-autoscaler binary")
    add("--karpenter", type=_file, metavar="PATH", help="a binary of Karpenter's kwok provider")
    add("--crds", type=_folder, nargs="+", metavar="FOLDER", help="Karpenter's CRDs and the provider's")
    add("--policies", nargs="+", choices=NAMES, help="default: all that the binaries given can run")
    add("--seeds", type=int, nargs="+", help="all run at once (default: 1, or all in the folder)")
    add("--folder", type=Path, help="where logs and records go (default: a temporary one)")
    add("--simulated", action="store_true", help="race in the simulator; with --folder, give its errors")
    add("--runs", type=int, default=1, help="simulated runs to take the mean of (default: 1)")
    add("--series", action="store_true", help="also print each side's nodes over time")
    options = parser.parse_args(arguments)
    options.live = bool(options.autoscaler or options.karpenter)
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if options.live:
        _plan_race(options, parser.error)
    elif not (options.folder or options.simulated):
        parser.error("give a binary to race, a --folder to report on, or --simulated")
    elif options.folder and not _records(options.folder, options.policies, options.seeds):
        parser.error(f"{options.folder} holds no such record")
    return options


def _file(text):
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).resolve()


def _folder(text):
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text).resolve()


def _plan_race(options, refuse):
    if options.simulated:
        refuse("--simulated takes no binary")
    if options.karpenter and not options.crds:
        refuse("--karpenter needs --crds")
    needs = {name: "karpenter" if name in (KARPENTER, KARPENTER_BEST) else "autoscaler" for name in NAMES}
    possible = [name for name in NAMES if getattr(options, needs[name])]
    for name in set(options.policies or ()).difference(possible):
        refuse(f"{name} needs --{needs[name]}")
    options.sides = _sides(options.policies or possible, options.seeds)
    options.folder = (options.folder or Path(tempfile.mkdtemp(prefix="peers-"))).resolve()
    for policy, day in options.sides:
        if (taken := record_path(options.folder, day.seed, policy).parent).exists():
            refuse(f"{taken} is there already")


def _sides(policies, seeds):
    days = map(workload.generate, sorted(set(seeds or [1])))
    return [(policy, day) for day in days for policy in dict.fromkeys(policies)]


def _records(folder, policies=None, seeds=None):
    patterns = [
        record_path(Path(), seed, name) for seed in set(seeds or "*") for name in set(policies or NAMES)
    ]
    return sorted(path for pattern in patterns for path in folder.glob(str(pattern)))


def main(arguments=None):
    options, failed = parse(arguments), []
    if options.live:
        guard.install()
        print(f"The race takes 40 minutes. Logs are in {options.folder}", file=sys.stderr)
        programs = live.Programs(options.autoscaler, options.karpenter, tuple(options.crds or ()))
        live.race(options.sides, programs, options.folder)
        paths = (record_path(options.folder, day.seed, policy) for policy, day in options.sides)
        failed = [path for path in paths if not path.exists()]
        options.policies = options.seeds = None
    if options.folder:
        records = [Record.read(path) for path in _records(options.folder, options.policies, options.seeds)]
        found, sides = list(map(results.of_record, records)), [(each.side, each.day) for each in records]
    else:
        found, sides = [], _sides(options.policies or NAMES, options.seeds)
    modelled = [simulated.run(*side, options.runs) for side in sides if options.simulated]
    parts = [report.series(each) for each in (*found, *modelled) if options.series]
    parts.append(report.errors(found, modelled) if found and modelled else report.report(found or modelled))
    print("\n\n".join(parts))
    for path in failed:
        print(f"A side did not finish: there is no {path}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
