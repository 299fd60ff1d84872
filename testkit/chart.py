"""The Helm chart, and its pods run as local processes."""

import base64
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import requests
import yaml

from testkit.processes import Process
from testkit.tools import tool

CHART = Path(__file__).parents[1] / "deploy/helm/spillway"
RELEASE = ("spillway", "--namespace=kube-system")
SPILLWAY = Path(sys.executable).with_name("spillway")


class ChartError(Exception):
    pass


def helm(*arguments, values=None):
    command = [tool("helm"), *arguments, *(["--values=-"] if values else [])]
    result = subprocess.run(
        command, input=yaml.safe_dump(values), capture_output=True, text=True, timeout=180
    )
    if result.returncode:
        raise ChartError(result.stderr)
    return result.stdout


def install(plane, values, *arguments):
    """Install the release, or upgrade it."""
    return helm(
        "upgrade",
        "--install",
        *RELEASE,
        CHART,
        f"--kubeconfig={plane.kubeconfig()}",
        *arguments,
        values=values,
    )


def apply(kube, body):
    meta = body["metadata"]
    resource = "priorityclasses" if body["kind"] == "PriorityClass" else f"{body['kind'].lower()}s"
    what = f"{resource}/{meta['name']}?fieldManager=chart&force=true"
    headers = {"Content-Type": "application/apply-patch+yaml"}
    kube.request("PATCH", what, meta.get("namespace"), json=body, headers=headers)


def is_hook(body):
    return "helm.sh/hook" in body["metadata"].get("annotations", {})


class Rendering(list):
    """The chart's objects, hooks included."""

    def __init__(self, values, *arguments):
        text = helm("template", *RELEASE, CHART, "--kube-version=1.34.0", *arguments, values=values)
        super().__init__(filter(None, yaml.safe_load_all(text)))

    def of(self, *kinds):
        return [each for each in self if each["kind"] in kinds]

    def find(self, kind, name):
        return next(each for each in self.of(kind) if each["metadata"]["name"] == name)

    def pod(self, container):
        """The spec of the pod that has this container."""
        specs = [each["spec"]["template"]["spec"] for each in self.of("Deployment", "Job")]
        return next(spec for spec in specs if container in containers(spec))

    def container(self, name):
        return containers(self.pod(name))[name]


def containers(spec):
    """By name, in the order in which they start."""
    return {each["name"]: each for each in (*spec.get("initContainers", ()), *spec["containers"])}


class LocalPod:
    """A pod spec with folders for volumes. Mount paths are rewritten in arguments, variables and ConfigMaps.

    `find(kind, name)` gives a ConfigMap or a Secret.
    """

    def __init__(self, folder, spec, find):
        self.folder, self.spec, self._find = folder, spec, find
        self._volumes = {each["name"]: each for each in spec.get("volumes", ())}
        self._mounts = {
            mount["mountPath"]: self._place(self._volumes[mount["name"]])
            for container in containers(spec).values()
            for mount in container.get("volumeMounts", ())
        }

    def mount(self, more_config=""):
        """Write the volumes, or bring them up to date. `more_config` is added to Spillway's file."""
        for volume in self._volumes.values():
            if "configMap" in volume:
                data = self._find("ConfigMap", volume["configMap"]["name"])["data"]
                files = {name: self._local(text) for name, text in data.items()}
                if "spillway.yaml" in files:
                    files["spillway.yaml"] += more_config
            elif "secret" in volume:
                data = self._find("Secret", volume["secret"]["secretName"])["data"]
                files = {name: base64.b64decode(text).decode() for name, text in data.items()}
            else:
                continue
            _project(self._place(volume), files)
        return self

    def process(self, name, program, *more, log=None):
        """`program` stands for the container's command, or for its image's entry point."""
        container = containers(self.spec)[name]
        words = [*container.get("command", ())[1:], *container.get("args", ())]
        env = {each["name"]: self._local(each["value"]) for each in container.get("env", ())}
        return Process(self.folder, log or name, [program, *map(self._local, words), *more], env)

    def probe(self, name, kind):
        target = containers(self.spec)[name][f"{kind}Probe"]["httpGet"]
        return f"http://127.0.0.1:{target['port']}{target['path']}"

    def supervised(self, name, process, speed=1):
        """`speed` shortens the probe's period and the grace period."""
        liveness = containers(self.spec)[name]["livenessProbe"]
        grace = liveness.get("terminationGracePeriodSeconds", self.spec["terminationGracePeriodSeconds"])
        return Supervised(process, self.probe(name, "liveness"), liveness, grace, speed)

    def _place(self, volume):
        return self.folder if "emptyDir" in volume else self.folder / volume["name"]

    def _local(self, text):
        return re.sub(
            r"(?<![\w/.-])(/[\w-]+)+",
            lambda found: next(
                (
                    f"{place}{found[0].removeprefix(path)}"
                    for path, place in self._mounts.items()
                    if f"{found[0]}/".startswith(f"{path}/")
                ),
                found[0],
            ),
            text,
        )


class Supervised:
    """The kubelet's part: a container is restarted at once when it exits or its liveness probe fails."""

    def __init__(self, process, url, probe, grace, speed):
        self.process, self.restarts = process, 0
        self._url, self._timeout = url, probe.get("timeoutSeconds", 1)
        self._threshold = probe.get("failureThreshold", 3)
        self._period, self._grace = probe.get("periodSeconds", 10) / speed, grace / speed
        self._failures, self._due = 0, 0.0

    def sync(self):
        """Do what has fallen due. Call it often, from the main thread."""
        now, stopping = time.monotonic(), self._failures >= self._threshold
        if self._exited() or (stopping and now >= self._due):
            self.process.kill()
            self.process.start()
            self.restarts, self._failures, self._due = self.restarts + 1, 0, now + self._period
        elif now >= self._due:
            self._failures, self._due = 0 if self._alive() else self._failures + 1, now + self._period
            if self._failures >= self._threshold:
                os.kill(self.process.pid, signal.SIGTERM)
                self._due = time.monotonic() + self._grace

    def _alive(self):
        try:
            return requests.get(self._url, timeout=self._timeout).ok
        except requests.RequestException:
            return False

    def _exited(self):
        try:
            self.process.check()
        except AssertionError:
            return True
        return False


def _project(folder, files):
    """As the kubelet does: each file is a link through `..data`, and that link is swapped."""
    folder.mkdir(parents=True, exist_ok=True)
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for name, text in files.items():
        (version / name).write_text(text)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(folder / "..data")
    for name in files:
        (folder / f"..{name}").symlink_to(f"..data/{name}")
        (folder / f"..{name}").replace(folder / name)
