"""The reasons for keeping a node that can be read off one pass, with no timer or memory."""

from fleet import marks, startup
from fleet.blockers import Blocker
from fleet.review import LEAST_SAVING, Review
from fleet.scene import Site, pool_of
from fleet.space import Trial

BOOT_ALLOWANCE = 600.0
"""A node that has never been Ready counts as dead after this long."""
RECOVERY_ALLOWANCE = 360.0
"""By default, Kubernetes itself has evicted the pods of a node that has not been Ready for this long."""


def standing(review: Review, site: Site, hot: str, blocker: Blocker | None) -> Blocker | None:
    """What keeps a working node, whatever room there is elsewhere."""
    scene, in_use = review.scene, site.host.demand.pods
    if hot:
        return Blocker("hot", hot)
    if not scene.autoscaler.scales_down:
        return Blocker("scale-down-disabled", "the autoscaler runs with --scale-down-enabled=false")
    if site.group and site.group.problem:
        return Blocker("group-problem", site.group.problem)
    if blocker:
        return blocker
    if in_use and not scene.config.features.bring_home:
        return Blocker("in-use", "it runs pods, and features.bring_home is off")
    if in_use and not pool_of(site).pace.disruption_budget.value:
        return Blocker("disruption-budget", "it runs pods, and its pool's disruption budget is 0")
    return None


def stopping(review: Review, site: Site) -> Blocker | None:
    """A drain would cut a grace period short."""
    for pod in site.host.unready:
        if pod.deadline > review.scene.now and not (pod.shape.per_node or pod.shape.placeholder):
            review.wake(pod.deadline)
            return Blocker("terminating", f"pod {pod.key} is still stopping, within its grace period")
    return None


def judge_unready(review: Review, site: Site, blocked: bool) -> None:
    node, now = site.host.node, review.scene.now
    if site.awaits and now < node.created + startup.ALLOWANCE:
        review.hold(site, "starting", f"it is waiting for {site.awaits}")
        review.wake(node.created + startup.ALLOWANCE)
    elif site.awaits:
        review.release(
            site, "dead", f"it has waited in vain for {site.awaits}, so the autoscaler may remove it"
        )
    elif node.starting and now < node.created + BOOT_ALLOWANCE:
        review.hold(site, "starting", "it is still starting")
        review.wake(node.created + BOOT_ALLOWANCE)
    elif blocked and now < node.ready_changed + RECOVERY_ALLOWANCE:
        review.verdicts[site.name] = ("", "unready", "it is not Ready, but its pods may yet carry on")
        review.wake(node.ready_changed + RECOVERY_ALLOWANCE)
    else:
        review.release(site, "dead", "it is not Ready, so the autoscaler may remove it")


def objection(review: Review, site: Site, trial: Trial | None, saving: float) -> Blocker | None:
    if pod := review.space.chosen.get(site.name):
        if pod.claims and not pod.nominated:
            return Blocker("volume", f"a volume is being made there for pod {pod.key}")
        return Blocker("nominated", f"the scheduler has chosen it for pod {pod.key}")
    if pod := review.space.receiving.get(site.name):
        return Blocker(
            "receiving", f"pod {pod.key}, which is {'being moved' if pod.node else 'pending'}, needs its room"
        )
    if trial is None:
        return Blocker("needed", "its pods need more room than the other nodes have free")
    if trial.fault:
        return Blocker(
            "incompatible", f"pod {trial.stuck[0].key} could land where it does not work: {trial.fault}"
        )
    if trial.stuck:
        shape = trial.stuck[0].shape
        if shape.placeholder:
            return Blocker("needed", f"it keeps headroom {shape.labels[marks.PLACEHOLDER]} free")
        rules = shape.picky or shape.pod_terms or shape.spreads
        why = "has room for it that its affinity, spread or volumes allow" if rules else "has room for it"
        why += ", with some to spare since a move failed" * (shape in review.space.margins)
        return Blocker("needed", f"pod {trial.stuck[0].key} needs it: no other node {why}")
    if trial.moves and saving <= LEAST_SAVING * site.price:
        return Blocker("no-saving", "its pods would only move to an idle node that costs as much")
    return review.objection([site], trial.moves)


def idle_price(review: Review, site: Site | None) -> float:
    """What it costs to keep a node that would otherwise have gone."""
    if site is None or not site.elastic or site.host.evictees:
        return 0.0
    stays = marks.is_held_by_user(site.host.node.annotations) or review.objection([site], ())
    return 0.0 if stays else site.price
