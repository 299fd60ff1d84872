"""Read RPCs beside a gRPC server that does nothing, and what polling costs. Compute Engine is emulated.

    uv run python -m benchmarks.rpc

Each server has a process of its own. One client calls them in turn, one call at a time, as the autoscaler
does, and leaves replies undecoded. The idle server sends empty replies, so large ones count against us.
"""

import asyncio
import multiprocessing
import random
import statistics
import time
from contextlib import ExitStack, contextmanager

import grpc

from fleet.config import Config
from fleet.plan import ProviderPolicy
from protos import provider_pb2 as pb
from provider.core import Provider
from provider.gce import Gce
from provider.server import serving
from provider.service import SERVICE
from sandbox import guard
from sandbox.emulator import Cloud, Emulator, InProcess

SIZES = ((500, 10), (5000, 100))
CALLS = 1000


def fleet(nodes, migs, clock=time.time):
    cloud = Cloud(clock=clock, boot_time=30, delete_time=30, retry_time=30)
    ids = [f"us-central1-{'abc'[n % 3]}/pool-{n}" for n in range(migs)]
    for mig in ids:
        cloud.add_mig(mig, "e2-standard-4", nodes // migs)
    pools = [{"name": f"p{n}", "kind": "elastic", "max": 200, "migs": [mig]} for n, mig in enumerate(ids)]
    settings = {"project": cloud.project, "pools": pools, "provider": {"listen": "127.0.0.1:0"}}
    return cloud, Config.model_validate(settings)


async def spillway(pipe, config, endpoint):
    provider = Provider(config, Gce(config.project, endpoint), watching=True)
    provider.set_policy(ProviderPolicy(at=time.time()))
    async with serving(provider, config.provider, lambda *_: None) as port:
        provider.refresh()
        while not provider.ready or any(group.problem for group in provider.groups()):
            await asyncio.sleep(0.1)
        pipe.send(port)
        await asyncio.Future()


async def idle(pipe):
    async def nothing(request, context):
        return b""

    methods = {method.name: grpc.unary_unary_rpc_method_handler(nothing) for method in SERVICE.methods}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(SERVICE.full_name, methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    pipe.send(port)
    await asyncio.Future()


def host(serve, *arguments):
    guard.install()
    asyncio.run(serve(*arguments))


@contextmanager
def channel_to(serve, *arguments):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=host, args=(serve, theirs, *arguments))
    process.start()
    theirs.close()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{ours.recv()}") as channel:
            yield channel
    finally:
        process.kill()
        process.join()


def requests(cloud):
    labels = {f"example.com/label-{n}": "value" for n in range(20)}
    nodes = [{"providerID": vm.provider_id, "name": vm.name, "labels": labels} for vm in cloud.vms()]
    by_id = [pb.NodeGroupNodesRequest(id=mig).SerializeToString() for mig in cloud.migs]
    return {
        "Refresh": [b""],
        "NodeGroups": [b""],
        "NodeGroupForNode": [pb.NodeGroupForNodeRequest(node=node).SerializeToString() for node in nodes],
        "NodeGroupTargetSize": by_id,
        "NodeGroupNodes": by_id,
        "NodeGroupTemplateNodeInfo": by_id,
        "NodeGroupGetOptions": by_id,
        "GPULabel": [b""],
        "GetAvailableGPUTypes": [b""],
        "PricingNodePrice": [pb.PricingNodePriceRequest(node=node).SerializeToString() for node in nodes],
        "PricingPodPrice": [b""],
    }


def time_reads(nodes, migs):
    cloud, config = fleet(nodes, migs)
    print(f"\n{nodes} nodes, {migs} MIGs{'median ms':>24}{'idle server':>13}{'ratio':>7}{'p99 ms':>8}")
    with ExitStack() as stack:
        emulator = stack.enter_context(Emulator(cloud))
        channels = [
            stack.enter_context(channel_to(*each)) for each in ((idle,), (spillway, config, emulator.url))
        ]
        for rpc, bodies in requests(cloud).items():
            calls = [channel.unary_unary(f"/{SERVICE.full_name}/{rpc}") for channel in channels]
            times = [], []
            for turn in range(CALLS):
                for call, taken in zip(calls, times, strict=True):
                    started = time.perf_counter()
                    call(bodies[turn % len(bodies)], timeout=5)
                    taken.append((time.perf_counter() - started) * 1000)
            base, ours = map(statistics.median, times)
            p99 = statistics.quantiles(times[1], n=100)[-1]
            print(f"  {rpc:<34}{ours:8.3f}{base:13.3f}{ours / base:7.2f}{p99:8.2f}")


def time_polling(nodes, migs):
    """On a virtual clock, on which a call takes no time."""
    now = 0.0
    cloud, config = fleet(nodes, migs, lambda: now)
    gce = Gce(config.project, "http://127.0.0.1:1", adapter=InProcess(cloud))
    provider = Provider(config, gce, clock=lambda: now)

    def run(seconds, until=lambda: False):
        nonlocal now
        started = now
        while now < started + seconds and not until():
            now += 0.25
            provider.refresh()
            provider.step()
        return now - started

    def time_to_notice(change):
        mig = pick.choice(list(cloud.migs))
        run(pick.uniform(0, 5))
        before = provider.view.reports[mig]
        change(cloud.mig(mig))
        return run(600, lambda: provider.view.reports[mig] != before)

    run(10)
    cloud.calls.clear()
    run(300)
    print(f"  idle calls to Compute Engine: {len(cloud.calls) / 5:.1f} a minute")
    pick, cloud.boot_time, cloud.retry_time = random.Random(0), 600, 600
    changes = {
        "an outside resize": lambda mig: cloud.resize(mig.id, mig.target + 1),
        "a preemption": lambda mig: cloud.preempt(mig.running[0]),
    }
    for name, change in changes.items():
        print(
            f"  {name} is noticed within {max(time_to_notice(change) for _ in range(10)):.2f} s (10 trials)"
        )


if __name__ == "__main__":
    guard.install()
    for size in SIZES:
        time_reads(*size)
        time_polling(*size)
