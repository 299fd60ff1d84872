"""Sums a scene and its plan into reports. One pass over the nodes, none over the pods."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from fleet import marks, outlook, schedules, standby
from fleet.bounds import Bounds
from fleet.choice import Choice
from fleet.config import Config
from fleet.config.pools import Pool
from fleet.floor import floor_cost
from fleet.groups import Group
from fleet.plan import NodeMarks, Plan, Verdict
from fleet.resources import Resources, total
from fleet.scene import Scene, Site
from spillway import forecast, report
from spillway.terminal import counted

_UNPLANNED = Verdict(NodeMarks(), "unplanned", "it has not been planned for yet")


class Survey:
    """The cluster's side of the reports. Keep it for as long as its scene and plan stand."""

    def __init__(self, scene: Scene, plan: Plan) -> None:
        self.scene, self.plan = scene, plan

    @cached_property
    def sites(self) -> Mapping[str, list[Site]]:
        by_pool = defaultdict(list)
        for site in self.scene.sites.values():
            if site.pool:
                by_pool[site.pool.name].append(site)
        return dict(by_pool)

    @cached_property
    def floor(self) -> float:
        sites = [site for pool in self.sites.values() for site in pool]
        demand = total([site.host.demand for site in sites])
        fixed = total([_room(site) for site in sites if not site.elastic])
        return floor_cost(demand, fixed, outlook.market(list(self.scene.groups.values()), self.plan.advice))

    @cached_property
    def pending_pods(self) -> int:
        return sum(not (pod.shape.placeholder or pod.terminating) for pod in self.scene.cluster.pending)

    @cached_property
    def standbys(self) -> list[report.StandbyReport]:
        return [report.StandbyReport(*each) for each in standby.standbys(self.scene, self.plan.reserves)]

    @cached_property
    def purchases(self) -> list[str]:
        return forecast.purchases(self.scene, self.plan.advice)

    def verdict(self, name: str) -> Verdict:
        return self.plan.nodes.get(name, _UNPLANNED)

    def node(self, site: Site) -> report.NodeReport:
        node, verdict = site.host.node, self.verdict(site.name)
        usage = self.scene.cluster.usage.get(site.name)
        return report.NodeReport(
            name=site.name,
            pool=site.pool.name if site.pool else "",
            group=site.group.id if site.group else "",
            ready=node.ready,
            age=max(0.0, self.scene.now - node.created),
            pods=site.host.demand.pods,
            cost=site.price,
            requested=_shares(site.host.used, node.allocatable),
            used=usage and report.Shares(usage.cpu, usage.memory),
            state=verdict.marks.state,
            taints=[taint.key.removeprefix(marks.TAINT_PREFIX) for taint in verdict.marks.taints],
            code=verdict.code,
            reason=verdict.reason,
        )

    def used(self, sites: Sequence[Site]) -> report.Shares | None:
        usage = self.scene.cluster.usage
        measured = [(site.host.node.capacity, usage[site.name]) for site in sites if site.name in usage]
        cpu = sum(capacity.cpu * use.cpu for capacity, use in measured)
        memory = sum(capacity.memory * use.memory for capacity, use in measured)
        return _shares(Resources(round(cpu), round(memory)), total([capacity for capacity, _ in measured]))

    def would(self) -> list[str]:
        """The changes in the cluster that the plan asks for and that it does not show yet."""
        lines, held, tainted = [], 0, 0
        for name, site in self.scene.sites.items():
            node, verdict = site.host.node, self.verdict(name)
            if verdict.marks.state != node.annotations.get(marks.STATE, ""):
                held += verdict.marks.state == marks.HELD
                if verdict.marks.state == marks.RELEASED:
                    lines.append(f"release {name}: {verdict.reason}")
            tainted += set(verdict.marks.taints) != set(filter(marks.is_ours, node.taints))
        counts = (
            (held, f"hold {counted(held, 'node')} against scale-down"),
            (tainted, f"change its taints on {counted(tainted, 'node')}"),
            (len(self.plan.costs), f"change the deletion cost of {counted(len(self.plan.costs), 'pod')}"),
            *((r.count, f"keep {counted(r.count, 'placeholder')} for {r.name}") for r in self.plan.reserves),
        )
        return [text for count, text in counts if count] + lines


