"""Nodes that are Ready before they are what their template promised."""

from fleet import autoscaler, marks
from fleet.autoscaler import Settings
from fleet.cluster import Host
from fleet.groups import Machine

ALLOWANCE = 960.0
"""Seconds from registering in which a node has to come up. A GPU driver alone may take 15 minutes."""
_DRA_LABEL = "cloud.google.com/gke-gpu-dra-driver"


def awaited(host: Host, machine: Machine, settings: Settings, now: float) -> str:
    """What a new node still lacks, if anything. Once the allowance is over, only an unused one lacks it."""
    node = host.node
    if now >= node.created + ALLOWANCE and (marks.STARTING not in node.taints or host.evictees):
        return ""
    offered = [name for name, _ in node.extended]
    if machine.allocatable.gpu and not (node.allocatable.gpu or host.used.gpu or _shares_gpus(host, offered)):
        return "its GPU driver"
    if lacking := [name for name, _ in machine.extended if name not in offered]:
        return f"the device plugin of {lacking[0]}"
    for taint in () if host.evictees else node.taints:
        status = autoscaler.is_status(taint) and taint not in machine.taints
        if settings.is_temporary(taint) and not (
            status or autoscaler.is_condition(taint) or marks.is_ours(taint)
        ):
            return f"taint {taint.key} to be lifted"
    return ""


def _shares_gpus(host: Host, offered: list[str]) -> bool:
    """Whether it offers its GPUs under other names, or through dynamic resource allocation."""
    if any(name.startswith("nvidia.com/") for name in offered) or _DRA_LABEL in host.node.labels:
        return True
    return any(shape.device_claims for shape in host.shapes)
