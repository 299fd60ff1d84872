"""What the scheduler does not check: whether a pod would work on a node that it is allowed on."""

from collections.abc import Mapping, Sequence

from fleet import volumes
from fleet.cluster import Pod, Shape, WorkloadId
from fleet.constraints import ARCH_LABEL, OS_LABEL, TYPE_LABEL, Taint, Toleration, tolerates
from fleet.groups import Machine
from fleet.scene import Scene
from fleet.volumes import DISK_DRIVER, Storage

Labels = Mapping[str, str]
Platform = tuple[tuple[str, str], ...]


def disk_types(pod: Pod, storage: Storage) -> set[str]:
    """The types of a pod's Compute Engine disks. A volume that may be one, of unknown type, is ""."""
    found = [storage.volume(key) for key in pod.claims]
    types = {each.disk_type if each else "" for each in found if not each or each.driver == DISK_DRIVER}
    return types | {""} if pod.shape.inline_disks else types


def fault(shape: Shape, disks: set[str], origin: Labels, labels: Labels, taints: Sequence[Taint]) -> str:
    """Why a pod that works on `origin` might not on another node, as a phrase about that node."""
    for key in (ARCH_LABEL, OS_LABEL):
        value = labels.get(key)
        if value and value != origin.get(key, value) and not _admits(shape, key, value, taints):
            return f"is {value}, which the pod's spec does not name"
    for disk in disks:
        if not volumes.attaches(disk, labels, origin):
            machine = labels.get(TYPE_LABEL, "of unknown type")
            return f"is {machine}, which may not attach its {disk or 'persistent'} disk"
    return ""


def unsuited(scene: Scene) -> dict[str, frozenset[str]]:
    """By group, the pending pods that may not work there, going by their disks and running replicas."""
    storage = scene.cluster.storage
    pods = [p for p in scene.cluster.pending if p.unschedulable and (p.claims or scene.mixes_platforms)]
    platforms: dict[WorkloadId | None, set[Platform]] = {}
    for host in scene.cluster.hosts.values() if pods and scene.mixes_platforms else ():
        platform = tuple((key, host.node.labels.get(key, "")) for key in (ARCH_LABEL, OS_LABEL))
        for pod in host.pods:
            if pod.shape.workload and (pod.ready or pod.terminating):
                platforms.setdefault(pod.shape.workload, set()).add(platform)
    alike: dict[tuple[Shape, frozenset[str]], list[str]] = {}
    for pod in pods:
        alike.setdefault((pod.shape, frozenset(disk_types(pod, storage))), []).append(pod.uid)

    def suits(shape: Shape, disks: frozenset[str], machine: Machine) -> bool:
        homes = platforms.get(shape.workload) or {()}
        works = any(not fault(shape, set(), dict(home), machine.labels, machine.taints) for home in homes)
        return works and all(volumes.attaches(disk, machine.labels, {}) for disk in disks)

    return {
        id_: frozenset(uids)
        for id_, group in scene.groups.items()
        if alike and group.elastic and (machine := group.machine)
        if (uids := [uid for kind, some in alike.items() if not suits(*kind, machine) for uid in some])
    }


def _admits(shape: Shape, key: str, value: str, taints: Sequence[Taint]) -> bool:
    """By an affinity that lists it, or by a toleration that names the taint which guards it."""
    terms = (*shape.node_terms, *shape.preferred_node_terms)
    if any(each.key == key and each.operator == "In" and value in each.values for t in terms for each in t):
        return True
    named: list[Toleration] = [each for each in shape.tolerations if each.key]
    return any(taint.value == value and tolerates(named, taint) for taint in taints)
