"""One test's cloud, cluster, Spillway and autoscaler."""

import contextlib
import time

from fleet.core import marks
from sandbox.emulator import Cloud, Emulator
from testkit.control_plane import ControlPlane
from testkit.kubelet import GPU, POOL, Kubelet
from testkit.launch import Replica
from testkit.machines import TINY
from testkit.processes import stays, until
from testkit.watch import ReadyCount, Watch, is_ready, serving

REGION = "us-central1"
QUICK = {"idle_time": "5s", "cooldown": "5s"}


def pod_template(app, cpu="600m", memory="1000Mi", annotations=None, gpus=0, **spec):
    """Further keywords go into the pod's spec."""
    resources = {"requests": {"cpu": cpu, "memory": memory}} | ({"limits": {GPU: str(gpus)}} if gpus else {})
    container = {"name": "main", "image": "pause", "resources": resources}
    metadata = {"labels": {"app": app}, "annotations": annotations or {}}
    return {"metadata": metadata, "spec": {"containers": [container], **spec}}


def _claim(storage_class):
    size = {"requests": {"storage": "10Gi"}}
    return {"accessModes": ["ReadWriteOnce"], "storageClassName": storage_class, "resources": size}


class World(contextlib.ExitStack):
    def __init__(self, folder, autoscaler_binary=None):
        super().__init__()
        self.folder, self.autoscaler_binary = folder, autoscaler_binary
        self.cloud = Cloud(boot_time=1, delete_time=1, operation_time=0.2)
        self.config = {"project": self.cloud.project, "pools": []}
        self.watch_cluster = True
        """Off, Spillway is a provider and expander alone."""
        self.extra_flags = {}
        """The chart's `autoscaler.extraFlags`. Spillway is told of these, unlike those given to `start`."""
        self.plane = ControlPlane(folder)
        self.kube = self.plane.kube
        self.kubelet = Kubelet(self.plane.client("kubelet"), self.cloud)
        self._processes, self._surged = [], {}

    def open(self):
        self.callback(self.plane.stop)
        self.plane.start()
        self.plane.start_scheduler()
        self.plane.start_controllers()
        self.emulator = self.enter_context(Emulator(self.cloud))
        self.callback(self.kubelet.start().stop)
        self.callback(Watch(self.kube, "pods", self._see_pod).start().stop)
        self.replica = self.add_replica("first")

    def add_replica(self, name):
        replica = Replica(self, name)
        self.callback(replica.api_link.close)
        return replica

    def adopt(self, process):
        """End a process with the test, notice if it dies, and show its log if the test fails."""
        self._processes.append(process)
        self.callback(process.kill)
        return process

    # Pools

    def fixed(self, name, size, kind=TINY, zones="a", **settings):
        """One MIG of `size` nodes in each zone, named like `us-central1-a/base-a`."""
        return self._pool(name, size, kind, zones, {"kind": "fixed"} | settings)

    def elastic(self, name, kind=TINY, size=0, zones="a", quick=True, **settings):
        """Like `fixed`. `quick` shortens the idle time and cooldown; other keywords are the pool's keys."""
        return self._pool(
            name, size, kind, zones, {"kind": "elastic", "max": 10} | (QUICK if quick else {}) | settings
        )

    def _pool(self, name, size, kind, zones, settings):
        migs = [f"{REGION}-{zone}/{name}-{zone}" for zone in zones]
        kind = kind.but(labels={POOL: name} | kind.labels)
        for mig in migs:
            self.kubelet.kinds[mig] = name, kind
            self.cloud.add_mig(mig, kind.template(), size)
        price = {"price": kind.price * (0.3 if kind.spot else 1)} if kind.price else {}
        self.config["pools"].append({"name": name, "migs": migs} | price | settings)
        self.until(
            lambda: len(self.nodes(name, ready=True)) == size * len(zones), what=f"the nodes of {name}"
        )
        return migs

    def change_template(self, pool, kind):
        """The pool's next VMs are of this kind. A `price` in its configuration stays as it is."""
        kind = kind.but(labels={POOL: pool} | kind.labels)
        with self.cloud:
            for mig in self._migs(pool):
                self.kubelet.former_kinds[self.cloud.mig(mig).template] = self.kubelet.kinds[mig][1]
                self.kubelet.kinds[mig] = pool, kind
                self.cloud.set_template(mig, kind.template())

    def start(self, flags=None, **config):
        """Start Spillway with these further top-level keys, and the autoscaler (if any) with these flags."""
        self.config |= config
        self.replica.start_spillway()
        if self.autoscaler_binary:
            self.replica.start_autoscaler(flags)
            self.loops(1)

    # Workloads

    def deploy(self, name, replicas, namespace="default", **pod):
        """A Deployment of `pod_template(name, **pod)`."""
        self._workload("deployments", name, namespace, {"replicas": replicas}, pod)

    def daemon_set(self, name, namespace="default", **pod):
        self._workload("daemonsets", name, namespace, {}, pod)

    def stateful_set(self, name, replicas, storage_class=None, disks=1, namespace="default", **pod):
        """With a `storage_class`, each pod has that many disks of its own. The pods start together."""
        claims = [{"metadata": {"name": f"data{n}"}, "spec": _claim(storage_class)} for n in range(disks)]
        spec = {"replicas": replicas, "serviceName": name, "podManagementPolicy": "Parallel"}
        spec["volumeClaimTemplates"] = claims if storage_class else []
        self._workload("statefulsets", name, namespace, spec, pod)

    def _workload(self, resource, name, namespace, spec, pod):
        spec |= {"selector": {"matchLabels": {"app": name}}, "template": pod_template(name, **pod)}
        self.kube.create(resource, {"metadata": {"name": name}, "spec": spec}, namespace)

    def job(self, name, **pod):
        template = pod_template(name, restartPolicy="Never", **pod)
        self.kube.create("jobs", {"metadata": {"name": name}, "spec": {"template": template}})

    def cron_job(self, name, schedule="* * * * *", **pod):
        job = {"spec": {"template": pod_template(name, restartPolicy="Never", **pod)}}
        spec = {"schedule": schedule, "jobTemplate": job, "concurrencyPolicy": "Forbid"}
        self.kube.create("cronjobs", {"metadata": {"name": name}, "spec": spec})

    def bare_pod(self, name, namespace="default", **pod):
        body = pod_template(name, **pod)
        body["metadata"]["name"] = name
        self.kube.create("pods", body, namespace)

    def disruption_budget(self, app, namespace="default", **spec):
        spec["selector"] = {"matchLabels": {"app": app}}
        self.kube.create("poddisruptionbudgets", {"metadata": {"name": app}, "spec": spec}, namespace)

    def scale(self, name, replicas, namespace="default", resource="deployments"):
        self.kube.patch(f"{resource}/{name}/scale", {"spec": {"replicas": replicas}}, namespace)

    def rollout(self, name, namespace="default", resource="deployments"):
        """Begin to replace every pod, as `kubectl rollout restart` does."""
        stamp = {"metadata": {"annotations": {"test/restarted-at": str(time.time())}}}
        self.kube.patch(f"{resource}/{name}", {"spec": {"template": stamp}}, namespace)

    def rolled_out(self, name, namespace="default", resource="deployments"):
        """Whether every replica is of the latest template, and Ready."""
        found = self.kube.get(f"{resource}/{name}", namespace)
        counts = {found["status"].get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")}
        seen = found["status"].get("observedGeneration") == found["metadata"]["generation"]
        return seen and counts == {found["spec"]["replicas"]}

    # Volumes

    def storage_class(self, name, disk_type="pd-balanced", provision_time=1.0):
        """A class of zonal disks, each made once the scheduler has chosen its first pod's node."""
        self.kubelet.disks.add_class(name, disk_type, provision_time)
        self.until(lambda: len(self.kube.list("csinodes")) >= len(self.nodes()), what="the disk driver")

    def claim(self, name, storage_class, namespace="default"):
        """Makes a PersistentVolumeClaim. Returns its entry for a pod's `volumes`."""
        body = {"metadata": {"name": name}, "spec": _claim(storage_class)}
        self.kube.create("persistentvolumeclaims", body, namespace)
        return {"name": name, "persistentVolumeClaim": {"claimName": name}}

    # Looking

    def nodes(self, pool=None, ready=False):
        """Node objects by name. `ready` keeps those that can take pods."""
        nodes = self.kube.list("nodes", labelSelector=f"{POOL}={pool}" if pool else "")
        return {node["metadata"]["name"]: node for node in nodes if not ready or _usable(node)}

    def pods(self, app=None, phase=None):
        """Pod objects that are not being deleted."""
        pods = self.kube.list("pods", labelSelector=f"app={app}" if app else "")
        alive = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        return [pod for pod in alive if phase in (None, pod["status"]["phase"])]

    def running(self, app=None, pool=None):
        """How many pods run, in one pool or in any."""
        nodes = self.nodes(pool)
        return sum(pod["spec"]["nodeName"] in nodes for pod in self.pods(app, "Running"))

    def ready(self, app=None, pool=None):
        """How many pods are Ready, in one pool or in any."""
        nodes = self.nodes(pool)
        return sum(serving(pod) and pod["spec"]["nodeName"] in nodes for pod in self.pods(app))

    def watch_ready(self, app):
        """From now on, its `least` is the fewest Ready pods that the workload has had, however briefly."""
        count = ReadyCount(self.kube, app).start()
        self.callback(count.stop)
        return count

    def size(self, pool):
        """The sum of its MIGs' target sizes."""
        return sum(self.cloud.mig(mig).target for mig in self._migs(pool))

    def created(self, pool=None):
        """The names of the VMs that Spillway has ordered."""
        return [
            name for write in self.cloud.writes if write.mig in self._migs(pool) for name in write.created
        ]

    def deleted(self, pool=None):
        return [
            name for write in self.cloud.writes if write.mig in self._migs(pool) for name in write.deleted
        ]

    def _migs(self, pool):
        return [mig for mig, (name, _) in self.kubelet.kinds.items() if pool in (None, name)]

    def writes(self):
        """Spillway's writes to the cluster, refused ones included."""
        return self.plane.writes(self.replica.spillway_user)

    def evictions(self):
        """The names of the pods that anyone has evicted."""
        return [w.name for w in self.plane.writes() if w.resource == "pods/eviction" and w.status < 300]

    def moves(self):
        """The names of the pods that have been evicted, or have given way to a successor."""
        return self.evictions() + list(self._surged)

    def _see_pod(self, pod, _):
        if pod["metadata"].get("annotations", {}).get(marks.DELETION_COST) == str(marks.FIRST_TO_GO):
            self._surged[pod["metadata"]["name"]] = None

    # Waiting. Each fails at once if a program dies.

    def until(self, condition, timeout=120, what=""):
        __tracebackhide__ = True
        return until(lambda: self.check() or condition(), timeout, what)

    def stays(self, condition, seconds, what=""):
        __tracebackhide__ = True
        stays(lambda: self.check() or condition(), seconds, what)

    def loops(self, count):
        """Let the autoscaler finish this many more loops: the way to show that it does nothing."""
        goal = self.replica.loops() + count + 1
        self.until(lambda: self.replica.loops() >= goal, 120 + 10 * count, f"{count} autoscaler loops")

    @property
    def processes(self):
        return [*self.plane.processes.values(), *self._processes]

    def check(self):
        for process in self.processes:
            process.check()
        if self.kubelet.error:
            raise self.kubelet.error

    def report(self):
        """What a person needs when a test has failed."""
        parts = [f"All logs are in {self.folder}", "\n".join(map(str, self.cloud.writes))]
        with contextlib.suppress(Exception):
            for name, node in self.nodes().items():
                parts.append(
                    f"{name} {node['spec'].get('taints', '')} {node['metadata'].get('annotations', '')}"
                )
            for pod in self.pods():
                parts.append(
                    f"{pod['metadata']['name']} {pod['status']['phase']} {pod['spec'].get('nodeName', '')}"
                )
        logs = {process.path: process for process in self._processes}
        return "\n".join([*parts, *(f"--- {path}\n{process.tail()}" for path, process in logs.items())])


def _usable(node):
    return is_ready(node) and not any(
        t["key"] == "node.kubernetes.io/not-ready" for t in node["spec"].get("taints", [])
    )
