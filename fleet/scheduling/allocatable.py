"""The node that each elastic group would add next, with the DaemonSet pods that it would really get."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import msgspec

from fleet import tuning
from fleet.core import quantity
from fleet.core.constraints import HOST_LABEL, TYPE_LABEL, ZONE_LABEL
from fleet.core.resources import NOTHING, Resources
from fleet.model.nodes import Node, NodeInfo
from fleet.model.pods import Pod, PodTemplate
from fleet.model.reasons import Notice
from fleet.model.snapshot import Snapshot
from fleet.scheduling import filters
from fleet.scheduling.table import NodeTable
from fleet.state import State

_SHOWN: tuple[tuple[str, Callable[[int], str]], ...] = (
    ("cpu", quantity.show_cpu),
    ("memory", quantity.show_bytes),
    ("gpus", str),
    ("max_pods", str),
)


class NextNodes(NodeTable):
    def __init__(self, by_group: Mapping[str, NodeInfo]) -> None:
        super().__init__(list(by_group.values()))
        self.by_group = by_group

    def groups_for(self, template: PodTemplate) -> frozenset[str]:
        """The ids of the groups whose next node could run a pod."""
        return frozenset([info.group_id for info in self.takers(template)])


def next_nodes(snapshot: Snapshot, state: State) -> NextNodes:
    """A group's newest real node corrects its template, and the correction outlives it."""
    newest = {i.group_id: i for i in sorted(snapshot.elastic, key=lambda i: i.node.created) if _is_typical(i)}
    daemons, known, state.real_nodes, found = list(_daemons(snapshot)), state.real_nodes, {}, {}
    for id_, group in snapshot.groups.items():
        if not (group.elastic and (machine := group.machine)):
            continue
        key = f"{id_} {machine.type} {machine.allocatable[:]}"
        real, static = known.get(key, (None, ()))
        if seen := newest.get(id_):
            real = msgspec.structs.replace(seen.node, annotations={}, addresses=())
            static = tuple([p.template for p in seen.daemons if p.template.mirror and not p.terminating])
        if real:
            state.real_nodes[key] = real, static
        allocatable = real.allocatable if real else machine.allocatable
        labels = {ZONE_LABEL: group.zone, **machine.labels, HOST_LABEL: id_}
        node = Node(id_, allocatable, machine.capacity, "", labels, {}, machine.taints, machine.extended)
        if daemons:
            # DaemonSets also follow the labels that agents add, which only a real node shows.
            labelled = NodeInfo(msgspec.structs.replace(node, labels=real.labels) if real else node)
            static += tuple([each for each in daemons if filters.allows(labelled, each)])
        info = NodeInfo(node, tuple([Pod("", each) for each in static]))
        pool, price = snapshot.pools[group.pool], snapshot.margin.price(group)
        found[id_] = info.but(pool=pool, group=group, machine=machine, price=price, elastic=True, new=True)
    return NextNodes(found)


def mismatches(nodes: NextNodes) -> Iterator[Notice]:
    for id_, info in nodes.by_group.items():
        promised, real = info.machine and info.machine.allocatable, info.node.allocatable
        if promised and promised != real and (gap := mismatch(promised, real)):
            yield Notice("template-mismatch", id_, f"Nodes of {id_} have {gap}.")


def mismatch(template: Resources, real: Resources) -> str:
    """How a real node's allocatable differs from its template's, with the remedy; empty if it hardly does."""
    gaps = [
        f"{show(has)} {key} where the template says {show(said)} (set the pool's template.{key})"
        for (key, show), said, has in zip(_SHOWN, template, real, strict=False)
        if abs(said - has) > tuning.TEMPLATE_TOLERANCE * has
    ]
    return ", and ".join(gaps)


def _daemons(snapshot: Snapshot) -> Iterator[PodTemplate]:
    """Admission adds to a template: a LimitRange's defaults, and whatever else its newest pod shows."""
    cluster = snapshot.cluster
    pods = [pod for info in cluster.nodes.values() for pod in info.daemons] if cluster.daemon_sets else []
    running = {p.template.workload: p.template.requests for p in sorted(pods, key=lambda p: p.created)}
    for each in cluster.daemon_sets:
        defaults = cluster.default_requests.get(each.namespace, NOTHING)
        stated = each.template.requests.plus(Resources(*map(int.__mul__, each.unstated, defaults)))
        requests = Resources(*map(max, stated, running.get(each.template.workload, NOTHING)))
        yield replace(each.template, requests=requests)


def _is_typical(info: NodeInfo) -> bool:
    """Not of an earlier instance template, and not still waiting for its GPU driver."""
    node, group = info.node, info.group
    if not (group and (machine := group.machine)) or node.provider_id in group.machines:
        return False
    same_type = node.labels.get(TYPE_LABEL, machine.type) == machine.type
    equipped = node.allocatable.gpu > 0 or not machine.allocatable.gpu
    return node.allocatable.cpu > 0 and same_type and equipped
