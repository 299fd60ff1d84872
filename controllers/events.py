"""Kubernetes Events: one when a node is released or found blocked, and one for each order and notice."""

import logging
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

from controllers.kube import MANAGER, Kube, KubeError
from controllers.patcher import Tally
from fleet.core import marks
from fleet.model.reasons import BLOCKED, Notice
from fleet.model.snapshot import Snapshot
from fleet.plan import Plan

log = logging.getLogger(__name__)

PER_ROUND = 5
QUIET = 600.0
"""News is told again only after it has been untrue for this long."""
LONGEST_MESSAGE = 1024


class News(NamedTuple):
    subject: str
    code: str
    reason: str
    message: str
    warning: bool = False
    on_node: bool = True


def news(snapshot: Snapshot, plan: Plan, notices: Iterable[Notice]) -> Iterator[News]:
    for each in (*plan.head_starts, *notices):
        code, subject, message = each
        reason = "".join(word[:1].upper() + word[1:] for word in code.replace("_", "-").split("-"))
        yield News(
            subject, code, reason, message, each not in plan.head_starts, on_node=subject in snapshot.nodes
        )
    for info in snapshot.elastic:
        decision = plan.nodes[info.name]
        if decision.marks.state == marks.RELEASED == info.node.annotations.get(marks.STATE):
            yield News(info.name, marks.RELEASED, "Released", f"Released for removal: {decision.reason}")
        elif decision.code in BLOCKED:
            yield News(info.name, decision.code, "ScaleDownBlocked", f"Kept: {decision.reason}")


class Recorder:
    def __init__(self, kube: Kube, tally: Tally) -> None:
        self._kube, self._tally = kube, tally
        self._told: dict[tuple[str, str], float] = {}
        """When each piece of news that has been told was last true."""

    def tell(self, current: Iterable[News], now: float) -> None:
        self._told = {key: at for key, at in self._told.items() if now < at + QUIET}
        untold = {}
        for each in current:
            if (key := (each.subject, each.code)) in self._told:
                self._told[key] = now
            else:
                untold[key] = each
        for key, each in islice(untold.items(), PER_ROUND):
            try:
                self._post(each, now)
                self._tally["event", "ok"] += 1
            except KubeError as error:
                self._tally["event", "error"] += 1
                if error.status in (0, 429):
                    return
                log.warning("cannot record an Event", extra={"error": str(error)})
            self._told[key] = now
            level = logging.WARNING if each.warning else logging.INFO
            log.log(level, each.message, extra={"subject": each.subject, "code": each.code})

    def _post(self, each: News, now: float) -> None:
        if each.on_node:
            # As the kubelet does: the name for a uid, and the default namespace.
            namespace, about = "default", {"kind": "Node", "name": each.subject, "uid": each.subject}
        else:
            namespace = self._kube.namespace
            about = {"kind": "Namespace", "name": namespace, "namespace": namespace}
        stamp = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"generateName": f"{MANAGER}-"},
            "involvedObject": about | {"apiVersion": "v1"},
            "type": "Warning" if each.warning else "Normal",
            "reason": each.reason,
            "message": each.message[:LONGEST_MESSAGE],
            "source": {"component": MANAGER},
            "count": 1,
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
        }
        self._kube.create(f"/api/v1/namespaces/{namespace}/events", event)
