"""A stand-in for every kubelet, and for the cloud controller that removes the Nodes of deleted VMs.

Running VMs become Nodes. A pod that is bound to a ready Node is Running once its disks are attached, and
Ready a while later. A deleted pod takes a while to stop. The pods of a VM that vanishes go with it.
"""

import ipaddress
import re
import threading
import time
from datetime import UTC, datetime
from functools import partial

import requests

from fleet.config.migs import region_of
from testkit.disks import DiskDriver
from testkit.kube import unless
from testkit.watch import Watch, is_ready

POOL = "test/pool"
"""Node label: the pool that a test put the node in."""
READY_IN, RUNS_FOR, STOPS_IN = "test/ready-in", "test/runs-for", "test/stops-in"
"""Pod annotations, in seconds: from Running to Ready, from Ready to Succeeded, and from deleted to gone."""
GPU = "nvidia.com/gpu"


class Kubelet:
    def __init__(self, kube, cloud):
        self.kube, self.cloud = kube, cloud
        self.kinds = {}
        """The pool and NodeKind of each MIG."""
        self.former_kinds = {}
        """The NodeKind of each instance template that its MIG has left behind."""
        self.not_ready_for = 0.0
        """How long new nodes stay NotReady after they register."""
        self.ready_in, self.stops_in = 2.0, 1.0
        """For pods without the annotations."""
        self.interval = 0.1
        self.disks = DiskDriver(kube)
        self.error = None
        self._addresses = ipaddress.ip_network("127.1.0.0/16").hosts()
        self._vms = {}
        self._nodes = {}
        self._ready_at = {}
        self._chores = []
        """What is still to happen to new nodes: when, the node's name, and a function of that name."""
        self._gone = set()
        self._pods = Watch(kube, "pods", self._pod_changed, fieldSelector="spec.nodeName!=")
        self._unsettled = {}
        """The pods that are starting, stopping or due to end."""
        self._since = {}
        self._lock = threading.RLock()
        self._stopped = threading.Event()

    def start(self):
        self._pods.start()
        threading.Thread(target=self._repeat, daemon=True).start()
        return self

    def stop(self):
        for each in (self._pods, self.disks.claims):
            each.stop()
        self._stopped.set()

    def kind_of(self, vm):
        """That of the template which the VM was made from."""
        return self.former_kinds.get(vm.template) or self.kinds[vm.mig][1]

    def register(self, name, pool, kind, zone, provider_id=""):
        node = node_body(name, pool, kind, zone, provider_id)
        node["status"]["addresses"] = [{"type": "InternalIP", "address": str(next(self._addresses))}]
        node["status"]["conditions"] = [_ready(not self.not_ready_for)]
        with self._lock, unless(409):
            ready_at = time.monotonic() + self.not_ready_for
            self._ready_at[name] = ready_at if self.not_ready_for else 0
            self._gone.discard(name)
            self.kube.create("nodes", node)
            self._nodes[name] = kind, zone
            if kind.gpus and kind.driver_time:
                self._chores.append((ready_at + kind.driver_time, name, self._offer_gpus))
            if kind.startup_taints:
                keys = {taint["key"] for taint in _taints(*kind.startup_taints)}
                self._chores.append((ready_at + kind.startup_time, name, partial(self._lift, keys)))

    def follow(self, startup_taint, node, gone):
        """Be the kubelet of a Node that another program makes, taints and deletes, as a Watch tells of it."""
        name = node["metadata"]["name"]
        with self._lock:
            if gone:
                self._remove(name)
                return
            if name not in self._ready_at:
                self._ready_at[name] = time.monotonic() + self.not_ready_for
            tainted = any(taint["key"] == startup_taint for taint in node["spec"].get("taints", []))
            if tainted and not any(chore[1] == name for chore in self._chores):
                self._chores.append((self._ready_at[name], name, partial(self._lift, {startup_taint})))

    def set_ready(self, name, ready):
        with self._lock, unless(404):
            self.kube.patch(f"nodes/{name}/status", {"status": {"conditions": [_ready(ready)]}})
            self._ready_at[name] = 0 if ready else float("inf")

    def _repeat(self):
        while not self._stopped.wait(self.interval):
            try:
                self._sync()
            except requests.RequestException:
                continue  # The API server is away, and a kubelet outlasts that.
            except Exception as error:
                self.error = error
            self.error = self.error or self._pods.error

    def _sync(self):
        with self.cloud:
            running = {(vm.name, vm.id): vm for vm in self.cloud.vms() if vm.running and vm.mig in self.kinds}
        with self._lock:
            for name, life in self._vms.keys() - running.keys():
                self._remove(name)
                del self._vms[name, life]
            self._run_pods()
            for key, vm in running.items():
                if key not in self._vms:
                    self.register(vm.name, self.kinds[vm.mig][0], self.kind_of(vm), vm.zone, vm.provider_id)
                    self._vms[key] = vm
            self._tend_nodes()
            self.disks.sync(self._nodes)

    # Nodes

    def _remove(self, name):
        with unless(404):
            self.kube.delete(f"nodes/{name}")
        self.disks.leave(name)
        self._ready_at.pop(name, None)
        self._nodes.pop(name, None)
        self._chores = [chore for chore in self._chores if chore[1] != name]
        self._gone.add(name)
        for uid, pod in self._pods.objects.copy().items():
            if pod["spec"]["nodeName"] == name:
                self._unsettled.setdefault(uid, pod)

    def _tend_nodes(self):
        now = time.monotonic()
        for name, ready_at in self._ready_at.items():
            if 0 < ready_at <= now:
                self.set_ready(name, True)
        for due, name, chore in self._chores.copy():
            if due <= now:
                # After a conflict it is still due.
                with unless(409):
                    with unless(404):
                        chore(name)
                    self._chores.remove((due, name, chore))

    def _offer_gpus(self, name):
        gpus = _gpus(self._nodes[name][0])
        self.kube.patch(f"nodes/{name}/status", {"status": {"capacity": gpus, "allocatable": gpus}})

    def _lift(self, keys, name):
        node = self.kube.get(f"nodes/{name}")
        left = [taint for taint in node["spec"].get("taints", []) if taint["key"] not in keys]
        unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
        self.kube.patch(f"nodes/{name}", {"metadata": unchanged, "spec": {"taints": left}})

    # Pods

    def _pod_changed(self, pod, gone):
        meta = pod["metadata"]
        if gone or _ended(pod):
            self.disks.unmount(pod)
        steady = _ended(pod) or (is_ready(pod) and RUNS_FOR not in meta.get("annotations", {}))
        if gone or (steady and "deletionTimestamp" not in meta and pod["spec"]["nodeName"] not in self._gone):
            self._unsettled.pop(meta["uid"], None)
        else:
            self._unsettled[meta["uid"]] = pod

    def _run_pods(self):
        for uid, pod in self._unsettled.copy().items():
            if uid not in self._pods.objects:
                self._unsettled.pop(uid, None)
                continue
            with unless(404, 409):
                self._run(pod)

    def _run(self, pod):
        meta, phase, node = pod["metadata"], pod["status"]["phase"], pod["spec"]["nodeName"]
        if self._ready_at.get(node):
            return
        if node in self._gone:
            self._delete(pod)
            if meta.get("deletionGracePeriodSeconds") == 0 and is_ready(pod):
                self._report(pod, "Failed")
        elif "deletionTimestamp" in meta:
            grace = meta.get("deletionGracePeriodSeconds", 0)
            if phase != "Running" or self._lasted(meta, STOPS_IN, self.stops_in, at_most=grace):
                self._delete(pod)
        elif phase == "Pending":
            if self.disks.mount(pod):
                self._report(pod, "Running", ready=self._lasted(meta, READY_IN, self.ready_in))
        elif phase == "Running" and not is_ready(pod):
            if self._lasted(meta, READY_IN, self.ready_in):
                self._report(pod, "Running", ready=True)
        elif phase == "Running" and self._lasted(meta, RUNS_FOR, "inf"):
            self._report(pod, "Succeeded")

    def _lasted(self, meta, annotation, default, at_most=float("inf")):
        since = self._since.setdefault((meta["uid"], annotation), time.monotonic())
        wanted = float(meta.get("annotations", {}).get(annotation, default))
        return time.monotonic() - since >= min(wanted, at_most)

    def _delete(self, pod):
        meta = pod["metadata"]
        # Once it has been told, only a finalizer can be keeping it.
        if meta.get("deletionGracePeriodSeconds") != 0:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
            self.kube.request("DELETE", f"pods/{meta['name']}", meta["namespace"], json=options)

    def _report(self, pod, phase, ready=False):
        meta = pod["metadata"]
        status = {"phase": phase, "startTime": pod["status"].get("startTime", _now())}
        status["conditions"] = [_ready(ready, heartbeat=False)]
        body = {"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": status}
        self.kube.patch(f"pods/{meta['name']}/status", body, meta["namespace"], "strategic-merge")


