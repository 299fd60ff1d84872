"""Requests recorded from real autoscalers, old wire and new, replayed where no autoscaler is at hand.

To record again: RECORD=1 CLUSTER_AUTOSCALER_BIN=OLD:NEW pytest tests/e2e/test_replay.py
"""

import asyncio
import os
from collections import defaultdict

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from protos import expander_pb2, kube_pb2, provider_pb2
from protos.provider_pb2_grpc import CloudProviderStub
from sandbox.demo_servers import servers
from sandbox.emulator import Cloud
from testkit import tools, until
from testkit.recorder import Recorder
from tests.e2e import recording

METHODS = {
    **provider_pb2.DESCRIPTOR.services_by_name["CloudProvider"].methods_by_name,
    **expander_pb2.DESCRIPTOR.services_by_name["Expander"].methods_by_name,
}
# The autoscaler sends it only after a VM has gone missing without a trace.
NEVER_RECORDED = {"NodeGroupDecreaseTargetSize"}


def test_a_live_recording_replays(world):
    for name, (kind, size) in recording.FIXED.items():
        world.fixed(name, size, kind)
    for name, (kind, size) in recording.ELASTIC.items():
        world.elastic(name, kind, size)
    world.watch_cluster = False
    world.replica.start_spillway()
    recorder = Recorder(world.replica)
    world.callback(recorder.close)
    flags = recorder.flags | {"leader-elect": "false"}

    world.replica.start_autoscaler(
        flags | {"scale-down-unneeded-time": "2s", "scale-down-delay-after-add": "0s"}
    )
    world.until(lambda: world.deleted("idle"))
    world.deploy("web", 1, **recording.POD)
    world.until(lambda: world.running("web"))
    world.replica.autoscaler.stop()
    # Only the price expander asks for prices.
    world.replica.start_autoscaler(flags | {"expander": "price"})
    world.scale("web", 2)
    world.until(lambda: world.running("web") == 2)

    folder = recording.FOLDER if os.environ.get("RECORD") else world.folder
    path = folder / f"{tools.release_of(world.autoscaler_binary)}.txt"
    recording.write(path, recorder.requests)
    test_recorded_requests_get_the_right_answers(path)


@pytest.mark.parametrize(
    "path", [recording.FOLDER / f"{release}.txt" for release in ("1.30", "1.36")], ids=["old", "new"]
)
def test_recorded_requests_get_the_right_answers(path):
    cloud = Cloud()
    calls = asyncio.run(replay(cloud, recording.read(path)))
    assert calls.keys() == METHODS.keys() - NEVER_RECORDED

    ((_, listed),) = calls["NodeGroups"]
    assert [(group.minSize, group.maxSize) for group in listed.nodeGroups if "base" in group.id] == [(1, 1)]
    for request, reply in calls["NodeGroupForNode"]:
        if request.node.name.startswith("base-"):
            assert reply.nodeGroup.id == "us-central1-a/base-a"
    for request, reply in calls["NodeGroupTemplateNodeInfo"]:
        kind, _ = (recording.FIXED | recording.ELASTIC)[request.id.split("/")[1].removesuffix("-a")]
        assert reply.nodeInfo == reply.nodeBytes
        assert (
            kube_pb2.Node.FromString(reply.nodeBytes).status.allocatable["cpu"].string
            == kind.allocatable["cpu"]
        )
    for request, reply in calls["NodeGroupGetOptions"]:
        assert (
            request.defaults.MaxNodeProvisionTime.duration
            or request.defaults.MaxNodeProvisionDuration.seconds
        )
        assert not reply.HasField("nodeGroupAutoscalingOptions")

    ((request, reply),) = calls["BestOptions"]
    assert (len(request.options), [option.nodeGroupId for option in reply.options]) == (
        2,
        ["us-central1-a/small-a"],
    )
    assert {round(reply.price, 2) for _, reply in calls["PricingNodePrice"]} == {0.14, 0.28}
    assert all(0 < reply.price < 0.14 for _, reply in calls["PricingPodPrice"])

    ((request, _),) = calls["NodeGroupDeleteNodes"]
    assert [name for write in cloud.writes for name in write.deleted] == [request.nodes[0].name]
    assert sum(len(write.created) for write in cloud.writes) == len(calls["NodeGroupIncreaseSize"])


async def replay(cloud, requests):
    pools = []
    for name, (kind, size) in (recording.FIXED | recording.ELASTIC).items():
        mig = cloud.add_mig(f"us-central1-a/{name}-a", kind.template(), size)
        bounds = {"kind": "fixed"} if name in recording.FIXED else {"kind": "elastic", "max": 10}
        pools.append({"name": name, "migs": [mig.id], "price": kind.price} | bounds)
    calls = defaultdict(list)
    async with servers(cloud, pools) as running:
        # The first Refresh of a new autoscaler is refused until GCE has been read afresh.
        await asyncio.to_thread(until, lambda: refreshes(running.provider_channel))
        for path, data in requests:
            method = METHODS[path.rpartition("/")[2]]
            request = GetMessageClass(method.input_type).FromString(data)
            assert not len(UnknownFieldSet(request)), f"{method.name} has fields that we do not declare"
            channel = running.expander_channel if method.name == "BestOptions" else running.provider_channel
            reply = await asyncio.to_thread(channel.unary_unary(path), data, 30)
            calls[method.name].append((request, GetMessageClass(method.output_type).FromString(reply)))
    return calls


def refreshes(channel):
    answer = CloudProviderStub(channel).Refresh.future(provider_pb2.RefreshRequest())
    return answer.code() == grpc.StatusCode.OK
