"""A pod's successor is available before the pod goes."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet import tuning
from fleet.core import marks
from fleet.core.constraints import ZONE_LABEL, Spread, Toleration, selector
from fleet.disruption.surge import obstacle
from fleet.model.cluster import Budget, Workload
from fleet.model.nodes import NodeInfo
from fleet.model.pods import REVISION, Owner, Surge
from fleet.model.volumes import Claim, Storage
from fleet.plan import Action
from testkit.builders import L, S, World, machine, pod, template
from testkit.run import Planner, Run


def replica(app="web", cpu=3, **fields):
    owner = Owner("ReplicaSet", f"{app}-abc")
    return template(cpu, labels={"app": app, REVISION: "abc"}, owner=owner, **fields)


WEB = replica()


class Cluster(Run):
    """A roomy fixed node and elastic nodes named 0, 1 and so on, with ReplicaSets that obey the plan."""

    def __init__(self, *elastic, home=(), **deployment):
        world = World().pool("base", L, kind="fixed").pool("burst", S, disruption_budget="100%")
        world.node("base", *home, name="home")
        for number, templates in enumerate(elastic):
            world.node("burst", *templates, name=str(number))
        super().__init__(world)
        self.lands, self.starts_in, self.made = "home", 20, []
        self.deploy(**deployment)

    def deploy(self, **fields):
        templates = [each.template for each in self.pods() if REVISION in each.template.labels]
        self.world.cluster_fields["deployments"] = tuple(
            Workload("default", of.labels["app"], of, templates.count(of), max_surge=1)._replace(**fields)
            for of in set(templates)
        )

    def pods(self):
        placed = [each for info in self.world.nodes.values() for each in info.pods]
        return placed + list(self.world.cluster_fields.get("pending", ()))

    def put(self, pods):
        for name, info in self.world.nodes.items():
            self.world.nodes[name] = NodeInfo(info.node, tuple(each for each in pods if each.node == name))
        self.world.cluster_fields["pending"] = tuple(each for each in pods if not each.node)

    def step(self, seconds=1):
        """The reason of node 0 after one pass, whose steps are then carried out."""
        self.put([self._started(each, self.now + seconds) for each in self.pods()])
        codes, pods = self.wait(seconds), {each.uid: each for each in self.pods()}
        for old, action in self.plan.surges:
            if action is Action.DETACH:
                pods[old.uid] = msgspec.structs.replace(old, surge=Surge("abc", self.now))
                if self.lands is not None:
                    state = {"ready": False, "unschedulable": not self.lands, "created": self.now}
                    self.made.append(pod(old.template, node=self.lands, **state))
                    pods[self.made[-1].uid] = self.made[-1]
            elif action is Action.FINISH:
                del pods[old.uid]
            else:
                pods[old.uid] = msgspec.structs.replace(old, surge=None, cost=None)
                pods.pop(next((uid for uid in pods if not pods[uid].ready), ""), None)
        self.put(list(pods.values()))
        return codes.get("0")

    def until(self, action, within=600):
        """The seconds until the plan has such a step."""
        for second in range(1, within):
            self.step()
            if any(step.action is action for step in self.plan.surges):
                return second
        return None

    def _started(self, each, now):
        due = each.node and not each.ready and now >= each.created + self.starts_in
        return msgspec.structs.replace(each, ready=True, ready_since=now) if due else each


def test_an_only_replica_comes_home_in_a_minute_plus_its_start_and_its_node_is_released_empty():
    run = Cluster([WEB])
    assert run.until(Action.DETACH) == 1 + 60 + 1 + tuning.CLOSING_TIME
    assert run.plan.nodes["0"].marks.state == marks.HELD
    assert marks.CLOSED in run.plan.nodes["0"].marks.taints
    assert (run.until(Action.FINISH), run.plan.policy.released) == (20, frozenset())
    assert (run.step(), run.world.nodes["0"].pods, len(run.plan.policy.released)) == ("consolidated", (), 1)


def test_the_successor_must_have_been_ready_for_min_ready_seconds():
    run = Cluster([WEB], min_ready=30)
    run.until(Action.DETACH)
    assert run.until(Action.FINISH) == 20 + 30 + 1


def test_a_budget_that_allows_no_eviction_and_a_long_grace_period_keep_no_node():
    run = Cluster([replica(grace_period=3600)])
    run.world.cluster_fields["budgets"] = (Budget("default", "web", selector({"app": "web"}), 0),)
    assert run.until(Action.FINISH) < 90


def test_a_node_whose_other_pods_cannot_surge_is_drained_of_them_afterwards():
    db = template("500m", app="db", kind="StatefulSet")
    run = Cluster([WEB, db], home=[db])
    run.until(Action.FINISH)
    assert (run.step(), [each.template for each in run.world.nodes["0"].pods]) == ("consolidated", [db])


def test_nothing_surges_off_a_node_that_another_pod_keeps():
    run = Cluster([WEB, template("500m", app="db", kind="StatefulSet")])
    assert (run.until(Action.DETACH), run.step()) == (None, "availability")
    run = Cluster([replica(safe_to_evict="false")])
    assert (run.until(Action.DETACH), run.step()) == (None, "safe-to-evict")


def test_nothing_moves_during_a_rollout_even_when_stock_would_move_it():
    run = Cluster([replica(cpu=1)], rolling=True)
    assert (run.until(Action.DETACH, 900), run.step()) == (None, "rollout")


def test_where_stock_would_evict_a_last_ready_pod_it_surges_or_stays():
    web = replica(cpu=1)
    run = Cluster([web], home=[web])
    broken = msgspec.structs.replace(run.world.nodes["home"].pods[0], ready=False)
    run.put([*run.world.nodes["0"].pods, broken])
    run.starts_in = 1e9
    assert (run.step(), run.step(3600)) == ("idle", "availability")


@pytest.mark.parametrize(
    ("lands", "starts_in", "after", "why"),
    [
        ("", 20, 1, "found no room"),
        (None, 20, tuning.SURGE_BINDS, "no successor was made"),
        ("home", 9999, 300, "not Ready in time"),
    ],
)
def test_a_surge_that_fails_is_undone_and_tried_again_ever_less_often(lands, starts_in, after, why):
    run = Cluster([WEB], deadline=300)
    (first,), run.lands, run.starts_in = run.pods(), lands, starts_in
    run.until(Action.DETACH)
    assert run.until(Action.UNDO) == after
    assert (run.step(), run.pods()) == ("availability", [first])
    assert why in run.plan.nodes["0"].reason
    again = run.until(Action.DETACH)
    run.until(Action.UNDO)
    assert (60 <= again < 70, 120 <= run.until(Action.DETACH) < 130) == (True, True)


def test_a_workload_whose_successors_are_forbidden_is_left_to_stocks_rule():
    run = Cluster([replica(cpu=1)])
    run.lands = None
    codes = [run.step() for _ in range(1500)]
    assert codes.index("consolidated") >= 600


def test_no_group_may_grow_for_a_successor():
    run = Cluster([WEB])
    run.until(Action.DETACH)
    assert run.plan.policy.caps == {run.world.group_id("burst"): 1}
    run.until(Action.FINISH)
    del run.world.nodes["0"]
    run.wait()
    assert not run.plan.policy.caps


def test_another_pod_is_bought_for_meanwhile():
    run = Cluster([WEB], home=[template(10, app="other")])
    run.lands = None
    run.until(Action.DETACH)
    run.put(
        [*run.pods(), pod(template("3500m", "13Gi", app="x", gpu=0), unschedulable=True, created=run.now)]
    )
    run.step()
    assert not run.plan.policy.caps


@pytest.mark.parametrize(
    "change",
    [
        lambda run: run.deploy(rolling=True, replicas=1),
        lambda run: run.world.cluster_fields.update(deployments=()),
        lambda run: run.world.cluster_fields.update(paused_until=1e9),
        lambda run: run.world.settings.update(features={"surge": False}),
        lambda run: run.world.settings.update(features={"hold_and_release": False}),
    ],
    ids=["rollout", "deletion", "pause", "surge off", "holds off"],
)
def test_a_surge_is_undone_at_once_by(change):
    run = Cluster([WEB])
    run.until(Action.DETACH)
    change(run)
    assert (run.until(Action.UNDO), run.planner.state.failed_surges) == (1, {})


def test_a_pod_that_its_replica_set_kept_after_all_loses_its_deletion_cost():
    run = Cluster([WEB])
    run.put([msgspec.structs.replace(each, cost=marks.FIRST_TO_GO) for each in run.pods()])
    assert run.until(Action.UNDO) == 1


def test_a_detachment_that_is_refused_counts_as_a_failure():
    run = Cluster([WEB])
    codes = [run.wait()["0"] for _ in range(100)]
    assert (codes[70], codes[99]) == ("surging", "availability")


def test_a_dry_run_detaches_nothing_and_sees_no_failure():
    run = Cluster([WEB])
    run.writes = False
    assert (run.until(Action.DETACH), run.step()) == (None, "surging")


@pytest.mark.parametrize(
    ("pod_fields", "cluster", "why"),
    [
        ({}, {}, ""),
        ({"foreign_cost": True}, {}, "deletion cost"),
        ({"claims": ("default/disk",)}, {}, "volume"),
        ({"claims": ("default/files",)}, {}, ""),
        ({}, {"selected_revisions": frozenset({("default", "abc")})}, "a Service selects"),
        ({}, {"selected_revisions": frozenset({("other", "abc")})}, ""),
        ({}, {"selected_revisions": None}, "may not list Services"),
        ({}, {"deployments": (Workload("default", "web", WEB, 1),)}, "strategy"),
        ({}, {"deployments": ()}, "no Deployment"),
    ],
)
def test_what_keeps_a_pod_from_surging(pod_fields, cluster, why):
    run = Cluster([WEB])
    claims = {f"default/{name}": Claim("default", name, shared=name == "files") for name in ("disk", "files")}
    run.world.cluster_fields |= {"storage": Storage(claims)} | cluster
    found = obstacle(run.world.snapshot(0), pod(WEB, **pod_fields))
    assert (why in found, bool(found)) == (True, bool(why))


@pytest.mark.parametrize(("allowed", "code"), [(1, "consolidated"), (0, "pod-disruption-budget")])
def test_a_surge_never_leaves_a_required_spread_uneven(allowed, code):
    web = replica(spreads=(Spread(selector({"app": "web"}), ZONE_LABEL, 1, True),))
    run = Cluster([web])
    run.world.pool("other", L, kind="fixed", zone="us-central1-b").node("other", web)
    run.world.cluster_fields["budgets"] = (Budget("default", "web", selector({"app": "web"}), allowed),)
    run.deploy()
    assert (run.step(), run.step(100), run.plan.surges) == ("idle", code, ())


APPS = [replica(app, "500m") for app in "abc"]


@given(
    st.lists(st.lists(st.sampled_from(APPS), min_size=1, max_size=5), min_size=1, max_size=4),
    st.integers(1, 3),
    st.sets(st.integers(0, 60), max_size=4),
)
def test_through_any_restarts_no_workload_is_short_or_over_its_surge_and_all_come_home(
    layout, surge, restarts
):
    run = Cluster(*layout, max_surge=surge)
    run.starts_in, sizes = (
        8,
        {each.template: each.replicas for each in run.world.cluster_fields["deployments"]},
    )
    for turn in range(400):
        run.planner = Planner() if turn in restarts else run.planner
        run.step(5)
        for app, size in sizes.items():
            pods = [each for each in run.pods() if each.template is app]
            assert size <= sum(each.ready for each in pods) <= len(pods) <= size + surge
        assert not any(run.world.nodes[vm.rpartition("/")[2]].pods for vm in run.plan.policy.released)
        if all(each.node == "home" for each in run.pods()):
            break
    assert (len(run.world.nodes["home"].pods), len(run.made)) == (sum(sizes.values()),) * 2


def beside_spot(*pods):
    """Node 0's pods have room on an on-demand node, and on a Spot one that the scheduler likes more."""
    run = Cluster(
        pods, [template("500m", app="pin", safe_to_evict="false")], home=[template("15800m", app="big")]
    )
    run.world.pool("spot", machine(16, 64, 0.2, spot=True)).node(
        "spot", template(1, app="pin", safe_to_evict="false"), name="spot"
    )
    run.lands = "1"
    return run


