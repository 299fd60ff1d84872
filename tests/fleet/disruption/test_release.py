import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet import tuning
from fleet.core import marks
from fleet.core.constraints import (
    HOST_LABEL,
    ZONE_LABEL,
    HostPort,
    PodTerm,
    Spread,
    Taint,
    Toleration,
    selector,
)
from fleet.model.cluster import Budget
from fleet.model.nodes import NodeInfo
from testkit.builders import TINY, L, M, S, World, machine, pod, template
from testkit.run import START, Planner, Run

pytestmark = pytest.mark.usefixtures("replicated")

WEB = selector({"app": "web"})
LATER = 3600


def decisions(world, after=LATER):
    planner = Planner()
    planner.plan(world.snapshot(START))
    return planner.plan(world.snapshot(START + after)).nodes


def released(nodes):
    return {name for name, decision in nodes.items() if decision.marks.state == marks.RELEASED}


def home_and_away(*templates, zone="us-central1-a", **settings):
    """An empty fixed node, and an elastic one named `away` that runs the templates."""
    world = World(**settings).pool("base", S, kind="fixed").pool("burst", S, zone=zone)
    world.node("base", name="home")
    world.node("burst", *templates, name="away")
    return world


def test_an_empty_node_goes_after_its_pools_idle_time():
    world = World().pool("quick", S).pool("slow", S, idle_time="5m")
    quick, slow = world.node("quick"), world.node("slow")
    assert released(decisions(world, 59)) == set()
    assert released(decisions(world, 60)) == {quick}
    assert released(decisions(world, 300)) == {quick, slow}


def test_a_new_node_is_kept_for_the_cooldown():
    world = World().pool("burst", S, cooldown="10m")
    name = world.node("burst", created=START)
    assert decisions(world, 599)[name].code == "cooldown"
    assert released(decisions(world, 600)) == {name}


def test_a_starting_node_is_held_and_a_dead_one_is_not():
    world = World().pool("burst", S, disruption_budget="0")
    starting = world.node("burst", created=START, ready=False, ready_changed=START)
    dead = world.node("burst", template(1), ready=False, ready_changed=START)
    assert released(decisions(world, 1)) == {dead}
    assert released(decisions(world, 600)) == {dead, starting}


def test_a_job_outlasts_a_short_outage_of_its_node():
    world = World().pool("burst", S)
    name = world.node("burst", template(1, kind="Job"), ready=False, ready_changed=START)
    assert decisions(world, 60)[name].marks.state == ""
    assert released(decisions(world, 360)) == {name}


def test_an_empty_spot_node_waits_a_little_for_on_demand_nodes_to_be_emptied():
    world, planner = home_and_away(template(1)).pool("spot", machine(4, 16, 0.04, spot=True)), Planner()
    spot = world.node("spot")
    plans = {t: released(planner.plan(world.snapshot(START + t)).nodes) for t in (0, 60, 299, 300)}
    assert (plans[60], plans[299], plans[300]) == ({"away"}, {"away"}, {"away", spot})

    del world.nodes["away"]
    assert released(decisions(world, 60)) == {spot}


def test_pods_come_home_whatever_the_utilisation():
    world = World().pool("base", TINY, kind="fixed").pool("burst", TINY, disruption_budget="100%")
    for _ in range(2):
        world.node("base")
    for _ in range(3):
        world.node("burst", template("600m"))
    assert len(released(decisions(world, 60))) == 2


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"safe_to_evict": "false"}, "safe-to-evict"),
        ({"kind": None}, "bare-pod"),
        ({"kind": "Workflow"}, "bare-pod"),
        ({"namespace": "kube-system"}, "kube-system"),
        ({"local_storage": True}, "local-storage"),
        ({"kind": "Job"}, "job"),
        ({"node_terms": (selector({"pool": "burst"}),)}, "needed"),
        ({"preferred_node_terms": (selector({"pool": "burst"}),)}, "needed"),
        ({"extended": (("acme/fpga", 1),)}, "needed"),
        ({"kind": "Workflow", "local_storage": True, "safe_to_evict": "true"}, "consolidated"),
        ({"kind": "DaemonSet", "safe_to_evict": "false"}, "empty"),
        ({"kind": None, "priority": -11}, "empty"),
    ],
)
def test_what_keeps_a_node(fields, code):
    assert decisions(home_and_away(template(1, **fields)), 599)["away"].code == code


