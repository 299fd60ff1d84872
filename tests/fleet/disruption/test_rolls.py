import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.core import marks
from fleet.model.nodes import NodeInfo
from testkit.builders import L, S, World, template
from testkit.run import START, Planner, Run

WEB = template(3)


def cluster(nodes=1, of=WEB, **pool):
    """A full fixed node has a replica too, so that one may be out of service."""
    world = World().pool("base", S, "fixed").pool("burst", S, **pool)
    world.node("base", WEB, name="base")
    for n in range(nodes):
        world.node("burst", of, name=f"old-{n}")
    return world


def new_template(world, pool="burst", name="v2"):
    ids = (info.node.provider_id for info in world.nodes.values() if info.node.labels["pool"] == pool)
    world.groups[pool] |= {"template": name, "stale": frozenset(ids)}
    return Run(world)


def ask(world, name, text="true"):
    info = world.nodes[name]
    annotations = {**info.node.annotations, marks.REPLACE: text}
    world.nodes[name] = NodeInfo(msgspec.structs.replace(info.node, annotations=annotations), info.pods)


def reason(run, name="old-0"):
    return run.plan.nodes[name].reason


@pytest.mark.parametrize("cause", ["current template", "max_age of 2h", "asked"])
def test_a_due_node_goes_only_once_its_successor_is_ready(cause):
    world = cluster(roll="template" in cause, max_age="2h" if "max_age" in cause else None)
    world.settings = {"features": {"replace": False}}
    run = new_template(world)
    if cause == "asked":
        ask(world, "old-0")
    assert run.until_ordered(60) == {"burst": 2}
    assert cause in reason(run)
    world.node("burst", name="new", created=run.now, ready=False)
    run.planner = Planner()
    assert run.wait(60)["old-0"] == "replacing"
    assert not run.plan.policy.orders
    world.node("burst", name="new", created=run.now)
    assert run.wait() == {"base": "fixed", "old-0": "replaced", "new": "successor"}
    assert "cheaper" not in reason(run)


def test_nothing_is_rolled_unasked_or_before_its_time():
    assert new_template(cluster()).until_ordered(600) == {}
    run = Run(cluster(max_age="3h"))
    run.wait(3 * 3600 - START - 5)
    assert run.plan.wake_at == 3 * 3600
    assert [run.wait(seconds)["old-0"] for seconds in (4, 1)] == ["needed", "replacing"]


def test_nothing_is_bought_for_pods_that_have_room_on_current_nodes():
    run = new_template(world := cluster(roll=True, idle_time="1h"))
    world.node("base")
    assert [run.wait()["old-0"] for _ in range(2)] == ["replacing", "replaced"]
    assert not run.plan.policy.orders


def test_pods_are_not_moved_to_a_node_that_is_to_go_next():
    assert new_template(cluster(2, template(1), roll=True, idle_time="1h")).until_ordered(60) == {"burst": 3}


def test_an_empty_node_that_a_minimum_keeps_is_rolled():
    world = cluster(0, roll=True, min=1)
    world.node("burst", name="old")
    run = new_template(world)
    assert run.until_ordered(60) == {"burst": 2}
    world.node("burst", name="new", created=run.now)
    assert run.wait() == {"base": "fixed", "old": "replaced", "new": "successor"}


@pytest.mark.usefixtures("replicated")
def test_a_smaller_template_takes_as_many_nodes_as_the_pods_need():
    world = World().pool("burst", L, roll=True)
    world.node("burst", *[WEB] * 3)
    world.groups["burst"] |= {"machine": S, "machines": {i.node.provider_id: L for i in world.nodes.values()}}
    assert new_template(world).until_ordered(60) == {"burst": 4}


@pytest.mark.parametrize(
    ("of", "pool", "code", "words"),
    [
        (template(3, app="db", kind="StatefulSet"), {}, "availability", "1 of the 1 pod(s) of StatefulSet"),
        (template(3, safe_to_evict="false"), {}, "safe-to-evict", "annotated"),
        (template(3, kind="Job"), {}, "job", "running Job"),
        (WEB, {"max": 1}, "needed", "pool burst has a max of 1"),
        (WEB, {"disruption_budget": "0"}, "disruption-budget", "budget is 0"),
        (WEB, {"freezes": [{"cron": "* * * * *", "duration": "1h"}]}, "freeze", "freeze"),
    ],
)
def test_a_node_that_cannot_be_rolled_says_why(of, pool, code, words):
    run = new_template(cluster(1, of, roll=True, **pool))
    assert run.until_ordered(120) == {}
    assert run.plan.nodes["old-0"].code == code
    assert words in reason(run)
    assert "to be replaced" in reason(run)


