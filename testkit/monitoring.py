"""A real Prometheus, scraping a stand-in for the node-exporter of every node."""

import json
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from testkit.processes import Process, free_port
from testkit.tools import tool

MEMORY = 4 * 2**30


class Exporters(ThreadingHTTPServer):
    """Serves each node's metrics at /NAME, and Prometheus's list of targets at /.

    `survey()` gives each node's address, its number of cores, and the cores that its pods use.
    """

    def __init__(self, survey):
        super().__init__(("127.0.0.1", 0), _Scrape)
        self.address = f"127.0.0.1:{self.server_port}"
        self.cpu = defaultdict(float)
        """The share of each node's CPU that is in use, beside what its pods use."""
        self.memory = defaultdict(lambda: 0.2)
        self.down = set()
        self._survey, self._nodes = survey, {}
        self._seconds, self._scraped = Counter(), {}

    def targets(self):
        self._nodes = self._survey()
        return [
            {"targets": [self.address], "labels": {"__metrics_path__": f"/{name}", "instance": f"{ip}:9100"}}
            for name, (ip, _, _) in self._nodes.items()
        ]

    def metrics(self, name):
        if name in self.down or name not in self._nodes:
            return None
        _, cores, used = self._nodes[name]
        now, busy = time.monotonic(), min(1, self.cpu[name] + used / cores)
        elapsed, self._scraped[name] = now - self._scraped.get(name, now), now
        lines = [
            f"node_memory_MemTotal_bytes {MEMORY}",
            f"node_memory_MemAvailable_bytes {MEMORY * (1 - self.memory[name])}",
        ]
        for mode, share in {"user": busy * 0.8, "system": busy * 0.2, "idle": 1 - busy, "iowait": 0}.items():
            self._seconds[name, mode] += elapsed * share
            seconds = self._seconds[name, mode]
            lines += [f'node_cpu_seconds_total{{cpu="{n}",mode="{mode}"}} {seconds}' for n in range(cores)]
        return "\n".join(lines) + "\n"

    def handle_error(self, request, client_address):
        """Prometheus hangs up when it is stopped."""


class _Scrape(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        body = self.server.metrics(name) if name else json.dumps(self.server.targets())
        self.send_response(200 if body else 503)
        self.send_header("Content-Type", "text/plain; version=0.0.4" if name else "application/json")
        self.end_headers()
        self.wfile.write((body or "").encode())

    def log_message(self, *_):
        pass


def start_prometheus(stack, folder, survey):
    """Returns the exporters, the process and its URL. Both end with the ExitStack."""
    exporters = stack.enter_context(Exporters(survey))
    threading.Thread(target=exporters.serve_forever, daemon=True).start()
    stack.callback(exporters.shutdown)
    discovery = {"url": f"http://{exporters.address}/", "refresh_interval": "1s"}
    job = {"job_name": "node", "scrape_interval": "1s", "http_sd_configs": [discovery]}
    (folder / "prometheus.yaml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"]
    process = Process(folder, "prometheus", [tool("prometheus"), *flags]).start()
    stack.callback(process.kill)
    process.wait_for(f"http://{address}/-/ready")
    return exporters, process, f"http://{address}"


class Monitoring:
    """Monitors a World's nodes."""

    def __init__(self, world):
        self._world = world
        self.cores_per_pod = Counter()
        """What each pod really uses, by its app."""
        self.exporters, self.prometheus, self.url = start_prometheus(world, world.folder, self._survey)
        world.adopt(self.prometheus)

    def _survey(self):
        used = Counter()
        for pod in self._world.pods(phase="Running"):
            used[pod["spec"]["nodeName"]] += self.cores_per_pod[pod["metadata"].get("labels", {}).get("app")]
        statuses = {name: node["status"] for name, node in self._world.nodes().items()}
        return {
            name: (status["addresses"][0]["address"], int(status["capacity"]["cpu"]), used[name])
            for name, status in statuses.items()
        }
