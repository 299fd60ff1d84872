"""Checks that VMs become nodes, and that those are what their templates say."""

from collections.abc import Iterator, Sequence

from fleet.config import Config
from fleet.model.autoscaler import Settings
from fleet.model.cluster import Cluster
from fleet.model.groups import Machine
from fleet.model.nodes import Node
from fleet.scheduling import allocatable
from provider.compute import Vm
from provider.templates import machine_type_name, template_url
from spillway.checks import Finding, unless_any
from spillway.checks.project import Reading
from spillway.terminal import counted, some

_PASSING_TAINTS = ("kubernetes.io", "ClusterAutoscaler", "cloud.google.com/impending")


def check(
    config: Config, cluster: Cluster, readings: Sequence[Reading], autoscalers: Sequence[Settings]
) -> Iterator[Finding]:
    """`autoscalers` may name startup and status taints of their own."""
    everyone = [host.node for host in cluster.nodes.values()]
    by_id = {node.provider_id: node for node in everyone}
    findings, compared, empty = [], 0, []
    for reading in readings:
        running = {vm.provider_id(config.project): vm for vm in reading.vms if vm.running}
        if strangers := [vm.name for each, vm in running.items() if each not in by_id]:
            findings.append(_not_nodes(reading, strangers, cluster))
        if not (reading.pool.elastic and reading.machine):
            continue
        joined = [(vm, by_id[each]) for each, vm in running.items() if each in by_id]
        if current := [node for vm, node in joined if node.ready and _is_like_the_next(reading, vm)]:
            compared += 1
            findings += _differences(reading.mig.id, reading.machine, current, autoscalers or [Settings()])
        else:
            empty.append(reading.mig.id)
    for pool in config.pools:
        if pool.selector and not any(pool.selector.items() <= node.labels.items() for node in everyone):
            remedy = "compare it with `kubectl get nodes --show-labels`"
            findings.append(Finding("warning", f"the selector of pool {pool.name} matches no node", remedy))
    matching = compared and not any(reading.stale for reading in readings)
    yield from unless_any(
        findings, "every running VM is a node" + ", and they match their templates" * bool(matching)
    )
    if empty:
        yield Finding("skipped", f"there is no node yet to compare with the template of {some(empty)}")


def _not_nodes(reading: Reading, names: Sequence[str], cluster: Cluster) -> Finding:
    message = (
        f"{reading.mig.id} runs {counted(len(names), 'VM')} that the cluster has no node for ({some(names)})"
    )
    remedy = "unless they are still booting, check that the MIG belongs to this cluster"
    if any(name in cluster.nodes for name in names):
        remedy = "their nodes need spec.providerID gce://PROJECT/ZONE/NAME, from the cloud controller"
    if reading.pool.elastic:
        return Finding("error", f"{message}, and the autoscaler deletes such VMs after 15 minutes", remedy)
    return Finding("warning", message, remedy)


def _is_like_the_next(reading: Reading, vm: Vm) -> bool:
    """Not made from an older or a canary template, nor of another of a flexible MIG's types."""
    if not (vm.origin and reading.info):
        return True
    mig = reading.info.settings
    return vm.origin.is_from(template_url(mig)) and vm.origin.machine_type in ("", machine_type_name(mig, {}))


def _differences(
    group: str, machine: Machine, nodes: Sequence[Node], autoscalers: Sequence[Settings]
) -> Iterator[Finding]:
    # A node shows no GPU until its driver is installed.
    node = max(nodes, key=lambda each: (each.allocatable.gpu > 0, each.created))
    real = node.allocatable._replace(gpu=node.allocatable.gpu or machine.allocatable.gpu)
    if gap := allocatable.mismatch(machine.allocatable, real):
        yield Finding("warning", f"{node.name} has {gap}", f"correct it, or {group} is misjudged when empty")
    labels = [
        f"{key}={value}"
        for key, value in node.labels.items()
        if machine.labels.get(key) != value and (key in machine.labels or not _is_a_systems(key))
    ]
    if labels:
        message = f"{node.name} has labels that the template of {group} lacks: {some(labels)}"
        yield Finding("warning", message, "add them to the pool's template.labels, if pods select by them")
    # What only some nodes have was put there later, or has yet to be lifted.
    on_all = {t for t in node.taints if all(t in each.taints for each in nodes)}
    lasting = {t for t in on_all if not any(word in t.key for word in _PASSING_TAINTS)}
    differing = (lasting - set(machine.taints)) | (set(machine.taints) - set(node.taints))
    if taints := {t for t in differing if not any(each.is_temporary(t) for each in autoscalers)}:
        listed = some(f"{t.key}={t.value}:{t.effect}" for t in taints)
        message = f"{node.name} and the template of {group} differ in taints: {listed}"
        yield Finding(
            "warning", message, "list those that its nodes are born with in the pool's template.taints"
        )


def _is_a_systems(label: str) -> bool:
    return label.partition("/")[0].endswith(("kubernetes.io", "k8s.io", "gke.io", "cloud.google.com"))