def test_jobs_move_only_when_allowed():
    assert released(decisions(home_and_away(template(1, kind="Job"), features={"interrupt_jobs": True}))) == {
        "away"
    }


def test_a_blocked_node_leaves_the_budget_to_others():
    world = home_and_away(template(1, app="guarded"))
    others = {world.node("burst", template(1)) for _ in range(2)}
    world.cluster_fields["budgets"] = (Budget("default", "guard", selector({"app": "guarded"}), 0),)
    nodes = decisions(world)
    assert "default/guard" in nodes["away"].reason
    assert len(released(nodes)) == 1
    assert released(nodes) < others


def test_a_volume_keeps_a_pod_in_its_zone():
    assert released(decisions(home_and_away(template(1, inline_disks=True)))) == {"away"}
    assert not released(decisions(home_and_away(template(1, inline_disks=True), zone="us-central1-b")))


@pytest.mark.parametrize(
    "rule",
    [
        {"pod_terms": (PodTerm(WEB, ("default",), HOST_LABEL, anti=True, required=True),)},
        {"pod_terms": (PodTerm(WEB, ("default",), ZONE_LABEL, anti=True, required=False),)},
        {"spreads": (Spread(WEB, ZONE_LABEL, 1, required=False),)},
        {"host_ports": (HostPort("TCP", 80),)},
    ],
)
def test_no_pod_is_moved_beside_a_sibling_that_it_avoids(rule):
    web = template(1, **rule)
    world = home_and_away(web, zone="us-central1-b")
    assert released(decisions(world)) == {"away"}
    world.node("base", web, name="home")
    assert not released(decisions(world, 599))


@pytest.mark.parametrize(("cpu", "required", "goes"), [(1, False, True), (3, False, False), (1, True, False)])
def test_a_preference_keeps_a_node_no_longer_than_stock_would(cpu, required, goes):
    web = template(cpu, pod_terms=(PodTerm(WEB, ("default",), HOST_LABEL, anti=True, required=required),))
    world = World().pool("base", L, kind="fixed").pool("burst", S)
    world.node("base", web)
    world.node("burst", web)
    assert bool(released(decisions(world, 600))) == goes


def test_patience_keeps_a_node_no_longer_than_stock_would_unless_thrift_is_stated():
    world = home_and_away(*[template("10m", "1Mi")] * 100)
    assert (released(decisions(world, 599)), released(decisions(world, 600))) == (set(), {"away"})
    world.pools["burst"]["thrift"] = 1
    assert not released(decisions(world, 600))


def test_a_passing_need_for_a_node_does_not_begin_its_patience_again():
    world, planner = home_and_away(*[template("10m", "1Mi")] * 100), Planner()
    for now, load in ((0, ()), (500, (template("3500m", app="cron"),)), (520, ()), (599, ())):
        world.node("base", *load, name="home")
        assert not released(planner.plan(world.snapshot(START + now)).nodes)
    assert released(planner.plan(world.snapshot(START + 600)).nodes) == {"away"}


def test_a_long_need_for_a_node_begins_its_patience_again():
    world, planner = home_and_away(*[template("10m", "1Mi")] * 100), Planner()
    busy = (template("3500m", app="batch"),)
    for now, load in ((0, ()), (100, busy), (600, busy), (610, ()), (1209, ())):
        world.node("base", *load, name="home")
        assert not released(planner.plan(world.snapshot(START + now)).nodes)
    assert released(planner.plan(world.snapshot(START + 1210)).nodes) == {"away"}


def test_a_spot_node_that_a_job_kept_past_stocks_rule_does_not_wait_for_other_pods():
    world, planner = home_and_away(template(3)).pool("spot", machine(4, 16, 0.04, spot=True)), Planner()
    world.pools["burst"]["idle_time"] = "13m"
    for now, load in ((0, (template(1, kind="Job"),)), (600, ()), (660, ())):
        world.node("spot", *load, name="spot")
        nodes = planner.plan(world.snapshot(START + now)).nodes
    assert released(nodes) == {"spot"}


