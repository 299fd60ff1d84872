"""The judge finds each kind of fault in a made-up record, and passes its harmless twin."""

import json
from dataclasses import replace

import pytest

from benchmarks.reference.__main__ import main
from benchmarks.reference.day import FOUR, HARD, SOFT, Step, Workload
from benchmarks.reference.findings import AS_STOCK, BY_RULE, WORSE
from benchmarks.reference.judge import judge
from benchmarks.reference.record import NEVER, SPILLWAY, STOCK
from benchmarks.reference.runner import record_path
from benchmarks.tests.records import LENGTH, Side

SMALL, LARGE = Workload("web", 500, 512), Workload("web", 2500, 512)
STATEFUL = replace(SMALL, kind="StatefulSet")


def sides(*workloads, steps=()):
    """Stock's bill is made the higher by a node that it keeps all day."""
    ours, stock = Side(*workloads, steps=steps), Side(*workloads, steps=steps)
    stock.node("spare", bought=False).machine = replace(stock.record.nodes[0].machine, price=9)
    return ours, stock


def found(ours, stock):
    return [(each.kind, each.standing) for each in judge(ours.record, stock.record).findings]


def moved(workload, at, replicas=1, elsewhere=0):
    ours, stock = sides((workload, replicas + elsewhere))
    node = ours.node("one")
    for home in ["one"] * replicas + ["base"] * elsewhere:
        ours.pod(workload.name, home)
    ours.drain(node, at)
    return ours, stock


def test_a_deployment_may_never_lose_its_last_ready_pod_to_a_move():
    assert found(*moved(SMALL, at=680)) == [("no-ready-pod", WORSE)]


@pytest.mark.parametrize(("ready", "kinds"), [(590, []), (610, ["short-after-surge", "no-ready-pod"])])
def test_a_surge_must_leave_every_replica_ready(ready, kinds):
    ours, stock = sides((SMALL, 1))
    ours.pod("web", "base", detached=[ready - 10], surged=600, deleted=600, unready=600, ended=605)
    ours.pod("web", "base", ready - 10)
    assert sorted(kind for kind, _ in found(ours, stock)) == sorted(kinds)


def test_another_last_ready_pod_may_move_once_stocks_rule_has_run_its_course():
    ours, stock = moved(STATEFUL, at=680)
    assert found(ours, stock) == [("no-ready-pod", AS_STOCK)]
    figures = judge(ours.record, stock.record).figures[SPILLWAY]
    assert (figures.move_downtime, figures.evictions, figures.drains_by_rule) == (10, 1, 1)


@pytest.mark.parametrize(("workload", "at", "why"), [(SMALL, 500, "Ready for only"), (LARGE, 680, "64% req")])
def test_a_last_ready_pod_moved_too_soon_or_off_a_busy_node_is_an_outage(workload, at, why):
    ours, stock = moved(workload, at)
    (finding,) = judge(ours.record, stock.record).findings
    assert (finding.kind, finding.standing) == ("no-ready-pod", WORSE)
    assert why in finding.detail


def test_a_recent_purchase_forbids_the_move_of_a_last_pod():
    ours, stock = moved(SMALL, at=680)
    ours.node("two", created=400, stopped=900, gone=900)
    ours.pod("web", "two", 460, deleted=480, unready=480, ended=485)
    assert found(ours, stock) == [("no-ready-pod", WORSE)]


def test_a_last_pod_that_lately_had_nowhere_to_go_may_not_move():
    ours, stock = sides((SMALL, 1), (Workload("filler", 3800, 512, "Job", runs_for=400), 1))
    node = ours.node("one")
    ours.pod("web", "one")
    ours.pod("filler", "base", ended=470, succeeded=True)
    ours.drain(node, 680)
    assert found(ours, stock) == [("no-ready-pod", WORSE)]


def test_two_drains_at_once_are_not_stocks_rule():
    ours, stock = sides((SMALL, 2))
    nodes = [ours.node("one"), ours.node("two")]
    for node in nodes:
        ours.pod("web", node.name)
    for node in nodes:
        ours.drain(node, 680)
    assert found(ours, stock) == [("no-ready-pod", WORSE)]


