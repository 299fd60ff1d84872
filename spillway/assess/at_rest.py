"""A snapshot with all that is under way in it finished, and with nothing left that depends on the hour."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

import msgspec
from pydantic import BaseModel

from fleet import tuning
from fleet.capacity import schedules
from fleet.config import Config
from fleet.core import marks
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod
from fleet.model.snapshot import Snapshot

_ANY_NUMBER = 10**9

S = TypeVar("S", bound=BaseModel)


def at_rest(snapshot: Snapshot) -> Snapshot:
    """Pods have stopped or started, new nodes are up, rollouts and surges are over, and no mark is left."""
    now, cluster = snapshot.now, snapshot.cluster
    nodes = {name: _node(snapshot, cluster.nodes[name], info) for name, info in snapshot.nodes.items()}
    present = {info.node.provider_id for info in nodes.values()}
    groups = []
    for group in snapshot.given_groups:
        members = group.members & present
        leaving = group.leaving & members
        groups.append(replace(group, members=members, leaving=leaving, target=len(members - leaving)))
    cluster = replace(
        cluster,
        nodes=nodes,
        pending=_pods(cluster.pending, now),
        deployments=tuple(
            each._replace(rolling=False, replicas=snapshot.replicas[name]) if each.rolling else each
            for name, each in snapshot.deployments.items()
        ),
        # A budget that allows one eviction allows them all in turn.
        budgets=tuple(b._replace(allowed=_ANY_NUMBER) if b.allowed else b for b in cluster.budgets),
        usage={},
        paused_until=0.0,
    )
    return Snapshot(_timeless(snapshot.config, now), groups, cluster, now)


def changed(section: S, **fields: Any) -> S:
    """A copy of a section, without what the original has cached."""
    kept = {name: getattr(section, name) for name in type(section).model_fields}
    return type(section).model_construct(section.model_fields_set, **kept | fields)


def _timeless(config: Config, now: float) -> Config:
    """Schedules stay as they are now. Freezes end, and rolls replace like with like, so neither counts."""
    never = {"schedules": (), "freezes": (), "roll": False, "max_age": None}
    pools = tuple(changed(pool, min=schedules.minimum(pool, now), **never) for pool in config.pools)
    due = (
        h for h in config.headroom if not h.schedules or any(schedules.is_open(s, now) for s in h.schedules)
    )
    return changed(
        config, pools=pools, headroom=tuple(changed(h, schedules=()) for h in due), freezes=(), load=None
    )


def _node(snapshot: Snapshot, plain: NodeInfo, info: NodeInfo) -> NodeInfo:
    node, now = info.node, snapshot.now
    ours = (marks.SCALE_DOWN_DISABLED,) if marks.is_old_hold(node.annotations) else ()
    node = msgspec.structs.replace(
        node,
        taints=tuple(t for t in node.taints if not (marks.is_ours(t) or t.key == marks.CANDIDATE_TAINT)),
        annotations={k: v for k, v in node.annotations.items() if not k.startswith((marks.PREFIX, *ours))},
    )
    if info.starting and info.machine and now < node.created + tuning.STARTUP_ALLOWANCE:
        node = msgspec.structs.replace(
            node,
            ready=True,
            allocatable=node.allocatable._replace(gpu=info.machine.allocatable.gpu),
            extended=node.extended or info.machine.extended,
            taints=tuple(t for t in node.taints if not snapshot.autoscaler.is_temporary(t)),
        )
    pods = _pods(info.pods, now) if info.unready or info.outgoing else info.pods
    return plain if node == plain.node and pods == plain.pods else NodeInfo(node, pods)


def _pods(pods: Iterable[Pod], now: float) -> tuple[Pod, ...]:
    starting = now - tuning.POD_STARTUP
    staying = (pod for pod in pods if not (pod.terminating or pod.outgoing))
    return tuple(
        msgspec.structs.replace(p, ready=True) if p.node and p.created > starting else p for p in staying
    )
