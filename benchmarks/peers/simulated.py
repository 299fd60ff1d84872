"""The same race in the simulator."""

import dataclasses

from benchmarks.peers import results, workload
from benchmarks.peers.policies import PEERS
from simulator.engine import Simulation
from simulator.production import Spillway


def run(policy, day, runs=1):
    """The mean of several runs, which break ties differently, with the first one's time series."""
    trace, pools = workload.trace(day), workload.pools()
    each = [
        results.of_outcome(
            policy, day, Simulation(trace, pools, chance).run(PEERS.get(policy) or Spillway(pools.config))
        )
        for chance in range(runs)
    ]
    return dataclasses.replace(each[0], figures=results.summed([one.figures for one in each], 1 / runs))