@pytest.mark.parametrize(
    ("replicas", "elsewhere", "expected"), [(1, 1, []), (2, 6, []), (2, 5, [("over-a-quarter", WORSE)])]
)
def test_a_move_may_take_one_ready_pod_or_a_quarter_of_them(replicas, elsewhere, expected):
    assert found(*moved(replace(SMALL, cpu=100), 300, replicas, elsewhere)) == expected


def test_a_workload_that_goes_down_by_a_plain_deletion_is_found_unless_stocks_does_too():
    ours, stock = sides((SMALL, 1))
    for side, expected in ((ours, [("no-ready-pod", WORSE)]), (stock, [])):
        side.pod("web", "base", deleted=300, unready=300, ended=305)
        side.pod("web", "base", 300)
        assert found(ours, stock) == expected


def test_a_scale_in_to_nothing_is_no_outage():
    ours, stock = sides((SMALL, 1), steps=[Step(300, "scale", "web", 0)])
    ours.pod("web", "base", deleted=300.1, unready=300.1, ended=305.1)
    assert found(ours, stock) == []


def test_a_vm_deleted_under_its_pods_is_found():
    ours, stock = sides((SMALL, 1))
    node = ours.node("one")
    ours.pod("web", "one")
    ours.lose(node, 600, preempted=False)
    assert found(ours, stock) == [("undrained", WORSE), ("no-ready-pod", WORSE)]


@pytest.mark.parametrize(("wait", "slow"), [(150, False), (300, True)])
def test_a_preemption_is_judged_by_the_time_to_recover(wait, slow):
    ours, stock = sides((SMALL, 1), steps=[Step(600, "preempt", "web")])
    for side, seconds in ((ours, wait), (stock, 80)):
        node = side.node("one")
        side.pod("web", "one")
        side.lose(node, 600, seconds)
    assert found(ours, stock) == [("slow-recovery", WORSE), ("late-pod", WORSE)] * slow
    assert judge(ours.record, stock.record).figures[STOCK].preemption_downtime == pytest.approx(90)


def test_a_preemption_that_missed_one_side_spoils_the_race():
    assert found(*sides((SMALL, 0), steps=[Step(600, "preempt", "web")])) == [("unlike-preemption", WORSE)]


def test_an_evicted_job_is_found_even_under_stocks_rule():
    assert found(*moved(replace(SMALL, kind="Job", runs_for=1000), 680)) == [("job-cut-short", WORSE)]


@pytest.mark.parametrize(("at", "standing"), [(300, WORSE), (680, AS_STOCK)])
def test_a_drain_may_cut_a_grace_period_only_under_stocks_rule(at, standing):
    ours, stock = moved(replace(SMALL, stops_in=900, grace=3600), at, elsewhere=1)
    assert found(ours, stock) == [("grace-cut-short", standing)]


def test_a_pod_that_was_already_stopping_must_be_left_to_finish():
    ours, stock = sides((replace(SMALL, stops_in=900, grace=3600), 0))
    ours.node("one", stopped=700, gone=700, drains=[[650, 700]])
    ours.pod("web", "one", deleted=600, unready=600, ended=700.2)
    assert found(ours, stock) == [("grace-cut-short", WORSE)]


@pytest.mark.parametrize(
    ("wait", "stocks", "expected"),
    [(90, 0, []), (300, 250, []), (NEVER, NEVER, []), (300, 0, ["late-pod"]), (NEVER, 80, ["stuck-pod"])],
)
def test_a_pod_may_be_later_than_stocks_by_one_purchase_and_boot(wait, stocks, expected):
    ours, stock = sides((SMALL, 1))
    ours.pod("web", "base", wait=wait)
    stock.pod("web", "base", wait=stocks)
    assert found(ours, stock) == [(kind, WORSE) for kind in expected]


def test_stocks_late_pods_are_counted_too_and_fail_nothing():
    ours, stock = sides((SMALL, 1))
    ours.pod("web", "base")
    stock.pod("web", "base", wait=300)
    judgement = judge(ours.record, stock.record)
    assert ({side: each.late for side, each in judgement.figures.items()}, judgement.findings) == (
        {SPILLWAY: 0, STOCK: 1},
        [],
    )


def test_a_wait_does_not_count_while_nothing_can_be_bought():
    ours, stock = sides((SMALL, 1), steps=[Step(50, "outage", lasts=250)])
    ours.pod("web", "base", wait=300)
    assert found(ours, stock) == []


