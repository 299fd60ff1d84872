"""Replacement: buy cheaper nodes, and release the old ones only once the new ones are Ready.

A swap is written on its old nodes, and nothing is bought for it until it has been read back. So a restart or
another replica carries it on, and a standby or a dry run, which writes nothing, starts nothing. A swap always
lowers the bill, and one that fails is tried again only later and, if room was short, with more to spare.
"""

import math
from collections import Counter

import msgspec

from fleet import batches, ca_flags, marks, swaps
from fleet.cluster import Shape
from fleet.plan import Notice
from fleet.review import Review
from fleet.scene import Scene, Site
from fleet.scout import Scout
from fleet.space import EFFORT

ORDER_WITHIN = 60.0
"""The autoscaler may have a group backed off for reasons of its own, and then never places the order."""
FINISH_WITHIN = 900.0
SETTLE_WITHIN = 300.0
"""A node can be Ready before its routes are."""
FIRST_RETRY, LAST_RETRY = 60.0, 1800.0


class Swap(msgspec.Struct, frozen=True):
    """The stored form of `marks.REPLACES`."""

    at: float
    old: tuple[str, ...]
    buy: tuple[str, ...]
    """A group id for each node to buy."""
    after: float
    """When the newest node had been created, by the API server's clock. The successors are newer."""


class Replacer:
    def __init__(self) -> None:
        self.floors: dict[str, int] = {}
        self.due: set[str] = set()
        """Old nodes whose successors are Ready."""
        self.misfits: set[Shape] = set()
        """The pods for want of whose room the last pass called a swap off."""
        self.notices: tuple[Notice, ...] = ()
        self._swaps: list[Swap] = []
        self._recorded: dict[Swap, float] = {}
        """When each swap was first read from a node."""
        self._resumed: dict[Swap, float] = {}
        """When each last had to wait for a MIG to be read."""
        self._ended: set[Swap] = set()
        self._setbacks: dict[str, tuple[float, float, str]] = {}
        """By group: when to try again, how long that wait was, and what went wrong."""
        self._scout = Scout()

    def resume(self, scene: Scene) -> tuple[set[str], set[str]]:
        """Take up swaps found on nodes. Returns the nodes being replaced, and their successors so far."""
        self.floors, self.due, self.misfits, self.notices = {}, set(), set(), ()
        stored = {swap for site in scene.sites.values() if (swap := _stored(site))}
        self._ended &= stored
        found = sorted(stored.difference(self._swaps, self._ended), key=lambda swap: swap.at)
        self._swaps += found
        enabled = scene.config.features.replace and scene.config.features.hold_and_release
        for swap in self._swaps[:]:
            if not (enabled and scene.groups.keys() >= set(swap.buy)):
                self._end(swap)
            elif swap in stored:
                self._recorded.setdefault(swap, scene.now)
            elif (found or swap in self._recorded) and not scene.sites.keys().isdisjoint(swap.old):
                self._end(swap)  # The acting replica chose another, or has called this one off.
        old = {name for swap in self._swaps for name in swap.old}
        return old, {site.name for swap in self._swaps for site in _bought(scene, swap)}

    def follow(self, review: Review, candidates: list[Site]) -> list[Site]:
        """Move each swap along, and return the candidates that are left to weigh."""
        free = {site.name for site in candidates}
        for swap in self._swaps[:]:
            review.space.effort = EFFORT
            if swap not in self._recorded:
                if not _still_on_offer(review, swap, free) or self._advance(review, swap, free) is not None:
                    self._end(swap)
            elif (setback := self._advance(review, swap, free)) is not None:
                self._end(swap)
                for id_ in dict.fromkeys(swap.buy):
                    self._note(id_, setback, review.scene.now)
        self.notices = tuple(
            Notice("replacement-failed", id_, f"A replacement by {id_} was called off: {why}.")
            for id_, (until, _, why) in self._setbacks.items()
            if until > review.scene.now
        )
        return [site for site in candidates if site.name not in review.verdicts]

    @property
    def buying(self) -> set[str]:
        return {id_ for swap in self._swaps for id_ in swap.buy}

    def annotations(self) -> dict[str, tuple[tuple[str, str], ...]]:
        return {
            name: ((marks.REPLACES, msgspec.json.encode(swap).decode()),)
            for swap in self._swaps
            for name in swap.old
        }

    def propose(self, review: Review, needed: list[Site]) -> None:
        """Start the best swap among nodes that would otherwise stay, once it has long been on offer."""
        scene, now = review.scene, review.scene.now
        taken = {name for swap in self._swaps for name in swap.old}
        if not scene.config.features.replace or len(taken) >= ca_flags.MAX_DRAINS:
            return
        failing = {id_: until for id_, (until, _, _) in self._setbacks.items() if until > now}
        review.wake(min(failing.values(), default=math.inf))
        review.space.effort = EFFORT
        if found := self._scout.ripe_swap(
            review, [s for s in needed if s.name not in taken], failing, self.buying
        ):
            newest = max(site.host.node.created for site in scene.elastic)
            swap = Swap(now, tuple(site.name for site in found.old), found.new, newest)
            self._swaps.append(swap)
            self._advance(review, swap, set(swap.old))

    def _advance(self, review: Review, swap: Swap, free: set[str]) -> str | None:
        """None while the swap goes on. At its end, what went wrong: empty if nothing did."""
        scene, now = review.scene, review.scene.now
        present = [scene.sites[name] for name in swap.old if name in scene.sites]
        old = [site for site in present if not site.leaving and site.host.evictees]
        if not old:
            return None if any(site.leaving and site.host.evictees for site in present) else ""
        bought = _bought(scene, swap)
        if swap in self._recorded and any(batches.is_due(site, now) for site in bought):
            self._recorded[swap] = now  # A GPU driver alone may take as long as a whole swap.
        deadline = self._recorded.get(swap, now) + FINISH_WITHIN
        if now >= deadline:
            return "it took too long"
        review.wake(deadline)
        up = Counter(s.group.id for s in bought if s.group and s.host.node.ready and not s.awaits)
        if swap in self._recorded and _is_unread(scene, swap, old):
            self._resumed[swap] = now
            for site in old:
                if site.name in free:
                    review.hold(site, "replacing", "its replacement goes on once the MIGs have been read")
        elif any(site.name not in free or review.availability.lasting(site.host) for site in old):
            return "a node to be replaced can no longer be drained"
        elif awaited := Counter(swap.buy) - up:
            if setback := self._order(review, swap, awaited):
                return setback
            promised = swaps.bins_for(review, list(awaited.elements()))
            review.space.commit(old, review.trial(old, promised).moves)
            for site in old:
                review.hold(
                    site, "replacing", f"it goes once a cheaper node of {', '.join(awaited)} is Ready"
                )
        elif not (stuck := review.trial(old).stuck):
            self.due.update(site.name for site in old)
        elif settling := [site for site in bought if _is_settling(site, now)]:
            review.wake(min(site.host.node.ready_changed for site in settling) + SETTLE_WITHIN)
            for site in old:
                review.hold(site, "replacing", f"it goes once {settling[0].name} can take pods")
        elif not any(site.leaving and site.host.evictees for site in present):
            self.misfits.add(stuck[0].shape)
            return "its pods no longer fit on the new nodes"
        for site in old:
            review.space.close(site.name)
        for site in bought:
            if site.name in free:
                review.hold(site, "successor", f"it was bought to replace {', '.join(swap.old)}")
        return None

    def _order(self, review: Review, swap: Swap, awaited: Counter[str]) -> str:
        floors = {}
        for id_, count in awaited.items():
            group = review.scene.groups[id_]
            if not group.can_grow:
                return group.ban or group.problem or "the group cannot grow"
            if swap in self._recorded and (missing := count - review.scene.coming[id_]) > 0:
                deadline = self._resumed.get(swap, self._recorded[swap]) + ORDER_WITHIN
                if review.scene.now >= deadline:
                    return "no node was ordered, or it was lost"
                floors[id_] = group.target + missing
                review.wake(deadline)
        self.floors |= floors
        return ""

    def _end(self, swap: Swap) -> None:
        self._swaps.remove(swap)
        self._recorded.pop(swap, None)
        self._resumed.pop(swap, None)
        self._scout.look_again()
        self._ended.add(swap)

    def _note(self, group: str, setback: str, now: float) -> None:
        _, waited, _ = self._setbacks.pop(group, (0.0, FIRST_RETRY / 2, ""))
        if setback:
            wait = min(2 * waited, LAST_RETRY)
            self._setbacks[group] = (now + wait, wait, setback)