def test_another_pods_anti_affinity_and_a_hard_taint_count_too():
    world = home_and_away(template(1))
    world.node(
        "base",
        template(1, app="db", pod_terms=(PodTerm(WEB, (), HOST_LABEL, True, True, namespace_selector=()),)),
        name="home",
    )
    world.node("base", taints=(Taint("dedicated", "db", "NoSchedule"),))
    world.node("base", cordoned=True)
    assert not released(decisions(world))


def test_a_move_has_to_work_whichever_pod_comes_back_first():
    world = World().pool("base", S, kind="fixed").pool("burst", S)
    world.node("base", template("800m"))
    world.node("base", template("2800m"))
    world.node("burst", template(3), template(1))
    assert not released(decisions(world))


def test_pending_pods_have_first_claim_on_room():
    world = home_and_away(template(3))
    world.cluster_fields["pending"] = (pod(template(3), created=START),)
    assert not released(decisions(world, 100))


def test_a_pool_keeps_its_minimum():
    world = World().pool("burst", S, min=2)
    for _ in range(3):
        world.node("burst")
    assert sorted(decision.code for decision in decisions(world).values()) == ["empty", "minimum", "minimum"]


def test_many_pods_wait_longer_for_the_same_saving():
    assert released(decisions(home_and_away(template("30m")), 120)) == {"away"}
    crowded = home_and_away(*[template("30m")] * 100)
    assert not released(decisions(crowded, 120))
    assert released(decisions(crowded, 6 * 3600)) == {"away"}


def test_a_release_that_the_autoscaler_ignores_gives_its_turn_up():
    run = Run(home_and_away(template(1)))
    codes = [run.wait(seconds)["away"] for seconds in (0, 100, 200, 100, 900, 100)]
    assert codes == ["idle", "consolidated", "refused", "refused", "idle", "consolidated"]
    assert [run.wait(seconds)["away"] for seconds in (200, 1000, 900)] == ["refused", "refused", "idle"]


def test_a_replica_that_lands_on_a_released_node_starts_its_idle_time_again():
    run = Run(home_and_away())
    assert [run.wait(100)["away"] for _ in range(2)] == ["idle", "empty"]
    info = run.world.nodes["away"]
    run.world.nodes["away"] = NodeInfo(info.node, (pod(template(1), node="away"),))
    assert [run.wait(seconds)["away"] for seconds in (1, 59, 1)] == ["idle", "idle", "consolidated"]


def test_a_release_that_was_never_written_is_not_taken_for_refused():
    run = Run(home_and_away(template(1)), writes=False)
    assert [run.wait(100)["away"] for _ in range(6)] == ["idle"] + ["consolidated"] * 5


@pytest.mark.parametrize(
    ("pool", "node"), [({"min": 1}, {}), ({}, {"annotations": {marks.SCALE_DOWN_DISABLED: "true"}})]
)
def test_an_idle_node_that_stays_in_any_case_takes_pods_in(pool, node):
    world = World().pool("warm", S, **pool).pool("burst", S)
    world.node("warm", **node)
    away = world.node("burst", template(1))
    assert released(decisions(world)) == {away}


def test_a_node_being_drained_still_counts_in_a_required_spread_so_it_goes_only_when_stock_would_drain_it():
    web = template(1, spreads=(Spread(WEB, HOST_LABEL, 1, required=True),))
    world = home_and_away(web)
    world.node("base", web, name="home")
    assert (released(decisions(world, 599)), released(decisions(world, 600))) == (set(), {"away"})


def test_a_pending_pod_with_a_required_spread_claims_room_too():
    world = home_and_away(template(3, app="other"))
    web = template(3, spreads=(Spread(WEB, ZONE_LABEL, 1, required=True),))
    world.cluster_fields["pending"] = (pod(web, created=START),)
    assert not released(decisions(world, 100))


def test_a_pod_that_tolerates_our_taint_is_not_expected_to_heed_it():
    def goes(**fields):
        world = World().pool("base", S, kind="fixed").pool("burst", S)
        world.node("base", template("2900m"))
        world.node("burst", template("800m", kind=None))
        away = world.node("burst", template(1, **fields), template(3))
        return away in released(decisions(world))

    assert goes()
    assert not goes(tolerations=(Toleration(operator="Exists", effect="PreferNoSchedule"),))


