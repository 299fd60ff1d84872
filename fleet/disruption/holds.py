"""The reasons for keeping a node that need no timer of their own."""

from collections.abc import Sequence

from fleet import tuning
from fleet.core import marks
from fleet.cost.objective import Move
from fleet.disruption import freezes
from fleet.disruption.availability import is_underused
from fleet.disruption.review import Review
from fleet.disruption.trial import Trial
from fleet.model.limits import Allowance, Cores
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.pods import Pod
from fleet.model.reasons import Reason, Why
from fleet.scheduling import compatibility

REFUSED = Why(Reason.REFUSED, "the autoscaler would not drain it when released; its log says why")
_GOING = (Reason.REPLACING, Reason.SURGING)


def screen(review: Review) -> list[NodeInfo]:
    """Settle the nodes that need no weighing, and return the rest."""
    snapshot, state, candidates = review.snapshot, review.state, []
    state.refusals = {name: each for name, each in state.refusals.items() if name in snapshot.nodes}
    for info in snapshot.elastic:
        if info.leaving:
            review.release(info, Reason.LEAVING, "the autoscaler is removing it")
        elif marks.is_held_by_user(info.node.annotations):
            review.hold(info, Reason.SCALE_DOWN_DISABLED, "someone else has annotated it scale-down-disabled")
        elif not info.node.ready or info.awaits:
            _judge_unready(review, info)
        elif why := _standing(review, info):
            review.hold(info, *why)
        else:
            candidates.append(info)
    return candidates


def keep_frozen(review: Review) -> None:
    """Where the autoscaler's own timers decide, a freeze or a pause still keeps the nodes that run pods."""
    for info in review.snapshot.elastic:
        if not info.leaving and (why := _frozen(review, info)):
            review.hold(info, *why)


def _frozen(review: Review, info: NodeInfo) -> Why | None:
    working = info.node.ready and info.demand.pods
    return freezes.stopped(review.snapshot, review.state, pool_of(info)) if working else None


def _standing(review: Review, info: NodeInfo) -> Why | None:
    """What keeps a working node, whatever room there is elsewhere."""
    snapshot, blocker = review.snapshot, review.blockers.lasting.get(info.name)
    if hot := review.trials.hot_nodes.hot.get(info.name):
        return Why(Reason.HOT, hot)
    if not snapshot.autoscaler.scales_down:
        return Why(Reason.SCALE_DOWN_DISABLED, "the autoscaler runs with --scale-down-enabled=false")
    if info.group and info.group.problem:
        return Why(Reason.GROUP_PROBLEM, info.group.problem)
    # A blocker that the autoscaler may not share is left for it to judge, once stock would drain the node.
    if blocker and not (is_underused(info) and review.blockers.is_doubtful(info)):
        return blocker
    if frozen := _frozen(review, info):
        return frozen
    if info.demand.pods and not snapshot.config.features.bring_home:
        return Why(Reason.IN_USE, "it runs pods, and features.bring_home is off")
    if info.demand.pods and not pool_of(info).pace.disruption_budget.value:
        return Why(Reason.DISRUPTION_BUDGET, "it runs pods, and its pool's disruption budget is 0")
    refusal = review.state.refusals.get(info.name)
    refused = refusal and info.evictees and not review.state.reached(refusal.until)
    return (blocker or REFUSED) if refused else None


def _judge_unready(review: Review, info: NodeInfo) -> None:
    node, reached = info.node, review.state.reached
    if info.awaits and not reached(node.created + tuning.STARTUP_ALLOWANCE):
        review.hold(info, Reason.STARTING, f"it is waiting for {info.awaits}")
    elif frozen := _frozen(review, info):
        review.hold(info, *frozen)
    elif info.awaits:
        text = f"it has waited in vain for {info.awaits}, so the autoscaler may remove it"
        review.release(info, Reason.DEAD, text)
    elif node.starting and not reached(node.created + tuning.BOOT_ALLOWANCE):
        review.hold(info, Reason.STARTING, "it is still starting")
    elif info.name in review.blockers.lasting and not reached(node.ready_changed + tuning.RECOVERY_ALLOWANCE):
        text = "it is not Ready, but its pods may yet carry on"
        review.decisions[info.name] = "", Why(Reason.UNREADY, text)
    else:
        review.release(info, Reason.DEAD, "it is not Ready, so the autoscaler may remove it")


def reserved(review: Review, info: NodeInfo) -> Why | None:
    if pod := review.chosen.get(info.name):
        if pod.claims and not pod.nominated:
            return Why(Reason.VOLUME, f"a volume is being made there for pod {pod.key}")
        return Why(Reason.NOMINATED, f"the scheduler has chosen it for pod {pod.key}")
    if pod := review.receiving.get(info.name):
        doing = "being moved" if pod.node else "pending"
        return Why(Reason.RECEIVING, f"pod {pod.key}, which is {doing}, needs its room")
    return None


