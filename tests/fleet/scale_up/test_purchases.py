import pytest

from fleet.core import marks
from fleet.core.constraints import HOST_LABEL, HostPort, PodTerm, Spread, Taint, selector
from fleet.scale_up.bounds import bounds
from testkit.builders import L, S, World, machine, pod, template
from testkit.run import Planner


def batch(count, **settings):
    world = World(**settings).pool("s", S).pool("l", L)
    job = template("2500m", kind="Job")
    world.cluster_fields["pending"] = tuple(pod(job, unschedulable=True) for _ in range(count))
    return world


def largest_order(world, now=0, planner=None):
    policy = (planner or Planner()).plan(world.snapshot(now)).policy
    group = world.group_id("l")
    return bounds(world.config, world.group_list(), policy, now)[group].max - world.groups["l"].get(
        "target", 0
    )


def test_a_large_node_is_not_bought_for_the_last_pod_of_a_batch():
    assert largest_order(batch(13)) == 2


def test_a_batch_that_fills_its_last_node_is_not_capped():
    assert largest_order(batch(18)) == 10
    assert largest_order(batch(13, features={"mixed_purchases": False})) == 10


def test_pods_that_ordered_nodes_will_take_are_not_counted_again():
    world = batch(19)
    world.groups["l"]["target"] = 1
    assert largest_order(world) == 2


def test_the_last_node_may_give_way_to_several_small_ones():
    assert largest_order(batch(14)) == 2


def test_a_smaller_pool_that_is_at_its_max_is_no_reason_for_a_cap():
    world = batch(13)
    world.pools["s"]["max"] = 0
    assert largest_order(world) == 10


def order_after_three(*others, seconds=2):
    """Three nodes, which would hold the batch, were ordered that long ago."""
    world, planner = batch(18), Planner()
    world.cluster_fields["pending"] += others
    planner.plan(world.snapshot(0))
    world.groups["l"]["target"] = 3
    planner.plan(world.snapshot(0))
    return largest_order(world, seconds, planner)


def test_nothing_more_is_bought_for_pods_that_the_ordered_nodes_will_hold():
    assert order_after_three() == 0
    assert order_after_three(pod(template(9), unschedulable=True)) > 0


def test_while_a_node_boots_the_next_batch_has_two_seconds_to_gather():
    world, planner = batch(3), Planner()
    planner.plan(world.snapshot(0))
    world.groups["l"]["target"] = 1
    assert largest_order(world, 5, planner) == 0
    world.cluster_fields["pending"] += (pod(template(15), unschedulable=True, created=10),)
    assert planner.plan(world.snapshot(10.5)).wake_at == 12
    assert [largest_order(world, now, planner) for now in (11, 12)] == [0, 9]


@pytest.mark.parametrize(
    "fields",
    [
        {"inline_disks": True},
        {"device_claims": True},
        {"extended": (("acme/fpga", 1),)},
        {"pod_terms": (PodTerm((), (), HOST_LABEL, anti=True, required=True, namespace_selector=()),)},
    ],
)
def test_the_autoscaler_is_left_to_buy_for_pods_that_the_ordered_nodes_may_not_take(fields):
    assert order_after_three(pod(template("10m", **fields), unschedulable=True)) == 7


def test_no_purchase_waits_for_nodes_that_are_long_overdue_or_of_unknown_age():
    assert (order_after_three(seconds=299), order_after_three(seconds=300)) == (0, 7)
    world = batch(18)
    world.groups["l"]["target"] = 3
    assert largest_order(world) == 7


@pytest.mark.parametrize("hopeless", [template(99), template(1, node_terms=(selector({"disk": "ssd"}),))])
def test_a_pod_that_no_machine_will_ever_take_does_not_lift_the_caps(hopeless):
    assert order_after_three(pod(hopeless, unschedulable=True)) == 0


@pytest.mark.parametrize(("age", "order"), [(10, 7), (300, 0)])
def test_the_autoscaler_has_time_to_buy_for_a_label_that_only_a_real_node_has_shown(age, order):
    world, planner = batch(18), Planner()
    seen = world.node("l", labels={"pool": "l", "disk": "ssd"})
    planner.plan(world.snapshot(-1))
    del world.nodes[seen]
    choosy = template(1, node_terms=(selector({"disk": "ssd"}),))
    world.cluster_fields["pending"] += (pod(choosy, unschedulable=True, created=-age),)
    planner.plan(world.snapshot(0))
    world.groups["l"]["target"] = 3
    planner.plan(world.snapshot(0))
    assert largest_order(world, 2, planner) == order


def test_after_a_purchase_the_rest_of_a_batch_waits_for_a_new_plan_but_not_for_a_dead_planner():
    world = batch(13)
    policy = Planner().plan(world.snapshot(0)).policy
    world.groups["l"]["target"] = 2

    def small_max(policy, now):
        return bounds(world.config, world.group_list(), policy, now)[world.group_id("s")].max

    assert (small_max(policy, 1), small_max(policy, 21)) == (0, 10)
    assert small_max(Planner().plan(world.snapshot(1)).policy, 1) == 10


