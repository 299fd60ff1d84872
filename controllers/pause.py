"""The pause: one annotation on a namespace that every cluster has, and that every replica watches."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from controllers import wire
from controllers.kube import Kube
from controllers.objects import Json
from fleet.core import marks

NAMESPACE = "kube-system"
_PATH = "/api/v1/namespaces"


class Namespace(NamedTuple):
    labels: Mapping[str, str] = {}
    paused_until: float = 0.0


def read_namespace(data: Json) -> Namespace:
    meta = msgspec.json.decode(data, type=wire.Marked).metadata
    return Namespace(meta.labels, _end(meta.annotations.get(marks.PAUSED_UNTIL)))


def read(kube: Kube) -> float:
    """When the pause ends, or 0 if none is written. Raises KubeError."""
    found = kube.list(_PATH, msgspec.Raw, fieldSelector=f"metadata.name={NAMESPACE}")
    return next((read_namespace(each).paused_until for each in found), 0.0)


def write(kube: Kube, until: float | None) -> None:
    """None takes the annotation off. Raises KubeError."""
    text = until and f"{datetime.fromtimestamp(until, UTC):%Y-%m-%dT%H:%M:%SZ}"
    kube.patch(f"{_PATH}/{NAMESPACE}", {"metadata": {"annotations": {marks.PAUSED_UNTIL: text}}})


def _end(text: str | None) -> float:
    """Whoever wrote something else there meant to pause, so that lasts until it is put right."""
    if text is None:
        return 0.0
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.astimezone(UTC).timestamp() if moment.tzinfo else math.inf
    except (ValueError, OverflowError):
        return math.inf
