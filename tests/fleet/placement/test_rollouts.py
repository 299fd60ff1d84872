"""A rollout's new pods take the room that its old ones leave on the fixed nodes."""

import pytest

from fleet.core import marks
from fleet.model.cluster import Workload
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Owner
from testkit.builders import M, World, pod, template
from testkit.run import START, Run

OLD, NEW = (template(2, labels={"pod-template-hash": r}, owner=Owner("ReplicaSet", f"web-{r}")) for r in "ab")


class Rollout(Run):
    """Three old pods fill the fixed node. An old and a new one run on an elastic node with room for more."""

    def __init__(self, **settings):
        super().__init__(World(**settings).pool("base", M, kind="fixed").pool("burst", M))
        self.world.node("base", OLD, OLD, OLD, name="home")
        node = self.world.nodes[self.world.node("burst", name="away")].node
        self.world.nodes["away"] = NodeInfo(
            node, (pod(OLD, node="away"), pod(NEW, node="away", created=START))
        )
        self.world.cluster_fields["deployments"] = (Workload("default", "web", NEW, 4, rolling=True),)

    def step(self):
        """An old pod on the fixed node is deleted, and a new one made."""
        node, pods = self.world.nodes["home"].node, self.world.nodes["home"].pods
        stopping = pod(OLD, node="home", terminating=True, deadline=self.now + OLD.grace_period)
        self.world.nodes["home"] = NodeInfo(node, (*pods[1:], stopping))
        self.arrive(NEW)

    def arrive(self, of):
        pending = self.world.cluster_fields.get("pending", ())
        self.world.cluster_fields["pending"] = (*pending, pod(of, created=self.now, unschedulable=True))

    def is_closed(self, seconds=1):
        self.wait(seconds)
        return marks.CLOSED in self.plan.nodes["away"].marks.taints


def test_old_pods_leave_the_fixed_nodes_first_until_the_rollout_is_over():
    run = Rollout()
    run.wait()
    costs = {each.node: cost for each, cost in run.plan.costs}
    assert -(2**31) <= costs["home"] < costs["away"] < 0
    run.world.cluster_fields["deployments"] = ()
    run.wait()
    assert {each.node for each, _ in run.plan.costs} == {"away"}


def test_a_new_pod_waits_half_a_minute_at_most_for_an_old_one_and_nothing_is_bought_for_it():
    run = Rollout()
    assert run.is_closed()
    run.step()
    assert run.is_closed(30)
    assert run.plan.policy.caps == {run.world.group_id("burst"): 1}
    assert [run.is_closed(seconds) for seconds in (1, 59)] == [False, False]


def test_a_new_pod_does_not_wait_when_no_old_one_is_making_room():
    run = Rollout()
    run.arrive(NEW)
    assert not run.is_closed()


@pytest.mark.parametrize(("cpu", "closed"), [(1, False), (99, True)])
def test_the_nodes_open_for_any_other_pod_that_could_run_and_stay_open_a_while(cpu, closed):
    run = Rollout()
    run.wait()
    run.arrive(template(cpu, app="other"))
    assert run.is_closed() == closed
    run.world.cluster_fields["pending"] = ()
    assert (run.is_closed(59), run.is_closed()) == (closed, True)


def test_no_node_is_closed_for_a_stalled_rollout_or_with_the_feature_off():
    assert not Rollout().is_closed(301)
    assert not Rollout(features={"fill_fixed_first": False}).is_closed()


def test_a_scale_out_in_mid_rollout_does_not_wait():
    run = Rollout()
    run.step()
    run.arrive(NEW)
    assert (run.is_closed(), run.is_closed(2)) == (True, False)


def test_no_node_is_closed_where_a_pod_would_then_preempt_another():
    run = Rollout()
    run.world.node("base", template(7, kind="Job", priority=-5))
    assert not run.is_closed()


def test_a_node_that_lacks_a_daemon_sets_pod_stays_open():
    run = Rollout()
    run.world.cluster_fields["daemon_sets"] = (
        Workload("default", "logs", template("10m", kind="DaemonSet")),
    )
    assert not run.is_closed()


def test_the_nodes_stay_closed_between_an_old_pods_end_and_its_successors_binding():
    run = Rollout()
    run.step()
    run.step()
    assert run.is_closed(5)
    home = run.world.nodes["home"]
    run.world.nodes["home"] = NodeInfo(home.node, home.pods[:-1])
    assert run.is_closed()
