"""The controls together, on clusters full of odd pods and nodes."""

import io
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from fleet import planner
from fleet.core import marks
from spillway import dump_file, plan_record
from testkit.builders import S, World, machine, template
from testkit.run import Run
from tests.fleet.test_planner import worlds

SPOT = machine(4, 16, 0.04, spot=True)


def with_every_control(world):
    world.pool("spot", SPOT)
    world.settings = world.settings | {"limits": {"spot": "50%"}}
    for name, pool in world.pools.items():
        pool |= {"roll": True, "max_age": "4h"} if pool["kind"] == "elastic" else {}
        ours = (info for info in world.nodes.values() if info.node.labels["pool"] == name)
        world.groups[name]["stale"] = frozenset(info.node.provider_id for info in ours)
    return Run(world)


@settings(max_examples=40)
@given(worlds(), st.integers(0, 3))
def test_whenever_a_pause_comes_no_working_node_is_released_and_no_swap_goes_on(world, passes):
    run = with_every_control(world)
    for seconds in (1, 1, 700)[:passes]:
        run.wait(seconds)
    world.cluster_fields["paused_until"] = math.inf
    for seconds in (1, 3600):
        run.wait(seconds)
        working = [n for n, i in world.nodes.items() if i.node.ready and i.demand.pods and not i.leaving]
        assert marks.RELEASED not in [run.plan.nodes[name].marks.state for name in working]
        assert not run.planner.state.swaps


def test_a_dump_replays_them():
    world = World(freezes=[{"cron": "0 3 * * *", "duration": "1h"}]).pool("burst", S)
    world.node("burst", template(1))
    world.cluster_fields |= {"paused_until": math.inf, "selected_revisions": None}
    run = with_every_control(world)
    snapshot = world.snapshot(run.now)
    plan, _ = planner.plan(snapshot, run.planner.state)
    dump = dump_file.read(io.BytesIO(dump_file.write(snapshot, run.planner.state, plan)))
    assert dump.snapshot.config.freezes == world.config.freezes
    assert plan_record.record(planner.plan(dump.snapshot, dump.state)[0]) == dump.plan
