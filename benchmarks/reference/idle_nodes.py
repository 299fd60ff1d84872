"""Nodes that were kept for longer than stock's rule allows, and VMs that were bought for nothing."""

import itertools

from benchmarks.reference.findings import AS_STOCK, BY_RULE, WORSE, Finding
from benchmarks.reference.record import NEVER, Verdict
from benchmarks.reference.stock_rule import LAG, SCAN, STEP, admits
from benchmarks.reference.waits import allowance

NAMED_RULES = frozenset(
    {
        *("minimum", "utilisation", "disruption-budget", "scale-down-disabled", "hot", "in-use"),
        *("job", "pod-disruption-budget", "safe-to-evict", "bare-pod", "kube-system", "local-storage"),
        *("terminating", "volume", "availability", "incompatible", "lands-back"),
        *("grace-period", "rollout", "nominated", "surging", "spot", "freeze", "paused"),
    }
)
"""The verdicts that may keep a node. Any other, or none, is no reason to outlast stock."""
SLACK = 3 * SCAN
"""Stock needs a scan to see that a node is unneeded and another to act; Spillway is allowed one more."""


def kept_nodes(record, rule):
    for node in record.elastic():
        history = [verdict for verdict in record.verdicts if verdict.node == node.name]
        said = {at: _latest(history, at) for at in rule.overdue(node) if not _in_outage(record.day, at)}
        # Times that follow one another on the grid have the same distance from their place in the list.
        keys = {at: (at - n * STEP, said[at].code in NAMED_RULES) for n, at in enumerate(said)}
        for (_, by_rule), run in itertools.groupby(keys, keys.get):
            times = list(run)
            if times[-1] - times[0] > SLACK:
                at = times[len(times) // 2]
                codes = ", ".join(dict.fromkeys(said[each].code for each in times))
                detail = f"kept {times[-1] - times[0]:.0f} s past stock's rule as {codes}: {said[at].reason}"
                yield Finding(times[0], "kept-node", node.name, detail, BY_RULE if by_rule else WORSE)


def _latest(history, at):
    return next((each for each in reversed(history) if each.at <= at), Verdict(at, "", "no verdict"))


def _in_outage(day, at):
    """Nor could stock remove a node for a while after a deletion had failed."""
    return any(start <= at < end + day.timers.after_failure for start, end in day.outages)


def unused(record):
    """The VMs that were bought and had their chance, but ran nothing other than DaemonSets."""
    used = {id(record.node_of(pod)) for pod in record.tenants() if pod.started < NEVER}
    timers = record.day.timers
    in_time = record.day.length - allowance(record.day) - timers.gpu_driver
    return [
        n for n in record.nodes if n.bought and not n.preempted and id(n) not in used and n.created < in_time
    ]


def unused_vms(ours, theirs):
    """Stock buys too for a pod that then finds other room, or is withdrawn. Each such pod excuses one VM."""
    spent = set()
    for node in unused(ours):
        overtaken = [pod for pod in ours.tenants() if id(pod) not in spent and _overtaken(ours, pod, node)]
        alike = [
            other
            for other in unused(theirs)
            if id(other) not in spent
            and other.machine.gpus == node.machine.gpus
            and abs(other.created - node.created) < allowance(ours.day)
        ]
        detail = f"a {node.machine.type} that lived {min(node.gone, ours.day.length) - node.created:.0f} s"
        if overtaken:
            detail += f"; {overtaken[0].name} was waiting, and no longer was once it had booted"
        elif alike:
            detail += f"; stock left {alike[0].name} unused then too"
        spent.update(map(id, (overtaken + alike)[:1]))
        yield Finding(node.created, "unused-vm", node.name, detail, AS_STOCK if overtaken or alike else WORSE)


def _overtaken(record, pod, node):
    settled, home = min(pod.bound, pod.deleted), record.node_of(pod)
    unschedulable = settled - pod.created > 1 or pod.bound == NEVER
    waited = pod.created < node.created < settled + LAG and unschedulable
    # A node that was still booting at the order had been bought for these very pods.
    elsewhere = home is None or home.usable < node.created or not home.bought
    in_time = settled < min(node.usable + LAG, node.stopped)
    return waited and elsewhere and in_time and admits(node, record.workload(pod))