def objection(review: Review, info: NodeInfo, trial: Trial, saving: float) -> Why | None:
    if why := stuck(review, trial) or (_left_to_spot(review, info) if trial.doubt else None):
        return why
    if pod := next(
        (p for p, _ in trial.aimed if p.template.workload not in review.surges.workloads(info)), None
    ):
        return Why(Reason.SPOT, f"pod {pod.key} cannot surge just now, and could land on Spot")
    if trial.moves and saving <= tuning.LEAST_SAVING * review.margin.saving([info]):
        return Why(Reason.NO_SAVING, "its pods would only move to an idle node that costs as much")
    return review.objection([info], trial.moves) or spot_limit(review, [info], trial.moves)


def stuck(review: Review, trial: Trial) -> Why | None:
    if trial.fault.endswith(compatibility.SPOT):
        pod = trial.stuck[0]
        text = f"pod {pod.key} is {compatibility.kept_off_spot(review.snapshot, pod)} and could land on Spot"
        return Why(Reason.SPOT, f"{text}: {trial.fault}")
    if trial.fault:
        text = f"pod {trial.stuck[0].key} could land where it does not work: {trial.fault}"
        return Why(Reason.INCOMPATIBLE, text)
    return _needed_by(review, trial.stuck[0]) if trial.stuck else None


def _left_to_spot(review: Review, info: NodeInfo) -> Why | None:
    """Whether a pod that is kept off Spot would find no room if it came last, so that Spot may be bought."""
    snapshot, next_nodes = review.snapshot, review.simulation.next_nodes
    kept_off = (pod for pod in info.evictees if compatibility.kept_off_spot(snapshot, pod))
    last = [pod for pod in kept_off if any(map(compatibility.is_spot, next_nodes.takers(pod.template)))]
    order = [pod for pod in info.evictees if pod not in last] + last
    for pod in review.trials.run(order, [info], thorough=True).stuck if last else ():
        if pod in last:
            what = compatibility.kept_off_spot(snapshot, pod)
            return Why(Reason.SPOT, f"pod {pod.key} is {what}, and might find room only on a new Spot node")
    return None


def spot_limit(
    review: Review, infos: Sequence[NodeInfo], moves: Sequence[Move], buy: Sequence[str] = ()
) -> Why | None:
    """Whether draining some nodes, and buying others, puts more on Spot than `limits.spot` allows."""
    snapshot, limit = review.snapshot, review.snapshot.config.limits.spot
    if limit is None:
        return None
    change = change_in_cores(review, infos, buy)
    onto_spot = (pod for pod, to in moves if compatibility.is_spot(to.info) and not pod.template.placeholder)
    exposed = not all(compatibility.is_spot(snapshot.nodes[pod.node]) for pod in onto_spot)
    if (exposed or change.spot > 0) and staying_cores(review).add(change).exceed(limit):
        return Why(Reason.SPOT, f"moving its pods to Spot would pass limits.spot, which is {limit * 100:g}%")
    return None


def change_in_cores(review: Review, infos: Sequence[NodeInfo], buy: Sequence[str]) -> Cores:
    cores = Cores()
    for info in infos:
        cores = cores.plus(info.machine, -1)
    for id_ in buy:
        cores = cores.plus(review.snapshot.groups[id_].riskiest)
    return cores


def staying_cores(review: Review) -> Cores:
    """The elastic cores, once the releases and swaps decided so far are done."""
    decisions, nodes = review.decisions.items(), review.snapshot.nodes
    going = [nodes[n] for n, (state, why) in decisions if state == marks.RELEASED or why.code in _GOING]
    counted = [info for info in going if info.group and info.node.provider_id not in info.group.leaving]
    return Allowance.of(review.snapshot).cores.add(change_in_cores(review, counted, ()))


def doubt(trial: Trial) -> Why | None:
    text = "needs it: elsewhere it might find no room, or none that suits its preferences as well"
    return Why(Reason.NEEDED, f"pod {trial.doubt.key} {text}") if trial.doubt else None


def _needed_by(review: Review, pod: Pod) -> Why:
    template = pod.template
    if template.placeholder:
        return Why(Reason.NEEDED, f"it keeps headroom {template.labels[marks.PLACEHOLDER]} free")
    rules = template.node_terms, template.pod_terms, template.spreads, template.host_ports, pod.claims
    why = " that its affinity, spread or volumes allow" * any(rules)
    why += ", with some to spare since a move failed" * (template.workload in review.trials.margins)
    return Why(Reason.NEEDED, f"pod {pod.key} needs it: no other node has room for it{why}")


def stopping(review: Review, info: NodeInfo) -> Why | None:
    """A drain would cut a grace period short."""
    for pod in info.unready:
        if not (pod.template.per_node or pod.template.placeholder or review.state.reached(pod.deadline)):
            return Why(Reason.TERMINATING, f"pod {pod.key} is still stopping, within its grace period")
    return None


def idle_price(review: Review, info: NodeInfo) -> float:
    """What it costs to keep a node that would otherwise have gone."""
    stays = not info.elastic or info.evictees or marks.is_held_by_user(info.node.annotations)
    return 0.0 if stays or review.objection([info]) else info.price
