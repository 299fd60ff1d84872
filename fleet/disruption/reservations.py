"""Which pending pods may keep room for themselves: only those that the scheduler could really bind."""

from collections.abc import Sequence

from fleet import tuning
from fleet.cost.objective import Move
from fleet.disruption.review import Review
from fleet.model.pods import Pod


def reserve(review: Review, evicted: Sequence[Pod]) -> None:
    """Set room aside for pending pods, and for those that a drain is about to make pending."""
    snapshot, state, storage = review.snapshot, review.state, review.snapshot.cluster.storage
    since = {pod.uid: state.fits_since[pod.uid] for pod in snapshot.pending if pod.uid in state.fits_since}
    overdue = {uid for uid, at in since.items() if state.reached(at + tuning.BINDS_WITHIN)}
    unbindable = {pod.template for pod in snapshot.pending if pod.uid in overdue}
    waiting = []
    for pod in snapshot.pending:
        claims = (storage.claims.get(key) for key in pod.claims)
        unmade = (claim.selected_node for claim in claims if claim and not claim.volume)
        chosen = next(filter(None, unmade), pod.nominated)
        # Such a pod may be waiting for a volume, on a node that we cannot read from its claim.
        unseen = pod.claims and not (storage.readable or pod.unschedulable)
        if chosen in snapshot.nodes:
            review.chosen[chosen] = pod
            review.commit((), [Move(pod, review.simulation.node(chosen))])
        elif chosen or (pod.template in unbindable and not unseen):
            continue
        elif not state.reached(pod.created + (tuning.LONGEST_BINDING if unseen else tuning.YOUNG_POD)):
            waiting.append(pod)
    moves = review.trials.run([*evicted, *waiting], thorough=True).moves if evicted or waiting else []
    review.commit((), moves)
    tried = {pod.uid for pod in waiting}
    state.fits_since = {uid: at for uid, at in since.items() if uid not in tried}
    state.fits_since |= {pod.uid: since.get(pod.uid, state.now) for pod, _ in moves if pod.uid in tried}
