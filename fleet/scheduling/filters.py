"""The scheduler's filters that look at one node: selectors, taints, resources, host ports and volumes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from fleet.core.constraints import NAME_FIELD, ZONE_LABEL, Selector, Taint, tolerates
from fleet.core.resources import Resources
from fleet.model import volumes
from fleet.model.autoscaler import is_condition
from fleet.model.cluster import Workload
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod, PodTemplate
from fleet.model.volumes import Storage

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def selects(terms: Sequence[Selector], labels: Mapping[str, str], name: str = "") -> bool:
    """Whether a node matches one of the terms, if there are any."""
    return not terms or any(
        all(each.met_by(name if each.key == NAME_FIELD else labels.get(each.key)) for each in term)
        for term in terms
    )


def allows(info: NodeInfo, template: PodTemplate) -> bool:
    """Whether a pod is allowed on a node, other pods aside. `NodeTable` caches this for like nodes."""
    node = info.node
    if node.cordoned and not tolerates(template.tolerations, _CORDON):
        return False
    tolerated = not info.barring or all(tolerates(template.tolerations, taint) for taint in info.barring)
    return tolerated and selects(template.node_terms, node.labels, node.name)


def has_room(free: Resources, requests: Resources) -> bool:
    """A resource that a pod does not ask for may be overcommitted."""
    a, b, c, d, e = free
    v, w, x, y, z = requests
    return (v <= a or not v) and (w <= b or not w) and (x <= c or not x) and y <= d and (z <= e or not z)


def fits(info: NodeInfo, template: PodTemplate, free: Resources | None = None) -> bool:
    """Whether a pod is allowed on a node and has room: in what is free now, unless other room is given."""
    return has_room(free or info.free, template.requests) and allows(info, template)


def copies(free: Resources, requests: Resources) -> int:
    """How many pods of one size some room holds."""
    return max(0, min((has // asks for has, asks in zip(free, requests, strict=True) if asks), default=1))


def missing_daemons(info: NodeInfo, daemon_sets: Iterable[Workload]) -> list[Workload]:
    """The DaemonSets that should have a pod on a node and have none. Theirs tolerate its conditions."""
    running = {pod.template.workload for pod in info.daemons}
    info = info.but(barring=tuple([taint for taint in info.barring if not is_condition(taint)]))
    return [d for d in daemon_sets if d.template.workload not in running and allows(info, d.template)]


def fits_beside(info: NodeInfo, template: PodTemplate, residents: Sequence[Pod]) -> bool:
    """Whether a node's other pods leave a pod its host ports and extended resources."""
    left = Counter(dict(info.node.extended))
    for other in residents if template.extended else ():
        left.subtract(dict(other.template.extended))
    taken = (port for other in residents for port in other.template.host_ports)
    clash = any(port.clashes(wanted) for port in taken for wanted in template.host_ports)
    return not clash and all(left[name] >= amount for name, amount in template.extended)


def is_modelled(pod: Pod, storage: Storage) -> bool:
    """Whether all that limits where the pod can run is known."""
    template = pod.template
    return not (template.device_claims or template.inline_disks or (pod.claims and not storage.readable))


def mounts(
    info: NodeInfo, pod: Pod, residents: Sequence[Pod], storage: Storage, origin: Mapping[str, str]
) -> bool:
    """Whether a pod's volumes reach a node that can attach them. One that is not known keeps its zone."""
    labels = info.node.labels
    if not is_modelled(pod, storage) and origin and origin.get(ZONE_LABEL) != labels.get(ZONE_LABEL):
        return False
    if not (pod.node or storage.held.isdisjoint(pod.claims)):
        return False
    found = {key: storage.volume(key) for key in pod.claims if storage.readable}
    if not all(volume and selects(volume.node_terms, labels, info.name) for volume in found.values()):
        return False
    if any(storage.claims[key].deleted for key in found):
        return False
    if info.new and info.machine:
        limits: Mapping[str, int] = {volumes.DISK_DRIVER: volumes.disk_limit(info.machine)}
    else:
        limits = storage.limits[info.name].limits if info.name in storage.limits else {}
    attached = {key: storage.volume(key) for other in residents for key in other.claims if limits}
    drivers = Counter(volume.driver for volume in (attached | found).values() if volume)
    added = (volume.driver for key, volume in found.items() if volume and key not in attached)
    return all(drivers[driver] <= limits[driver] for driver in added if driver in limits)
