import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.model.reasons import Reason
from spillway.assess.forward import Forward
from testkit.builders import L, S, World, template
from testkit.saved_clusters import NOW, SavedCluster

PINNED = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}


def outcomes(found):
    return Counter(node["outcome"] for node in found["nodes"])


def spread_thin(nodes, cpu="1200m", **pod):
    cluster = SavedCluster()
    names = [cluster.node("main") for _ in range(nodes)]
    for name in names:
        cluster.pod("web", name, cpu=cpu, **pod)
    return cluster, names


@pytest.mark.parametrize("nodes", [6, 90])
def test_pods_that_fit_three_to_a_node_settle_on_a_third_of_the_nodes(assess, nodes):
    found = assess(spread_thin(nodes)[0])
    assert found["settled"]
    assert found["cost_per_hour"]["achievable"] == pytest.approx(found["cost_per_hour"]["now"] / 3)
    assert [(row["workload"], row["replicas"], row["gap"]) for row in found["workloads"]] == [
        ("Deployment shop/web", nodes, False)
    ]


def test_required_anti_affinity_keeps_every_node(assess):
    term = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
    rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    found = assess(spread_thin(4, affinity=rule)[0])
    assert (outcomes(found), found["workloads"]) == ({"stays": 4}, [])


def test_a_lone_pod_that_cannot_surge_is_said_to_move_with_a_gap(assess):
    cluster = SavedCluster()
    cluster.pod("web", cluster.node("base"))
    cluster.pod("db", cluster.node("burst"), "StatefulSet")
    [row] = assess(cluster, "--fixed", "base")["workloads"]
    assert (row["workload"], row["moves"], row["surges"], row["gap"]) == ("StatefulSet shop/db", 1, 0, True)


@pytest.mark.parametrize("listed", [True, False])
def test_a_deployments_only_pod_moves_with_no_gap_even_under_a_budget(assess, listed):
    cluster = SavedCluster()
    cluster.node("base")
    cluster.pod("wiki", cluster.node("burst"), cpu="3")
    cluster.budget("wiki", allowed=0)
    cluster.items = [item for item in cluster.items if listed or item["kind"] != "Deployment"]
    [row] = assess(cluster, "--fixed", "base")["workloads"]
    assert (row["moves"], row["surges"], row["gap"]) == (1, 1, False)


def test_a_pod_that_is_kept_off_spot_is_a_blocker_worth_the_difference(assess):
    cluster = SavedCluster()
    cluster.pod("db", cluster.node("main"), "StatefulSet", cpu="1")
    cluster.pod("batch", cluster.node("cheap", spot=True), cpu="3500m")
    found = assess(cluster)
    dear, cheap = sorted((node["cost_per_hour"] for node in found["nodes"]), reverse=True)
    assert {row["code"] for row in found["blockers"]} == {"spot", "availability"}
    assert found["cost_per_hour"]["achievable"] - found["cost_per_hour"]["with_remedies"] == pytest.approx(
        dear - cheap, abs=1e-5
    )


def test_a_workload_with_a_broken_pod_is_a_blocker(assess):
    cluster = SavedCluster()
    cluster.pod("db", cluster.node("base"), "StatefulSet")["status"]["conditions"] = []
    cluster.pod("db", cluster.node("burst"), "StatefulSet", cpu="3")
    [row] = assess(cluster, "--fixed", "base")["blockers"]
    assert (row["subject"], row["remedy"]) == ("StatefulSet shop/db", "Mend its pods that are not Ready.")
    assert row["saving_per_hour"] == pytest.approx(row["cost_per_hour"], abs=1e-5)


def test_the_last_ready_pod_of_several_is_said_to_move_with_a_gap(assess):
    cluster = SavedCluster()
    cluster.pod("db", cluster.node("base"), "StatefulSet")["status"]["conditions"] = []
    cluster.pod("db", cluster.node("burst"), "StatefulSet")
    assert [row["gap"] for row in assess(cluster, "--fixed", "base")["workloads"]] == [True]


def test_pods_that_would_move_to_spot_are_counted(assess):
    cluster, _ = spread_thin(3, "3")
    cluster.pod("batch", cluster.node("cheap", spot=True), cpu="3")
    found = assess(cluster)
    assert outcomes(found) == {"goes": 3, "new": 3, "stays": 1}
    assert found["workloads"][0]["to_spot"] == 3


def test_blockers_are_ranked_by_what_their_remedies_would_save(assess):
    cluster = SavedCluster()
    cluster.node("base", "e2-standard-8")
    cluster.pod("report", cluster.node("small", "e2-standard-2"), "Job")
    cluster.pod("ledger", cluster.node("large", "e2-standard-16"), "StatefulSet")
    cluster.budget("ledger", allowed=0)
    both = cluster.node("medium", "e2-standard-4")
    cluster.pod("debug", both, None)
    cluster.pod("cache", both, volumes=[{"name": "data", "emptyDir": {}}])
    cluster.pod("full", cluster.node("huge", "e2-standard-32"), cpu="31", **PINNED)
    found = assess(cluster, "--fixed", "base")
    rows = found["blockers"]
    assert [(row["code"], row["subject"].rstrip("-0123456789")) for row in rows] == [
        ("pod-disruption-budget", "PodDisruptionBudget shop/ledger"),
        ("job", "Job shop/report"),
        ("local-storage", "Deployment shop/cache"),
        ("bare-pod", "Pod shop/debug"),
        ("safe-to-evict", "Deployment shop/full"),
    ]
    assert rows[-1]["saving_per_hour"] == 0 < rows[-1]["cost_per_hour"]
    assert all(row["remedy"] for row in rows)
    cost, saved = found["cost_per_hour"], sum(row["saving_per_hour"] for row in found["blockers"])
    assert cost["achievable"] == cost["now"] == pytest.approx(cost["with_remedies"] + saved, abs=1e-4)


