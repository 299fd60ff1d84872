"""The benchmark's lower bound on waste."""

import pytest

from benchmarks.bound import unavoidable
from simulator import estate
from simulator.engine import Simulation
from simulator.production import Spillway
from simulator.trace import Row, Trace
from testkit.builders import requests


def jobs(*sizes, fixed=0):
    return Simulation(Trace(tuple(Row(0, 3600, size) for size in sizes)), estate.built_in(fixed))


def test_pods_that_each_need_a_node_waste_the_rest_of_it():
    simulation = jobs(*[requests(60, "8Gi")] * 3)
    bill = 3 * simulation.estate.elastic["n2-standard-64"].price
    assert unavoidable(simulation, 2) == pytest.approx(bill - simulation.floor)


def test_a_fixed_node_holds_only_whole_pods_and_only_once():
    simulation = jobs(*[requests(7, "1Gi")] * 3, fixed=1)
    bill = 2 * simulation.estate.elastic["e2-highcpu-8"].price
    assert unavoidable(simulation, 2) == pytest.approx(bill - simulation.floor)


def test_no_run_wastes_less():
    simulation = jobs(*[requests(1 + n % 7, f"{1 + n * n % 23}Gi", gpu=n % 5 == 0) for n in range(30)])
    assert 0 < unavoidable(simulation, 1) < simulation.run(Spillway(simulation.estate.config)).waste
