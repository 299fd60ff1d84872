"""Nodes that are Ready before they can take their pods are bought once, and waited for."""

import pytest

from fleet.core import marks
from testkit import S
from tests.e2e.scenes import add_a_fixed_replica, taints

GPU = S.but(type="n1-standard-4", gpus={"nvidia-tesla-t4": 1}, price=0.54, driver_time=75)


@pytest.mark.longest
@pytest.mark.parametrize("disk", [False, True], ids=["plain", "with a volume"])
def test_one_gpu_vm_is_bought_and_its_pod_runs_however_late_the_driver_is(world, disk):
    world.fixed("base", 1)
    world.elastic("gpu", GPU, zones="ab")
    world.storage_class("balanced")
    # The autoscaler's patience ends well before the driver is in, as it would after 15 minutes.
    world.start({} if disk else {"max-node-provision-time": "20s"})

    world.deploy("train", 1, gpus=1, volumes=[world.claim("data", "balanced")] if disk else [])
    world.until(lambda: world.ready("train"), 240)
    world.loops(3)

    (node,) = world.nodes("gpu")
    assert (world.created(), world.deleted()) == ([node], [])
    assert marks.STARTING.key not in taints(world, node)


@pytest.mark.parametrize(
    "key", ["node.cilium.io/agent-not-ready", "startup-taint.cluster-autoscaler.kubernetes.io/cni"]
)
def test_pods_move_to_and_scale_up_on_spot_nodes_that_are_born_with_a_startup_taint(world, key):
    world.elastic("standard", S, size=1)
    world.elastic("spot", S.but(spot=True, startup_taints=(f"{key}=true:NoSchedule",), startup_time=15))
    world.deploy("web", 1, cpu="3")
    world.until(lambda: world.ready("web"))
    add_a_fixed_replica(world, "web")

    world.start()
    world.until(lambda: world.ready("web", "spot") == 1 and world.size("standard") == 0, 240)
    world.scale("web", 3)
    world.until(lambda: world.ready("web", "spot") == 2)

    assert sorted(world.created()) == sorted(world.nodes("spot"))
