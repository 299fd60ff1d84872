"""What the model does with a history's pods, under stock and under Spillway."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from fleet.core.constraints import (
    HOST_LABEL,
    ZONE_LABEL,
    HostPort,
    PodTerm,
    Spread,
    Taint,
    Toleration,
    selector,
)
from fleet.core.quantity import HOUR
from simulator import history
from simulator.baselines import tuned_flags
from simulator.engine import Simulation
from simulator.production import Spillway
from simulator.upstream import Upstream
from simulator.world import World
from tests.simulator.histories import SPOT, START, Story

WEB = selector({"app": "web"})
EAGER = Upstream(tuned_flags(1.01, 0.0))


@pytest.fixture(params=["stock", "spillway"])
def run(request):
    def run(story, **changes):
        simulation = story.simulation()
        simulation = Simulation(simulation.trace, replace(simulation.estate, **changes))
        return simulation.run(EAGER if request.param == "stock" else Spillway(simulation.estate.config))

    return run


def last_pools(outcome):
    return sorted(lease.pool for lease in outcome.leases if lease.end >= START + 2 * HOUR)


def budget(story, **shares):
    story.add(history.Budget("web", "default", "web", WEB, START, **shares))


@pytest.mark.parametrize(
    ("rules", "nodes"),
    [
        ({}, 1),
        ({"pod_terms": (PodTerm(WEB, ("default",), HOST_LABEL, True, True),)}, 4),
        ({"host_ports": (HostPort("TCP", 80),)}, 4),
        ({"spreads": (Spread(WEB, ZONE_LABEL, 1, True, min_domains=3),)}, 3),
    ],
    ids=["none", "anti-affinity", "host port", "spread"],
)
def test_rules_between_pods_decide_how_many_nodes_they_need(run, rules, nodes):
    story = Story()
    homes, web = (
        [story.node("burst", end=1, zone=zone) for zone in "abc"],
        story.template("web", 0.5, **rules),
    )
    for _ in range(4):
        story.pod(web, homes[0], 2000)
    outcome = run(story)
    assert (len(last_pools(outcome)), outcome.unrun) == (nodes, 0)


def test_selectors_and_tolerations_choose_the_pool(run):
    story = Story()
    story.node("plain", end=1)
    node = story.node("team", end=1, taints=(Taint("team", "a", "NoSchedule"),))
    own = {"node_terms": (selector({"pool": "team"}),), "tolerations": (Toleration("team", "Exists"),)}
    (
        story.pod(story.template("ours", 0.5, **own), node, 2000),
        story.pod(story.template("web", 0.5), node, 2000),
    )
    assert last_pools(run(story)) == ["plain", "team"]


def test_daemon_sets_leave_less_room(run):
    story = Story()
    node, web = story.node("burst", end=1), story.template("web", 1.5)
    story.pod(web, node, 2000), story.pod(web, node, 2000)
    assert len(last_pools(run(story))) == 1
    story.pod(story.template("logs", 1, "DaemonSet"), node)
    assert len(last_pools(run(story))) == 2


@pytest.mark.parametrize(
    ("fields", "nodes"),
    [({}, 1), ({"safe_to_evict": "false"}, 2), ({"kind": ""}, 2), ({"local_storage": True}, 2)],
)
def test_a_pod_that_may_not_be_moved_keeps_its_node(run, fields, nodes):
    story = Story()
    for app in "ab":
        story.pod(story.template(app, 0.5, **fields), story.node("burst"))
    assert len(last_pools(run(story))) == nodes


def test_a_budget_with_nothing_to_spare_stops_stock_and_not_a_surge():
    story = Story()
    web = story.template("web", 0.5)
    story.pod(web, story.node("burst")), story.pod(web, story.node("burst")), budget(story, max_unavailable=0)
    simulation = story.simulation()
    stock, ours = simulation.run(EAGER), simulation.run(Spillway(simulation.estate.config))
    assert (len(last_pools(stock)), len(last_pools(ours)), ours.evictions, ours.surges) == (2, 1, 0, 1)


def test_a_drain_waits_for_a_budget_between_evictions():
    def drained_after(**shares):
        story = Story()
        node, web = story.node("burst"), story.template("web", 0.5)
        story.pod(story.template("anchor", 0.5, ""), story.node("burst")), budget(story, **shares)
        for _ in range(3):
            story.pod(web, node, startup=35)
        return story.simulation().run(EAGER).leases[0].end

    assert drained_after(max_unavailable=1) - drained_after(max_unavailable=3) == 80


def test_a_stopping_pod_keeps_its_node(run):
    story = Story()
    story.pod(story.template("slow", 1, grace_period=900), story.node("burst"), end=1000, stop=400)
    assert 1400 <= run(story).leases[0].end - START < 1600


@pytest.mark.parametrize(("strategy", "bought"), [((1, 0), 1), ((0, 1), 0), ((0, "100%"), 0), ((3, 0), 2)])
def test_a_rollout_takes_the_room_that_its_strategy_asks_for(strategy, bought):
    story = Story()
    old, new = story.template("web", 1.5), story.template("web", 1.5)
    story.add(history.Strategy("default/web", *strategy))
    for node in [story.node("burst"), story.node("burst")] * 2:
        story.pod(old, node, end=1010), story.pod(new, node, 1000)
    outcome = story.simulation().run(Upstream())
    assert (len(outcome.leases) - 2, outcome.unrun) == (bought, 0)


def test_spot_nodes_are_preempted_as_they_were_or_at_a_rate(run):
    story = Story()
    node, web = story.node("cheap", end=3000, labels=SPOT), story.template("web", 3)
    story.node("cheap", 3060, name=node, labels=SPOT)
    story.pod(web, node, end=3000), story.pod(web, node, 3000)
    outcome = run(story)
    assert (outcome.preemptions, outcome.evictions, last_pools(outcome)) == (1, 0, ["cheap"])
    assert outcome.wait_p99 == pytest.approx(60, abs=1)
    assert run(story, spot_life=900).preemptions > 3


@pytest.mark.parametrize("seed", range(6))
def test_no_binding_breaks_a_rule_and_every_pod_runs(run, seed, monkeypatch):
    rng, story, bind = random.Random(seed), Story(HOUR), World.bind
    nodes = [
        story.node(pool, end=1, zone=z, labels=SPOT if pool == "cheap" else {})
        for pool in ("cheap", "dear")
        for z in "ab"
    ]
    apart = PodTerm(WEB, ("default",), HOST_LABEL, True, True)
    even = Spread(selector({"app": "api"}), ZONE_LABEL, 1, True, min_domains=2)
    budget(story, max_unavailable=1)
    for app, rules in (
        ("web", {"pod_terms": (apart,)}),
        ("api", {"spreads": (even,)}),
        ("job", {"kind": "Job"}),
    ):
        old, new = (story.template(app, rng.choice([0.5, 1, 2]), **rules) for _ in range(2))
        for _ in range(5):
            start, stop = rng.uniform(5, 900), rng.choice([0, 20])
            (
                story.pod(old, nodes[0], start, 1210, stop=stop),
                story.pod(new, nodes[0], 1200, rng.uniform(1300, 3000)),
            )

    def checked(world, pod, node, running=False):
        bind(world, pod, node, running)
        app = pod.family.template.labels.get("app")
        alike = [p for f in world.families if f.template.labels.get("app") == app for p in f.pods if p.node]
        zones = Counter(each.node.group.zone for each in alike)
        assert min(node.cpu, node.memory) >= 0
        assert app != "web" or [each.node for each in alike].count(node) == 1
        assert app != "api" or zones[node.group.zone] - min(zones[f"us-central1-{z}"] for z in "ab") <= 1

    monkeypatch.setattr(World, "bind", checked)
    assert run(story, spot_life=HOUR).unrun == 0
