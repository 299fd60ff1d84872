"""Where new pods are steered."""

import random

import msgspec
import pytest

from fleet.core import marks
from fleet.core.constraints import Taint
from fleet.model.nodes import NodeInfo
from testkit.builders import L, S, World, pod, template
from testkit.run import Planner

pytestmark = pytest.mark.usefixtures("replicated")

WEB = template("900m")


def tainted(world):
    return {
        name for name, v in Planner().plan(world.snapshot(0)).nodes.items() if marks.ELASTIC in v.marks.taints
    }


def add_pod(world, name, of):
    world.nodes[name] = NodeInfo(world.nodes[name].node, (*world.nodes[name].pods, pod(of, node=name)))


def pools():
    return World().pool("base", S, kind="fixed").pool("burst", S, max=500)


def test_pods_are_steered_to_fixed_nodes_then_to_the_fullest_elastic_one():
    world = pools()
    base = world.node("base", *[WEB] * 3)
    fullest, half, nearly_empty = (world.node("burst", *[WEB] * count) for count in (3, 2, 1))
    assert tainted(world) == {fullest, half, nearly_empty}
    add_pod(world, base, WEB)
    assert tainted(world) == {half, nearly_empty}


@pytest.mark.parametrize("seed", range(10))
def test_a_drain_or_a_swap_leaves_the_other_nodes_steered_as_they_were(seed):
    rng, world = random.Random(seed), World().pool("l", L)
    sizes = [template(cores, app=f"app-{cores}") for cores in (1, 2, 3, 5)]
    for _ in range(6):
        world.node("l", *rng.choices(sizes, k=3))
    before = tainted(world)
    for name, info in list(world.nodes.items()):
        swap = f'{{"at":0,"old":["{name}"],"buy":["us-central1-a/l"],"after":0}}'
        draining = {"taints": (Taint(marks.DRAINING_TAINT, "", "NoSchedule"),)}
        world.nodes[name] = NodeInfo(msgspec.structs.replace(info.node, **draining), info.pods)
        assert tainted(world) == before | {name}
        world.nodes[name] = NodeInfo(
            msgspec.structs.replace(info.node, annotations={marks.REPLACES: swap}), info.pods
        )
        world.node("l", name="new", created=1)
        assert tainted(world) == before | {name, "new"}
        world.nodes[name] = info
        del world.nodes["new"]


def test_pods_that_no_fixed_node_could_ever_run_do_not_make_the_fixed_nodes_full():
    world = pools().pool("large", L)
    world.node("base", WEB)
    elastic = {world.node("burst", WEB) for _ in range(3)} | {world.node("large", template(12, app="big"))}
    assert tainted(world) == elastic


def test_room_on_a_fixed_node_that_pods_may_not_use_does_not_count():
    world = pools()
    world.node("base", *[WEB] * 4)
    world.node("base", taints=(Taint("node-role.kubernetes.io/control-plane", "", "NoSchedule"),))
    _fullest, *rest = (world.node("burst", *[WEB] * count) for count in (3, 2, 1))
    assert tainted(world) == set(rest)


def steering(kind, **settings):
    world = World(**settings).pool("l", L)
    small, large = template(1, kind=kind), template(7, kind=kind)
    for name, templates in {"full": (large, large), "half": (large, small), "emptiest": (small,)}.items():
        world.node("l", *templates, name=name)
    decisions = Planner().plan(world.snapshot(0)).nodes.values()
    return [sum(taint in marks.STEERING for taint in decision.marks.taints) for decision in decisions]


def test_only_jobs_bring_a_second_taint_and_not_where_load_is_a_soft_taint():
    assert steering("Job") == [0, 1, 2]
    assert max(steering("ReplicaSet")) == 1
    assert max(steering("Job", load={"prometheus": "http://127.0.0.1:1", "cpu": "70%", "mode": "soft"})) == 1


def test_jobs_that_start_and_end_retaint_few_nodes():
    rng, world, planner = random.Random(2), pools().pool("l", L, max=500), Planner()
    jobs = [template(f"{cpu}m", f"{3 * cpu}Mi", kind="Job") for cpu in (250, 400, 500, 800)]
    names = [world.node("l", *rng.choices(jobs, k=rng.randint(15, 26))) for _ in range(100)]
    last, writes = {}, 0
    for now in range(200):
        taints = {name: v.marks.taints for name, v in planner.plan(world.snapshot(now)).nodes.items()}
        writes += sum(last.get(name, taints[name]) != taints[name] for name in names)
        last, job = taints, rng.choice(jobs)
        if now % 2:
            roomy = [name for name in names if world.nodes[name].free.holds(job.requests)]
            add_pod(world, min(roomy, key=lambda n: (len(taints[n]), -world.nodes[n].free.cpu)), job)
        else:
            info = world.nodes[rng.choice(names)]
            world.nodes[info.node.name] = NodeInfo(info.node, info.pods[1:])
    assert 0 < writes < 400
