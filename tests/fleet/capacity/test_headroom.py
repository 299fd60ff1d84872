from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.capacity.headroom import reserves
from fleet.core import marks
from fleet.core.constraints import HOST_LABEL, ZONE_LABEL, HostPort, PodTerm, Taint, Toleration, selector
from fleet.model.cluster import Workload
from fleet.model.nodes import Node, NodeInfo
from fleet.scheduling import filters
from fleet.scheduling.allocatable import next_nodes
from fleet.state import State
from testkit.builders import L, S, World, machine, pod, requests, template
from testkit.run import Planner

ONE_CORE = {"cpu": 1, "memory": "1Gi"}


def cluster(**entry):
    return World(headroom=[{"name": "web"} | entry]).pool("base", S, "fixed").pool("s", S)


def reserve(world, now=0):
    (only,) = Planner().plan(world.snapshot(now)).reserves
    return only


def count_and_wake(world, state, now):
    """Headroom alone, so that nothing else asks to be woken."""
    snapshot, state = world.snapshot(now), state.successor(now)
    (only,), _ = reserves(snapshot, state, next_nodes(snapshot, state))
    return only.count, state.wake_at


def following(model, replicas=10, **entry):
    world = cluster(deployment="shop/web", **entry)
    world.cluster_fields["deployments"] = (
        Workload("other", "web", template(3), 99),
        Workload("shop", "web", model, replicas),
    )
    return world


def test_a_number_of_pods_of_a_stated_shape():
    kept = reserve(cluster(cpu="600m", memory="1000Mi", pods=2))
    assert (kept.count, kept.template.requests) == (2, requests("600m", "1000Mi"))
    assert kept.template.placeholder
    assert kept.reason == "room for 2 of 600m CPU / 1000Mi: a fixed number"


@pytest.mark.parametrize(
    ("replicas", "bounds", "count"),
    [(10, {}, 2), (11, {}, 3), (15, {}, 3), (0, {}, 0), (0, {"min": 1}, 1), (100, {"max": 4}, 4)],
)
def test_a_share_of_a_deployments_replicas_is_rounded_up_and_bounded(replicas, bounds, count):
    assert reserve(following(template(1), replicas, pods="20%", **bounds)).count == count


def test_a_deployment_lends_its_place_but_not_its_identity():
    taint = Taint("team", "shop", "NoSchedule")
    model = template(2, node_terms=(selector({"disk": "ssd"}),), tolerations=(Toleration("team", "Exists"),))
    spare = reserve(following(model, pods=1)).template
    assert spare.requests == model.requests
    ssd = Node("ssd", S.allocatable, S.capacity, labels={"disk": "ssd"}, taints=(taint,))
    assert filters.allows(NodeInfo(ssd), spare)
    assert not filters.allows(NodeInfo(Node("plain", S.allocatable, S.capacity)), spare)
    assert spare.labels == {marks.PLACEHOLDER: "web"}
    assert spare.namespace != model.namespace


def apart(key):
    return (PodTerm(selector({"app": "web"}), ("default",), key, True, True),)


@pytest.mark.parametrize(
    "model", [template(1, pod_terms=apart(HOST_LABEL)), template(1, host_ports=(HostPort("TCP", 80),))]
)
def test_room_for_one_pod_a_node_is_kept_away_from_the_replicas_and_from_itself(model):
    repelled = [term.selector for term in reserve(following(model, pods=2)).template.pod_terms]
    assert repelled == [selector({"app": "web"}), selector({marks.PLACEHOLDER: "web"})]


def test_a_placeholder_never_repels_real_pods_from_a_zone():
    assert reserve(following(template(1, pod_terms=apart(ZONE_LABEL)), pods=1)).template.pod_terms == ()


def test_a_share_of_requests_follows_real_pods_down_to_nothing():
    world = cluster(pods="20%", **ONE_CORE)
    for _ in range(10):
        world.node("s", template(3), template("500m", kind="DaemonSet"))
    world.cluster_fields["pending"] = (pod(template(1000)),)
    kept = reserve(world)
    assert kept.count == 6
    world.nodes.clear()
    world.node("s", *[kept.template] * 3, template("500m", kind="DaemonSet"))
    assert reserve(world).count == 0


@pytest.mark.parametrize(("pods", "count"), [("1 per 2 cores", 5), ("2 per node", 5)])
def test_fixed_nodes_count_whole_and_elastic_ones_as_far_as_they_are_used(pods, count):
    world = cluster(pods=pods, **ONE_CORE)
    world.node("base")
    world.node("base")
    world.node("s", template("1950m"))
    assert reserve(world).count == count


