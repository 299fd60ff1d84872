"""Makes the cluster match a plan, a bounded number of writes at a time. Every method blocks."""

import time
from collections.abc import Iterable, Iterator

from controllers import node_marks, surges
from controllers.deletion_costs import cost_patches
from controllers.events import Recorder, news
from controllers.kube import Kube
from controllers.patcher import Patch, Patcher, Tally
from controllers.placeholders import Placeholders
from controllers.view import View
from fleet.core import marks
from fleet.model.nodes import Node
from fleet.model.reasons import Notice
from fleet.model.snapshot import Snapshot
from fleet.plan import NodeMarks, Plan

PARTING_TIME = 10.0
SETTLING_TIME = 0.5
"""How long our own write may take to come back through the watch."""


class Actor:
    def __init__(self, kube: Kube, view: View, writes: Tally) -> None:
        self._view, self._writes = view, writes
        self._nodes = Patcher(kube, "node mark", writes)
        self._surges = Patcher(kube, "surge", writes)
        self._costs = Patcher(kube, "deletion cost", writes)
        self._placeholders = Placeholders(kube)
        self._recorder = Recorder(kube, writes)
        self._marked_at = 0.0

    def notices(self, now: float) -> list[Notice]:
        failures = [n for each in (self._nodes, self._surges, self._costs) for n in each.notices(now)]
        return [*failures, *self._placeholders.notices]

    def act(self, snapshot: Snapshot, plan: Plan, notices: Iterable[Notice], writer: str) -> None:
        unknown = _unknown_nodes(snapshot)
        if self._nodes.send(self._node_patches(snapshot, plan, unknown, writer), time.time()):
            self._marked_at = time.time()
        if self._surges.send(surges.surge_patches(plan.surges, writer, snapshot.now), time.time()):
            self._marked_at = time.time()
        costs = ((pod, cost) for pod, cost in plan.costs if pod.node not in unknown)
        self._costs.send(cost_patches(self._view, costs), time.time())
        self._placeholders.sync(snapshot.config, plan.reserves, time.time())
        self._writes["placeholder", "ok"] = self._placeholders.writes
        self._recorder.tell(news(snapshot, plan, notices), time.time())

    def stand_down(self, writer: str) -> bool:
        """Take back some of `writer`'s hard taints and surges, and say whether any are left to see gone."""
        infos = self._view.cluster().nodes.values()
        patches = [patch for info in infos if (patch := node_marks.lift_taints(info.node, writer))]
        detached = [
            pod for info in infos for pod in info.outgoing if pod.surge and pod.surge.writer == writer
        ]
        self._surges.send(map(surges.restore, detached), time.time())
        self._nodes.send(patches, time.time())
        return bool(patches or detached)

    def part(self, writer: str) -> None:
        """Take all of them back before exit: left behind, a taint would keep pods off its node for good."""
        deadline = time.time() + PARTING_TIME
        time.sleep(max(0.0, self._marked_at + SETTLING_TIME - time.time()))
        while self.stand_down(writer) and not self._view.problem and time.time() < deadline:
            time.sleep(0.1)

    def _node_patches(
        self, snapshot: Snapshot, plan: Plan, unknown: set[str], writer: str
    ) -> Iterator[Patch]:
        due = []
        for name, decision in plan.nodes.items():
            node = self._view.node(name)
            # A VM that is recreated comes back under the same name, and is not the node that was judged.
            if node is None or node.created != snapshot.nodes[name].node.created or name in unknown:
                continue
            if patch := node_marks.mark(node, decision.marks, writer):
                due.append((_urgency(node, decision.marks), patch))
        return (patch for _, patch in sorted(due, key=lambda each: each[0]))


def _urgency(node: Node, wanted: NodeMarks) -> int:
    """Taking back a release comes first, then other holds, taints, releases and mere annotations."""
    state = node.annotations.get(marks.STATE, "")
    if state != wanted.state and wanted.state == marks.HELD:
        return 0 if state == marks.RELEASED else 1
    if set(wanted.taints) != set(filter(marks.is_ours, node.taints)):
        return 2
    return 3 if state != wanted.state else 4


def _unknown_nodes(snapshot: Snapshot) -> set[str]:
    """Nodes that we have held, and that seem to be in no pool only because a MIG could not be read."""
    if not any(group.elastic and group.problem and not group.members for group in snapshot.groups.values()):
        return set()
    infos = snapshot.nodes.values()
    return {s.name for s in infos if not s.pool and s.node.annotations.get(marks.STATE) == marks.HELD}
