"""Watches a cluster, and turns what happens in it into the lines of a history. It only reads."""

# msgspec hands `frozen` down to subclasses, which mypy does not know.
# mypy: disable-error-code="misc"

import contextlib
import itertools
import threading
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace

from controllers import objects, view, wire
from controllers.informer import Informer, Kind
from controllers.kube import Kube, KubeError
from controllers.objects import Json
from controllers.pod_templates import label_selector
from fleet.catalog.from_nodes import is_lasting
from fleet.core.resources import NOTHING
from fleet.model import autoscaler, nodes, pods
from simulator import history
from simulator.history import Line, Share

PRIORITY_MAP = "cluster-autoscaler-priority-expander"
SETTLED = 900.0
"""By this age a node is all that it will be."""
_SCALING_FLAGS = (
    *("scale-down-", "scan-", "max-", "skip-nodes-", "node-delete-", "new-pod-", "unremovable-", "enforce-"),
    *("frequent-", "balance-", "ignore-", "blocking-", "expendable-", "expander", "nodes", "namespace"),
)
"""How the names of the flags that are kept begin. Any other might hold a secret."""
_USUAL = autoscaler.Settings()

T = TypeVar("T")


class _Deletion(wire.Wire):
    deletion_grace_period_seconds: int = 0


class _Phase(wire.Wire):
    phase: str = ""
    conditions: tuple[wire.Condition, ...] = ()


class _PodLife(wire.Wire):
    metadata: _Deletion = _Deletion()
    status: _Phase = _Phase()


class _Boot(wire.Wire):
    boot_id: str = msgspec.field(default="", name="bootID")


class _System(wire.Wire):
    node_info: _Boot = _Boot()


class _NodeLife(wire.Wire):
    metadata: wire.Identity
    status: _System = _System()


class _Shares(wire.Wire):
    selector: wire.LabelSelector | None = None
    min_available: Share | None = None
    max_unavailable: Share | None = None
    max_surge: Share | None = None


class _Budget(wire.Wire):
    metadata: wire.Metadata
    spec: _Shares = _Shares()


class _Strategy(wire.Wire):
    rolling_update: _Shares = _Shares(max_surge=0, max_unavailable="100%")
    """The Recreate strategy has none."""


class _Rollout(wire.Wire):
    strategy: _Strategy = _Strategy()
    min_ready_seconds: int = 0


class _Deployment(wire.Wire):
    metadata: wire.Identity
    spec: _Rollout = _Rollout()


class _ConfigMap(wire.Wire):
    data: wire.Texts = msgspec.field(default_factory=dict)


class _SeenPod(NamedTuple):
    pod: pods.Pod
    life: _PodLife
    command: autoscaler.Command | None


class _SeenNode(NamedTuple):
    id: str
    node: nodes.Node


def _read_pod(data: Json) -> _SeenPod:
    runs = autoscaler.NAME.encode() in bytes(data)
    command = next(objects.autoscalers_in(_decode(data, wire.Launch)), None) if runs else None
    return _SeenPod(objects.read_pod(data), _decode(data, _PodLife), command)


def _read_node(data: Json) -> _SeenNode:
    life = _decode(data, _NodeLife)
    return _SeenNode(f"{life.metadata.uid}/{life.status.node_info.boot_id}", objects.read_node(data))


def _read_budget(data: Json) -> history.Budget:
    budget = _decode(data, _Budget)
    meta, spec = budget.metadata, budget.spec
    chosen, created = label_selector(spec.selector), _seconds(meta.creation_timestamp) or 0.0
    shares = spec.min_available, spec.max_unavailable
    return history.Budget(meta.uid, meta.namespace, meta.name, chosen, created, *shares)


def _read_strategy(data: Json) -> history.Strategy:
    deployment = _decode(data, _Deployment)
    meta, spec, pace = deployment.metadata, deployment.spec, deployment.spec.strategy.rolling_update
    shares = pace.max_surge or 0, pace.max_unavailable or 0
    return history.Strategy(f"{meta.namespace}/{meta.name}", *shares, spec.min_ready_seconds)


