"""What the journal notes of a cluster that is changed by hand, and how it outlives a process."""

import base64
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from controllers import journal_store
from controllers.journal import Journal
from controllers.journal_store import KEY, NAME, JournalStore
from controllers.kube import connect
from fleet.config.servers import Kubernetes
from fleet.core import marks
from fleet.core.constraints import Taint
from fleet.model.cluster import Workload
from fleet.model.journal import Cause, Departure, Entries
from fleet.model.nodes import NodeInfo
from fleet.model.pods import REVISION, Owner, Surge
from spillway.inquiry import Inquiry
from testkit.builders import L, S, World, pod, template
from testkit.run import Run

WEB = template(1, kind="StatefulSet")
API = template(1, app="api")
pytestmark = pytest.mark.usefixtures("replicated")


class Story:
    """The pods of node `old` fit on the fixed node `home`. Each change is followed by a pass."""

    def __init__(self, *pods, elsewhere=(), world=None):
        self.world = world or World().pool("base", S, kind="fixed").pool("burst", S)
        if not world:
            self.world.node("base", *elsewhere, name="home")
            self.world.node("burst", *pods, name="old")
        self.run, self.leader, self.standby = Run(self.world), Journal(), Journal()
        self.step()

    def step(self, seconds=1):
        codes = self.run.wait(seconds)
        seen = self.world.snapshot(self.run.now), self.run.plan, self.run.planner.state
        self.leader.observe(*seen, True)
        self.standby.observe(*seen, False)
        return codes

    def until(self, code):
        assert any(self.step(30)["old"] == code for _ in range(200))

    def drain(self):
        info = self.world.nodes["old"]
        taints = (*info.node.taints, Taint(marks.DRAINING_TAINT, "1", "NoSchedule"))
        self.world.nodes["old"] = NodeInfo(replace(info.node, taints=taints), info.pods)
        self.step()

    def put(self, node, *pods, seconds=1):
        self.world.nodes[node] = NodeInfo(
            self.world.nodes[node].node, tuple(replace(p, node=node) for p in pods)
        )
        self.step(seconds)

    def pods(self, node):
        return self.world.nodes[node].pods

    def remove(self):
        del self.world.nodes["old"]
        self.step()

    def evict(self):
        self.until("consolidated")
        self.drain()
        pods = self.pods("old")
        self.put("old", *(replace(each, terminating=True) for each in pods))
        return pods


def test_an_eviction_is_followed_to_its_successor_and_counted_once():
    story = Story(API, elsewhere=[API])
    (old,), new = story.evict(), pod(API, created=story.run.now)
    story.put("home", *story.pods("home"), new)
    story.remove()
    entries = story.leader.entries()
    (move,), (departure,) = entries.moves, entries.departures
    assert (move.pod, move.source, move.successor, move.to, move.gap) == (old.key, "old", new.key, "home", 0)
    assert (departure.gone, departure.cause.code, departure.cause.saving) == (
        story.run.now,
        "consolidated",
        0.14,
    )
    assert (story.leader.moved, story.leader.gaps) == ({("burst", "eviction"): 1}, {})


def test_a_gap_lasts_until_the_workload_has_a_ready_pod_again():
    story = Story(WEB)
    (old,) = story.evict()
    story.put("old", seconds=5)
    new = replace(old, uid="new", created=story.run.now)
    story.put("home", replace(new, ready=False), seconds=5)
    story.put("home", new, seconds=10)
    story.step(100)
    (move,) = story.leader.entries().moves
    assert (move.successor, move.to, move.gap) == (old.key, "home", 20)
    assert (story.leader.gaps, story.leader.gap_seconds) == ({"burst": 1}, {"burst": 20})


def test_a_scale_in_and_a_release_that_is_taken_back_are_no_moves():
    story = Story(API, API)
    story.put("old", story.pods("old")[0])
    story.until("consolidated")
    story.put("home", pod(template(3.5, app="big")))
    assert (story.leader.entries(), story.leader.moved) == (Entries(), {})
    story.remove()
    assert story.leader.entries().departures[0].cause.code == "deleted"


def test_a_much_later_pod_is_not_taken_for_the_successor():
    story = Story(API)
    story.evict()
    story.step(600)
    story.put("home", pod(API, created=story.run.now))
    assert story.leader.entries().moves[0].successor == ""


def test_a_swap_saves_the_difference_in_price():
    world = World().pool("large", L).pool("small", S)
    world.node("large", WEB, name="old")
    story = Story(world=world)
    story.until("replacing")
    story.step()
    world.node("small", created=story.run.now)
    story.until("replaced")
    story.drain()
    story.remove()
    (departure,) = story.leader.entries().departures
    assert departure.cause.saving == pytest.approx(L.price - S.price)
    assert "us-central1-a/small" in departure.cause.reason


