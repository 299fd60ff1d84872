"""What a pod asks for and where it may run, as one shared PodTemplate for all pods that are alike."""

from hashlib import blake2b
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from controllers import wire
from fleet.core.constraints import (
    NAME_FIELD,
    HostPort,
    PodTerm,
    Requirement,
    Selector,
    Spread,
    Toleration,
    selector,
)
from fleet.core.resources import Amounts, Extended, Resources, amounts, pod_demand
from fleet.model.pods import Owner, PodTemplate

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_VOLUMES = SAFE_TO_EVICT + "-local-volumes"
MIRROR = "kubernetes.io/config.mirror"
DAEMON = "cluster-autoscaler.kubernetes.io/daemonset-pod"

_MATCHES_NOTHING: Selector = (Requirement("", "In"),)
_NO_AFFINITY = wire.Affinity()

# A template lives for as long as a pod uses it. The first table spares the parsing of a spec seen before; the
# second joins specs that differ only in ways that do not matter, such as a pod's status before it starts.
_by_source: WeakValueDictionary[bytes, PodTemplate] = WeakValueDictionary()
_by_content: WeakValueDictionary[bytes, PodTemplate] = WeakValueDictionary()


def template_of(pod: wire.Pod, namespace: str, owner: Owner | None) -> PodTemplate:
    """Raises ValueError on a malformed quantity."""
    spec, status, notes = pod.spec, pod.status, pod.metadata.annotations
    daemon_set = owner is not None and owner.kind == "DaemonSet"
    mirror = MIRROR in notes or (notes.get(DAEMON) == "true" and not daemon_set)
    # A static pod's owner and a DaemonSet pod's affinity name its node, and would cost a template for each.
    pinned = bool(spec.node_name) and (daemon_set or mirror)
    safe_volumes = notes.get(SAFE_VOLUMES, "").split(",")
    plain: dict[str, Any] = {
        "namespace": namespace,
        "labels": pod.metadata.labels,
        "owner": None if mirror else owner,
        "priority": spec.priority,
        "safe_to_evict": notes.get(SAFE_TO_EVICT, ""),
        "local_storage": any(_is_local(each) and each.name not in safe_volumes for each in spec.volumes),
        "inline_disks": any(each.gce_persistent_disk for each in spec.volumes),
        "device_claims": bool(spec.resource_claims),
        "grace_period": spec.termination_grace_period_seconds,
        "mirror": mirror,
    }
    spec = msgspec.structs.replace(
        spec, node_name="", volumes=(), resource_claims=(), affinity=_NO_AFFINITY if pinned else spec.affinity
    )
    granted = status.container_statuses + status.init_container_statuses
    stuck = status.resize == "Infeasible" or any(
        each.reason == "Infeasible" and each.type == "PodResizePending" for each in status.conditions
    )
    source = _digest((plain, spec, granted, stuck))
    template = _by_source.get(source)
    if template is None:
        requests, extended = _demand(spec, granted, stuck)
        fields: dict[str, Any] = plain | {"requests": requests, "extended": extended}
        fields |= _placement(spec, namespace, pod.metadata.labels)
        template = _by_source[source] = _by_content.setdefault(_digest(fields), PodTemplate(**fields))
    return template


def label_selector(source: wire.LabelSelector | None) -> Selector:
    if source is None:
        return _MATCHES_NOTHING
    return selector(source.match_labels) + _requirements(source.match_expressions)


def node_terms(required: wire.NodeTerms, also: Selector) -> tuple[Selector, ...]:
    """Terms of which one must match, each with `also` folded in."""
    terms = tuple(also + _node_term(term) for term in required.node_selector_terms or ())
    return terms or ((also,) if also else ())


def _digest(value: object) -> bytes:
    return blake2b(msgspec.json.encode(value), digest_size=16).digest()


def _is_local(volume: wire.Volume) -> bool:
    return volume.host_path is not None or (
        volume.empty_dir is not None and volume.empty_dir.medium != "Memory"
    )


def _demand(
    spec: wire.PodSpec, granted: tuple[wire.ContainerStatus, ...], stuck: bool
) -> tuple[Resources, Extended]:
    statuses = {status.name: status for status in granted}

    def reserved(container: wire.Container) -> Amounts:
        # A limit stands in for a missing request. The API server fills that in on pods, but not on templates.
        asked = amounts(container.resources.limits | container.resources.requests)
        status = statuses.get(container.name)
        if status is None:
            return asked
        # During a resize in place the scheduler reserves the larger size, unless the node has refused it.
        held = [amounts(status.allocated_resources), amounts(status.resources.requests)]
        sizes = held if stuck and any(held) else [asked, *held]
        return {name: max(size.get(name, 0) for size in sizes) for size in sizes for name in size}

    return pod_demand(
        map(reserved, spec.containers),
        [(reserved(each), each.restart_policy == "Always") for each in spec.init_containers],
        amounts(spec.overhead),
        amounts(spec.resources.requests),
    )


def _placement(spec: wire.PodSpec, namespace: str, labels: dict[str, str]) -> dict[str, Any]:
    affinity = spec.affinity.node_affinity
    required = affinity.required_during_scheduling_ignored_during_execution
    preferred = affinity.preferred_during_scheduling_ignored_during_execution
    return {
        "node_terms": node_terms(required, selector(spec.node_selector)),
        "preferred_node_terms": tuple(_node_term(term.preference) for term in preferred),
        "tolerations": tuple(Toleration(t.key, t.operator, t.value, t.effect) for t in spec.tolerations),
        "pod_terms": _pod_terms(spec.affinity.pod_affinity, namespace, anti=False)
        + _pod_terms(spec.affinity.pod_anti_affinity, namespace, anti=True),
        "spreads": tuple(_spread(each, labels) for each in spec.topology_spread_constraints),
        "host_ports": tuple(
            HostPort(port.protocol, port.host_port or port.container_port, port.host_ip or "0.0.0.0")
            for container in (
                *spec.containers,
                *(c for c in spec.init_containers if c.restart_policy == "Always"),
            )
            for port in container.ports
            if port.host_port or spec.host_network
        ),
    }


def _requirements(expressions: tuple[wire.Expression, ...], key: str = "") -> Selector:
    return tuple(Requirement(key or each.key, each.operator, each.values) for each in expressions)


def _node_term(term: wire.NodeTerm) -> Selector:
    requirements = _requirements(term.match_expressions) + _requirements(term.match_fields, NAME_FIELD)
    return requirements or _MATCHES_NOTHING


def _pod_terms(affinity: wire.PodAffinity, namespace: str, anti: bool) -> tuple[PodTerm, ...]:
    terms = [(term, True) for term in affinity.required_during_scheduling_ignored_during_execution]
    terms += [
        (t.pod_affinity_term, False) for t in affinity.preferred_during_scheduling_ignored_during_execution
    ]
    return tuple(
        PodTerm(
            label_selector(term.label_selector),
            term.namespaces or ((namespace,) if term.namespace_selector is None else ()),
            term.topology_key,
            anti,
            required,
            None if term.namespace_selector is None else label_selector(term.namespace_selector),
        )
        for term, required in terms
    )


def _spread(spread: wire.Spread, labels: dict[str, str]) -> Spread:
    own = selector({key: labels[key] for key in spread.match_label_keys if key in labels})
    requirements = tuple(dict.fromkeys(label_selector(spread.label_selector) + own))
    required = spread.when_unsatisfiable == "DoNotSchedule"
    policies = spread.node_affinity_policy == "Honor", spread.node_taints_policy == "Honor"
    return Spread(requirements, spread.topology_key, spread.max_skew, required, spread.min_domains, *policies)
