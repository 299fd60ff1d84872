"""One immutable picture of every group. Reads are answered from it, with no lock and no waiting."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fleet.config import Config
from fleet.config.pools import Pool
from fleet.core.resources import Resources
from fleet.model.groups import Group, Machine, Prepaid
from fleet.model.reasons import Notice
from fleet.plan import ProviderPolicy
from fleet.scale_up.bounds import Bounds, bounds, is_short
from provider.bans import Source
from provider.compute import Vm, name_in
from provider.ledger import Ledger
from provider.lineup import Lineup
from provider.prepaid_reader import PrepaidReader
from provider.state import State

_NODE = Vm("", "", "NONE", "RUNNING")


class Report(NamedTuple):
    """A group as the autoscaler is shown it."""

    size: int
    min: int
    max: int
    reason: str
    vms: Mapping[str, Vm]
    """By provider id."""
    template: Machine | None


class Census(NamedTuple):
    """What the autoscaler's own questions have given away about the cluster's nodes."""

    selected: Mapping[str, str] = {}
    """The pool of each node that a selector picks."""
    unregistered: frozenset[str] = frozenset()


@dataclass(frozen=True)
class View:
    groups: tuple[Group, ...] = ()
    bounds: Mapping[str, Bounds] = field(default_factory=dict)
    reports: Mapping[str, Report] = field(default_factory=dict)
    homes: Mapping[str, str] = field(default_factory=dict)
    """The group of each VM, by provider id."""
    notices: tuple[Notice, ...] = ()


def selector_id(pool: Pool) -> str:
    return f"selector/{pool.name}"


class _Roster(NamedTuple):
    """What follows from a ledger's VMs, kept until they or its lineup change."""

    source: Mapping[str, Vm]
    lineup: Lineup
    vms: Mapping[str, Vm]
    members: frozenset[str]
    leaving: frozenset[str]
    machines: Mapping[str, Machine]
    stale: frozenset[str]


