import json

import pytest
import requests
import yaml
from click.testing import CliRunner

from spillway.cli import main
from tests.harness import Process, free_port, until
from tests.harness.launch import SPILLWAY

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
