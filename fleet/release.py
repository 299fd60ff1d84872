"""Hold and release: which elastic nodes the autoscaler may remove now.

Every elastic node is held unless this module finds that it can go: it is empty or dead, or its pods fit on
nodes that stay and the saving has come to outweigh moving them.
"""

import math
from collections.abc import Collection, Mapping

from fleet import marks, quantity
from fleet.blockers import Blocker
from fleet.cluster import Pod
from fleet.floor import Rates
from fleet.review import LEAST_SAVING, Review, patience, pool_of
from fleet.scene import Site
from fleet.space import Bin, Space, Trial
from fleet.steering import usefulness

BOOT_ALLOWANCE = 600.0
"""A node that has never been Ready counts as dead after this long."""
DRAIN_PATIENCE = 180.0
"""A released node that is not being drained by then is blocked by something that we cannot see."""
RETRY_AFTER = 900.0
CLAIM_TIME = 120.0
"""For this long a pending pod is expected to take free room. An older one is stuck on something else."""
WORTH_WAITING = 120.0
"""An empty node is kept for pods that are due on it this soon. Buying it again would cost about as much."""
_AWAITED = Blocker("receiving", "it is empty, but the pods of a dearer node are about to move onto it")
_REFUSED = Blocker("refused", "the autoscaler would not drain it when released; its log says why")


class Releaser:
    """Keeps the timers. After a restart they start again, which only delays a release."""

    def __init__(self) -> None:
        self._unneeded: dict[str, float] = {}
        """Since when each node could have gone."""
        self._released: dict[str, float] = {}
        self._refused: dict[str, float] = {}
        self._tried: dict[str, float] = {}
        self._awaited: dict[str, float] = {}
        """When pods are first due on each empty node, from others that are waiting to go."""

    def screen(self, review: Review, hot: Mapping[str, str], blocked: Mapping[str, Blocker]) -> list[Site]:
        """Settle the nodes that need no weighing, and return the rest."""
        scene, now = review.scene, review.scene.now
        self._refused = {name: until for name, until in self._refused.items() if until > now}
        candidates, draining = [], list[Pod]()
        for site in scene.elastic:
            node, pace = site.host.node, pool_of(site).pace
            if site.leaving:
                review.release(site, "leaving", "the autoscaler is removing it")
                draining += site.host.evictees
            elif not node.ready:
                if not node.starting or now >= node.created + BOOT_ALLOWANCE:
                    review.release(site, "dead", "it is not Ready, so the autoscaler may remove it")
                else:
                    review.hold(site, "starting", "it is still starting")
                    review.wake(node.created + BOOT_ALLOWANCE)
            elif site.name in hot:
                review.hold(site, "hot", hot[site.name])
            elif _held_by_another(site):
                review.hold(site, "scale-down-disabled", "someone else has annotated it scale-down-disabled")
            elif site.group and site.group.problem:
                review.hold(site, "group-problem", site.group.problem)
            elif site.name in blocked:
                review.hold(site, *blocked[site.name])
            elif site.name in self._refused and site.host.evictees:
                review.hold(site, *_REFUSED)
                review.wake(self._refused[site.name])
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
        unneeded, released, needed = {}, {}, []
        awaited, self._awaited = self._awaited, {}
        for site in sorted(candidates, key=lambda s: (s.name not in replaced, self._turn(s, review.rates))):
            name = site.name
            trial = space.trial([site]) if space.could_hold(site) else None
            if space.effort < 0 and site.host.evictees:
                review.hold(site, "unexamined", "other nodes are being examined first")
                review.wake(now + 1)
                continue
            moves = trial.moves if trial else []
            kept = () if name in replaced else {move.to for move in moves}
            saving = site.price - sum(_idle_price(review, each.site) for each in kept)
            if objection := _objection(review, site, trial, saving):
                review.hold(site, *objection)
                self._tried[name] = now
                needed += [site] if objection.code in ("needed", "minimum") else []
                continue
            unneeded[name] = self._unneeded.get(name, now)
            what = f"its {len(moves)} pod(s) fit elsewhere" if moves else "it is empty"
            settled = name in self._released or name in replaced
            since = self._released.get(name, now)
            cooled = site.host.node.created + pool_of(site).pace.cooldown
            due = now if settled else max(unneeded[name] + patience([site], saving or math.inf), cooled)
            if now < due:
                code = "cooldown" if due == cooled else "idle"
                wait = quantity.show_seconds(due - unneeded[name])
                review.hold(site, code, f"{what}; it goes once that has been so for {wait}")
                review.wake(due)
                self._reserve(space, site, kept, due)
            elif not (moves or settled) and awaited.get(name, math.inf) <= now + WORTH_WAITING:
                review.hold(site, *_AWAITED)
                review.wake(max(awaited[name], now + 1))
            elif queue := review.queue(site):
                review.hold(site, *queue)
            elif moves and now >= since + DRAIN_PATIENCE:
                self._refused[name] = now + RETRY_AFTER
                review.hold(site, *_REFUSED)
            else:
                released[name] = since
                review.wake(since + DRAIN_PATIENCE)
                if name in replaced:
                    review.release(site, "replaced", "its cheaper successor is Ready", moves)
                else:
                    code = "consolidated" if moves else "empty"
                    review.release(site, code, f"{what}, which saves ${saving:.4f}/h", moves)
        self._unneeded, self._released = unneeded, released
        unfinished = candidates if space.effort < 0 else ()
        self._tried = {
            site.name: self._tried.get(site.name, 0.0) for site in unfinished if site.name not in unneeded
        }
        return needed

    def _reserve(self, space: Space, site: Site, bins: Collection[Bin], due: float) -> None:
        """Note the empty nodes without which a waiting node's pods would not fit."""
        empty = [each.site for each in bins if each.site and not each.site.host.evictees]
        if empty and not space.room_beside([site, *empty]).holds(site.host.needs):
            self._awaited |= {each.name: min(due, self._awaited.get(each.name, due)) for each in empty}

    def _turn(self, site: Site, rates: Rates) -> tuple[bool, bool, float, float, str]:
        """Releases under way, then empty nodes, then the least useful.

        Where a pass cannot examine every node, those found needed in the last one go to the back.
        """
        name, tried = site.name, self._tried.get(site.name, 0.0)
        return name not in self._released, bool(site.host.evictees), tried, usefulness(site, rates), name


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
