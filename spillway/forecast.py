"""What would be bought for the pending pods. A dry run freezes every group, so the autoscaler never asks."""

from fleet import batches, forecast
from fleet.batches import Batch, size
from fleet.choice import Offer
from fleet.plan import Advice
from fleet.scene import Scene
from spillway.terminal import counted, dollars

MOST_SHAPES, MOST_PODS = 20, 1000
"""A forecast is made for each report, so it looks no further than this."""


def purchases(scene: Scene, advice: Advice) -> list[str]:
    """One line for each loop of the autoscaler, then one for the pods that are left."""
    waiting = batches.waiting(scene, advice)
    batch = _first_of(waiting)
    made, rest = forecast.purchases(scene, advice, batch)
    lines, more = [_bought(scene, offer) for offer, _ in made], size(waiting) - size(batch)
    if len(made) == forecast.MOST_PURCHASES:
        more += size(rest)
    elif rest:
        lines.append(f"leave {counted(size(rest), 'pod')} pending: no pool that may grow has room")
    if more:
        lines.append(f"go on to {counted(more, 'more pending pod')}")
    return lines


def _bought(scene: Scene, offer: Offer) -> str:
    machine = scene.groups[offer.group].machine
    assert machine
    return (
        f"buy {offer.count} x {machine.type} in {offer.group} at "
        f"{dollars(offer.count * machine.price)}/h, for {counted(len(offer.pods), 'pending pod')}"
    )


def _first_of(waiting: Batch) -> Batch:
    batch: Batch = []
    for shape, count in waiting[:MOST_SHAPES]:
        if taken := min(count, MOST_PODS - size(batch)):
            batch.append((shape, taken))
    return batch
