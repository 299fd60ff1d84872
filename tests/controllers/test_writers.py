from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from controllers import patcher
from controllers.cleanup import cleanup
from controllers.deletion_costs import cost_patches
from controllers.events import QUIET, News, Recorder
from controllers.kube import DryRun
from controllers.node_marks import mark
from controllers.objects import read_node
from controllers.patcher import Patcher
from controllers.view import View
from fleet.core import marks
from fleet.load import crane
from fleet.plan import NodeMarks
from tests.controllers.stories import add_node, add_pod, annotate, annotations, taints

THEIR_TAINT = {"key": "gpu", "effect": "NoExecute", "timeAdded": "2024-01-01T00:00:00Z"}
HELD = NodeMarks(marks.HELD, (marks.ELASTIC,))
PUBLISHED = ((crane.MARK, "crane"), (crane.KEYS[0], "0.5"))
NOW = 1.7e9


def node(admin, name="a"):
    return read_node(admin.request("GET", f"nodes/{name}").content)


def listed(kube):
    """A view that sees nothing more after this moment."""
    view = View(kube)
    for informer in view.informers:
        informer.relist()
    return view


@pytest.fixture
def tally():
    return Counter()


@pytest.fixture
def send(kube, tally):
    sender = Patcher(kube, "mark", tally)
    return lambda patches, now=NOW: sender.send(filter(None, patches), now)


_MARKS = st.builds(
    NodeMarks,
    st.sampled_from(["", marks.HELD, marks.RELEASED]),
    st.lists(st.sampled_from([marks.ELASTIC, marks.HOT, marks.CLOSED, marks.STARTING]), unique=True).map(
        tuple
    ),
    st.sampled_from([(), PUBLISHED, ((marks.REPLACES, "{}"),)]),
)
_THEIRS = st.dictionaries(
    st.sampled_from([marks.SCALE_DOWN_DISABLED, crane.KEYS[0], "team"]), st.sampled_from(["true", "false"])
)


