"""Running work is not harmed by a move, and the autoscaler and Spillway agree on what may move."""

import time

from fleet.core import marks
from testkit import M, S
from tests.e2e.scenes import add_a_fixed_replica, annotations, code, only_on, pods_on, states, taints

SMALL = {"cpu": "100m", "memory": "100Mi"}


def test_with_no_surges_slow_replicas_come_home_one_at_a_time_and_an_only_replica_stays(world):
    world.elastic("burst", S, size=3, disruption_budget="100%")
    world.deploy("shop", 2, cpu="3", annotations={"test/ready-in": "20"})
    world.deploy("single", 1, cpu="3")
    world.until(lambda: world.ready() == 3)
    shop, single = world.watch_ready("shop"), world.watch_ready("single")
    world.fixed("base", 3, S)

    world.start(features={"surge": False})
    world.until(lambda: world.ready("shop", "base") == 2 and len(world.nodes("burst")) == 1, 240)
    world.loops(5)

    assert (shop.least, single.least, len(world.evictions())) == (1, 1, 2)
    assert code(world, *world.nodes("burst")) == "availability"


def test_nodes_stay_for_a_stopping_pod_a_volume_being_made_and_a_users_annotation(world):
    world.elastic("burst", S, size=5, idle_time="15s")
    stopping, provisioning, pinned, tolerant, idle = world.nodes()
    world.storage_class("slow", provision_time=3600)
    slow = {"annotations": {"test/stops-in": "3000"}, "terminationGracePeriodSeconds": 21600}
    with only_on(world, stopping):
        world.deploy("worker", 1, cpu="3", **slow)
        world.until(lambda: world.ready("worker"))
    with only_on(world, provisioning):
        world.deploy("db", 1, cpu="3", volumes=[world.claim("data", "slow")])
        world.until(lambda: "selected-node" in str(world.kube.get("persistentvolumeclaims/data")))
    here = {"nodeSelector": {"kubernetes.io/hostname": tolerant}, "tolerations": [{"operator": "Exists"}]}
    world.deploy("operator", 1, **here, **SMALL)
    world.scale("worker", 0)
    world.bare_pod("queued", schedulingGates=[{"name": "example.com/quota"}], **SMALL)

    world.replica.start_spillway()
    world.replica.start_autoscaler()
    world.until(lambda: states(world, "burst")[pinned] == marks.HELD)
    theirs = {marks.SCALE_DOWN_DISABLED: "true"}
    world.kube.patch(f"nodes/{pinned}", {"metadata": {"annotations": theirs}})
    world.until(world.deleted)
    world.loops(8)

    assert (world.deleted(), world.moves()) == ([idle], [])
    codes = [code(world, name) for name in (stopping, provisioning, pinned, tolerant)]
    assert codes == ["terminating", "volume", "scale-down-disabled", "lands-back"]
    assert annotations(world, pinned) == theirs


def test_a_job_cannot_land_on_a_node_that_is_about_to_be_drained(world):
    world.elastic("burst", S, size=1)
    (node,) = world.nodes()
    world.deploy("web", 1, **SMALL)
    world.until(lambda: world.ready("web"))
    add_a_fixed_replica(world, "web")
    world.start({"scale-down-unneeded-time": "10s"}, features={"surge": False})
    world.until(lambda: marks.CLOSED.key in taints(world, node))

    drawn = {
        "weight": 100,
        "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]},
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [drawn]}}
    world.job(
        "report",
        affinity=affinity,
        tolerations=[{"operator": "Exists", "effect": "PreferNoSchedule"}],
        **SMALL,
    )
    world.until(world.deleted)

    assert world.running("report", "base") == 1
    assert [name.split("-")[0] for name in world.moves()] == ["web"]


def test_a_pod_is_swapped_only_to_a_machine_that_runs_it_and_attaches_its_disk(world):
    world.elastic("n2", M.but(type="n2-standard-8"), size=1)
    world.elastic("arm", S.but(type="t2a-standard-4", price=0.05))
    world.elastic("n4", S.but(type="n4-standard-4", price=0.07))
    world.elastic("e2", S)
    world.storage_class("balanced")
    world.stateful_set("db", 1, "balanced", cpu="3")
    world.until(lambda: world.ready("db"))
    add_a_fixed_replica(world, "db", "statefulsets")
    count = world.watch_ready("db")

    world.start()
    world.until(lambda: world.ready("db", "e2") == 1 and world.size("n2") == 0, 240)
    world.loops(10)

    assert (world.created(), count.least) == (list(world.nodes("e2")), 1)


def test_pods_move_as_the_flags_of_the_autoscalers_pod_allow(world):
    world.elastic("burst", S, size=1)
    world.deploy("cache", 1, volumes=[{"name": "v", "emptyDir": {}}], **SMALL)
    daemon = {"cluster-autoscaler.kubernetes.io/daemonset-pod": "true"}
    world.bare_pod("agent", annotations=daemon, **SMALL)
    world.until(lambda: world.ready() == 2)
    (node,) = world.nodes()
    add_a_fixed_replica(world, "cache")
    flags = {"skip-nodes-with-local-storage": "false"}
    world.start(flags)
    world.until(lambda: code(world, node) == "local-storage")

    words = ["--cloud-provider=externalgrpc", "--skip-nodes-with-local-storage=false"]
    container = {"name": "main", "image": "cluster-autoscaler:v1.30.7", "args": words}
    world.bare_pod("autoscaler", containers=[container], nodeName=next(iter(world.nodes("base"))))

    world.until(lambda: world.deleted() == [node] and world.ready("cache", "base") == 2)


def test_a_rollout_leaves_the_fixed_nodes_full_and_evicts_nothing(world, record_property):
    world.fixed("base", 2, M)
    world.elastic("burst", M, idle_time="60s")
    world.start()
    world.deploy(
        "web", 40, cpu="850m", memory="100Mi", annotations={"test/ready-in": "6", "test/stops-in": "5"}
    )
    world.until(lambda: world.ready("web") == 40)
    before = pods_on(world, world.nodes("base"))
    time.sleep(3)

    world.rollout("web")
    world.until(lambda: world.rolled_out("web"), 240)

    after = pods_on(world, world.nodes("base"))
    record_property("on_fixed_nodes", (len(before), len(after)))
    assert len(before) == 18
    assert len(after) >= 0.8 * len(before)
    assert world.moves() == []
