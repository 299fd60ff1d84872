"""Run the real `spillway serve` against a large invented cluster, and time it while it lists and plans.

The API server is synthetic and Compute Engine is the emulator; both run in one other process. Nodes come 50
to a MIG with 30 pods each, and 60% of them are elastic. A client calls NodeGroupForNode 200 times a second,
and /metrics is scraped every 3 s. The baseline is the same server with no cluster. It needs Linux.

    uv run python -m benchmarks.cluster [--nodes 500 5000] [--churn SECONDS]
"""

import argparse
import asyncio
import contextlib
import itertools
import math
import multiprocessing
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import grpc
import requests
import yaml
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.synthetic_cluster import CORES, PODS_PER_NODE, RESOURCES, SyntheticCluster
from fleet.catalog.machines import named_machine
from protos import provider_pb2, provider_pb2_grpc
from sandbox.emulator import Cloud, Emulator
from testkit.processes import Process, free_port

MIG_SIZE = 50
STALENESS = "spillway_staleness_seconds:cluster"
PLAN = "spillway_plan_duration_seconds"


def surroundings(nodes, api_port, pipe):
    cloud, pools, machines = Cloud(), [], []
    for number in range(nodes // MIG_SIZE):
        mig, kind = f"us-central1-{'abc'[number // 3 % 3]}/pool-{number}", f"e2-standard-{CORES[number % 3]}"
        cloud.add_mig(mig, kind, MIG_SIZE)
        role = {"kind": "fixed"} if number % 5 < 2 else {"kind": "elastic", "max": 2 * MIG_SIZE}
        pools.append({"name": f"pool-{number}", "migs": [mig]} | role)
        machine = named_machine(kind)
        machines += [(vm, machine) for vm in cloud.vms() if vm.mig == mig]
    cluster = SyntheticCluster(machines)

    async def serve():
        runner = web.AppRunner(cluster.application(), handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", api_port).start()
        config = {"project": cloud.project, "pools": pools, "gce": {"endpoint": emulator.url}}
        pipe.send((config, [(vm.name, vm.provider_id) for vm, _ in machines]))
        await cluster.churn()

    with Emulator(cloud) as emulator:
        asyncio.run(serve())


def kubeconfig(folder, api_port):
    path = folder / "kubeconfig"
    cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{api_port}"}}
    context = {"name": "c", "context": {"cluster": "c"}}
    path.write_text(yaml.safe_dump({"current-context": "c", "clusters": [cluster], "contexts": [context]}))
    return {"kubernetes": {"kubeconfig": str(path)}}


class Subject(contextlib.ExitStack):
    """A running `spillway serve`, with the client that calls it and the thread that scrapes it."""

    def __init__(self, folder, config, nodes):
        super().__init__()
        listen = {name: {"listen": f"127.0.0.1:{free_port()}"} for name in ("provider", "expander", "http")}
        listen["expander"]["cert_dir"] = str(folder)
        (folder / "spillway.yaml").write_text(yaml.safe_dump(config | listen))
        command = [sys.executable, "-m", "spillway", "serve", "--config", "spillway.yaml"]
        self.process = Process(folder, "spillway", command).start()
        self.callback(self.process.kill)
        self.url = f"http://{listen['http']['listen']}"
        self.process.wait_for(f"{self.url}/healthz")
        channel = self.enter_context(grpc.insecure_channel(listen["provider"]["listen"]))
        self.stub = provider_pb2_grpc.CloudProviderStub(channel)
        self.asks = itertools.cycle(
            provider_pb2.NodeGroupForNodeRequest(node={"name": name, "providerID": id}) for name, id in nodes
        )
        self.scrapes, stop = [self._scrape()], threading.Event()
        scraper = threading.Thread(target=self._keep_scraping, args=(stop,))
        scraper.start()
        self.callback(scraper.join)
        self.callback(stop.set)

    def _scrape(self):
        families = text_string_to_metric_families(requests.get(f"{self.url}/metrics", timeout=60).text)
        samples = (sample for family in families for sample in family.samples)
        return {":".join((sample.name, *sample.labels.values())): sample.value for sample in samples}

    def _keep_scraping(self, stop):
        while not stop.wait(3):
            self.scrapes.append(self._scrape())

    def metric(self, name):
        return self.scrapes[-1].get(name, math.nan)

    def megabytes(self, field):
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6

    def phase(self, name, over):
        """Call until `over(seconds so far)`, and print one row."""
        started, first, waits, refresh_at = time.monotonic(), len(self.scrapes) - 1, [], 0.0
        while not over(elapsed := time.monotonic() - started):
            if elapsed >= refresh_at:
                refresh_at = elapsed + 2
                with contextlib.suppress(grpc.RpcError):
                    self.stub.Refresh(provider_pb2.RefreshRequest())
            asked = time.perf_counter()
            self.stub.NodeGroupForNode(next(self.asks))
            waits.append(1000 * (time.perf_counter() - asked))
            time.sleep(max(0, 0.005 - waits[-1] / 1000))
        scrapes = self.scrapes[first:]
        passes = [
            (after[f"{PLAN}_sum"] - before[f"{PLAN}_sum"]) / count
            for before, after in itertools.pairwise(scrapes)
            if (count := after[f"{PLAN}_count"] - before[f"{PLAN}_count"])
        ] or [math.nan]
        cuts = statistics.quantiles(waits, n=100, method="inclusive")
        print(
            f"{name:<14}{elapsed:7.0f}{cuts[49]:8.1f}{cuts[98]:8.1f}{max(waits):8.0f}"
            f"{statistics.median(passes):8.2f}{max(passes):8.2f}"
            f"{max(each.get(STALENESS, math.nan) for each in scrapes):9.0f}"
            f"{self.megabytes('VmRSS'):7.0f}{self.megabytes('VmHWM'):7.0f}",
            flush=True,
        )


def measure(nodes, churn, folder):
    api_port, (ours, theirs) = free_port(), multiprocessing.Pipe()
    others = multiprocessing.get_context("spawn").Process(
        target=surroundings, args=(nodes, api_port, theirs), daemon=True
    )
    others.start()
    config, names = ours.recv()
    print(f"\n{nodes} nodes, {len(config['pools'])} MIGs, {nodes * PODS_PER_NODE} pods")
    print(f"{'':21}{'RPC, ms':^24}{'plan, s':^16}{'view age':>9}{'memory, MB':>14}")
    print(f"{'':14}seconds     p50     p99     max  median     max   max, s    now   peak")
    with Subject(folder, config, names) as alone:
        alone.process.wait_for(f"{alone.url}/readyz")
        alone.phase("no cluster", lambda seconds: seconds > 10)
    with Subject(folder, config | kubeconfig(folder, api_port), names) as subject:
        subject.phase("first list", lambda _: subject.metric(f"{PLAN}_count") > 0)
        for part in range(3):
            subject.phase(f"churn {part + 1}/3", lambda seconds: seconds > churn / 3)
        relists = subject.metric("spillway_cluster_relists_total") + len(RESOURCES)
        requests.post(f"http://127.0.0.1:{api_port}/expire", timeout=60)
        subject.phase("relist", lambda _: subject.metric("spillway_cluster_relists_total") >= relists)
        subject.phase("after", lambda seconds: seconds > 10)
        writes = sum(count for name, count in subject.scrapes[-1].items() if "cluster_writes_total" in name)
        print(f"{writes:.0f} writes, {subject.metric('spillway_plan_faults_total'):.0f} failed passes")
    others.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--churn", type=float, default=90, metavar="SECONDS")
    arguments = parser.parse_args()
    for nodes in arguments.nodes:
        with tempfile.TemporaryDirectory() as folder:
            measure(nodes, arguments.churn, Path(folder))


if __name__ == "__main__":
    main()