@settings(max_examples=20, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(_THEIRS, st.sampled_from([[], [THEIR_TAINT]]), st.lists(_MARKS, min_size=1, max_size=3))
def test_marks_take_one_write_and_leave_no_trace(kube, admin, theirs, their_taints, history):
    admin.delete("nodes")
    add_node(admin, "a", theirs, their_taints)
    for wanted in [*history, NodeMarks()]:
        if patch := mark(node(admin), wanted, "me"):
            kube.patch(*patch)
        marked = node(admin)
        assert mark(marked, wanted, "me") is None
        assert set(filter(marks.is_ours, marked.taints)) == set(wanted.taints)
        assert theirs.items() <= marked.annotations.items()
        if marks.SCALE_DOWN_DISABLED not in theirs:
            assert marked.annotations.get(marks.STATE, "") == wanted.state
            assert marks.SCALE_DOWN_DISABLED not in marked.annotations
    assert (annotations(admin, "nodes/a"), taints(admin, "a")) == (theirs, their_taints)


def test_a_write_that_raced_with_another_loses_and_is_made_again_on_top_of_it(admin, send, tally):
    add_node(admin, "a")
    seen = node(admin)
    theirs = {marks.SCALE_DOWN_DISABLED: "true"}
    admin.patch("nodes/a", {"metadata": {"annotations": theirs}, "spec": {"taints": [THEIR_TAINT]}})

    assert not send([mark(seen, HELD)])
    assert send([mark(node(admin), HELD)])

    assert taints(admin, "a") == [THEIR_TAINT, marks.ELASTIC._asdict()]
    assert annotations(admin, "nodes/a") == theirs
    assert tally == {("mark", "conflict"): 1, ("mark", "ok"): 1}


def test_a_write_whose_taint_has_moved_meanwhile_is_a_conflict_too(admin, send, tally):
    add_node(admin, "a", taints=[THEIR_TAINT, marks.ELASTIC._asdict()])
    stale = mark(node(admin), NodeMarks())
    admin.patch("nodes/a", {"spec": {"taints": [marks.ELASTIC._asdict()]}})
    assert send([stale]) == []
    assert tally == {("mark", "conflict"): 1}


def test_a_hold_in_the_first_format_is_still_ours_and_is_rewritten(admin, send):
    add_node(admin, "a", {marks.STATE: marks.HELD, marks.SCALE_DOWN_DISABLED: "true"})
    assert not marks.is_held_by_user(node(admin).annotations)
    send([mark(node(admin), HELD)])
    assert annotations(admin, "nodes/a") == {marks.STATE: marks.HELD, marks.FORMAT: "2"}


@pytest.mark.parametrize("also", [{}, {marks.STATE: None}], ids=["alone", "and our state removed"])
def test_a_persons_annotation_on_a_held_node_is_theirs(admin, send, also):
    add_node(admin, "a")
    send([mark(node(admin), HELD)])
    annotate(admin, "nodes/a", {marks.SCALE_DOWN_DISABLED: "true"} | also)
    for wanted in (HELD, NodeMarks(marks.RELEASED), NodeMarks()):
        send([mark(node(admin), wanted)])
    assert annotations(admin, "nodes/a") == {marks.SCALE_DOWN_DISABLED: "true"}


def test_costs_are_rationed_and_unseen_writes_are_not_repeated(kube, admin, send, tally, monkeypatch):
    monkeypatch.setattr(patcher, "PER_ROUND", 2)
    for name in "abc":
        add_pod(admin, name)
    view = listed(kube)
    costs = [(pod, -5) for pod in view.cluster().pending]

    assert [len(send(cost_patches(view, costs))) for _ in range(3)] == [2, 1, 0]

    assert tally == {("mark", "ok"): 3}
    assert [pod.cost for pod in listed(kube).cluster().pending] == [-5] * 3


def test_a_cost_that_someone_sets_first_is_left_alone(kube, admin, send):
    add_pod(admin, "web")
    view = listed(kube)
    costs = [(pod, -5) for pod in view.cluster().pending]
    annotate(admin, "pods/web", {marks.DELETION_COST: "9"})

    send(cost_patches(view, costs))
    send(cost_patches(listed(kube), costs))

    assert annotations(admin, "pods/web") == {marks.DELETION_COST: "9"}


def test_a_refused_write_is_reported_and_waits_while_the_rest_go_on(kube, admin, tally):
    for name in "ab":
        add_node(admin, name)
    invalid = NodeMarks(taints=(marks.HOT._replace(effect="Sometimes"),))
    patches = [mark(node(admin, "a"), invalid), mark(node(admin, "b"), HELD)]
    sender = Patcher(kube, "mark", tally)

    assert sender.send(patches, NOW) == patches[1:]
    sender.send(patches, NOW + 1)
    assert tally["mark", "error"] == 1
    assert "Sometimes" in sender.notices(NOW + 1)[0].message
    sender.send(patches, NOW + 61)
    assert tally["mark", "error"] == 2


def test_news_is_told_once_for_as_long_as_it_is_true(kube, admin, tally):
    recorder = Recorder(kube, tally)
    released = News("a", "released", "Released", "it is empty")
    notice = News("us-central1-a/web", "mismatch", "Mismatch", "x" * 5000, warning=True, on_node=False)
    for step in range(5):
        recorder.tell([notice, released] if step == 0 else [notice], NOW + step * QUIET / 2)
    recorder.tell([notice, released], NOW + 2.5 * QUIET)

    told = sorted((event["reason"], event["involvedObject"]["kind"]) for event in admin.list("events"))
    assert told == [("Mismatch", "Namespace"), ("Released", "Node"), ("Released", "Node")]


def test_cleanup_removes_every_mark_of_ours_and_only_ours(kube, admin, send, monkeypatch):
    theirs = {marks.SCALE_DOWN_DISABLED: "true", crane.KEYS[0]: "0.1"}
    add_node(admin, "ours", taints=[THEIR_TAINT])
    add_node(admin, "theirs", theirs)
    send([mark(node(admin, "ours"), NodeMarks(marks.HELD, (marks.ELASTIC, marks.HOT), PUBLISHED), "me")])
    for name, cost in {"ours": "-5", "overruled": "9"}.items():
        add_pod(admin, name, annotations={marks.DELETION_COST: cost, marks.OUR_DELETION_COST: "-5"})
    add_pod(admin, "theirs", annotations={marks.DELETION_COST: "-5"})
    admin.patch("pods/ours/status", {"status": {"phase": "Succeeded"}})
    preview = cleanup(DryRun(kube))
    patch = kube.patch

    def racing(*arguments):
        annotate(admin, "nodes/ours", {"team": "a"})
        return patch(*arguments)

    monkeypatch.setattr(kube, "patch", racing)
    cleaned = cleanup(kube)

    assert cleaned == preview
    assert (cleaned.nodes, cleaned.pods, cleaned.failures) == (
        ["ours"],
        ["default/ours", "default/overruled"],
        [],
    )
    assert (annotations(admin, "nodes/ours"), taints(admin, "ours")) == ({"team": "a"}, [THEIR_TAINT])
    assert annotations(admin, "nodes/theirs") == theirs
    left = [annotations(admin, f"pods/{name}") for name in ("ours", "overruled", "theirs")]
    assert left == [{}, {marks.DELETION_COST: "9"}, {marks.DELETION_COST: "-5"}]
    assert cleanup(kube) == type(cleaned)()
