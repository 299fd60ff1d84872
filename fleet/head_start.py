"""A head start for pods that ask for GPUs.

The autoscaler buys nothing for 30 s after such a pod appears, in case more follow. Spillway sees when they
have stopped coming, and orders their nodes then, through a group's minimum. Each pod gets one such order at
most, and none before the autoscaler's --new-pod-scale-up-delay is known to be over. Whatever is in doubt, or
left over, is the autoscaler's to buy as usual.
"""

from dataclasses import replace

from fleet import batches, fit, forecast
from fleet.cluster import Pod, Shape
from fleet.plan import Advice, Notice
from fleet.resources import NOTHING, Resources, total
from fleet.review import Review
from fleet.scene import Scene, Site

QUIET = 3.0
"""Seconds without a new pod that end a batch. Creation times are cut to whole seconds."""
LATEST = 25.0
"""An order not placed by the time that a pod is this old is withdrawn, so the autoscaler can buy."""


def order(review: Review, advice: Advice, bought_at: float) -> tuple[Advice, tuple[Notice, ...]]:
    """The advice with any order added, and why. `bought_at` is when a group was last seen to grow."""
    scene = review.scene
    unplaced = batches.unplaced(scene)
    pods = [pod for pod in unplaced if pod.shape.requests.gpu]
    young = [pod for pod in pods if pod.created > max(bought_at, scene.now - LATEST)]
    if not (scene.config.features.gpu_head_start and young and len(pods) <= batches.MOST_NODES):
        return advice, ()
    newest = max(young, key=lambda pod: (pod.created, pod.key))
    quiet = max(QUIET, scene.autoscaler.scale_up_delay + 1)
    review.wake(newest.created + quiet)
    review.wake(min(pod.created for pod in young) + LATEST)
    if scene.now < newest.created + quiet or not _are_simple(scene, pods, unplaced):
        return advice, ()
    if batches.uncovered(scene, advice, [pod for pod in pods if pod not in young], scene.blank):
        return advice, ()
    purchases, _ = forecast.purchases(scene, advice, batches.uncovered(scene, advice, pods, scene.blank))
    if not purchases:
        return advice, ()
    floors = dict(advice.floors)
    for offer, _ in purchases:
        floors[offer.group] = floors.get(offer.group, scene.sizes[offer.group]) + offer.count
    reasons = "; then ".join(purchase.reason for purchase in purchases)
    why = Notice("head-start", newest.key, f"Ordered at once for GPU pod {newest.key}: {reasons}")
    # Every group is capped meanwhile, or one loop of the autoscaler could buy for the same pods twice.
    return replace(advice, floors=floors, caps=scene.sizes, in_step=True), (why,)


def _are_simple(scene: Scene, pods: list[Pod], unplaced: list[Pod]) -> bool:
    """Whether the autoscaler is sure to find that these pods need new nodes, and nothing else."""
    shapes = {pod.shape for pod in pods}
    if any(pod.provided_for or pod.terminating for pod in pods) or not all(map(batches.is_plain, shapes)):
        return False
    if any(not scene.groups[id_].can_grow for id_ in scene.coming):
        return False  # Those nodes may or may not come.
    others = {pod.shape for pod in unplaced} - shapes
    machines = [
        g.machine for g in scene.groups.values() if g.can_grow and g.machine and g.machine.allocatable.gpu
    ]
    if any(fit.takes(machine, shape) for machine in machines for shape in others):
        return False  # Those pods would share the nodes, so all are best bought for together.
    rooms = [(site, room) for site in scene.sites.values() if (room := _room(site)).gpu > 0]
    return not any(
        room.holds(s.requests) and _may_suit(scene, site, s) for site, room in rooms for s in shapes
    )


def _room(site: Site) -> Resources:
    """What a GPU node will have free, once its driver is in and its terminating pods have gone."""
    node, machine = site.host.node, site.machine
    gpus = max(node.allocatable.gpu, machine.allocatable.gpu if machine else 0)
    if (
        not gpus or site.leaving or (site.elastic and site.starting and not site.host.evictees)
    ):  # The last kind counts as coming.
        return NOTHING
    staying = [shape.requests.times(pods) for shape, pods in site.host.shapes.items()]
    return node.allocatable._replace(gpu=gpus).minus(total(staying))


def _may_suit(scene: Scene, site: Site, shape: Shape) -> bool:
    """Now, or once its start-up taints are off."""
    node, machine = site.host.node, site.machine
    lasting = [taint for taint in node.taints if not scene.autoscaler.is_temporary(taint)]
    as_promised = bool(machine and fit.suits(shape, machine.labels, machine.taints))
    return as_promised or fit.suits(shape, node.labels, lasting, node.name)
