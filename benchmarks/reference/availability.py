"""Workloads that lost Ready pods: to a move, to a preemption, or to anything else."""

from dataclasses import dataclass

from benchmarks.reference.day import SERVICES
from benchmarks.reference.findings import AS_STOCK, WORSE, Finding
from benchmarks.reference.record import NEVER
from benchmarks.reference.waits import allowance, api_down

MOVE, PREEMPTION, OTHER = "move", "preemption", "other"
ORDER = 1.0
"""Two events this close may have been recorded in either order."""


@dataclass
class Loss:
    """A Ready pod stopped serving."""

    at: float
    pod: object
    cause: str
    left: int
    """Its workload's Ready pods afterwards."""
    missing: list
    """The earlier losses to moves and preemptions that had yet to be made up for, and this one."""
    made_up: float = NEVER
    down_until: float = NEVER
    """When the workload next had a Ready pod, or wanted none."""


def cause_of(record, pod, at):
    """What stopped a pod at this time."""
    node = record.node_of(pod)
    if pod.evicted <= at + ORDER:
        return MOVE
    if node and node.stopped <= at + ORDER / 10:
        return PREEMPTION if node.preempted else MOVE
    return OTHER


def losses(record):
    return [
        loss
        for workload in record.day.workloads.values()
        if workload.kind in SERVICES
        for loss in _losses(record, workload.name)
    ]


def _losses(record, name):
    day, pods = record.day, [pod for pod in record.pods if pod.workload == name and pod.ready < NEVER]
    events = [(pod.ready, 1, pod) for pod in pods] + [(p.unready, -1, p) for p in pods if p.unready < NEVER]
    events += [(step.at, 0, None) for step in day.steps if (step.action, step.subject) == ("scale", name)]
    ready, missing, found = 0, [], []
    for at, change, pod in sorted(events, key=lambda event: (event[0], -event[1])):
        ready, wanted = ready + change, day.replicas(name, at)
        if change < 0:
            found.append(Loss(at, pod, cause_of(record, pod, at), ready, []))
            if found[-1].cause != OTHER:
                missing.append(found[-1])
        # Nothing is missing that the workload has no more use for.
        keep = min(len(missing) - (change > 0), wanted - ready)
        while len(missing) > max(0, keep):
            missing.pop(0).made_up = at
        if change < 0:
            found[-1].missing = list(missing)
        if ready or not wanted:
            for loss in found:
                loss.down_until = min(loss.down_until, at)
    return found


def downtime(record, cause):
    """The seconds, summed over workloads, with no Ready pod."""
    return sum(_down_for(record, loss) for loss in losses(record) if loss.cause == cause)


def _down_for(record, loss):
    return 0.0 if loss.left else min(loss.down_until, record.day.length) - loss.at


def outages(ours, theirs, rule):
    """A move may take the last Ready pod, or over a quarter of them, only where stock's rule would.

    Of a Deployment it may never take the last.
    """
    shared = [loss for loss in losses(theirs) if loss.cause == OTHER and _down_for(theirs, loss)]
    for loss in losses(ours):
        name, down = loss.pod.workload, _down_for(ours, loss)
        wanted = ours.day.replicas(name, loss.at)
        if loss.pod.surged <= loss.at + ORDER and loss.left < min(
            wanted, ours.day.replicas(name, loss.pod.surged)
        ):
            detail = f"{loss.left} of {wanted} pods were Ready once {loss.pod.name} had been replaced"
            yield Finding(loss.at, "short-after-surge", name, detail)
        if loss.cause == OTHER and down:
            if not any(s.pod.workload == name and abs(s.at - loss.at) < allowance(ours.day) for s in shared):
                yield Finding(
                    loss.at, "no-ready-pod", name, f"down {down:.0f} s once {loss.pod.name} was deleted"
                )
            continue
        moves = [each for each in loss.missing if each.cause == MOVE]
        had = loss.left + len(loss.missing)
        if loss.cause != MOVE or not (down or len(moves) > max(1, had / 4)):
            continue
        objections = [(each.pod.node, rule.objection(ours.node_of(each.pod), each.at)) for each in moves]
        why = next((f"stock would not have drained {node}: {why}" for node, why in objections if why), "")
        kind, harm = (
            ("no-ready-pod", f"down {down:.0f} s")
            if down
            else ("over-a-quarter", f"{len(moves)} of {had} Ready pods lost")
        )
        detail = (
            f"{harm} when {loss.pod.name} was moved off {loss.pod.node}; {why or 'stock would move it too'}"
        )
        # Every Deployment of the day has the default strategy, and so can surge.
        needless = down and ours.workload(loss.pod).kind == "Deployment"
        yield Finding(loss.at, kind, name, detail, WORSE if why or needless else AS_STOCK)


def recoveries(record):
    """For each preemption of the day: its time, its node, the pods lost, and the seconds to make them up."""
    lost = [loss for loss in losses(record) if loss.cause == PREEMPTION]
    for step in record.day.steps:
        if step.action == "preempt":
            hit = [
                n for n in record.nodes if n.preempted and 0 <= n.stopped - step.at < allowance(record.day)
            ]
            pods = [loss for loss in lost if hit and record.node_of(loss.pod) is hit[0]]
            end = min(max((loss.made_up for loss in pods), default=step.at), record.day.length)
            yield step.at, hit[0] if hit else None, [loss.pod for loss in pods], end - step.at


def slow_recoveries(ours, theirs):
    for (at, node, pods, took), (_, their_node, _, stock) in zip(
        *map(recoveries, (ours, theirs)), strict=True
    ):
        if not (node and their_node):
            yield Finding(at, "unlike-preemption", "", "one side had no Spot VM to lose")
            continue
        starting = max((ours.workload(pod).ready_in for pod in pods), default=0)
        if took - api_down(ours.day, at, at + took) > stock + allowance(ours.day) + starting:
            detail = f"{len(pods)} pods took {took:.0f} s to come back, and stock's {stock:.0f} s"
            yield Finding(at, "slow-recovery", node.name, detail)
