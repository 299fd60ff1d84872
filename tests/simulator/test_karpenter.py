"""The model of Karpenter."""

import random
from dataclasses import replace

import pytest

from fleet.core.constraints import HOST_LABEL, ZONE_LABEL, PodTerm, Spread, selector
from fleet.core.quantity import HOUR
from simulator import baselines, history, invented
from simulator.engine import Simulation
from simulator.karpenter import Karpenter
from simulator.karpenter_disruption import BALANCED, EMPTY, UNDERUSED
from testkit.builders import L, M, S, machine
from tests.simulator.histories import START, Story
from tests.simulator.scenarios import estate, row, simulation

SIZES = {"s": S, "m": M, "l": L}
WEB = selector({"app": "web"})
SHRINKING = [row(0, 600, 12, "big"), row(0, HOUR, 3, "web")]


def pools(outcome):
    return [lease.pool for lease in sorted(outcome.leases, key=lambda lease: lease.start)]


def curve(seed):
    points = [(0.0, 0.5), (900.0, 1.5), (1800.0, 0.4), (2700.0, 1.0)]
    return Simulation(invented.deployments(points, seed, 4, 30), estate(SIZES, fixed=1))


def test_a_lone_pod_gets_the_cheapest_machine_that_holds_it_until_it_has_gone():
    outcome = simulation([row(0, HOUR, 5, "web")], SIZES).run(Karpenter())
    (lease,) = outcome.leases
    assert (lease.pool, lease.start, outcome.wait_mean) == ("m", 1, 61)
    assert 15 + 5 <= lease.end - HOUR <= 10 + 15 + 5


@pytest.mark.parametrize(("apart", "bought"), [(0.5, ["m"]), (3, ["s", "s"])])
def test_pods_that_come_within_a_second_share_a_purchase(apart, bought):
    rows = [row(0, 70, 3, "a"), row(apart, 70, 3, "b")]
    assert pools(simulation(rows, SIZES).run(Karpenter())) == bought


def test_a_batch_fills_the_largest_machine_before_it_starts_another():
    assert pools(simulation([row(0, 70, 3, "web")] * 6, SIZES).run(Karpenter())) == ["l", "s"]


def test_an_oversized_node_is_drained_once_a_cheaper_one_has_booted():
    outcome = simulation(SHRINKING, SIZES).run(Karpenter())
    large, small = outcome.leases
    assert (large.pool, small.pool, outcome.evictions, outcome.downtime) == ("l", "s", 1, 15)
    assert 615 <= small.start <= 625
    assert large.end - small.start == pytest.approx(66)


def test_consolidate_after_counts_from_the_nodes_last_pod_event():
    _, small = simulation(SHRINKING, SIZES).run(Karpenter(consolidate_after=900)).leases
    assert 1515 <= small.start <= 1525


def test_pods_go_to_the_fixed_nodes_when_there_is_room_again():
    outcome = simulation([row(0, 600, 3), row(5, HOUR, 3, "web")], fixed=1).run(Karpenter())
    assert (outcome.evictions, outcome.node_seconds < 700) == (1, True)


@pytest.mark.parametrize(("budget", "bought"), [(100, ["s", "s", "m"]), (10, ["s", "s"])])
def test_two_nodes_become_one_cheaper_only_if_the_budget_lets_both_go(budget, bought):
    rows = [row(0, HOUR, 3, "a"), row(200, HOUR, 3, "b")]
    assert pools(simulation(rows, {"s": S, "m": machine(8, 32, 0.2)}).run(Karpenter(budget=budget))) == bought


def test_a_command_is_dropped_if_a_pod_comes_while_it_waits():
    rows = [row(0, 600, 3, "a"), row(614, HOUR, 3, "b")]
    assert len(simulation(rows).run(Karpenter()).leases) == 1


@pytest.mark.parametrize("policy", [Karpenter(EMPTY), Karpenter(spares_jobs=True)])
def test_a_job_can_be_left_to_finish(policy):
    trial = simulation([row(0, 600, 12), row(0, HOUR, 3)], SIZES)
    assert (trial.run(Karpenter()).evictions, trial.run(policy).evictions) == (1, 0)


