"""Spillway's waste and moves against the baselines', on small invented traces.

The limits leave a margin over today's ratios, since one decision that falls the other way moves a short
trace by a few percent. Tighten them when the policy improves. benchmarks/traces.py is the real measure.
"""

from fleet.core.quantity import HOUR
from simulator import invented
from simulator.comparison import run_policy
from simulator.engine import Simulation
from testkit.builders import L, M, S
from tests.simulator.scenarios import estate

CURVE = [(0.0, 0.4), (2 * HOUR, 1.5), (4 * HOUR, 0.3), (5 * HOUR, 1.0), (6 * HOUR, 0.4)]
SEEDS = (1, 2, 3)
MOST = {
    ("waste", "upstream-default"): 0.55,
    ("waste", "upstream-tuned"): 1.2,
    ("moves", "upstream-default"): 0.6,
    ("moves", "upstream-tuned"): 0.13,
}


def test_waste_and_moves_are_no_worse_against_the_baselines():
    pools = estate({"s": S, "m": M, "l": L}, fixed=2)
    trials = [Simulation(invented.deployments(CURVE, seed, count=6, cores=50), pools) for seed in SEEDS]
    outcomes = {
        policy: [run_policy(policy, trial, whole_grid=False) for trial in trials]
        for policy in ("spillway", "upstream-default", "upstream-tuned")
    }

    def total(figure, policy):
        return sum(getattr(outcome, figure) for outcome in outcomes[policy])

    ratios = {(figure, name): total(figure, "spillway") / total(figure, name) for figure, name in MOST}
    assert total("unrun", "spillway") == total("downtime", "spillway") == 0
    assert {key: ratio for key, ratio in ratios.items() if ratio > MOST[key]} == {}
