"""The real server over gRPC, with Google's client talking HTTP to the emulator, in real time."""

import asyncio
import socket
import time
from contextlib import asynccontextmanager

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from expander import tls
from fleet.config import servers
from fleet.config.servers import ListenError
from fleet.core import marks
from fleet.plan import ProviderPolicy
from protos import kube_pb2, objects, provider_pb2_grpc
from protos import provider_pb2 as pb
from provider import service
from provider.core import Provider
from provider.gce import Gce
from provider.server import MAX_REQUEST_BYTES, serving
from tests.provider.rig import BASE, A, B, config_of, elastic, fixed

Code = grpc.StatusCode
ANYWHERE = servers.Provider(listen="127.0.0.1:0")
POOLS = (
    elastic("burst", A, B, max=5, idle_time="2m"),
    fixed("base", BASE),
    fixed("metal", selector={"a": "b"}),
)


class Autoscaler:
    def __init__(self, channel, provider=None):
        self.channel, self.provider = channel, provider

    async def __call__(self, rpc, **fields):
        request = getattr(pb, service.SERVICE.methods_by_name[rpc].input_type.name)(**fields)
        return await getattr(provider_pb2_grpc.CloudProviderStub(self.channel), rpc)(request, timeout=5)

    async def code(self, rpc, **fields):
        try:
            await self(rpc, **fields)
        except grpc.aio.AioRpcError as error:
            return error.code()
        return Code.OK

    async def group_of(self, **node):
        group = (await self("NodeGroupForNode", node=node)).nodeGroup
        return group.id, group.minSize, group.maxSize

    async def instances(self, group):
        return (await self("NodeGroupNodes", id=group)).instances


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.02)


@pytest.fixture
def build(cloud, emulator):
    for mig, size in ((A, 1), (B, 0), (BASE, 2)):
        cloud.add_mig(mig, "e2-standard-4", size)
    return lambda **options: Provider(config_of(*POOLS), Gce(cloud.project, emulator.url), **options)


@asynccontextmanager
async def connected(provider, observe=None):
    async with (
        serving(provider, ANYWHERE, observe) as port,
        grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel,
    ):
        ca = Autoscaler(channel, provider)
        await ca("Refresh")
        yield ca


@pytest.fixture
async def ca(build):
    async with connected(build()) as ca:
        yield ca


@pytest.mark.parametrize("first", ["NodeGroups", "NodeGroupIncreaseSize"])
async def test_the_very_first_call_finds_the_migs_read_even_with_no_refresh(build, cloud, first):
    cloud.fail("slow_reply", "aggregatedList", seconds=0.3)
    async with serving(build(), ANYWHERE) as port, grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        ca, bought = Autoscaler(channel), int(first != "NodeGroups")
        if bought:
            await ca(first, id=A, delta=1)
        groups = {group.id: group.maxSize for group in (await ca("NodeGroups")).nodeGroups}
        assert (groups[A], groups[BASE], len(await ca.instances(A))) == (5, 2, 1 + bought)


async def test_a_compute_engine_that_hangs_does_not_keep_the_port_shut(build, cloud, monkeypatch):
    monkeypatch.setattr("provider.server.FIRST_READ_WAITS", 0.05)
    monkeypatch.setattr(service, "CATCH_UP_WAIT", 0.05)
    cloud.fail("slow_reply", times=None)
    async with serving(build(), ANYWHERE) as port, grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        with pytest.raises(grpc.aio.AioRpcError, match="still reading Compute Engine"):
            await Autoscaler(channel)("Refresh")


async def test_no_options_are_returned(ca):
    defaults = {
        "MaxNodeProvisionTime": {"duration": 9 * 10**11},
        "MaxNodeProvisionDuration": {"seconds": 900},
    }
    reply = await ca("NodeGroupGetOptions", id=A, defaults=defaults)
    assert not reply.HasField("nodeGroupAutoscalingOptions")


async def test_the_template_is_in_the_old_field_and_the_new(ca):
    reply = await ca("NodeGroupTemplateNodeInfo", id=B)
    node = kube_pb2.Node.FromString(reply.nodeInfo)
    assert reply.nodeBytes == reply.nodeInfo
    assert node.metadata.labels["topology.kubernetes.io/zone"] == "us-central1-b"
    assert {"cpu", "memory", "pods"} <= set(node.status.allocatable)