@pytest.mark.parametrize(("price", "moves"), [(0.5, 0), (0.2, 1)])
def test_balanced_makes_no_move_that_saves_too_little(price, moves):
    trial = simulation(SHRINKING, {"s": machine(4, 16, price), "l": L})
    assert (trial.run(Karpenter()).moves, trial.run(Karpenter(BALANCED)).moves) == (1, moves)


def test_a_spot_node_is_not_replaced_by_another():
    spot = {name: replace(each, spot=True) for name, each in SIZES.items()}
    assert pools(simulation(SHRINKING, spot).run(Karpenter())) == ["l"]


def test_each_pools_min_and_max_hold():
    outcome = simulation([row(0, HOUR, 3, "web")] * 5, pool={"min": 1, "max": 3}).run(Karpenter())
    assert (len(outcome.leases), outcome.unrun) == (3, 2)
    assert sum(lease.end > HOUR + 600 for lease in outcome.leases) == 1


@pytest.mark.parametrize(
    ("rules", "nodes"),
    [
        ({}, 1),
        ({"pod_terms": (PodTerm(WEB, ("default",), HOST_LABEL, True, True),)}, 4),
        ({"spreads": (Spread(WEB, ZONE_LABEL, 1, True, min_domains=3),)}, 3),
    ],
    ids=["none", "anti-affinity", "spread"],
)
def test_rules_between_pods_decide_how_many_nodes_are_bought(rules, nodes):
    story = Story()
    homes, web = [story.node("burst", end=1, zone=z) for z in "abc"], story.template("web", 0.5, **rules)
    for _ in range(4):
        story.pod(web, homes[0], 2000)
    outcome = story.simulation().run(Karpenter())
    assert (sum(lease.start > START + 1000 for lease in outcome.leases), outcome.unrun) == (nodes, 0)


@pytest.mark.parametrize(("kept_by", "evictions"), [("", 1), ("annotation", 0), ("budget", 0)])
def test_a_pod_that_may_not_be_evicted_keeps_its_node(kept_by, evictions):
    story = Story()
    story.node("base")
    web = story.template("web", 0.5, safe_to_evict="false" if kept_by == "annotation" else "")
    story.pod(web, story.node("burst", end=HOUR))
    if kept_by == "budget":
        story.add(history.Budget("web", "default", "web", WEB, START, min_available=1))
    assert story.simulation().run(Karpenter()).evictions == evictions


@pytest.mark.parametrize("seed", range(8))
def test_any_setting_runs_every_pod_pays_at_least_the_floor_and_ends_with_no_node(seed):
    rng, trial = random.Random(seed), curve(seed)
    kind, after = rng.choice((UNDERUSED, BALANCED, EMPTY)), rng.choice((0, 120))
    outcome = trial.run(Karpenter(kind, after, rng.choice((10, 100)), packing=rng.random() < 0.5))
    assert (outcome.unrun, outcome.waste > 0) == (0, True)
    assert max(lease.end for lease in outcome.leases) < trial.trace.end + after + 400


def test_tuning_finds_its_least_wasteful_setting():
    trial = curve(1)
    everything = [trial.run(each).waste for each in baselines.karpenters(trial, whole_grid=True)]
    assert baselines.tune_karpenter(trial, whole_grid=True).waste == min(everything)


def test_timers_are_lengthened_only_until_the_moves_are_few():
    ladder = [Karpenter(consolidate_after=time) for time in (0, 60, HOUR, 2 * HOUR)]
    trial = simulation(SHRINKING, SIZES)
    assert [each.moves for each in baselines.until_moves(trial, [ladder], few=0, most=1)] == [1, 1, 0]
    assert [each.moves for each in baselines.until_moves(trial, [ladder], few=0, most=0)] == [0]


def test_the_newest_pending_pod_gets_the_room_that_opens():
    rows = [row(0, HOUR, 3, "old"), row(20, HOUR, 3, "new")]
    assert simulation(rows).run(Karpenter()).wait_p99 == 81
