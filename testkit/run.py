"""A planner with a clock, and a cluster that takes the marks that hold, close and release its nodes."""

from dataclasses import replace

import msgspec

from fleet import planner
from fleet.core import marks
from fleet.model.nodes import NodeInfo
from fleet.state import State

START = 10_000.0
_WRITTEN = (marks.CLOSED, marks.STARTING)


class Planner:
    """Hands each pass's state to the next."""

    def __init__(self):
        self.state = State()

    def plan(self, snapshot):
        plan, self.state = planner.plan(snapshot, self.state)
        return plan


class Run:
    def __init__(self, world, writes=True):
        """Without `writes` it is a standby replica or a dry run: nothing that it plans is done."""
        self.world, self.writes, self.planner, self.now = world, writes, Planner(), START

    def wait(self, seconds=1):
        self.now += seconds
        plan = self.planner.plan(self.world.snapshot(self.now))
        self.plan = replace(plan, policy=replace(plan.policy, at=self.now))
        for name, info in self.world.nodes.items() if self.writes else ():
            state, taints, others = self.plan.nodes[name].marks
            annotations = dict(others) | ({marks.STATE: state} if state else {})
            annotations |= {key: text for key, text in info.node.annotations.items() if key == marks.REPLACE}
            if info.node.annotations.get(marks.SCALE_DOWN_DISABLED):
                annotations = info.node.annotations
            theirs = tuple(taint for taint in info.node.taints if taint not in _WRITTEN)
            taints = theirs + tuple(taint for taint in taints if taint in _WRITTEN)
            if (annotations, taints) != (info.node.annotations, info.node.taints):
                node = msgspec.structs.replace(info.node, annotations=annotations, taints=taints)
                self.world.nodes[name] = NodeInfo(node, info.pods)
        return {name: decision.code for name, decision in self.plan.nodes.items()}

    def until_ordered(self, within=7200):
        for _ in range(within // 30):
            self.wait(30)
            if orders := self.plan.policy.orders:
                groups = self.plan.policy.groups
                return {id_.split("/")[1]: groups[id_].target + nodes for id_, nodes in orders.items()}
        return {}
