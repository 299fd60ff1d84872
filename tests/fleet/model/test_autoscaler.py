"""Spillway agrees with the autoscaler beside it."""

import pytest

from fleet.core import marks
from fleet.model.autoscaler import Command, command_of
from fleet.model.nodes import NodeInfo
from testkit.builders import S, World, machine, pod, template
from testkit.run import START, Run

pytestmark = pytest.mark.usefixtures("replicated")

KINDS = {
    "local-storage": ({"local_storage": True}, "--skip-nodes-with-local-storage"),
    "kube-system": ({"namespace": "kube-system"}, "--skip-nodes-with-system-pods"),
    "bare-pod": ({"kind": "CloneSet"}, "--skip-nodes-with-custom-controller-pods"),
}


def beside(of, **autoscaler):
    world = World(autoscaler=autoscaler).pool("base", S, kind="fixed").pool("burst", S)
    world.node("base")
    node = world.nodes[world.node("burst", name="n")].node
    world.nodes["n"] = NodeInfo(node, (pod(of, node="n", created=START),))
    run = Run(world)
    run.wait(0)
    return run


@pytest.mark.parametrize("code", KINDS)
@pytest.mark.parametrize(("value", "goes"), [("false", True), ("0", True), ("True", False)])
def test_a_pod_keeps_its_node_only_if_the_autoscalers_flag_says_so(code, value, goes):
    fields, flag = KINDS[code]
    run = beside(template(3, **fields), version="1.36", flags=[f"{flag}={value}"])
    assert run.wait(100)["n"] == ("consolidated" if goes else code)


def test_the_flags_of_a_running_pod_go_before_the_configured_ones_unless_its_replicas_differ():
    run = beside(template(3, local_storage=True), flags=[])
    lenient = command_of(
        "registry.example/cluster-autoscaler:v1.36.1", ["--skip-nodes-with-local-storage=false"]
    )
    run.world.cluster_fields["autoscalers"] = frozenset({lenient})
    assert run.wait()["n"] == "idle"
    run.world.cluster_fields["autoscalers"] |= {Command("v1.36.1", ())}
    assert run.wait()["n"] == "local-storage"


@pytest.mark.parametrize(("version", "code"), [("1.32.7", "kube-system"), ("v1.33.0", "consolidated")])
def test_a_system_pod_is_moved_after_an_hour_by_the_releases_that_do_so(version, code):
    run = beside(template(3, namespace="kube-system"), version=version, flags=[])
    assert [run.wait(seconds)["n"] for seconds in (3599, 2, 60)][::2] == ["kube-system", code]


@pytest.mark.parametrize("code", KINDS)
def test_with_its_flags_unknown_the_autoscaler_gets_to_judge_when_stock_would_drain(code):
    run = beside(template(1, **KINDS[code][0]))
    assert [run.wait(seconds)["n"] for seconds in (599, 1, 1, 180, 1)] == [
        code,
        "consolidated",
        "consolidated",
        "refused",
        code,
    ]
    assert marks.CLOSED not in run.plan.nodes["n"].marks.taints
    assert beside(template(3, **KINDS[code][0])).wait(86_400)["n"] == code


def test_no_successor_is_bought_beside_an_autoscaler_that_removes_nothing():
    world = World(autoscaler={"flags": ["--scale-down-enabled=false"]}).pool("s", S)
    world.pool("spot", machine(4, 16, 0.04)).node("s", template(3))
    assert Run(world).until_ordered() == {}


@pytest.mark.parametrize(
    ("flags", "first"),
    [([], 3), (["--new-pod-scale-up-delay=10s"], 11), (["--new-pod-scale-up-delay=2m"], None), (None, None)],
)
def test_a_head_start_waits_for_the_scale_up_delay(flags, first):
    world = World(autoscaler={"flags": flags}).pool("gpu", machine(8, 32, 0.9, gpu=1))
    world.cluster_fields["pending"] = (pod(template(1, gpu=1), unschedulable=True, created=START),)
    run = Run(world)
    assert (
        next((age for age in range(1, 200) if run.wait() is not None and run.plan.policy.orders), None)
        == first
    )


@pytest.mark.parametrize(("pool", "due"), [({}, 7200), ({"idle_time": "5m"}, 300)])
def test_the_unneeded_time_in_a_template_stands_unless_the_pool_states_its_own(pool, due):
    world = World().pool("warm", machine(4, 16, 0.14, unneeded_time=7200), **pool)
    world.node("warm", name="n")
    run = Run(world)
    assert [run.wait(seconds)["n"] for seconds in (0, due - 1, 1)] == ["idle", "idle", "empty"]
