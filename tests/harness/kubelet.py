"""A stand-in for every kubelet, and for the cloud controller that removes the Nodes of deleted VMs.

Running VMs become Nodes. Pods bound to a ready Node are marked Running, and deleted ones stop at once.
"""

import contextlib
import ipaddress
import json
import re
import threading
import time
from datetime import UTC, datetime

import requests

from fleet.config.migs import region_of
from tests.harness.kube import KubeError

POOL = "test/pool"
"""Node label: the pool that a test put the node in."""
RUNS_FOR, STOPS_IN = "test/runs-for", "test/stops-in"
"""Pod annotations, in seconds: how long until it succeeds, and how long it takes to stop when deleted."""


class Kubelet:
    def __init__(self, kube, cloud):
        self.kube, self.cloud = kube, cloud
        self.kinds = {}
        """The pool and NodeKind of each MIG."""
        self.not_ready_for = 0.0
        """How long new nodes stay NotReady after they register."""
        self.error = None
        self._addresses = ipaddress.ip_network("127.1.0.0/16").hosts()
        self._vms = {}
        self._ready_at = {}
        self._gone = set()
        self._pods = {}
        self._since = {}
        self._lock = threading.RLock()
        self._stopped = threading.Event()

    def start(self):
        for step in (self._watch_pods, self._sync):
            threading.Thread(target=self._repeat, args=(step,), daemon=True).start()
        return self

    def stop(self):
        self._stopped.set()

    def register(self, name, pool, kind, zone, provider_id=""):
        labels = {
            POOL: pool,
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "node.kubernetes.io/instance-type": kind.type,
            "topology.kubernetes.io/region": region_of(zone),
            "topology.kubernetes.io/zone": zone,
        }
        taints = [
            dict(zip(("key", "value", "effect"), re.split("[=:]", t), strict=True)) for t in kind.taints
        ]
        both = {"pods": "110"} | ({"nvidia.com/gpu": str(sum(kind.gpus.values()))} if kind.gpus else {})
        node = {
            "metadata": {"name": name, "labels": labels | kind.labels},
            "spec": {"providerID": provider_id, "taints": taints},
            "status": {
                "capacity": both | {"ephemeral-storage": "98831908Ki"} | kind.capacity,
                "allocatable": both | {"ephemeral-storage": "91083486262"} | kind.allocatable,
                "addresses": [{"type": "InternalIP", "address": str(next(self._addresses))}],
                "conditions": [_ready(not self.not_ready_for)],
            },
        }
        with self._lock, _unless(409):
            self._ready_at[name] = time.monotonic() + self.not_ready_for if self.not_ready_for else 0
            self._gone.discard(name)
            self.kube.create("nodes", node)

    def set_ready(self, name, ready):
        with self._lock, _unless(404):
            self.kube.patch(f"nodes/{name}/status", {"status": {"conditions": [_ready(ready)]}})
            self._ready_at[name] = 0 if ready else float("inf")

    def _repeat(self, step):
        while not self._stopped.wait(0.1):
            try:
                step()
            except requests.RequestException:
                continue  # The API server is away, and a kubelet outlasts that.
            except Exception as error:
                self.error = error

    def _watch_pods(self):
        listing = self.kube.get("pods", "", fieldSelector="spec.nodeName!=")
        self._pods = {pod["metadata"]["uid"]: pod for pod in listing["items"]}
        query = {"watch": 1, "timeoutSeconds": 50, "fieldSelector": "spec.nodeName!="}
        query["resourceVersion"] = listing["metadata"]["resourceVersion"]
        with self.kube.request("GET", "pods", "", params=query, stream=True) as stream:
            for event in map(json.loads, stream.iter_lines(chunk_size=None)):
                if event["type"] == "DELETED":
                    self._pods.pop(event["object"]["metadata"]["uid"], None)
                elif event["type"] != "ERROR":
                    self._pods[event["object"]["metadata"]["uid"]] = event["object"]

    def _sync(self):
        with self.cloud:
            running = {(vm.name, vm.id): vm for vm in self.cloud.vms() if vm.running and vm.mig in self.kinds}
        with self._lock:
            for name, life in self._vms.keys() - running.keys():
                with _unless(404):
                    self.kube.delete(f"nodes/{name}")
                del self._vms[name, life], self._ready_at[name]
                self._gone.add(name)
            for key, vm in running.items():
                if key not in self._vms:
                    self.register(vm.name, *self.kinds[vm.mig], vm.zone, vm.provider_id)
                    self._vms[key] = vm
            for name, ready_at in self._ready_at.items():
                if 0 < ready_at <= time.monotonic():
                    self.set_ready(name, True)
        for pod in list(self._pods.values()):
            with _unless(404, 409):
                self._run(pod)

    def _run(self, pod):
        meta, status, node = pod["metadata"], pod["status"], pod["spec"]["nodeName"]
        ended = status["phase"] in ("Succeeded", "Failed")
        ready = any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", []))
        if self._ready_at.get(node):
            return
        if node in self._gone or ("deletionTimestamp" in meta and (ended or self._lasted(meta, STOPS_IN, 0))):
            # Once it has been told, only a finalizer can be keeping it.
            if meta.get("deletionGracePeriodSeconds") != 0:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
                self.kube.request("DELETE", f"pods/{meta['name']}", meta["namespace"], json=options)
        elif not ended and not ready:
            self._report(pod, "Running")
        elif not ended and self._lasted(meta, RUNS_FOR, "inf"):
            self._report(pod, "Succeeded")

    def _lasted(self, meta, annotation, default):
        since = self._since.setdefault((meta["uid"], annotation), time.monotonic())
        return time.monotonic() - since >= float(meta.get("annotations", {}).get(annotation, default))

    def _report(self, pod, phase):
        meta = pod["metadata"]
        status = {"phase": phase, "startTime": pod["status"].get("startTime", _now())}
        status["conditions"] = [_ready(phase == "Running", heartbeat=False)]
        body = {"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": status}
        self.kube.patch(f"pods/{meta['name']}/status", body, meta["namespace"], "strategic-merge")


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _ready(ready, heartbeat=True):
    condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": _now()}
    return condition | ({"lastHeartbeatTime": _now()} if heartbeat else {})


@contextlib.contextmanager
def _unless(*statuses):
    try:
        yield
    except KubeError as error:
        if error.status not in statuses:
            raise
