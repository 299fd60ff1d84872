"""No move that stock would not make takes a workload's last Ready pod, or over a quarter of them."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.core import marks
from fleet.core.constraints import GPU_LABEL
from fleet.model.cluster import Workload
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Owner
from testkit.builders import L, S, World, machine, pod, template
from testkit.run import START, Run

WEB = template(3)


def cluster(*elastic, home=(), **pool):
    """A roomy fixed node, and elastic nodes named 0, 1 and so on that run these templates."""
    world = World().pool("base", L, kind="fixed").pool("burst", S, disruption_budget="100%", **pool)
    world.node("base", *home, name="home")
    for number, templates in enumerate(elastic):
        world.node("burst", *templates, name=str(number))
    return Run(world)


def amend(run, name, **fields):
    """Change the first pod of a node."""
    info = run.world.nodes[name]
    run.world.nodes[name] = NodeInfo(
        info.node, (msgspec.structs.replace(info.pods[0], **fields), *info.pods[1:])
    )


def after(run, seconds):
    run.wait(0)
    return run.wait(seconds)


def test_two_replicas_move_one_at_a_time_and_the_second_waits_until_the_first_is_ready():
    run = cluster([WEB], [WEB])
    assert after(run, 100) == {"home": "fixed", "0": "consolidated", "1": "availability"}
    del run.world.nodes["0"]
    run.world.node("base", WEB, name="home")
    amend(run, "home", ready=False, created=run.now)
    assert run.wait(45)["1"] == "availability"
    amend(run, "home", ready=True)
    assert run.wait()["1"] == "consolidated"


def test_a_release_is_taken_back_when_the_other_replica_fails():
    run = cluster([WEB], home=[WEB])
    assert after(run, 100)["0"] == "consolidated"
    amend(run, "home", ready=False)
    assert run.wait()["0"] == "availability"


def test_an_only_replica_on_a_well_filled_node_is_neither_moved_nor_bought_for():
    run = cluster([WEB])
    assert after(run, 86_400)["0"] == "availability"
    world = World().pool("s", S).pool("l", L)
    world.node("l", template(2))
    assert Run(world).until_ordered() == {}


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({}, "availability"),
        ({"kind": "StatefulSet"}, "availability"),
        ({"kind": None, "safe_to_evict": "true"}, "availability"),
        ({"grace_period": 3600}, "grace-period"),
    ],
)
def test_a_disruptive_move_is_made_just_when_stock_would_make_it(fields, code):
    run = cluster([template(1, **fields)])
    assert (after(run, 599)["0"], run.wait()["0"]) == (code, "consolidated")


def test_as_for_stock_a_purchase_puts_a_disruptive_move_off():
    run = cluster([template(1)])
    after(run, 300)
    run.world.node("burst", template(3, app="other", safe_to_evict="false"))
    assert (after(run, 599)["0"], run.wait()["0"]) == ("availability", "consolidated")


def test_even_then_a_workload_is_disrupted_by_one_drain_at_a_time():
    web = template("500m")
    codes = after(cluster([web, web], [web, web]), 600)
    assert sorted([codes["0"], codes["1"]]) == ["availability", "consolidated"]


def test_a_stateful_pod_that_is_still_stopping_counts_as_missing():
    db = template(3, kind="StatefulSet")
    run = cluster([db], home=[db, db])
    amend(run, "home", terminating=True)
    assert after(run, 100)["0"] == "availability"


def revision(name):
    return template(3, labels={"pod-template-hash": name}, owner=Owner("ReplicaSet", f"web-{name}"))


@pytest.mark.parametrize(
    ("deployment", "code"),
    [({"replicas": 2}, "consolidated"), ({"replicas": 3}, "availability"), ({"rolling": True}, "rollout")],
)
def test_a_deployment_is_judged_whole_and_by_what_it_asks_for(deployment, code):
    run = cluster([revision("a")], home=[revision("b")])
    run.world.cluster_fields["deployments"] = (Workload("default", "web", WEB, **deployment),)
    assert after(run, 100)["0"] == code


def test_a_node_stays_until_its_terminating_pod_ends_or_its_grace_period_does():
    run = cluster([WEB])
    amend(run, "0", terminating=True, deadline=START + 21_600)
    assert (after(run, 21_599)["0"], run.wait()["0"]) == ("terminating", "empty")
    run = cluster([WEB])
    amend(run, "0", terminating=True, deadline=START + 21_600)
    after(run, 100)
    run.world.node("burst", name="0")
    assert run.wait()["0"] == "empty"


APPS = [template("500m", app=app) for app in "abc"]
pods = st.lists(st.tuples(st.sampled_from(APPS), st.booleans() | st.just(True)), max_size=7)


@given(st.lists(pods, min_size=1, max_size=8))
def test_whatever_is_released_before_stock_would_act_leaves_three_quarters_ready(layout):
    run = cluster(*[[]] * len(layout))
    for name, each in enumerate(layout):
        node = run.world.nodes[str(name)].node
        run.world.nodes[node.name] = NodeInfo(node, tuple(pod(s, node=node.name, ready=r) for s, r in each))
    after(run, 599)
    going = {name for name, decision in run.plan.nodes.items() if decision.marks.state == marks.RELEASED}
    for app in APPS:
        ready = [
            p.node in going for h in run.world.nodes.values() for p in h.pods if p.template is app and p.ready
        ]
        assert sum(ready) <= max(0, min(len(ready) - 1, max(1, len(ready) // 4)))


def test_a_labelled_gpu_node_is_judged_by_its_gpus_alone_as_stock_judges_it():
    world = (
        World()
        .pool("base", L, kind="fixed")
        .pool("gpu", machine(8, 32, 2.5, gpu=1, labels={GPU_LABEL: "t4"}))
    )
    world.node("base")
    world.node("gpu", template(5), name="n")
    assert after(Run(world), 600)["n"] == "consolidated"


def test_a_pod_that_the_autoscalers_cutoff_protects_is_not_treated_as_expendable():
    run = cluster([template(3, priority=-100)])
    assert after(run, 100)["0"] == "empty"
    run.world.settings = {"autoscaler": {"flags": ["--expendable-pods-priority-cutoff=-1000"]}}
    assert run.wait()["0"] == "availability"


def test_jobs_that_come_and_go_do_not_start_stocks_wait_again():
    web, job = template(1), template("200m", app="sync", kind="Job")
    run = cluster([web])
    for minute in range(10):
        run.world.node("burst", web, *[job] * (minute % 2), name="0")
        assert after(run, 60 - (minute == 9))["0"] == ("job" if minute % 2 else "availability")
    run.world.node("burst", web, name="0")
    assert run.wait()["0"] == "consolidated"


@pytest.mark.parametrize(("age", "code"), [(60, "rollout"), (3600, "consolidated")])
def test_a_stateful_set_is_left_alone_while_it_makes_pods_of_a_new_revision(age, code):
    old, new = (template(3, kind="StatefulSet", labels={"controller-revision-hash": each}) for each in "ab")
    run = cluster([old], home=[new])
    amend(run, "home", created=START + 100 - age)
    assert after(run, 100)["0"] == code
