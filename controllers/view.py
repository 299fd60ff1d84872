"""The cluster as Spillway last saw it: informers, and snapshots that rebuild only what has changed."""

import threading
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from controllers import objects, pause, services, storage
from controllers.informer import Informer, Kind
from controllers.kube import Kube
from fleet.model.autoscaler import Command
from fleet.model.cluster import Cluster
from fleet.model.nodes import Node, NodeInfo
from fleet.model.pods import Pod
from fleet.model.reasons import Notice
from fleet.model.volumes import Claim, Storage

NODES = Kind("/api/v1/nodes", objects.read_node, key=lambda meta: meta.name)
PODS = Kind(
    "/api/v1/pods",
    objects.read_pod,
    query={"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"},
    stand_in=objects.unreadable_pod,
)
BUDGETS = Kind("/apis/policy/v1/poddisruptionbudgets", objects.read_budget)
DAEMON_SETS = Kind("/apis/apps/v1/daemonsets", partial(objects.read_workload, "DaemonSet"))
DEPLOYMENTS = Kind("/apis/apps/v1/deployments", partial(objects.read_workload, "Deployment"))
_STORAGE: tuple[Kind[Any], ...] = (
    Kind(
        "/api/v1/persistentvolumeclaims",
        storage.read_claim,
        key=lambda meta: f"{meta.namespace}/{meta.name}",
        optional=True,
    ),
    Kind("/api/v1/persistentvolumes", storage.read_volume, key=NODES.key, optional=True),
    Kind("/apis/storage.k8s.io/v1/storageclasses", storage.read_class, key=NODES.key, optional=True),
    Kind("/apis/storage.k8s.io/v1/csinodes", storage.read_limits, key=NODES.key, optional=True),
)
"""In the order of the fields of `Storage`."""
NAMESPACES = Kind("/api/v1/namespaces", pause.read_namespace, key=NODES.key, optional=True)
LIMIT_RANGES = Kind("/api/v1/limitranges", objects.read_limit_range, optional=True)
SERVICES = Kind("/api/v1/services", services.read_revision, optional=True)


