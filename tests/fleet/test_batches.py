from fleet.bounds import bounds
from fleet.planner import Planner
from tests.builders import L, S, World, pod, shape


def batch(count, **settings):
    world = World(**settings).pool("s", S).pool("l", L)
    job = shape("2500m", kind="Job")
    world.cluster_fields["pending"] = tuple(pod(job, unschedulable=True) for _ in range(count))
    return world


def largest_order(world):
    advice = Planner().plan(world.scene(0)).advice
    group = world.group_id("l")
    return bounds(world.config, world.group_list(), advice, 0)[group].max - world.groups["l"].get("target", 0)


def test_a_large_node_is_not_bought_for_the_last_pod_of_a_batch():
    assert largest_order(batch(13)) == 2


def test_a_batch_that_fills_its_last_node_is_not_capped():
    assert largest_order(batch(18)) == 10
    assert largest_order(batch(13, features={"mixed_purchases": False})) == 10


def test_pods_that_ordered_nodes_will_take_are_not_counted_again():
    world = batch(19)
    world.groups["l"]["target"] = 1
    assert largest_order(world) == 2
