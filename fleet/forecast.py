"""What the autoscaler would buy for some pending pods.

This stands in for its offers, by requests, selectors and taints alone. The expander's own rule makes each
choice.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from fleet import batches
from fleet.batches import Batch
from fleet.bounds import bounds
from fleet.choice import Offer, choose
from fleet.cluster import Shape
from fleet.groups import Group
from fleet.plan import Advice
from fleet.scene import Scene

MOST_PURCHASES = 10


class Purchase(NamedTuple):
    offer: Offer
    reason: str


def purchases(scene: Scene, advice: Advice, batch: Batch) -> tuple[list[Purchase], Batch]:
    """One purchase for each loop of the autoscaler, and the pods that are left."""
    made = list[Purchase]()
    while batch and len(made) < MOST_PURCHASES:
        groups = list(scene.groups.values())
        advice = replace(advice, caps=batches.mixed(scene, advice, batch), floors={}, in_step=False)
        limits = bounds(scene.config, groups, advice, scene.now)
        packed = {g.id: _pack(batch, g, limits[g.id].max - g.target, advice) for g in groups if g.can_grow}
        offers = [offer for offer, _ in packed.values() if offer.count]
        if not (offers and (choice := choose(offers, scene.config, groups, advice)).group):
            break
        offer, batch = packed[choice.group]
        made.append(Purchase(offer, choice.reason))
        groups = [replace(g, target=g.target + offer.count) if g.id == offer.group else g for g in groups]
        scene = Scene(scene.config, groups, scene.cluster, scene.now)
    return made, batch


def _pack(batch: Batch, group: Group, most: int, advice: Advice) -> tuple[Offer, Batch]:
    """Up to `most` new nodes of a group, and the pods that they leave out."""
    loads, batch = batches.fill(batch, group, advice, most)
    placed = sum([Counter(dict(load)) for load in loads], Counter[Shape]())
    # Offers are compared pod by pod, so the nth pod of a shape has the same name in each.
    pods = {f"{id(shape)}/{n}": shape.requests for shape, count in placed.items() for n in range(count)}
    return Offer(group.id, len(loads), pods), batch