def _room(site: Site) -> Resources:
    """What a fixed node can hold. One that is closed to ordinary pods counts for what it runs."""
    node = site.host.node
    closed = any(taint.effect != "PreferNoSchedule" and not marks.is_ours(taint) for taint in node.taints)
    if closed or node.cordoned or not node.ready:
        return site.host.demand
    return node.allocatable.minus(site.host.overhead)


def _shares(part: Resources, whole: Resources) -> report.Shares | None:
    if whole.cpu <= 0 or whole.memory <= 0:
        return None
    return report.Shares(part.cpu / whole.cpu, part.memory / whole.memory)


def pools(
    config: Config, groups: Sequence[Group], bounds: Mapping[str, Bounds], survey: Survey | None, now: float
) -> list[report.PoolReport]:
    members, stated = defaultdict(list), {pool.name: pool.price for pool in config.pools}
    for group in groups:
        limits = bounds.get(group.id) or Bounds(group.target, group.target)
        members[group.pool].append(_group(group, limits, stated.get(group.pool)))
    return [_pool(pool, members[pool.name], survey, now) for pool in config.pools]


def _group(group: Group, bounds: Bounds, stated: float | None) -> report.GroupReport:
    machine, own = group.machine, [each.price for each in group.own_machines]
    price = machine.price if machine else stated
    return report.GroupReport(
        id=group.id,
        target=group.target,
        min=bounds.min,
        max=bounds.max,
        max_reason=bounds.reason,
        machine=machine.type if machine else "",
        spot=bool(machine and machine.spot),
        price=machine.price if machine else None,
        estimated=bool(machine and machine.estimated),
        ban=group.ban,
        problem=group.problem,
        cost=sum(own) + (price or 0.0) * (group.target - len(own)) if price or own else None,
    )


def _pool(
    pool: Pool, groups: list[report.GroupReport], survey: Survey | None, now: float
) -> report.PoolReport:
    sites = survey.sites.get(pool.name, []) if survey else []
    raised = survey.plan.advice.minimums.get(pool.name, 0) if survey else 0
    costs = [group.cost for group in groups if group.cost is not None]
    return report.PoolReport(
        name=pool.name,
        kind=pool.kind,
        target=sum(group.target for group in groups),
        ready=sum(site.host.node.ready for site in sites) if survey else None,
        min=max(schedules.minimum(pool, now), raised) if pool.elastic else None,
        max=pool.max if pool.elastic else None,
        cost=sum(costs) if costs else None,
        requested=_shares(
            total([site.host.used for site in sites]), total([site.host.node.allocatable for site in sites])
        ),
        used=survey.used(sites) if survey else None,
        groups=groups,
        verdicts=dict(Counter(survey.verdict(site.name).code for site in sites)) if survey else {},
    )


def bill(reports: Sequence[report.PoolReport], survey: Survey | None) -> report.Bill:
    elastic, fixed = (sum(p.cost or 0.0 for p in reports if p.kind == kind) for kind in ("elastic", "fixed"))
    if survey is None:
        return report.Bill(elastic, fixed, None, None)
    return report.Bill(elastic, fixed, survey.floor, max(0.0, elastic - survey.floor))


def decision(at: float, choice: Choice) -> report.DecisionReport:
    options = [
        report.OptionReport(
            s.group, s.pool, s.count, s.pods, s.cost, s.left_out, s.credit, s.total, s.excluded
        )
        for s in choice.scores
    ]
    return report.DecisionReport(at, choice.group, choice.reason, options)