def test_a_late_pod_with_required_anti_affinity_is_no_exception():
    ours, stock = sides((replace(SMALL, anti_affinity=HARD), 1))
    ours.pod("web", "base", wait=300)
    assert found(ours, stock) == [("late-pod", WORSE)]


@pytest.mark.parametrize(
    ("code", "standing"),
    [("job", BY_RULE), ("availability", BY_RULE), ("needed", WORSE), ("idle", WORSE), ("a-new-code", WORSE)],
)
def test_only_a_named_rule_may_keep_a_node_that_stock_would_remove(code, standing):
    ours, stock = sides((SMALL, 1))
    ours.node("one", says=code)
    ours.pod("web", "one")
    assert found(ours, stock) == [("kept-node", standing)]


@pytest.mark.parametrize(
    ("workload", "zone", "neighbours"),
    [
        (LARGE, "a", 0),
        (replace(SMALL, anti_affinity=HARD), "a", 1),
        (replace(SMALL, volume=True), "b", 0),
        (replace(SMALL, capacity="spot"), "a", 0),
        (replace(SMALL, memory=5000), "a", 2),
    ],
)
def test_a_node_that_stock_needs_too_is_not_found(workload, zone, neighbours):
    ours, stock = sides((workload, 1 + neighbours))
    ours.node("one", zone=zone, says="needed")
    for home in ["one"] + ["base"] * neighbours:
        ours.pod("web", home)
    assert found(ours, stock) == []


def test_a_spent_disruption_budget_keeps_a_node_under_stock_too():
    ours, stock = sides((SMALL, 1))
    ours.node("one", says="needed")
    ours.pod("web", "one")
    ours.record.budgets["web"] = [(0, 0)]
    assert found(ours, stock) == []


def test_a_node_kept_for_a_preference_is_no_exception():
    ours, stock = sides((replace(SMALL, spread=SOFT), 1))
    ours.node("one", says="needed", reason="pod default/web-0 needs it")
    ours.pod("web", "one")
    assert found(ours, stock) == [("kept-node", WORSE)]


@pytest.mark.parametrize(("wait", "standings"), [(0, [WORSE, WORSE]), (30, [AS_STOCK, WORSE])])
def test_an_unused_vm_is_excused_only_by_a_pod_of_its_own_that_found_other_room(wait, standings):
    ours, stock = sides((SMALL, 1))
    ours.pod("web", "base", 295, wait)
    for name in ("one", "two"):
        ours.node(name, 300, stopped=450, gone=450)
    assert found(ours, stock) == [("unused-vm", standing) for standing in standings]


def test_a_pod_that_found_no_node_excuses_a_vm_however_soon_it_was_withdrawn():
    ours, stock = sides((SMALL, 1))
    ours.pod("web", "", 299.5, NEVER, deleted=300.1, ended=300.1)
    ours.node("one", 300, stopped=450, gone=450)
    assert found(ours, stock) == [("unused-vm", AS_STOCK)]


def test_a_higher_bill_is_found():
    ours, stock = Side((LARGE, 1)), Side((LARGE, 1))
    ours.node("one")
    ours.pod("web", "one")
    judgement = judge(ours.record, stock.record)
    assert [each.kind for each in judgement.findings] == ["higher-bill"]
    assert judgement.figures[SPILLWAY].waste == pytest.approx(FOUR.price * LENGTH / 3600)


@pytest.mark.parametrize(("at", "status"), [(680, 0), (300, 1)])
def test_saved_records_are_judged_again_and_a_finding_fails_the_command(tmp_path, capsys, at, status):
    for name, side in zip((SPILLWAY, STOCK), moved(STATEFUL, at), strict=True):
        side.record.load.stall = 8
        record_path(tmp_path, 1, name).parent.mkdir(parents=True)
        side.record.save(record_path(tmp_path, 1, name))
    assert main(["--judge", str(tmp_path)]) == status
    assert "CPU STARVATION" in capsys.readouterr().out
    main(["--judge", str(tmp_path), "--json"])
    assert json.loads(capsys.readouterr().out)[0]["findings"][0]["kind"] == "no-ready-pod"

    record_path(tmp_path, 1, STOCK).unlink()
    assert main(["--judge", str(tmp_path)]) == 1
