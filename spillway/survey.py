"""Sums a snapshot and its plan into reports. One pass over the nodes, none over the pods."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from fleet.capacity import schedules
from fleet.config import Config
from fleet.config.pools import Pool
from fleet.core import marks
from fleet.core.resources import Resources, total
from fleet.cost import lower_bound
from fleet.model import renewal
from fleet.model.groups import Group
from fleet.model.limits import Allowance
from fleet.model.nodes import NodeInfo
from fleet.model.prepaid import Margin
from fleet.model.reasons import Reason
from fleet.model.snapshot import Snapshot
from fleet.plan import NodeDecision, NodeMarks, Plan
from fleet.scale_up.bounds import Bounds
from fleet.scale_up.choice import Choice
from spillway import forecast, report, standby
from spillway.terminal import counted

_UNPLANNED = NodeDecision(NodeMarks(), Reason.UNPLANNED, "it has not been planned for yet")


class Survey:
    """The cluster's side of the reports. Keep it for as long as its snapshot and plan stand."""

    def __init__(self, snapshot: Snapshot, plan: Plan) -> None:
        self.snapshot, self.plan = snapshot, plan

    @cached_property
    def infos(self) -> Mapping[str, list[NodeInfo]]:
        by_pool = defaultdict(list)
        for info in self.snapshot.nodes.values():
            if info.pool:
                by_pool[info.pool.name].append(info)
        return dict(by_pool)

    @cached_property
    def floor(self) -> float:
        asked, fixed = lower_bound.demand(self.snapshot), lower_bound.fixed_room(self.snapshot)
        valuation = self.plan.policy.valuation
        least = lower_bound.lower_bound(asked, fixed, lower_bound.market(valuation.next_nodes))
        # Spare room that is paid for anyway is no waste.
        prepaid = (info for info in self.snapshot.elastic if info.price < info.list_price)
        least += sum(
            [(i.list_price - i.price) * max(0.0, 1 - valuation.work(i) / i.list_price) for i in prepaid]
        )
        return max(least, sum(self.snapshot.margin.prepaid.values()))

    @cached_property
    def pending_pods(self) -> int:
        return sum(not (pod.template.placeholder or pod.terminating) for pod in self.snapshot.cluster.pending)

    @cached_property
    def standbys(self) -> list[report.StandbyReport]:
        return [
            report.StandbyReport(*each)
            for each in standby.standbys(
                self.snapshot, self.plan.reserves, self.plan.policy.valuation.next_nodes
            )
        ]

    @cached_property
    def purchases(self) -> list[str]:
        return forecast.purchases(self.snapshot, self.plan.policy)

    @cached_property
    def outdated(self) -> list[report.OutdatedNode]:
        found = []
        for pool, infos in self.infos.items():
            for info in infos:
                stale, due = renewal.is_stale(info), bool(renewal.cause(info, self.snapshot.now))
                if stale or due:
                    reason = self.decision(info.name).reason if due else renewal.STALE
                    found.append(report.OutdatedNode(info.name, pool, stale, due, reason))
        return sorted(found, key=lambda each: (not each.due, each.pool, each.name))

    def decision(self, name: str) -> NodeDecision:
        return self.plan.nodes.get(name, _UNPLANNED)

    def node(self, info: NodeInfo) -> report.NodeReport:
        node, decision = info.node, self.decision(info.name)
        usage = self.snapshot.cluster.usage.get(info.name)
        return report.NodeReport(
            name=info.name,
            pool=info.pool.name if info.pool else "",
            group=info.group.id if info.group else "",
            ready=node.ready,
            age=max(0.0, self.snapshot.now - node.created),
            pods=info.demand.pods,
            cost=info.list_price,
            prepaid=info.list_price - info.price,
            requested=_shares(info.used, node.allocatable),
            used=usage and report.Shares(usage.cpu, usage.memory),
            state=decision.marks.state,
            taints=[taint.key.removeprefix(marks.TAINT_PREFIX) for taint in decision.marks.taints],
            code=decision.code,
            reason=decision.reason,
        )

    def used(self, infos: Sequence[NodeInfo]) -> report.Shares | None:
        usage = self.snapshot.cluster.usage
        measured = [(info.node.capacity, usage[info.name]) for info in infos if info.name in usage]
        cpu = sum(capacity.cpu * use.cpu for capacity, use in measured)
        memory = sum(capacity.memory * use.memory for capacity, use in measured)
        return _shares(Resources(round(cpu), round(memory)), total([capacity for capacity, _ in measured]))

    def would(self) -> list[str]:
        """The changes in the cluster that the plan asks for and that it does not show yet."""
        lines, held, tainted = [], 0, 0
        for name, info in self.snapshot.nodes.items():
            node, decision = info.node, self.decision(name)
            if decision.marks.state != node.annotations.get(marks.STATE, ""):
                held += decision.marks.state == marks.HELD
                if decision.marks.state == marks.RELEASED:
                    lines.append(f"release {name}: {decision.reason}")
            tainted += set(decision.marks.taints) != set(filter(marks.is_ours, node.taints))
        counts = (
            (held, f"hold {counted(held, 'node')} against scale-down"),
            (tainted, f"change its taints on {counted(tainted, 'node')}"),
            (len(self.plan.costs), f"change the deletion cost of {counted(len(self.plan.costs), 'pod')}"),
            *((r.count, f"keep {counted(r.count, 'placeholder')} for {r.name}") for r in self.plan.reserves),
        )
        return [text for count, text in counts if count] + lines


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
    reports, prepaid = [_pool(p, members[p.name], survey, now) for p in config.pools], Margin(groups).prepaid
    for each in reports:
        each.prepaid = sum([prepaid.get(group.id, 0.0) for group in each.groups], 0.0)
    return reports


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
    infos = survey.infos.get(pool.name, []) if survey else []
    raised = survey.plan.policy.minimums.get(pool.name, 0) if survey else 0
    costs = [group.cost for group in groups if group.cost is not None]
    return report.PoolReport(
        name=pool.name,
        kind=pool.kind,
        target=sum(group.target for group in groups),
        ready=sum(info.node.ready for info in infos) if survey else None,
        min=max(schedules.minimum(pool, now), raised) if pool.elastic else None,
        max=pool.max if pool.elastic else None,
        cost=sum(costs) if costs else None,
        requested=_shares(
            total([info.used for info in infos]), total([info.node.allocatable for info in infos])
        ),
        used=survey.used(infos) if survey else None,
        groups=groups,
        verdicts=dict(Counter(survey.decision(info.name).code for info in infos)) if survey else {},
    )


