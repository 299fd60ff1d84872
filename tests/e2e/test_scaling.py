"""Spillway behind the real autoscaler, scheduler and controllers."""

from testkit import M, S

THREE_CORES = {"cpu": "3", "memory": "100Mi"}


def test_the_overflow_grows_an_elastic_pool_node_by_node_to_its_limit_and_back(world):
    world.fixed("base", 3)
    world.elastic("burst", max=3)
    fixed = set(world.nodes("base"))
    world.start()
    world.deploy("web", 3, cpu="600m", memory="1000Mi")
    world.until(lambda: world.running("web", "base") == 3)

    for replicas in (4, 5, 6):
        world.scale("web", replicas)
        world.until(lambda replicas=replicas: world.running("web") == replicas)
        world.loops(1)
        assert len(world.created()) == world.size("burst") == replicas - 3
    world.scale("web", 7)
    world.until(lambda: world.pods("web", "Pending"))
    world.loops(3)
    assert (len(world.pods("web", "Pending")), len(world.created())) == (1, 3)

    log = world.replica.autoscaler.log
    assert log.count("call of best options to server") == 3
    assert log.count("Best option to resize: us-central1-a/burst-a") == 3
    assert "no options filtered" not in log

    world.scale("web", 0)
    world.until(lambda: not world.nodes("burst"))
    assert sorted(world.deleted()) == sorted(world.created("burst"))
    assert (world.size("burst"), set(world.nodes("base"))) == (0, fixed)
    assert not [write for write in world.cloud.writes if "/base" in write.mig]


def test_nodes_that_are_slow_to_become_ready_are_not_bought_twice(world):
    world.elastic("small", S)
    world.kubelet.not_ready_for = 90
    world.deploy("web", 5, **THREE_CORES)
    world.start()
    world.until(lambda: world.running("web") == 5, timeout=240)
    world.loops(2)
    assert (len(world.created()), world.deleted()) == (5, [])


def test_registered_nodes_outlive_the_provision_time(world):
    """The autoscaler's 15 minutes are cut to 15 s. The VM that never registers shows that they did pass."""
    (mig,) = world.elastic("small", S, size=1)
    (lost,) = world.elastic("lost", M)
    del world.kubelet.kinds[lost]
    world.cloud.resize(lost, 1)
    world.deploy("web", 1, **THREE_CORES)
    world.start({"max-node-provision-time": "15s"})
    world.until(lambda: world.cloud.mig(lost).target == 0)
    world.loops(3)
    (node,) = world.nodes().values()
    assert node["spec"]["providerID"] == f"gce://acme-prod/us-central1-a/{node['metadata']['name']}"
    assert (world.cloud.mig(mig).target, world.deleted(), world.running("web")) == (1, [], 1)


def test_a_pool_with_no_kube_env_grows_from_zero_for_pods_that_fit(world):
    world.elastic("small", S.but(kube_env=False))
    world.deploy("whole", 1, cpu="4", memory="100Mi")
    world.start()
    world.loops(3)
    assert world.created() == []
    world.deploy("half", 1, cpu="2", memory="4Gi")
    world.until(lambda: world.running("half"))
    world.loops(3)
    assert (len(world.created()), world.running("whole")) == (1, 0)


def test_no_node_is_bought_that_a_daemon_set_would_crowd(world):
    world.elastic("small", S)
    world.elastic("medium", M)
    world.daemon_set("agent", cpu="1200m", memory="100Mi")
    world.start()
    world.deploy("web", 1, **THREE_CORES)
    world.until(lambda: world.running("web") and world.running("agent"))
    world.loops(3)
    assert (len(world.created("medium")), world.created("small")) == (1, [])


def test_spot_stockouts_fall_back_to_on_demand_within_a_minute(world):
    spot = world.elastic("spot", S.but(spot=True), zones="abc")
    (on_demand,) = world.elastic("on-demand", S)
    world.cloud.stock_out(spot=True)
    world.start()
    world.deploy("web", 1, **THREE_CORES)
    world.until(lambda: world.running("web", "on-demand"))
    world.until(lambda: world.size("spot") == 0)

    *failed, last = orders = [write for write in world.cloud.writes if write.created]
    assert (sorted(write.mig for write in failed), last.mig) == (spot, on_demand)
    assert last.time - orders[0].time < 60
    assert sorted(world.deleted()) == sorted(world.created("spot"))
    assert "errorClass=OutOfResource" in world.replica.autoscaler.log


def test_an_autoscaler_restarted_in_mid_boot_buys_nothing_twice(world):
    world.fixed("base", 1)
    world.elastic("burst", zones="ab", max=10)
    world.deploy("web", 1)
    world.start()
    world.cloud.boot_time = 25
    world.scale("web", 4)
    world.until(lambda: len(world.created()) == 3, what="an order")
    world.replica.autoscaler.kill()
    world.replica.start_autoscaler()
    world.until(lambda: world.running("web") == 4, what="every pod to run")
    world.loops(3)
    assert len(world.created()) == 3
