import pytest

from fleet.core import marks
from fleet.core.constraints import Taint
from testkit.builders import L, S, World, pod, template
from testkit.run import Planner

pytestmark = pytest.mark.usefixtures("replicated")

WEB = template(3)
DRAINING = (Taint(marks.DRAINING_TAINT, "", "NoSchedule"),)


class Story:
    """One replica on an elastic node, and a fixed node with room for `room` of them."""

    def __init__(self, room):
        self.world = World().pool("base", L, kind="fixed").pool("s", S)
        self.world.node("base", template(15 - 3 * room, app="other"))
        self.planner, self.now = Planner(), 1000
        self.world.node("s", WEB, name="n")

    def decision(self, after=1):
        self.now += after
        return self.planner.plan(self.world.snapshot(self.now)).nodes.get("n")

    def move_fails(self, pending=1):
        """The replica is evicted and finds no node, and one is bought for it."""
        self.world.node("s", WEB, name="n", taints=DRAINING)
        self.decision()
        del self.world.nodes["n"]
        self.world.cluster_fields["pending"] = tuple(pod(WEB, unschedulable=True) for _ in range(pending))
        self.decision(6)
        self.decision()
        self.world.cluster_fields["pending"] = ()
        self.world.node("s", WEB, name="n")
        return self.decision(60)


@pytest.mark.parametrize(("room", "failures"), [(1, 1), (2, 2), (3, 3), (4, 3)])
def test_each_failed_move_doubles_the_room_that_must_be_spare(room, failures):
    story = Story(room)
    codes = [story.decision().code, *(story.move_fails().code for _ in range(failures))]
    assert codes == ["idle"] * failures + ["needed"]
    assert "with some to spare since a move failed" in story.decision().reason


def test_a_scale_out_during_the_move_is_no_failure():
    assert Story(1).move_fails(pending=2).code == "idle"


def test_a_placeholder_that_loses_its_room_counts_against_the_moved_pods():
    spare = template(1, labels={marks.PLACEHOLDER: "h"}, priority=marks.PLACEHOLDER_PRIORITY)
    story = Story(1)
    story.world.node("s", spare, name="z")
    story.world.node("s", WEB, name="n", taints=DRAINING)
    story.decision()
    del story.world.nodes["z"]
    story.world.node("s", WEB, name="n")
    story.world.cluster_fields["pending"] = (pod(spare, unschedulable=True),)
    assert "since a move failed" in story.decision().reason


def test_the_margin_lapses_after_a_day():
    story = Story(1)
    story.move_fails()
    assert (story.decision(86_000).code, story.decision(400).code) == ("needed", "idle")


def test_the_margin_lapses_when_the_workload_is_resized():
    story = Story(1)
    assert story.move_fails().code == "needed"
    story.world.node("s", WEB, name="z")
    assert story.decision().code == "idle"
