import asyncio
import contextlib
import math
import time
from dataclasses import replace

import pytest

from controllers import loop
from controllers.loop import Controllers
from fleet.config import Config
from fleet.core import marks
from fleet.model.groups import Group
from fleet.model.nodes import Usage
from fleet.plan import ProviderPolicy
from testkit.builders import S
from tests.controllers.stories import USER, add_node, add_pod, annotate, annotations, eventually, taints

MIG = "us-central1-a/burst"
LOAD = {"prometheus": "http://127.0.0.1:1", "cpu": "70%"}


class Replica:
    """Controllers, with a provider and an autoscaler reduced to what the loop sees of them."""

    def __init__(self, kube, port, **settings):
        self.port, self.leads, self.policy, self.cpu = port, True, ProviderPolicy(), 0.0
        self.group = Group(MIG, "burst", True, machine=S, target=1, members=frozenset({"gce://a"}))
        self.configure(**settings)
        self.controllers = Controllers(
            kube,
            lambda: (self.config, [self.group], time.time() if self.leads else -math.inf),
            lambda policy: setattr(self, "policy", policy),
            lambda hosts: dict.fromkeys(hosts, Usage(self.cpu, 0.1, time.time())),
        )
        self.task = asyncio.create_task(self.controllers.run())

    def configure(self, **settings):
        pools = [{"name": "burst", "kind": "elastic", "max": 3, "migs": [MIG]}]
        pools.append({"name": "base", "kind": "fixed", "selector": {"pool": "base"}})
        provider = {"listen": f"127.0.0.1:{self.port}"}
        self.config = Config.model_validate({"project": "p", "pools": pools, "provider": provider} | settings)

    async def passes(self, count):
        goal = self.controllers.passes + count
        await soon(lambda: self.controllers.passes >= goal)

    async def stop(self):
        self.task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self.task


async def soon(condition):
    return await asyncio.to_thread(eventually, condition)


def is_hot(admin):
    return marks.HOT._asdict() in taints(admin, "base")


@pytest.fixture
def base(admin):
    add_node(admin, "base")
    admin.patch("nodes/base", {"metadata": {"labels": {"pool": "base"}}})


@pytest.fixture
async def start(kube, admin, monkeypatch):
    monkeypatch.setattr(loop, "PERIOD", 0.05)
    monkeypatch.setattr(loop, "GIVE_UP", 0.2)
    monkeypatch.setattr(loop, "_favour_the_event_loop", lambda: None)
    add_node(admin, "a")
    add_pod(admin, "web", "a")
    replicas = []

    def start(**settings):
        replicas.append(Replica(kube, 8000 + len(replicas), **settings))
        return replicas[-1]

    yield start
    for replica in replicas:
        await replica.stop()


async def test_a_standby_advises_and_only_the_leader_writes(start, plane, admin):
    before = len(plane.writes(USER))
    replica = start()
    replica.leads = False
    await replica.passes(10)
    assert replica.policy.registered == {"gce://a": "burst"}
    assert plane.writes(USER)[before:] == []

    replica.leads = True
    await soon(lambda: marks.DELETION_COST in annotations(admin, "pods/web"))
    await replica.passes(10)
    assert annotations(admin, "nodes/a")[marks.STATE] == marks.HELD
    assert [write.resource for write in plane.writes(USER)[before:]] == ["nodes", "pods"]


async def test_features_turned_off_by_a_reload_take_their_marks_back(start, admin):
    replica = start()
    await soon(lambda: annotations(admin, "pods/web") and taints(admin, "a"))
    replica.configure(
        features=dict.fromkeys(("fill_fixed_first", "scale_in_order", "hold_and_release"), False)
    )
    await soon(lambda: not annotations(admin, "pods/web"))
    assert (annotations(admin, "nodes/a"), taints(admin, "a")) == ({}, [])


async def test_a_release_is_taken_back_before_any_other_write(start, plane, admin):
    for name in "bcd":
        add_node(admin, name)
    annotate(admin, "nodes/c", {marks.STATE: marks.RELEASED})
    annotate(admin, "nodes/a", {marks.STATE: marks.HELD, marks.SCALE_DOWN_DISABLED: "true"})
    admin.delete("pods/web", gracePeriodSeconds=0)
    add_pod(admin, "report", "c", owner="Job")
    before = len(plane.writes(USER))

    replica = start()
    replica.group = replace(replica.group, target=4, members=frozenset(f"gce://{name}" for name in "abcd"))
    await soon(lambda: len(plane.writes(USER)) >= before + 4)

    assert [write.name for write in plane.writes(USER)[before:]][:4] == ["c", "b", "d", "a"]


async def test_holds_stay_while_their_mig_cannot_be_read(start, admin):
    replica = start()
    await soon(lambda: annotations(admin, "pods/web"))
    replica.group = replace(replica.group, members=frozenset(), problem="not read yet")
    await replica.passes(10)
    assert annotations(admin, "nodes/a")[marks.STATE] == marks.HELD
    assert marks.DELETION_COST in annotations(admin, "pods/web")


async def test_the_policy_is_no_newer_than_the_view(start, admin, link, monkeypatch):
    monkeypatch.setattr(loop, "FRESH_FOR", 2)
    replica = start()
    await soon(lambda: annotations(admin, "pods/web"))
    await replica.passes(5)
    link.cut(silently=True)
    cut = time.time()
    await soon(lambda: not replica.controllers.acting)
    assert replica.policy.at <= cut + 0.1


async def test_a_fault_in_planning_is_survived(start, monkeypatch):
    replica = start()
    initial = replica.policy
    with monkeypatch.context() as broken:
        broken.setattr(loop.planner, "plan", lambda snapshot, state: 1 / 0)
        await soon(lambda: replica.controllers.faults)
        assert replica.policy is initial
    await replica.passes(1)


@pytest.mark.parametrize("ending", ["silence", "shutdown"])
async def test_load_taints_are_lifted_when_nobody_will_tend_them(start, admin, base, ending):
    replica = start(load=LOAD)
    replica.cpu = 0.9
    await soon(lambda: is_hot(admin))

    if ending == "shutdown":
        await replica.stop()
    else:
        replica.leads = False
        await soon(lambda: not is_hot(admin))

    assert (annotations(admin, "nodes/base"), taints(admin, "base")) == ({}, [])
    assert annotations(admin, "nodes/a")[marks.STATE] == marks.HELD


async def test_a_former_leader_leaves_its_successors_taints_alone(start, admin, base, monkeypatch):
    monkeypatch.setattr(loop, "GIVE_UP", 60)
    former, successor = start(load=LOAD), start(load=LOAD)
    former.cpu = successor.cpu = 0.9
    successor.leads = False
    await soon(lambda: is_hot(admin))
    former.leads, successor.leads = False, True
    await soon(lambda: annotations(admin, "nodes/base")[marks.WRITER].endswith(str(successor.port)))
    await former.passes(3)
    version = admin.get("nodes/base")["metadata"]["resourceVersion"]

    monkeypatch.setattr(loop, "GIVE_UP", 0)
    await former.passes(10)
    await former.stop()

    assert is_hot(admin)
    assert admin.get("nodes/base")["metadata"]["resourceVersion"] == version
