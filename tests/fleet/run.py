"""A planner with a clock, and a cluster that takes the annotations of its plans."""

import msgspec

from fleet import marks
from fleet.cluster import Host
from fleet.planner import Planner

START = 10_000.0


class Run:
    def __init__(self, world, writes=True):
        """Without `writes` it is a standby replica or a dry run: nothing that it plans is done."""
        self.world, self.writes, self.planner, self.now = world, writes, Planner(), START

    def wait(self, seconds=1):
        self.now += seconds
        self.plan = self.planner.plan(self.world.scene(self.now))
        for name, host in self.world.hosts.items() if self.writes else ():
            state, _, others = self.plan.nodes[name].marks
            annotations = dict(others) | ({marks.STATE: state} if state else {})
            if annotations != host.node.annotations:
                node = msgspec.structs.replace(host.node, annotations=annotations)
                self.world.hosts[name] = Host(node, host.pods)
        return {name: verdict.code for name, verdict in self.plan.nodes.items()}

    def until_ordered(self, within=7200):
        for _ in range(within // 30):
            self.wait(30)
            if self.plan.advice.floors:
                return {id_.split("/")[1]: size for id_, size in self.plan.advice.floors.items()}
        return {}
