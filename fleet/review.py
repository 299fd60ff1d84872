"""One pass's ledger of elastic nodes: who stays and why, who goes, and what is left of each budget."""

import math
from collections import Counter
from collections.abc import Sequence

from fleet import ca_flags, marks, schedules, utilisation
from fleet.availability import Availability
from fleet.blockers import Blocker, Blockers
from fleet.config.pools import Pace
from fleet.payoff import Payoff
from fleet.plan import Advice
from fleet.resources import NOTHING, Resources
from fleet.scene import Scene, Site, pool_of
from fleet.space import Bin, Move, Space, Trial

MOVE_COST = 0.0005
"""What evicting one pod is taken to cost, in dollars."""
LEAST_SAVING = 0.03
"""No pod is moved to save less than this share of what its node costs."""


def upset(site: Site, pace: Pace) -> float:
    """What moving a node's pods is taken to cost, in dollars."""
    return MOVE_COST * site.host.demand.pods / pace.thrift


def patience(cost: float, saving: float) -> float:
    """How long a saving must have been on offer before pods are moved for it.

    Demand may return, or a scale-in may empty the node for free. Waiting until the money lost equals the
    cost of the move is never worse than twice the best choice in hindsight.
    """
    return cost * 3600 / saving if cost else 0.0


class Review:
    def __init__(
        self,
        scene: Scene,
        space: Space,
        blockers: Blockers,
        availability: Availability,
        advice: Advice,
        payoff: Payoff,
    ) -> None:
        self.scene = scene
        self.space = space
        self.blockers = blockers
        self.availability = availability
        self.advice = advice
        self.payoff = payoff
        self.rates = advice.rates
        self.verdicts: dict[str, tuple[str, str, str]] = {}
        """Each node's state, with the code and the text of the reason."""
        self.wake_at = math.inf
        self._sizes: Counter[str] = Counter()
        for group in scene.groups.values():
            self._sizes[group.pool] += group.target
        self._going: Counter[str] = Counter()
        self._drains: Counter[str] = Counter()
        self._totals: dict[str, tuple[Resources, Resources]] = {}
        for site in scene.elastic:
            if pool_of(site).utilisation and not site.leaving:
                requests, size = self._totals.get(pool_of(site).name, (NOTHING, NOTHING))
                requests = requests.plus(site.host.demand).plus(site.host.overhead)
                self._totals[pool_of(site).name] = (requests, size.plus(site.host.node.allocatable))

    def lost_work(self, site: Site) -> float:
        """The dollars spent so far on a node's Jobs, except those that say they are safe to evict."""
        jobs = [pod for pod in site.host.evictees if pod.shape.job and not pod.shape.safe_to_evict]
        hours = [(self.scene.now - pod.scheduled) / 3600 if pod.scheduled else 0.0 for pod in jobs]
        return sum([self.rates.value(pod.shape.requests) * ran for pod, ran in zip(jobs, hours, strict=True)])

    def usefulness(self, site: Site) -> tuple[float, str]:
        """Nodes are released in this order, the least useful first."""
        return self.rates.value(site.host.demand) / (site.price or 1.0), site.name

    def trial(self, sites: Sequence[Site], new: Sequence[Bin] = ()) -> Trial:
        return self.space.trial(sorted(sites, key=self.usefulness), new)

    def wake(self, at: float) -> None:
        if at > self.scene.now:
            self.wake_at = min(self.wake_at, at)

    def hold(self, site: Site, code: str, reason: str) -> None:
        self.verdicts[site.name] = (marks.HELD, code, reason)

    def release(self, site: Site, code: str, reason: str, moves: Sequence[Move] = ()) -> None:
        self.verdicts[site.name] = (marks.RELEASED, code, reason)
        pool = pool_of(site).name
        self.availability.spend(site.host)
        if site.group and site.host.node.provider_id not in site.group.leaving:
            self._going[pool] += 1
            if site.host.node.ready and site.host.demand.pods:
                self._drains[pool] += 1
                self.blockers.spend(site.host)
        if not site.leaving:
            self._totals |= self._totals_after([site], moves, ())
        self.space.commit([site], moves)

    def objection(
        self, sites: Sequence[Site], moves: Sequence[Move], new: Sequence[Bin] = ()
    ) -> Blocker | None:
        """Why the pools cannot spare these nodes, even with the `new` ones."""
        change = Counter(each.pool for each in new)
        change.subtract(pool_of(site).name for site in sites)
        for name, step in change.items():
            pool = self.scene.pools[name]
            least = max(schedules.minimum(pool, self.scene.now), self.advice.minimums.get(name, 0))
            if step < 0 and self._sizes[name] - self._going[name] + step < least:
                return Blocker("minimum", f"pool {name} is at its minimum of {least}")
        for name, totals in self._totals_after(sites, moves, new).items():
            if utilisation.would_trigger(self.scene, self.scene.pools[name], *totals):
                return Blocker(
                    "utilisation", f"without it, pool {name} would be too full for its utilisation rule"
                )
        return None

    def queue(self, site: Site, disruptive: bool = False) -> Blocker | None:
        """Why the node's pods have to wait their turn. `disruptive` says that stock would move them."""
        if not site.host.demand.pods:
            return self.blockers.passing(site.host)
        pool = pool_of(site)
        allowed = math.ceil(pool.pace.disruption_budget.of(self._sizes[pool.name]))
        if self._drains[pool.name] >= allowed:
            return Blocker("disruption-budget", f"pool {pool.name} may drain {allowed} node(s) at a time")
        if self._drains.total() >= ca_flags.MAX_DRAINS:
            return Blocker(
                "disruption-budget", f"the autoscaler drains {ca_flags.MAX_DRAINS} nodes at a time"
            )
        host, availability = site.host, self.availability
        risk = availability.lasting(host) or availability.passing(host)
        return self.blockers.passing(host) or (
            risk and (availability.recovering(host) if disruptive else risk)
        )

    def _totals_after(
        self, sites: Sequence[Site], moves: Sequence[Move], new: Sequence[Bin]
    ) -> dict[str, tuple[Resources, Resources]]:
        """Requests and allocatable of each pool with a utilisation rule that a move touches."""
        steps = [(each.pool, each.size.minus(each.free), each.size) for each in new]
        steps += [(m.to.pool, m.pod.shape.requests, NOTHING) for m in moves if not m.pod.shape.placeholder]
        for site in sites:
            requests = site.host.demand.plus(site.host.overhead)
            steps.append((pool_of(site).name, requests.times(-1), site.host.node.allocatable.times(-1)))
        totals: dict[str, tuple[Resources, Resources]] = {}
        for name, requests, size in steps:
            if name and self.scene.pools[name].utilisation:
                before = totals.get(name) or self._totals.get(name, (NOTHING, NOTHING))
                totals[name] = (before[0].plus(requests), before[1].plus(size))
        return totals
