from spillway import foresight
from testkit.builders import L, S, World, template

NOW = 1e9


def with_a_large_node_to_spare():
    world, db = (
        World().pool("base", S, kind="fixed").pool("large", L).pool("small", S),
        template(2, kind="StatefulSet"),
    )
    world.node("base", db)
    return world, world.nodes[world.node("large", db, name="big")].pods[0]


def test_a_swap_is_listed_with_its_purchase_and_each_pod_that_it_moves():
    world, pod = with_a_large_node_to_spare()
    assert foresight.look(world.snapshot(NOW)) == [
        "take the elastic bill from $0.560/h to an estimated $0.140/h if demand stays as it is, "
        "with 1 eviction, 0 surges and 0 pods moved with a gap",
        "first buy new-small-1 (m-4-16 in us-central1-a/small, $0.140/h)",
        f"then remove big (m-16-64 in us-central1-a/large, $0.560/h): evict {pod.key} to new-small-1",
    ]


def test_a_settled_cluster_has_no_steps():
    world = World().pool("small", S)
    world.node("small", template(3))
    assert foresight.look(world.snapshot(NOW)) == []


def test_a_look_that_is_cut_short_says_so():
    lines = foresight.look(with_a_large_node_to_spare()[0].snapshot(NOW), lambda: True)
    assert lines == ["go on to more swaps or moves than there was time to work out"]
