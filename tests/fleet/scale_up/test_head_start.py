import random

import pytest

from fleet.core.constraints import Taint, selector
from fleet.model.nodes import NodeInfo
from fleet.scale_up.bounds import bounds
from testkit.builders import S, World, machine, pod, template
from testkit.run import Planner

ONE, FOUR = machine(8, 32, 0.9, gpu=1), machine(32, 128, 3.0, gpu=4)
TRAIN = template(4, kind="Job", gpu=1)


class Story:
    def __init__(self, **settings):
        self.world = World(**settings).pool("s", S).pool("one", ONE, max=99).pool("four", FOUR, max=99)
        self.world.cluster_fields["pending"] = ()
        self.planner = Planner()
        self.orders(0)

    def arrive(self, at, count=1, of=TRAIN, **fields):
        pods = tuple(pod(of, created=at, **{"unschedulable": True} | fields) for _ in range(count))
        self.world.cluster_fields["pending"] += pods
        return self

    def orders(self, now):
        self.plan = self.planner.plan(self.world.snapshot(now))
        return self.beyond_target("min", now)

    def beyond_target(self, bound, now):
        """By pool, under the last plan."""
        groups = self.world.group_list()
        limits = bounds(self.world.config, groups, self.plan.policy, now)
        return {g.pool: more for g in groups if (more := getattr(limits[g.id], bound) - g.target) > 0}

    def buy(self, orders):
        for group in self.world.group_list():
            self.world.groups[group.pool]["target"] = group.target + orders.get(group.pool, 0)


def test_a_batch_is_ordered_as_a_mix_once_pods_have_stopped_coming():
    story = Story().arrive(10, 4)
    assert (story.orders(12), story.plan.wake_at) == ({}, 13)
    assert story.arrive(12).orders(14) == {}
    assert story.orders(15) == {"four": 1, "one": 1}
    (order,) = story.plan.head_starts
    assert "1 x us-central1-a/four runs 4 pending pod(s) for $3.0000/h" in order.message


def test_the_autoscaler_can_buy_nothing_else_meanwhile_and_takes_over_before_its_own_wait_ends():
    story = Story().arrive(10)
    assert story.orders(34) == story.beyond_target("max", 34) == {"one": 1}
    assert story.orders(35) == {}
    assert story.beyond_target("max", 35) == {"s": 10, "one": 99, "four": 99}


def test_an_order_lapses_when_the_autoscaler_has_just_bought_something_else():
    story = Story().arrive(10)
    assert story.orders(13)
    story.buy({"four": 1})
    assert story.beyond_target("min", 13.5) == story.orders(14) == {}


def test_a_node_that_goes_meanwhile_is_not_bought_again_and_does_not_hide_the_purchase():
    story = Story()
    story.world.node("one", TRAIN)
    story.orders(1)
    assert story.arrive(10).orders(13) == {"one": 1}
    story.world.nodes.clear()
    assert story.beyond_target("min", 13.5) == {"one": 1}
    story.world.groups["one"] |= {"target": 1, "members": frozenset({"the new VM"})}
    assert story.beyond_target("min", 15) == {}


def test_a_pod_waits_for_the_gpu_of_one_that_is_terminating():
    story = Story()
    name = story.world.node("one")
    story.world.nodes[name] = NodeInfo(story.world.nodes[name].node, (pod(TRAIN, terminating=True),))
    story.orders(1)
    assert story.arrive(10).orders(13) == {}


def test_a_node_that_is_starting_takes_only_as_many_pods_as_it_holds():
    story = Story()
    story.world.node("one", ready=False)
    story.orders(1)
    assert story.arrive(10, 2).orders(13) == {"one": 1}
    story.world.groups["one"]["ban"] = "out of stock"
    assert story.orders(14) == {}


def test_a_later_pod_takes_the_room_on_order_before_it_gets_a_node_of_its_own():
    story = Story().arrive(10, 3)
    story.buy({"four": 1})
    assert story.orders(14) == story.arrive(20).orders(23) == {}
    assert story.arrive(30).orders(33) == {"one": 1}


def test_a_pod_whose_order_was_lost_is_left_to_the_autoscaler():
    story = Story().arrive(10)
    story.buy(story.orders(13))
    story.orders(14)
    story.buy({"one": -1})
    assert story.orders(15) == story.arrive(16).orders(19) == {}


@pytest.mark.parametrize(
    "doubt",
    [
        {"of": template(3)},
        {"of": template(4, gpu=1, inline_disks=True)},
        {"claims": ("default/unread",)},
        {"of": template(4, gpu=1, priority=-11)},
        {"of": template(4, gpu=8)},
        {"unschedulable": False},
        {"provided_for": True},
        {"terminating": True},
        {"count": 51},
    ],
)
def test_whatever_is_in_doubt_is_left_to_the_autoscaler(doubt):
    assert Story().arrive(10, **doubt).orders(13) == {}


def test_pods_that_would_share_the_gpu_nodes_are_bought_for_with_them():
    assert Story().arrive(10).arrive(10, of=template(3)).orders(13) == {}
    elsewhere = template(3, node_terms=(selector({"pool": "s"}),))
    assert Story().arrive(10).arrive(10, of=elsewhere).orders(13) == {"one": 1}


def test_it_keeps_to_the_switch_and_the_limits():
    assert Story(features={"gpu_head_start": False}).arrive(10).orders(13) == {}
    assert Story(limits={"cost_per_hour": 2}).arrive(10, 4).orders(13) == {"one": 2}


@pytest.mark.parametrize(
    "state",
    [{}, {"allocatable": ONE.allocatable._replace(gpu=0)}, {"taints": (Taint("agent", "", "NoSchedule"),)}],
    ids=["ready", "no driver yet", "start-up taint"],
)
def test_nothing_is_ordered_beside_a_node_that_has_room_or_soon_will(state):
    story = Story()
    name = story.world.node("one", **state)
    story.orders(1)
    assert story.arrive(10).orders(13) == {}
    story.world.nodes[name] = NodeInfo(story.world.nodes[name].node, (pod(TRAIN),))
    assert story.orders(14) == {"one": 1}


@pytest.mark.parametrize("seed", range(20))
def test_any_batch_is_ordered_once_with_a_gpu_for_each_and_no_idle_node(seed):
    rng, story = random.Random(seed), Story()
    for _ in range(rng.randint(1, 5)):
        story.arrive(10, rng.randint(1, 10), template(rng.randint(1, 20), kind="Job", gpu=rng.randint(1, 3)))
    pods, orders = story.world.cluster_fields["pending"], story.orders(13)
    assert orders.get("one", 0) + 4 * orders.get("four", 0) >= sum(p.template.requests.gpu for p in pods)
    assert sum(orders.values()) <= len(pods)
    story.buy(orders)
    assert not any(story.orders(now) for now in range(14, 40, 5))


def test_a_purchase_of_machines_without_gpus_does_not_cost_a_pod_its_head_start():
    story = Story().arrive(10)
    story.buy({"s": 1})
    assert story.orders(11) == {}
    assert story.orders(13) == {"one": 1}
