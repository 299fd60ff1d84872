"""Looks for the cluster-autoscaler in the cluster: its pods, and its lease. It may be out of sight."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from fleet.model import ca_flags
from fleet.model.autoscaler import NAME, Command

if TYPE_CHECKING:
    from controllers.kube import Kube


class Autoscaler(NamedTuple):
    namespace: str
    pod: str
    command: Command

    @property
    def flags(self) -> dict[str, str]:
        return ca_flags.read_flags(self.command.words or ())

    @property
    def external(self) -> bool:
        return self.flags.get("cloud-provider") == "externalgrpc"


class _Metadata(msgspec.Struct):
    name: str = ""
    namespace: str = ""


class _LeaseSpec(msgspec.Struct, rename="camel"):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class _Lease(msgspec.Struct):
    metadata: _Metadata
    spec: _LeaseSpec


def pods(kube: "Kube", namespace: str = "") -> Iterator[Autoscaler]:
    """Those that have not finished. Raises KubeError."""
    from controllers import objects, wire

    path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
    for pod in kube.list(path, wire.Launch, fieldSelector="status.phase!=Succeeded,status.phase!=Failed"):
        for command in objects.autoscalers_in(pod):
            yield Autoscaler(pod.metadata.namespace, pod.metadata.name, command)


def leader(kube: "Kube", now: float) -> str:
    """Who holds a live autoscaler lease, or nothing. Raises KubeError."""
    for lease in kube.list(
        "/apis/coordination.k8s.io/v1/leases", _Lease, fieldSelector=f"metadata.name={NAME}"
    ):
        spec = lease.spec
        if spec.renew_time and now < spec.renew_time.timestamp() + spec.lease_duration_seconds:
            return spec.holder_identity
    return ""
