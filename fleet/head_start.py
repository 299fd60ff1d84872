"""A head start for pods that ask for GPUs.

The autoscaler buys nothing for 30 s after such a pod appears, in case more follow. Spillway sees when they
have stopped coming, and orders their nodes then, through a group's minimum. Each pod gets one such order at
most. Whatever is in doubt, or left over, is the autoscaler's to buy as usual.
"""

from dataclasses import replace

from fleet import batches, fit, forecast
from fleet.cluster import Pod, Shape
from fleet.plan import Advice, Notice
from fleet.review import Review
from fleet.scene import Scene, Site

QUIET = 3.0
"""Seconds without a new pod that end a batch. Creation times are cut to whole seconds."""
LATEST = 25.0
"""An order not placed by the time that a pod is this old is withdrawn, so the autoscaler can buy."""


def order(review: Review, advice: Advice, bought_at: float) -> tuple[Advice, tuple[Notice, ...]]:
    """The advice with any order added, and why. `bought_at` is when a group was last seen to grow."""
    scene = review.scene
    pods = [pod for pod in batches.unplaced(scene) if pod.shape.requests.gpu]
    young = [pod for pod in pods if pod.created > max(bought_at, scene.now - LATEST)]
    if not (scene.config.features.gpu_head_start and young and _are_simple(scene, pods)):
        return advice, ()
    newest = max(young, key=lambda pod: (pod.created, pod.key))
    review.wake(newest.created + QUIET)
    review.wake(min(pod.created for pod in young) + LATEST)
    older = [pod for pod in pods if pod not in young]
    if scene.now < newest.created + QUIET or batches.uncovered(scene, advice, older, scene.coming):
        return advice, ()
    purchases, _ = forecast.purchases(scene, advice, batches.uncovered(scene, advice, pods, scene.coming))
    if not purchases:
        return advice, ()
    floors = dict(advice.floors)
    for offer, _ in purchases:
        floors[offer.group] = floors.get(offer.group, scene.sizes[offer.group]) + offer.count
    reasons = "; then ".join(purchase.reason for purchase in purchases)
    why = Notice("head-start", newest.key, f"Ordered at once for GPU pod {newest.key}: {reasons}")
    # Every group is capped meanwhile, or one loop of the autoscaler could buy for the same pods twice.
    return replace(advice, floors=floors, caps=scene.sizes, in_step=True), (why,)


def _are_simple(scene: Scene, pods: list[Pod]) -> bool:
    """Whether the autoscaler is sure to find that these pods need room, and nothing else."""
    if len(pods) > batches.MOST_NODES or any(pod.provided_for or pod.terminating for pod in pods):
        return False
    return all(
        batches.is_plain(shape) and not any(_may_take(site, shape) for site in scene.sites.values())
        for shape in {pod.shape for pod in pods}
    )


def _may_take(site: Site, shape: Shape) -> bool:
    """Whether a node has room for a pod, or will once its driver is in and its start-up taints are off."""
    node = site.host.node
    promised = (site.group and site.group.machine) or node
    if (
        site.leaving
        or not (promised.allocatable.gpu or node.allocatable.gpu)
        or (site.elastic and node.starting)
    ):
        return False
    gpus = max(promised.allocatable.gpu, node.allocatable.gpu) - site.host.used.gpu
    return site.host.free._replace(gpu=gpus).holds(shape.requests) and (
        fit.suits(shape, node.labels, node.taints, node.name)
        or fit.suits(shape, promised.labels, promised.taints)
    )