def steering(run):
    return [marks.ELASTIC in run.plan.nodes[name].marks.taints for name in ("1", "spot")]


def test_an_only_replica_is_steered_past_spot_nodes_to_an_on_demand_one():
    run = beside_spot(WEB)
    assert (run.until(Action.DETACH, 100), run.step(), steering(run)) == (None, "surging", [False, True])

    info = run.world.nodes["spot"]
    node = msgspec.structs.replace(info.node, taints=(marks.ELASTIC,))
    run.world.nodes["spot"] = NodeInfo(node, info.pods)
    assert (run.until(Action.DETACH), run.until(Action.FINISH), run.planner.state.aims) == (1, 20, {})


def test_it_stays_if_it_would_not_heed_that():
    run = beside_spot(replica(tolerations=(Toleration("", "Exists", "", "PreferNoSchedule"),)))
    assert (run.step(), run.step(3600)) == ("spot", "spot")


def test_a_successor_that_lands_on_spot_all_the_same_is_withdrawn():
    run = beside_spot(WEB)
    info = run.world.nodes["spot"]
    run.world.nodes["spot"] = NodeInfo(msgspec.structs.replace(info.node, taints=(marks.ELASTIC,)), info.pods)
    run.lands = "spot"
    run.until(Action.DETACH)
    assert run.until(Action.UNDO) == 1


