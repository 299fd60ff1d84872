"""Keeps placeholder pods equal to a plan's reserves, as one Deployment for each template.

A Deployment refills room the moment a real pod takes it, even while Spillway is down. It is named after its
pod template, so a restart finds it again and any change makes another Deployment.
"""

import hashlib
import logging
import math
from collections.abc import Sequence
from typing import Any

import msgspec

from controllers.kube import Kube, KubeError
from controllers.placeholder_spec import pod_template
from fleet.capacity.headroom import NAMESPACE, Reserve
from fleet.config import Config
from fleet.core import marks
from fleet.model.reasons import Notice

log = logging.getLogger(__name__)

RECHECK = 30.0
"""Seconds between looks for Deployments that someone else has changed."""
RETRY = 5.0

DEPLOYMENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"
_SHAPE = marks.PREFIX + "shape"
_MADE_BY_US = {marks.PREFIX + "created": "true"}
_FOUNDATIONS: dict[str, dict[str, Any]] = {
    "/api/v1/namespaces": {
        "metadata": {
            "name": NAMESPACE,
            "labels": _MADE_BY_US | {"pod-security.kubernetes.io/enforce": "restricted"},
        },
    },
    "/apis/scheduling.k8s.io/v1/priorityclasses": {
        "metadata": {"name": NAMESPACE, "labels": _MADE_BY_US},
        "value": marks.PLACEHOLDER_PRIORITY,
        "preemptionPolicy": "Never",
        "description": "Spillway's placeholder pods, which give way to real ones.",
    },
}
# What people put in a namespace. While it holds any of these that are not ours, it is not ours to delete.
_CONTENTS = (
    DEPLOYMENTS,
    *(f"/api/v1/namespaces/{NAMESPACE}/{kind}" for kind in ("pods", "services", "persistentvolumeclaims")),
)


class _Meta(msgspec.Struct):
    name: str
    labels: dict[str, str] = {}


class _Spec(msgspec.Struct):
    replicas: int = 0


class _Condition(msgspec.Struct):
    type: str = ""
    status: str = ""
    message: str = ""


class _Status(msgspec.Struct):
    conditions: list[_Condition] = []


class _Object(msgspec.Struct):
    metadata: _Meta
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class Placeholders:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._wanted: object = None
        self._due = -math.inf
        self.writes = 0
        self.notices: tuple[Notice, ...] = ()

    def sync(self, config: Config, reserves: Sequence[Reserve], now: float) -> None:
        """Blocks while it writes, and returns at once when nothing is due. Faults become `notices`."""
        wanted = (config.headroom, [(each.name, each.template, each.count) for each in reserves])
        if wanted == self._wanted and now < self._due:
            return
        self._wanted = wanted
        images = {entry.name: entry.image for entry in config.headroom}
        bodies = [_deployment(each, images[each.name]) for each in reserves if each.name in images]
        try:
            faults = self._reconcile({body["metadata"]["name"]: body for body in bodies})
        except KubeError as error:
            # Without headroom in the configuration, the service account needs no rights to Deployments.
            faults = {} if error.status == 403 and not images else {NAMESPACE: str(error)}
        notices = tuple(
            Notice("HeadroomNotKept", name, f"Placeholder pods cannot be kept in order: {fault}")
            for name, fault in faults.items()
        )
        for notice in set(notices) - set(self.notices):
            log.warning("placeholders cannot be kept in order", extra={"cause": notice.message})
        self.notices = notices
        self._due = now + (RETRY if faults else RECHECK if images else math.inf)

    def _reconcile(self, bodies: dict[str, dict[str, Any]]) -> dict[str, str]:
        present = {each.metadata.name: each for each in _ours(self._kube)}
        faults = {
            name: condition.message
            for name, each in present.items()
            for condition in each.status.conditions
            if name in bodies and (condition.type, condition.status) == ("ReplicaFailure", "True")
        }
        if faults or any(body["spec"]["replicas"] for name, body in bodies.items() if name not in present):
            self._lay_foundations()
        # Those that go are first, so that those that come can have their room.
        for name in (*(present.keys() - bodies.keys()), *bodies):
            try:
                self.writes += self._converge(name, present.get(name), bodies.get(name))
            except KubeError as error:
                faults[name] = str(error)
        return faults

    def _converge(self, name: str, present: _Object | None, body: dict[str, Any] | None) -> bool:
        if body is None:
            _delete(self._kube, f"{DEPLOYMENTS}/{name}")
        elif body["spec"]["replicas"] == (present.spec.replicas if present else 0):
            return False
        elif present:
            self._kube.patch(f"{DEPLOYMENTS}/{name}", {"spec": {"replicas": body["spec"]["replicas"]}})
        else:
            self._kube.create(DEPLOYMENTS, body)
        return True

    def _lay_foundations(self) -> None:
        """Create the namespace and the priority class, unless an installer has."""
        for path, body in _FOUNDATIONS.items():
            if _find(self._kube, f"{path}/{NAMESPACE}") is None:
                self._kube.create(path, body)
                self.writes += 1


def remove(kube: Kube) -> list[str]:
    """Take back all that headroom put in the cluster, and return the API paths of what went."""
    paths = [f"{DEPLOYMENTS}/{each.metadata.name}" for each in _ours(kube)]
    made = [
        f"{path}/{NAMESPACE}"
        for path in _FOUNDATIONS
        if (found := _find(kube, f"{path}/{NAMESPACE}"))
        and _MADE_BY_US.items() <= found.metadata.labels.items()
    ]
    for path in paths:
        _delete(kube, path)
    if made and not _shelters_others(kube):
        for path in made:
            _delete(kube, path)
        paths += made
    return paths


def _deployment(reserve: Reserve, image: str) -> dict[str, Any]:
    template = pod_template(reserve.template, image)
    digest = hashlib.sha256(msgspec.json.encode(template, order="sorted")).hexdigest()[:8]
    labels = template["metadata"]["labels"] = {**reserve.template.labels, _SHAPE: digest}
    return {
        "metadata": {"name": f"{reserve.name}-{digest}", "labels": labels},
        "spec": {"replicas": reserve.count, "selector": {"matchLabels": labels}, "template": template},
    }


def _ours(kube: Kube) -> list[_Object]:
    return list(kube.list(DEPLOYMENTS, _Object, labelSelector=f"{marks.PLACEHOLDER},{_SHAPE}"))


def _shelters_others(kube: Kube) -> bool:
    return any(any(kube.list(path, _Object, labelSelector=f"!{_SHAPE}")) for path in _CONTENTS)


def _find(kube: Kube, path: str) -> _Object | None:
    try:
        return msgspec.json.decode(kube.get(path), type=_Object)
    except KubeError as error:
        if error.status != 404:
            raise
        return None


def _delete(kube: Kube, path: str) -> None:
    try:
        kube.delete(path)
    except KubeError as error:
        if error.status != 404:
            raise
