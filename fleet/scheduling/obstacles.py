"""Why a pod cannot be bound to a node, in words. The simulation says whether; this only names the rule."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import msgspec

from fleet.core import quantity
from fleet.core.constraints import NAME_FIELD, Requirement, Selector, tolerates
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod, PodTemplate
from fleet.model.volumes import Storage
from fleet.scheduling import filters
from fleet.scheduling.simulation import SimulatedNode, Simulation

_RESOURCES: tuple[tuple[str, Callable[[int], str]], ...] = (
    ("CPU", quantity.show_cpu),
    ("memory", quantity.show_bytes),
    ("GPU", str),
    ("room for pods", str),
    ("ephemeral storage", quantity.show_bytes),
)


def obstacles(simulation: Simulation, pod: Pod, nodes: Sequence[SimulatedNode]) -> list[str]:
    """For each node, what keeps the pod off it, or nothing. Like nodes get the same words."""
    storage, willing = simulation.snapshot.cluster.storage, set(simulation.accepting(pod, nodes))
    found = {node: "" if node in willing else next(_own(node, pod, storage), None) for node in nodes}
    if rest := [node for node in nodes if found[node] is None]:
        for words, template in _each_rule(pod.template):
            willing = set(simulation.accepting(msgspec.structs.replace(pod, template=template), rest))
            found |= {node: words for node in rest if node not in willing and not found[node]}
    return ["the scheduler's filters rule it out" if why is None else why for why in found.values()]


def _own(node: SimulatedNode, pod: Pod, storage: Storage) -> Iterator[str]:
    """What the node itself has against the pod, the hardest to change first."""
    info, template = node.info, pod.template
    if not filters.selects(template.node_terms, info.node.labels, info.name):
        yield f"the pod's node selector or affinity asks for {_unmet(template.node_terms, info)}"
    if info.node.cordoned and not filters.allows(info.but(barring=()), template):
        yield "it is cordoned"
    for key, value, effect in (t for t in info.barring if not tolerates(template.tolerations, t)):
        yield f"the pod does not tolerate the taint {key}{value and '=' + value}:{effect}"
    for (name, show), asked, room, free in zip(
        _RESOURCES, template.requests, info.room, node.free, strict=True
    ):
        if asked > max(0, free if info.new else room):
            yield f"the pod asks for {show(asked)} {name}, and an empty node offers {show(room)}"
    for name, asked in template.extended:
        if asked > (has := dict(info.node.extended).get(name, 0)):
            yield f"the pod asks for {asked} {name}, and an empty node offers {has}"
    yield from _volumes(info, pod, storage)
    for (name, _), asked, free in zip(_RESOURCES, template.requests, node.free, strict=True):
        if asked > max(0, free):
            yield f"too little {name} is free"
    residents = info.pods + node.arrivals
    if template.host_ports and not filters.fits_beside(info, replace(template, extended=()), residents):
        yield f"host port {' or '.join(str(each.port) for each in template.host_ports)} is taken"
    if not filters.fits_beside(info, template, residents):
        yield f"too little {' or '.join(name for name, _ in template.extended)} is free"
    if pod.claims and not filters.mounts(info, pod, residents, storage, {}):
        yield "it cannot attach that many disks"


def _volumes(info: NodeInfo, pod: Pod, storage: Storage) -> Iterator[str]:
    for key in pod.claims if storage.readable else ():
        claim, volume = storage.claims.get(key), storage.volume(key)
        if claim is None or claim.deleted:
            yield f"claim {key} {'is being deleted' if claim else 'does not exist'}"
        elif volume is None:
            yield f"claim {key} is bound to no volume"
        elif key in storage.held:
            yield f"claim {key} is ReadWriteOncePod, and another pod has it"
        elif not filters.selects(volume.node_terms, info.node.labels, info.name):
            yield f"the volume of claim {key} needs {_unmet(volume.node_terms, info)}"


def _each_rule(template: PodTemplate) -> Iterator[tuple[str, PodTemplate]]:
    """The pod with none of its rules about other pods, and then with each of them."""
    bare = replace(template, pod_terms=(), spreads=())
    yield "another pod's anti-affinity keeps it off", bare
    required = [term for term in template.pod_terms if term.required]
    if near := tuple([term for term in required if not term.anti]):  # These hold only together.
        wanted = " and ".join(f"{_show(term.selector)} in its {term.topology_key}" for term in near)
        yield f"the pod's affinity needs a pod with {wanted}", replace(bare, pod_terms=near)
    for term in (term for term in required if term.anti):
        words = (
            f"the pod's anti-affinity forbids a pod with {_show(term.selector)} in its {term.topology_key}"
        )
        yield words, replace(bare, pod_terms=(term,))
    if spreads := [f"{s.topology_key} (maxSkew {s.max_skew})" for s in template.spreads if s.required]:
        words = f"it would break the pod's spread over {' or '.join(spreads)}"
        yield words, replace(bare, spreads=template.spreads)


def _unmet(terms: Sequence[Selector], info: NodeInfo) -> str:
    unmet = ([r for r in term if not filters.selects(((r,),), info.node.labels, info.name)] for term in terms)
    return " or ".join(dict.fromkeys(map(_show, unmet)))


def _show(requirements: Sequence[Requirement]) -> str:
    """As kubectl writes a selector."""

    def one(key: str, operator: str, values: tuple[str, ...]) -> str:
        if operator in ("Exists", "DoesNotExist"):
            return key if operator == "Exists" else f"!{key}"
        if operator == "In" and len(values) == 1:
            return f"node {values[0]}" if key == NAME_FIELD else f"{key}={values[0]}"
        return f"{key} {operator.lower()} ({','.join(values)})"

    return ",".join(one(*each) for each in requirements) or "any labels"
