from collections import Counter

import pytest

from controllers.deletions import Deletions
from fleet.core import marks
from testkit.world import pod_template
from tests.controllers.stories import eventually

VM = "gce://acme-prod/us-central1-a/n1"


def drain(admin, view, began):
    taints = [{"key": marks.DRAINING_TAINT, "value": began, "effect": "NoSchedule"}] if began else []
    admin.patch("nodes/n1", {"spec": {"taints": taints}})
    see(admin, view)


def see(admin, view):
    version = admin.get("nodes/n1")["metadata"]["resourceVersion"]
    eventually(lambda: view.node("n1") and view.node("n1").version == version)


@pytest.fixture
def deletions(admin, kube, view):
    """With the deletion of n1 on record."""
    admin.create("nodes", {"metadata": {"name": "n1"}, "spec": {"providerID": VM}})
    deletions = Deletions(kube, view, Counter())
    see(admin, view)
    assert not deletions.record(["n1"]), "it is not being drained"
    drain(admin, view, "100")
    assert deletions.record(["n1"])
    see(admin, view)
    return deletions


def test_a_recorded_deletion_is_carried_on_unless_it_is_under_way(deletions):
    assert (deletions.review(()), deletions.review({VM})) == (([], []), ([VM], []))


@pytest.mark.parametrize("began", ["", "200"])
def test_a_record_is_void_once_its_drain_is_over(deletions, admin, view, began):
    drain(admin, view, began)
    assert deletions.review({VM}) == ([], [VM])
    assert marks.DELETING not in admin.get("nodes/n1")["metadata"].get("annotations", {})


def test_a_deletion_is_called_off_while_a_pod_is_on_the_node(deletions, admin, view):
    pod = pod_template("web", nodeName="n1")
    admin.create("pods", pod | {"metadata": {"name": "web"}})
    eventually(lambda: view.cluster().nodes["n1"].pods)
    assert deletions.review({VM}) == ([], [VM])


def test_a_view_that_lags_carries_no_deletion_on(deletions, admin, view, monkeypatch):
    before = view.cluster()
    drain(admin, view, "")
    monkeypatch.setattr(view, "cluster", lambda: before)
    assert deletions.review({VM}) == ([], [])
