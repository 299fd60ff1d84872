"""Where new pods are steered, and which pods a scale-in takes."""

import random
from collections import Counter

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.core import marks
from fleet.core.constraints import ZONE_LABEL, Spread, Taint, selector
from fleet.model.nodes import NodeInfo
from testkit.builders import L, S, World, machine, pod, template
from testkit.run import Planner

pytestmark = pytest.mark.usefixtures("replicated")

WEB = template("900m")
SPREAD = template("100m", spreads=(Spread(selector({"app": "web"}), ZONE_LABEL, 1, required=False),))


def tainted(world):
    return {
        name for name, v in Planner().plan(world.snapshot(0)).nodes.items() if marks.ELASTIC in v.marks.taints
    }


def write_costs(world, planner=None):
    changes = {each.name: cost for each, cost in (planner or Planner()).plan(world.snapshot(0)).costs}
    for name, info in world.nodes.items():
        pods = (msgspec.structs.replace(p, cost=changes.get(p.name, p.cost)) for p in info.pods)
        world.nodes[name] = NodeInfo(info.node, tuple(pods))
    return len(changes)


def scale_in_order(world):
    write_costs(world)
    return [
        p.node for p in sorted((p for h in world.nodes.values() for p in h.pods), key=lambda p: p.cost or 0)
    ]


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


def test_a_scale_in_empties_whole_nodes():
    world = pools()
    for _ in range(5):
        world.node("burst", *[WEB] * 4)
    assert sorted(Counter(scale_in_order(world)[:10]).values()) == [2, 4, 4]


def test_elastic_pods_go_before_fixed_ones_and_dear_before_cheap():
    world = pools().pool("dear", machine(4, 16, 0.145))
    nodes = [world.node(pool, WEB) for pool in ("base", "burst", "dear")]
    assert scale_in_order(world) == nodes[::-1]


def test_a_node_that_cannot_go_is_thinned_last():
    world = pools()
    pinned, free = world.node("burst", WEB, template("10m", kind=None)), world.node("burst", *[WEB] * 4)
    assert scale_in_order(world)[:5] == [free] * 4 + [pinned]


def test_a_foreign_cost_is_left_alone():
    world = pools()
    name = world.node("burst")
    world.nodes[name] = NodeInfo(world.nodes[name].node, (pod(WEB, node=name, foreign_cost=True),))
    assert write_costs(world) == 0


def test_a_scale_in_keeps_a_zone_spread_and_takes_elastic_pods_first_within_it():
    world = pools().pool("other", S, zone="us-central1-b")
    for pool, count in (("base", 2), ("burst", 2), ("other", 4)):
        world.node(pool, *[SPREAD] * count, name=pool)
    order = scale_in_order(world)
    assert [set(order[at : at + 2]) for at in (0, 2, 4, 6)] == [{"burst", "other"}] * 2 + [
        {"base", "other"}
    ] * 2


@given(st.sampled_from([WEB, SPREAD]), st.integers(2, 60), st.data())
def test_a_steady_cluster_gets_no_writes_and_one_more_pod_gets_few(of, nodes, data):
    world = pools()
    names = [world.node("burst" if n % 3 else "base", *[of] * 3) for n in range(nodes)]
    write_costs(world)
    assert write_costs(world) == 0
    add_pod(world, data.draw(st.sampled_from(names)), of)
    assert write_costs(world) <= 4
    assert write_costs(world) == 0


def test_a_pod_that_tips_the_balance_of_cpu_and_memory_rewrites_only_its_own_node():
    world, planner = World().pool("burst", S, max=500), Planner()
    for _ in range(20):
        world.node("burst", template("1950m", "1Gi"))
        name = world.node("burst", template("1950m", "13Gi"))
    add_pod(world, name, template("100m", "0"))
    write_costs(world, planner)
    add_pod(world, name, template("0", "1Gi"))
    assert write_costs(world, planner) <= 3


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


@given(st.lists(st.tuples(st.integers(1, 400), st.integers(1, 40)), min_size=1, max_size=150))
def test_the_mix_stands_for_all_the_pods_however_many_kinds_there_are(sizes):
    world = pools()
    world.node("burst", *[template(f"{cpu}0m", f"{memory**3}Mi") for cpu, memory in sizes])
    mix = Planner().plan(world.snapshot(0)).policy.valuation.mix
    assert len(mix) <= 32
    # Pods within a quarter of each other's size are one kind.
    cpu = sum(kind.weight * kind.template.requests.cpu for kind in mix)
    assert cpu == pytest.approx(10 * sum(cpu for cpu, _ in sizes), rel=0.26)


def test_small_pods_keep_their_share_of_a_mix_of_many_kinds():
    world = pools()
    large = [template(4, f"{2**n}Mi", gpu=gpu) for n in range(20) for gpu in (0, 1)]
    world.node("burst", *large, *[template(1, f"{2**n}Mi", gpu=gpu) for n in range(20) for gpu in (0, 1)])
    mix = Planner().plan(world.snapshot(0)).policy.valuation.mix
    assert sum(kind.weight for kind in mix if kind.template.requests.cpu == 1000) == pytest.approx(
        40, rel=0.15
    )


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