def node_body(name, pool, kind, zone, provider_id=""):
    """A Node as it registers."""
    labels = {
        POOL: pool,
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": kind.architecture,
        "node.kubernetes.io/instance-type": kind.type,
        "topology.kubernetes.io/region": region_of(zone),
        "topology.kubernetes.io/zone": zone,
    }
    both = {"pods": "110"} | ({} if kind.driver_time else _gpus(kind))
    return {
        "metadata": {"name": name, "labels": labels | kind.labels},
        "spec": {"providerID": provider_id, "taints": _taints(*kind.taints, *kind.startup_taints)},
        "status": {
            "capacity": both | {"ephemeral-storage": "98831908Ki"} | kind.capacity,
            "allocatable": both | {"ephemeral-storage": "91083486262"} | kind.allocatable,
        },
    }


def _ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def _gpus(kind):
    return {GPU: str(sum(kind.gpus.values()))} if kind.gpus else {}


def _taints(*texts):
    parts = (re.fullmatch(r"([^=:]+)=?([^:]*):(\w+)", text).groups() for text in texts)
    return [dict(zip(("key", "value", "effect"), each, strict=True)) for each in parts]


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _ready(ready, heartbeat=True):
    condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": _now()}
    return condition | ({"lastHeartbeatTime": _now()} if heartbeat else {})
