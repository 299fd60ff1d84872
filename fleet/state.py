"""All that one planning pass hands to the next. A restart loses it, which delays decisions and no more."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from fleet.core.resources import NOTHING, Rates, Resources
from fleet.model.growth import Growth
from fleet.model.nodes import Node, Usage
from fleet.model.pods import Pod, PodTemplate
from fleet.model.reasons import Why

NEVER = math.inf


@dataclass(slots=True)
class Timers:
    """A node's way to its release. Each time says since when."""

    unneeded: float = NEVER
    underused: float = NEVER
    """Unneeded, and also under half full."""
    due: float = 0.0
    """When its wait ends."""
    released: float = NEVER
    closed: float = NEVER
    aboard: frozenset[str] | None = None
    """The UIDs of the pods that it was released with."""
    begun: bool = False
    """Some of those have surged, so the saving is settled."""
    awaited: float = NEVER
    """When pods are first due on it, from nodes that are waiting to go."""
    examined: float = 0.0
    held: Why | None = None


class Failures(NamedTuple):
    times: int
    until: float
    why: str = ""
    size: Resources = NOTHING
    """What a node ran, or how many pods a workload had. Once that changes, the failures say little."""


class Drain(NamedTuple):
    last_seen: float
    replicas: dict[str, int]
    """By workload, before it began. The empty name has those of the whole cluster."""
    stuck: dict[str, int]
    failed: bool = False


class Swap(msgspec.Struct, frozen=True, omit_defaults=True):
    """The stored form of `marks.REPLACES`."""

    at: float
    old: tuple[str, ...]
    buy: tuple[str, ...]
    """A group id for each node to buy."""
    after: float
    """When the newest node had been created, by the API server's clock. The successors are newer."""
    cause: str = ""
    """Why the old nodes have to go, unless it is to save money."""


class Progress(NamedTuple):
    swap: Swap
    recorded: float = NEVER
    """When it was first read back from a node."""
    resumed: float = 0.0
    """When it last had to wait for a MIG to be read."""


class PodClass(NamedTuple):
    template: PodTemplate
    """One that stands for all the pods of about its size that run in the same places."""
    weight: float
    """How many such pods the cluster runs, the recent past included."""
    groups: frozenset[str] = frozenset()
    """The elastic groups that would take it."""


class Churn(NamedTuple):
    """The default is that of a cluster where nothing changes."""

    speed: float = 0.0
    """The dollars an hour of demand that arrive or leave in an hour."""
    size: float = 0.0
    unrest: float = 0.0
    """The share of recent readings that saw a change."""
    changed: Mapping[str, float] = {}
    """When each pool's replicas last changed."""
    replicas: Mapping[str, Resources] = {}
    at: float = NEVER
    growth: float = 0.0
    """The price of the nodes that demand has kept asking for in the last minutes."""
    still_since: float = NEVER
    """Set once churn has stopped."""


class Resizes(NamedTuple):
    replicas: int = -1
    """How many the cluster's workloads ask for."""
    at: float = NEVER
    """When that last changed."""
    gap: float = NEVER
    """The usual time between changes."""


class Moved(NamedTuple):
    pods: float = 0.0
    at: float = 0.0


class UsageRecord(NamedTuple):
    created: float
    capacity: Resources
    usage: Usage
    pods: tuple[Pod, ...]
    newest: float
    """When its newest pod was placed."""
    departed: tuple[tuple[Pod, float], ...] = ()
    """Pods that are still in the average, with when they went."""


class Bulletin(NamedTuple):
    annotations: tuple[tuple[str, str], ...] = ()
    issued: float = 0.0
    peaks: tuple[tuple[tuple[float, float], ...], ...] = ((), ())
    """For CPU and memory: the time and value of each issue in the last day that no later one passed."""


