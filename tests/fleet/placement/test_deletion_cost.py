"""Which pods a scale-in takes."""

from collections import Counter

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.core.constraints import ZONE_LABEL, Spread, selector
from fleet.model.nodes import NodeInfo
from testkit.builders import S, World, machine, pod, template
from testkit.run import Planner

pytestmark = pytest.mark.usefixtures("replicated")

WEB = template("900m")
SPREAD = template("100m", spreads=(Spread(selector({"app": "web"}), ZONE_LABEL, 1, required=False),))


def add_pod(world, name, of):
    world.nodes[name] = NodeInfo(world.nodes[name].node, (*world.nodes[name].pods, pod(of, node=name)))


def pools():
    return World().pool("base", S, kind="fixed").pool("burst", S, max=500)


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
    # Among a few pods, one more changes the share that has to go before each node is empty.
    assert write_costs(world) <= (10 if nodes > 15 else 3 * nodes + 1)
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
