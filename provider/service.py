"""The externalgrpc service, for cluster-autoscaler 1.30 to 1.36.

The autoscaler asks about every node several times a loop, so the replies to reads are encoded once per view.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from fleet.catalog import machines, prices
from fleet.core.constraints import GPU_LABEL, TYPE_LABEL, ZONE_LABEL
from fleet.core.resources import amounts, pod_demand
from fleet.scale_up import bounds
from protos import kube_pb2, objects
from protos import provider_pb2 as pb
from provider import templates
from provider.compute import Vm
from provider.core import Provider, Target
from provider.refusals import Refused, UnknownGroup
from provider.registrations import Sighting
from provider.view import Census, Report, View, selector_id

SERVICE = pb.DESCRIPTOR.services_by_name["CloudProvider"]
CATCH_UP_WAIT = 3.0
"""Well inside the autoscaler's deadline of five seconds."""
DELETE_WAIT = 4.0
SYNTHETIC = "k8s.io/cluster-autoscaler/fake-node-reason"
_IMAGINED = "template-node-for-"
_OUT_OF_RESOURCES, _OTHER = 1, 99
_EMPTY = b""
_OUT_OF_REACH = 1_000_000

Observer = Callable[[str, float, str], None]
"""Told of each RPC: its name, its seconds, and the name of its status code."""


class _NoTemplate(Exception):
    """Answered as unimplemented. Other errors abort some releases' loop, and an empty reply crashes all."""


class _NotCaughtUp(Exception):
    pass


_CODES = (
    (UnknownGroup, grpc.StatusCode.NOT_FOUND),
    (Refused, grpc.StatusCode.FAILED_PRECONDITION),
    (_NoTemplate, grpc.StatusCode.UNIMPLEMENTED),
    (_NotCaughtUp, grpc.StatusCode.UNAVAILABLE),
    (ValueError, grpc.StatusCode.INVALID_ARGUMENT),
    (DecodeError, grpc.StatusCode.INVALID_ARGUMENT),
)


