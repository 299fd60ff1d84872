"""What would be bought for the pending pods. A dry run freezes every group, so the autoscaler never asks.

This stands in for its offers, by requests, selectors and taints alone. The expander's own rule
makes each choice.
"""

from collections import Counter
from dataclasses import replace

from fleet import batches
from fleet.batches import Batch
from fleet.bounds import bounds
from fleet.choice import Offer, choose
from fleet.cluster import Shape
from fleet.groups import Group
from fleet.plan import Advice
from fleet.scene import Scene
from spillway.terminal import counted, dollars

MOST_SHAPES, MOST_PODS, MOST_PURCHASES = 20, 1000, 10
"""A forecast is made for each report, so it looks no further than this."""


def purchases(scene: Scene, advice: Advice) -> list[str]:
    """One line for each loop of the autoscaler, then one for the pods that are left."""
    waiting = batches.waiting(scene, advice)
    batch = _first_of(waiting)
    unseen = _size(waiting) - _size(batch)
    groups, lines = dict(scene.groups), list[str]()
    while batch and len(lines) < MOST_PURCHASES:
        listed = list(groups.values())
        limits = bounds(scene.config, listed, advice, scene.now)
        packed = {g.id: _pack(batch, g, limits[g.id].max - g.target, advice) for g in listed if g.can_grow}
        offers = [offer for offer, _ in packed.values() if offer.count]
        chosen = choose(offers, scene.config, listed, advice).group if offers else None
        if chosen is None:
            lines.append(f"leave {counted(_size(batch), 'pod')} pending: no pool that may grow has room")
            batch = []
            break
        group, (offer, batch) = groups[chosen], packed[chosen]
        assert group.machine
        lines.append(
            f"buy {offer.count} x {group.machine.type} in {chosen} at "
            f"{dollars(offer.count * group.machine.price)}/h, for {counted(len(offer.pods), 'pending pod')}"
        )
        groups[chosen] = replace(group, target=group.target + offer.count)
        advice = replace(advice, caps={}, capped_at={})  # They were for the whole batch.
    if more := unseen + _size(batch):
        lines.append(f"go on to {counted(more, 'more pending pod')}")
    return lines


def _size(batch: Batch) -> int:
    return sum(count for _, count in batch)


def _first_of(waiting: Batch) -> Batch:
    batch: Batch = []
    for shape, count in waiting[:MOST_SHAPES]:
        if taken := min(count, MOST_PODS - _size(batch)):
            batch.append((shape, taken))
    return batch


def _pack(batch: Batch, group: Group, most: int, advice: Advice) -> tuple[Offer, Batch]:
    """Up to `most` new nodes of a group, and the pods that they leave out."""
    loads, batch = batches.fill(batch, group, advice, most)
    placed = sum([Counter(dict(load)) for load in loads], Counter[Shape]())
    # Offers are compared pod by pod, so the nth pod of a shape has the same name in each.
    pods = {f"{id(shape)}/{n}": shape.requests for shape, count in placed.items() for n in range(count)}
    return Offer(group.id, len(loads), pods), batch
