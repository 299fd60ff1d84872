"""A soak run proves something only if its checks can fail."""

import pytest

from benchmarks import soak_checks as checks
from benchmarks.soak_record import Ask, Note, PodLife, Record
from sandbox.emulator.state import Write
from testkit.control_plane import Request

BASE, BURST = "zone/base", "zone/burst"


def bought(at, name, target, mig=BURST):
    return Write(at, "createInstances", mig, "", (name,), (), target)


def removed(at, name, target):
    return Write(at, "deleteInstances", BURST, "", (), (name,), target)


def sound_run():
    """Demand rises and falls once, and one node comes and goes."""
    pools = [{"name": "base", "kind": "fixed", "migs": [BASE]}]
    pools += [{"name": "burst", "kind": "elastic", "migs": [BURST]}]
    return Record(
        began=0,
        ended=1000,
        config={"pools": pools, "limits": {"nodes": 9}},
        notes=[Note(10, 10, "more"), Note(100, 110, "less", eases=True)],
        pods={"web": PodLife("web", "web", 10, "vm", 30, 100, 100)}
        | {n: PodLife(f"store-{n}", "store", 0, "home", 0) for n in range(3)},
        states={"vm": [(30, "held"), (150, "released"), (161, "gone")]},
        resizes=[(0, BASE, 1), (0, BURST, 0)],
        maxima=[(0, {"base": 9, "burst": 1})],
        terminations=[([Ask(12, BURST, 1, ())], 20, 0)],
        named={"vm"},
        writes=[bought(15, "vm", 1), removed(160, "vm", 0)],
        targets={BASE: 1, BURST: 0},
        status={"pools": [{"groups": [{"id": BASE, "target": 1}, {"id": BURST, "target": 0}]}]},
    )


def stop_two_guarded_pods(run):
    run.pods[0].stopping = run.pods[1].stopping = 500


def take_a_release_back(run):
    run.states["vm"][1:1] = [(101, "released"), (105, "held")]


def take_two_back_for_good_reasons(run):
    run.states["vm"][1:1] = [(40, "released"), (45, "held"), (60, "released"), (65, "held")]
    run.notes.append(Note(41, 65, "a node is lost"))


BREACHES = [
    (checks.pods_run, lambda run: run.pods.update(late=PodLife("late", "web", 990))),
    (checks.pods_run, lambda run: run.pods.update(slow=PodLife("slow", "web", 0, "home", 500))),
    (checks.budgets_hold, stop_two_guarded_pods),
    (checks.budgets_hold, lambda run: setattr(run.pods["web"], "stopping", 170)),
    (checks.budgets_hold, lambda run: run.audit.append(Request(9, "autoscaler", "delete", "pods", "a", 200))),
    (checks.nodes_do_not_flap, lambda run: run.notes.pop()),
    (checks.nodes_do_not_flap, lambda run: run.writes.append(bought(200, "again", 1))),
    (checks.holds_do_not_flap, take_a_release_back),
    (checks.holds_do_not_flap, take_two_back_for_good_reasons),
    (checks.only_named_vms_go, lambda run: run.named.clear()),
    (checks.fixed_pools_are_left_alone, lambda run: run.writes.insert(0, bought(5, "more", 2, BASE))),
    (checks.maxima_hold, lambda run: run.writes.insert(1, bought(16, "more", 2))),
    (checks.maxima_hold, lambda run: run.config["limits"].update(nodes=1)),
    (checks.ends_at_its_floor, lambda run: run.config["pools"][1].update(min=1)),
    (checks.ends_at_its_floor, lambda run: run.targets.update({BASE: 2})),
    (checks.sigterm_finishes_writes, lambda run: run.terminations.append(([Ask(300, BURST, 1, ())], 310, 0))),
    (checks.spillway_stays_sound, lambda run: run.reloads.append(False)),
]


def test_a_sound_run_passes():
    assert checks.judge(sound_run())


@pytest.mark.parametrize(("check", "spoil"), BREACHES)
def test_each_breach_fails_its_own_check_alone(check, spoil):
    run = sound_run()
    spoil(run)
    assert [each for each in checks.CHECKS if list(each(run))] == [check]