def test_nodes_waiting_for_a_disruption_budget_do_not_use_up_every_pass(monkeypatch):
    monkeypatch.setattr(tuning, "EFFORT", 3)
    world = home_and_away(template(2))
    for _ in range(20):
        world.node("burst", template(1, app="guarded"))
    world.cluster_fields["budgets"] = (Budget("default", "guard", selector({"app": "guarded"}), 0),)
    run = Run(world)
    assert "consolidated" in [run.wait(30)["away"] for _ in range(80)]


def test_features_turn_off():
    assert (
        decisions(home_and_away(template(1), features={"bring_home": False}))["away"].marks.state
        == marks.HELD
    )
    off = dict.fromkeys(["fill_fixed_first", "scale_in_order", "hold_and_release"], False)
    plan = Planner().plan(home_and_away(template(1), features=off).snapshot(START))
    assert plan.nodes["away"].marks == ("", (), ())
    assert plan.costs == ()


loads = st.lists(
    st.sampled_from([template(cpu, app=f"app-{cpu}") for cpu in ("300m", "1", "1900m")]), max_size=2
)


@given(st.lists(st.tuples(st.sampled_from(["base", "s", "m", "l"]), loads), max_size=12))
def test_released_pods_always_have_room_and_budgets_hold(layout):
    world = (
        World().pool("base", S, kind="fixed").pool("s", S, max=20).pool("m", M, max=20).pool("l", L, max=20)
    )
    for pool, templates in layout:
        world.node(pool, *templates)
    nodes = decisions(world)
    going: list[NodeInfo] = [world.nodes[name] for name in released(nodes)]
    staying = [info for info in world.nodes.values() if info not in going]
    assert sum(info.used.cpu for info in going) <= sum(info.free.cpu for info in staying)
    for pool in "sml":
        size = sum(name == pool for name, _ in layout)
        assert sum(bool(h.pods) for h in going if h.node.labels["pool"] == pool) <= -(-size // 5)
    assert all(bool(nodes[name].marks.state) != name.startswith("base") for name in nodes)
    assert all(decision.reason for decision in nodes.values())


@pytest.mark.parametrize(("least", "goes"), [(1, "busy"), (0, "idle")])
def test_pods_move_to_an_idle_node_that_a_minimum_keeps_anyway(least, goes):
    world = World().pool("kept", S, min=least).pool("burst", S)
    world.node("kept", name="idle")
    world.node("burst", template(1), name="busy")
    planner = Planner()
    planner.plan(world.snapshot(START))
    for later in (LATER, LATER + 1):
        assert released(planner.plan(world.snapshot(START + later)).nodes) == {goes}


@pytest.mark.parametrize(("pods", "first"), [(8, "dear"), (30, "cheap")])
def test_an_idle_node_waits_a_little_for_pods_that_are_about_to_move_onto_it(pods, first):
    world = World().pool("small", S).pool("large", M)
    world.node("small", name="cheap")
    world.node("large", *[template("100m")] * pods, name="dear")
    planner, now = Planner(), START
    while not released((plan := planner.plan(world.snapshot(now))).nodes):
        now = plan.wake_at
    assert released(plan.nodes) == {first}


def test_an_idle_node_does_not_wait_for_pods_that_have_room_elsewhere():
    world = World(features={"fill_fixed_first": False}).pool("small", S).pool("large", M)
    world.node("small", name="cheap")
    world.node("small", template(1, safe_to_evict="false"))
    world.node("large", *[template("100m")] * 8, name="dear")
    planner = Planner()
    for later in (0, 59):
        planner.plan(world.snapshot(START + later))
    assert "cheap" in released(planner.plan(world.snapshot(START + 60)).nodes)


def test_a_drain_takes_no_release_back_while_other_nodes_have_room():
    world = World(features={"fill_fixed_first": False}).pool("burst", S, disruption_budget="100%")
    world.node("burst", template("500m", safe_to_evict="false"))
    going = world.node("burst", template("100m"))
    run = Run(world)
    run.wait()
    assert run.wait(LATER)[going] == "consolidated"
    world.node("burst", template(3), taints=(Taint(marks.DRAINING_TAINT, "1", "NoSchedule"),))
    assert run.wait()[going] == "consolidated"


@pytest.mark.parametrize(
    ("age", "safe", "code"), [(60, "", "consolidated"), (86_400, "", "job"), (86_400, "true", "consolidated")]
)
def test_a_job_that_may_be_interrupted_is_moved_only_if_little_work_is_lost(age, safe, code):
    world = World(features={"interrupt_jobs": True}).pool("base", S, kind="fixed").pool("s", S)
    run = Run(world)
    world.node("base")
    name = world.node("s")
    run.now += age
    job = pod(template(2, kind="Job", safe_to_evict=safe), node=name, scheduled=run.now - age)
    world.nodes[name] = NodeInfo(world.nodes[name].node, (job,))
    run.wait(0)
    assert run.wait(60)[name] == code


def rather_spread(cpu=1):
    return template(
        cpu, spreads=tuple(Spread(WEB, key, 1, required=False) for key in (ZONE_LABEL, HOST_LABEL))
    )


def test_a_move_that_leaves_zones_as_even_and_the_workload_on_several_nodes_is_prompt():
    web = rather_spread()
    world = World().pool("base", L, kind="fixed").pool("far", L, kind="fixed", zone="us-central1-b")
    world.node("base", web, web)
    world.node("far", *[web] * 5)
    world.pool("burst", S).node("burst", web, web, web, name="away")
    assert released(decisions(world, 60)) == {"away"}


@pytest.mark.parametrize("zone", ["us-central1-a", "us-central1-b"], ids=["one node", "one zone"])
def test_a_move_that_weakens_a_preferred_spread_is_made_when_stock_would_make_it(zone):
    web = rather_spread()
    world = home_and_away(web, zone=zone)
    world.node("base", web, name="home")
    if zone != "us-central1-a":
        world.node("base", web)
    assert (released(decisions(world, 599)), released(decisions(world, 600))) == (set(), {"away"})


def test_a_dedicated_pools_nodes_are_examined_however_many_others_there_are():
    dedicated = machine(64, 256, 2.2, labels={"team": "a"}, taints=(Taint("team", "a", "NoSchedule"),))
    world, other = World().pool("base", M, kind="fixed").pool("team", dedicated), template(1, app="other")
    for _ in range(1500):
        world.node("base", *[other] * 6)
    rules = {"node_terms": (selector({"team": "a"}),), "tolerations": (Toleration("team", "Exists"),)}
    pods = [template("100m", app="a", **rules), template("200m", app="b", **rules)] * 25
    names = {world.node("team", *pods) for _ in range(2)}
    nodes = decisions(world, 300)
    assert sorted(nodes[name].code for name in names) == ["consolidated", "receiving"]


def test_every_node_has_its_turn_when_a_pass_can_examine_only_one(monkeypatch):
    monkeypatch.setattr(tuning, "EFFORT", 0)
    world = World().pool("base", L, kind="fixed").pool("burst", S)
    world.node("base")
    for _ in range(8):
        world.node("burst", template(1))
    run, unexamined = Run(world), []
    for _ in range(8):
        unexamined.append(list(run.wait().values()).count("unexamined"))
        assert run.plan.wake_at == run.now + 1
    assert unexamined == [7, 6, 5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize("others", [0, tuning.SCORED_NODES])
def test_a_node_stays_if_a_small_pod_could_take_the_only_room_for_a_large_one(others):
    world = World().pool("base", S, kind="fixed").pool("burst", S)
    world.node("base", template(1))
    world.node("base", template("2800m"))
    for _ in range(others):
        world.node("base", template("3800m"))
    world.node("burst", template("2500m", app="large"), template(1, app="small"), name="away")
    decision = decisions(world)["away"]
    assert (decision.marks.state, decision.code) == (marks.HELD, "needed")
    assert "might find no room" in decision.reason


def test_a_node_that_empties_meanwhile_does_not_restart_another_nodes_wait():
    world = World().pool("burst", S)
    world.node("burst", template(2), name="home", annotations={marks.SCALE_DOWN_DISABLED: "true"})
    world.node("burst", template(1), name="away")
    planner = Planner()
    assert planner.plan(world.snapshot(START)).nodes["away"].code == "idle"
    home = world.nodes.pop("home")
    world.node("burst", name="idle", created=START)
    world.groups["burst"]["target"] = 2
    assert planner.plan(world.snapshot(START + 30)).nodes["away"].code == "no-saving"
    world.nodes["home"] = home
    del world.nodes["idle"]
    assert planner.plan(world.snapshot(START + 61)).nodes["away"].code == "consolidated"
