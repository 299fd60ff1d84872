"""Rehearsed drains: the order of the pods, the pods that are stopping, and the effort spent."""

import pytest
from msgspec.structs import replace as amend

from fleet import tuning
from fleet.core import marks
from fleet.core.constraints import HOST_LABEL, ZONE_LABEL, PodTerm, Spread, Taint, selector
from fleet.core.resources import Resources
from fleet.model.nodes import NodeInfo
from fleet.scheduling.simulation import Simulation
from fleet.state import Failures
from testkit.builders import L, M, S, World, pod, template
from testkit.run import START, Run

pytestmark = pytest.mark.usefixtures("replicated")

WEB = selector({"app": "web"})
DRAINING = (Taint(marks.DRAINING_TAINT, "", "NoSchedule"),)


def without_swaps():
    return World(features={"replace": False})


def stop_first_pod(world, name, **node_fields):
    info = world.nodes[name]
    stopping = amend(info.pods[0], terminating=True, deadline=START + 600)
    world.nodes[name] = NodeInfo(amend(info.node, **node_fields), (stopping, *info.pods[1:]))


@pytest.mark.parametrize("step", [1, -1])
def test_a_node_stays_if_a_pod_could_take_the_only_place_of_another_of_its_size(step):
    anywhere, fussy = template(2, app="a"), template(2, app="b", node_terms=(selector({"pool": "one"}),))
    world = without_swaps().pool("one", S, "fixed").pool("two", S, "fixed").pool("burst", M)
    world.node("one")
    world.node("two", template(1, app="other"))
    name = world.node("burst", *(anywhere, fussy)[::step])
    assert Run(world).wait()[name] == "needed"


@pytest.mark.parametrize(("stopping", "code"), [(False, "idle"), (True, "needed")])
def test_a_pod_is_not_moved_beside_a_partner_that_is_stopping(stopping, code):
    cache = selector({"app": "cache"})
    client = template(0.5, pod_terms=(PodTerm(cache, ("default",), HOST_LABEL, False, True),))
    world = without_swaps().pool("base", L, "fixed").pool("burst", S)
    home, away = world.node("base", template(0.5, app="cache")), world.node("burst", client)
    if stopping:
        stop_first_pod(world, home)
    assert Run(world).wait()[away] == code


def test_room_is_kept_for_an_evicted_pod_that_its_stopping_predecessor_repels():
    web = template(0.5, pod_terms=(PodTerm(WEB, ("default",), ZONE_LABEL, True, True),))
    world = without_swaps().pool("l", L).pool("s", S)
    old, empty = world.node("l", web), world.node("s")
    stop_first_pod(world, old, taints=DRAINING)
    world.cluster_fields["pending"] = (pod(web, unschedulable=True, created=START),)
    assert Run(world).wait()[empty] == "receiving"


@pytest.mark.parametrize(("failed", "code"), [(False, "consolidated"), (True, "needed")])
def test_a_spread_pod_is_moved_at_stocks_time_unless_that_has_failed(failed, code):
    web = template(0.5, spreads=(Spread(WEB, ZONE_LABEL, 1, True),))
    world = without_swaps().pool("base", L, "fixed").pool("burst", S, zone="us-central1-b")
    world.node("base", web, template(14.7, app="other"))
    name, run = world.node("burst", web), Run(world)
    if failed:
        run.planner.state.failed_moves[web.workload] = Failures(1, START + 86_400, size=Resources(pods=2))
    run.wait()
    assert run.wait(601)[name] == code


def test_pending_pods_that_fit_nowhere_take_a_bounded_effort(monkeypatch):
    monkeypatch.setattr(tuning, "EFFORT", 500)
    picks, pick = [], Simulation.pick
    monkeypatch.setattr(Simulation, "pick", lambda *args: picks.append(args) or pick(*args))
    world = World().pool("base", L, "fixed")
    for _ in range(100):
        world.node("base", template(1, app="db"))
    apart = (PodTerm(selector({"app": "db"}), ("default",), HOST_LABEL, True, True),)
    unlike = (template(1, labels={"index": str(n)}, pod_terms=apart) for n in range(50))
    world.cluster_fields["pending"] = tuple(pod(each, unschedulable=True, created=START) for each in unlike)
    Run(world).wait()
    assert 0 < len(picks) < 6


def test_stocks_wait_goes_on_while_a_pending_pod_briefly_needs_the_node():
    lone = template(0.5, app="lone", grace_period=3600)
    world = without_swaps().pool("base", S, "fixed").pool("burst", S)
    world.node("base", template(3, app="other"))
    name, run = world.node("burst", lone), Run(world)
    run.wait()
    world.cluster_fields["pending"] = (pod(template(1), created=START + 300),)
    assert run.wait(300)[name] == "receiving"
    world.cluster_fields["pending"] = ()
    assert run.wait(10)[name] == "grace-period"
    assert run.wait(291)[name] == "consolidated"
