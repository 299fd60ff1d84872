"""When demand stands still the cluster comes to rest, even under a scheduler that Spillway mispredicts."""

import random

import pytest

from fleet.core.quantity import HOUR
from simulator import scheduler
from simulator.production import Spillway
from testkit.builders import L, M, S, machine
from tests.simulator.scenarios import row, simulation

POOLS = {"s": S, "m": M, "l": L, "fat": machine(4, 32, 0.18)}
END = 12 * HOUR


def run(seed, headroom=False):
    """Eight Deployments lose about half their pods after ten minutes. Returns the run and its notices."""
    rng, notices, settings = random.Random(seed), set(), {}
    apps = [(rng.choice([0.25, 0.5, 1, 1.5, 2, 3]), rng.choice([1, 2, 4, 6])) for _ in range(8)]
    rows = [
        row(0, rng.choice([600, END]), cores, f"app-{number}", f"{cores * ratio}Gi")
        for number, (cores, ratio) in enumerate(apps)
        for _ in range(rng.randint(4, 16))
    ]
    if headroom:
        size = {"cpu": rng.choice([1, 2, 3]), "memory": rng.choice(["1Gi", "8Gi"])}
        settings["headroom"] = [{"name": "spare", **size, "pods": rng.randint(1, 4)}]
    trial = simulation(rows, POOLS, fixed=seed % 3, **settings)
    return trial.run(Spillway(trial.estate.config, lambda _, plan: notices.update(plan.notices))), notices


def bought_late(outcome):
    return [lease for lease in outcome.leases if 8 * HOUR < lease.start < END]


@pytest.mark.parametrize("seed", [*range(10), 49])
def test_nothing_is_bought_once_it_has_settled(seed):
    assert not bought_late(run(seed)[0])


@pytest.mark.parametrize(("seed", "headroom"), [(27, False), (98, False), (116, False), (24, True)])
def test_nothing_is_bought_once_it_has_settled_under_a_packing_scheduler(seed, headroom, monkeypatch):
    monkeypatch.setattr(Spillway, "scorer", staticmethod(scheduler.packing))
    assert not bought_late(run(seed, headroom)[0])


def test_few_swaps_are_called_off():
    assert sum(bool(run(seed)[1]) for seed in range(10, 40)) <= 2
