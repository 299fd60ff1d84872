"""Ways to put pods exactly where a story needs them, and to read Spillway's marks."""

import contextlib

from fleet.core import marks
from testkit import S


@contextlib.contextmanager
def only_on(world, *names):
    """Cordon every other node for the while."""
    others = world.nodes().keys() - set(names)
    for name in others:
        world.kube.patch(f"nodes/{name}", {"spec": {"unschedulable": True}})
    yield
    for name in others:
        world.kube.patch(f"nodes/{name}", {"spec": {"unschedulable": False}})
    world.until(lambda: not any(taints(world, name) for name in others), what="the cordons to lift")


def add_a_fixed_replica(world, app, resource="deployments"):
    """A second replica, on a new fixed node, so that the first can move with no outage."""
    world.fixed("base", 1, S)
    with only_on(world, *world.nodes("base")):
        world.scale(app, 2, resource=resource)
        world.until(lambda: world.ready(app) == 2)


def pods_on(world, nodes, app=None):
    return sorted(p["metadata"]["name"] for p in world.pods(app) if p["spec"].get("nodeName") in nodes)


def annotations(world, name):
    return world.kube.get(f"nodes/{name}")["metadata"].get("annotations", {})


def taints(world, name):
    return [taint["key"] for taint in world.kube.get(f"nodes/{name}")["spec"].get("taints", [])]


def states(world, pool):
    nodes = world.nodes(pool).items()
    return {name: node["metadata"].get("annotations", {}).get(marks.STATE) for name, node in nodes}


def code(world, name):
    """Why Spillway keeps or releases a node."""
    return next(each["code"] for each in world.replica.get("/nodes").json()["nodes"] if each["name"] == name)


def costs(world, app):
    pods = [pod["metadata"] for pod in world.pods(app)]
    return {pod["name"]: pod.get("annotations", {}).get(marks.DELETION_COST) for pod in pods}


def priced(world, app):
    return sorted(name for name, cost in costs(world, app).items() if cost)


def events(world, reason):
    """The latest message about each object."""
    found = world.kube.list("events", fieldSelector=f"source=spillway,reason={reason}")
    found.sort(key=lambda event: event["lastTimestamp"])
    return {event["involvedObject"]["name"]: event["message"] for event in found}


def settle(world):
    """Wait until Spillway has written nothing for three of the autoscaler's loops."""

    def quiet():
        before = len(world.writes())
        world.loops(2)
        return len(world.writes()) == before

    world.until(quiet, what="Spillway to stop writing")
