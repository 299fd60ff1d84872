"""A real control plane and autoscaler on loopback, with stand-ins for Compute Engine and the kubelet."""

from tests.harness.machines import TINY, L, M, NodeKind, S
from tests.harness.processes import Process, free_port, stays, until
from tests.harness.tools import tool
from tests.harness.world import World, pod_template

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
