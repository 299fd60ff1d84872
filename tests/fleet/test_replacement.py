import msgspec

from fleet import marks
from fleet.cluster import Budget, Host
from fleet.constraints import selector
from fleet.planner import Planner
from tests.builders import L, M, S, World, machine, shape

START = 10_000.0
SPOT = machine(4, 16, 0.042, spot=True)


class Run:
    """A planner with a clock, whose annotations are written back to the nodes."""

    def __init__(self, world):
        self.world, self.planner, self.now = world, Planner(), START

    def wait(self, seconds=1):
        self.now += seconds
        self.plan = self.planner.plan(self.world.scene(self.now))
        for name, host in self.world.hosts.items():
            annotations = dict(self.plan.nodes[name].marks.annotations)
            if annotations != host.node.annotations:
                self.world.hosts[name] = Host(
                    msgspec.structs.replace(host.node, annotations=annotations), host.pods
                )
        return {name: verdict.code for name, verdict in self.plan.nodes.items()}

    def until_ordered(self, within=7200):
        for _ in range(within // 30):
            self.wait(30)
            if self.plan.advice.floors:
                return {id_.split("/")[1]: size for id_, size in self.plan.advice.floors.items()}
        return {}


def lone_pod_on_a_large_node(**small):
    world = World().pool("s", S, **small).pool("l", L)
    world.node("l", shape(2), name="old")
    return Run(world)


def test_c22_the_small_node_is_ready_before_the_large_one_is_released():
    run = lone_pod_on_a_large_node()
    assert run.until_ordered() == {"s": 1}
    run.world.groups["s"]["target"] = 1
    assert run.wait(120) == {"old": "replacing"}
    assert not run.plan.advice.floors
    run.world.node("s", name="new", created=run.now, ready=False)
    assert run.wait() == {"old": "replacing", "new": "starting"}
    run.world.node("s", name="new", created=run.now)
    assert run.wait() == {"old": "replaced", "new": "successor"}


def test_c22_a_slightly_cheaper_machine_moves_nothing():
    world = World().pool("m", M).pool("other", machine(8, 32, 0.28 * 0.98))
    world.node("m", *[shape("260m")] * 30)
    assert Run(world).until_ordered() == {}


def test_a_restart_carries_a_swap_on_without_buying_twice():
    run = lone_pod_on_a_large_node()
    run.until_ordered()
    run.world.groups["s"]["target"] = 1
    run.planner = Planner()
    assert run.wait() == {"old": "replacing"}
    assert not run.plan.advice.floors


def test_the_stored_form_of_a_swap_is_read():
    run = lone_pod_on_a_large_node()
    stored = '{"at":10000.0,"old":["old"],"buy":["us-central1-a/s"]}'
    run.world.node("l", shape(2), name="old", annotations={marks.REPLACES: stored})
    assert run.wait() == {"old": "replacing"}
    run.world.node("l", shape(2), name="old", annotations={marks.REPLACES: "{junk"})
    run.planner = Planner()
    assert run.wait() == {"old": "needed"}


def test_a_swap_whose_node_never_comes_is_called_off_and_retried_ever_less():
    run = lone_pod_on_a_large_node()
    starts = []
    for _ in range(4):
        assert run.until_ordered() == {"s": 1}
        starts.append(run.now)
        assert run.wait(61) == {"old": "needed"}
        assert run.plan.notices[0].code == "replacement-failed"
        assert not run.plan.nodes["old"].marks.annotations
    assert starts[3] - starts[2] > starts[2] - starts[1] > starts[1] - starts[0]


def test_c16_pods_return_to_spot_one_at_a_time_once_it_is_back():
    world = World().pool("demand", S).pool("spot", SPOT)
    world.groups["spot"]["ban"] = "stockout"
    world.cluster_fields["budgets"] = (Budget("default", "web", selector({"app": "web"}), 1),)
    for _ in range(2):
        world.node("demand", shape(3))
    run = Run(world)
    assert run.until_ordered(3600) == {}
    world.groups["spot"]["ban"] = ""
    for _ in range(run.until_ordered()["spot"]):
        world.node("spot", created=run.now)
    assert list(run.wait().values()).count("replaced") == 1


def test_several_nodes_become_one():
    world = World().pool("s", S).pool("m", M)
    for _ in range(3):
        world.node("s", shape("2500m"))
    assert Run(world).until_ordered() == {"m": 1}


def test_a_swap_respects_maxima_limits_priorities_and_its_switch():
    assert lone_pod_on_a_large_node(max=0).until_ordered() == {}
    assert lone_pod_on_a_large_node(priority=-1).until_ordered() == {}
    for settings in ({"limits": {"cores": 16}}, {"features": {"replace": False}}):
        run = lone_pod_on_a_large_node()
        run.world.settings = settings
        assert run.until_ordered() == {}