def test_so_is_one_that_is_first_seen_ready_there():
    run = beside_spot(WEB)
    info = run.world.nodes["spot"]
    run.world.nodes["spot"] = NodeInfo(msgspec.structs.replace(info.node, taints=(marks.ELASTIC,)), info.pods)
    run.lands, run.starts_in = "spot", 0
    run.until(Action.DETACH)
    assert run.until(Action.UNDO) == 1


def test_no_pod_is_steered_past_a_spot_node_that_we_do_not_taint():
    run = beside_spot(WEB)
    run.world.pool("spot", run.world.groups["spot"]["machine"], kind="fixed")
    assert (run.step(), run.step(3600)) == ("spot", "spot")


def change_node(run, name, **fields):
    info = run.world.nodes[name]
    run.world.nodes[name] = NodeInfo(msgspec.structs.replace(info.node, **fields), info.pods)


def test_a_pod_that_is_pinned_in_mid_surge_stays():
    run = Cluster([WEB])
    run.until(Action.DETACH)
    pinned = replica(safe_to_evict="false")
    run.put([msgspec.structs.replace(each, template=pinned) if each.surge else each for each in run.pods()])
    assert (run.until(Action.UNDO), run.step()) == (1, "safe-to-evict")


def test_the_successor_is_kept_when_the_old_node_dies():
    run = Cluster([WEB])
    run.until(Action.DETACH)
    change_node(run, "0", ready=False)
    assert run.until(Action.FINISH) == 20