@settings(max_examples=40)
@given(
    st.sampled_from(["300%", "1 per core", "5 per node", "90% of growth"]),
    st.lists(st.integers(1, 3), max_size=5),
)
def test_nodes_bought_for_headroom_ask_for_no_more_of_it(pods, cores):
    world, planner = cluster(pods=pods, **ONE_CORE), Planner()
    for each in cores:
        world.node("s", template(each))
    (kept,) = planner.plan(world.snapshot(0)).reserves
    for _ in range(kept.count + 1):
        world.node("s", kept.template)
    assert [each.count for each in planner.plan(world.snapshot(60)).reserves] == [kept.count]


def test_a_schedule_switches_room_on_early_and_off_again():
    world = cluster(pods=2, min=1, schedules=[{"cron": "0 8 * * *", "duration": "2h"}], **ONE_CORE)
    state, eight = State(), datetime.fromisoformat("2026-05-04T08:00Z").timestamp()
    now, seen = eight - 3600, []
    for _ in range(3):
        count, wake_at = count_and_wake(world, state, now)
        seen.append((now - eight, count))
        now = wake_at
    assert seen == [(-3600, 0), (-300, 2), (7200, 0)]


@pytest.mark.parametrize("state", [{"cordoned": True}, {"taints": (marks.HOT,)}])
def test_room_that_no_pod_could_take_is_kept_again_elsewhere(state):
    world = cluster(pods=2, **ONE_CORE)
    spare = reserve(world).template
    world.node("base", spare, **state)
    world.node("s", spare, taints=(marks.ELASTIC,))
    assert reserve(world).count == 3


@pytest.mark.parametrize(
    ("entry", "code"),
    [({"deployment": "a/b"}, "HeadroomDeploymentMissing"), ({"cpu": 6}, "HeadroomFitsNowhere")],
)
def test_an_entry_that_can_keep_no_room_says_so_and_spares_the_others(entry, code):
    world = World(headroom=[{"name": "odd", "pods": 1} | entry, {"name": "web", "pods": 1} | ONE_CORE])
    plan = Planner().plan(world.pool("s", S).snapshot(0))
    assert plan.reserves[-1].name == "web"
    assert [notice[:2] for notice in plan.notices] == [(code, "odd")]


def test_room_for_gpus_may_be_on_tainted_gpu_nodes():
    gpus = machine(8, 32, 1.0, gpu=1, taints=(Taint("nvidia.com/gpu", "present", "NoSchedule"),))
    plan = Planner().plan(cluster(gpu=1, pods=1).pool("gpu", gpus).snapshot(0))
    (kept,) = plan.reserves
    assert (kept.template.requests.gpu, plan.notices) == (1, ())


@pytest.mark.parametrize(("limit", "age", "count"), [(2, 200, 0), (2, 60, 2), (3, 200, 2)])
def test_headroom_gives_way_to_a_pod_that_the_limits_shut_out(limit, age, count):
    world = cluster(cpu=3, pods=2).pool("l", L)
    world.settings["limits"] = {"nodes": limit}
    spare = reserve(world).template
    world.node("s", spare)
    world.node("s", spare)
    world.cluster_fields["pending"] = (pod(template(6), created=1000 - age, unschedulable=True),)
    assert reserve(world, 1000).count == count


def test_nodes_in_no_pool_count_towards_the_limit_that_shuts_a_pod_out():
    world = cluster(cpu=3, pods=1).pool("l", L)
    world.settings["limits"] = {"nodes": 2}
    world.node("s", reserve(world).template)
    world.node("base")
    del world.pools["base"]
    world.cluster_fields["pending"] = (pod(template(6), unschedulable=True),)
    assert reserve(world, 1000).count == 0


@pytest.mark.parametrize(("arriving", "kept"), [(template(1), True), (template(500), False)])
def test_growth_counts_pending_pods_that_some_pool_can_run(arriving, kept):
    world, planner = cluster(pods="80% of growth", **ONE_CORE), Planner()
    for minute in range(60):
        world.cluster_fields["pending"] = (pod(arriving),) * (3 * minute)
        (latest,) = planner.plan(world.snapshot(60 * minute)).reserves
    assert bool(latest.count) is kept


def test_headroom_that_gave_way_does_not_race_the_pod_for_the_freed_limit():
    world, planner = cluster(cpu=3, pods=1).pool("l", L), Planner()
    world.settings["limits"] = {"nodes": 1}
    world.node("s", reserve(world).template)
    world.cluster_fields["pending"] = (pod(template(6), unschedulable=True),)
    assert planner.plan(world.snapshot(1000)).reserves[0].count == 0
    world.nodes.clear()
    count, wake_at = count_and_wake(world, planner.state, 1030)
    assert count == 0
    assert planner.plan(world.snapshot(wake_at)).reserves[0].count == 1
