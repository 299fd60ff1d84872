"""Spillway's production decisions in the model, and the baselines that they are held against."""

import dataclasses
import random

import pytest

from fleet.core import marks
from fleet.core.quantity import HOUR
from simulator import baselines, invented
from simulator.comparison import compare, run_policy
from simulator.engine import Simulation
from simulator.production import Spillway
from testkit.builders import L, M, S, machine
from tests.simulator.scenarios import estate, row, simulation


def spillway(trial, observer=None):
    return trial.run(Spillway(trial.estate.config, observer))


def test_a_node_is_held_for_its_pools_idle_time_and_then_goes():
    (lease,) = spillway(simulation([row(0, HOUR, 3, "web")], pool={"idle_time": "7m"})).leases
    assert lease.end == pytest.approx(HOUR + 420 + 15, abs=10)


def test_deletion_costs_make_a_scale_in_empty_the_elastic_nodes():
    # The pods on the fixed nodes are the youngest, so the ReplicaSet would take them first.
    rows = [row(0, 300, 3)] * 2 + [row(1, 3 * HOUR, 3, "web")] * 2 + [row(301, 1000, 3, "web")] * 2
    features = {"bring_home": False, "replace": False}
    ordered = spillway(simulation(rows, fixed=2, features=features))
    unordered = spillway(simulation(rows, fixed=2, features=features | {"scale_in_order": False}))
    assert ordered.evictions == unordered.evictions == 0
    assert ordered.node_seconds < 2 * 1300 < 3 * HOUR < unordered.node_seconds


def test_a_replacement_is_bought_through_the_groups_minimum():
    rows = [row(0, 900, 13, "big"), *[row(0, 12 * HOUR, 2, "web")] * 2]
    run = spillway(simulation(rows, {"s": S, "l": L}, fixed=1))
    large, small = run.leases
    assert (large.pool, small.pool, run.moves) == ("l", "s", 1)
    assert small.start + 60 < large.end < 3 * HOUR


@pytest.mark.parametrize("seed", range(4))
def test_no_job_is_evicted_though_some_land_on_a_node_as_it_is_released(seed):
    rng = random.Random(seed)
    starts = [rng.uniform(0, 4 * HOUR) for _ in range(400)]
    rows = [row(at, at + rng.uniform(60, 600), rng.choice([1, 3])) for at in starts]
    assert spillway(simulation(rows)).evictions == 0


def test_the_planner_sees_pending_pods_deployments_and_its_own_marks():
    clusters = []
    spillway(
        simulation([row(0, HOUR, 3, "web")] * 2, fixed=1),
        lambda snapshot, _: clusters.append(snapshot.cluster),
    )
    assert [pod.unschedulable for pod in clusters[0].pending] == [True]
    assert [(each.name, each.replicas) for each in clusters[0].deployments] == [("web", 2)]
    states = [info.node.annotations.get(marks.STATE) for c in clusters for info in c.nodes.values()]
    assert {marks.HELD, marks.RELEASED} <= set(states)
    fixed = next(iter(clusters[0].nodes))
    assert (
        clusters[1].nodes[fixed] is clusters[2].nodes[fixed]
        or clusters[2].nodes[fixed] is clusters[3].nodes[fixed]
    )


def test_the_same_trace_gives_the_same_decisions_wherever_objects_lie_in_memory():
    # Pods of about one size count as one kind, which the last of them stands for.
    rows = [row(100 * n, HOUR, f"{2000 + n}m", f"app-{n}") for n in range(24)]
    rows += [row(2500, HOUR, f"{2100 + n}m", f"late-{n}") for n in range(24)]

    def mixes():
        plans = []
        spillway(simulation(rows), lambda _, plan: plans.append(plan))
        return [[each.template.requests for each in plan.policy.valuation.mix] for plan in plans]

    assert mixes() == mixes() == mixes()


def test_an_owner_may_name_its_namespace_for_headroom():
    headroom = [{"name": "web", "deployment": "shop/web", "pods": 1}]
    rows = [row(0, HOUR, 3, "shop/web"), row(600, HOUR, 3, "shop/web")]
    assert spillway(simulation(rows, fixed=1, headroom=headroom)).wait_mean == 0


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("headroom", {"headroom": [{"name": "web", "cpu": 3, "pods": 1}]}),
        ("schedules", {"pool": {"schedules": [{"cron": "0 1 * * *", "duration": "2h", "min": 2}]}}),
        ("utilisation", {"pool": {"utilisation": {"above": "70%"}}}),
    ],
)
def test_capacity_ahead_of_demand_shows_with_its_cost(kind, settings):
    rows = [row(0, 4 * HOUR, 3, "web"), row(2 * HOUR, 4 * HOUR, 3, "web")]
    (extra,) = compare(simulation(rows, **settings), whole_grid=False).extras
    assert extra.kind == kind
    assert extra.cost > 0.9 * S.price
    assert extra.wait_saved == pytest.approx(31, abs=2)


def test_the_search_finds_the_least_wasteful_point_of_the_grid():
    curve = [(0.0, 0.5), (HOUR, 1.5), (2 * HOUR, 0.4), (3 * HOUR, 1.0)]
    trial = Simulation(invented.deployments(curve, 1, 4, 30), estate({"s": S, "m": M, "l": L}, fixed=1))
    choices = baselines.expanders()
    everything = [trial.run(dataclasses.replace(c, flags=f)).waste for c in choices for f in baselines.GRID]
    assert baselines.tune(trial, choices, whole_grid=True)[1].waste == min(everything)


def test_a_single_pool_must_run_every_pod_and_is_not_held_to_its_max():
    rows = [row(0, HOUR, 3, "web")] * 20 + [row(0, 600, 7)]
    trial = simulation(rows, {"s": machine(4, 16, 0.01), "m": M}, pool={"max": 2})
    run = run_policy("best-single-pool", trial, whole_grid=False)
    assert ({lease.pool for lease in run.leases}, run.unrun) == ({"m"}, 0)


def test_pods_with_and_without_gpus_get_a_pool_each():
    kinds = {"s": S, "l": L, "g": machine(4, 16, 1.0, gpu=1), "gg": machine(8, 32, 4.0, gpu=4)}
    trial = simulation([row(0, HOUR, 3), row(2 * HOUR, 3 * HOUR, 3, gpu=1)], kinds)
    assert {lease.pool for lease in run_policy("best-single-pool", trial, False).leases} == {"s", "g"}