def test_a_successor_on_a_cordoned_node_is_not_counted_on():
    run = Cluster([WEB], deadline=100)
    run.until(Action.DETACH)
    change_node(run, "home", cordoned=True)
    assert run.until(Action.UNDO) == 100


@pytest.mark.parametrize(("away", "home"), [([False], []), ([True, True], [False, *[True] * 9])])
def test_a_broken_pod_keeps_no_node_past_stocks_rule(away, home):
    web = replica(cpu="500m")
    run = Cluster([web] * len(away), home=[web] * len(home))
    run.starts_in = 1e9
    run.put([msgspec.structs.replace(p, ready=r) for p, r in zip(run.pods(), home + away, strict=True)])
    assert (run.step(), run.step(600)) == ("availability", "consolidated")


def test_a_successor_may_wait_a_little_for_its_ephemeral_volume():
    run = Cluster([WEB])
    run.lands = ""
    run.until(Action.DETACH)
    run.put([p if p.node else msgspec.structs.replace(p, claims=(f"{p.key}-data",)) for p in run.pods()])
    assert run.until(Action.UNDO) == tuning.SURGE_BINDS


def test_a_replica_set_that_keeps_the_old_pod_counts_as_a_failure():
    run = Cluster([WEB])
    run.put([msgspec.structs.replace(each, cost=marks.FIRST_TO_GO) for each in run.pods()])
    run.step()
    assert run.planner.state.failed_surges[WEB.workload].times == 1


def test_a_restored_pod_keeps_the_highest_cost_until_its_replica_set_has_dropped_another():
    def patched(*others):
        run = Cluster([WEB], home=others, replicas=1)
        run.put(
            [msgspec.structs.replace(p, cost=marks.LAST_TO_GO) if p.node == "0" else p for p in run.pods()]
        )
        run.wait()
        return len(run.plan.costs)

    assert (patched(WEB), patched()) == (0, 1)


def test_one_node_at_most_is_bought_in_a_day_for_a_pod_whose_successors_never_start():
    run = Cluster([replica(cpu=2)], home=[template("15800m", app="big")], deadline=60)
    run.world.pool("small", machine(3, 16, 0.05))
    run.lands, run.starts_in, bought = "new", 1e9, 0
    for _ in range(2000):
        run.step(30)
        if run.plan.policy.orders and "new" not in run.world.nodes:
            run.world.node("small", name="new", created=run.now)
            bought += 1
        elif "new" in run.plan.nodes and run.plan.nodes["new"].marks.state == marks.RELEASED:
            del run.world.nodes["new"]
    assert (bought, len(run.made), "new" in run.world.nodes) == (1, 2, False)


def test_a_node_that_a_half_done_drain_needs_is_not_swapped_while_a_moved_pod_stops():
    other, large = template(1, app="other"), replica("large", 5)
    run = Cluster([replica(cpu=1), other], home=[*[other] * 15, template("900m", app="rest")])
    run.world.pool("m", machine(8, 32, 0.28)).pool("l", L, idle_time="90s").node("l", large, name="big")
    run.deploy()
    run.lands = "big"
    run.until(Action.FINISH)
    run.put([*run.pods(), pod(replica(cpu=1), node="0", terminating=True, deadline=run.now + 900)])
    assert run.step() == "terminating"
    assert run.until_ordered(600) == {}