def _stored(site: Site) -> Swap | None:
    text = site.host.node.annotations.get(marks.REPLACES)
    try:
        return msgspec.json.decode(text, type=Swap) if text else None
    except msgspec.DecodeError:
        return None


def _still_on_offer(review: Review, swap: Swap, free: set[str]) -> bool:
    """Whether a swap that has yet to be written would be proposed now."""
    if not free.issuperset(swap.old) or _bought(review.scene, swap):
        return False
    old = [review.scene.sites[name] for name in swap.old]
    sold = all(review.scene.groups[id_].can_grow for id_ in swap.buy)
    return sold and bool(swaps.rehearse(review, old, swap.buy))


def _is_unread(scene: Scene, swap: Swap, old: list[Site]) -> bool:
    """Whether too little is known to go on or to give up, as after a restart."""
    groups = [*(scene.groups[id_] for id_ in swap.buy), *(site.group for site in old)]
    unread = any(group.problem for group in scene.groups.values())
    return any(bool(group.problem or not group.machine) if group else unread for group in groups)


def _is_settling(site: Site, now: float) -> bool:
    """Whether a node that is Ready has a taint that its template did not promise."""
    node, machine = site.host.node, site.machine
    if not machine or now >= node.ready_changed + SETTLE_WITHIN:
        return False
    return any(taint.effect != "PreferNoSchedule" and taint not in machine.taints for taint in node.taints)


def _bought(scene: Scene, swap: Swap) -> list[Site]:
    wanted, bought = Counter(swap.buy), []
    for site in scene.elastic:
        new = site.host.node.created > swap.after and site.name not in swap.old
        if new and site.group and wanted[site.group.id] > 0 and not site.leaving:
            wanted[site.group.id] -= 1
            bought.append(site)
    return bought