class Recorder:
    def __init__(self, kube: Kube, clock: Callable[[], float] = time.time) -> None:
        self._kube, self._clock = kube, clock
        self._lock = threading.Lock()
        self._unwritten: dict[object, Line] = {}
        self._pods: dict[str, history.Pod] = {}
        self._nodes: dict[str, history.Node] = {}
        self._templates: WeakKeyDictionary[pods.PodTemplate, int] = WeakKeyDictionary()
        self._numbers = itertools.count(1)
        self._command: autoscaler.Command | None = None
        self._autoscaler: history.Autoscaler | None = None
        self.pods_seen = self.nodes_seen = 0
        watched: list[tuple[Kind[Any], Callable[[Any, Any], None]]] = [
            (Kind(view.NODES.path, _read_node), self._node_changed),
            (Kind(view.PODS.path, _read_pod), self._pod_changed),
            (Kind(view.BUDGETS.path, _read_budget, optional=True), self._budget_changed),
            (Kind(view.DEPLOYMENTS.path, _read_strategy, optional=True), self._strategy_changed),
        ]
        self._informers = [Informer(kube, kind, self._lock, changed) for kind, changed in watched]

    def start(self, stop: threading.Event) -> history.Recording:
        """List everything, and watch it until `stop` is set. Raises KubeError."""
        for informer in self._informers:
            informer.list_if_allowed()
        for informer in self._informers:
            threading.Thread(target=informer.follow, args=(stop,), daemon=True).start()
        return history.Recording(history.VERSION, self._now())

    @property
    def refused(self) -> list[str]:
        """The kinds that it may not read."""
        return [each.path.rpartition("/")[2] for each in self._informers if each.refused]

    @property
    def problem(self) -> str:
        return next((each.problem for each in self._informers if each.problem and not each.refused), "")

    def take(self) -> list[Line]:
        """The latest state of all that has changed since the last call."""
        with self._lock:
            lines, self._unwritten = list(self._unwritten.values()), {}
        return sorted(lines, key=lambda line: not isinstance(line, history.Template))

    def mark_time(self) -> list[Line]:
        """Nothing, while the cluster is out of sight."""
        return [] if self.problem else [history.Until(self._now())]

    def read_autoscaler(self) -> list[Line]:
        """Its settings, if it runs as a pod and they have changed. This may make a request."""
        if self._command is None:
            return []
        given = autoscaler.flags_in(self._command.words or ())
        flags = [(name, value) for name, value in given if name.startswith(_SCALING_FLAGS)]
        priorities = self._autoscaler.priorities if self._autoscaler else ""
        if "priority" in dict(flags).get("expander", ""):
            path = f"/api/v1/namespaces/{dict(flags).get('namespace', 'kube-system')}/configmaps"
            with contextlib.suppress(KubeError, ValueError):
                found = _decode(self._kube.get(f"{path}/{PRIORITY_MAP}"), _ConfigMap)
                priorities = found.data.get("priorities", "")
        words = tuple(f"--{name}={value}" for name, value in flags)
        before, self._autoscaler = (
            self._autoscaler,
            history.Autoscaler(self._command.version, words, priorities),
        )
        return [] if self._autoscaler == before else [self._autoscaler]

    def _now(self) -> float:
        return round(self._clock(), 1)

    def _write(self, line: Any) -> None:
        self._unwritten[type(line), line.id] = line

    def _pod_changed(self, old: _SeenPod | None, new: _SeenPod | None) -> None:
        seen = new or old
        assert seen is not None
        pod, phase = seen.pod, seen.life.status.phase
        over, known = new is None or phase in ("Succeeded", "Failed"), self._pods.get(pod.uid)
        if known is None and (over or pod.gated or (pod.template.per_node and not pod.node)):
            return
        self.pods_seen += known is None
        line = known or history.Pod(
            pod.uid,
            pod.name,
            0,
            self._now() if old and old.pod.gated else pod.created,
            volumes=bool(pod.claims),
        )
        if not line.node:
            # Its template is settled once it is bound: a later change of labels or owner is not a new pod.
            template = self._number(pod.template)
            line = replace(line, template=template, node=pod.node, bound=pod.scheduled or None)
        if pod.ready and line.ready is None:
            since = (
                each.last_transition_time for each in seen.life.status.conditions if each.type == "Ready"
            )
            line = replace(line, ready=_seconds(next(since)) or self._now())
        if pod.terminating and line.deleted is None:
            line = replace(line, deleted=pod.deadline - seen.life.metadata.deletion_grace_period_seconds)
        if over:
            line = replace(line, ended=self._now(), succeeded=phase == "Succeeded")
            del self._pods[pod.uid]
        else:
            self._pods[pod.uid] = line
            self._command = seen.command or self._command
        if line != known:
            self._write(line)

    def _number(self, template: pods.PodTemplate) -> int:
        if template not in self._templates:
            self._templates[template] = number = next(self._numbers)
            self._write(history.Template.of(number, template))
        return self._templates[template]

    def _node_changed(self, old: _SeenNode | None, new: _SeenNode | None) -> None:
        now = self._now()
        if old and (new is None or new.id != old.id):
            self._write(replace(self._nodes.pop(old.id), ended=now))
        if new is None:
            return
        node, known = new.node, self._nodes.get(new.id)
        self.nodes_seen += known is None
        line = known or history.Node(new.id, node.name, now if old else node.created, NOTHING, NOTHING)
        young = now < line.created + SETTLED
        first = known is not None and known.ready is None and old is not None and not _is_usable(old.node)
        equipped = known is not None and node.allocatable.gpu > known.allocatable.gpu
        if young and _is_usable(node) and (first or equipped or now < line.created + 2):
            line = replace(line, ready=now)
        if young or known is None:
            # Agents add labels and taints to a new node. Later ones tell of its end, or of repairs.
            line = replace(
                line,
                allocatable=node.allocatable,
                capacity=node.capacity,
                provider_id=node.provider_id,
                labels=dict(node.labels),
                taints=tuple(taint for taint in node.taints if is_lasting(taint, _USUAL)),
                extended=node.extended,
            )
        self._nodes[new.id] = line
        if line != known:
            self._write(line)

    def _budget_changed(self, old: history.Budget | None, new: history.Budget | None) -> None:
        self._write(new or (old and replace(old, ended=self._now())))

    def _strategy_changed(self, old: history.Strategy | None, new: history.Strategy | None) -> None:
        if new:
            self._write(new)


def _is_usable(node: nodes.Node) -> bool:
    startup = (t for t in node.taints if autoscaler.is_temporary(t) and not _USUAL.is_status(t))
    return node.ready and all(taint.effect == "PreferNoSchedule" for taint in startup)


def _decode(data: Json, kind: type[T]) -> T:
    return msgspec.json.decode(data, type=kind)


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None
