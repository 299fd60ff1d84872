"""The models of the scheduler and the ReplicaSet controller."""

from fleet.core import marks
from fleet.plan import NodeMarks
from simulator import scheduler, workloads
from simulator.scheduler import Scheduler
from tests.simulator.scenarios import put, replica_set, world_of


def spread(world, score, replicas):
    workloads.scale(world, replica_set(world, 0.5), replicas)
    Scheduler(world, score).run()
    return [len(node.pods) for node in world.open]


def test_the_stock_scheduler_spreads_and_the_packing_one_packs():
    assert spread(world_of(3), scheduler.stock, 6) == [2, 2, 2]
    assert sorted(spread(world_of(3), scheduler.packing, 8)) == [0, 1, 7]


def test_a_soft_taint_outweighs_spreading_until_the_other_nodes_are_full():
    world = world_of(2)
    world.open[0].mark(NodeMarks(taints=(marks.ELASTIC,)))
    assert spread(world, scheduler.stock, 9) == [2, 7]


def test_even_the_packing_scheduler_avoids_a_deletion_candidate():
    world = world_of(2)
    put(world, replica_set(world, 1, "other"), world.open[0])
    world.open[0].candidate = True
    assert spread(world, scheduler.packing, 2) == [1, 2]


def test_scale_in_takes_pending_then_cheap_then_crowded_then_young_pods():
    world = world_of(4)
    web = replica_set(world, 0.5)
    a, b, c, d = world.open
    oldest, cheap, crowded = put(world, web, a), put(world, web, b), put(world, web, c)
    cheap.cost = -5
    world.now = 900
    younger, twin = put(world, web, d), put(world, web, c)
    crowded.scheduled = 500
    world.create(web)
    world.now = 1000
    gone = []
    while web.pods:
        before = set(web.pods)
        workloads.scale(world, web, len(before) - 1)
        gone += before - set(web.pods)
    assert gone[1:] == [cheap, twin, younger, crowded, oldest]


def test_one_scale_in_ranks_its_pods_once():
    world = world_of(2)
    web = replica_set(world, 0.5)
    for node in [world.open[0]] * 3 + [world.open[1]] * 2:
        put(world, web, node)
    workloads.scale(world, web, 2)
    assert [len(node.pods) for node in world.open] == [0, 2]