@pytest.mark.parametrize("change", ["withdrawn", "paused"])
def test_a_roll_that_is_stopped_leaves_no_setback(change):
    run = Run(world := cluster())
    ask(world, "old-0")
    run.until_ordered(60)
    world.node("burst", name="new", created=run.now, ready=False)
    if change == "paused":
        world.cluster_fields["paused_until"] = run.now + 3600
    else:
        ask(world, "old-0", "false")
    assert run.wait()["old-0"] == ("paused" if change == "paused" else "needed")
    assert (run.planner.state.swaps, run.planner.state.setbacks) == ((), {})


def test_rolls_stop_when_a_new_node_does_not_come_up_and_go_on_with_the_next_template():
    run = new_template(world := cluster(3, roll=True))
    assert run.until_ordered(60) == {"burst": 4}
    world.groups["burst"]["target"] = 4
    assert "replaced" not in [code for _ in range(31) for code in run.wait(30).values()]
    del world.groups["burst"]["target"]
    assert run.until_ordered(600) == {}
    assert all("did not come up" in reason(run, f"old-{n}") for n in range(3))
    assert "template v2" in run.plan.notices[0].message
    new_template(world, name="v3")
    assert run.until_ordered(60) == {"burst": 4}


def test_the_next_roll_waits_until_a_pod_is_ready_on_the_last_new_node():
    run = new_template(world := cluster(roll=True))
    world.node("burst", template(3, app="moved"), name="new", created=run.now)
    working = world.nodes["new"]
    world.nodes["new"] = NodeInfo(working.node, (msgspec.structs.replace(working.pods[0], ready=False),))
    assert run.until_ordered(3600) == {}
    assert "no pod is Ready yet on new" in reason(run)
    world.nodes["new"] = working
    assert run.until_ordered(60) == {"burst": 3}


def test_a_successor_that_is_stale_itself_is_not_used():
    run = new_template(world := cluster(roll=True, idle_time="1h"))
    run.until_ordered(60)
    world.node("burst", name="new", created=run.now)
    new_template(world)
    assert "replaced" not in [code for _ in range(5) for code in run.wait().values()]
    assert run.until_ordered(600) == {}


def test_a_standby_buys_nothing():
    run = new_template(cluster(roll=True))
    run.writes = False
    assert run.until_ordered(1800) == {}
    assert not run.plan.notices


@pytest.mark.usefixtures("replicated")
def test_of_two_nodes_that_could_go_the_stale_one_does():
    world = World().pool("burst", S)
    world.node("burst", template(2), name="stale")
    run = new_template(world)
    world.node("burst", template(1), name="current")
    run.wait()
    assert run.wait(6 * 3600) == {"stale": "consolidated", "current": "receiving"}


class Zones(World):
    """Its pools are the MIGs of one pool."""

    @property
    def config(self):
        config = super().config
        migs = tuple(mig for pool in config.pools for mig in pool.migs)
        return config.model_copy(update={"pools": (config.pools[0].model_copy(update={"migs": migs}),)})


@settings(max_examples=20)
@given(st.lists(st.integers(1, 3), min_size=2, max_size=3), st.integers(1, 3), st.integers(1, 12))
def test_every_node_is_rolled_once_within_the_budget_whenever_a_restart_comes(sizes, budget, restart):
    world = Zones()
    for zone, size in enumerate(sizes):
        world.pool(f"z{zone}", S, roll=True, max=20, disruption_budget=str(budget))
        world.groups[f"z{zone}"]["pool"] = "z0"
        for _ in range(size):
            world.node(f"z{zone}", WEB)
        run = new_template(world, f"z{zone}")
    old, bought = set(world.nodes), 0
    for step in range(6 * len(old)):
        run.planner = Planner() if step == restart else run.planner
        codes = run.wait(5)
        assert sum(code in ("replacing", "replaced") for code in codes.values()) <= budget
        for id_, count in run.plan.policy.orders.items():
            bought += count
            world.node(id_.split("/")[1], created=run.now)
        for name in (name for name, code in codes.items() if code == "replaced"):
            del world.nodes[name]
            empty = next(info for info in world.nodes.values() if not info.pods)
            world.node(empty.node.labels["pool"], WEB, name=empty.name, created=empty.node.created)
    assert old.isdisjoint(world.nodes)
    assert bought == len(old) == len(world.nodes)
