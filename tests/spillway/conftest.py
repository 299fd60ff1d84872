import contextlib
import json
from pathlib import Path

import grpc
import pytest
import requests
import yaml
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from fleet.model import ca_flags
from protos import expander_pb2, expander_pb2_grpc, provider_pb2_grpc
from protos import provider_pb2 as wire
from protos.objects import pod_bytes
from spillway.cli import main
from testkit import Process, free_port, until
from testkit.launch import SPILLWAY

BASE = {"name": "base", "kind": "fixed", "migs": ["us-central1-a/base"]}
SMALL = {"name": "small", "kind": "elastic", "max": 3, "price": 0.14, "migs": ["us-central1-a/small"]}
LARGE = {"name": "large", "kind": "elastic", "max": 3, "price": 0.28, "migs": ["us-central1-b/large"]}


@pytest.fixture(autouse=True)
def _own_surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in ("KUBERNETES_SERVICE_HOST", "SPILLWAY_CONFIG", "SPILLWAY_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def spillway():
    """Runs a command in this process. A traceback fails the test."""
    return lambda *words, **more: CliRunner().invoke(
        main, list(map(str, words)), catch_exceptions=False, **more
    )


class Install:
    """A configuration of three pools on the emulator, and `spillway serve` on it."""

    def __init__(self, folder, emulator):
        self.folder, self.path, self.cloud = folder, folder / "spillway.yaml", emulator.cloud
        self.cloud.add_mig("us-central1-a/base", "e2-medium", 2)
        self.cloud.add_mig("us-central1-a/small", "e2-standard-4")
        self.cloud.add_mig("us-central1-b/large", "e2-standard-8")
        self.listen = {key: f"127.0.0.1:{free_port()}" for key in ("provider", "expander", "http")}
        self.config = {key: {"listen": address} for key, address in self.listen.items()} | {
            "project": self.cloud.project,
            "gce": {"endpoint": emulator.url},
            "pools": [dict(BASE), dict(SMALL), dict(LARGE)],
        }
        self.process = None
        self.write()

    def write(self, path=None, **changes):
        self.config |= changes
        (path or self.path).write_text(yaml.safe_dump(self.config))

    def serve(self, *arguments):
        self.process = Process(
            self.folder, "spillway", [SPILLWAY, "serve", "-c", self.path, *arguments]
        ).start()
        self.process.wait_for(f"http://{self.listen['http']}/readyz")

    def request(self, path, method="GET", **more):
        return requests.request(method, f"http://{self.listen['http']}{path}", timeout=30, **more)

    def status(self):
        return self.request("/status").json()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.request("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return next((s.value for s in samples if (s.name, s.labels) == (f"spillway_{name}", labels)), None)

    def logs(self):
        return [json.loads(line) for line in self.process.log.splitlines()]

    def until(self, condition):
        return until(lambda: self.process.check() or condition(), 30)


@pytest.fixture
def install(tmp_path, emulator):
    made = Install(tmp_path, emulator)
    yield made
    if made.process:
        made.process.kill()


class Caller:
    """Makes the autoscaler's calls."""

    def __init__(self, install):
        self.channel = grpc.insecure_channel(install.listen["provider"])
        self.provider = provider_pb2_grpc.CloudProviderStub(self.channel)
        self._install = install

    def begin_loop(self):
        def refreshed():
            with contextlib.suppress(grpc.RpcError):
                return self.provider.Refresh(wire.RefreshRequest())

        self._install.until(refreshed)
        return {
            g.id: (g.minSize, g.maxSize)
            for g in self.provider.NodeGroups(wire.NodeGroupsRequest()).nodeGroups
        }

    def increase(self, group, delta):
        self.provider.NodeGroupIncreaseSize(wire.NodeGroupIncreaseSizeRequest(id=group, delta=delta))

    def choose(self, *groups):
        """Offers one node of each group for a 3-core pod, trusting the certificate that `flags` names."""
        printed = CliRunner().invoke(main, ["flags", "-c", str(self._install.path)]).stdout
        flags = ca_flags.read_flags(printed.split())
        trust = grpc.ssl_channel_credentials(Path(flags["grpc-expander-cert"]).read_bytes())
        pod = pod_bytes("pod", {"cpu": 3000, "memory": 2**30})
        options = [expander_pb2.Option(nodeGroupId=group, nodeCount=1, podBytes=[pod]) for group in groups]
        with grpc.secure_channel(flags["grpc-expander-url"], trust) as channel:
            reply = expander_pb2_grpc.ExpanderStub(channel).BestOptions(
                expander_pb2.BestOptionsRequest(options=options)
            )
        return [option.nodeGroupId for option in reply.options]


@pytest.fixture
def caller(install):
    made = Caller(install)
    with made.channel:
        yield made
