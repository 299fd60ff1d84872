"""A stand-in for the cluster-autoscaler and the scheduler, for pods of one size.

It knows only what the two gRPC services tell it, and calls them in the real autoscaler's order. It has no
timers and no backoff: whatever keeps it from a failed group is Spillway's doing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import grpc

from fleet.core.resources import amounts
from protos import expander_pb2, kube_pb2, objects
from protos import provider_pb2 as wire
from protos.expander_pb2_grpc import ExpanderStub
from protos.provider_pb2_grpc import CloudProviderStub

DEADLINE = 5.0
Happening = Literal["bought", "failed", "returned"]


@dataclass
class NodeGroup:
    id: str
    min: int
    max: int
    target: int
    template: bytes
    pods_per_node: int
    running: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """The error code of each VM that could not be made."""
    pods: int = 0


class Autoscaler:
    """`tell` gets what happened, to which group, how many nodes, and any error code."""

    def __init__(
        self,
        provider: CloudProviderStub,
        expander: ExpanderStub,
        pod: dict[str, int],
        tell: Callable[[Happening, str, int, str], None],
    ) -> None:
        self._provider, self._expander, self._pod, self._tell = provider, expander, pod, tell
        self.replicas = 0
        self.groups: list[NodeGroup] = []

    @property
    def pending(self) -> int:
        return self.replicas - sum(group.pods for group in self.groups)

    def loop(self) -> bool:
        """Returns whether everything has settled."""
        try:
            self._provider.Refresh(wire.RefreshRequest(), timeout=DEADLINE)
        except grpc.RpcError:
            return False  # The provider is still catching up; the real autoscaler skips the loop too.
        listed = self._provider.NodeGroups(wire.NodeGroupsRequest(), timeout=DEADLINE).nodeGroups
        self.groups = [self._read(group) for group in listed]
        self._schedule()
        if self._clear_failures() or any(g.target != len(g.running) for g in self.groups):
            return False
        return not (self._scale_up() if self.pending else self._scale_down())

    def increase(self, group: str, count: int) -> None:
        request = wire.NodeGroupIncreaseSizeRequest(id=group, delta=count)
        self._provider.NodeGroupIncreaseSize(request, timeout=DEADLINE)

    def _read(self, listed: wire.NodeGroup) -> NodeGroup:
        provider, id = self._provider, listed.id
        target = provider.NodeGroupTargetSize(wire.NodeGroupTargetSizeRequest(id=id), timeout=DEADLINE)
        template = provider.NodeGroupTemplateNodeInfo(
            wire.NodeGroupTemplateNodeInfoRequest(id=id), timeout=DEADLINE
        )
        room = amounts(objects.texts(kube_pb2.Node.FromString(template.nodeBytes).status.allocatable))
        fits = min(room[resource] // asked for resource, asked in self._pod.items())
        group = NodeGroup(id, listed.minSize, listed.maxSize, target.targetSize, template.nodeBytes, fits)
        for vm in provider.NodeGroupNodes(wire.NodeGroupNodesRequest(id=id), timeout=DEADLINE).instances:
            if vm.status.errorInfo.errorCode:
                group.failed[vm.id] = vm.status.errorInfo.errorCode
            elif vm.status.instanceState == wire.InstanceStatus.instanceRunning:
                group.running.append(vm.id)
        return group

    def _schedule(self) -> None:
        for group in self.groups:
            group.pods = min(self.pending, len(group.running) * group.pods_per_node)

    def _clear_failures(self) -> bool:
        failing = [group for group in self.groups if group.failed]
        for group in failing:
            self._delete(group, list(group.failed))
            self._tell("failed", group.id, len(group.failed), next(iter(group.failed.values())))
        return bool(failing)

    def _scale_up(self) -> bool:
        request = expander_pb2.BestOptionsRequest()
        for group in self.groups:
            request.nodeBytesMap[group.id] = group.template
            if pods := min(self.pending, max(0, group.max - group.target) * group.pods_per_node):
                packed = [objects.pod_bytes(f"pod-{number}", self._pod) for number in range(pods)]
                request.options.add(nodeGroupId=group.id, nodeCount=_nodes_for(pods, group), podBytes=packed)
        chosen = self._expander.BestOptions(request, timeout=DEADLINE).options if request.options else []
        for option in request.options:
            if chosen and option.nodeGroupId == chosen[0].nodeGroupId:
                self.increase(option.nodeGroupId, option.nodeCount)
                self._tell("bought", option.nodeGroupId, option.nodeCount, "")
        return bool(chosen)

    def _scale_down(self) -> bool:
        for group in self.groups:
            if empty := group.running[max(group.min, _nodes_for(group.pods, group)) :]:
                self._delete(group, empty)
                self._tell("returned", group.id, len(empty), "")
                return True
        return False

    def _delete(self, group: NodeGroup, ids: list[str]) -> None:
        nodes = [wire.ExternalGrpcNode(providerID=id, name=id) for id in ids]
        self._provider.NodeGroupDeleteNodes(
            wire.NodeGroupDeleteNodesRequest(id=group.id, nodes=nodes), timeout=DEADLINE
        )


def _nodes_for(pods: int, group: NodeGroup) -> int:
    return -(-pods // max(group.pods_per_node, 1))