def test_a_process_that_starts_in_mid_drain_finishes_the_entries_with_the_first_ones_reason():
    story = Story(API)
    story.evict()
    stored, story.leader = story.leader.entries(), Journal()
    del story.world.nodes["old"]
    story.put("home", pod(API, created=story.run.now))
    for journal in (story.leader, story.standby):
        journal.adopt(stored)
    story.step()
    for journal in (story.leader, story.standby):
        (move,), (departure,) = journal.entries().moves, journal.entries().departures
        assert (move.to, move.cause.code, departure.cause.code) == ("home", "consolidated", "consolidated")
        assert departure.gone
    assert story.leader.moved == {}


SURGES = template(1, labels={"app": "api", REVISION: "v1"}, owner=Owner("ReplicaSet", "api-v1"))


def surging(swap=False):
    """A story whose one pod is detached, and whose successor is Ready on node `home`."""
    world = World().pool("large", L).pool("small", S, kind="elastic" if swap else "fixed")
    world.cluster_fields["deployments"] = (Workload("default", "api", SURGES, 1, max_surge=1),)
    world.node("large", SURGES, name="old")
    story = Story(world=world)
    if swap:
        story.until("replacing")
        story.step()
    world.node("small", name="home", created=story.run.now)
    story.until("surging")
    old = replace(story.pods("old")[0], surge=Surge("v1", story.run.now))
    story.put("old", old)
    story.put("home", new := pod(SURGES, created=story.run.now), seconds=20)
    return story, old, new


@pytest.mark.parametrize("seen_stopping", [True, False])
@pytest.mark.parametrize(
    ("swap", "code", "saving"), [(False, "consolidated", 0.56), (True, "replaced", 0.42)]
)
def test_a_surge_is_a_move_with_no_gap_and_the_cause_of_its_nodes_removal(seen_stopping, swap, code, saving):
    story, old, new = surging(swap)
    if seen_stopping:
        story.put("old", restored := replace(old, surge=None, cost=marks.FIRST_TO_GO))
        story.put("old", replace(restored, terminating=True, deadline=story.run.now + 30))
    story.put("old")
    while story.run.plan.nodes["old"].marks.state != marks.RELEASED:
        story.step(30)
    story.drain()
    story.remove()
    (move,), (departure,) = story.leader.entries().moves, story.leader.entries().departures
    assert (move.how, move.successor, move.to) == ("surge", new.key, "home")
    for cause in (move.cause, departure.cause):
        assert (cause.code, cause.saving) == (code, pytest.approx(saving))
    for journal in (story.leader, story.standby):
        assert (journal.moved, journal.gaps) == ({("large", "surge"): 1}, {})


@pytest.mark.parametrize("deleted", [False, True])
def test_a_surge_that_is_undone_or_whose_deployment_is_deleted_is_no_move(deleted):
    story, old, _ = surging()
    story.put("home")
    story.put("old", *([] if deleted else [replace(old, surge=None)]))
    story.put("old")
    assert (story.leader.entries().moves, story.leader.moved) == ((), {})


def departures(count, length=5):
    rng = random.Random(1)
    causes = (Cause("empty", rng.randbytes(length).hex(), 1.0, True) for _ in range(count))
    return Entries(tuple(Departure(f"n{n}", "p", "m", 1.0, 0, n, c, n + 1) for n, c in enumerate(causes)))


def test_the_config_map_carries_the_journal_and_only_news_is_written(api_server):
    admin, writes = api_server.kube, Counter()
    kube = connect(Kubernetes(kubeconfig=api_server.kubeconfig()))

    def process(entries=None):
        journal = Journal()
        journal.adopt(entries or Entries())
        return journal, JournalStore(kube, journal, writes)

    first, store = process(departures(3))
    store.sync(0, True)
    assert writes == {}
    junk = {KEY: base64.b64encode(b"junk").decode()}
    admin.create("configmaps", {"metadata": {"name": NAME}, "binaryData": junk})
    for now in (100, 200):
        store.sync(now, True)
    second, store = process()
    store.sync(0, True)
    assert (second.entries(), writes) == (first.entries(), {("journal", "ok"): 1})

    process(departures(9))[1].sync(0, False)
    assert writes.total() == 1
    process(long := departures(1000, 1000))[1].sync(0, True)
    third, store = process()
    store.sync(0, False)
    kept = third.entries().departures
    assert 0 < len(kept) < journal_store.MOST_BYTES / 1000
    assert kept == long.departures[-len(kept) :]


def test_a_standby_gives_the_leaders_reason_for_a_move_that_the_leader_never_stored():
    story = Story(API)
    (old,) = story.evict()
    story.standby.adopt(Entries(story.leader.entries().departures))
    asked = Inquiry(story.world.snapshot(story.run.now), story.run.plan, story.standby.entries())
    assert asked.pods("default", old.name)[0].move.cause.code == "consolidated"
