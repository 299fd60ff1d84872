"""One moment of the whole system: the configuration, the groups and the cluster, joined up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from fleet import autoscaler, startup
from fleet.autoscaler import Command, Settings
from fleet.cluster import Cluster, Host, WorkloadId
from fleet.config import Config
from fleet.config.pools import Pool
from fleet.constraints import ARCH_LABEL, OS_LABEL
from fleet.groups import Group, Machine
from fleet.resources import Resources, total


class Site(NamedTuple):
    """A node with what it belongs to. Nodes outside every pool have neither pool nor group."""

    name: str
    host: Host
    pool: Pool | None
    group: Group | None
    elastic: bool
    price: float
    """What removing it would save an hour: nothing, unless it is elastic."""
    leaving: bool
    """It is being drained or its VM is being deleted."""
    machine: Machine | None = None
    """What its own VM is, which the group's next one may not be."""
    awaits: str = ""
    """What it lacks of its template, such as a GPU driver, while it starts."""

    @property
    def asked_idle_time(self) -> float:
        """The idle time that its instance template asks for, unless its pool states one."""
        return (
            self.machine.unneeded_time if self.machine and self.pool and self.pool.idle_time is None else 0.0
        )

    @property
    def starting(self) -> bool:
        return bool(self.awaits) or self.host.node.starting


def pool_of(site: Site) -> Pool:
    assert site.pool, "an elastic node always has a pool"
    return site.pool


class Scene:
    def __init__(self, config: Config, groups: Sequence[Group], cluster: Cluster, now: float) -> None:
        self.config = config
        self.cluster = cluster
        self.now = now
        self.pools = {pool.name: pool for pool in config.pools}
        self.autoscaler = _autoscaler(config, cluster)
        groups = [group for group in groups if group.pool in self.pools]
        self.groups = {group.id: _settled(group, self.autoscaler) for group in groups}
        homes = {member: group for group in groups for member in group.members}
        self.sites = {
            name: self._site(name, host, homes.get(host.node.provider_id))
            for name, host in cluster.hosts.items()
        }
        self.elastic = [site for site in self.sites.values() if site.elastic]

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The target of each elastic group."""
        return {group.id: group.target for group in self.groups.values() if group.elastic}

    @cached_property
    def coming(self) -> Counter[str]:
        """Nodes of each elastic group that are ordered and have yet to come up."""
        coming = Counter(self.sizes)
        for site in self.elastic:
            if site.group and site.host.node.provider_id not in site.group.leaving:
                coming[site.group.id] -= not site.starting
        return +coming

    @cached_property
    def blank(self) -> Counter[str]:
        """Those of them that no pod has landed on."""
        return self.coming - Counter(
            s.group.id for s in self.elastic if s.group and s.awaits and s.host.evictees
        )

    @cached_property
    def rollouts(self) -> set[WorkloadId]:
        return {WorkloadId("Deployment", d.namespace, d.name) for d in self.cluster.deployments if d.rolling}

    @cached_property
    def mixes_platforms(self) -> bool:
        """Whether its nodes, or those that could be bought, differ in architecture or operating system."""
        labels = [host.node.labels for host in self.cluster.hosts.values()]
        labels += [group.machine.labels for group in self.groups.values() if group.machine]
        return len({(each.get(ARCH_LABEL), each.get(OS_LABEL)) for each in labels}) > 1

    @cached_property
    def others(self) -> tuple[int, Resources]:
        """The number and capacity of the nodes that no group's machine describes."""
        sites = [s for s in self.sites.values() if not (s.elastic or (s.group and s.group.machine))]
        return len(sites), total([site.host.node.capacity for site in sites])

    def _site(self, name: str, host: Host, group: Group | None) -> Site:
        if group is None or not self.pools[group.pool].migs:
            return Site(
                name, host, self.config.pool_selecting(host.node.labels), None, False, 0.0, host.draining
            )
        machine = group.machine_of(host.node.provider_id)
        leaving = host.draining or host.node.provider_id in group.leaving
        price, awaits = 0.0, ""
        if group.elastic and machine:
            price, awaits = machine.price, startup.awaited(host, machine, self.autoscaler, self.now)
        pool, group = self.pools[group.pool], self.groups[group.id]
        return Site(name, host, pool, group, group.elastic, price, leaving, machine, awaits)


def _autoscaler(config: Config, cluster: Cluster) -> Settings:
    """What its pods show, or else what the configuration states. In an upgrade, its pods may differ."""
    stated = config.autoscaler
    commands = (each._replace(version=stated.version or each.version) for each in cluster.autoscalers)
    seen = {autoscaler.settings(command) for command in commands}
    return seen.pop() if len(seen) == 1 else autoscaler.settings(Command(stated.version, stated.flags))


def _settled(group: Group, settings: Settings) -> Group:
    """The group with its next node as it will be once it is up."""
    machine = group.machine
    if not (machine and any(map(settings.is_temporary, machine.taints))):
        return group
    lasting = tuple(taint for taint in machine.taints if not settings.is_temporary(taint))
    return replace(group, machine=replace(machine, taints=lasting))
