"""A very short day, on both sides, with the real programs."""

from benchmarks.reference import runner
from benchmarks.reference.day import POOLS, Day, Step, Workload, generate
from benchmarks.reference.judge import judge
from benchmarks.reference.record import SPILLWAY, STOCK, Record


def test_both_sides_buy_a_spot_vm_lose_it_and_record_the_same_story(autoscaler_binary, tmp_path):
    worker = Workload("worker", 3000, 1024, capacity="spot", ready_in=1, stops_in=1)
    steps = (Step(0, "scale", "worker", 1), Step(45, "preempt", "worker"))
    day = Day(1, 20, 75, generate(1, speed=20).timers, POOLS, {"worker": worker}, steps)

    runner.race([day], autoscaler_binary, tmp_path)

    records = [Record.read(runner.record_path(tmp_path, 1, side)) for side in (SPILLWAY, STOCK)]
    for record in records:
        lost, successor = record.pods
        node = record.node_of(lost)
        assert (node.pool, node.bought, node.preempted) == ("spot", True, True)
        assert node.created < node.usable < lost.ready < node.stopped < successor.ready < day.length
    assert [bool(record.verdicts) for record in records] == [True, False]
    assert all(side.preemption_downtime > 0 for side in judge(*records).figures.values())