async def test_prices_read_old_and_new_times_and_pods(ca):
    price = ca.provider.groups()[0].machine.price
    old = {"startTime": {"seconds": 100}, "endTime": {"seconds": 7300}}
    new = {"startTimestamp": {"seconds": 100}, "endTimestamp": {"seconds": 7300}}
    for times in (old, new, old | new):
        reply = await ca("PricingNodePrice", node={"name": f"template-node-for-{A}-7"}, **times)
        assert reply.price == pytest.approx(2 * price)
    pod = objects.pod_bytes("p", {"cpu": 1000})
    assert 0 < (await ca("PricingPodPrice", pod=pod, **old)).price < price
    assert await ca("PricingPodPrice", pod=pod, **old) == await ca("PricingPodPrice", pod_bytes=pod, **new)
    assert await ca.code("PricingPodPrice", pod=b"\xff") == Code.INVALID_ARGUMENT
    assert await ca.code("PricingNodePrice", node={"name": "stranger"}) == Code.INVALID_ARGUMENT


async def test_an_old_node_has_its_own_price_and_a_copy_of_it_that_of_the_next_vm(build, cloud):
    cloud.set_template(A, "e2-standard-16")
    hour = {"startTimestamp": {"seconds": 0}, "endTimestamp": {"seconds": 3600}}
    old = {"providerID": cloud.mig(A).running[0].provider_id}
    async with connected(build()) as ca:
        large, small = (group.machine.price for group in ca.provider.groups()[:2])
        for name, price in (("real", small), (f"template-node-for-{A}-7", large)):
            assert (await ca("PricingNodePrice", node=old | {"name": name}, **hour)).price == pytest.approx(
                price, rel=0.01
            )


async def test_instance_ids_are_provider_ids(ca, cloud):
    [instance], [vm] = await ca.instances(A), cloud.mig(A).running
    assert instance.id == f"gce://acme-prod/us-central1-a/{vm.name}"
    assert instance.status.instanceState == pb.InstanceStatus.instanceRunning
    assert await ca.group_of(providerID=instance.id) == (A, 0, 5)
    assert await ca.group_of(providerID=f"gce://other/us-central1-a/{vm.name}") == ("", 0, 0)


async def test_a_stockout_has_class_1_and_is_cleared_by_a_synthetic_node(ca, cloud):
    cloud.stock_out("us-central1-b")
    await ca("NodeGroupIncreaseSize", id=B, delta=1)
    await until(lambda: ca.provider.groups()[1].ban)
    [instance] = await ca.instances(B)
    error = instance.status.errorInfo
    assert instance.status.instanceState == pb.InstanceStatus.instanceCreating
    assert (error.errorCode, error.instanceErrorClass) == ("RESOURCE_POOL_EXHAUSTED", 1)
    node = {
        "providerID": instance.id,
        "name": instance.id,
        "annotations": {service.SYNTHETIC: "create-error"},
    }
    await ca("NodeGroupDeleteNodes", id=B, nodes=[node])
    assert (await ca("NodeGroupTargetSize", id=B)).targetSize == 0
    await until(lambda: cloud.mig(B).target == 0)


async def test_no_call_waits_for_compute_engine(ca, cloud):
    cloud.fail("slow_reply", "read", times=None, seconds=40)
    cloud.fail("slow_operation", seconds=40)
    await ca("NodeGroupIncreaseSize", id=B, delta=2)
    await ca("Refresh")
    assert (await ca("NodeGroupTargetSize", id=B)).targetSize == len(await ca.instances(B)) == 2


async def test_concurrent_orders_stop_at_the_pools_max(ca, cloud):
    codes = await asyncio.gather(*(ca.code("NodeGroupIncreaseSize", id=mig, delta=1) for mig in (A, B) * 20))
    assert (codes.count(Code.OK), codes.count(Code.FAILED_PRECONDITION)) == (4, 36)
    await until(lambda: not ca.provider.pending_writes)
    assert cloud.mig(A).target + cloud.mig(B).target == 5