class View:
    """Safe to read from any thread."""

    def __init__(self, kube: Kube) -> None:
        self._lock = threading.Lock()
        self._building = threading.Lock()
        self._nodes = Informer(kube, NODES, self._lock, self._node_changed)
        self._pods = Informer(kube, PODS, self._lock, self._pod_changed)
        self._budgets = Informer(kube, BUDGETS, self._lock, self._other_changed)
        self._daemon_sets = Informer(kube, DAEMON_SETS, self._lock, self._other_changed)
        self._deployments = Informer(kube, DEPLOYMENTS, self._lock, self._other_changed)
        self._storage = [Informer(kube, kind, self._lock, self._other_changed) for kind in _STORAGE]
        self._namespaces = Informer(kube, NAMESPACES, self._lock, self._other_changed)
        self._limit_ranges = Informer(kube, LIMIT_RANGES, self._lock, self._other_changed)
        self._services = Informer(kube, SERVICES, self._lock, self._other_changed)
        self.informers: tuple[Informer[Any], ...] = (
            self._nodes,
            self._pods,
            self._budgets,
            self._daemon_sets,
            self._deployments,
            *self._storage,
            self._namespaces,
            self._limit_ranges,
            self._services,
        )
        self._autoscalers: dict[str, Command] = {}
        self._pods_on: dict[str, dict[str, Pod]] = {}
        self._touched: set[str] = set()
        """The nodes whose NodeInfo is out of date. The empty name stands for all that is on no node."""
        self._cluster = Cluster()

    def follow(self, stop: threading.Event) -> None:
        """Keep current in the background until `stop` is set."""
        for informer in self.informers:
            threading.Thread(target=informer.follow, args=(stop,), name="informer", daemon=True).start()

    @property
    def current_at(self) -> float:
        """A snapshot taken from now on shows all that happened before this time."""
        return min(informer.current_at for informer in self.informers if not informer.refused)

    @property
    def problem(self) -> str:
        return next(
            (informer.problem for informer in self.informers if informer.problem and not informer.refused), ""
        )

    @property
    def relists(self) -> int:
        return sum(max(0, informer.lists - 1) for informer in self.informers)

    @property
    def notices(self) -> list[Notice]:
        with self._lock:
            odd = [each for informer in self.informers for each in informer.odd.values()]
        notices = [
            Notice("unreadable", name, f"{name} cannot be read and is left alone: {why}") for name, why in odd
        ]
        if refused := ", ".join(each.path.rpartition("/")[2] for each in self.informers if each.refused):
            message = f"Some pods are moved less, since Spillway may not list and watch {refused}."
            message += " It would not see a pause." * self._namespaces.refused
            notices.append(Notice("storage-unreadable", "storage", message))
        return notices

    def node(self, name: str) -> Node | None:
        return self._nodes.objects.get(name)

    def pod(self, uid: str) -> Pod | None:
        return self._pods.objects.get(uid)

    def residents(self, node: str) -> tuple[str, ...]:
        """The UIDs of a Ready node's pods. It takes no lock, so that no gRPC call waits for a snapshot."""
        found = self.node(node)
        return () if found and not found.ready else tuple(self._pods_on.get(node, ()))

    def cluster(self) -> Cluster:
        """The very same object for as long as nothing changes."""
        with self._building:
            with self._lock:
                if not self._touched and self._services.refused == (self._cluster.selected_revisions is None):
                    return self._cluster
                touched = [(name, self.node(name), self._pods_of(name)) for name in sorted(self._touched)]
                self._touched = set()
                rest = (
                    tuple(pod for pod in self._pods_of("") if not pod.gated),
                    tuple(self._budgets.objects.values()),
                    tuple(self._daemon_sets.objects.values()),
                    tuple(self._deployments.objects.values()),
                )
                claims, volumes, classes, limits = (dict(each.objects) for each in self._storage)
                readable = not any(each.refused for each in self._storage)
                labels = {name: each.labels for name, each in self._namespaces.objects.items()}
                by_namespace = labels, dict(self._limit_ranges.objects.values())
                paused_until = self._namespaces.objects.get(pause.NAMESPACE, pause.Namespace()).paused_until
                selected = filter(None, self._services.objects.values())
                revisions = None if self._services.refused else frozenset(selected)
                autoscalers = frozenset(self._autoscalers.values())
            infos = dict(self._cluster.nodes)
            for name, node, pods in touched:
                if node is None:
                    infos.pop(name, None)
                else:
                    infos[name] = NodeInfo(node, pods)
            stored = Storage(claims, volumes, classes, limits, readable, _held(claims, infos.values()))
            self._cluster = Cluster(
                infos, *rest, {}, stored, autoscalers, *by_namespace, paused_until, revisions
            )
            return self._cluster

    def _pods_of(self, name: str) -> tuple[Pod, ...]:
        return tuple(self._pods_on.get(name, {}).values())

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        self._touched.update(node.name for node in (old, new) if node)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.autoscaler and new.node:
            self._autoscalers[new.uid] = new.autoscaler
        elif old:
            self._autoscalers.pop(old.uid, None)
        if old and (new is None or new.node != old.node):
            self._touched.add(old.node)
            del self._pods_on[old.node][old.uid]
            if not self._pods_on[old.node]:
                del self._pods_on[old.node]
        if new:
            self._touched.add(new.node)
            self._pods_on.setdefault(new.node, {})[new.uid] = new

    def _other_changed(self, old: object, new: object) -> None:
        self._touched.add("")


def _held(claims: Mapping[str, Claim], infos: Iterable[NodeInfo]) -> frozenset[str]:
    exclusive = frozenset(key for key, claim in claims.items() if claim.exclusive)
    return exclusive and exclusive & {key for info in infos for pod in info.pods for key in pod.claims}


def read_cluster(kube: Kube) -> Cluster:
    """List everything once. Raises KubeError."""
    view = View(kube)
    for informer in view.informers:
        informer.list_if_allowed()
    return view.cluster()
