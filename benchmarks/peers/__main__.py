"""Race Spillway against the stock autoscaler, the tuned one and Karpenter."""

import argparse
import sys

from benchmarks.peers import report, simulated, workload
from benchmarks.peers.policies import NAMES


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--simulated", action="store_true", required=True)
    parser.add_argument("--policies", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--series", action="store_true")
    options = parser.parse_args(arguments)
    days = map(workload.generate, options.seeds)
    found = [simulated.run(policy, day, options.runs) for day in days for policy in options.policies]
    print("\n\n".join([*map(report.series, found if options.series else ()), report.report(found)]))


if __name__ == "__main__":
    sys.exit(main())