class Service:
    """Each RPC is the method of the same name. It takes the decoded request and returns the encoded reply."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._view = View()
        self._replies: dict[object, bytes] = {}
        self._selected: dict[str, str] = {}
        self._unregistered: set[str] = set()
        self._asked = False
        self._peer = ""

    def handler(self, observe: Observer | None = None) -> "grpc.GenericRpcHandler":
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            method.name: grpc.unary_unary_rpc_method_handler(
                _guarded(method.name, getattr(self, method.name), observe, self._greet),
                request_deserializer=getattr(pb, method.input_type.name).FromString,
            )
            for method in SERVICE.methods
        }
        return grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)

    async def Refresh(self, _: pb.RefreshRequest) -> bytes:
        self._unregistered = {key for key in self._unregistered if key in self._provider.view.homes}
        # A loop that was aborted early asked about no nodes, which does not mean that there are none.
        census = Census(self._selected, frozenset(self._unregistered)) if self._asked else None
        self._selected, self._asked = {}, False
        self._provider.refresh(census)
        await self._catch_up()
        return _EMPTY

    async def Cleanup(self, _: pb.CleanupRequest) -> bytes:
        return _EMPTY

    async def NodeGroups(self, _: pb.NodeGroupsRequest) -> bytes:
        view = self._current()
        if "groups" not in self._replies:
            groups = [_node_group(group_id, report) for group_id, report in view.reports.items()]
            self._replies["groups"] = pb.NodeGroupsResponse(nodeGroups=groups).SerializeToString()
        return self._replies["groups"]

    async def NodeGroupForNode(self, request: pb.NodeGroupForNodeRequest) -> bytes:
        provider, view, node = self._provider, self._current(), request.node
        self._asked = True
        provider.hear()
        key, annotations = node.providerID, node.annotations
        if SYNTHETIC not in annotations:
            if not node.name.startswith(_IMAGINED):
                provider.note_node(key, Sighting(True, node.labels.get(TYPE_LABEL, "")))
        elif annotations[SYNTHETIC] == "unregistered":
            provider.note_node(key, Sighting(False))
        group_id = view.homes.get(key, "")
        if not group_id:
            pool = provider.config.pool_selecting(node.labels)
            if pool is None or (group_id := selector_id(pool)) not in view.reports:
                return _EMPTY
            if not node.name.startswith(_IMAGINED):
                self._selected[key or node.name] = pool.name
        elif SYNTHETIC in annotations:
            self._unregistered.add(key)
            return self._membership(view, group_id, keep=False)
        elif self._unregistered:
            self._unregistered.discard(key)
        keep = provider.watching and bounds.must_keep(
            provider.config,
            provider.policy,
            key,
            annotations,
            provider.residents(node.name),
            provider.clock(),
        )
        return self._membership(view, group_id, keep)

    async def NodeGroupTargetSize(self, request: pb.NodeGroupTargetSizeRequest) -> bytes:
        self._provider.hear()
        # A group may leave the config in mid-loop, and an error here would abort that loop.
        report = self._provider.view.reports.get(request.id)
        return pb.NodeGroupTargetSizeResponse(targetSize=report.size if report else 0).SerializeToString()

    async def NodeGroupNodes(self, request: pb.NodeGroupNodesRequest) -> bytes:
        report, key = self._current().reports.get(request.id), ("nodes", request.id)
        if report and key not in self._replies:
            reply = pb.NodeGroupNodesResponse()
            for provider_id, vm in report.vms.items():
                _describe(reply.instances.add(id=provider_id).status, vm)
            self._replies[key] = reply.SerializeToString()
        return self._replies.get(key, _EMPTY)

    async def NodeGroupTemplateNodeInfo(self, request: pb.NodeGroupTemplateNodeInfoRequest) -> bytes:
        report, key = self._current().reports.get(request.id), ("template", request.id)
        if report is None or report.template is None:
            raise _NoTemplate(
                f"{request.id[:200]} has no template" + (f": {report.reason}" if report else "")
            )
        if key not in self._replies:
            node = templates.node_bytes(request.id, report.template)
            reply = pb.NodeGroupTemplateNodeInfoResponse(nodeInfo=node, nodeBytes=node)
            self._replies[key] = reply.SerializeToString()
        return self._replies[key]

    async def NodeGroupGetOptions(self, _: pb.NodeGroupAutoscalingOptionsRequest) -> bytes:
        """Options would replace the autoscaler's defaults whole, zeroing those that the wire cannot carry."""
        return _EMPTY

    async def NodeGroupIncreaseSize(self, request: pb.NodeGroupIncreaseSizeRequest) -> bytes:
        await self._attend()
        self._provider.increase(request.id, request.delta)
        return _EMPTY

    async def NodeGroupDecreaseTargetSize(self, request: pb.NodeGroupDecreaseTargetSizeRequest) -> bytes:
        await self._attend()
        self._provider.decrease(request.id, request.delta)
        return _EMPTY

    async def NodeGroupDeleteNodes(self, request: pb.NodeGroupDeleteNodesRequest) -> bytes:
        """The autoscaler asks only once for a drained node, so we agree only when a crash cannot lose it."""
        provider, deadline = self._provider, time.monotonic() + DELETE_WAIT
        await self._attend()
        targets = [Target(node.providerID, SYNTHETIC in node.annotations) for node in request.nodes]
        provider.delete(request.id, targets)
        drained = {node.providerID: node.name for node in request.nodes if SYNTHETIC not in node.annotations}
        recorded = asyncio.get_running_loop().run_in_executor(
            None, provider.record_deletion, drained.values()
        )

        def is_safe() -> bool:
            return (recorded.done() and recorded.result()) or not provider.is_unsent(drained)

        why = "whose deletion Compute Engine has not taken, and which cannot be recorded in the cluster"
        if not await comes_true(is_safe, deadline - time.monotonic()) and provider.cancel(drained, why):
            raise Refused(f"{request.id} keeps a node {why}")
        return _EMPTY

    async def GPULabel(self, _: pb.GPULabelRequest) -> bytes:
        return pb.GPULabelResponse(label=GPU_LABEL).SerializeToString()

    async def GetAvailableGPUTypes(self, _: pb.GetAvailableGPUTypesRequest) -> bytes:
        view = self._current()
        if "gpus" not in self._replies:
            in_use = {group.machine.gpu_type for group in view.groups if group.machine}
            reply = pb.GetAvailableGPUTypesResponse()
            for name in {*self._provider.prices.gpu_types, *in_use} - {""}:
                reply.gpuTypes.get_or_create(name)
            self._replies["gpus"] = reply.SerializeToString()
        return self._replies["gpus"]

    async def PricingNodePrice(self, request: pb.PricingNodePriceRequest) -> bytes:
        return pb.PricingNodePriceResponse(
            price=self._price(request.node) * _hours(request)
        ).SerializeToString()

    async def PricingPodPrice(self, request: pb.PricingPodPriceRequest) -> bytes:
        pod = kube_pb2.Pod.FromString(request.pod_bytes or request.pod)
        requests, _ = pod_demand(*objects.pod_requests(pod.spec, amounts))
        price = prices.pod_price(requests) * _hours(request)
        return pb.PricingPodPriceResponse(price=price).SerializeToString()

    def _greet(self, rpc: str, peer: str) -> None:
        """An autoscaler asks for the GPU label once, so that question on a new connection is a restart."""
        if rpc == "Refresh":
            self._peer = peer
        elif self._peer not in ("", peer):
            self._provider.forget_autoscaler()

    def _current(self) -> View:
        view = self._provider.view
        if view is not self._view:
            self._view, self._replies = view, {}
        return view

    def _membership(self, view: View, group_id: str, keep: bool) -> bytes:
        """The autoscaler takes its scale-down minimum from this reply, so a high one keeps this node alone.

        It is far above the target, which may rise before the autoscaler compares the two.
        """
        reply = self._replies.get((group_id, keep))
        if reply is None:
            report = view.reports[group_id]
            if keep:
                report = report._replace(min=report.size + _OUT_OF_REACH)
            reply = pb.NodeGroupForNodeResponse(nodeGroup=_node_group(group_id, report)).SerializeToString()
            self._replies[group_id, keep] = reply
        return reply

    def _price(self, node: pb.ExternalGrpcNode) -> float:
        view = self._provider.view
        priced = {group.id: group.machine.price for group in view.groups if group.machine}
        home = next((group for group in view.groups if node.providerID in group.members), None)
        # A copy of a real node keeps its provider id, but stands for the group's next VM.
        if home and not node.name.startswith(_IMAGINED) and (machine := home.machine_of(node.providerID)):
            return machine.price
        group_id = home.id if home else node.annotations.get(templates.GROUP_ANNOTATION, "")
        # The autoscaler may copy a node that is long gone, but names the copy after its group.
        group_id = group_id or max((each for each in priced if each in node.name), key=len, default="")
        if group_id in priced:
            return priced[group_id]
        if TYPE_LABEL not in node.labels:
            raise ValueError(f"node {node.name[:200]!r} is in no pool and has no {TYPE_LABEL} label")
        zone = node.labels.get(ZONE_LABEL) or next((group.zone for group in view.groups if group.zone), "")
        own, table = self._provider.config.prices, self._provider.prices
        return machines.named_machine(node.labels[TYPE_LABEL], zone=zone, prices=own, table=table).price

    async def _attend(self) -> None:
        self._provider.attend()
        await self._catch_up()

    async def _catch_up(self) -> None:
        if not await comes_true(lambda: self._provider.caught_up, CATCH_UP_WAIT):
            raise _NotCaughtUp("still reading Compute Engine, after a start or a takeover")


