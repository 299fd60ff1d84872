"""All that is read from the Kubernetes API."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fleet.core.constraints import Selector
from fleet.core.resources import NOTHING, Resources
from fleet.model.autoscaler import Command
from fleet.model.nodes import NodeInfo, Usage
from fleet.model.pods import Pod, PodTemplate
from fleet.model.volumes import Storage


class Budget(NamedTuple):
    """A PodDisruptionBudget, with the disruptions it allows right now."""

    namespace: str
    name: str
    selector: Selector
    allowed: int


class Workload(NamedTuple):
    """A Deployment or a DaemonSet."""

    namespace: str
    name: str
    template: PodTemplate
    replicas: int = 0
    rolling: bool = False
    """Its rollout is making progress, and it has pods of an older template."""
    unstated: Resources = NOTHING
    """How many of its containers leave their CPU, and their memory, to a LimitRange."""
    max_surge: int = 0
    """How many pods its strategy allows above its replicas."""
    min_ready: float = 0.0
    """Seconds for which a new pod must be Ready before it counts."""
    deadline: float = 600.0
    """Its progressDeadlineSeconds."""


@dataclass(frozen=True)
class Cluster:
    nodes: Mapping[str, NodeInfo] = field(default_factory=dict)
    pending: tuple[Pod, ...] = ()
    """Pods with no node yet, but for those behind a scheduling gate."""
    budgets: tuple[Budget, ...] = ()
    daemon_sets: tuple[Workload, ...] = ()
    deployments: tuple[Workload, ...] = ()
    usage: Mapping[str, Usage] = field(default_factory=dict)
    storage: Storage = field(default_factory=Storage)
    autoscalers: frozenset[Command] = frozenset()
    namespaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Their labels."""
    default_requests: Mapping[str, Resources] = field(default_factory=dict)
    """By namespace, what its LimitRange gives a container."""
    paused_until: float = 0.0
    """When the pause ends: never, if its annotation cannot be read."""
    selected_revisions: frozenset[tuple[str, str]] | None = frozenset()
    """The namespace and pod-template-hash of each Service that selects on one. None if that is unknown."""
