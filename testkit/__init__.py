"""A real control plane and autoscaler on loopback, with stand-ins for Compute Engine and the kubelet."""

from testkit.machines import TINY, L, M, NodeKind, S
from testkit.processes import Process, free_port, stays, until
from testkit.tools import tool
from testkit.world import World, pod_template

__all__ = [
    "TINY",
    "L",
    "M",
    "NodeKind",
    "Process",
    "S",
    "World",
    "free_port",
    "pod_template",
    "stays",
    "tool",
    "until",
]