@pytest.mark.parametrize(("pods", "cpu", "short"), [(1, 3, False), (2, 3, True), (2, 99, False)])
def test_the_policy_says_when_pods_need_more_than_an_earlier_leader_ordered(pods, cpu, short):
    world = World().pool("s", S)
    world.groups["s"]["target"] = 1
    world.cluster_fields["pending"] = tuple(pod(template(cpu), unschedulable=True) for _ in range(pods))
    assert Planner().plan(world.snapshot(10)).policy.short == short


@pytest.mark.parametrize(("pods", "least", "spare"), [(2, 0, 0), (1, 0, 1), (0, 0, 2), (0, 1, 1)])
def test_of_a_held_up_order_only_what_pods_or_a_minimum_need_is_wanted(pods, least, spare):
    world = World().pool("s", S, min=least)
    world.groups["s"] |= {"target": 2, "held_up": 2}
    world.cluster_fields["pending"] = tuple(pod(template(3), unschedulable=True) for _ in range(pods))
    assert Planner().plan(world.snapshot(10)).policy.unwanted[world.group_id("s")] == spare


@pytest.mark.parametrize("held_up", [0, 1])
def test_a_held_up_order_gives_way_to_a_later_one_that_holds_its_pod_too(held_up):
    world = World().pool("s", S).pool("l", L)
    world.groups["s"] |= {"target": 1, "held_up": 1}
    world.groups["l"] |= {"target": 1, "held_up": held_up}
    world.cluster_fields["pending"] = tuple(pod(template(3), unschedulable=True) for _ in range(2))
    assert Planner().plan(world.snapshot(10)).policy.unwanted == {world.group_id("s"): 1}


@pytest.mark.parametrize(
    "fields",
    [
        {"host_ports": (HostPort("TCP", 80),)},
        {"spreads": (Spread(selector({"app": "one"}), HOST_LABEL, 1, required=True, min_domains=4),)},
    ],
)
@pytest.mark.parametrize(("pods", "order"), [(3, 0), (4, 7)])
def test_ordered_nodes_cover_only_as_many_pods_as_their_rules_allow(fields, pods, order):
    one = template("10m", app="one", **fields)
    assert order_after_three(*[pod(one, unschedulable=True) for _ in range(pods)]) == order


def test_a_pod_nominated_to_a_draining_node_holds_up_no_purchase():
    world = World().pool("l", L)
    name = world.node("l", template(1), taints=(Taint(marks.DRAINING_TAINT, "", "NoSchedule"), marks.CLOSED))
    world.cluster_fields["pending"] = (pod(template(1), nominated=name), pod(template(3), unschedulable=True))
    assert Planner().plan(world.snapshot(1)).policy.caps == {}


@pytest.mark.parametrize(("others", "capped"), [(0, True), (1, False)])
def test_a_gpu_group_is_capped_while_its_node_starts_unless_another_pod_needs_one_more(others, capped):
    gpu = machine(8, 32, 1.0, gpu=1)
    world = World().pool("g", gpu)
    world.node("g", allocatable=gpu.allocatable._replace(gpu=0), created=100)
    templates = [template(6, app="train", gpu=1), *[template(6)] * others]
    world.cluster_fields["pending"] = tuple(pod(each, unschedulable=True, created=50) for each in templates)
    assert bool(Planner().plan(world.snapshot(110)).policy.caps) == capped


def test_a_pod_that_needs_a_gpu_lifts_no_cap_from_the_groups_that_it_cannot_use():
    world, planner = World().pool("s", S).pool("l", L).pool("g", machine(8, 32, 1.0, gpu=1)), Planner()
    planner.plan(world.snapshot(0))
    world.groups["l"]["target"] = 1
    templates = template(3), template(3), template(1, app="train", gpu=1)
    world.cluster_fields["pending"] = tuple(pod(each, unschedulable=True) for each in templates)
    assert planner.plan(world.snapshot(60)).policy.caps == {world.group_id("s"): 0, world.group_id("l"): 1}


def test_while_a_node_is_closed_nothing_is_bought_for_a_pod_that_no_plan_has_seen():
    world, planner = World().pool("base", S, kind="fixed").pool("l", L), Planner()
    for _ in range(4):
        world.node("base", template(1))
    world.node("l", template(1))
    world.groups["l"]["target"] = 1
    assert largest_order(world, 0, planner) == 9
    assert largest_order(world, 3600, planner) == 0
    world.cluster_fields["pending"] = tuple(pod(template(15), unschedulable=True, created=3601) for _ in "ab")
    assert largest_order(world, 3601, planner) > 0