@dataclass
class State:
    """A pass changes its own copy: it may assign a field or a dict's entry, and never changes an entry."""

    now: float = -NEVER
    wake_at: float = NEVER
    """With no change in its inputs, planning again before this time gives the same marks and policy."""
    hurried: bool = False
    """Set only in a forward run, where moves take no time: no node waits its turn, and a pass may be long."""
    sparse_effort: int = 0
    """Set only in a simulation that plans at intervals: a pass's effort. A closed node is sealed at once."""

    real_nodes: dict[str, tuple[Node, tuple[PodTemplate, ...]]] = field(default_factory=dict)
    """Each group's last real node, with its static pods. The autoscaler too remembers one that has gone."""
    history: tuple[PodClass, ...] = ()
    mix: tuple[PodClass, ...] = ()
    """A sample of the history, taken at `counted`, when the cluster ran so many pods."""
    counted: tuple[float, int] = (-NEVER, 0)
    churn: Churn = field(default_factory=Churn)
    resizes: Resizes = field(default_factory=Resizes)
    moved: dict[str, Moved] = field(default_factory=dict)
    """By workload: a fading count of its moves."""
    moving: frozenset[str] = frozenset()
    """The UIDs of the pods in mid-move, which have been counted."""
    order_rates: Rates = field(default_factory=Rates)
    layer_turn: int = 0

    sizes: dict[str, int] = field(default_factory=dict)
    orders: tuple[tuple[float, dict[str, int]], ...] = ()
    """When groups were lately seen to grow, and by how much."""
    grown_at: float = -NEVER
    shrunk_at: float = -NEVER
    """When a group last lost a node or an order."""
    scaled_up_at: float = -NEVER
    """When a group last grew other than for a swap, as it would have under the stock autoscaler."""

    timers: dict[str, Timers] = field(default_factory=dict)
    underused: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By node: since when it has been under half full and seldom needed, and since when it is needed now."""
    refusals: dict[str, Failures] = field(default_factory=dict)
    """By node: releases that the autoscaler did not act on."""
    fits_since: dict[str, float] = field(default_factory=dict)
    """By pending pod: since when it has seemed to have room."""
    drains: dict[str, Drain] = field(default_factory=dict)
    failed_moves: dict[str, Failures] = field(default_factory=dict)
    """By workload."""
    surges: dict[str, tuple[str, float]] = field(default_factory=dict)
    """By workload: the node that it is surging off, and since when."""
    detached: frozenset[str] = frozenset()
    """Those of them that have been seen to."""
    missized: dict[str, float] = field(default_factory=dict)
    """By Deployment: since when it has had more or fewer pods than it asks for, as under a full quota."""
    aims: dict[str, str] = field(default_factory=dict)
    """By workload: the node that its successor is being steered to."""
    failed_surges: dict[str, Failures] = field(default_factory=dict)

    swaps: tuple[Progress, ...] = ()
    ended_swaps: frozenset[Swap] = frozenset()
    """Those that are over and still written on a node."""
    setbacks: dict[str, Failures] = field(default_factory=dict)
    """By group: swaps to it that were called off."""
    prepaid_at: dict[str, float] = field(default_factory=dict)
    """By group: when it was last seen to be prepaid."""
    market: str = ""
    """A digest of the configuration and the groups that the last search could buy from."""
    searched_at: float = -NEVER
    search_turn: int = 0
    least_waste: float = 0.0
    unworkable: dict[str, float] = field(default_factory=dict)
    """Swaps that failed their trial, each with the worth of the room that there was."""
    offered: dict[str, float] = field(default_factory=dict)
    """By node: since when it has been part of the best swap."""
    ripe_at: float = NEVER

    rollouts: frozenset[str] = frozenset()
    """The workloads for which nodes are closed."""
    open_until: float = -NEVER

    growth: dict[str, Growth] = field(default_factory=dict)
    gave_way: tuple[float, str] = (-NEVER, "")
    """Until when headroom is given up, and for which pod."""

    usage: dict[str, UsageRecord] = field(default_factory=dict)
    habits: dict[str, tuple[Resources, float]] = field(default_factory=dict)
    """What a workload's settled replicas use, and until when that is believed."""
    learned_at: float = -NEVER
    busy: dict[str, bool] = field(default_factory=dict)
    exemptions: dict[str, float] = field(default_factory=dict)
    """Since when something has been waiting for a hot node to open."""
    bulletins: dict[str, Bulletin] = field(default_factory=dict)

    def successor(self, now: float) -> "State":
        state = object.__new__(State)
        state.__dict__ = {k: v.copy() if type(v) is dict else v for k, v in vars(self).items()}
        state.now, state.wake_at = now, NEVER
        return state

    def reached(self, moment: float) -> bool:
        """Whether a moment has come. If not, the planner asks to be run again when it does."""
        if self.now < moment < self.wake_at:
            self.wake_at = moment
        return self.now >= moment
