"""Objects for a bare API server, where no scheduler or kubelet fills anything in."""

from functools import partial

from testkit import pod_template, until

USER = "default/spillway"
eventually = partial(until, timeout=30, interval=0.03)


def add_node(admin, name, annotations=None, taints=()):
    size = {"cpu": "3900m", "memory": "14Gi", "pods": "110"}
    status = {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]}
    metadata = {"name": name, "annotations": annotations or {}}
    admin.create("nodes", {"metadata": metadata, "spec": {"providerID": f"gce://{name}"}, "status": status})
    # This also takes off the not-ready taint that every node is born with.
    admin.patch(f"nodes/{name}", {"spec": {"taints": list(taints)}})


def add_pod(admin, name, node="", owner="ReplicaSet", **fields):
    body = pod_template("web", nodeName=node, **fields)
    reference = {"apiVersion": "apps/v1", "kind": owner, "name": "web", "uid": "1", "controller": True}
    body["metadata"] |= {"name": name, "ownerReferences": [reference]}
    return admin.create("pods", body)


def annotate(admin, what, annotations):
    admin.patch(what, {"metadata": {"annotations": annotations}})


def annotations(admin, what):
    return admin.get(what)["metadata"].get("annotations", {})


def taints(admin, name):
    return admin.get(f"nodes/{name}")["spec"].get("taints", [])
