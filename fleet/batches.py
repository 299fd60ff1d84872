"""Mixed purchases: fill large nodes with most of a batch, and buy smaller ones for the rest.

The autoscaler buys one machine type a loop, and as many as the pending pods need. An expander cannot change
that count, but a group's maximum can. So a group whose last node would be a poor buy is capped one node
short, and the pods left over get their own choice in the next loop.

While nodes boot, the autoscaler deals the pending pods round them in no set order, and buys again whenever
a large pod is left with no place. So once the ordered nodes would hold them all, every group is capped.
"""

import math
from collections import Counter
from dataclasses import replace

from fleet import fit
from fleet.cluster import Pod, Shape
from fleet.groups import Group
from fleet.outlook import Outlook
from fleet.plan import Advice
from fleet.resources import Resources, total
from fleet.scene import Scene

MOST_NODES = 50
"""In a larger batch, one node more or less does not matter."""
MOST_SHAPES = 200
LEAST_GAIN = 0.03
"""As a share of the node not bought. The rest of the batch waits one loop longer for it."""
TRUST = 300.0
"""A pod that has waited this long may be stuck on something that we cannot see, so it is bought for."""

Batch = list[tuple[Shape, int]]


def waiting(scene: Scene, advice: Advice) -> Batch:
    """The pods that the autoscaler would buy for, largest first, less those whose nodes are coming."""
    return _uncovered(scene, advice, _unplaced(scene))


def capped(scene: Scene, advice: Advice) -> tuple[Advice, float]:
    """The advice with the sizes that groups should stop at for now, and when to think again."""
    if not (scene.config.features.mixed_purchases and (pods := _hopeful(scene))):
        return advice, math.inf
    trusted_until = min([pod.created + TRUST if _is_plain(pod.shape) else -math.inf for pod in pods])
    sizes = {g.id: g.target for g in scene.groups.values() if g.elastic and scene.now < trusted_until}
    if batch := _uncovered(scene, advice, pods):
        caps = _mixed(scene, advice, batch)
    else:
        caps = sizes if scene.coming.total() > 1 else {}
    return replace(advice, caps=caps, capped_at=sizes), trusted_until


def _unplaced(scene: Scene) -> list[Pod]:
    pending = scene.cluster.pending
    return [pod for pod in pending if pod.unschedulable and not (pod.shape.per_node or pod.shape.expendable)]


def _hopeful(scene: Scene) -> list[Pod]:
    """Not the pods that suit no machine, once the autoscaler has had long enough to show otherwise."""
    pods, long_ago = _unplaced(scene), scene.now - TRUST
    machines = [group.machine for group in scene.groups.values() if group.elastic and group.machine]
    old = {pod.shape for pod in pods if pod.created <= long_ago}
    hopeless = {s for s in old if len(old) <= MOST_SHAPES and not any(fit.takes(m, s) for m in machines)}
    return [pod for pod in pods if pod.shape not in hopeless]


def _is_plain(shape: Shape) -> bool:
    """Whether it needs nothing of a suitable node but room."""
    return not (shape.claims or shape.host_ports or shape.extended or shape.pod_terms or shape.spreads)


def _uncovered(scene: Scene, advice: Advice, pods: list[Pod]) -> Batch:
    batch = list(Counter(pod.shape for pod in pods).items())
    batch.sort(key=lambda each: each[0].requests, reverse=True)
    for group in scene.groups.values() if len(batch) <= MOST_SHAPES else ():
        for _ in range(min(scene.coming[group.id], MOST_NODES) if group.can_grow else 0):
            _, batch = fill_one(batch, group, advice)
    return batch


def _mixed(scene: Scene, advice: Advice, batch: Batch) -> dict[str, int]:
    if sum(count for _, count in batch) < 2 or len(batch) > MOST_SHAPES:
        return {}
    groups = [group for group in scene.groups.values() if group.can_grow]
    lasts = {g.id: loads for g in groups if 1 < len(loads := _fill(batch, g, advice)[0]) <= MOST_NODES}
    if not lasts:
        return {}
    outlook = Outlook(advice, list(scene.groups.values()))

    def net_cost(group: Group, load: Batch) -> float:
        assert group.machine
        loads, rest = _fill(load, group, advice)
        if rest:
            return math.inf
        price, room, count = group.machine.price, advice.rooms[group.id].usable, len(loads)
        used = total([shape.requests.times(pods) for shape, pods in load])
        return price * count - outlook.worth(group.id, room, price, count, used)

    result = {}
    for id_, loads in lasts.items():
        group = scene.groups[id_]
        assert group.machine
        rank = scene.pools[group.pool].priority
        rivals = [
            g
            for g in groups
            if g.machine and g.machine.price < group.machine.price and scene.pools[g.pool].priority >= rank
        ]
        best = min([net_cost(rival, loads[-1]) for rival in rivals], default=math.inf)
        if best < net_cost(group, loads[-1]) - LEAST_GAIN * group.machine.price:
            result[id_] = group.target + len(loads) - 1
    return result


def _fill(batch: Batch, group: Group, advice: Advice) -> tuple[list[Batch], Batch]:
    """The pods on each new node of a group, up to one node past the most, and the rest."""
    loads = list[Batch]()
    while batch and len(loads) <= MOST_NODES:
        taken, batch = fill_one(batch, group, advice)
        if not taken:
            break
        loads.append(taken)
    return loads, batch


def fill_one(batch: Batch, group: Group, advice: Advice) -> tuple[Batch, Batch]:
    """The pods that one new node takes, largest first, and the rest."""
    assert group.machine
    free: Resources = advice.rooms[group.id].usable
    taken, rest = [], []
    for shape, count in batch:
        fits = 0
        if free.holds(shape.requests) and fit.suits(shape, group.machine.labels, group.machine.taints):
            fits = min(count, fit.copies(free, shape.requests))
            free = free.minus(shape.requests.times(fits))
            taken.append((shape, fits))
        if fits < count:
            rest.append((shape, count - fits))
    return taken, rest
