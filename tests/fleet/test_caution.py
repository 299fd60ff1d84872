import pytest

from fleet import marks
from fleet.constraints import Taint
from fleet.planner import Planner
from tests.builders import L, S, World, pod, shape

pytestmark = pytest.mark.usefixtures("replicated")

WEB = shape(3)
DRAINING = (Taint(marks.DRAINING_TAINT, "", "NoSchedule"),)


class Story:
    """One replica on an elastic node, and a fixed node with room for `room` of them."""

    def __init__(self, room):
        self.world = World().pool("base", L, kind="fixed").pool("s", S)
        self.world.node("base", shape(15 - 3 * room, app="other"))
        self.planner, self.now = Planner(), 1000
        self.world.node("s", WEB, name="n")

    def verdict(self, after=1):
        self.now += after
        return self.planner.plan(self.world.scene(self.now)).nodes.get("n")

    def move_fails(self, pending=1):
        """The replica is evicted and finds no node, and one is bought for it."""
        self.world.node("s", WEB, name="n", taints=DRAINING)
        self.verdict()
        del self.world.hosts["n"]
        self.world.cluster_fields["pending"] = tuple(pod(WEB, unschedulable=True) for _ in range(pending))
        self.verdict(6)
        self.verdict()
        self.world.cluster_fields["pending"] = ()
        self.world.node("s", WEB, name="n")
        return self.verdict(60)


@pytest.mark.parametrize(("room", "failures"), [(1, 1), (2, 2), (3, 3), (4, 3)])
def test_each_failed_move_doubles_the_room_that_must_be_spare(room, failures):
    story = Story(room)
    codes = [story.verdict().code, *(story.move_fails().code for _ in range(failures))]
    assert codes == ["idle"] * failures + ["needed"]
    assert "with some to spare since a move failed" in story.verdict().reason


def test_a_scale_out_during_the_move_is_no_failure():
    assert Story(1).move_fails(pending=2).code == "idle"


def test_a_placeholder_that_loses_its_room_counts_against_the_moved_pods():
    spare = shape(1, labels={marks.PLACEHOLDER: "h"}, priority=marks.PLACEHOLDER_PRIORITY)
    story = Story(1)
    story.world.node("s", spare, name="z")
    story.world.node("s", WEB, name="n", taints=DRAINING)
    story.verdict()
    del story.world.hosts["z"]
    story.world.node("s", WEB, name="n")
    story.world.cluster_fields["pending"] = (pod(spare, unschedulable=True),)
    assert "since a move failed" in story.verdict().reason


def test_the_margin_lapses_after_a_day():
    story = Story(1)
    story.move_fails()
    assert (story.verdict(86_000).code, story.verdict(400).code) == ("needed", "idle")


def test_the_margin_lapses_when_the_workload_is_resized():
    story = Story(1)
    assert story.move_fails().code == "needed"
    story.world.node("s", WEB, name="z")
    assert story.verdict().code == "idle"
