"""Invented clusters as `kubectl get -o json` prints them, with nodes as GKE, kOps and kubeadm label them."""

import hashlib
import itertools
import json

from fleet.core.machine_types import parse_type
from testkit.world import pod_template

CREATED, NOW = "2026-01-01T00:00:00Z", "2026-03-02T12:00:00Z"
GKE, KOPS, KUBEADM = "gke", "kops", "kubeadm"


def _digest(text, length):
    return hashlib.sha256(text.encode()).hexdigest()[:length]


class SavedCluster:
    def __init__(self, flavour=GKE):
        self.flavour, self.items, self._serial, self._deployments = flavour, [], itertools.count(1), {}

    def add(self, kind, name, namespace="", **body):
        metadata = {"name": name, "uid": f"uid-{next(self._serial)}", "creationTimestamp": CREATED}
        metadata |= ({"namespace": namespace} if namespace else {}) | body.pop("metadata", {})
        self.items.append({"apiVersion": "v1", "kind": kind, "metadata": metadata, **body})
        return self.items[-1]

    def node(self, pool, machine="e2-standard-4", zone="us-central1-a", spot=False, labels=None, **spec):
        """Returns its name. Allocatable is 0.1 CPU and 2 GiB short of the machine's size."""
        of, serial = parse_type(machine), next(self._serial)
        known = {"kubernetes.io/os": "linux", "kubernetes.io/arch": of.arch}
        cloud = {"node.kubernetes.io/instance-type": machine, "topology.kubernetes.io/zone": zone}
        if self.flavour == GKE:
            name = f"gke-prod-{pool}-{_digest(pool + zone, 8)}-{serial:04x}"
            known |= cloud | {
                "cloud.google.com/gke-nodepool": pool,
                "cloud.google.com/gke-boot-disk": "pd-balanced",
                "cloud.google.com/gke-provisioning": "spot" if spot else "standard",
            }
            known |= {"cloud.google.com/gke-spot": "true"} if spot else {}
        elif self.flavour == KOPS:
            name = f"{pool}-{serial:04x}"
            known |= cloud | {"kops.k8s.io/instancegroup": pool}
        else:
            name = f"{pool}-{serial}"
        if self.flavour != KUBEADM:
            spec = {"providerID": f"gce://acme/{zone}/{name}"} | spec
        if pool.startswith("control-plane"):
            known["node-role.kubernetes.io/control-plane"] = ""
            spec["taints"] = [{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]
        rest = {"pods": "110", "ephemeral-storage": "98831908Ki"}
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": CREATED, "lastHeartbeatTime": NOW}
        status = {
            "capacity": {"cpu": str(of.cpus), "memory": f"{int(of.memory_mib * 0.977)}Mi"} | rest,
            "allocatable": {"cpu": f"{of.cpus * 1000 - 100}m", "memory": f"{of.memory_mib - 2048}Mi"} | rest,
            "conditions": [ready],
            "nodeInfo": {"kubeletVersion": "v1.32.4"},
        }
        metadata = {"labels": known | {"kubernetes.io/hostname": name} | (labels or {})}
        self.add("Node", name, metadata=metadata, spec=spec, status=status)
        return name

    def pod(self, app, node, kind="Deployment", namespace="shop", **pod):
        """One more replica. Further keywords are those of `pod_template`."""
        template = pod_template(app, **pod)
        metadata, owner = dict(template["metadata"]), app
        if kind == "Deployment":
            if (namespace, app) not in self._deployments:
                strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%"}}
                spec = {"replicas": 0, "template": template, "strategy": strategy}
                self._deployments[namespace, app] = self.add("Deployment", app, namespace, spec=spec)
            self._deployments[namespace, app]["spec"]["replicas"] += 1
            kind, owner = "ReplicaSet", f"{app}-7d4b9c"
            metadata["labels"] = metadata["labels"] | {"pod-template-hash": "7d4b9c"}
        if kind:
            metadata["ownerReferences"] = [{"kind": kind, "name": owner, "controller": True}]
        running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        waiting = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        status = running if node else {"phase": "Pending", "conditions": [waiting]}
        spec = template["spec"] | ({"nodeName": node} if node else {})
        name = f"{owner}-{next(self._serial)}"
        return self.add("Pod", name, namespace, metadata=metadata, spec=spec, status=status)

    def budget(self, app, allowed, namespace="shop"):
        spec, status = {"selector": {"matchLabels": {"app": app}}}, {"disruptionsAllowed": allowed}
        self.add("PodDisruptionBudget", app, namespace, spec=spec, status=status)

    def listing(self):
        return {"apiVersion": "v1", "items": self.items, "kind": "List", "metadata": {"resourceVersion": ""}}

    def save(self, path):
        path.write_text(json.dumps(self.listing(), indent=4))
        return path