async def test_no_read_about_an_odd_group_aborts_the_loop(ca):
    for group in ("selector/metal", "no/such"):
        assert await ca.code("NodeGroupTemplateNodeInfo", id=group) == Code.UNIMPLEMENTED
        assert ((await ca("NodeGroupTargetSize", id=group)).targetSize, await ca.instances(group)) == (0, [])
    assert await ca.code("NodeGroupIncreaseSize", id="no/such", delta=1) == Code.NOT_FOUND
    assert await ca.code("NodeGroupDecreaseTargetSize", id=A, delta=-1) == Code.FAILED_PRECONDITION
    assert (await ca("GPULabel")).label == "cloud.google.com/gke-accelerator"
    assert "nvidia-l4" in (await ca("GetAvailableGPUTypes")).gpuTypes
    await ca("Cleanup")
    assert len((await ca("NodeGroups")).nodeGroups) == 4


async def test_with_no_cluster_view_fixed_pools_are_counted_from_the_autoscalers_questions(ca, cloud):
    metal = {"providerID": "metal://1", "labels": {"a": "b"}}
    await ca.group_of(**metal)
    await ca.group_of(name="no-id", labels={"a": "b"})
    await ca.group_of(name="template-node-for-x", labels={"a": "b"})
    lost = cloud.mig(BASE).running[0].provider_id
    await ca.group_of(providerID=lost, annotations={service.SYNTHETIC: "unregistered"})
    await ca("Refresh")
    await ca("Refresh")
    assert await ca.group_of(**metal) == ("selector/metal", 2, 2)
    assert [instance.id for instance in await ca.instances("selector/metal")] == ["metal://1"]
    assert await ca.group_of(providerID=lost) == (BASE, 1, 1)
    await ca("Refresh")
    assert await ca.group_of(**metal) == ("selector/metal", 1, 1)
    assert await ca.group_of(providerID=lost) == (BASE, 2, 2)


async def test_with_a_cluster_only_a_released_node_may_go(build, cloud):
    async with connected(build(watching=True)) as ca:
        # Its minimum stays out of reach even if the group grows before the autoscaler compares the two.
        kept = (A, 1_000_001, 5)
        node = {"providerID": cloud.mig(A).running[0].provider_id}
        released = node | {"annotations": {marks.STATE: marks.RELEASED}}
        assert await ca.group_of(**released) == kept
        ca.provider.set_policy(ProviderPolicy(at=time.time()))
        assert await ca.group_of(**released) == kept, "the mark is an earlier process's"
        ca.provider.set_policy(ProviderPolicy(at=time.time(), released=frozenset(node.values())))
        assert (await ca.group_of(**node), await ca.group_of(**released)) == (kept, (A, 0, 5))
        assert (await ca("NodeGroups")).nodeGroups[0].minSize == 0
        ca.provider.residents = {"n1": ["a pod that has just landed"]}.get
        assert await ca.group_of(name="n1", **released) == kept


async def test_a_node_that_the_autoscaler_asks_about_is_not_shown_as_failed_or_deleted_unseen(ca, cloud):
    cloud.stock_out("us-central1-b")
    await ca("NodeGroupIncreaseSize", id=B, delta=1)
    await until(lambda: ca.provider.groups()[1].ban)
    [instance] = await ca.instances(B)
    await ca.group_of(providerID=instance.id, name="template-node-for-b")
    assert (await ca.instances(B))[0].status.errorInfo.errorCode
    await ca.group_of(providerID=instance.id, name="real")
    assert not (await ca.instances(B))[0].status.errorInfo.errorCode
    made_up = {"providerID": instance.id, "annotations": {service.SYNTHETIC: "create-error"}}
    await ca.group_of(**made_up)
    await ca("NodeGroupDeleteNodes", id=B, nodes=[made_up])
    assert (await ca("NodeGroupTargetSize", id=B)).targetSize == 1


