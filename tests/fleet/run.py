"""A planner with a clock, and a cluster that takes the marks that hold, close and release its nodes."""

from dataclasses import replace

import msgspec

from fleet import marks
from fleet.cluster import Host
from fleet.planner import Planner

START = 10_000.0
_WRITTEN = (marks.CLOSED, marks.STARTING)


class Run:
    def __init__(self, world, writes=True):
        """Without `writes` it is a standby replica or a dry run: nothing that it plans is done."""
        self.world, self.writes, self.planner, self.now = world, writes, Planner(), START

    def wait(self, seconds=1):
        self.now += seconds
        plan = self.planner.plan(self.world.scene(self.now))
        self.plan = replace(plan, advice=replace(plan.advice, at=self.now))
        for name, host in self.world.hosts.items() if self.writes else ():
            state, taints, others = self.plan.nodes[name].marks
            annotations = dict(others) | ({marks.STATE: state} if state else {})
            if host.node.annotations.get(marks.SCALE_DOWN_DISABLED):
                annotations = host.node.annotations
            theirs = tuple(taint for taint in host.node.taints if taint not in _WRITTEN)
            taints = theirs + tuple(taint for taint in taints if taint in _WRITTEN)
            if (annotations, taints) != (host.node.annotations, host.node.taints):
                node = msgspec.structs.replace(host.node, annotations=annotations, taints=taints)
                self.world.hosts[name] = Host(node, host.pods)
        return {name: verdict.code for name, verdict in self.plan.nodes.items()}

    def until_ordered(self, within=7200):
        for _ in range(within // 30):
            self.wait(30)
            if self.plan.advice.floors:
                return {id_.split("/")[1]: size for id_, size in self.plan.advice.floors.items()}
        return {}
