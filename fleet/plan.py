"""What a planning pass decides. Controllers, the servers, the simulator and dry run all act on these."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet.cluster import Pod, Shape
from fleet.constraints import Taint
from fleet.floor import Rates
from fleet.groups import Group
from fleet.resources import Resources


class NodeMarks(NamedTuple):
    """All that a node should carry of ours; any other mark of ours on it is to be removed."""

    state: str = ""
    """`marks.HELD`, `marks.RELEASED`, or empty where Spillway has no say in the node's removal."""
    taints: tuple[Taint, ...] = ()
    annotations: tuple[tuple[str, str], ...] = ()


BLOCKED = frozenset(
    {"safe-to-evict", "bare-pod", "kube-system", "local-storage", "job", "pod-disruption-budget", "refused"}
    | {"lands-back", "incompatible", "grace-period"}
)
"""Verdict codes of nodes that one of their pods keeps from being drained."""


class Verdict(NamedTuple):
    marks: NodeMarks
    code: str
    """A short, stable word for the reason, fit for a metric label or an Event."""
    reason: str
    """Why the node stays or goes, for a person."""


class Reserve(NamedTuple):
    """Room to keep free, as `count` placeholder pods."""

    name: str
    shape: Shape
    count: int  # type: ignore[assignment]
    reason: str


class Notice(NamedTuple):
    """Something an operator should hear about, for as long as it is true."""

    code: str
    subject: str
    message: str


class Room(NamedTuple):
    """What a group's next node will offer, corrected by its real nodes and the cluster's DaemonSets."""

    allocatable: Resources
    usable: Resources
    """Allocatable less what DaemonSets take."""


class Kind(NamedTuple):
    """One kind of pod that the cluster runs."""

    shape: Shape
    """One that stands for them all."""
    weight: float
    """How many such pods it runs, the recent past included."""
    groups: frozenset[str]
    """The elastic groups that would take it."""

    @property
    def requests(self) -> Resources:
        return self.shape.requests


@dataclass(frozen=True)
class Advice:
    """The part of a plan that the provider and the expander use. The default is right with no cluster."""

    at: float = -math.inf
    """When the cluster view behind it was last known to be current."""
    registered: Mapping[str, str] | None = None
    """The pool of each registered node that has one, by provider id (by name if it has none)."""
    released: frozenset[str] = frozenset()
    """Provider ids of the nodes that may go."""
    vetted: frozenset[str] = frozenset()
    """UIDs of the pods that were on those nodes when that was decided."""
    others: tuple[int, Resources] | None = None
    """The number and capacity of the nodes that no group's machine describes, for cluster-wide limits."""
    rooms: Mapping[str, Room] = field(default_factory=dict)
    minimums: Mapping[str, int] = field(default_factory=dict)
    """Pool minimums that utilisation rules have raised."""
    floors: Mapping[str, int] = field(default_factory=dict)
    """Sizes that groups should grow to, for replacements and head starts."""
    caps: Mapping[str, int] = field(default_factory=dict)
    """Sizes that groups should stop at for now, so that a batch is bought as a mix, and only once."""
    groups: Mapping[str, Group] = field(default_factory=dict)
    """The groups as they were when those floors and caps were set."""
    in_step: bool = False
    """Once any group has grown, nothing more is bought until the next plan."""
    short: bool = False
    """Some pending pods need more than the nodes on order."""
    unwanted: frozenset[str] = frozenset()
    """The groups with nodes on order that no pod, swap or minimum needs."""
    mix: tuple[Kind, ...] = ()
    rates: Rates = field(default_factory=Rates)
    """What CPU, memory and GPUs cost at the margin, for the demand that overflows the fixed pools."""
    unsuited: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By group, the UIDs of the pending pods that would be bound to its machine and might not work there."""
    reserving: bool = False
    """Headroom is kept, so nodes are bought before the pods that will use them are known."""
    pinned: float = 0.0
    """The share of the pending pods that will never be moved once they run."""


@dataclass(frozen=True)
class Plan:
    nodes: Mapping[str, Verdict] = field(default_factory=dict)
    """A verdict for every node, by name."""
    costs: tuple[tuple[Pod, int | None], ...] = ()
    """Deletion costs that have to change, most urgent first; None takes ours off."""
    reserves: tuple[Reserve, ...] = ()
    advice: Advice = field(default_factory=Advice)
    notices: tuple[Notice, ...] = ()
    wake_at: float = math.inf
    """With no change in its inputs, planning again before this time gives the same marks and advice."""
    orders: tuple[Notice, ...] = ()
    """Why nodes are being ordered that neither the expander nor a node's verdict accounts for."""
