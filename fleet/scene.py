"""One moment of the whole system: the configuration, the groups and the cluster, joined up."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from fleet.cluster import Cluster, Host
from fleet.config import Config
from fleet.config.pools import Pool
from fleet.groups import Group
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


def pool_of(site: Site) -> Pool:
    assert site.pool, "an elastic node always has a pool"
    return site.pool


class Scene:
    def __init__(self, config: Config, groups: Sequence[Group], cluster: Cluster, now: float) -> None:
        self.config = config
        self.cluster = cluster
        self.now = now
        self.pools = {pool.name: pool for pool in config.pools}
        self.groups = {group.id: group for group in groups if group.pool in self.pools}
        homes = {member: group for group in self.groups.values() for member in group.members}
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
        """Nodes of each elastic group that are ordered and have yet to be Ready."""
        coming = Counter(self.sizes)
        for site in self.elastic:
            if site.group and site.host.node.provider_id not in site.group.leaving:
                coming[site.group.id] -= not site.host.node.starting
        return +coming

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
        price = group.machine.price if group.elastic and group.machine else 0.0
        leaving = host.draining or host.node.provider_id in group.leaving
        return Site(name, host, self.pools[group.pool], group, group.elastic, price, leaving)
