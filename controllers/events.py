"""Kubernetes Events: for a node that is released or blocked, a pod that no pool can take, and each notice."""

import logging
from collections.abc import Hashable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

from controllers.kube import MANAGER, Kube, KubeError
from controllers.patcher import Tally
from fleet.core import marks
from fleet.model.pods import Pod
from fleet.model.reasons import BLOCKED, Notice
from fleet.model.snapshot import Snapshot
from fleet.plan import Plan
from fleet.scale_up.waiting import Wait

log = logging.getLogger(__name__)

PER_ROUND = 5
QUIET = 600.0
"""News is told again only after it has been untrue for this long."""
REPEAT = 1800.0
"""The API server keeps an Event for an hour, and a pod may be pending for longer."""
LONGEST_MESSAGE = 1024


class News(NamedTuple):
    subject: str
    code: str
    reason: str
    message: str
    warning: bool = False
    on_node: bool = True
    pod: Pod | None = None
    edition: Hashable = None
    """When it changes, the news is told again."""


def news(snapshot: Snapshot, plan: Plan, notices: Iterable[Notice]) -> Iterator[News]:
    for each in (*plan.head_starts, *notices):
        code, subject, message = each
        if code == Wait.NO_POOL:  # The pods have Events of their own.
            continue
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


def pod_news(stranded: Iterable[tuple[Pod, str]], now: float) -> Iterator[News]:
    """It is news again when the reason changes, and after each `REPEAT` of the pod's wait."""
    for pod, why in stranded:
        message, edition = f"No pool can take this pod. {why}", (pod.uid, why, (now - pod.created) // REPEAT)
        yield News(pod.key, Wait.NO_POOL, "NoPool", message, True, False, pod, edition)


class Recorder:
    def __init__(self, kube: Kube, tally: Tally) -> None:
        self._kube, self._tally = kube, tally
        self._told: dict[Hashable, float] = {}
        """When each piece of news that has been told was last true."""

    def tell(self, current: Iterable[News], now: float) -> None:
        self._told = {key: at for key, at in self._told.items() if now < at + QUIET}
        untold = {}
        for each in current:
            if (key := (each.subject, each.code, each.edition)) in self._told:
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
        if pod := each.pod:
            namespace = pod.template.namespace
            about = {"kind": "Pod", "name": pod.name, "namespace": namespace, "uid": pod.uid}
        elif each.on_node:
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
