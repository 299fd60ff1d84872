"""Hold and release: which elastic nodes the autoscaler may remove now.

Every elastic node is held unless this module finds that it can go: it is empty or dead, or its pods fit on
nodes that stay and the saving has come to outweigh moving them.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet import marks, quantity
from fleet.blockers import Blocker
from fleet.cluster import Pod
from fleet.resources import Resources
from fleet.review import LEAST_SAVING, Review, patience, upset
from fleet.scene import Site, pool_of
from fleet.space import EFFORT, Move, Space, Trial

BOOT_ALLOWANCE = 600.0
"""A node that has never been Ready counts as dead after this long."""
RECOVERY_ALLOWANCE = 360.0
"""By default, Kubernetes itself has evicted the pods of a node that has not been Ready for this long."""
DRAIN_PATIENCE = 180.0
"""A released node that is not being drained by then is blocked by something that we cannot see."""
FIRST_RETRY, LAST_RETRY = 900.0, 86_400.0
"""The wait doubles, since each try may have had a successor bought for it."""
MOST_REFUSALS = 3
"""After this many, no successor is bought for a node until its pods change."""
CLAIM_TIME = 120.0
"""For this long a pending pod is expected to take free room. An older one is stuck on something else."""
WORTH_WAITING = 120.0
"""An empty node is kept for pods that are due on it this soon. Buying it again would cost about as much."""
LONGEST_REGRET = 1800.0
"""The longest that a node is kept because it is packed better than the room that its pods would take."""
JOB_PAYBACK = 900.0
"""Where Jobs may be interrupted, the saving has to make up for the work that they lose this soon."""
_AWAITED = Blocker("receiving", "it is empty, but the pods of a dearer node are about to move onto it")
_REFUSED = Blocker("refused", "the autoscaler would not drain it when released; its log says why")


@dataclass
class _Timers:
    """What one pass hands to the next, by node."""

    unneeded: dict[str, float] = field(default_factory=dict)
    """Since when it could have gone."""
    released: dict[str, float] = field(default_factory=dict)
    """Since when the autoscaler could have drained it."""
    aboard: dict[str, set[str]] = field(default_factory=dict)
    """The UIDs of the pods that it was released with."""
    tried: dict[str, float] = field(default_factory=dict)
    """When it was last examined in vain."""
    awaited: dict[str, float] = field(default_factory=dict)
    """When pods are first due on it, from nodes that are waiting to go."""


class _Refusal(NamedTuple):
    retry_at: float
    times: int
    needs: Resources


class Releaser:
    """Keeps the timers. After a restart they start again, which only delays a release."""

    def __init__(self) -> None:
        self._last = self._next = _Timers()
        self._refused: dict[str, _Refusal] = {}

    def screen(self, review: Review, hot: Mapping[str, str], blocked: Mapping[str, Blocker]) -> list[Site]:
        """Settle the nodes that need no weighing, and return the rest."""
        scene, now = review.scene, review.scene.now
        self._refused = {name: retry for name, retry in self._refused.items() if name in scene.sites}
        candidates, draining = [], list[Pod]()
        for site in scene.elastic:
            node, pace = site.host.node, pool_of(site).pace
            if site.leaving:
                review.release(site, "leaving", "the autoscaler is removing it")
                draining += site.host.evictees
            elif not node.ready:
                _judge_unready(review, site, site.name in blocked)
            elif site.name in hot:
                review.hold(site, "hot", hot[site.name])
            elif _held_by_another(site):
                review.hold(site, "scale-down-disabled", "someone else has annotated it scale-down-disabled")
            elif site.group and site.group.problem:
                review.hold(site, "group-problem", site.group.problem)
            elif site.name in blocked:
                review.hold(site, *blocked[site.name])
            elif (
                site.name in self._refused and now < self._refused[site.name].retry_at and site.host.evictees
            ):
                review.hold(site, *_REFUSED)
                review.wake(self._refused[site.name].retry_at)
            elif site.host.demand.pods and not scene.config.features.bring_home:
                review.hold(site, "in-use", "it runs pods, and features.bring_home is off")
            elif site.host.demand.pods and not pace.disruption_budget.value:
                review.hold(site, "disruption-budget", "it runs pods, and its pool's disruption budget is 0")
            else:
                candidates.append(site)
        fresh = [p for p in scene.cluster.pending if now < p.created + CLAIM_TIME and not p.shape.per_node]
        waiting = [pod for pod in fresh if not (pod.shape.expendable or pod.terminating)]
        review.wake(min((pod.created + CLAIM_TIME for pod in waiting), default=math.inf))
        review.space.claim([*draining, *waiting])
        return candidates

    def weigh(self, review: Review, candidates: list[Site], replaced: Collection[str]) -> list[Site]:
        """Release what can go, and return the nodes that stay only because their pods need the room.

        Nodes in `replaced` have successors waiting, so their saving is settled.
        """
        now, space = review.scene.now, review.space
        self._last, self._next = self._next, _Timers()
        last, timers = self._last, self._next
        needed = []
        for site in sorted(candidates, key=lambda s: (s.name not in replaced, self._turn(s, review))):
            name, effort = site.name, space.effort
            trial = space.trial([site]) if space.could_hold(site) else None
            if space.effort < 0 and site.host.evictees:
                review.hold(site, "unexamined", "other nodes are being examined first")
                review.wake(now + 1)
                # One that takes most of a pass by itself must not stay at the front.
                timers.tried[name] = now if effort > EFFORT / 2 else last.tried.get(name, 0.0)
                if name in last.unneeded:
                    timers.unneeded[name] = last.unneeded[name]
                continue
            moves = trial.moves if trial else []
            kept = () if name in replaced else {move.to for move in moves}
            saving = site.price - sum(_idle_price(review, each.site) for each in kept)
            if objection := _objection(review, site, trial, saving):
                review.hold(site, *objection)
                timers.tried[name] = now
                if objection.code in ("needed", "minimum") and not self._is_hopeless(site):
                    needed.append(site)
                continue
            joined = name in last.aboard and not last.aboard[name].issuperset(_uids(site))
            timers.unneeded[name] = now if joined else last.unneeded.get(name, now)
            settled = (name in last.released and not joined) or name in replaced
            if wait := (None if settled else self._wait(review, site, moves, saving)):
                review.hold(site, *wait)
            elif queue := review.queue(site) or self._refusal(review, site, moves):
                review.hold(site, *queue)
                timers.tried[name] = now
            elif name in replaced:
                review.release(site, "replaced", "its cheaper successor is Ready", moves)
            else:
                code = "consolidated" if moves else "empty"
                review.release(site, code, f"{_outcome(moves)}, which saves ${saving:.4f}/h", moves)
        if space.effort >= 0:
            timers.tried.clear()
        return needed

    def _is_hopeless(self, site: Site) -> bool:
        refusal = self._refused.get(site.name)
        return bool(refusal and refusal.times >= MOST_REFUSALS and refusal.needs == site.host.needs)

    def _turn(self, site: Site, review: Review) -> tuple[bool, bool, float, tuple[float, str]]:
        """Releases under way, then empty nodes, then the least useful.

        Where a pass cannot examine every node, those that could not go when last examined go to the back.
        """
        name, tried = site.name, self._last.tried.get(site.name, 0.0)
        return name not in self._last.released, bool(site.host.evictees), tried, review.usefulness(site)

    def _wait(self, review: Review, site: Site, moves: Sequence[Move], saving: float) -> Blocker | None:
        """The timer that still runs for a node that could go."""
        now, since = review.scene.now, self._next.unneeded[site.name]
        if (lost := review.lost_work(site)) > saving * JOB_PAYBACK / 3600:
            return Blocker("job", f"its Jobs would lose ${lost:.2f} of work, to save ${saving:.4f}/h")
        pool = pool_of(site)
        pace = pool.pace_at(review.payoff.tempo.leisure(pool.name))
        cooled = site.host.node.created + pace.cooldown
        cost = upset(site, pace) + _regret(review, site, moves, saving)
        due = max(since + max(pace.idle_time, patience(cost, saving or math.inf)), cooled)
        if now < due:
            review.wake(due)
            self._reserve(review.space, site, moves, due)
            reason = (
                f"{_outcome(moves)}; it goes once that has been so for {quantity.show_seconds(due - since)}"
            )
            reason += ", since demand is changing fast" * (due < since + pool.pace.idle_time)
            return Blocker("cooldown" if due == cooled else "idle", reason)
        if not moves and (arrival := self._last.awaited.get(site.name, math.inf)) <= now + WORTH_WAITING:
            review.wake(max(arrival, now + 1))
            return _AWAITED
        if not moves and _is_spot(site) and now < due + 2 * WORTH_WAITING and self._on_demand_shrinks(review):
            review.wake(now + 5)
            return Blocker("idle", "it is empty, but pods may yet come to it from dearer on-demand nodes")
        return None

    def _on_demand_shrinks(self, review: Review) -> bool:
        """While it does, it is too soon to tell whether a Spot node would only have to be bought again."""
        moving = (s for s in review.scene.elastic if s.leaving or s.name in self._last.unneeded)
        return any(site.host.evictees and site.host.node.ready and not _is_spot(site) for site in moving)

    def _reserve(self, space: Space, site: Site, moves: Sequence[Move], due: float) -> None:
        """Note the empty nodes without which a waiting node's pods would not fit."""
        empty = [to.site for to in {move.to for move in moves} if to.site and not to.site.host.evictees]
        if empty and not space.room_beside([site, *empty]).holds(site.host.needs):
            awaited = self._next.awaited
            awaited |= {each.name: min(due, awaited.get(each.name, due)) for each in empty}

    def _refusal(self, review: Review, site: Site, moves: Sequence[Move]) -> Blocker | None:
        """Time a release from when it is on the node, which on a standby or in a dry run may be never."""
        now, name = review.scene.now, site.name
        written = site.host.node.annotations.get(marks.STATE) == marks.RELEASED
        since = self._last.released.get(name, now) if written else now
        if moves and now >= since + DRAIN_PATIENCE:
            before = self._refused[name].times if name in self._refused else 0
            wait = min(FIRST_RETRY * 2 ** min(before, 10), LAST_RETRY)
            self._refused[name] = _Refusal(now + wait, before + 1, site.host.needs)
            review.wake(now + wait)
            return _REFUSED
        self._next.released[name], self._next.aboard[name] = since, _uids(site)
        review.wake(since + DRAIN_PATIENCE)
        return None


