"""Hold and release: which elastic nodes the autoscaler may remove now.

Every elastic node is held unless this module finds that it can go: it is empty or dead, or its pods fit on
nodes that stay and the saving has come to outweigh moving them. A move that could disrupt a workload
is made only once the stock autoscaler would make it too.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet import holds, marks, quantity
from fleet.availability import is_underused
from fleet.blockers import Blocker
from fleet.cluster import Pod
from fleet.reservations import Reservations
from fleet.resources import Resources
from fleet.review import Review, patience, upset
from fleet.scene import Site, pool_of
from fleet.space import EFFORT, Move, Space, Trial

DRAIN_PATIENCE = 180.0
"""A released node that is not being drained by then is blocked by something that we cannot see."""
FIRST_RETRY, LAST_RETRY = 900.0, 86_400.0
"""The wait doubles, since each try may have had a successor bought for it."""
MOST_REFUSALS = 3
"""After this many, no successor is bought for a node until its pods change."""
CLOSING_TIME = 2.0
"""How long the scheduler may go on binding pods to a node after we have seen it closed."""
WORTH_WAITING = 120.0
"""An empty node is kept for pods that are due on it this soon. Buying it again would cost about as much."""
LONGEST_REGRET = 1800.0
"""The longest that a node is kept because it is packed better than the room that its pods would take."""
JOB_PAYBACK = 900.0
"""Where Jobs may be interrupted, the saving has to make up for the work that they lose this soon."""
_TIMED = ("idle", "cooldown")
_AWAITED = Blocker("receiving", "it is empty, but the pods of a dearer node are about to move onto it")
_REFUSED = Blocker("refused", "the autoscaler would not drain it when released; its log says why")


@dataclass
class _Timers:
    """What one pass hands to the next, by node."""

    unneeded: dict[str, float] = field(default_factory=dict)
    """Since when it could have gone."""
    underused: dict[str, float] = field(default_factory=dict)
    """Since when it has also been under half full."""
    closed: dict[str, float] = field(default_factory=dict)
    """Since when a released node has been closed to new pods."""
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
        self._grown_at = -math.inf
        self._reservations = Reservations()
        self._doubts: dict[str, Blocker] = {}
        """Blockers that the autoscaler may not share. Where stock would drain the node, it gets to judge."""

    def screen(self, review: Review, hot: Mapping[str, str], blocked: Mapping[str, Blocker]) -> list[Site]:
        """Settle the nodes that need no weighing, and return the rest."""
        scene, now = review.scene, review.scene.now
        self._refused = {name: retry for name, retry in self._refused.items() if name in scene.sites}
        candidates, draining, self._doubts = [], list[Pod](), {}
        for site in scene.elastic:
            blocker = blocked.get(site.name)
            if blocker and is_underused(site) and review.blockers.is_doubtful(site.host):
                self._doubts[site.name], blocker = blocker, None
            if site.leaving:
                review.release(site, "leaving", "the autoscaler is removing it")
                draining += site.host.evictees
            elif marks.is_held_by_user(site.host.node.annotations):
                review.hold(site, "scale-down-disabled", "someone else has annotated it scale-down-disabled")
            elif not site.host.node.ready or site.awaits:
                holds.judge_unready(review, site, site.name in blocked)
            elif hold := holds.standing(review, site, hot.get(site.name, ""), blocker):
                review.hold(site, *hold)
            elif (refusal := self._refused.get(site.name)) and now < refusal.retry_at and site.host.evictees:
                review.hold(site, *self._doubts.get(site.name, _REFUSED))
                review.wake(refusal.retry_at)
            else:
                candidates.append(site)
        self._reservations.reserve(review, draining)
        return candidates

    def weigh(
        self, review: Review, candidates: list[Site], replaced: Collection[str], grown_at: float
    ) -> list[Site]:
        """Release what can go, and return the nodes that stay only because their pods need the room.

        Nodes in `replaced` have successors waiting, so their saving is settled. A group last grew at
        `grown_at`.
        """
        now, space = review.scene.now, review.space
        self._last, self._next, self._grown_at = self._next, _Timers(), grown_at
        last, timers = self._last, self._next
        needed = []
        for site in sorted(candidates, key=lambda s: (s.name not in replaced, self._turn(s, review))):
            name, effort = site.name, space.effort
            trial = space.trial([site]) if space.could_hold(site) else None
            doubt = self._doubts.get(name)
            # We are warier than the autoscaler. Where that alone keeps a node, its rule is the fallback.
            wary = trial and trial.stuck and not trial.fault and is_underused(site)
            if wary and not (lax := space.lax_trial(site)).stuck:
                doubt, trial = doubt or holds.objection(review, site, trial, site.price), lax
            if space.effort < 0 and site.host.evictees:
                review.hold(site, "unexamined", "other nodes are being examined first")
                review.wake(now + 1)
                # One that takes most of a pass by itself must not stay at the front.
                timers.tried[name] = now if effort > EFFORT / 2 else last.tried.get(name, 0.0)
                for before, after in ((last.unneeded, timers.unneeded), (last.underused, timers.underused)):
                    if name in before:
                        after[name] = before[name]
            elif hold := self._decide(review, site, trial, doubt, name in replaced):
                review.hold(site, *hold)
                if hold.code not in _TIMED:
                    timers.tried[name] = now
                if hold.code in ("needed", "minimum") and not self._is_hopeless(site):
                    needed.append(site)
        if space.effort >= 0:
            timers.tried.clear()
        return needed

    def _decide(
        self, review: Review, site: Site, trial: Trial | None, doubt: Blocker | None, replaced: bool
    ) -> Blocker | None:
        """Release the node, or say why not. With a `doubt`, it goes only once stock would drain it."""
        now, name, last, timers = review.scene.now, site.name, self._last, self._next
        moves = trial.moves if trial else []
        kept = () if replaced else {move.to for move in moves}
        saving = site.price - sum(holds.idle_price(review, each.site) for each in kept)
        if objection := holds.objection(review, site, trial, saving):
            if objection.code == "receiving" and not site.host.evictees and name in last.unneeded:
                # Unless the pod does land, the node has been idle all along.
                timers.unneeded[name], timers.aboard[name] = last.unneeded[name], set()
            return self._doubts.get(name, objection)
        stock = self._would_stock(review, site)
        if not stock and (risk := doubt or review.availability.lasting(site.host)):
            return risk._replace(reason=risk.reason + _until_stock(site) * (name not in self._doubts))
        joined = name in last.aboard and not last.aboard[name].issuperset(_uids(site))
        timers.unneeded[name] = now if joined else last.unneeded.get(name, timers.underused.get(name, now))
        settled = (name in last.released and not joined) or replaced
        if hold := (
            (None if settled else self._wait(review, site, moves, saving, stock))
            or holds.stopping(review, site)
            or review.queue(site, stock)
            or self._refusal(review, site, moves)
        ):
            return hold
        if replaced:
            review.release(site, "replaced", "its cheaper successor is Ready", moves)
        else:
            code = "consolidated" if moves else "empty"
            review.release(site, code, f"{_outcome(moves)}, which saves ${saving:.4f}/h", moves)
        return None

    def is_sealed(self, site: Site, now: float) -> bool:
        """Whether a released node can be drained with no newcomer caught.

        The autoscaler looks at an empty node once more after tainting it, so that needs no closing.
        """
        return not must_close(site) or now >= self._next.closed.get(site.name, math.inf) + CLOSING_TIME

    def _would_stock(self, review: Review, site: Site) -> bool:
        """Whether the stock autoscaler would by now drain a node whose pods fit elsewhere."""
        if not (site.host.movable and is_underused(site)):
            return False
        since = self._next.underused[site.name] = self._last.underused.get(site.name, review.scene.now)
        due = max(since, self._grown_at) + _stock_wait(site)
        review.wake(due)
        return review.scene.now >= due

    def _is_hopeless(self, site: Site) -> bool:
        if site.name in self._doubts:
            return True
        refusal = self._refused.get(site.name)
        return bool(refusal and refusal.times >= MOST_REFUSALS and refusal.needs == site.host.needs)

    def _turn(self, site: Site, review: Review) -> tuple[bool, bool, float, tuple[float, str]]:
        """Releases under way, then empty nodes, then the least useful.

        Where a pass cannot examine every node, those that could not go when last examined go to the back.
        """
        name, tried = site.name, self._last.tried.get(site.name, 0.0)
        return name not in self._last.released, bool(site.host.evictees), tried, review.usefulness(site)

    def _wait(
        self, review: Review, site: Site, moves: Sequence[Move], saving: float, stock: bool
    ) -> Blocker | None:
        """The timer that still runs for a node that could go. `stock` leaves only those that are stated."""
        now, since = review.scene.now, self._next.unneeded[site.name]
        if (lost := review.lost_work(site)) > saving * JOB_PAYBACK / 3600:
            return Blocker("job", f"its Jobs would lose ${lost:.2f} of work, to save ${saving:.4f}/h")
        pool = pool_of(site)
        pace = pool.pace_at(review.payoff.tempo.leisure(pool.name))
        pace = pace._replace(idle_time=max(pace.idle_time, site.asked_idle_time))
        cooled = site.host.node.created + pace.cooldown
        cost = upset(site, pace) + _regret(review, site, moves, saving)
        patient = pool.thrift or pool.workload_class or not stock
        due = max(since + max(pace.idle_time, patience(cost, saving or math.inf) if patient else 0.0), cooled)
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
        if marks.CLOSED in site.host.node.taints:
            self._next.closed[name] = self._last.closed.get(name, now)
            review.wake(self._next.closed[name] + CLOSING_TIME)
        return None


def must_close(site: Site) -> bool:
    """Whether a released node has to be closed to new pods."""
    if site.leaving:
        return marks.CLOSED in site.host.node.taints
    return bool(site.host.evictees) and site.host.node.ready


def _stock_wait(site: Site) -> float:
    return max(pool_of(site).pace.disruptive_idle_time, site.asked_idle_time)


def _until_stock(site: Site) -> str:
    wait = quantity.show_seconds(_stock_wait(site))
    return f"; it goes once it has been under half full, with nothing bought, for {wait}"


def _uids(site: Site) -> set[str]:
    return {pod.uid for pod in site.host.evictees}


def _is_spot(site: Site) -> bool:
    return bool(site.machine and site.machine.spot)


def _regret(review: Review, site: Site, moves: Sequence[Move], saving: float) -> float:
    """The dollars lost later by a move whose pods take up room that is worth more than their node."""
    if not moves:
        return 0.0
    freed = review.payoff.freed([site], moves)
    lost = max(0.0, -freed - saving) * review.payoff.in_use(freed)
    return min(lost, saving * LONGEST_REGRET / 3600)


def _outcome(moves: Sequence[Move]) -> str:
    return f"its {len(moves)} pod(s) fit elsewhere" if moves else "it is empty"
