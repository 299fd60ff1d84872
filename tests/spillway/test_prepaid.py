"""What `status`, `explain` and the counters say of what is paid for already."""

import io
import re

import pytest

from fleet.model.groups import Cover, Draw, Prepaid
from fleet.state import State
from spillway import dump_file, survey
from spillway.spending import Spending
from testkit.builders import S, World, machine, template
from testkit.run import Planner


def test_the_bill_stays_whole_and_spare_room_that_is_prepaid_is_no_waste():
    world = World().pool("small", S).pool("large", machine(16, 64, 0.56, cover=Cover(0.99)))
    name = world.node("large", template(2))
    world.groups["large"]["prepaid"] = Prepaid(frozenset({world.nodes[name].node.provider_id}))
    snapshot, spending = world.snapshot(1e9), Spending()
    seen = survey.Survey(snapshot, Planner().plan(snapshot))
    pools = survey.pools(world.config, world.group_list(), {}, seen, 1e9)
    bill, node = survey.bill(pools, seen), seen.node(snapshot.nodes[name])
    assert (bill.elastic, node.cost) == (0.56, 0.56)
    assert (bill.prepaid, node.prepaid) == pytest.approx((0.5544, 0.5544))
    assert 0 < bill.waste <= 0.0056
    for now in range(0, 3601, 60):
        spending.count(now, pools, seen)
    assert spending.prepaid == pytest.approx({"small": 0, "large": 0.5544})


def test_a_dump_keeps_what_is_prepaid():
    world = World().pool("burst", machine(4, 16, 0.14, cover=Cover(0.9, (Draw("cores", 4, 0.5),))))
    name = world.node("burst", template(2))
    world.groups["burst"]["prepaid"] = Prepaid(unused={"held": 0}, committed={"cores": 6.0})
    snapshot = world.snapshot(1e9)
    read = dump_file.read(io.BytesIO(dump_file.write(snapshot, State(), Planner().plan(snapshot)))).snapshot
    assert (read.groups, read.nodes[name].price) == (snapshot.groups, pytest.approx(0.07))


def test_a_running_spillway_prefers_the_reservation_and_says_so(install, caller, spillway):
    small, large = "us-central1-a/small", "us-central1-b/large"
    install.cloud.add_reservation("us-central1-b/held", "e2-standard-8", 1)
    install.serve()
    install.until(lambda: caller.begin_loop()[large] == (0, 1))
    assert "that many are paid for already" in spillway("explain", "large", "-c", install.path).stdout
    assert caller.choose(small, large) == [large]
    caller.increase(large, 1)

    assert re.search(r"another \$0.274\d/h of its price is prepaid", spillway("explain").stdout)
    shown = spillway("status", "-c", install.path).stdout
    assert re.search(r"Elastic  \$0.280/h.*\nPrepaid  \$0.274/h", shown)
    assert install.metric("prepaid_dollars_per_hour", pool="large") == pytest.approx(0.274, abs=1e-3)
    assert caller.choose(small, large) == [small]
