"""One moment of the whole system: the configuration, the groups and the cluster, joined up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from fleet import tuning
from fleet.config import Config
from fleet.core.constraints import ARCH_LABEL, OS_LABEL
from fleet.core.resources import Resources, total
from fleet.model import autoscaler, startup
from fleet.model.autoscaler import Command, Settings
from fleet.model.cluster import Cluster, Workload
from fleet.model.groups import Group
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod
from fleet.model.prepaid import Margin


class Snapshot:
    def __init__(self, config: Config, groups: Sequence[Group], cluster: Cluster, now: float) -> None:
        self.config, self.cluster, self.now = config, cluster, now
        self.pools = {pool.name: pool for pool in config.pools}
        self.autoscaler = _autoscaler(config, cluster)
        self.given_groups = groups = [group for group in groups if group.pool in self.pools]
        self.groups = {group.id: _settled(group, self.autoscaler) for group in groups}
        self.margin = Margin(groups)
        homes = {member: group for group in groups for member in group.members}
        self.nodes = {n: self._join(i, homes.get(i.node.provider_id)) for n, i in cluster.nodes.items()}
        self.elastic = [info for info in self.nodes.values() if info.elastic]
        self.fixed = [info for info in self.nodes.values() if info.pool and not info.elastic]
        self.sizes = {group.id: group.target for group in groups if group.elastic}
        """The target of each elastic group."""

    @cached_property
    def pending(self) -> list[Pod]:
        """The pending pods that a node could be kept or bought for, placeholders included."""
        pods = self.cluster.pending
        return [p for p in pods if not (p.terminating or p.template.per_node or p.template.expendable)]

    @cached_property
    def unschedulable(self) -> list[Pod]:
        """Those of them that the scheduler has found no node for, the largest first."""
        pods = [pod for pod in self.pending if pod.unschedulable]
        return sorted(pods, key=lambda pod: (pod.template.requests, pod.template.workload), reverse=True)

    @cached_property
    def coming(self) -> Counter[str]:
        """Nodes of each elastic group that are ordered and have yet to come up."""
        coming = Counter(self.sizes)
        for info in self.elastic:
            if info.group and info.node.provider_id not in info.group.leaving:
                coming[info.group.id] -= not info.starting
        return +coming

    @cached_property
    def blank(self) -> Counter[str]:
        """Those of them that no pod has landed on."""
        return self.coming - Counter([i.group_id for i in self.elastic if i.awaits and i.evictees])

    @cached_property
    def deployments(self) -> dict[str, Workload]:
        return {f"Deployment {each.namespace}/{each.name}": each for each in self.cluster.deployments}

    @cached_property
    def rollouts(self) -> frozenset[str]:
        return frozenset(name for name, each in self.deployments.items() if each.rolling)

    @cached_property
    def replicas(self) -> Counter[str]:
        """The pods of each workload, pending ones included and terminating ones not."""
        pods = [*self.pending, *[pod for info in self.nodes.values() for pod in info.evictees]]
        return Counter([pod.template.workload for pod in pods])

    @cached_property
    def absent(self) -> dict[str, list[Pod]]:
        """By workload, the pods that should be Ready and are not."""
        absent: dict[str, list[Pod]] = {}
        unready = [pod for info in self.nodes.values() for pod in info.unready if not pod.outgoing]
        for pod in (*self.pending, *unready):
            # A Deployment makes a terminating pod's successor at once. A StatefulSet waits for it to end.
            if (owner := pod.template.owner) and (owner.kind == "StatefulSet" or not pod.terminating):
                absent.setdefault(pod.template.workload, []).append(pod)
        return absent

    @cached_property
    def mixes_platforms(self) -> bool:
        """Whether its nodes, or those that could be bought, differ in architecture or operating system."""
        labels = [info.node.labels for info in self.nodes.values()]
        labels += [group.machine.labels for group in self.groups.values() if group.machine]
        return len({(each.get(ARCH_LABEL), each.get(OS_LABEL)) for each in labels}) > 1

    @cached_property
    def others(self) -> tuple[int, Resources]:
        """The number and capacity of the nodes that no group's machine describes."""
        infos = [s for s in self.nodes.values() if not (s.elastic or (s.group and s.group.machine))]
        return len(infos), total([info.node.capacity for info in infos])

    def _join(self, info: NodeInfo, group: Group | None) -> NodeInfo:
        if group is None or not self.pools[group.pool].migs:
            return info.but(pool=self.config.pool_selecting(info.node.labels))
        machine = group.machine_of(info.node.provider_id)
        leaving = info.draining or info.node.provider_id in group.leaving
        pool, settled = self.pools[group.pool], self.groups[group.id]
        info = info.but(pool=pool, group=settled, machine=machine, leaving=leaving)
        info.elastic = group.elastic
        if group.elastic and machine:
            info.price = self.margin.saving([info]) if group.prepaid else machine.price
            info.awaits = startup.awaited(info, machine, self.autoscaler, self.now)
            in_time = self.now < info.node.created + tuning.STARTUP_ALLOWANCE
            info.due = bool(info.awaits) and not leaving and in_time
        return info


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
