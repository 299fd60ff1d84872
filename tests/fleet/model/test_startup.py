"""Nodes that are Ready before they can take their pods."""

import pytest

from fleet.core import marks
from fleet.core.constraints import Taint
from fleet.scale_up.bounds import bounds
from testkit.builders import S, World, machine, pod, template
from testkit.run import START, Run

GPU = machine(8, 32, 0.9, gpu=1)
BARE = GPU.allocatable._replace(gpu=0)
CILIUM = Taint("node.cilium.io/agent-not-ready", "true", "NoExecute")


def may_buy(run):
    groups = run.world.group_list()
    limits = bounds(run.world.config, groups, run.plan.policy, run.now)
    return {group.pool for group in groups if limits[group.id].max > group.target}


def waiting_for_a_driver(of, **settings):
    world = World(**settings).pool("s", S).pool("gpu", GPU).pool("other", GPU)
    world.cluster_fields["pending"] = (pod(of, unschedulable=True, created=START - 60),)
    world.node("gpu", name="n", allocatable=BARE, created=START)
    return Run(world)


@pytest.mark.parametrize("mixed", [True, False])
def test_a_gpu_node_is_kept_and_no_other_bought_while_its_driver_installs(mixed):
    run = waiting_for_a_driver(template(1, gpu=1), features={"mixed_purchases": mixed})
    for seconds in (0, 1, 400, 500):
        assert run.wait(seconds) == {"n": "starting"}
        assert marks.STARTING in run.plan.nodes["n"].marks.taints
        assert not may_buy(run) & {"gpu", "other"}
    run.world.node("gpu", name="n", created=START, taints=(marks.STARTING,))
    run.wait()
    assert marks.STARTING not in run.plan.nodes["n"].marks.taints


def test_a_pod_with_rules_is_left_to_the_autoscaler_only_while_that_counts_on_the_node():
    run = waiting_for_a_driver(template(1, gpu=1, inline_disks=True))
    assert ["gpu" in may_buy(run) for seconds in (0, 1, 700) if run.wait(seconds)] == [False, True, False]


@pytest.mark.parametrize(
    ("waiting", "pools"),
    [
        ([template(3)] * 3, {"s"}),
        ([template("7900m")], {"gpu", "other"}),
        ([template(1, gpu=1)], {"gpu", "other"}),
    ],
)
def test_pods_that_the_starting_node_would_not_hold_do_not_wait_for_its_driver(waiting, pools):
    run = waiting_for_a_driver(template(1, gpu=1))
    run.world.cluster_fields["pending"] += tuple(
        pod(t, unschedulable=True, created=START - 30) for t in waiting
    )
    run.wait()
    assert may_buy(run) == pools


def test_a_node_whose_driver_never_comes_is_given_up_and_never_taken_for_a_template():
    run = waiting_for_a_driver(template(1, gpu=1))
    run.wait()
    assert run.wait(1000) == {"n": "dead"}
    assert marks.STARTING in run.plan.nodes["n"].marks.taints
    assert "gpu" in may_buy(run)


def test_a_node_that_offers_its_gpus_in_another_way_is_not_waited_for():
    world = World().pool("gpu", GPU)
    world.node("gpu", allocatable=BARE, created=START, extended=(("nvidia.com/mig-1g.5gb", 7),))
    world.node("gpu", template(1, device_claims=True), allocatable=BARE, created=START)
    assert "starting" not in Run(world).wait().values()


@pytest.mark.parametrize(
    ("key", "flags"),
    [
        (CILIUM.key, []),
        ("startup-taint.cluster-autoscaler.kubernetes.io/agent", []),
        ("ignore-taint.cluster-autoscaler.kubernetes.io/agent", []),
        ("status-taint.cluster-autoscaler.kubernetes.io/agent", []),
        ("acme.example/boot", ["--startup-taint=acme.example/boot", "--startup-taint=other"]),
        ("acme.example/boot", ["--startup-taint-prefix", "acme.example/"]),
    ],
)
def test_pods_return_to_spot_nodes_that_are_born_with_a_startup_taint(key, flags, replicated):
    taints = (CILIUM._replace(key=key),)
    world = World(autoscaler={"flags": flags}).pool("demand", S)
    world.pool("spot", machine(4, 16, 0.04, spot=True, taints=taints))
    world.node("demand", *[template(1)] * 3, name="old")
    run = Run(world)
    assert run.until_ordered() == {"spot": 1}
    world.node("spot", name="new", created=run.now)
    assert [run.wait(seconds) for seconds in (1, 590)] == [{"old": "replacing", "new": "starting"}] * 2
    assert not run.plan.policy.orders
    world.node("spot", name="new", created=run.now - 591, taints=())
    assert run.wait() == {"old": "replaced", "new": "successor"}


@pytest.mark.parametrize(("taken", "open_"), [(6, {"s"}), ("7500m", {"s", "gpu", "other"})])
def test_a_starting_gpu_node_that_other_pods_have_landed_on_counts_for_the_room_that_it_has(taken, open_):
    run = waiting_for_a_driver(template(1, gpu=1))
    run.world.node("gpu", template(taken, app="other"), name="n", allocatable=BARE, created=START)
    run.world.cluster_fields["pending"] += (pod(template(3), unschedulable=True, created=START - 5),)
    assert run.wait() == {"n": "starting"}
    assert (may_buy(run), marks.STARTING in run.plan.nodes["n"].marks.taints) == (open_, False)


@pytest.mark.parametrize(("pods", "open_"), [(2, False), (3, True)])
def test_a_starting_node_covers_only_as_many_pods_as_it_has_devices_for(pods, open_):
    world = World().pool("fpga", machine(8, 32, 0.9, extended=(("acme/fpga", 2),)))
    wanting = template(1, extended=(("acme/fpga", 1),))
    world.cluster_fields["pending"] = tuple(pod(wanting, unschedulable=True) for _ in range(pods))
    world.node("fpga", created=START)
    run = Run(world)
    run.wait()
    assert bool(may_buy(run)) == open_


@pytest.mark.parametrize("born_with_it", [True, False])
def test_a_node_with_a_lasting_status_taint_goes_as_an_empty_one(born_with_it):
    taints = (Taint("acme.example/maintenance", "", "NoSchedule"),)
    world = World(autoscaler={"flags": ["--status-taint=acme.example/maintenance"]})
    world.pool("s", machine(4, 16, 0.14, taints=taints * born_with_it)).node(
        "s", name="n", created=START, taints=taints
    )
    run = Run(world)
    assert [run.wait(seconds)["n"] for seconds in (1, 600, 60)][::2] == [
        "starting" if born_with_it else "idle",
        "empty",
    ]