async def comes_true(condition: Callable[[], bool], seconds: float) -> bool:
    """Wait for what another thread brings about."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return condition()


def _guarded(
    name: str,
    rpc: Callable[[Any], Awaitable[bytes]],
    observe: Observer | None,
    greet: Callable[[str, str], None],
) -> Any:
    greets = name in ("Refresh", "GPULabel")

    async def handle(request: Any, context: "grpc.aio.ServicerContext[Any, Any]") -> bytes:
        started, outcome = time.perf_counter(), "UNKNOWN"
        if greets:
            greet(name, context.peer())
        try:
            reply = await rpc(request)
            outcome = "OK"
            return reply
        except (Refused, _NoTemplate, _NotCaughtUp, ValueError, DecodeError) as error:
            code = next(code for kind, code in _CODES if isinstance(error, kind))
            outcome = code.name
            await context.abort(code, str(error)[:1000])
        finally:
            if observe:
                observe(name, time.perf_counter() - started, outcome)

    return handle


def _node_group(group_id: str, report: Report) -> pb.NodeGroup:
    debug = f"{group_id} ({report.min}:{report.max}): {report.reason}"
    return pb.NodeGroup(id=group_id, minSize=report.min, maxSize=report.max, debug=debug)


def _describe(status: pb.InstanceStatus, vm: Vm) -> None:
    if vm.leaving:
        status.instanceState = status.instanceDeleting
    else:
        status.instanceState = status.instanceCreating if vm.creating else status.instanceRunning
    if failure := vm.failure:
        shortage = (
            "RESOURCE_POOL_EXHAUSTED" if failure.stockout else "QUOTA_EXCEEDED" if failure.quota else ""
        )
        status.errorInfo.errorCode = shortage or failure.code
        status.errorInfo.errorMessage = failure.message
        status.errorInfo.instanceErrorClass = _OUT_OF_RESOURCES if shortage else _OTHER


def _hours(request: pb.PricingNodePriceRequest | pb.PricingPodPriceRequest) -> float:
    new = request.HasField("endTimestamp")
    start, end = (
        (request.startTimestamp, request.endTimestamp) if new else (request.startTime, request.endTime)
    )
    return max(0.0, end.seconds - start.seconds + (end.nanos - start.nanos) / 1e9) / 3600
