"""One planning pass: from a scene to everything that Spillway wants to be true of it."""

from dataclasses import replace

from fleet import marks, scale_in, schedules, steering, swaps, utilisation
from fleet.blockers import Blockers
from fleet.census import Census
from fleet.floor import shadow_rates
from fleet.headroom import Reserver
from fleet.heat import Heat, Thermostat
from fleet.outlook import market
from fleet.plan import Advice, NodeMarks, Plan, Verdict
from fleet.release import Releaser
from fleet.replacement import Replacer
from fleet.resources import total
from fleet.review import Review
from fleet.rooms import Surveyor
from fleet.scene import Scene, Site
from fleet.space import Space


class Planner:
    """Holds timers and recent history only. A new planner picks up from the marks in the cluster."""

    def __init__(self) -> None:
        self.heat = Heat()
        """What the last pass made of real load."""
        self._thermostat = Thermostat()
        self._reserver = Reserver()
        self._surveyor = Surveyor()
        self._census = Census()
        self._releaser = Releaser()
        self._replacer = Replacer()

    def plan(self, scene: Scene) -> Plan:
        heat = self.heat = self._thermostat.assess(scene)
        reserves = self._reserver.reserves(scene)
        rooms, mismatches = self._surveyor.survey(scene)
        mix = self._census.take(scene)
        advice = Advice(scene.now, rooms=rooms, minimums=utilisation.minimums(scene), mix=mix)
        demand = total([site.host.demand for site in scene.sites.values()])
        rates = shadow_rates(demand, market(list(scene.groups.values()), advice))
        blockers = Blockers(scene)
        blocked = {site.name: why for site in scene.elastic if (why := blockers.lasting(site.host))}

        unneeded = self._releaser.unneeded
        replaced, successors = self._replacer.moving(scene)
        shunned = steering.shunned(scene, mix, rates, {*heat.busy, *unneeded, *replaced})
        if swaps.OPEN_NEW:
            shunned -= successors
        shapes = {*self._census.shapes, *(pod.shape for pod in scene.cluster.pending)}
        review = Review(scene, Space(scene, heat, shapes, shunned), blockers, advice, rates)
        if scene.config.features.hold_and_release:
            candidates = self._releaser.screen(review, heat.hot, blocked)
            candidates = self._replacer.follow(review, candidates)
            self._replacer.propose(review, self._releaser.weigh(review, candidates, self._replacer.due))
        if unneeded.keys() != self._releaser.unneeded.keys():
            review.wake(scene.now + 1)
        for pool in scene.config.pools:
            review.wake(schedules.next_change(pool, scene.now))

        swapping = self._replacer.annotations()
        nodes = {
            name: _verdict(site, review, heat, name in shunned, swapping.get(name, ()))
            for name, site in scene.sites.items()
        }
        return Plan(
            nodes,
            scale_in.deletion_costs(scene, rates, blocked),
            reserves,
            _completed(replace(advice, floors=self._replacer.floors), scene, nodes),
            (*mismatches, *heat.notices, *self._reserver.notices, *self._replacer.notices),
            min(review.wake_at, heat.wake_at, self._reserver.wake_at),
        )


def _verdict(
    site: Site, review: Review, heat: Heat, shunned: bool, swap: tuple[tuple[str, str], ...]
) -> Verdict:
    if site.name in review.verdicts:
        verdict = review.verdicts[site.name]
    elif site.elastic and site.name in heat.hot:
        verdict = Verdict(NodeMarks(marks.HELD), "hot", heat.hot[site.name])
    elif site.elastic:
        verdict = Verdict(
            NodeMarks(), "autoscaler", "features.hold_and_release is off: the autoscaler decides"
        )
    elif site.pool:
        verdict = Verdict(NodeMarks(), "fixed", f"pool {site.pool.name} is fixed")
    else:
        verdict = Verdict(NodeMarks(), "unmanaged", "it is in no pool")
    taints = (marks.ELASTIC,) * shunned + heat.taints.get(site.name, ())
    annotations = swap + heat.annotations.get(site.name, ())
    return Verdict(NodeMarks(verdict.marks.state, taints, annotations), verdict.code, verdict.reason)


def _completed(advice: Advice, scene: Scene, verdicts: dict[str, Verdict]) -> Advice:
    sites = scene.sites.values()
    released = (
        s.host.node.provider_id for s in scene.elastic if verdicts[s.name].marks.state == marks.RELEASED
    )
    others = [
        site.host.node.capacity for site in sites if not ((site.group and site.group.machine) or site.elastic)
    ]
    return replace(
        advice,
        registered={s.host.node.provider_id or s.name: s.pool.name for s in sites if s.pool},
        released=frozenset(released),
        others=(len(others), total(others)),
    )
