"""A placeholder's shape as a pod template that passes the restricted Pod Security Standard."""

from typing import Any

from fleet import marks
from fleet.cluster import Shape
from fleet.constraints import NAME_FIELD, PodTerm, Selector
from fleet.headroom import NAMESPACE
from fleet.resources import GPU

_NOBODY = 65535


def pod_template(shape: Shape, image: str) -> dict[str, Any]:
    container = {
        "name": "pause",
        "image": image,
        "resources": _resources(shape),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    return {
        "metadata": {
            "labels": dict(shape.labels),
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"},
        },
        "spec": {
            # Stated beside the class, these make the API server refuse the pod if the class says otherwise.
            "priority": marks.PLACEHOLDER_PRIORITY,
            "preemptionPolicy": "Never",
            "priorityClassName": NAMESPACE,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _NOBODY,
                "runAsGroup": _NOBODY,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "tolerations": [each._asdict() for each in shape.tolerations],
            "affinity": _affinity(shape),
        },
    }


def _resources(shape: Shape) -> dict[str, dict[str, str]]:
    cpu, memory, gpu, _, storage = shape.requests
    limits = {name: str(amount) for name, amount in ((GPU, gpu), *shape.extended) if amount}
    requests = {"cpu": f"{cpu}m", "memory": str(memory)} | (
        {"ephemeral-storage": str(storage)} if storage else {}
    )
    return {"requests": requests | limits, "limits": limits}


def _affinity(shape: Shape) -> dict[str, Any]:
    nodes = [
        {
            "matchExpressions": _expressions(tuple(each for each in term if each.key != NAME_FIELD)),
            "matchFields": _expressions(tuple(each for each in term if each.key == NAME_FIELD)),
        }
        for term in shape.node_terms
    ]
    required = {
        # An empty term matches every node here, and none in Kubernetes.
        "nodeAffinity": nodes and all(shape.node_terms) and {"nodeSelectorTerms": nodes},
        "podAffinity": [_pod_term(term) for term in shape.pod_terms if not term.anti],
        "podAntiAffinity": [_pod_term(term) for term in shape.pod_terms if term.anti],
    }
    return {
        kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        for kind, terms in required.items()
        if terms
    }


def _pod_term(term: PodTerm) -> dict[str, Any]:
    scope: dict[str, Any] = {"namespaces": term.namespaces} if term.namespaces else {"namespaceSelector": {}}
    selector = {"matchExpressions": _expressions(term.selector)}
    return {"labelSelector": selector, "topologyKey": term.topology_key, **scope}


def _expressions(selector: Selector) -> list[dict[str, Any]]:
    return [{"key": each.key, "operator": each.operator, "values": list(each.values)} for each in selector]
