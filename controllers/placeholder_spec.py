"""A placeholder's PodTemplate as a manifest that passes the restricted Pod Security Standard."""

from typing import Any

from fleet.capacity.headroom import NAMESPACE
from fleet.core import marks
from fleet.core.constraints import NAME_FIELD, PodTerm, Selector
from fleet.core.resources import GPU
from fleet.model.pods import PodTemplate

_NOBODY = 65535


def pod_template(template: PodTemplate, image: str) -> dict[str, Any]:
    container = {
        "name": "pause",
        "image": image,
        "resources": _resources(template),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    return {
        "metadata": {
            "labels": dict(template.labels),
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
            "tolerations": [each._asdict() for each in template.tolerations],
            "affinity": _affinity(template),
        },
    }


def _resources(template: PodTemplate) -> dict[str, dict[str, str]]:
    cpu, memory, gpu, _, storage = template.requests
    limits = {name: str(amount) for name, amount in ((GPU, gpu), *template.extended) if amount}
    requests = {"cpu": f"{cpu}m", "memory": str(memory)} | (
        {"ephemeral-storage": str(storage)} if storage else {}
    )
    return {"requests": requests | limits, "limits": limits}


def _affinity(template: PodTemplate) -> dict[str, Any]:
    nodes = [
        {
            "matchExpressions": _expressions(tuple(each for each in term if each.key != NAME_FIELD)),
            "matchFields": _expressions(tuple(each for each in term if each.key == NAME_FIELD)),
        }
        for term in template.node_terms
    ]
    required = {
        # An empty term matches every node here, and none in Kubernetes.
        "nodeAffinity": nodes and all(template.node_terms) and {"nodeSelectorTerms": nodes},
        "podAffinity": [_pod_term(term) for term in template.pod_terms if not term.anti],
        "podAntiAffinity": [_pod_term(term) for term in template.pod_terms if term.anti],
    }
    return {
        kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        for kind, terms in required.items()
        if terms
    }


def _pod_term(term: PodTerm) -> dict[str, Any]:
    scope: dict[str, Any] = {"namespaces": term.namespaces} if term.namespaces else {}
    if (chosen := term.namespace_selector) is not None:
        scope["namespaceSelector"] = {"matchExpressions": _expressions(chosen)} if chosen else {}
    selector = {"matchExpressions": _expressions(term.selector)}
    return {"labelSelector": selector, "topologyKey": term.topology_key, **scope}


def _expressions(selector: Selector) -> list[dict[str, Any]]:
    return [{"key": each.key, "operator": each.operator, "values": list(each.values)} for each in selector]
