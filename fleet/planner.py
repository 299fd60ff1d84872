"""One planning pass: from a scene to everything that Spillway wants to be true of it."""

from dataclasses import replace

from fleet import compatibility, head_start, marks, scale_in, schedules, steering, utilisation
from fleet.availability import Availability
from fleet.batches import Capper, unwanted
from fleet.blockers import Blockers
from fleet.caution import Caution
from fleet.census import Census
from fleet.constraints import Taint
from fleet.floor import Rates, shadow_rates
from fleet.headroom import Reserver
from fleet.heat import Heat, Thermostat
from fleet.outlook import market, overflow
from fleet.payoff import Payoff
from fleet.plan import Advice, NodeMarks, Plan, Verdict
from fleet.release import Releaser, must_close
from fleet.replacement import Replacer
from fleet.review import Review
from fleet.rollouts import Rollouts
from fleet.rooms import Surveyor
from fleet.scene import Scene, Site
from fleet.space import Space
from fleet.tempo import Metronome


class Planner:
    """Holds timers and recent history only. A new planner picks up from the marks in the cluster."""

    def __init__(self) -> None:
        self.heat = Heat()
        """What the last pass made of real load."""
        self._thermostat = Thermostat()
        self._reserver = Reserver()
        self._surveyor = Surveyor()
        self._census = Census()
        self._metronome = Metronome()
        self._capper = Capper()
        self._caution = Caution()
        self._releaser = Releaser()
        self._replacer = Replacer()
        self._rollouts = Rollouts()
        self._cost_rates = Rates()

    def plan(self, scene: Scene) -> Plan:
        features, sites = scene.config.features, scene.sites.values()
        heat = self.heat = self._thermostat.assess(scene)
        reserves = self._reserver.reserves(scene)
        rooms, mismatches = self._surveyor.survey(scene)
        mix = self._census.take(scene)
        blockers = Blockers(scene)
        blocked = {site.name: why for site in scene.elastic if (why := blockers.lasting(site.host))}
        advice = Advice(
            scene.now,
            registered={s.host.node.provider_id or s.name: s.pool.name for s in sites if s.pool},
            others=scene.others,
            groups=scene.groups,
            rooms=rooms,
            minimums=utilisation.minimums(scene),
            mix=mix if features.look_ahead else (),
            unsuited=compatibility.unsuited(scene),
            reserving=bool(scene.config.headroom),
            pinned=blockers.share(scene.cluster.pending),
        )
        excess = overflow(scene)
        rates = shadow_rates(excess, market(list(scene.groups.values()), advice))
        self._cost_rates = scale_in.steadied(self._cost_rates, rates, excess)
        advice = replace(advice, rates=rates)

        margins = self._caution.margins(scene, self._census.shapes, self._replacer.misfits)
        old, new = self._replacer.resume(scene)
        steered = steering.taints(scene, mix, rates, heat.busy | new, old)
        shapes = {*self._census.shapes, *(pod.shape for pod in scene.cluster.pending)}
        payoff = Payoff(scene, advice, mix, self._metronome.read(scene, rates))
        space = Space(scene, heat, shapes, steered, margins)
        review = Review(scene, space, blockers, Availability(scene, self._census.shapes), advice, payoff)
        if features.hold_and_release:
            candidates = self._releaser.screen(review, heat.hot, blocked)
            candidates = self._replacer.follow(review, candidates)
            needed = self._releaser.weigh(review, candidates, self._replacer.due, self._capper.grown_at)
            self._replacer.propose(review, needed)
        for pool in scene.config.pools:
            review.wake(schedules.next_change(pool, scene.now))
        review.wake(utilisation.next_change(scene))

        closed = self._rollouts.closed(scene, space.receiving)
        steered |= {name: (*steered.get(name, ()), marks.CLOSED) for name in closed}
        swapping = self._replacer.annotations()
        nodes = {
            s.name: _verdict(s, review, heat, steered.get(s.name, ()), swapping.get(s.name, ()))
            for s in sites
        }
        let_go = (site for site in scene.elastic if nodes[site.name].marks.state == marks.RELEASED)
        going = [site.host for site in let_go if site.leaving or self._releaser.is_sealed(site, scene.now)]
        released = frozenset([host.node.provider_id for host in going])
        # A dead node's pods are not vetted, so it is safe again from the instant that it recovers.
        vetted = frozenset([pod.uid for host in going if host.node.ready for pod in host.pods])
        advice = replace(advice, released=released, vetted=vetted, floors=self._replacer.floors)
        advice = replace(advice, unwanted=unwanted(scene, advice, self._replacer.buying))
        advice = self._capper.cap(scene, advice, space.receiving)
        if closed:
            advice = replace(advice, caps=scene.sizes)
        advice, orders = head_start.order(review, advice, self._capper.bought_at)
        review.wake(min(self._capper.wake_at, self._metronome.wake_at))
        return Plan(
            nodes,
            scale_in.deletion_costs(scene, self._cost_rates, blocked),
            reserves,
            advice,
            (*mismatches, *heat.notices, *self._reserver.notices, *self._replacer.notices),
            min(review.wake_at, heat.wake_at, self._reserver.wake_at),
            orders,
        )


def _verdict(
    site: Site, review: Review, heat: Heat, steered: tuple[Taint, ...], swap: tuple[tuple[str, str], ...]
) -> Verdict:
    if site.name in review.verdicts:
        state, code, reason = review.verdicts[site.name]
    elif site.elastic and site.name in heat.hot:
        state, code, reason = marks.HELD, "hot", heat.hot[site.name]
    elif site.elastic:
        state, code, reason = "", "autoscaler", "features.hold_and_release is off, so the autoscaler decides"
    elif site.pool:
        state, code, reason = "", "fixed", f"pool {site.pool.name} is fixed"
    else:
        state, code, reason = "", "unmanaged", "it is in no pool"
    taints = steered + heat.taints.get(site.name, ())
    if state == marks.RELEASED and must_close(site) and marks.CLOSED not in taints:
        taints += (marks.CLOSED,)
    # The autoscaler takes a starting node for an empty one, which other pods may have filled.
    if site.awaits and not site.host.evictees:
        taints += (marks.STARTING,)
    return Verdict(NodeMarks(state, taints, swap + heat.annotations.get(site.name, ())), code, reason)
