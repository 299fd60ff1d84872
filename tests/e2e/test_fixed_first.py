"""Fixed nodes fill first, elastic ones empty first, and they are handed back."""

import time

from fleet.core import marks
from testkit import M, S
from tests.e2e.scenes import costs, events, only_on, pods_on, priced, settle, states, taints

ZONE = "topology.kubernetes.io/zone"


def test_scale_in_takes_the_elastic_pods_and_their_nodes_go_within_90_seconds(world, record_property):
    world.fixed("base", 3)
    world.elastic("burst", quick=False)
    world.start()
    world.deploy("web", 6)
    world.until(lambda: world.ready("web") == 6)
    # Restarted, the fixed nodes' pods are the youngest, which a ReplicaSet would otherwise take first.
    for name in pods_on(world, world.nodes("base")):
        world.kube.delete(f"pods/{name}")
        world.until(lambda: world.ready("web") == 6)
    at_home = pods_on(world, world.nodes("base"))
    world.until(lambda: priced(world, "web") == pods_on(world, world.nodes("burst")))
    assert len(at_home) == len(world.created()) == 3

    scaled = time.monotonic()
    world.scale("web", 3)
    world.until(lambda: len(world.deleted()) == 3)
    record_property("seconds_to_delete", round(took := time.monotonic() - scaled))

    assert 60 <= took <= 90
    assert pods_on(world, world.nodes()) == at_home
    assert world.moves() == []
    assert events(world, "Released").keys() == set(world.deleted())


def test_new_pods_prefer_fixed_nodes_and_overflow_without_a_toleration(world):
    world.fixed("base", 2)
    world.elastic("burst", size=2, min=2, max=2)
    world.start()
    world.until(lambda: all(taints(world, name) == [marks.ELASTIC.key] for name in world.nodes("burst")))

    world.deploy("web", 6, cpu="300m", memory="100Mi")
    world.until(lambda: world.running("web") == 6)
    assert world.running("web", "base") == 6

    world.scale("web", 12)
    world.until(lambda: world.running("web") == 12)


def test_stranded_pods_come_home_unless_they_must_not_move(world):
    world.fixed("base", 4)
    world.elastic("burst")
    world.deploy("blue", 4)
    world.until(lambda: world.running("blue", "base") == 4)
    world.start()
    world.deploy("green", 3)
    world.deploy("pinned", 1, annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"})
    world.until(lambda: world.running(pool="burst") == 4)
    stranded = pods_on(world, world.nodes(), "green")
    (pinned,) = world.pods("pinned")

    world.scale("blue", 0)
    world.until(lambda: world.running("green", "base") == 3 and len(world.nodes("burst")) == 1, 300)
    world.loops(5)

    assert sorted(world.moves()) == stranded
    assert states(world, "burst") == {pinned["spec"]["nodeName"]: marks.HELD}
    assert "safe-to-evict" in events(world, "ScaleDownBlocked")[pinned["spec"]["nodeName"]]
    world.scale("pinned", 0)
    world.until(lambda: world.size("burst") == 0)
    assert len(world.created()) == 4


def test_scale_in_empties_whole_nodes(world):
    world.elastic("burst", size=5, idle_time="1h")
    world.deploy("web", 20, cpu="230m", memory="100Mi")
    world.until(lambda: world.running("web") == 20)
    world.start()
    world.until(lambda: len(priced(world, "web")) == 20)

    world.scale("web", 10)
    world.until(lambda: len(world.pods("web")) == 10)

    assert sorted(len(pods_on(world, [name])) for name in world.nodes()) == [0, 0, 2, 4, 4]
    assert world.moves() == []


def test_scale_in_spares_fixed_nodes_and_a_cost_set_by_someone_else(world):
    world.fixed("base", 15)
    world.elastic("burst", size=5)
    world.deploy("web", 20)
    world.until(lambda: world.running("web") == 20)
    at_home, (theirs, *ours) = (pods_on(world, world.nodes(pool)) for pool in ("base", "burst"))
    world.kube.patch(f"pods/{theirs}", {"metadata": {"annotations": {marks.DELETION_COST: "-7"}}})
    world.start()
    world.until(lambda: priced(world, "web") == [theirs, *ours])
    settle(world)
    assert costs(world, "web")[theirs] == "-7"

    world.scale("web", 15)
    world.until(lambda: world.size("burst") == 0)

    assert pods_on(world, world.nodes()) == at_home
    assert world.moves() == []


def test_scale_in_keeps_a_workload_spread_over_zones(world):
    world.elastic("burst", size=2, zones="ab", idle_time="1h")
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    world.deploy("web", 12, cpu="300m", memory="100Mi", topologySpreadConstraints=[spread])
    world.until(lambda: world.running("web") == 12)
    world.start()
    world.until(lambda: len(priced(world, "web")) == 12)

    world.scale("web", 6)
    world.until(lambda: len(world.pods("web")) == 6)

    zones = {name: node["metadata"]["labels"][ZONE][-1] for name, node in world.nodes().items()}
    assert sorted(zones[pod["spec"]["nodeName"]] for pod in world.pods("web")) == list("aaabbb")
    assert len({pod["spec"]["nodeName"] for pod in world.pods("web")}) == 2


def test_a_steady_cluster_gets_no_writes_and_one_more_pod_only_a_few(world):
    world.fixed("base", 1, S)
    world.elastic("burst", S, size=8, min=8)
    with only_on(world, *world.nodes("base")):
        world.deploy("web", 13, cpu="300m", memory="100Mi")
        world.until(lambda: world.running("web") == 13)
    world.scale("web", 110)
    world.until(lambda: world.running("web") == 110)
    world.start()
    world.until(lambda: len(priced(world, "web")) == 97)
    settle(world)

    steady = len(world.writes())
    world.loops(10)
    assert world.writes()[steady:] == []

    world.scale("web", 111)
    world.until(lambda: len(priced(world, "web")) == 98)
    settle(world)
    # At most the 13 pods that share its node, and a few taints.
    assert len(world.writes()[steady:]) <= 13 + 5


def test_a_real_node_corrects_its_template(world):
    world.elastic("small", S.but(allocatable=S.allocatable | {"memory": "12288Mi"}))
    world.elastic("medium", M)
    world.kubelet.not_ready_for = 5
    world.start()

    # It fits the 14 GiB that the template promises, and not the 12 GiB that a node turns out to have.
    world.deploy("web", 1, cpu="1", memory="13Gi")
    world.until(lambda: world.running("web", "medium") == 1 and world.size("small") == 0, 240)
    world.loops(10)

    assert (len(world.created("small")), len(world.created("medium"))) == (1, 1)
    warnings = world.kube.list("events", fieldSelector="source=spillway,type=Warning")
    assert any("small-a" in event["message"] and "memory" in event["message"] for event in warnings)
