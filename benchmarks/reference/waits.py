"""Pods that waited where stock's ran."""

import itertools
from collections import defaultdict

from benchmarks.reference.findings import WORSE, Finding

ORDERING = 15.0
"""Seconds from a pod to an order: one scan of stock's, its wait for more pods, and the call."""


def allowance(day, workload=None):
    """One purchase and boot."""
    timers, gpus, volume = day.timers, workload and workload.gpus, workload and workload.volume
    equipped = max(timers.startup_taint, timers.gpu_driver if gpus else 0)
    return ORDERING + timers.boot + timers.node_ready + equipped + (timers.provision_volume if volume else 0)


def api_down(day, start, end):
    """For how much of this time no VM could be bought or deleted."""
    return sum(max(0, min(end, until) - max(start, since)) for since, until in day.outages)


def wait_of(record, pod):
    """From its creation until it ran, or was no longer wanted."""
    return pod.created, min(pod.started, pod.deleted, record.day.length)


def late_pods(ours, theirs):
    """The sides have different pods, so one is late while more of its workload's wait than stock's do."""
    sides = defaultdict(lambda: ([], []))
    for index, record in enumerate((ours, theirs)):
        for pod in record.tenants():
            sides[pod.workload][index].append((*wait_of(record, pod), pod))
    for name, (mine, stocks) in sides.items():
        day, workload = ours.day, ours.day.workloads[name]
        times = sorted({at for start, end, _ in (*mine, *stocks) for at in (start, end)})
        behind = [(a, b) for a, b in itertools.pairwise(times) if _count(mine, a) > _count(stocks, a)]
        for start, end, pod in mine:
            late = sum(b - a - api_down(day, a, b) for a, b in behind if start <= a < end)
            if late > allowance(day, workload):
                stuck = end == day.length
                detail = (
                    f"waited {end - start:.0f} s, {late:.0f} s of it behind stock with the API up;"
                    f" a purchase and boot take {allowance(day, workload):.0f} s"
                )
                yield Finding(start, "stuck-pod" if stuck else "late-pod", pod.name, detail, WORSE)


def _count(waits, at):
    return sum(start <= at < end for start, end, _ in waits)
