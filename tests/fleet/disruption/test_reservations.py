"""Pods that have yet to land: which of them keep a node, and how a released node keeps them out."""

import pytest

from fleet.core import marks
from fleet.core.constraints import Toleration
from fleet.model.volumes import Claim, Storage
from fleet.plan import ProviderPolicy
from fleet.scale_up.bounds import bounds, must_keep
from testkit.builders import S, World, pod, template
from testkit.run import START, Run

pytestmark = pytest.mark.usefixtures("replicated")


def one_node(*templates, fixed=False):
    world = World().pool("base", S, kind="fixed").pool("burst", S)
    if fixed:
        world.node("base")
    world.node("burst", *templates, name="n")
    run = Run(world)
    run.wait(0)
    return run


def is_kept(run):
    info = run.world.nodes["n"]
    policy = run.plan.policy
    residents = [each.uid for each in info.pods]
    return must_keep(
        run.world.config, policy, info.node.provider_id, info.node.annotations, residents, run.now
    )


def test_a_pod_that_could_be_bound_there_keeps_an_empty_node_and_is_named():
    run = one_node()
    waiting = pod(template(1), created=START + 100)
    run.world.cluster_fields["pending"] = (waiting,)
    assert run.wait(100) == {"n": "receiving"}
    assert waiting.key in run.plan.nodes["n"].reason


@pytest.mark.parametrize("alike", [True, False])
@pytest.mark.parametrize("unschedulable", [True, False])
def test_a_trickle_of_pods_that_are_never_bound_keeps_no_node(alike, unschedulable):
    run, web, codes = one_node(), template("100m"), []
    run.world.cluster_fields["pending"] = ()
    for second in range(0, 90, 5):
        if second % (5 if alike else 45) == 0:
            new = pod(web if alike else template("100m"), created=run.now, unschedulable=unschedulable)
            run.world.cluster_fields["pending"] += (new,)
        codes.append(run.wait(5)["n"])
    assert "empty" in codes


@pytest.mark.parametrize(
    ("claims", "fields", "code"),
    [
        ({"default/d": Claim("default", "d", selected_node="n")}, {}, "volume"),
        ({"default/d": Claim("default", "d", selected_node="n")}, {"unschedulable": True}, "volume"),
        ({"default/d": Claim("default", "d", selected_node="other")}, {}, "empty"),
        ({"default/d": Claim("default", "d", "bound", selected_node="n")}, {}, "empty"),
        ({}, {"nominated": "n"}, "nominated"),
        ({}, {}, "receiving"),
    ],
)
def test_the_node_that_the_scheduler_chose_stays_however_long_the_pod_waits(claims, fields, code):
    run = one_node()
    waiting = pod(template(3), created=START, claims=("default/d",), **fields)
    run.world.cluster_fields |= {"pending": (waiting,), "storage": Storage(claims, readable=bool(claims))}
    run.wait(500)
    assert run.wait(500) == {"n": code}


def test_a_node_is_closed_to_new_pods_for_a_moment_before_it_may_be_drained():
    run = one_node(template(1), fixed=True)
    kept = [is_kept(run) for seconds in (100, 1, 1, 1) if run.wait(seconds)]
    assert kept == [True, True, True, False]
    assert marks.CLOSED in run.world.nodes["n"].node.taints


def test_a_node_whose_closing_was_never_written_is_never_drained():
    run = one_node(template(1), fixed=True)
    run.writes = False
    assert [run.wait(100)["n"] for _ in range(3)] == ["consolidated"] * 3
    assert not run.plan.policy.released


def test_a_closed_node_opens_for_a_pod_that_needs_it_and_nothing_is_bought_meanwhile():
    run = one_node(template(1), fixed=True)
    run.wait(100)
    run.world.cluster_fields["pending"] = tuple(
        pod(template(2), created=run.now, unschedulable=True) for _ in "ab"
    )
    assert run.wait()["n"] == "receiving"
    assert marks.CLOSED not in run.world.nodes["n"].node.taints
    limits = bounds(run.world.config, run.world.group_list(), run.plan.policy, run.now)
    assert limits[run.world.group_id("burst")].max == 1


@pytest.mark.parametrize(
    ("toleration", "code"),
    [
        (Toleration(operator="Exists"), "lands-back"),
        (Toleration(operator="Exists", effect="NoSchedule"), "lands-back"),
        (Toleration(operator="Exists", effect="NoExecute"), "consolidated"),
        (Toleration(marks.DRAINING_TAINT, "Exists"), "consolidated"),
    ],
)
def test_a_pod_that_no_taint_keeps_off_the_draining_node_is_not_moved(toleration, code):
    run = one_node(template(1, tolerations=(toleration,), safe_to_evict="true"), fixed=True)
    assert run.wait(3600)["n"] == code


def test_a_dead_node_is_safe_from_the_instant_that_it_recovers_with_its_pods():
    run = one_node()
    run.world.node("burst", template(1), name="n", ready=False, ready_changed=START)
    assert run.wait()["n"] == "dead"
    assert run.plan.policy.released
    assert is_kept(run)  # `View.residents` lists a node's pods only while it is Ready.


@pytest.mark.parametrize(("annotations", "kept"), [({marks.STATE: marks.HELD}, True), ({}, False)])
def test_where_the_autoscalers_timers_decide_a_hot_node_is_still_held(annotations, kept):
    config = World(features={"hold_and_release": False}).pool("s", S).config
    assert must_keep(config, ProviderPolicy(), "gce://p/s/n", annotations, (), START) == kept
