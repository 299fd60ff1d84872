"""Pods move with no gap, and whatever happens meanwhile leaves no stray pod."""

import signal
import time

import pytest

from fleet.core import marks
from fleet.model.pods import REVISION
from testkit import M, S
from tests.e2e.scenes import code, only_on


def stranded(world, *apps, replicas=1, ready_in=12):
    """Each Deployment on an elastic node of its own, too full for stock to drain, beside fixed nodes."""
    world.elastic("burst", S, size=len(apps), disruption_budget="100%")
    for app, node in zip(apps, world.nodes(), strict=True):
        with only_on(world, node):
            world.deploy(
                app, replicas, cpu=f"{3000 // replicas}m", annotations={"test/ready-in": str(ready_in)}
            )
            world.until(
                lambda app=app: all(pod["spec"].get("nodeName") for pod in world.pods(app) or [{"spec": {}}])
            )
    world.until(lambda: world.ready() == replicas * len(apps))
    world.fixed("base", len(apps), M)
    return [world.watch_ready(app) for app in apps]


def detached(world, app=None):
    return [pod["metadata"]["name"] for pod in world.pods(app) if REVISION not in pod["metadata"]["labels"]]


def whole(world, app, replicas=1):
    """It has just its replicas, all Ready, and each is its ReplicaSet's own with no trace of a surge."""
    metas = [pod["metadata"] for pod in world.pods(app)]
    notes = [meta.get("annotations", {}) for meta in metas]
    owned = all(REVISION in meta["labels"] and meta["ownerReferences"][0]["controller"] for meta in metas)
    marked = any(marks.SURGE in each or str(marks.FIRST_TO_GO) in each.values() for each in notes)
    return owned and not marked and len(metas) == world.ready(app) == replicas


def amend(world, app, **spec):
    world.kube.patch(f"deployments/{app}", {"spec": spec})


def test_an_only_replica_comes_home_past_its_budget_once_its_successor_is_available(world):
    (count,) = stranded(world, "ledger", ready_in=5)
    world.disruption_budget("ledger", minAvailable=1)
    amend(world, "ledger", minReadySeconds=8)
    (node,) = world.nodes("burst")
    world.start()

    world.until(lambda: world.ready("ledger") == 2)
    available = time.monotonic() + 8
    assert code(world, node) == "surging"
    world.until(lambda: len(world.pods("ledger")) == 1)
    assert time.monotonic() > available - 1.5
    world.until(lambda: world.deleted() == [node])

    assert (count.least, world.ready("ledger", "base"), world.evictions(), world.created()) == (1, 1, [], [])
    assert whole(world, "ledger")


def test_replicas_surge_within_max_surge_and_a_recreate_strategy_is_left_alone(world):
    counts = stranded(world, "shop", "legacy", replicas=4, ready_in=3)
    amend(world, "shop", strategy={"rollingUpdate": {"maxSurge": 2}})
    amend(world, "legacy", strategy={"type": "Recreate", "rollingUpdate": None})
    world.start()

    sizes = set()
    world.until(lambda: sizes.add(len(world.pods("shop"))) or world.deleted(), 180)

    assert (max(sizes), [count.least for count in counts], world.evictions()) == (6, [4, 4], [])
    assert (world.ready("shop", "base"), world.ready("legacy", "burst")) == (4, 4)


def test_a_rollout_a_scale_or_a_deletion_in_mid_surge_leaves_no_stray_pod_and_no_gap(world):
    faults = {
        "rolled": lambda: world.rollout("rolled"),
        "grown": lambda: world.scale("grown", 2),
        "stopped": lambda: world.scale("stopped", 0),
        "deleted": lambda: world.kube.delete("deployments/deleted"),
        # As a HorizontalPodAutoscaler does it, through the scale subresource.
        "swung": lambda: [world.scale("swung", size) or time.sleep(1) for size in (2, 1, 2, 1)],
    }
    counts = dict(zip(faults, stranded(world, *faults, ready_in=20), strict=True))
    world.start()

    while faults:
        app = world.until(lambda: next((app for app in faults if detached(world, app)), None))
        faults.pop(app)()
    wanted = {"rolled": 1, "grown": 2, "stopped": 0, "deleted": 0, "swung": 1}
    world.until(lambda: not world.nodes("burst") and all(whole(world, *each) for each in wanted.items()), 240)

    assert [counts[app].least for app in ("rolled", "grown", "swung")] == [1, 1, 1]
    assert (world.evictions(), world.created()) == ([], [])


