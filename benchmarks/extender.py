"""Time the scheduler extender over HTTP, beside a server that only receives the same call.

Each server runs in its own process, on loopback, and every call lists every node. "After a plan" is a call
that finds a new planning pass to index, which happens about once a second. "Assess" is what real load adds to
a planning pass, at 30 pods a node, of which 1 was just placed. Times are in milliseconds.

    uv run python -m benchmarks.extender
"""

import asyncio
import copy
import gc
import http.client
import json
import multiprocessing
import random
import statistics
import time

from aiohttp import web

from controllers.extender import MAX_BODY, Extender
from fleet.core.address import Address
from fleet.load import hot_nodes
from fleet.model.nodes import NodeInfo, Usage
from fleet.scheduling.allocatable import next_nodes
from fleet.state import State
from testkit.builders import L, World, pod, template

SIZES = (50, 500, 5000)
CALLS = 200
NOW = 1_800_000_000.0


def name(index):
    return f"gke-production-pool-5f3c9a1e-{index:04}"


def snapshot_of(size):
    """Half fixed and half elastic, with a quarter of the nodes over the threshold."""
    chance, templates = random.Random(1), [template("200m", app=f"app-{n}") for n in range(size // 2)]
    world = World(load={"source": "metrics-server", "cpu": "70%", "extender": {}})
    world.pool("base", L, "fixed").pool("burst", L, max=size)
    for index in range(size):
        info = world.nodes[
            world.node(("base", "burst")[index % 2], *chance.choices(templates, k=29), name=name(index))
        ]
        arrival = pod(chance.choice(templates), node=name(index), scheduled=NOW - 60)
        world.nodes[name(index)] = NodeInfo(info.node, (*info.pods, arrival))
    world.cluster_fields["usage"] = {n: Usage(chance.uniform(0.1, 0.9), 0.4, NOW) for n in world.nodes}
    return world.snapshot(NOW)


async def serve_extender(size, replanning, pipe):
    snapshot = snapshot_of(size)
    state = State().successor(NOW)
    hot = hot_nodes.assess(snapshot, state, next_nodes(snapshot, state))
    gc.freeze()
    extender = Extender(lambda: (copy.copy(snapshot) if replanning else snapshot, hot), clock=lambda: NOW)
    async with extender.serving(Address("127.0.0.1", 0)) as port:
        pipe.send(port)
        await asyncio.Event().wait()


async def serve_nothing(pipe):
    async def receive(request):
        await request.read()
        return web.Response(text="{}")

    app = web.Application(client_max_size=MAX_BODY)
    app.router.add_post("/{verb}", receive)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    pipe.send(runner.addresses[0][1])
    await asyncio.Event().wait()


def run(server, *arguments):
    asyncio.run(server(*arguments))


def measure(size, verb, server, *arguments):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=run, args=(server, *arguments, theirs), daemon=True)
    process.start()
    connection, names, times = (
        http.client.HTTPConnection("127.0.0.1", ours.recv()),
        [*map(name, range(size))],
        [],
    )
    for serial in range(CALLS):
        spec = {"containers": [{"name": "main", "resources": {"requests": {"cpu": "10m", "memory": "10Mi"}}}]}
        body = json.dumps(
            {"Pod": {"metadata": {"uid": str(serial)}, "spec": spec}, "NodeNames": names}
        ).encode()
        started = time.perf_counter()
        connection.request("POST", f"/{verb}", body)
        reply = connection.getresponse()
        reply.read()
        times.append(1000 * (time.perf_counter() - started))
        assert reply.status == 200
    process.terminate()
    process.join()
    return f"{statistics.median(times):.1f} / {statistics.quantiles(times, n=100)[98]:.1f}"


def assess(size):
    """An ordinary pass, and one that relearns what each workload uses, as one does every minute."""
    snapshot, state, times = snapshot_of(size), State(), []
    for step in (0, 1, 60):
        snapshot.now += step
        state = state.successor(snapshot.now)
        upcoming = next_nodes(snapshot, state)
        started = time.perf_counter()
        hot_nodes.assess(snapshot, state, upcoming)
        times.append(1000 * (time.perf_counter() - started))
    return f"{times[1]:.0f} / {times[2]:.0f}"


def main():
    columns = ("Nodes", "Receive only", "Filter", "Prioritize", "After a plan", "Assess")
    print("Calls: median / 99th percentile. Assess: ordinary / relearning.")
    print(*(f"{column:>14}" for column in columns))
    for size in SIZES:
        cells = (
            size,
            measure(size, "filter", serve_nothing),
            measure(size, "filter", serve_extender, size, False),
            measure(size, "prioritize", serve_extender, size, False),
            measure(size, "prioritize", serve_extender, size, True),
            assess(size),
        )
        print(*(f"{cell:>14}" for cell in cells))


if __name__ == "__main__":
    main()
