import pytest

from fleet.core.constraints import HOST_LABEL, ZONE_LABEL, PodTerm, Spread, Toleration, selector
from fleet.model.cluster import Workload
from fleet.scheduling.allocatable import next_nodes
from fleet.scheduling.simulation import Simulation
from fleet.state import State
from testkit.builders import M, World, pod, template

AGENT = template(0.1, app="agent", kind="DaemonSet")
AGENTS = selector(AGENT.labels)


def simulate(world, pending):
    world.cluster_fields["pending"] = (pending,)
    snapshot = world.snapshot(0)
    return Simulation(snapshot, next_nodes(snapshot, State()))


@pytest.mark.parametrize("anti", [False, True])
def test_a_new_nodes_daemon_counts_for_affinity_though_no_node_runs_one_yet(anti):
    world = World().pool("burst", M)
    world.cluster_fields["daemon_sets"] = (Workload("default", "agent", AGENT),)
    waiting = pod(template(1, pod_terms=(PodTerm(AGENTS, ("default",), HOST_LABEL, anti, True),)))

    _, rest = simulate(world, waiting).pack([waiting], world.group_id("burst"), 1)

    assert rest == ([waiting] if anti else [])


@pytest.mark.parametrize(
    ("tolerations", "left_behind", "feasible"),
    [((), [AGENT], ["b"]), ((), [], ["b"]), ((Toleration(operator="Exists"),), [], [])],
)
def test_a_spread_that_honours_taints_forgets_a_drained_node_unless_it_tolerates_the_drain(
    tolerations, left_behind, feasible
):
    world = World().pool("burst", M)
    world.node("burst", *left_behind, name="a")
    world.node("burst", AGENT, AGENT, name="b")
    rule = Spread(AGENTS, HOST_LABEL, 1, True, honours_taints=True)
    waiting = pod(template(1, app="agent", spreads=(rule,), tolerations=tolerations))
    simulation = simulate(world, waiting)

    simulation.drain(simulation.snapshot.nodes["a"])

    assert simulation.feasible(waiting) == feasible


def test_a_new_node_gets_no_daemon_that_a_pod_in_its_zone_repels():
    world = World().pool("burst", M)
    world.node("burst", template(1, pod_terms=(PodTerm(AGENTS, ("default",), ZONE_LABEL, True, True),)))
    world.cluster_fields["daemon_sets"] = (Workload("default", "agent", AGENT),)
    simulation = simulate(world, pod(template(1)))

    node = simulation.add(simulation.new_node(world.group_id("burst")))

    assert (node.info.pods, node.free) == ((), M.allocatable)
