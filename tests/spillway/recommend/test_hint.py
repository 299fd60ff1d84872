import asyncio
import itertools
from types import SimpleNamespace

import msgspec
import pytest

from fleet.catalog.machines import named_machine
from spillway import remote, report, service
from spillway.recommend import hint
from spillway.recommend.hint import Hints
from testkit.builders import ZONE, World, template


def cluster(cpu, memory, machine="e2-standard-32", nodes=4, spot=False):
    world = World().pool("batch", named_machine(machine, spot, zone=ZONE))
    for _ in range(nodes):
        world.node("batch", template(cpu, memory))
    return world


def after(*worlds):
    hints = Hints()
    for number, world in enumerate(worlds):
        hints.observe(world.snapshot(1e9 + number * hint.SAMPLE_EVERY))
    return hints


HALF_EMPTY, FULL = cluster(16, "32Gi"), cluster(31.5, "114Gi")


def test_an_hour_of_half_empty_nodes_earns_a_hint_and_a_new_pool_ends_it():
    assert after(*[HALF_EMPTY] * 11).latest is None
    hints = after(*[HALF_EMPTY] * 12)
    assert (hints.latest.machine_type, hints.latest.like) == ("e2-custom-18-38144", "batch")
    assert hints.latest.share == pytest.approx(0.5, abs=0.01)
    mended = cluster(16, "32Gi").pool("new", named_machine("e2-custom-18-38144", zone=ZONE))
    hints.observe(mended.snapshot(1e9 + 12 * hint.SAMPLE_EVERY))
    assert hints.latest is None


@pytest.mark.parametrize(
    "worlds",
    [
        pytest.param([FULL] * 12, id="a good fit"),
        pytest.param([FULL] * 9 + [cluster(16, "32Gi", nodes=10)] * 3, id="a passing burst"),
        pytest.param([cluster(1.5, "4Gi", "e2-standard-4", 1, spot=True)] * 12, id="a few dollars"),
    ],
)
def test_there_is_no_hint_for(worlds):
    assert after(*worlds).latest is None


def test_status_shows_the_hint_and_still_exits_with_0(spillway, monkeypatch):
    pulse = report.Pulse(True, False, True, 1, 1, 1, None, None, 0)
    bill, prices = report.Bill(4.3, 0, 2.0, 2.3), report.Prices([], "")
    pools = [report.PoolReport("batch", "elastic", 4, 4, 0, 9, 4.3, None, None, [], {})]
    status = report.Status("0", 0, "acme", pulse, bill, prices, pools, 0, [], [], {}, [])
    status = msgspec.structs.replace(status, pool_hint=after(*[HALF_EMPTY] * 12).latest)
    monkeypatch.setattr(remote, "fetch", lambda *_: status)
    result = spillway("status", "--url", "http://127.0.0.1:1")
    assert result.exit_code == 0
    assert "a pool of e2-custom-18-38144, otherwise like batch, would save about 50%" in result.stdout


async def test_the_service_feeds_its_passes_to_the_hints_and_gives_the_monitor_the_result(monkeypatch):
    class Controllers:
        times = itertools.count(1e9, hint.SAMPLE_EVERY)
        last = property(lambda self: SimpleNamespace(snapshot=HALF_EMPTY.snapshot(next(self.times))))

    monkeypatch.setattr(service, "HINT_EVERY", 0)
    monitor = SimpleNamespace(steering=SimpleNamespace(controllers=Controllers()), pool_hint=None)
    task = asyncio.create_task(service._Service._hint(SimpleNamespace(_monitor=monitor)))
    async with asyncio.timeout(120):
        while monitor.pool_hint is None:
            await asyncio.sleep(0.02)
    task.cancel()
    assert monitor.pool_hint.machine_type == "e2-custom-18-38144"
