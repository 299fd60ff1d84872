"""Nodes that are Ready before they are what their template promised."""

from fleet import tuning
from fleet.core import marks
from fleet.model import autoscaler
from fleet.model.autoscaler import Settings
from fleet.model.groups import Machine
from fleet.model.nodes import NodeInfo

_DRA_LABEL = "cloud.google.com/gke-gpu-dra-driver"


def awaited(info: NodeInfo, machine: Machine, settings: Settings, now: float) -> str:
    """What a new node still lacks, if anything. Once the allowance is over, only an unused one lacks it."""
    node = info.node
    age = now - node.created
    if age >= (
        tuning.GIVEN_UP if not info.evictees and marks.STARTING in node.taints else tuning.STARTUP_ALLOWANCE
    ):
        return ""
    offered = [name for name, _ in node.extended]
    if machine.allocatable.gpu and not (node.allocatable.gpu or info.used.gpu or _shares_gpus(info, offered)):
        return "its GPU driver"
    if lacking := [name for name, _ in machine.extended if name not in offered]:
        return f"the device plugin of {lacking[0]}"
    for taint in () if info.evictees else node.taints:
        status = settings.is_status(taint) and (taint not in machine.taints or age >= tuning.STATUS_ALLOWANCE)
        if settings.is_temporary(taint) and not (
            status or autoscaler.is_condition(taint) or marks.is_ours(taint)
        ):
            return f"taint {taint.key} to be lifted"
    return ""


def _shares_gpus(info: NodeInfo, offered: list[str]) -> bool:
    """Whether it offers its GPUs under other names, or through dynamic resource allocation."""
    if any(name.startswith("nvidia.com/") for name in offered) or _DRA_LABEL in info.node.labels:
        return True
    return any(pod.template.device_claims for pod in info.pods)
