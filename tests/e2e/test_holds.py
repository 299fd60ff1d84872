"""A node that should stay is never removed, whether it is blocked or Spillway is blind or dead."""

import pytest

from fleet.core import marks
from testkit import S
from testkit.kubelet import POOL
from testkit.tools import release_of
from tests.e2e.scenes import annotations, events, only_on, states

SMALL = {"cpu": "100m", "memory": "100Mi"}


def test_each_blocker_keeps_its_node_and_spares_the_budget(world):
    world.fixed("base", 1, S)
    world.elastic("burst", size=9, disruption_budget=1, disruptive_idle_time="5s")
    never = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    apart = {"labelSelector": {"matchLabels": {"app": "apart"}}, "topologyKey": "kubernetes.io/hostname"}
    stories = {
        "PodDisruptionBudget": lambda: world.deploy("guarded", 1, **SMALL),
        "safe-to-evict": lambda: world.deploy("pinned", 1, annotations=never, **SMALL),
        "kube-system": lambda: world.deploy("dns", 1, "kube-system", **SMALL),
        "no controller": lambda: world.bare_pod("bare", **SMALL),
        "local storage": lambda: world.deploy("cache", 1, volumes=[{"name": "v", "emptyDir": {}}], **SMALL),
        "Job": lambda: world.job("report", **SMALL),
        # Too large to share a node with any of the others, and tied to their pool.
        "affinity": lambda: world.deploy(
            "apart",
            1,
            cpu="900m",
            nodeSelector={POOL: "burst"},
            affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        ),
        "annotated": lambda: world.deploy("plain", 1, **SMALL),
        "free": lambda: world.deploy("free", 1, **SMALL),
    }
    nodes = dict(zip(stories, world.nodes("burst"), strict=True))
    for count, (story, deploy) in enumerate(stories.items(), 1):
        with only_on(world, nodes[story]):
            deploy()
            world.until(lambda count=count: world.running() == count)
    recreate = {"strategy": {"type": "Recreate", "rollingUpdate": None}}  # Or else it would surge.
    world.kube.patch("deployments/guarded", {"spec": recreate})
    world.disruption_budget("guarded", minAvailable=1)
    theirs = {marks.SCALE_DOWN_DISABLED: "true"}
    world.kube.patch(f"nodes/{nodes['annotated']}", {"metadata": {"annotations": theirs}})
    (free,) = world.pods("free")

    world.start()
    world.until(lambda: world.deleted(), 240)
    world.loops(15)

    assert world.deleted() == [nodes.pop("free")]
    assert world.moves() == [free["metadata"]["name"]]
    assert annotations(world, nodes.pop("annotated")) == theirs
    assert [states(world, "burst")[name] for name in nodes.values()] == [marks.HELD] * 7
    assert "affinity" in world.replica.command("explain", nodes.pop("affinity")).stdout
    reasons = events(world, "ScaleDownBlocked")
    for story, name in nodes.items():
        assert story in reasons[name]


def test_a_dead_node_is_not_held(world):
    world.elastic("burst", size=2, idle_time="1h")
    world.start({"scale-down-unready-time": "5s"})
    world.until(lambda: set(states(world, "burst").values()) == {marks.HELD})
    world.loops(5)
    dead, _ = world.nodes()

    world.kubelet.set_ready(dead, False)
    world.until(lambda: states(world, "burst")[dead] == marks.RELEASED)

    # Earlier autoscalers take any node under 15 minutes old that is not Ready to be still starting.
    if release_of(world.autoscaler_binary) >= "1.36":
        world.until(world.deleted)
        assert world.deleted() == [dead]


@pytest.mark.parametrize("silently", [False, True], ids=["refused", "hung"])
def test_nothing_is_removed_while_the_api_server_is_cut_off(world, silently):
    world.fixed("base", 1, S)
    (mig,) = world.elastic("burst", size=1, idle_time="40s")
    world.start()
    world.until(lambda: set(states(world, "burst").values()) == {marks.HELD})

    world.replica.api_link.cut(silently)
    # Spillway can neither see nor mark the second node. The first one's idle time runs out meanwhile.
    world.cloud.resize(mig, 2)
    world.until(lambda: len(world.nodes("burst", ready=True)) == 2)
    (unseen,) = (name for name, state in states(world, "burst").items() if not state)
    world.stays(lambda: not world.deleted(), 60)

    world.replica.api_link.mend()
    world.until(lambda: states(world, "burst").get(unseen) == marks.HELD, 30)
    world.until(lambda: world.size("burst") == 0)


def test_a_release_does_not_outlive_the_spillway_that_made_it(world):
    world.fixed("base", 1, S)
    world.elastic("burst", size=2)
    # The autoscaler is slow enough here for the kill to land between the release and the removal.
    world.start({"scale-down-unneeded-time": "15s"})
    world.until(lambda: set(states(world, "burst").values()) == {marks.RELEASED})
    world.replica.spillway.kill()

    # The autoscaler alone would move this Job to the fixed node, and its work would be lost.
    busy, empty = world.nodes("burst")
    world.job("report", nodeName=busy, **SMALL)
    world.until(lambda: world.running("report") == 1)
    world.stays(lambda: not world.deleted(), 20)
    world.replica.start_spillway()
    world.until(world.deleted, 240)
    world.loops(10)

    assert world.deleted() == [empty]
    assert states(world, "burst") == {busy: marks.HELD}
    assert world.moves() == []


def test_marks_of_the_first_format_are_taken_up_and_a_users_annotation_among_them_stands(world):
    world.elastic("burst", size=4)
    held, released, pinned, busy = world.nodes()
    world.job("report", nodeName=busy, **SMALL)
    theirs = {marks.SCALE_DOWN_DISABLED: "true"}
    old = theirs | {"spillway/state": "held"}
    for name, notes in {
        held: old,
        released: {"spillway/state": "released"},
        pinned: theirs,
        busy: old,
    }.items():
        world.kube.patch(f"nodes/{name}", {"metadata": {"annotations": notes}})

    world.start()
    world.until(lambda: sorted(world.deleted()) == sorted([held, released]))
    world.loops(5)

    assert (annotations(world, pinned), world.moves()) == (theirs, [])
    assert annotations(world, busy) == {marks.STATE: marks.HELD, marks.FORMAT: "2"}