@pytest.mark.parametrize(
    ("taken", "recorded", "code"),
    [(True, False, Code.OK), (False, True, Code.OK), (False, False, Code.FAILED_PRECONDITION)],
)
async def test_a_deletion_is_accepted_only_once_it_is_taken_or_recorded(
    ca, cloud, monkeypatch, taken, recorded, code
):
    monkeypatch.setattr(service, "DELETE_WAIT", 4 if taken else 0.35)
    [vm] = cloud.mig(A).running
    ca.provider.record_deletion = lambda names: recorded and list(names) == [vm.name]
    cloud.fail("unavailable", "write", times=1 if taken else None)
    node = {"providerID": vm.provider_id, "name": vm.name}
    assert await ca.code("NodeGroupDeleteNodes", id=A, nodes=[node]) == code
    assert cloud.mig(A).target == (not taken)
    cloud.heal()
    await until(lambda: not ca.provider.pending_writes)
    assert cloud.mig(A).target == (await ca("NodeGroupTargetSize", id=A)).targetSize == (code != Code.OK)


async def test_stopping_finishes_accepted_writes(build, cloud):
    async with connected(build()) as ca:
        cloud.fail("unavailable", "write", times=1)
        await ca("NodeGroupIncreaseSize", id=B, delta=2)
    assert cloud.mig(B).target == 2


async def test_health_is_served_calls_are_observed_and_huge_ones_refused(build):
    seen = []
    async with connected(build(), lambda rpc, _, code: seen.append((rpc, code))) as ca:
        health = await health_pb2_grpc.HealthStub(ca.channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING
        await ca.code("NodeGroupIncreaseSize", id=BASE, delta=1)
        assert await ca.code("NodeGroupNodes", id="x" * MAX_REQUEST_BYTES) == Code.RESOURCE_EXHAUSTED
    assert seen == [("Refresh", "OK"), ("NodeGroupIncreaseSize", "FAILED_PRECONDITION")]


async def test_mutual_tls_serves_only_the_trusted_client(build, tmp_path):
    ours, client, stranger = (tls.identity(servers.Expander(cert_dir=tmp_path / name)) for name in "abc")
    files = {"key": ours[0], "cert": ours[1], "client_ca": client[1]}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    paths = {name: tmp_path / name for name in files}
    async with serving(build(), servers.Provider(listen="127.0.0.1:0", tls=paths)) as port:
        for identity, expected in ((client, Code.OK), (stranger, Code.UNAVAILABLE), ((), Code.UNAVAILABLE)):
            credentials = grpc.ssl_channel_credentials(ours[1], *identity)
            async with grpc.aio.secure_channel(f"127.0.0.1:{port}", credentials) as channel:
                assert await Autoscaler(channel).code("NodeGroups") == expected
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
            assert await Autoscaler(channel).code("NodeGroups") == Code.UNAVAILABLE

    paths["key"].write_bytes(stranger[0])
    with pytest.raises(ListenError, match="the key must be the certificate's"):
        await serving(build(), servers.Provider(listen="127.0.0.1:0", tls=paths)).__aenter__()


async def test_a_listener_that_cannot_start_gives_the_remedy(build):
    with pytest.raises(ListenError, match="plaintext"):
        await serving(build(), ANYWHERE.model_copy(update={"listen": "0.0.0.0:0"})).__aenter__()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = servers.Provider(listen=f"127.0.0.1:{taken.getsockname()[1]}")
        with pytest.raises(ListenError, match=r"change provider\.listen"):
            await serving(build(), settings).__aenter__()


async def test_an_autoscaler_restarted_in_mid_boot_cannot_buy_again(build, cloud):
    cloud.boot_time = 600

    async def largest(ca):
        await ca("GPULabel")
        await ca("Refresh")
        return {group.id: group.maxSize for group in (await ca("NodeGroups")).nodeGroups}[B]

    own_connection = [("grpc.use_local_subchannel_pool", 1)]
    async with serving(build(), ANYWHERE) as port:
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", own_connection) as channel:
            ca = Autoscaler(channel)
            await ca("NodeGroupIncreaseSize", id=B, delta=2)
            assert [await largest(ca), await largest(ca)] == [4, 4]
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", own_connection) as channel:
            assert await largest(Autoscaler(channel)) == 2
