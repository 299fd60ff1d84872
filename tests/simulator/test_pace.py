"""Time is spent on events, and planning at intervals stays near planning on every change."""

import random

import pytest

from fleet.core.quantity import HOUR
from simulator import trace as traces
from simulator.pace import Pace, pace_for
from simulator.production import Spillway
from simulator.trace import Trace
from testkit.builders import S, machine
from tests.simulator.scenarios import row, simulation

DAY = 24 * HOUR


def run(trial, pace):
    passes = []
    return trial.run(Spillway(trial.estate.config, lambda *_: passes.append(1), pace)), len(passes)


@pytest.mark.parametrize("owner", ["", "web"])
def test_idle_days_take_few_passes_and_change_no_bill(owner):
    year = simulation([row(0, 399 * DAY, 1, owner)])
    assert run(year, pace_for(year.trace))[1] < 100
    days = simulation([row(0, 2 * DAY, 3, owner), row(DAY, DAY + HOUR, 3, owner)])
    assert run(days, Pace(rests=True))[0].leases == run(days, Pace())[0].leases


def test_a_schedule_opens_on_time_in_an_idle_cluster():
    window = {"cron": "0 20 * * *", "duration": "1h", "min": 2, "lead": "0s"}
    trial = simulation([row(0, DAY, 1)], pool={"schedules": [window]})
    assert run(trial, Pace(rests=True))[0].leases[0].start == pytest.approx(20 * HOUR, abs=5)


@pytest.mark.parametrize("interval", [60, 600])
def test_nodes_are_still_emptied_and_released_at_intervals(interval):
    rows = [row(0, HOUR, 2.5)] * 4 + [row(0, 8 * HOUR, 0.8, f"app-{number}") for number in range(4)]
    (exact, _), (sparse, passes) = (run(simulation(rows), Pace(each)) for each in (0, interval))
    assert passes <= 8.5 * HOUR / interval
    assert (sparse.moves, sparse.unrun) == (exact.moves, 0)
    assert sparse.moves
    assert exact.cost * 0.98 <= sparse.cost <= exact.cost * 1.3


def test_a_node_that_only_waits_for_a_pass_is_billed_for_little_of_that():
    trial = simulation([row(hour * HOUR + 7 * hour, hour * HOUR + 900 + 61 * hour, 3) for hour in range(10)])
    exact, sparse = (run(trial, Pace(each))[0] for each in (0, 600))
    assert exact.excused_cost == 0
    assert 0.95 * exact.cost < sparse.cost
    assert sparse.cost - exact.cost < sparse.excused_cost


def test_the_interval_grows_with_the_trace():
    def interval(pods):
        starts = (n * 7 * DAY / pods for n in range(pods))
        return pace_for(Trace(tuple(row(start, start + 8 * HOUR, 1, "web") for start in starts))).interval

    assert 0 == interval(500) < interval(5000) < interval(50_000) == 600


def test_the_quick_lower_bound_is_a_bound_and_a_close_one(monkeypatch):
    rng = random.Random(1)
    starts = [rng.uniform(0, DAY) for _ in range(100)]
    rows = [row(at, at + 9000, rng.uniform(0.1, 3), memory=f"{rng.randint(1, 12)}Gi") for at in starts]
    pools = {"s": S, "fat": machine(4, 32, 0.18), "lean": machine(8, 8, 0.2)}
    exact = simulation(rows, pools).floor
    monkeypatch.setattr(traces, "EXACT_FLOORS", 0)
    assert exact * 0.999 <= simulation(rows, pools).floor <= exact * (1 + 1e-9)


def test_spare_passes_keep_a_queue_of_nodes_moving():
    rows = [row(0, 600, 3), row(200, 4 * HOUR, 0.6, "web")] * 24
    trial = simulation(rows)
    exact, slow, helped = (run(trial, pace)[0].cost for pace in (Pace(), Pace(300), Pace(300, spare=50)))
    assert helped - exact < 0.6 * (slow - exact)
