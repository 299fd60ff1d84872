"""Checks of the cluster: permissions, real nodes against their templates, and the source of load."""

import asyncio
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from controllers import load, rbac
from controllers.kube import Kube
from controllers.load_sources import SourceError
from fleet import headroom, rooms
from fleet.cluster import Cluster, Node
from fleet.config import Config
from fleet.config.load import Load
from fleet.gauge import believable
from fleet.groups import Machine
from spillway.checks import Finding, unless_any
from spillway.checks.project import Reading
from spillway.terminal import counted, some

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_PLACEHOLDERS = {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["create", "patch", "delete"]}
_LOAD_GROUPS = {"metrics-server": "metrics.k8s.io", "custom-metrics": "custom.metrics.k8s.io"}
_PASSING_TAINTS = ("kubernetes.io", "ClusterAutoscaler", "cloud.google.com/impending")


def permissions(kube: Kube, config: Config, read_only: bool) -> Iterator[Finding]:
    """Asks the API server what this identity may do. Such a review stores nothing."""
    wanted: list[tuple[Mapping[str, Sequence[str]], str]] = [(rule, "") for rule in rbac.RULES]
    if config.load:
        wanted += [
            (rule, "") for rule in load.RULES if _LOAD_GROUPS.get(config.load.source) in rule["apiGroups"]
        ]
    if config.headroom:
        wanted.append((_PLACEHOLDERS, headroom.NAMESPACE))
    findings = []
    for rule, namespace in wanted:
        verbs = [verb for verb in rule["verbs"] if not read_only or verb in ("get", "list", "watch")]
        for group, resource in itertools.product(rule["apiGroups"], rule["resources"]):
            name, _, part = resource.partition("/")
            about = {"group": group, "resource": name, "subresource": part, "namespace": namespace}
            if denied := [verb for verb in verbs if not _allowed(kube, about | {"verb": verb})]:
                where = f" in {namespace}" if namespace else ""
                remedy = "bind it to the roles that the chart makes"
                findings.append(
                    Finding("error", f"this account may not {', '.join(denied)} {resource}{where}", remedy)
                )
    return unless_any(
        findings, f"this account has the permissions that {'a dry run' if read_only else 'Spillway'} needs"
    )


def _allowed(kube: Kube, attributes: dict[str, str]) -> bool:
    review: Any = msgspec.json.decode(kube.create(_REVIEWS, {"spec": {"resourceAttributes": attributes}}))
    return bool(review["status"]["allowed"])


def nodes(config: Config, cluster: Cluster, readings: Sequence[Reading]) -> Iterator[Finding]:
    everyone = [host.node for host in cluster.hosts.values()]
    by_id = {node.provider_id: node for node in everyone}
    findings, compared, empty = [], 0, []
    for reading in readings:
        running = {vm.provider_id(config.project): vm.name for vm in reading.vms if vm.running}
        if strangers := [name for each, name in running.items() if each not in by_id]:
            findings.append(_not_nodes(reading, strangers, cluster))
        if not (reading.pool.elastic and reading.machine):
            continue
        ready = [by_id[each] for each in running if each in by_id and by_id[each].ready]
        if newest := max(ready, key=lambda node: node.created, default=None):
            compared += 1
            findings += _differences(reading.mig.id, reading.machine, newest)
        else:
            empty.append(reading.mig.id)
    for pool in config.pools:
        if pool.selector and not any(pool.selector.items() <= node.labels.items() for node in everyone):
            remedy = "compare it with `kubectl get nodes --show-labels`"
            findings.append(Finding("warning", f"the selector of pool {pool.name} matches no node", remedy))
    yield from unless_any(
        findings, "every running VM is a node" + ", and they match their templates" * bool(compared)
    )
    if empty:
        yield Finding("skipped", f"there is no node yet to compare with the template of {some(empty)}")


def _not_nodes(reading: Reading, names: Sequence[str], cluster: Cluster) -> Finding:
    message = (
        f"{reading.mig.id} runs {counted(len(names), 'VM')} that the cluster has no node for ({some(names)})"
    )
    remedy = "unless they are still booting, check that the MIG belongs to this cluster"
    if any(name in cluster.hosts for name in names):
        remedy = "their nodes need spec.providerID gce://PROJECT/ZONE/NAME, from the cloud controller"
    if reading.pool.elastic:
        return Finding("error", f"{message}, and the autoscaler deletes such VMs after 15 minutes", remedy)
    return Finding("warning", message, remedy)


def _differences(group: str, machine: Machine, node: Node) -> Iterator[Finding]:
    if gap := rooms.mismatch(machine.allocatable, node.allocatable):
        yield Finding("warning", f"{node.name} has {gap}", f"correct it, or {group} is misjudged when empty")
    labels = [
        f"{key}={value}"
        for key, value in node.labels.items()
        if machine.labels.get(key) != value and (key in machine.labels or not _is_a_systems(key))
    ]
    if labels:
        message = f"{node.name} has labels that the template of {group} lacks: {some(labels)}"
        yield Finding("warning", message, "add them to the pool's template.labels, if pods select by them")
    lasting = {t for t in node.taints if not any(word in t.key for word in _PASSING_TAINTS)}
    if taints := (lasting - set(machine.taints)) | (set(machine.taints) - set(node.taints)):
        listed = some(f"{t.key}={t.value}:{t.effect}" for t in taints)
        message = f"{node.name} and the template of {group} differ in taints: {listed}"
        yield Finding(
            "warning", message, "list those that its nodes are born with in the pool's template.taints"
        )


def _is_a_systems(label: str) -> bool:
    return label.partition("/")[0].endswith(("kubernetes.io", "k8s.io", "gke.io", "cloud.google.com"))


def usage(kube: Kube, settings: Load, cluster: Cluster) -> Iterator[Finding]:
    try:
        found = asyncio.run(load.Meter(kube).read(settings, [host.node for host in cluster.hosts.values()]))
    except SourceError as error:
        yield Finding("error", f"load cannot be read: {error}", "check the source under load:")
        return
    if settings.source == "metrics-server":
        yield Finding("ok", "metrics-server answers")
        yield Finding("skipped", "its averages take a whole window; `spillway status --nodes` shows them")
        return
    known = {name for name, use in found.items() if believable(use, settings, time.time())}
    if unknown := cluster.hosts.keys() - known:
        remedy = "check that each is measured, and that its series carries its name or address"
        yield Finding("warning", f"no recent load is known for {some(unknown)}", remedy)
    else:
        yield Finding("ok", f"{settings.source} gives the load of {counted(len(known), 'node')}")
