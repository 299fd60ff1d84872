"""How Spillway and the autoscaler are started: with the Helm chart's own roles, flags and configuration."""

import subprocess

import requests
import yaml

from fleet.config import Config
from fleet.model import ca_flags
from testkit.chart import SPILLWAY, LocalPod, Rendering, apply, is_hook
from testkit.processes import free_port
from testkit.proxy import Proxy
from testkit.tools import release_of

_FOUNDATIONS = ("Namespace", "PriorityClass", "ClusterRole", "Role", "ClusterRoleBinding", "RoleBinding")
OWN_HOSTNAME = ["unshare", "--map-root-user", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"']


class Replica:
    """What one pod of an install holds: `spillway serve`, and the autoscaler that calls it."""

    spillway_user, autoscaler_user = "spillway", "autoscaler"

    def __init__(self, world, name):
        self.world, self.folder = world, world.folder / name
        self.folder.mkdir()
        self.ports = {server: free_port() for server in ("provider", "expander", "http", "autoscaler")}
        self.path = self.folder / "config/spillway.yaml"
        self.api_link = Proxy(world.plane.port)
        """Spillway's way to the API server. The autoscaler goes directly."""
        self.hostname = None
        """The autoscaler's name in the lease. Two with the same one would both lead."""
        self.spillway = self.autoscaler = self.pod = None

    def address(self, server):
        return f"127.0.0.1:{self.ports[server]}"

    def values(self):
        """The chart's values for `world.config`, on this replica's ports."""
        config = self.world.config | {"gce": {"endpoint": self.world.emulator.url}}
        binary = self.world.autoscaler_binary
        return {
            "image": {"repository": "spillway"},
            "configFile": yaml.safe_dump(config),
            "autoscaler": {
                "version": release_of(binary) if binary else "",
                "extraFlags": self.world.extra_flags,
            },
            "ports": self.ports,
            "listenAddress": "127.0.0.1",
            "hostNetwork": True,
        }

    def write_config(self):
        """Render the chart, grant its roles and mount its ConfigMaps. A running Spillway reloads."""
        chart = Rendering(self.values())
        for each in chart.of(*_FOUNDATIONS):
            if not is_hook(each):
                self._grant(each)
        self.pod = LocalPod(self.folder, chart.pod("spillway"), chart.find)
        # Outside a pod, a kubeconfig has to stand for the service account.
        kubeconfig = self.world.plane.kubeconfig(f"{self.spillway_user}+confined", self.api_link.port)
        self.pod.mount(f"kubernetes:\n  kubeconfig: {kubeconfig}\n" if self.world.watch_cluster else "")

    def _grant(self, body):
        """Each program gets its own roles alone, under its own name, so the audit log tells them apart."""
        if "subjects" in body:
            user = (
                self.autoscaler_user
                if body["metadata"]["name"].endswith("-autoscaler")
                else self.spillway_user
            )
            body = body | {"subjects": [{"kind": "User", "name": user}]}
        apply(self.world.kube, body)

    def start_spillway(self, *arguments):
        self.write_config()
        self.spillway = self.world.adopt(self.pod.process("spillway", SPILLWAY, *arguments).start())
        self.spillway.wait_for(self.pod.probe("spillway", "startup"))

    def start_autoscaler(self, overrides=None):
        """`overrides` are flags without their dashes."""
        binary = self.world.autoscaler_binary
        flags = {"kubeconfig": self.world.plane.kubeconfig(f"{self.autoscaler_user}+confined"), "v": 4}
        process = self.pod.process("cluster-autoscaler", binary, log="autoscaler")
        if not self.world.watch_cluster:
            # In a pod Spillway always holds nodes, so the chart has no switch for this.
            config = Config.model_validate(self.world.config)
            held, unheld = (ca_flags.behaviour_flags(config, holding) for holding in (True, False))
            unsafe = tuple(f"--{flag}=" for flag in held.keys() - unheld.keys())
            process.command = [word for word in process.command if not word.startswith(unsafe)]
        process.command += [f"--{flag}={value}" for flag, value in (flags | (overrides or {})).items()]
        if self.hostname:
            process.command[:0] = [*OWN_HOSTNAME, self.hostname]
        self.autoscaler = self.world.adopt(process.start())

    def loops(self):
        """How many loops the autoscaler has begun."""
        return self.autoscaler.log.count("Starting main loop")

    def command(self, *arguments):
        """Run another spillway command on this replica's configuration, and so with its roles."""
        command = [SPILLWAY, *arguments, "--config", self.path]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.folder, timeout=120)

    def get(self, path):
        return requests.get(f"http://{self.address('http')}{path}", timeout=30)

    def kill(self):
        for process in filter(None, (self.autoscaler, self.spillway)):
            process.kill()