def _uids(site: Site) -> set[str]:
    return {pod.uid for pod in site.host.evictees}


def _is_spot(site: Site) -> bool:
    return bool(site.group and site.group.machine and site.group.machine.spot)


def _regret(review: Review, site: Site, moves: Sequence[Move], saving: float) -> float:
    """The dollars lost later by a move whose pods take up room that is worth more than their node."""
    if not moves:
        return 0.0
    freed = review.payoff.freed([site], moves)
    lost = max(0.0, -freed - saving) * review.payoff.in_use(freed)
    return min(lost, saving * LONGEST_REGRET / 3600)


def _outcome(moves: Sequence[Move]) -> str:
    return f"its {len(moves)} pod(s) fit elsewhere" if moves else "it is empty"


def _judge_unready(review: Review, site: Site, blocked: bool) -> None:
    node, now = site.host.node, review.scene.now
    if node.starting and now < node.created + BOOT_ALLOWANCE:
        review.hold(site, "starting", "it is still starting")
        review.wake(node.created + BOOT_ALLOWANCE)
    elif blocked and now < node.ready_changed + RECOVERY_ALLOWANCE:
        # Were it released, the autoscaler could drain it the moment it recovered, before we held it again.
        review.verdicts[site.name] = ("", "unready", "it is not Ready, but its pods may yet carry on")
        review.wake(node.ready_changed + RECOVERY_ALLOWANCE)
    else:
        review.release(site, "dead", "it is not Ready, so the autoscaler may remove it")


def _objection(review: Review, site: Site, trial: Trial | None, saving: float) -> Blocker | None:
    if site.name in review.space.receiving:
        return Blocker("receiving", "pods that are pending or being moved need its room")
    if trial is None:
        return Blocker("needed", "its pods need more room than the other nodes have free")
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


def _idle_price(review: Review, site: Site | None) -> float:
    """What it costs to keep a node that would otherwise have gone."""
    if site is None or not site.elastic or site.host.evictees:
        return 0.0
    return 0.0 if _held_by_another(site) or review.objection([site], ()) else site.price


def _held_by_another(site: Site) -> bool:
    annotations = site.host.node.annotations
    return annotations.get(marks.SCALE_DOWN_DISABLED) == "true" and annotations.get(marks.STATE) != marks.HELD
