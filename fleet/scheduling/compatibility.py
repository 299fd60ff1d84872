"""What the scheduler does not check: whether a pod would work, and last, on a node that it is allowed on."""

from collections.abc import Collection, Mapping

from fleet.catalog import from_nodes
from fleet.core.constraints import ARCH_LABEL, OS_LABEL, TYPE_LABEL, tolerates
from fleet.model import volumes
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod, PodTemplate
from fleet.model.snapshot import Snapshot
from fleet.model.volumes import DISK_DRIVER, Storage
from fleet.scheduling.allocatable import NextNodes

SPOT = "is a Spot VM"
"""How the fault of a Spot node ends."""


def disk_types(pod: Pod, storage: Storage) -> tuple[str, ...]:
    """The types of a pod's Compute Engine disks. A volume that may be one, of unknown type, is ""."""
    found = map(storage.volume, pod.claims)
    types = [each.disk_type if each else "" for each in found if not each or each.driver == DISK_DRIVER]
    return tuple(dict.fromkeys(types + [""] * pod.template.inline_disks))


def fault(template: PodTemplate, disks: Collection[str], origin: Mapping[str, str], info: NodeInfo) -> str:
    """Why a pod that works on a node with the labels `origin` might not on another."""
    labels, name = info.node.labels, _name(info)
    for key in (ARCH_LABEL, OS_LABEL):
        value = labels.get(key)
        if value and value != origin.get(key, value) and not _admits(template, key, value, info):
            return f"{name} is {value}, which the pod's spec does not name"
    for disk in disks:
        if not volumes.attaches(disk, labels, origin):
            machine = labels.get(TYPE_LABEL, "of unknown type")
            return f"{name} is {machine}, which may not attach its {disk or 'persistent'} disk"
    return ""


def is_spot(info: NodeInfo) -> bool:
    """Whether it is, or may turn out to be. Only its labels tell of a node outside every MIG."""
    if info.new and info.group:
        return info.group.spot
    return info.machine.spot if info.machine else from_nodes.is_spot(info.node)


def kept_off_spot(snapshot: Snapshot, pod: Pod) -> str:
    """What a running pod is that must not be moved to Spot, or nothing."""
    template, home = pod.template, snapshot.nodes.get(pod.node)
    if not (snapshot.config.features.keep_off_spot and home and template.workload) or is_spot(home):
        return ""
    if template.workload.startswith("StatefulSet "):
        return "a StatefulSet's"
    # A rollout or a surge gives one replica a second pod for a while.
    deployment = snapshot.deployments.get(template.workload)
    alone = snapshot.replicas[template.workload] <= 1 or (deployment and deployment.replicas == 1)
    return "its workload's only replica" if alone and not (template.job or template.placeholder) else ""


def spot_fault(info: NodeInfo) -> str:
    return f"{_name(info)} {SPOT}" if is_spot(info) else ""


def unsuited(snapshot: Snapshot, next_nodes: NextNodes) -> dict[str, frozenset[str]]:
    """By group, the pending pods that may not work there, going by their disks and running replicas."""
    pods = [pod for pod in snapshot.unschedulable if pod.claims or snapshot.mixes_platforms]
    platforms: dict[str, set[tuple[tuple[str, str], ...]]] = {pod.template.workload: set() for pod in pods}
    for info in snapshot.nodes.values() if pods and snapshot.mixes_platforms else ():
        platform = tuple((key, info.node.labels.get(key, "")) for key in (ARCH_LABEL, OS_LABEL))
        for template in (pod.template for pod in info.pods if pod.ready or pod.terminating):
            if template.workload and template.workload in platforms:
                platforms[template.workload].add(platform)
    alike: dict[tuple[str, tuple[str, ...]], list[Pod]] = {}
    for pod in pods:
        alike.setdefault((pod.template.workload, disk_types(pod, snapshot.cluster.storage)), []).append(pod)
    found: dict[str, list[str]] = {}
    for (workload, disks), some in alike.items():
        homes = [dict(home) for home in platforms[workload]]
        for id_, info in next_nodes.by_group.items() if homes or disks else ():
            strange = homes and all(fault(some[0].template, (), home, info) for home in homes)
            if strange or fault(some[0].template, disks, {}, info):
                found.setdefault(id_, []).extend(pod.uid for pod in some)
    return {id_: frozenset(uids) for id_, uids in found.items()}


def _name(info: NodeInfo) -> str:
    return f"a node of {info.group_id}" if info.new else info.name


def _admits(template: PodTemplate, key: str, value: str, info: NodeInfo) -> bool:
    """By an affinity that lists it, or by a toleration that names the taint which guards it."""
    terms = (*template.node_terms, *template.preferred_node_terms)
    if any(each.key == key and each.operator == "In" and value in each.values for t in terms for each in t):
        return True
    named = [each for each in template.tolerations if each.key]
    return any(taint.value == value and tolerates(named, taint) for taint in info.barring)
