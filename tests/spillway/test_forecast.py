from spillway import forecast
from testkit.builders import L, S, World, pod, template
from testkit.run import Planner

NOW = 1e9
SMALL, LARGE = "us-central1-a/small", "us-central1-a/large"


def bought(*templates, small=10, large=10, coming=0):
    world = World().pool("small", S, max=small).pool("large", L, max=large)
    world.groups["small"]["target"] = coming
    world.cluster_fields["pending"] = tuple(pod(each, unschedulable=True) for each in templates)
    snapshot = world.snapshot(NOW)
    return forecast.purchases(snapshot, Planner().plan(snapshot).policy)


def test_a_pod_gets_the_node_that_wastes_least():
    assert bought(template(3)) == [f"buy 1 x m-4-16 in {SMALL} at $0.140/h, for 1 pending pod"]


def test_a_batch_is_bought_as_a_mix():
    assert bought(*[template(3)] * 6) == [
        f"buy 1 x m-16-64 in {LARGE} at $0.560/h, for 5 pending pods",
        f"buy 1 x m-4-16 in {SMALL} at $0.140/h, for 1 pending pod",
    ]


def test_a_cap_on_the_first_purchase_leaves_no_pod_pending():
    assert bought(*[template("2500m")] * 14, small=1)[-1].startswith("buy")
    assert bought(*[template("2500m")] * 13, small=0) == [
        f"buy 3 x m-16-64 in {LARGE} at $1.680/h, for 13 pending pods"
    ]


def test_pods_past_each_max_or_too_large_stay_pending():
    assert bought(*[template(3)] * 3, template(99), small=2, large=0) == [
        f"buy 2 x m-4-16 in {SMALL} at $0.280/h, for 2 pending pods",
        "leave 2 pods pending: no pool that may grow has room",
    ]


def test_nothing_is_bought_for_no_pod_or_for_one_whose_node_is_coming():
    assert bought() == bought(template(3), coming=1) == []


def test_a_flood_of_pods_is_forecast_only_in_part():
    assert bought(*[template("100m")] * 1200)[-1] == "go on to 200 more pending pods"
