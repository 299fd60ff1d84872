"""What a move is taken to cost."""

import msgspec
import pytest

from fleet import tuning
from fleet.cost import moves
from fleet.cost.objective import Valuation
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Surge
from fleet.state import Churn, State
from testkit.builders import S, World, template

WEB = template(1)


def cluster(pods=1, pool=None, **fields):
    world = World().pool("s", S, **pool or {})
    info = world.nodes[world.node("s", *[WEB] * pods, name="n")]
    world.nodes["n"] = NodeInfo(info.node, (msgspec.structs.replace(info.pods[0], **fields), *info.pods[1:]))
    return world


@pytest.mark.parametrize(
    ("valuation", "startup", "factor"),
    [
        ({}, 0, 1),
        ({}, 150, 1.5),
        ({}, 86_400, 1),
        ({"moved": {WEB.workload: 0.5}}, 0, 1 + tuning.MOVED_AGAIN / 2),
        ({"churn": Churn(unrest=tuning.QUIET)}, 0, 1),
        ({"churn": Churn(unrest=1.0)}, 0, 1 + tuning.MOVED_IN_VAIN),
    ],
)
def test_start_up_recent_moves_and_churn_raise_the_price_unless_thrift_is_stated(valuation, startup, factor):
    def price(**pool):
        snapshot = cluster(pool=pool, scheduled=10, ready_since=10 + startup).snapshot(0)
        return Valuation(**valuation).disruption(snapshot.nodes["n"])

    assert (price(), price(thrift=2)) == pytest.approx((0.0005 * factor, 0.00025))


def test_a_move_counts_once_however_many_passes_see_it_and_then_fades():
    world, state = cluster(pods=5, surge=Surge("abc", 0)), State(now=0)
    for _ in range(3):
        moves.observe(world.snapshot(0), state)
    assert moves.shares(world.snapshot(0), state) == {WEB.workload: 0.25}
    assert moves.shares(world.snapshot(0), state.successor(86_400))[WEB.workload] < 0.005
