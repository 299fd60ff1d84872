"""Time BestOptions beside a server that only receives the same request.

Each server runs in its own process, over TLS on loopback. "Stall" is the longest that its event loop, which
the provider shares, was kept waiting during a call. Times are medians.

    uv run python -m benchmarks.best_options
"""

import asyncio
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import grpc
from google.protobuf.wrappers_pb2 import BytesValue

from expander import server
from expander.service import Expander
from fleet.catalog.machines import named_machine
from fleet.config import Config, servers
from fleet.core.quantity import MIB
from fleet.model.groups import Group
from fleet.plan import ProviderPolicy
from protos import expander_pb2, kube_pb2
from protos.objects import pod_bytes

ROUNDS = 9
TYPES = [f"{family}-standard-{cpus}" for family in ("e2", "n2") for cpus in (2, 4, 8, 16, 32)]
GROUPS = [Group(f"us-central1-a/{name}", name, True, "us-central1-a", named_machine(name)) for name in TYPES]
POOLS = [{"name": group.pool, "kind": "elastic", "max": 1000, "migs": [group.id]} for group in GROUPS]
CONFIG = Config.model_validate({"project": "benchmark", "pools": POOLS})


class Receiver:
    async def best_options(self, request):
        return expander_pb2.BestOptionsResponse()


def pod(number):
    """About 4 KB: labels, annotations, and a status that the expander skips."""
    kind = number % 50
    message = kube_pb2.Pod.FromString(
        pod_bytes(f"pod-{number}", {"cpu": 100 + 20 * kind, "memory": 500 * MIB})
    )
    message.metadata.labels.update({f"example.com/label-{i}": f"value-{kind}" for i in range(8)})
    message.metadata.annotations.update({f"example.com/note-{i}": "x" * 200 for i in range(4)})
    return message.SerializeToString() + b"\x1a" + BytesValue(value=b"s" * 2850).SerializeToString()[1:]


def request(pods_each, shared):
    options = []
    for index, group in enumerate(GROUPS):
        first = 0 if shared else index * pods_each
        options.append(
            expander_pb2.Option(
                nodeGroupId=group.id,
                nodeCount=1 + pods_each * 700 // group.machine.allocatable.cpu,
                podBytes=map(pod, range(first, first + pods_each)),
            )
        )
    return expander_pb2.BestOptionsRequest(options=options).SerializeToString()


def serve(real, directory, pipe):
    """Serve until told to stop, answering each question with the worst stall since the last."""

    async def run():
        service = Expander(lambda: (CONFIG, GROUPS, ProviderPolicy())) if real else Receiver()
        listening = await server.start(service, servers.Expander(listen="127.0.0.1:0", cert_dir=directory))
        pipe.send((listening.port, listening.cert))
        stall = 0.0
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.005)
            stall = max(stall, time.perf_counter() - before - 0.005)
            if pipe.poll():
                if not pipe.recv():
                    break
                pipe.send(stall)
                stall = 0.0
        assert not real or set(service.calls) == {"chosen"}
        await listening.server.stop(None)

    asyncio.run(run())


def measure(real, data):
    """Median seconds a call, and median stall."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as directory:
        process = context.Process(target=serve, args=(real, Path(directory), theirs), daemon=True)
        process.start()
        theirs.close()
        port, cert = ours.recv()
        times, stalls = [], []
        with grpc.secure_channel(f"127.0.0.1:{port}", grpc.ssl_channel_credentials(cert.read_bytes())) as to:
            for _ in range(ROUNDS):
                before = time.perf_counter()
                to.unary_unary("/grpcplugin.Expander/BestOptions")(data)
                times.append(time.perf_counter() - before)
                ours.send(True)
                stalls.append(ours.recv())
        ours.send(False)
        process.join()
    return statistics.median(times), statistics.median(stalls)


def main():
    print(
        "| 10 options of | MB | Receive only, ms | Spillway, ms | Ratio | Stall: receive only, Spillway, ms |"
    )
    print("|---|---|---|---|---|---|")
    for pods_each, shared in ((200, True), (2000, True), (200, False), (2000, False)):
        data = request(pods_each, shared)
        (base, base_stall), (ours, stall) = measure(False, data), measure(True, data)
        print(
            f"| {pods_each} pods, {'the same' if shared else 'different'} in each | {len(data) / 1e6:.0f} "
            f"| {base * 1000:.0f} | {ours * 1000:.0f} | {ours / base:.2f} "
            f"| {base_stall * 1000:.0f}, {stall * 1000:.0f} |"
        )


if __name__ == "__main__":
    main()
