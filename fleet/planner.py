"""One planning pass: from a snapshot and the last state, to a plan and the next state. It is pure."""

from collections import Counter
from collections.abc import Mapping

from fleet.capacity import headroom
from fleet.capacity.utilisation import Utilisation
from fleet.core import marks
from fleet.core.constraints import Taint
from fleet.core.marks import Annotations
from fleet.cost import churn, drain_order, lower_bound, moves, pod_mix
from fleet.cost.objective import Valuation
from fleet.disruption import eviction_backoff, holds, release, replacement, reservations
from fleet.disruption.blockers import Blockers
from fleet.disruption.review import Review
from fleet.disruption.trial import Trials
from fleet.load import hot_nodes
from fleet.model.nodes import NodeInfo
from fleet.model.reasons import Reason, Why
from fleet.model.snapshot import Snapshot
from fleet.placement import deletion_cost, rollouts, taints
from fleet.plan import NodeDecision, NodeMarks, Plan, ProviderPolicy
from fleet.scale_up import head_start, purchases, spot_share
from fleet.scheduling import allocatable, compatibility
from fleet.scheduling.simulation import Simulation
from fleet.state import State


def plan(snapshot: Snapshot, last: State) -> tuple[Plan, State]:
    """The snapshot carries the configuration. A new `State` picks up from the marks in the cluster."""
    state, config = last.successor(snapshot.now), snapshot.config

    # What there is, and what it is worth.
    next_nodes = allocatable.next_nodes(snapshot, state)
    load = hot_nodes.assess(snapshot, state, next_nodes)
    blockers, utilisation = Blockers(snapshot), Utilisation(snapshot, state, next_nodes)
    overflow = lower_bound.priced_overflow(snapshot)
    rates = lower_bound.shadow_rates(overflow, lower_bound.market(next_nodes))
    pod_mix.observe(snapshot, state, next_nodes)
    moves.observe(snapshot, state)
    purchases.note_orders(snapshot, state)
    change = churn.observe(snapshot, state, rates, next_nodes)
    pinned, moved = blockers.share(snapshot.pending), moves.shares(snapshot, state)
    look_ahead, reserving = config.features.look_ahead, bool(config.headroom)
    valuation = Valuation(next_nodes, rates, state.mix, change, look_ahead, reserving, pinned, moved)
    order = drain_order.scores(snapshot, state, rates, overflow, blockers.lasting)

    # Where pods should go.
    old, successors = replacement.resume(snapshot, state)
    steering = taints.steer(snapshot, valuation, load.busy | successors, old)
    simulation = Simulation(snapshot, next_nodes, steering, load.hot)
    reserves, headroom_notices = headroom.reserves(snapshot, state, next_nodes)

    # What to buy.
    caps = purchases.cap(simulation, valuation, state)
    spot = spot_share.split(simulation, state)
    orders, head_starts = head_start.order(simulation, valuation, state)

    # What to release or replace.
    trials = Trials(simulation, load, eviction_backoff.margins(snapshot, state))
    review = Review(trials, valuation, order, blockers, utilisation, state)
    if config.features.hold_and_release:
        orders += _disrupt(review)
    else:
        review.surges.follow(())
        holds.keep_frozen(review)
    closed = rollouts.closed(snapshot, state, next_nodes, review.receiving)
    surging = {name for name, (_, why) in review.decisions.items() if why.code is Reason.SURGING}
    shut = closed | surging | set(review.surges.placing.values())
    steering = review.surges.aim(steering)

    swaps = replacement.annotations(state)
    infos = snapshot.nodes.items()
    nodes = {name: _decision(review, i, steering.get(name, ()), name in shut, swaps) for name, i in infos}
    released = (info for info in snapshot.elastic if nodes[info.name].marks.state == marks.RELEASED)
    going = [info for info in released if release.is_sealed(info, state)]
    # Nothing else is bought beside a head start, nor for a pod that waits only because we closed a node.
    awaited = (snapshot.nodes[name] for name, pod in review.receiving.items() if not pod.node)
    reopening = any(marks.CLOSED in i.node.taints and not i.leaving for i in awaited)
    emptying = review.surges.placing or any(
        marks.CLOSED in nodes[i.name].marks.taints and not i.leaving for i in snapshot.elastic
    )
    # Until a pass has seen a pod, it may be a successor, or fit on a closed node.
    unseen = emptying and not purchases.buyable(simulation, state)
    capped = head_starts or closed or reopening or unseen or review.surges.bars_purchases()
    policy = ProviderPolicy(
        state.now,
        registered={i.node.provider_id or i.name: i.pool.name for i in snapshot.nodes.values() if i.pool},
        released=frozenset([info.node.provider_id for info in going]),
        # A dead node's pods are not vetted, so it is safe again from the instant that it recovers.
        vetted=frozenset([pod.uid for info in going if info.node.ready for pod in info.pods]),
        others=snapshot.others,
        minimums=utilisation.minimums,
        orders=dict(orders),
        caps=snapshot.sizes if capped else caps.caps,
        groups=snapshot.groups,
        in_step=caps.in_step or bool(head_starts),
        short=caps.short,
        unwanted=purchases.unwanted(simulation, state, utilisation.least),
        unsuited=compatibility.unsuited(snapshot, next_nodes),
        spot=spot,
        valuation=valuation,
    )
    costs = deletion_cost.changes(snapshot, state, order)
    notices = (*allocatable.mismatches(next_nodes), *load.notices, *headroom_notices)
    notices += tuple(replacement.notices(state))
    surges = tuple(review.surges.steps)
    decided = nodes, costs, reserves, policy, notices, head_starts, load
    return Plan(*decided, state.wake_at, surges, review.rehearsals), state


def _disrupt(review: Review) -> Counter[str]:
    """Hold or release every elastic node, and return the successors to order."""
    candidates = holds.screen(review)
    free = {info.name for info in candidates}
    review.surges.follow(free)
    evicted = [pod for info in review.snapshot.elastic if info.leaving for pod in info.evictees]
    reservations.reserve(review, evicted)
    replacements = replacement.Replacements(review, free)
    replacements.follow()
    undecided = [info for info in candidates if info.name not in review.decisions]
    replacements.propose(release.weigh(review, undecided, replacements.due, replacements.next))
    return replacements.orders


def _decision(
    review: Review,
    info: NodeInfo,
    steering: tuple[Taint, ...],
    closed: bool,
    swaps: Mapping[str, Annotations],
) -> NodeDecision:
    load = review.trials.hot_nodes
    if info.name in review.decisions:
        state, why = review.decisions[info.name]
    elif info.elastic and info.name in load.hot:
        state, why = marks.HELD, Why(Reason.HOT, load.hot[info.name])
    elif info.elastic:
        state, why = "", Why(Reason.AUTOSCALER, "features.hold_and_release is off, so the autoscaler decides")
    elif info.pool:
        state, why = "", Why(Reason.FIXED, f"pool {info.pool.name} is fixed")
    else:
        state, why = "", Why(Reason.UNMANAGED, "it is in no pool")
    ours = steering + load.taints.get(info.name, ())
    if closed or (state == marks.RELEASED and release.must_close(info)):
        ours += (marks.CLOSED,)
    # The autoscaler takes a starting node for an empty one, which other pods may have filled.
    if info.awaits and not info.evictees:
        ours += (marks.STARTING,)
    annotations = swaps.get(info.name, ()) + load.annotations.get(info.name, ())
    return NodeDecision(NodeMarks(state, ours, annotations), *why)