class Viewer:
    def __init__(self, state: State, prepaid: PrepaidReader, dry_run: bool) -> None:
        self._state, self._prepaid, self._dry_run = state, prepaid, dry_run
        self._rosters: dict[str, _Roster] = {}

    def view(self, last: View, policy: ProviderPolicy, census: Census, now: float, pause: str) -> View:
        """The view now: `last` itself if nothing has changed. `pause` is why no group should grow."""
        state, config = self._state, self._state.config
        before, self._rosters = self._rosters, {}
        for ledger in state.ledgers.values():
            self._rosters[ledger.id] = _roster(config, ledger, before.get(ledger.id))
        same = [roster.members for roster in before.values()] == [
            roster.members for roster in self._rosters.values()
        ]
        homes = last.homes
        if not same or list(before) != list(self._rosters):
            homes = {member: group for group, roster in self._rosters.items() for member in roster.members}

        groups: list[Group] = []
        shown: dict[str, Mapping[str, Vm]] = {}
        prepaid, notices = self._prepaid.current(now), self._prepaid.notices(now)
        for pool in config.pools:
            if pool.selector:
                known = census.selected if policy.registered is None else policy.registered
                nodes = frozenset(
                    key for key, name in known.items() if name == pool.name and key not in homes
                )
                groups.append(Group(selector_id(pool), pool.name, False, target=len(nodes), members=nodes))
                # A node with no provider id is known by name, which the autoscaler would take for a lost VM.
                shown[selector_id(pool)] = {key: _NODE for key in nodes if "://" in key}
            ledgers = [state.ledgers[mig.id] for mig in pool.migs]
            doubt = state.doubt(ledgers) if pool.elastic else ""
            for ledger in ledgers:
                shown[ledger.id] = self._shown(ledger, policy, census)
                groups.append(self._group(ledger, shown[ledger.id], prepaid.get(ledger.id), doubt, now))
                notices += _notices(ledger, groups[-1], now)

        limits = bounds(config, groups, policy, now)
        for group in groups if pause and not is_short(groups, policy, now) else ():
            low, high, _ = limits[group.id]
            if high > (most := max(low, group.target)):
                limits[group.id] = Bounds(low, most, pause)
        reports = {
            group.id: self._report(group, limits[group.id], shown[group.id], policy) for group in groups
        }
        kept = last.groups if tuple(groups) == last.groups else tuple(groups)
        view = View(kept, limits, reports, homes, tuple(notices))
        return last if view == last else view

    def _shown(self, ledger: Ledger, policy: ProviderPolicy, census: Census) -> Mapping[str, Vm]:
        """The autoscaler waits for a VM that is no node, then demands its removal: hide those that stay."""
        vms = self._rosters[ledger.id].vms
        if ledger.pool.elastic and not ledger.refusal:
            return vms
        registered = policy.registered
        return {
            key: _NODE
            for key, vm in vms.items()
            if vm.running and key not in census.unregistered and (registered is None or key in registered)
        }

    def _group(
        self, ledger: Ledger, shown: Mapping[str, Vm], prepaid: Prepaid | None, doubt: str, now: float
    ) -> Group:
        roster, elastic = self._rosters[ledger.id], ledger.pool.elastic
        target = len(roster.members) - len(roster.leaving) if elastic else len(shown)
        if elastic and ledger.tally is None and ledger.info:
            target = ledger.info.target
        source = Source(ledger.id, ledger.zone, ledger.machine, ledger.lineup.alternatives)
        ban = self._state.bans.reason(source, now) if elastic else ""
        return Group(
            ledger.id,
            ledger.pool.name,
            elastic,
            ledger.zone,
            ledger.machine,
            target,
            roster.members,
            roster.leaving,
            ban,
            ledger.problem(now) or doubt,
            roster.machines
            if elastic
            else {key: each for key, each in roster.machines.items() if key in shown},
            ledger.lineup.alternatives,
            name_in(next(iter(ledger.lineup.templates), "")),
            roster.stale,
            sum(len(write.vms) for write in ledger.held_up),
            prepaid,
        )

    def _report(self, group: Group, limits: Bounds, vms: Mapping[str, Vm], policy: ProviderPolicy) -> Report:
        ledger = self._state.ledgers.get(group.id)
        size = len(vms) if ledger and (ledger.refusal or ledger.tally is None) else group.target
        template = group.machine if ledger and group.zone and not ledger.refusal else None
        if template and (next_node := policy.valuation.next_nodes.by_group.get(group.id)):
            allocatable = next_node.node.allocatable
            capacity = Resources(*map(max, template.capacity, allocatable))
            template = replace(template, capacity=capacity, allocatable=allocatable)
        if self._dry_run:
            # Even at its min, the autoscaler would ask to delete a VM that it saw had failed.
            vms = {key: vm._replace(failure=None) if vm.failure else vm for key, vm in vms.items()}
            return Report(size, size, size, "this is a dry run", vms, template)
        if group.problem:
            return Report(size, size, size, group.problem, vms, template)
        return Report(size, limits.min, limits.max, limits.reason, vms, template)


def _roster(config: Config, ledger: Ledger, last: _Roster | None) -> _Roster:
    lineup = ledger.lineup
    if last and last.source is ledger.vms and last.lineup is lineup:
        return last
    vms = {vm.provider_id(config.project): vm for vm in ledger.vms.values()}
    own = {key: each for key, each in lineup.by_origin.items() if lineup.alternatives or each != lineup.next}
    machines = {key: own[vm.origin] for key, vm in vms.items() if vm.origin in own}
    leaving = frozenset(key for key, vm in vms.items() if vm.leaving)
    stale = frozenset(key for key, vm in vms.items() if vm.is_stale(lineup.templates))
    return _Roster(ledger.vms, lineup, vms, frozenset(vms), leaving, machines, stale)


def _notices(ledger: Ledger, group: Group, now: float) -> list[Notice]:
    notices = []
    # A MIG that is merely waiting for its first read is not news.
    if (problem := ledger.problem(now)) and (ledger.tally is not None or ledger.error or ledger.refusal):
        code = "mig_missing" if ledger.gone else "mig_refused" if ledger.refusal else "mig_unread"
        notices.append(Notice(code, group.id, f"{group.id} is left alone: {problem}"))
    if ledger.template_error and group.elastic:
        notices.append(Notice("template_unusable", group.id, f"{group.id}: {ledger.template_error}"))
    if group.ban:
        notices.append(Notice("banned", group.id, f"{group.id} will not grow for now: {group.ban}"))
    if group.machine and group.machine.estimated:
        keys = " and ".join(group.machine.estimated)
        message = f"the price of {group.machine.type} is an estimate; set {keys}, or the pool's price"
        notices.append(Notice("price_estimated", group.id, message))
    return notices
