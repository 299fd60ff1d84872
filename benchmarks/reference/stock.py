"""The stock side: the autoscaler at its default flags, over a plain provider that has no policy at all.

Like the autoscaler's own Compute Engine provider, it passes each write straight to the API and returns its
error. It is better off than that one in two ways: its templates are exact, and it can read through an outage.
"""

import json
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from benchmarks.reference.manifests import GKE_GPU_LABEL, GPU_TYPE
from protos import kube_pb2, provider_pb2_grpc
from protos import provider_pb2 as pb
from testkit import Process, free_port
from testkit.disks import ZONE
from testkit.kubelet import node_body

_STATES = {"NONE": pb.InstanceStatus.instanceRunning, "DELETING": pb.InstanceStatus.instanceDeleting}


def start(world, flags):
    """`flags` are the shortened timers, and no others."""
    provider, server = PlainProvider(world), grpc.server(ThreadPoolExecutor(4))
    provider_pb2_grpc.add_CloudProviderServicer_to_server(provider, server)
    (world.folder / "cloud.yaml").write_text(f"address: 127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    server.start()
    world.callback(server.stop, None)
    flags = flags | {
        "cloud-provider": "externalgrpc",
        "cloud-config": "cloud.yaml",
        "kubeconfig": world.plane.kubeconfig("autoscaler"),
        "address": f"127.0.0.1:{free_port()}",
        "expander": "least-waste",
    }
    command = [world.autoscaler_binary, *(f"--{flag}={value}" for flag, value in flags.items())]
    world.adopt(Process(world.folder, "autoscaler", command).start())
    world.until(provider.called.is_set, 300, "the autoscaler's first loop")


class PlainProvider(provider_pb2_grpc.CloudProviderServicer):
    def __init__(self, world):
        self.world, self.cloud = world, world.cloud
        self.called = threading.Event()
        self.groups = {}
        for pool in world.config["pools"]:
            for mig in pool["migs"]:
                least = self.cloud.mig(mig).target
                most = pool["max"] if pool["kind"] == "elastic" else least
                self.groups[mig] = pb.NodeGroup(id=mig, minSize=least, maxSize=most)

    def Refresh(self, request, context):
        self.called.set()
        return pb.RefreshResponse()

    def Cleanup(self, request, context):
        return pb.CleanupResponse()

    def GPULabel(self, request, context):
        return pb.GPULabelResponse(label=GKE_GPU_LABEL)

    def GetAvailableGPUTypes(self, request, context):
        reply = pb.GetAvailableGPUTypesResponse()
        reply.gpuTypes.get_or_create(GPU_TYPE)
        return reply

    def NodeGroupGetOptions(self, request, context):
        return pb.NodeGroupAutoscalingOptionsResponse()

    def NodeGroups(self, request, context):
        return pb.NodeGroupsResponse(nodeGroups=self.groups.values())

    def NodeGroupForNode(self, request, context):
        homes = [vm.mig for vm in self.cloud.vms() if vm.provider_id == request.node.providerID]
        return pb.NodeGroupForNodeResponse(nodeGroup=self.groups[homes[0]] if homes else None)

    def NodeGroupTargetSize(self, request, context):
        return pb.NodeGroupTargetSizeResponse(targetSize=self.cloud.mig(request.id).target)

    def NodeGroupNodes(self, request, context):
        reply = pb.NodeGroupNodesResponse()
        for vm in self.cloud.vms():
            if vm.mig == request.id:
                state = _STATES.get(vm.action, pb.InstanceStatus.instanceCreating)
                reply.instances.add(id=vm.provider_id).status.instanceState = state
        return reply

    def NodeGroupTemplateNodeInfo(self, request, context):
        (pool, kind), (zone, name) = self.world.kubelet.kinds[request.id], request.id.split("/")
        body = node_body(f"template-{name}", pool, kind.but(driver_time=0), zone)
        sizes = {
            key: {resource: kube_pb2.Quantity(string=text) for resource, text in body["status"][key].items()}
            for key in ("capacity", "allocatable")
        }
        node = kube_pb2.Node(
            metadata={"name": body["metadata"]["name"], "labels": body["metadata"]["labels"] | {ZONE: zone}},
            spec={"taints": body["spec"]["taints"]},
            status=kube_pb2.NodeStatus(conditions=[{"type": "Ready", "status": "True"}], **sizes),
        ).SerializeToString()
        return pb.NodeGroupTemplateNodeInfoResponse(nodeInfo=node, nodeBytes=node)

    def NodeGroupIncreaseSize(self, request, context):
        names = [f"{request.id.split('/')[1]}-{secrets.token_hex(3)}" for _ in range(request.delta)]
        self._write(context, request.id, "createInstances", [{"name": name} for name in names])
        return pb.NodeGroupIncreaseSizeResponse()

    def NodeGroupDeleteNodes(self, request, context):
        self._delete(context, request.id, [node.providerID for node in request.nodes])
        return pb.NodeGroupDeleteNodesResponse()

    def NodeGroupDecreaseTargetSize(self, request, context):
        unborn = [vm.provider_id for vm in self.cloud.mig(request.id).staying if not vm.id]
        if len(unborn) < -request.delta:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "that would delete VMs which exist")
        self._delete(context, request.id, unborn[: -request.delta])
        return pb.NodeGroupDecreaseTargetSizeResponse()

    def _delete(self, context, mig, provider_ids):
        urls = ["zones/{}/instances/{}".format(*each.split("/")[-2:]) for each in provider_ids]
        self._write(context, mig, "deleteInstances", urls)

    def _write(self, context, mig, method, instances):
        zone, name = mig.split("/")
        path = f"/compute/v1/projects/{self.cloud.project}/zones/{zone}/instanceGroupManagers/{name}/{method}"
        reply = self.world.emulator.api.handle("POST", path, json.dumps({"instances": instances}).encode())
        if reply.status != 200:
            context.abort(grpc.StatusCode.UNKNOWN, f"{method} was answered {reply.status}")
