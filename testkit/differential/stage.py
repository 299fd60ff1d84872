"""Makes a Layout real in an API server, and does there what the controllers would."""

from testkit.differential.pods import NAMESPACES, REQUIRED, RUNTIME, STORED

_DRAINING = {"key": "ToBeDeletedByClusterAutoscaler", "value": "1", "effect": "NoSchedule"}
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def prepare(kube):
    for name, labels in NAMESPACES.items():
        kube.create("namespaces", {"metadata": {"name": name, "labels": labels}})
    overhead = {"podFixed": {"cpu": "500m", "memory": "1Gi"}}
    runtime = {"metadata": {"name": RUNTIME}, "handler": RUNTIME, "overhead": overhead}
    kube.create("/apis/node.k8s.io/v1/runtimeclasses", runtime)


def build(kube, layout):
    for what, objects in {
        "storageclasses": layout.classes,
        "persistentvolumes": layout.volumes,
        "persistentvolumeclaims": layout.claims,
        "csinodes": layout.limits,
        "daemonsets": layout.daemon_sets,
        "pods": layout.residents + layout.daemons,
    }.items():
        for each in objects:
            kube.create(what, each, each["metadata"].get("namespace"))
    for node in layout.nodes:
        add_node(kube, node)
    for name in layout.deleted_claims:
        kube.delete(f"persistentvolumeclaims/{name}", STORED)
    for pod in layout.terminating:
        kube.delete(*_address(pod), gracePeriodSeconds=3600)
    for pod in layout.finished:
        path, namespace = _address(pod)
        kube.patch(f"{path}/status", {"status": {"phase": "Succeeded"}}, namespace)


def clear(kube):
    for namespace in NAMESPACES:
        kube.delete("pods", namespace, gracePeriodSeconds=0)
        kube.delete("daemonsets", namespace)
    for what in ("persistentvolumeclaims", "persistentvolumes", "storageclasses", "csinodes", "nodes"):
        kube.delete(what, STORED)
        for each in kube.list(what):
            kube.patch(f"{what}/{each['metadata']['name']}", {"metadata": {"finalizers": None}}, STORED)


def add_node(kube, node):
    kube.create("nodes", node)
    # Admission taints every new node as not ready.
    _taint(kube, node)


def daemon_pod(daemon_set, node):
    template, meta = daemon_set["spec"]["template"], daemon_set["metadata"]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    pinned = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}
    return {"metadata": template["metadata"] | meta, "spec": template["spec"] | pinned}


def drain(kube, node, moves):
    """`moves` has each of the node's pods, with the name of the node that it goes to."""
    _taint(kube, node, _DRAINING)
    for pod, target in moves:
        remove(kube, pod)
        kube.create("pods", pod | {"spec": pod["spec"] | {"nodeName": target}}, pod["metadata"]["namespace"])


def remove(kube, pod):
    kube.delete(*_address(pod), gracePeriodSeconds=0)


def _taint(kube, node, *more):
    spec = node["spec"]
    taints = [*spec["taints"], *[_CORDON] * spec["unschedulable"], *more]
    kube.patch(f"nodes/{node['metadata']['name']}", {"spec": {"taints": taints}})


def _address(pod):
    return f"pods/{pod['metadata']['name']}", pod["metadata"]["namespace"]
