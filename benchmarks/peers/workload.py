"""The race's pools and workload, as a Day for the live sides and as a Trace for the simulator."""

import dataclasses
import itertools
import math
import random
from functools import cache

from benchmarks.reference.day import Day, Machine, Pool, Step, Timers, Workload
from benchmarks.traces import E2_TYPES
from fleet.config import Config
from fleet.core.quantity import MIB
from fleet.core.resources import Resources, total
from simulator import estate
from simulator.engine import Simulation
from simulator.trace import Row, Trace

LENGTH = 2400.0
CURVE = ((0, 0.25), (600, 1.0), (1020, 1.0), (1620, 0.4), (LENGTH, 0.4))
"""Demand as a share of its peak, in straight lines between these times."""
RESIZE_EVERY = 120
FIXED_NODES = 2
TIMING = estate.Timing(boot=60.0, startup=15.0)
NOT_READY = 5.0
"""The end of a boot, in which the Node is there and only DaemonSets' pods go to it."""
_PACE = {"ready_in": TIMING.startup, "stops_in": 1.0}
DAEMON_SETS = (
    Workload("logs", 100, 200, "DaemonSet"),
    Workload("network", 100, 100, "DaemonSet"),
)


def requests(workload):
    return Resources(workload.cpu, workload.memory * MIB, pods=1)


@cache
def pools():
    """Spillway's defaults on the pools that the demand curves are measured on, with fewer fixed nodes."""
    document = {"project": "simulated", "pools": estate.common_pools(E2_TYPES, fixed=FIXED_NODES)}
    site = estate.from_config(Config.model_validate(document), {"base": FIXED_NODES})
    return dataclasses.replace(
        site,
        groups=tuple(map(estate.labelled, site.groups)),
        timing=TIMING,
        daemons=dict.fromkeys(site.machines, total([requests(each) for each in DAEMON_SETS])),
    )


def generate(seed):
    """Ten services that follow the curve, and four small ones that are deployed near its peak."""
    rng, workloads, steps = random.Random(seed), list(DAEMON_SETS), []
    for number in range(10):
        cpu = rng.choice((200, 400, 500, 750, 1000, 1500, 2500))
        workloads.append(service := Workload(f"app{number}", cpu, cpu * rng.choice((1, 2, 3, 4, 6)), **_PACE))
        at_peak = rng.uniform(5, 15) * 1000 / cpu
        times = range(rng.randrange(RESIZE_EVERY), CURVE[-2][0] + RESIZE_EVERY, RESIZE_EVERY)
        steps += [Step(float(at), "scale", service.name, math.ceil(at_peak * _level(at))) for at in times]
    for number, replicas in enumerate((1, 1, 2, 2)):
        workloads.append(service := Workload(f"small{number}", 250, 512, **_PACE))
        steps.append(Step(500.0 + 60 * number, "scale", service.name, replicas))
    site = pools()
    machines = {pool: Machine(m.type, m.capacity.cpu // 1000, m.price) for pool, m in site.machines.items()}
    return Day(
        seed,
        speed=1.0,
        length=LENGTH,
        timers=Timers(boot=TIMING.boot - NOT_READY, node_ready=NOT_READY),
        pools=tuple(Pool(group.pool, machines[group.pool], "a", group.target) for group in site.groups),
        workloads={each.name: each for each in workloads},
        steps=tuple(sorted(steps, key=lambda step: step.at)),
    )


def _level(at):
    (since, low), (until, high) = next(leg for leg in itertools.pairwise(CURVE) if at < leg[1][0])
    return low + (high - low) * (at - since) / (until - since)


def trace(day):
    rows = []
    for name, workload in day.workloads.items():
        starts = []
        sizes = [(step.at, step.replicas) for step in day.steps if step.subject == name]
        for at, replicas in (*sizes, (day.length, 0)):
            rows += [Row(start, at, requests(workload), name) for start in starts[replicas:]]
            starts = starts[:replicas] + [at] * (replicas - len(starts))
    return Trace(tuple(rows))


def simulation(seed, chance=0):
    """`chance` seeds the ties that the scheduler and the autoscalers break at random."""
    return Simulation(trace(generate(seed)), pools(), chance)