def test_a_new_node_is_given_its_daemon_sets_even_if_the_file_lists_none(assess):
    def bought(daemon_cpu):
        cluster = SavedCluster()
        for machine, cpu in (("e2-standard-16", "3"), ("e2-standard-4", "2")):
            node = cluster.node(machine, machine)
            cluster.pod("agent", node, "DaemonSet", cpu=daemon_cpu)
            cluster.pod("web", node, cpu=cpu, **(PINNED if cpu == "2" else {}))
        return outcomes(assess(cluster))["new"]

    assert (bought("100m"), bought("1")) == (1, 0)


def test_pending_pods_get_nodes_and_one_that_fits_nowhere_is_mentioned(assess):
    cluster, _ = spread_thin(1, "3")
    cluster.pod("web", "", cpu="3")
    cluster.pod("giant", "", cpu="64")
    found = assess(cluster)
    assert outcomes(found) == {"stays": 1, "new": 1}
    assert ["1 pod now pending" in found["warnings"][1], "1 pending pod" in found["warnings"][2]] == [
        True
    ] * 2


def test_what_is_under_way_is_taken_to_finish(assess):
    cluster, names = spread_thin(3)
    cluster.pod("old", names[0], cpu="2600m", **PINNED)["metadata"]["deletionTimestamp"] = NOW
    starting = cluster.pod("api", names[1], cpu="100m")
    starting["metadata"]["creationTimestamp"], starting["status"]["conditions"] = NOW, []
    web = next(item for item in cluster.items if item["kind"] == "Deployment")
    web["status"] = {"replicas": 3, "updatedReplicas": 1}
    assert outcomes(assess(cluster)) == {"stays": 1, "goes": 2}


def test_a_dead_nodes_pods_get_a_new_node(assess):
    cluster, _ = spread_thin(2, "3")
    cluster.items[0]["status"]["conditions"][0] |= {"status": "Unknown", "lastTransitionTime": NOW}
    assert outcomes(assess(cluster)) == {"stays": 1, "goes": 1, "new": 1}


def test_a_run_that_is_stopped_says_that_it_has_not_settled():
    world = World().pool("burst", S)
    world.node("burst")
    forward = Forward(world.snapshot(10_000))
    assert (forward.run(lambda: True), forward.steps) == (False, [])
    assert (forward.run(), [step.reason for step in forward.steps]) == (True, [Reason.EMPTY])


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.booleans())
def test_settling_loses_no_pod_overfills_no_node_and_never_raises_the_bill(seed, hurry):
    rng, world = random.Random(seed), World().pool("base", S, "fixed").pool("small", S).pool("large", L)
    kinds = [template(rng.choice((0.2, 0.5, 0.9)), app=f"app{n}") for n in range(6)]
    kinds.append(template(0.5, app="job", kind="Job"))
    for _ in range(rng.randint(1, 8)):
        world.node(rng.choice(list(world.pools)), *rng.choices(kinds, k=rng.randint(0, 4)))
    start = world.snapshot(10_000)
    forward = Forward(start, hurry)
    assert forward.run()
    end = forward.snapshot
    assert sorted(p.uid for i in end.nodes.values() for p in i.pods) == sorted(
        p.uid for i in start.nodes.values() for p in i.pods
    )
    assert all(min(info.free) >= 0 for info in end.nodes.values())
    assert sum(i.price for i in end.elastic) <= sum(i.price for i in start.elastic) + 1e-9
    assert {info.name for info in start.fixed} <= end.nodes.keys()
    assert not any(move.pod.template.job for step in forward.steps for move in step.moves)


def test_the_bill_and_the_pools_are_the_mean_of_the_outcomes(assess, monkeypatch):
    run, turns = Forward.run, iter(range(99))
    # One run in three finds nothing to do.
    monkeypatch.setattr(Forward, "run", lambda self, stop: next(turns) % 3 == 2 or run(self, stop))
    found = assess(spread_thin(3)[0])
    cost, [pool] = found["cost_per_hour"], found["pools"]
    assert cost["achievable_range"] == pytest.approx([cost["now"] / 3, cost["now"]], abs=1e-5)
    assert cost["achievable"] == pytest.approx(cost["now"] * 5 / 9, abs=1e-5)
    assert pool["cost_per_hour"]["achievable"] == pytest.approx(cost["achievable"], abs=1e-5)
    assert outcomes(found) == {"stays": 1, "goes": 2}