def controls(config: Config, groups: Sequence[Group], survey: Survey | None, now: float) -> report.Controls:
    found = report.Controls(spot_limit=config.limits.spot)
    if config.limits.spot is not None:
        cores = Allowance(config, groups).cores
        found.spot_share = cores.spot / cores.total if cores.total else 0.0
    if survey and (until := survey.snapshot.cluster.paused_until) > now:
        found.pause = report.PauseReport(until if math.isfinite(until) else None)
    for pool, own in (("", config.freezes), *((pool.name, pool.freezes) for pool in config.pools)):
        if survey and (open_ := next((each for each in own if schedules.is_open(each, now)), None)):
            closes = schedules.closes(own + config.freezes if pool else own, now)
            found.freezes.append(report.FreezeReport(pool, open_.cron, open_.timezone, closes))
    outdated = survey.outdated if survey else _stale_vms(groups)
    found.outdated, found.outdated_total = outdated[: report.MOST_NOTICES], len(outdated)
    return found


def _stale_vms(groups: Sequence[Group]) -> list[report.OutdatedNode]:
    stale = sorted((group.pool, vm.rpartition("/")[2]) for group in groups for vm in group.stale)
    return [report.OutdatedNode(name, pool, True, False, renewal.STALE) for pool, name in stale]


def bill(reports: Sequence[report.PoolReport], survey: Survey | None) -> report.Bill:
    elastic, fixed = (sum(p.cost or 0.0 for p in reports if p.kind == kind) for kind in ("elastic", "fixed"))
    prepaid = sum([pool.prepaid for pool in reports])
    if survey is None:
        return report.Bill(elastic, fixed, None, None, prepaid)
    return report.Bill(elastic, fixed, survey.floor, max(0.0, elastic - survey.floor), prepaid)


def decision(at: float, choice: Choice) -> report.DecisionReport:
    options = [
        report.OptionReport(
            s.group, s.pool, s.count, s.pods, s.cost, s.left_out, s.credit, s.total, s.excluded
        )
        for s in choice.scores
    ]
    return report.DecisionReport(at, choice.group, choice.reason, options)
