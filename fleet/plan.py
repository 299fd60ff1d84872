"""What a planning pass decides. Controllers, the servers, the simulator and dry run all act on these."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from fleet.capacity.headroom import Reserve
from fleet.core.constraints import Taint
from fleet.core.marks import Annotations
from fleet.core.resources import Resources
from fleet.cost.objective import Valuation
from fleet.load.hot_nodes import HotNodes
from fleet.model.groups import Group
from fleet.model.limits import SpotBatch
from fleet.model.pods import Pod
from fleet.model.reasons import Notice, Reason


class NodeMarks(NamedTuple):
    """All that a node should carry of ours; any other mark of ours on it is to be removed."""

    state: str = ""
    """`marks.HELD`, `marks.RELEASED`, or empty where Spillway has no say in the node's removal."""
    taints: tuple[Taint, ...] = ()
    annotations: Annotations = ()


class Rehearsal(NamedTuple):
    """How a node is expected to be emptied."""

    moves: tuple[tuple[Pod, str], ...]
    """Each pod, with the node that it would land on. None are given for a dead or leaving node."""
    surging: frozenset[str]
    """The workloads whose pods would not be evicted."""


class NodeDecision(NamedTuple):
    marks: NodeMarks
    code: Reason
    reason: str
    """Why the node stays or goes, for a person."""


class Action(StrEnum):
    DETACH, FINISH, UNDO = auto(), auto(), auto()


class Step(NamedTuple):
    """A write that starts or ends a pod's surge. It is in each plan until it is seen to be done."""

    pod: Pod
    action: Action


@dataclass(frozen=True)
class ProviderPolicy:
    """The part of a plan that the provider and the expander use. The default is right with no cluster."""

    at: float = -math.inf
    """When the cluster view behind it was last known to be current."""
    registered: Mapping[str, str] | None = None
    """The pool of each registered node that has one, by provider id (by name if it has none)."""
    released: frozenset[str] = frozenset()
    """Provider ids of the nodes that may go."""
    vetted: frozenset[str] = frozenset()
    """UIDs of the pods that were running on those nodes when that was decided."""
    others: tuple[int, Resources] | None = None
    """The number and capacity of the nodes that no group's machine describes, for cluster-wide limits."""
    minimums: Mapping[str, int] = field(default_factory=dict)
    """Pool minimums that utilisation rules have raised."""
    orders: Mapping[str, int] = field(default_factory=dict)
    """Nodes that groups should add, for replacements and head starts."""
    caps: Mapping[str, int] = field(default_factory=dict)
    """Sizes that groups should stop at for now, so that a batch is bought as a mix, and only once."""
    groups: Mapping[str, Group] = field(default_factory=dict)
    """The groups as they were when those orders and caps were set."""
    in_step: bool = False
    """Once any group has grown, nothing more is bought until the next plan."""
    short: bool = False
    """Some pending pods need more than the nodes on order."""
    unwanted: Mapping[str, int] = field(default_factory=dict)
    """By group, how many of the VMs whose order has been held up no pod, swap or minimum needs."""
    unsuited: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By group, the UIDs of the pending pods that would be bound to its machine and might not work there."""
    spot: SpotBatch | None = None
    valuation: Valuation = field(default_factory=Valuation)


@dataclass(frozen=True)
class Plan:
    nodes: Mapping[str, NodeDecision] = field(default_factory=dict)
    """A decision for every node, by name."""
    costs: tuple[tuple[Pod, int | None], ...] = ()
    """Deletion costs that have to change, most urgent first; None takes ours off."""
    reserves: tuple[Reserve, ...] = ()
    policy: ProviderPolicy = field(default_factory=ProviderPolicy)
    notices: tuple[Notice, ...] = ()
    head_starts: tuple[Notice, ...] = ()
    """Why nodes are being ordered that neither the expander nor a node's decision accounts for."""
    hot_nodes: HotNodes = field(default_factory=HotNodes)
    wake_at: float = math.inf
    surges: tuple[Step, ...] = ()
    rehearsals: Mapping[str, Rehearsal] = field(default_factory=dict)
    """For each node that is released or surging."""
