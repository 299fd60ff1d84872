"""A head start for pods that ask for GPUs.

The autoscaler buys nothing for 30 s after such a pod appears, in case more follow. Spillway sees when they
have stopped coming, and orders their nodes then, through a group's minimum. Each pod gets one such order at
most, and none before the autoscaler's --new-pod-scale-up-delay is known to be over. Whatever is in doubt, or
left over, is the autoscaler's to buy as usual.
"""

from collections import Counter

from fleet import tuning
from fleet.cost.objective import Valuation
from fleet.model.pods import Pod
from fleet.model.reasons import Notice
from fleet.scale_up import forecast
from fleet.scale_up.purchases import left_by
from fleet.scheduling import filters
from fleet.scheduling.simulation import Simulation
from fleet.state import NEVER, State


def order(
    simulation: Simulation, valuation: Valuation, state: State
) -> tuple[Counter[str], tuple[Notice, ...]]:
    """The nodes to order now by group, and why."""
    snapshot, orders = simulation.snapshot, Counter[str]()
    pods = [pod for pod in snapshot.unschedulable if pod.template.requests.gpu]
    if not (snapshot.config.features.gpu_head_start and 0 < len(pods) <= tuning.BATCH_NODES):
        return orders, ()
    equipped = {info.group_id for info in simulation.next_nodes.infos if info.node.allocatable.gpu}
    ordered = max([at for at, grown in state.orders if not equipped.isdisjoint(grown)], default=-NEVER)
    unanswered = (pod for pod in pods if pod.created > ordered)
    young = [pod for pod in unanswered if not state.reached(pod.created + tuning.HEAD_START_LATEST)]
    newest = max(young, key=lambda pod: (pod.created, pod.key), default=None)
    quiet = max(tuning.HEAD_START_QUIET, snapshot.autoscaler.scale_up_delay + 1)
    if not (newest and state.reached(newest.created + quiet) and _need_new_nodes(simulation, pods)):
        return orders, ()
    if left_by(simulation, [pod for pod in pods if pod not in young], snapshot.blank):
        return orders, ()
    purchases, _ = forecast.purchases(simulation, valuation, pods)
    for offer, _ in purchases:
        orders[offer.group] += offer.count
    reasons = "; then ".join(purchase.reason for purchase in purchases)
    why = Notice("head-start", newest.key, f"Ordered at once for GPU pod {newest.key}: {reasons}")
    return orders, (why,) * bool(orders)


def _need_new_nodes(simulation: Simulation, pods: list[Pod]) -> bool:
    """Whether the autoscaler is sure to find that these pods need new nodes, and nothing else."""
    snapshot = simulation.snapshot
    if any(pod.provided_for or not filters.is_modelled(pod, snapshot.cluster.storage) for pod in pods):
        return False
    if any(not snapshot.groups[id_].can_grow for id_ in snapshot.coming):
        return False  # Those nodes may or may not come.
    others = {pod.template for pod in snapshot.unschedulable if not pod.template.requests.gpu}
    if any(info.room.gpu for each in others for info in simulation.next_nodes.takers(each)):
        return False  # Those pods would share the nodes, so all are best bought for together.
    staying = (info for info in snapshot.nodes.values() if not info.leaving)
    infos = (info for info in staying if not (info.elastic and info.starting and not info.evictees))
    equipped = (i for i in infos if i.node.allocatable.gpu or (i.machine and i.machine.allocatable.gpu))
    rooms = [node for node in map(simulation.once_up, equipped) if node.free.gpu]
    return not any(filters.fits(node.info, pod.template, node.free) for node in rooms for pod in pods)