def test_a_successor_that_is_late_or_forbidden_is_withdrawn(world):
    (count,) = stranded(world, "web", ready_in=25)
    amend(world, "web", progressDeadlineSeconds=10)
    (first,) = (pod["metadata"]["name"] for pod in world.pods("web"))
    world.start()
    world.until(lambda: detached(world))
    world.until(lambda: whole(world, "web"), 30)

    world.replica.kill()  # Which forgets the backoff.
    amend(world, "web", progressDeadlineSeconds=600)
    full = {"hard": {"pods": "1"}}
    world.kube.create("resourcequotas", {"metadata": {"name": "full"}, "spec": full})
    world.kube.patch("resourcequotas/full/status", {"status": full | {"used": full["hard"]}})
    world.start()
    world.until(lambda: detached(world))
    world.until(lambda: whole(world, "web"), 30)

    assert ([pod["metadata"]["name"] for pod in world.pods("web")], count.least) == ([first], 1)
    world.until(lambda: "no successor was made" in world.replica.get("/nodes").text, 5)


def test_nothing_is_bought_for_a_successor_that_finds_no_room(world):
    (count,) = stranded(world, "web")
    world.deploy("too-big", 1, cpu="64")  # With an old pod pending, the autoscaler does not wait for more.
    # The namespace's new pods are made to need a whole elastic machine's disk, which no running pod shows.
    for name in world.nodes("base"):
        world.kube.patch(f"nodes/{name}/status", {"status": {"allocatable": {"ephemeral-storage": "1Mi"}}})
    limit = {"type": "Container", "defaultRequest": {"ephemeral-storage": "1Gi"}}
    world.kube.create("limitranges", {"metadata": {"name": "disk"}, "spec": {"limits": [limit]}})
    (node,) = world.nodes("burst")
    world.start()

    world.until(lambda: "found no room" in world.replica.get("/nodes").text)
    world.loops(5)

    assert (whole(world, "web"), count.least, world.created(), code(world, node)) == (
        True,
        1,
        [],
        "availability",
    )


@pytest.mark.parametrize("ready", [1, 2], ids=["starting", "ready"])
def test_after_kill_9_another_replica_finishes_the_move(world, ready):
    (count,) = stranded(world, "web", ready_in=8)
    amend(world, "web", minReadySeconds=5)
    world.start()
    world.until(lambda: detached(world) and world.ready("web") == ready)

    world.replica.kill()
    world.replica = world.add_replica("second")
    world.start()

    world.until(lambda: world.deleted() and whole(world, "web"))
    assert (count.least, world.ready("web", "base"), world.evictions()) == (1, 1, [])


@pytest.mark.parametrize("how", ["cleanup", "stop", "lost lease", "pause"])
def test_a_detached_pod_is_restored(world, how):
    (count,) = stranded(world, "web", ready_in=50)
    world.start()
    (first,) = world.until(lambda: detached(world))

    if how == "cleanup":
        world.replica.kill()
        assert world.replica.command("cleanup", "--force").returncode == 0
    elif how == "stop":
        world.replica.spillway.stop(signal.SIGTERM)
    elif how == "lost lease":
        world.replica.autoscaler.kill()
    else:
        until = {marks.PAUSED_UNTIL: "2999-01-01T00:00:00Z"}
        world.kube.patch("namespaces/kube-system", {"metadata": {"annotations": until}})

    world.until(lambda: whole(world, "web"), 45)
    assert ([pod["metadata"]["name"] for pod in world.pods("web")], count.least) == ([first], 1)
