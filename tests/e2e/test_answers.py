"""What on-call is told of pods that wait or moved, and of nodes that went."""

import base64
import gzip
import json
import re

import pytest

from controllers.journal_store import KEY, NAME
from testkit import L, S
from testkit.chart import Rendering, apply
from tests.e2e.scenes import add_a_fixed_replica, events, pods_on


def explained(replica, name):
    result = replica.command("explain", name, "--json")
    return json.loads(result.stdout) if result.returncode == 0 else {}


def stored(world):
    packed = world.kube.get(f"configmaps/{NAME}").get("binaryData", {}).get(KEY)
    return json.loads(gzip.decompress(base64.b64decode(packed))) if packed else {}


def install_journal(world):
    """The chart's ConfigMap and its role, in the namespace of the kubeconfig that Spillway has here."""
    chart = Rendering(world.replica.values())
    for kind in ("ConfigMap", "Role", "RoleBinding"):
        body = chart.find(kind, NAME)
        body["metadata"]["namespace"] = "default"
        subjects = {"subjects": [{"kind": "User", "name": "spillway"}]} if "subjects" in body else {}
        apply(world.kube, body | subjects)


def test_a_pod_that_fits_nowhere_is_told_from_one_whose_node_is_coming(world):
    world.fixed("base", 1)
    world.elastic("burst", S, max=1)
    world.start()
    world.cloud.boot_time = 600
    world.bare_pod("huge", cpu="12")
    world.bare_pod("modest", cpu="3")
    world.bare_pod("gated", schedulingGates=[{"name": "example.com/gate"}])
    world.until(lambda: world.created("burst") and events(world, "NoPool"))

    reason = "burst: the pod asks for 12 CPU, and an empty node offers"
    ((name, message),) = events(world, "NoPool").items()
    assert (name, reason in message) == ("huge", True)
    assert reason in world.plane.kubectl("describe", "pod", "huge")
    status = world.replica.command("status")
    assert (status.returncode, f"No pool can take pod default/huge. {reason}" in status.stdout) == (1, True)
    coming = world.replica.command("explain", "pod/modest").stdout
    assert f"{world.created('burst')[0]} was ordered " in coming
    assert explained(world.replica, "default/gated")["pending"]["code"] == "gated"
    assert world.replica.command("explain", "other/huge").returncode == 1

    world.kube.delete("pods/huge")
    world.until(lambda: not world.replica.get("/status").json()["notices"])


def test_a_gone_node_and_its_moved_pod_are_explained_after_a_crash(world):
    world.elastic("burst", S, size=1)
    world.stateful_set("db", 1, cpu="1")
    world.until(lambda: world.ready("db") == 1)
    (node,), (moved,) = world.nodes("burst"), pods_on(world, world.nodes())
    add_a_fixed_replica(world, "db", "statefulsets")
    (home,) = world.nodes("base")
    world.kube.patch(f"nodes/{home}", {"spec": {"unschedulable": True}})
    install_journal(world)
    world.start()
    replica = world.replica
    world.until(lambda: explained(replica, node).get("code") == "cordon")

    world.kube.patch(f"nodes/{home}", {"spec": {"unschedulable": False}})
    world.until(lambda: world.ready("db", "base") == 2 and explained(replica, node).get("state") == "gone")
    metrics = replica.get("/metrics").text
    assert 'spillway_moves_total{how="eviction",mode="live",pool="burst"} 1.0' in metrics
    assert 'spillway_gaps_total{mode="live",pool="burst"} 0.0' in metrics
    world.until(lambda: stored(world).get("moves"))
    replica.kill()

    second = world.add_replica("second")
    second.start_spillway()
    world.until(lambda: (explained(second, f"default/{moved}").get("move") or {}).get("to") == home, 30)
    gone, move = second.command("explain", node).stdout, second.command("explain", f"default/{moved}").stdout
    assert "consolidated: its 1 pod(s) fit elsewhere" in gone
    assert all(words in move for words in (node, home, "consolidated", "$0.140/h"))


def test_a_dry_run_foretells_the_swap_and_the_surge_that_then_happen(world):
    world.elastic("large", L, size=1)
    world.elastic("small", S)
    world.deploy("web", 1, cpu="2")
    world.until(lambda: world.ready("web") == 1)
    (node,), (old,), replica = world.nodes(), pods_on(world, world.nodes()), world.replica
    replica.start_spillway("--dry-run")
    step = re.compile(f"remove {node} .*: surge default/{old} to new-small-1$", re.M)
    world.until(lambda: step.search(replica.command("status").stdout), 30)
    assert (replica.spillway.stop(), world.writes()) == (0, [])

    world.start()
    world.until(lambda: explained(replica, node).get("state") == "gone", 400)
    (new,) = pods_on(world, world.nodes("small"))
    for name in (old, new):
        move = explained(replica, f"default/{name}")["move"]
        assert (move["how"], move["successor"], move["gap"]) == ("surge", f"default/{new}", 0)
        assert move["cause"]["saving"] == pytest.approx(L.price - S.price)
    assert explained(replica, node)["code"] == "replaced"
    assert 'spillway_moves_total{how="surge",mode="live",pool="large"} 1.0' in replica.get("/metrics").text
