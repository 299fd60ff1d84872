"""Mixed purchases: fill large nodes with most of a batch, and buy a smaller one for the rest.

The autoscaler buys one machine type a loop, and as many as the pending pods need. An expander cannot change
that count, but a group's maximum can. So a group whose last node would be a poor buy is capped one node
short, and the pods left over get their own choice in the next loop. A cap always leaves room to grow.
"""

from collections import Counter

from fleet import fit
from fleet.cluster import Shape
from fleet.groups import Group
from fleet.outlook import Outlook
from fleet.plan import Advice
from fleet.resources import Resources, total
from fleet.scene import Scene

MOST_NODES = 50
"""In a larger batch, one node more or less does not matter."""
MOST_SHAPES = 200
LEAST_GAIN = 0.1
"""As a share of the node not bought. The rest of the batch waits one loop longer for it."""

Batch = list[tuple[Shape, int]]


def waiting(scene: Scene, advice: Advice) -> Batch:
    """The pods that the autoscaler would buy for, largest first, less those whose nodes are coming."""
    shapes = Counter(pod.shape for pod in scene.cluster.pending if pod.unschedulable)
    batch = [(shape, count) for shape, count in shapes.items() if not (shape.per_node or shape.expendable)]
    batch.sort(key=lambda each: each[0].requests, reverse=True)
    for group in scene.groups.values() if len(batch) <= MOST_SHAPES else ():
        for _ in range(min(scene.coming[group.id], MOST_NODES) if group.can_grow else 0):
            _, batch = fill_one(batch, group, advice)
    return batch


def caps(scene: Scene, advice: Advice) -> dict[str, int]:
    batch = waiting(scene, advice) if scene.config.features.mixed_purchases else []
    if sum(count for _, count in batch) < 2 or len(batch) > MOST_SHAPES:
        return {}
    groups = [group for group in scene.groups.values() if group.can_grow]
    lasts = {}
    for group in groups:
        left, loads = batch, list[Batch]()
        while len(loads) <= MOST_NODES:
            taken, left = fill_one(left, group, advice)
            if not taken:
                if len(loads) > 1:
                    lasts[group.id] = (len(loads), loads[-1])
                break
            loads.append(taken)
    if not lasts:
        return {}
    outlook = Outlook(advice, list(scene.groups.values()))

    def net_cost(group: Group, load: Batch) -> float:
        assert group.machine
        price, used = group.machine.price, total([shape.requests.times(count) for shape, count in load])
        return price - outlook.worth(group.id, advice.rooms[group.id].usable, price, 1, used)

    result = {}
    for id_, (count, load) in lasts.items():
        group = scene.groups[id_]
        assert group.machine
        rank = scene.pools[group.pool].priority
        rivals = [
            g
            for g in groups
            if g.machine and g.machine.price < group.machine.price and scene.pools[g.pool].priority >= rank
        ]
        costs = [net_cost(rival, load) for rival in rivals if not fill_one(load, rival, advice)[1]]
        if costs and min(costs) < net_cost(group, load) - LEAST_GAIN * group.machine.price:
            result[id_] = group.target + count - 1
    return result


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
