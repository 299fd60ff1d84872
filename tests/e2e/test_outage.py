"""Compute Engine's API fails at the worst moment, behind the real autoscaler."""

from fleet.core import marks
from testkit import M
from tests.e2e.scenes import annotations, taints


def test_vms_that_joined_during_an_outage_keep_their_pods(world):
    world.elastic("burst", M)
    world.deploy("web", 0, cpu="3")
    world.disruption_budget("web", maxUnavailable=0)
    world.start()
    world.until(lambda: world.replica.get("/status").json()["pools"][0]["groups"][0]["max"])
    with world.cloud:
        world.cloud.fail("late_error", "write")
        world.cloud.fail("unavailable", "write", times=None)
        world.cloud.fail("unavailable", "listManagedInstances", times=None)
    world.scale("web", 2)
    world.until(world.created)
    world.cloud.outage()
    world.until(lambda: world.ready("web") == 2)
    ready = world.watch_ready("web")

    world.stays(lambda: "vm_failed" not in world.replica.spillway.log, 75, "an order's patience to run out")
    world.cloud.heal()
    world.scale("web", 4)
    world.until(lambda: world.ready("web") == 4, 60, "the group to grow again, with no ban or backoff")
    assert (ready.least, len(world.created()), world.deleted(), world.moves()) == (2, 2, [], [])


def test_accepted_deletions_outlive_a_kill_except_of_a_node_put_back_to_work(world):
    world.elastic("burst", size=2)
    doomed, reprieved = world.nodes("burst")
    world.cloud.fail("unavailable", "write", times=None)
    world.start()
    world.until(lambda: all(marks.DELETING in annotations(world, name) for name in (doomed, reprieved)))
    world.replica.spillway.kill()

    world.kube.patch(f"nodes/{reprieved}", {"spec": {"taints": [], "unschedulable": False}})
    world.bare_pod("newcomer")
    world.until(lambda: world.running("newcomer"))
    assert marks.DRAINING_TAINT in taints(world, doomed)
    world.cloud.heal()
    world.replica.start_spillway()
    world.until(lambda: world.deleted() and marks.DELETING not in annotations(world, reprieved), 60)
    world.loops(1)
    assert world.deleted() == [doomed]
