"""When the stock autoscaler would remove a node, worked out from a record alone.

Its rule: the node has been under half requested, with room for its pods on other nodes, for the unneeded
time, and nothing has been bought for the delay after an add. It drains one node with pods at a time.

Whether pods fit depends on the order in which they are tried. So each question is settled against Spillway
only when the order makes no difference.
"""

import itertools
from collections import Counter, defaultdict

from benchmarks.reference.day import HARD

THRESHOLD = 0.5
SCAN = 10.0
"""The autoscaler's scan interval. It may miss anything briefer."""
STEP = 2.0
LAG = 3.0
"""How far the record's time of an event can be from the autoscaler's."""


class StockRule:
    def __init__(self, record):
        self.record, self.timers = record, record.day.timers
        self._homes = [(pod, node) for pod in record.pods if (node := record.node_of(pod))]
        self._tenants = record.tenants()
        self._snapshots, self._objections = {}, {}
        self._purchases = [node.created for node in record.nodes if node.bought]

    def objection(self, node, at):
        """Why stock would not have been draining the node at this time. Empty if it would."""
        start = next((start for start, end in node.drains if start - LAG <= at <= end + LAG), None)
        if start is None:
            return "the node was not being drained"
        if (id(node), start) not in self._objections:
            self._objections[id(node), start] = self._objection(node, start)
        return self._objections[id(node), start]

    def _objection(self, node, start):
        since = start - self.timers.unneeded + LAG
        if node.usable > since:
            return f"the node had been Ready for only {start - node.usable:.0f} s"
        if bought := [at for at in self._purchases if start - self.timers.after_add + LAG < at < start - LAG]:
            return f"a VM had been bought {start - max(bought):.0f} s before the drain"
        needs = [(at, self.need(node, at, surely_not=False)) for at in steps(since, start - LAG)]
        for needed, run in itertools.groupby(reversed(needs), key=lambda each: bool(each[1])):
            run = list(run)
            if needed and len(run) * STEP > SCAN:
                return f"{start - run[0][0]:.0f} s before the drain, {run[0][1]}"
        for other in self.record.nodes:
            if other is not node and other.draining(start + 1) and self._serving(other, start + 1):
                return f"{other.name} was being drained too"
        return ""

    def overdue(self, node):
        """The times at which stock's rule had surely run its course, and the node was not being drained."""
        # Stock buys for pending pods alone, so any other purchase would not have restarted its delay.
        scale_ups = [at for at in self._purchases if self.waiting(at - LAG) or self.waiting(at)]
        since = None
        for at in steps(node.usable, min(node.stopped, self.record.day.length)):
            if self.need(node, at, surely_not=True) or self._budget_is_spent(node, at):
                since = None
                continue
            since = at if since is None else since
            delayed = any(0 <= at - bought < self.timers.after_add for bought in scale_ups)
            if at - since >= self.timers.unneeded and not delayed and not node.draining(at):
                yield at

    def need(self, node, at, surely_not):
        """Why the node is needed. Empty if it may not be, or with `surely_not`, only if it surely is not."""
        pods, size = self.pods_on(node, at), node.machine
        cpu, memory, gpus = self._requests(pods)
        share = gpus / size.gpus if size.gpus else max(cpu / size.cpu, memory / size.memory)
        if share >= THRESHOLD:
            return f"it was {share:.0%} requested"
        moving = [pod for pod in pods if self._is_tenant(pod) and (surely_not or at < pod.deleted)]
        live = [n for n in self.record.nodes if n.usable <= at < n.stopped and n is not node]
        others = [other for other in live if not other.draining(at)]
        homeless = [pod for other in live if other.draining(at) for pod in self._serving(other, at)]
        homeless = homeless + self.waiting(at) if surely_not else []
        tries = (
            self._fit(node, moving, homeless, others, at, largest_first, pick)
            for largest_first in (True, False)
            for pick in (min, max)
        )
        return "" if (all if surely_not else any)(tries) else "its pods fitted nowhere else"

    def pods_on(self, node, at):
        if at not in self._snapshots:
            self._snapshots[at] = defaultdict(list)
            for pod, home in self._homes:
                if pod.bound <= at < pod.ended:
                    self._snapshots[at][id(home)].append(pod)
        return self._snapshots[at][id(node)]

    def waiting(self, at):
        return [pod for pod in self._tenants if pod.created <= at < min(pod.bound, pod.deleted)]

    def _fit(self, node, moving, homeless, others, at, largest_first, pick):
        """Whether `moving` fit once those of `homeless` that can have taken their room."""
        used = {id(other): self._requests(self.pods_on(other, at)) for other in others}
        apps = {id(o): Counter(p.workload for p in self.pods_on(o, at) if at < p.deleted) for o in others}
        moving = sorted(moving, key=lambda pod: self.record.workload(pod).cpu, reverse=largest_first)
        for index, pod in enumerate((*homeless, *moving)):
            of = self.record.workload(pod)
            options = [
                other
                for other in others
                if _has_room(other.machine, used[id(other)], of)
                and admits(other, of)
                and not (of.volume and other.zone != node.zone)
                and not (of.anti_affinity == HARD and apps[id(other)][of.name])
                and not (of.spread == HARD and _skews(other, of, others, apps))
            ]
            if options:
                chosen = id(pick(options, key=lambda other: other.machine.cpu - used[id(other)][0]))
                used[chosen] = [a + b for a, b in zip(used[chosen], self._requests([pod]), strict=True)]
                apps[chosen][of.name] += 1
            elif index >= len(homeless):
                return False
        return True

    def _budget_is_spent(self, node, at):
        histories = [self.record.budgets.get(pod.workload, ()) for pod in self.pods_on(node, at)]
        return any([allowed for when, allowed in each if when <= at][-1:] == [0] for each in histories)

    def _requests(self, pods):
        kinds = [self.record.workload(pod) for pod in pods]
        return sum(k.cpu for k in kinds), sum(k.memory for k in kinds), sum(k.gpus for k in kinds)

    def _is_tenant(self, pod):
        return self.record.workload(pod).kind != "DaemonSet"

    def _serving(self, node, at):
        return [pod for pod in self.pods_on(node, at) if self._is_tenant(pod) and at < pod.deleted]


def admits(node, workload):
    """Whether its labels and taints let the workload's pods on."""
    return workload.capacity in ("", node.machine.capacity) and bool(node.machine.gpus) == bool(workload.gpus)


def steps(start, end):
    """Times on one grid, so that snapshots are shared."""
    return [n * STEP for n in range(int(-(-start // STEP)), int(end // STEP) + 1)]


def _has_room(size, used, of):
    return (
        used[0] + of.cpu <= size.cpu and used[1] + of.memory <= size.memory and used[2] + of.gpus <= size.gpus
    )


def _skews(node, workload, nodes, apps):
    zones = Counter()
    for each in nodes:
        if workload.capacity in ("", each.machine.capacity):
            zones[each.zone] += apps[id(each)][workload.name]
    return zones[node.zone] > min(zones.values())
