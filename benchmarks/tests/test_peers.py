"""The race against the peers: its workload, its figures and, with their binaries, a very short live run."""

import dataclasses
import os
from pathlib import Path

import pytest

from benchmarks.peers import live, report, results, workload
from benchmarks.peers.__main__ import main
from benchmarks.peers.policies import KARPENTER, KARPENTER_BEST, TUNED
from benchmarks.reference.day import Step, Timers, Workload
from benchmarks.reference.record import SPILLWAY, STOCK, Node, Pod, Record
from benchmarks.reference.runner import record_path
from fleet.core.resources import total

SMALL = workload.pools().machines["e2-standard-2"]
live_race = pytest.mark.skipif(
    not (os.environ.get("KARPENTER_BIN") and os.environ.get("KARPENTER_CRDS")),
    reason="KARPENTER_BIN and KARPENTER_CRDS name no Karpenter",
)


def day_of(steps, length, **changes):
    """Each pod of `web` takes a fixed node's room, or else an e2-highcpu-8."""
    day = workload.generate(1)
    workloads = {each.name: each for each in (*workload.DAEMON_SETS, Workload("web", 7000, 1024, stops_in=1))}
    steps = tuple(Step(at, "scale", "web", replicas) for at, replicas in steps)
    return dataclasses.replace(day, workloads=workloads, steps=steps, length=length, **changes)


def record_of(side, seed=1, gone=1860):
    """A replica waits for a VM, is evicted, and comes back on a fixed node."""
    day = dataclasses.replace(day_of([(0, 1)], 2400), seed=seed)
    pool = next(pool for pool in day.pools if pool.name == SMALL.type)
    pods = [
        Pod("web-1", "web", 0, "vm", 120, 120, 135, unready=1800, evicted=1800, deleted=1800, ended=1801),
        Pod("web-2", "web", 1800, "base", 1802, 1802, 1817),
        Pod("logs-1", "logs", 115, "vm", 115, 116, 118, evicted=1800),
    ]
    return Record(side, day, pods=pods, nodes=[Node("vm", pool.name, "a", pool.machine, 60, gone=gone)])


@pytest.mark.parametrize("seed", range(1, 6))
def test_the_simulators_trace_asks_for_what_the_live_day_does(seed):
    day = workload.generate(seed)
    for at, demand in workload.trace(day).demand[:-1]:
        sizes = [
            workload.requests(each).times(day.replicas(name, at)) for name, each in day.workloads.items()
        ]
        assert demand == total(sizes)


def test_daemon_sets_take_room_from_the_lower_bounds_machines():
    assert min(room.cpu for room, _ in workload.pools().market) == SMALL.allocatable.cpu - 200


def test_a_record_is_billed_from_the_order_and_its_daemon_sets_do_not_count():
    figures = results.of_record(record_of(STOCK)).figures
    assert (figures.bill, figures.waste) == pytest.approx((SMALL.price / 2, SMALL.price / 2))
    assert (figures.wait, figures.moves, figures.downtime, figures.settled) == (122, 1, 17, 0)


def test_a_node_that_stays_is_billed_to_the_end_and_is_the_settled_cost():
    result = results.of_record(record_of(STOCK, gone=1e9))
    assert result.figures.bill == pytest.approx(SMALL.price * 2340 / 3600)
    assert result.figures.settled == pytest.approx(SMALL.price)
    assert [each.nodes for each in result.series[1:3]] == [{}, {SMALL.type: 1}]


def test_ratios_are_over_the_seeds_that_both_sides_ran(tmp_path, capsys):
    sides = [
        (SPILLWAY, 1, 1e9),
        (SPILLWAY, 2, 780),
        (KARPENTER, 2, 1860),
        (KARPENTER, 3, 1e9),
        (TUNED, 2, 960),
    ]
    for side, seed, gone in sides:
        (path := record_path(tmp_path, seed, side)).parent.mkdir(parents=True)
        record_of(side, seed, gone).save(path)
    assert main(["--folder", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert "spillway / karpenter, seed 2: waste 0.40 (met: 0.5)" in printed
    assert "spillway / tuned, seed 2: waste 0.80 (MISSED: 0.5)" in printed


def test_the_simulators_error_is_given_against_the_live_figure():
    real, model = (results.of_record(record_of(STOCK, gone=gone)) for gone in (1060, 1160))
    assert report.errors([real], [model]).splitlines()[3].split()[:3] == ["off", "by", "+10%"]


def test_in_the_simulator_karpenter_wastes_less_than_stock_and_moves_more(capsys):
    main(["--simulated", "--policies", STOCK, KARPENTER])
    stock, karpenter = (line.split() for line in capsys.readouterr().out.splitlines()[1:])
    assert float(karpenter[2]) < float(stock[2])
    assert float(karpenter[4]) > float(stock[4])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "give a binary"),
        (["--folder", "."], "holds no such record"),
        (["--autoscaler", "missing"], "missing is not a file"),
        (["--karpenter", __file__], "needs --crds"),
        (["--autoscaler", __file__, "--policies", KARPENTER], "karpenter needs --karpenter"),
        (["--autoscaler", __file__, "--folder", "."], "is there already"),
    ],
)
def test_a_race_that_cannot_be_run_is_refused(arguments, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    record_path(tmp_path, 1, STOCK).parent.mkdir(parents=True)
    with pytest.raises(SystemExit):
        main(arguments)
    assert said in capsys.readouterr().err


def short_race(policy, programs, folder, scale_in, length):
    day = day_of([(0, 3), (scale_in, 0)], length, timers=Timers(boot=3, node_ready=3))
    live.race([(policy, day)], programs, folder)
    record = Record.read(record_path(folder, day.seed, policy))
    (node,) = record.elastic()
    first, second, tenant = sorted((p for p in record.pods if p.node == node.name), key=lambda p: p.bound)[:3]
    assert (node.pool, tenant.workload) == ("e2-highcpu-8", "web")
    assert {first.workload, second.workload} == {"logs", "network"}
    assert node.created + 5 < tenant.bound < scale_in < node.gone < length
    bill = results.of_record(record).figures.bill
    assert bill == pytest.approx(node.machine.price * (node.gone - node.created) / 3600, rel=0.2)


@live_race
def test_the_tuned_autoscaler_buys_a_node_and_is_billed_until_it_has_gone(autoscaler_binary, tmp_path):
    short_race(TUNED, live.Programs(autoscaler_binary), tmp_path, scale_in=40, length=65)


@live_race
def test_karpenter_buys_a_node_and_is_billed_until_it_has_gone(tmp_path):
    crds = tuple(Path(each).resolve() for each in os.environ["KARPENTER_CRDS"].split(os.pathsep))
    programs = live.Programs(None, Path(os.environ["KARPENTER_BIN"]).resolve(), crds)
    short_race(KARPENTER_BEST, programs, tmp_path, scale_in=40, length=90)
