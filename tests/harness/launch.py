"""How Spillway and the autoscaler are started: their users, configuration and flags. Nothing else knows."""

import subprocess
import sys
from pathlib import Path

import requests
import yaml

from expander.tls import certificate_path
from fleet import ca_flags
from fleet.config import Config
from tests.harness.processes import Process, free_port
from tests.harness.proxy import Proxy
from tests.harness.tools import release_of

SPILLWAY = Path(sys.executable).with_name("spillway")


class Replica:
    """What one pod of an install holds: `spillway serve`, and the autoscaler that calls it."""

    spillway_user, autoscaler_user = "spillway", "autoscaler"

    def __init__(self, world, name):
        self.world, self.folder = world, world.folder / name
        self.folder.mkdir()
        self.ports = {server: free_port() for server in ("provider", "expander", "http", "autoscaler")}
        self.path = self.folder / "spillway.yaml"
        self.api_link = Proxy(world.plane.port)
        """Spillway's way to the API server. The autoscaler goes directly."""
        self.spillway = self.autoscaler = None

    def address(self, server):
        return f"127.0.0.1:{self.ports[server]}"

    def write_config(self):
        """`world.config` with this replica's addresses. A running Spillway reloads it."""
        own = {server: {"listen": self.address(server)} for server in ("provider", "expander", "http")}
        own["expander"]["cert_dir"] = str(self.folder)
        own["gce"] = {"endpoint": self.world.emulator.url}
        if self.world.watch_cluster:
            kubeconfig = self.world.plane.kubeconfig(self.spillway_user, self.api_link.port)
            own["kubernetes"] = {"kubeconfig": str(kubeconfig)}
        config = self.world.config | {
            key: value | self.world.config.get(key, {}) for key, value in own.items()
        }
        self.path.with_suffix(".new").write_text(yaml.safe_dump(config))
        self.path.with_suffix(".new").replace(self.path)

    def start_spillway(self, *arguments):
        self.write_config()
        command = [SPILLWAY, "serve", "--config", self.path, *arguments]
        self.spillway = self.world.adopt(Process(self.folder, "spillway", command).start())
        self.spillway.wait_for(f"http://{self.address('http')}/readyz")

    def start_autoscaler(self, overrides=None):
        """`overrides` are flags without their dashes."""
        config, binary = (
            Config.model_validate(yaml.safe_load(self.path.read_text())),
            self.world.autoscaler_binary,
        )
        (self.folder / "cloud.yaml").write_text(yaml.safe_dump({"address": self.address("provider")}))
        flags = ca_flags.behaviour_flags(config, release_of(binary), self.world.watch_cluster) | {
            "cloud-config": "cloud.yaml",
            "grpc-expander-url": self.address("expander"),
            "grpc-expander-cert": certificate_path(config.expander),
            "kubeconfig": self.world.plane.kubeconfig(self.autoscaler_user),
            "address": self.address("autoscaler"),
            "v": 4,
        }
        command = [binary, *(f"--{flag}={value}" for flag, value in (flags | (overrides or {})).items())]
        self.autoscaler = self.world.adopt(Process(self.folder, "autoscaler", command).start())

    def loops(self):
        """How many loops the autoscaler has begun."""
        return self.autoscaler.log.count("Starting main loop")

    def command(self, *arguments):
        """Run another spillway command on this replica's configuration."""
        command = [SPILLWAY, *arguments, "--config", self.path]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.folder, timeout=120)

    def get(self, path):
        return requests.get(f"http://{self.address('http')}{path}", timeout=30)

    def kill(self):
        for process in filter(None, (self.autoscaler, self.spillway)):
            process.kill()
