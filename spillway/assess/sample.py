"""What swaps would save in a cluster too large to make them all, estimated from samples of its nodes.

A pass makes one swap and visits every node, so the work grows with the square of the cluster. A sample is a
small cluster of its own, in which the real planner makes every swap that it can.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from fleet.model.limits import Allowance
from fleet.model.nodes import NodeInfo, pool_of
from fleet.model.snapshot import Snapshot
from spillway.assess.at_rest import changed
from spillway.assess.forward import Forward

NODES, MOST_SAMPLES = 40, 4


class Estimate(NamedTuple):
    sampled: int
    """The nodes that it rests on."""
    changes: list[tuple[NodeInfo, float]]
    """Each node that was bought, with how many it stands for. For one that went, that is negative."""

    @property
    def saving(self) -> float:
        return -sum(info.price * count for info, count in self.changes)


def swaps(whole: Snapshot, stop: Callable[[], bool]) -> Estimate:
    """Of a cluster that has settled without them. An unfinished sample counts only if it is the first."""
    infos = sorted(whole.elastic, key=lambda info: (info.group_id, info.demand, info.name))
    stride = math.ceil(len(infos) / NODES)
    count, sampled, changes = min(stride, MOST_SAMPLES), list[NodeInfo](), list[tuple[NodeInfo, int]]()
    for offset in sorted(range(count), key=lambda number: abs(number - count // 2)):
        part = infos[(2 * offset + 1) * stride // (2 * count) :: stride]
        forward = Forward(_part(whole, part), hurry=True, replicas=whole.replicas)
        settled = forward.run(stop)
        if settled or not sampled:
            before, after = {info.name for info in part}, forward.snapshot
            changes += [(info, -1) for info in part if info.name not in after.nodes]
            changes += [(info, 1) for info in after.elastic if info.name not in before and info.evictees]
            sampled += part
        if not settled:
            break
    scale = sum(info.price for info in infos) / (sum(info.price for info in sampled) or 1.0)
    return Estimate(len(sampled), [(info, sign * scale) for info, sign in changes])


def _part(whole: Snapshot, infos: list[NodeInfo]) -> Snapshot:
    """These nodes alone, with their share of the room that each pool has to grow and to shrink."""
    config, allowance, share = whole.config, Allowance.of(whole), len(infos) / len(whole.elastic)
    present, sizes = {info.node.provider_id for info in infos}, Counter(pool_of(i).name for i in infos)
    groups, room = [], Counter[str]()
    for group in whole.given_groups:
        members = group.members & present
        own = {member: machine for member, machine in group.machines.items() if member in members}
        groups.append(replace(group, members=members, target=len(members), machines=own))
        room[group.pool] = max(room[group.pool], allowance.hard_room(group)[0])
    pools = tuple(
        changed(
            pool,
            min=max(0, sizes[pool.name] - math.floor((allowance.sizes[pool.name] - pool.min) * share + 0.5)),
            max=sizes[pool.name] + math.ceil(room[pool.name] * share),
        )
        if pool.elastic
        else pool
        for pool in config.pools
    )
    config = changed(
        config,
        pools=pools,
        limits=type(config.limits).model_construct(spot=config.limits.spot),
        features=changed(config.features, replace=True),
        headroom=(),
    )
    workloads = {pod.template.workload for info in infos for pod in info.evictees}
    cluster = replace(
        whole.cluster,
        nodes={info.name: whole.cluster.nodes[info.name] for info in infos},
        pending=(),
        deployments=tuple(each for name, each in whole.deployments.items() if name in workloads),
    )
    return Snapshot(config, groups, cluster, whole.now)
