"""Records accepted deletions on their Nodes, so that a restart loses none. Every method blocks.

A record repeats the value of the autoscaler's taint, which is the time that the drain began. So it stands for
that drain alone, and is void once the autoscaler, or anyone, has put the node back to work.
"""

import logging
import time
from collections.abc import Container, Iterable

from controllers.kube import MERGE_PATCH, Kube, KubeError
from controllers.node_marks import node_path
from controllers.patcher import Patch, Patcher, Tally
from controllers.view import View
from fleet.core import marks
from fleet.model.nodes import Node

log = logging.getLogger(__name__)
_WHAT = "deletion record"


class Deletions:
    def __init__(self, kube: Kube, view: View, writes: Tally) -> None:
        self._kube, self._view, self._writes = kube, view, writes
        self._patcher = Patcher(kube, _WHAT, writes)

    def record(self, names: Iterable[str]) -> bool:
        """Whether the deletion of every one of these nodes is now on record."""
        for name in names:
            node = self._view.node(name)
            if node is None or not (drain := _drain(node)):
                return False
            try:
                self._kube.patch(node_path(name), {"metadata": {"annotations": {marks.DELETING: drain}}})
            except KubeError as error:
                log.warning("cannot record a deletion", extra={"node": name, "error": str(error)})
                self._writes[_WHAT, "error"] += 1
                return False
            self._writes[_WHAT, "ok"] += 1
        return True

    def review(self, staying: Container[str]) -> tuple[list[str], list[str]]:
        """The provider ids whose deletion is to be carried on, of those `staying`, and those to call off."""
        resumed, cancelled = [], []
        for info in self._view.cluster().nodes.values():
            node = info.node
            if (recorded := node.annotations.get(marks.DELETING)) is None:
                continue
            if not recorded or recorded != _drain(node):
                cancelled.append(node.provider_id)
                self._write(node, None)
            elif info.evictees:
                cancelled.append(node.provider_id)
            # Writing the record again changes nothing, but fails if the node is no longer as we saw it.
            elif node.provider_id in staying and self._write(node, recorded):
                resumed.append(node.provider_id)
        return resumed, cancelled

    def _write(self, node: Node, record: str | None) -> bool:
        body = {"metadata": {"resourceVersion": node.version, "annotations": {marks.DELETING: record}}}
        return bool(self._patcher.send([Patch(node_path(node.name), body, MERGE_PATCH)], time.time()))


def _drain(node: Node) -> str:
    return next((taint.value for taint in node.taints if taint.key == marks.DRAINING_TAINT), "")
