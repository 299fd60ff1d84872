"""Nodes that are Ready before they are what their template promised."""

from fleet import autoscaler, marks
from fleet.autoscaler import Settings
from fleet.cluster import Host
from fleet.groups import Machine

ALLOWANCE = 960.0
"""Seconds from registering in which a node has to come up. A GPU driver alone may take 15 minutes."""
STATUS_ALLOWANCE = 600.0
"""A status taint that a node is born with may be meant to stay, so it gets only stock's unneeded time."""
GIVEN_UP = 3600.0
"""The autoscaler has removed a node that never came up by then, unless a minimum keeps it."""
_DRA_LABEL = "cloud.google.com/gke-gpu-dra-driver"


def awaited(host: Host, machine: Machine, settings: Settings, now: float) -> str:
    """What a new node still lacks, if anything. Once the allowance is over, only an unused one lacks it."""
    node = host.node
    age = now - node.created
    if age >= (GIVEN_UP if marks.STARTING in node.taints and not host.evictees else ALLOWANCE):
        return ""
    offered = [name for name, _ in node.extended]
    if machine.allocatable.gpu and not (node.allocatable.gpu or host.used.gpu or _shares_gpus(host, offered)):
        return "its GPU driver"
    if lacking := [name for name, _ in machine.extended if name not in offered]:
        return f"the device plugin of {lacking[0]}"
    for taint in () if host.evictees else node.taints:
        status = settings.is_status(taint) and (taint not in machine.taints or age >= STATUS_ALLOWANCE)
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
