"""From a history to a trace, an estate and the real bill."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.catalog.machines import named_machine
from fleet.config import Config
from fleet.core.constraints import TYPE_LABEL
from fleet.core.quantity import HOUR
from simulator import actual, history, history_file
from simulator.engine import Simulation
from tests.simulator.histories import SPOT, START, Story, spans

PRICE = named_machine("e2-standard-4").price


def config(*pools):
    return Config.model_validate({"project": "p", "pools": list(pools)})


def elastic(name, **keys):
    return {"name": name, "kind": "elastic", "max": 9, "migs": [f"us-central1-a/{name}-a"]} | keys


def test_the_real_bill_runs_from_each_order_and_leaves_fixed_nodes_aside():
    story = Story()
    story.node("base"), story.node("burst", end=HOUR), story.node("burst", 1860, 3600)
    real = story.actual()
    assert real.outcome.cost == pytest.approx(1.5 * PRICE)
    assert real.fixed_cost == pytest.approx(2 * PRICE)
    assert story.actual(config(elastic("burst", price=2))).outcome.cost == pytest.approx(3)


def test_an_upgrade_does_not_make_a_pool_elastic():
    story = Story(24 * HOUR)
    story.node("base", end=HOUR + 300), story.node("base", HOUR), story.node("burst", end=9 * HOUR)
    assert [(group.pool, group.elastic, group.target) for group in story.actual().estate.groups] == [
        ("base", False, 1),
        ("burst", True, 0),
    ]


def test_the_autoscalers_own_bounds_say_what_is_elastic():
    story = Story()
    story.node("burst"), story.node("other")
    story.add(history.Autoscaler("v1.36.1", ("--nodes=1:7:us-central1-a/burst-a",)))
    pools = story.actual().estate.config.pools
    assert [(pool.elastic, pool.min, pool.max) for pool in pools] == [(True, 1, 7), (False, 0, 0)]


def test_other_pools_can_be_tried_on_the_same_pods():
    story = Story()
    story.pod(story.template("web", 1), story.node("old", end=HOUR), end=HOUR)
    real = story.actual(config(elastic("new", template={"machine_type": "e2-standard-2"})))
    assert [(group.pool, group.machine.type) for group in real.estate.groups] == [("new", "e2-standard-2")]
    assert (real.outcome.cost, spans(real.trace)) == (pytest.approx(PRICE), [(0, 3600)])


def test_a_new_instance_template_takes_effect_when_it_did():
    story = Story()
    story.node("burst", end=600), story.node("burst", HOUR, labels={TYPE_LABEL: "n2-standard-4"})
    estate = story.actual().estate
    ((time, group),) = estate.changes
    assert (estate.groups[0].machine.type, group.machine.type) == ("e2-standard-4", "n2-standard-4")
    assert 600 < time - START < HOUR - estate.timing.boot


def test_an_evicted_replica_and_its_successor_are_one():
    story = Story()
    web, stays, goes = story.template("web", 1), story.node("burst"), story.node("burst", end=1040)
    story.pod(web, goes, end=1000, stop=30), story.pod(web, stays, 1001, 5000, startup=20, stop=30)
    real = story.actual()
    assert (spans(real.trace), real.outcome.evictions) == ([(0, 5000)], 1)
    assert (real.trace.rows[0].spec.startup, real.trace.rows[0].spec.stop) == (15, 30)


def test_a_job_that_lost_its_node_is_run_once():
    story = Story()
    job, stays, goes = story.template("job", 1, "Job"), story.node("burst"), story.node("burst", end=510)
    story.pod(job, goes, 100, 500), story.pod(job, stays, 510, 1510, succeeded=True)
    assert spans(story.actual().trace) == [(100, 1100)]


@pytest.mark.parametrize(("overlap", "rollouts"), [(30, 1), (5000, 0)], ids=["rollout", "canary"])
def test_a_rollout_is_one_change_of_template(overlap, rollouts):
    story = Story()
    node, old, new = story.node("burst"), story.template("web", 1), story.template("web", 0.5)
    for start in (1000, 1030):
        story.pod(old, node, end=start + overlap), story.pod(new, node, start)
    trace = story.actual().trace
    assert len(trace.past.rollouts) == rollouts
    assert (spans(trace) == [(0, 1000)] * 2 + [(1000, 7200)] * 2) == bool(rollouts)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(-2, 40), st.integers(1, 40), st.integers(0, 2)), min_size=1, max_size=12)
)
def test_between_rollouts_a_trace_has_the_replicas_that_there_were(lives):
    story = Story(4500)
    node, templates = story.node("burst"), [story.template("web", 0.1) for _ in range(3)]
    for start, length, revision in lives:
        story.pod(
            templates[revision], node, 100 * start, 100 * (start + length) if start + length < 45 else None
        )
    rows = spans(story.actual().trace)
    for moment in range(50, 4500, 100):
        live = [revision for start, length, revision in lives if 0 < moment - 100 * start < 100 * length]
        if len(set(live)) == 1:
            assert sum(start < moment < end for start, end in rows) == len(live)


def test_daemon_sets_take_their_room_in_the_pools_where_they_run():
    story = Story()
    logs = story.template("logs", 1, "DaemonSet")
    story.pod(logs, story.node("burst", end=HOUR)), story.node("base")
    real = story.actual()
    assert {group.pool: real.estate.room(group).cpu for group in real.estate.groups} == {
        "burst": 2900,
        "base": 3900,
    }
    assert not real.trace.rows


def test_a_pod_with_a_disk_stays_in_its_zone():
    story = Story()
    story.node("burst", end=HOUR)
    story.pod(story.template("db", 1, "StatefulSet"), story.node("burst", zone="b"), volumes=True)
    real = story.actual()
    assert real.estate.groups_for(real.trace.rows[0].spec.template) == {"us-central1-b/burst"}


def test_with_affinity_unknown_only_what_ran_on_spot_may_use_it():
    story = Story()
    story.pod(story.template("bold", 1), story.node("cheap", end=HOUR, labels=SPOT), end=HOUR)
    story.pod(story.template("shy", 1), story.node("dear", end=HOUR), end=HOUR)
    past = history_file.parse(story.text())
    past.has_affinity = False
    real = actual.of(past, None)
    pools = {row.owner: Simulation(real.trace, real.estate).pools_for(row) for row in real.trace.rows}
    assert pools == {"default/bold": {"cheap", "dear"}, "default/shy": {"dear"}}


def test_a_workload_that_never_got_a_node_costs_nothing():
    story = Story()
    story.node("burst"), story.pod(story.template("stuck", 1), "", name="stuck-1")
    real = story.actual()
    assert not real.trace.rows
    assert any("stuck-1" in note for note in real.notes)
