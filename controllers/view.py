"""The cluster as Spillway last saw it: mirrors, and snapshots that rebuild only what has changed."""

import threading
from functools import partial
from typing import Any

from controllers import objects, storage
from controllers.kube import Kube, KubeError
from controllers.mirror import Kind, Mirror
from fleet.autoscaler import Command
from fleet.cluster import Cluster, Host, Node, Pod
from fleet.plan import Notice
from fleet.volumes import Storage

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


class View:
    """Safe to read from any thread."""

    def __init__(self, kube: Kube) -> None:
        self._lock = threading.Lock()
        self._building = threading.Lock()
        self._nodes = Mirror(kube, NODES, self._lock, self._node_changed)
        self._pods = Mirror(kube, PODS, self._lock, self._pod_changed)
        self._budgets = Mirror(kube, BUDGETS, self._lock, self._other_changed)
        self._daemon_sets = Mirror(kube, DAEMON_SETS, self._lock, self._other_changed)
        self._deployments = Mirror(kube, DEPLOYMENTS, self._lock, self._other_changed)
        self._storage = [Mirror(kube, kind, self._lock, self._other_changed) for kind in _STORAGE]
        self.mirrors: tuple[Mirror[Any], ...] = (
            self._nodes,
            self._pods,
            self._budgets,
            self._daemon_sets,
            self._deployments,
            *self._storage,
        )
        self._autoscalers: dict[str, Command] = {}
        self._pods_on: dict[str, dict[str, Pod]] = {}
        self._touched: set[str] = set()
        """The nodes whose Host is out of date. The empty name stands for all that is on no node."""
        self._snapshot = Cluster()

    def follow(self, stop: threading.Event) -> None:
        """Keep current in the background until `stop` is set."""
        for mirror in self.mirrors:
            threading.Thread(target=mirror.follow, args=(stop,), name="mirror", daemon=True).start()

    @property
    def current_at(self) -> float:
        """A snapshot taken from now on shows all that happened before this time."""
        return min(mirror.current_at for mirror in self.mirrors if not mirror.refused)

    @property
    def problem(self) -> str:
        return next((mirror.problem for mirror in self.mirrors if mirror.problem and not mirror.refused), "")

    @property
    def relists(self) -> int:
        return sum(max(0, mirror.lists - 1) for mirror in self.mirrors)

    @property
    def notices(self) -> list[Notice]:
        with self._lock:
            odd = [each for mirror in self.mirrors for each in mirror.odd.values()]
        notices = [
            Notice("unreadable", name, f"{name} cannot be read and is left alone: {why}") for name, why in odd
        ]
        if refused := ", ".join(each.path.rpartition("/")[2] for each in self.mirrors if each.refused):
            message = f"Pods with volumes are moved less, since Spillway may not list and watch {refused}."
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

    def snapshot(self) -> Cluster:
        """The very same object for as long as nothing changes."""
        with self._building:
            with self._lock:
                if not self._touched:
                    return self._snapshot
                touched = [(name, self.node(name), self._pods_of(name)) for name in sorted(self._touched)]
                self._touched = set()
                rest = (
                    tuple(pod for pod in self._pods_of("") if not pod.gated),
                    tuple(self._budgets.objects.values()),
                    tuple(self._daemon_sets.objects.values()),
                    tuple(self._deployments.objects.values()),
                )
                stored = Storage(*(dict(mirror.objects) for mirror in self._storage))
                autoscalers = frozenset(self._autoscalers.values())
            hosts = dict(self._snapshot.hosts)
            for name, node, pods in touched:
                if node is None:
                    hosts.pop(name, None)
                else:
                    hosts[name] = Host(node, pods)
            self._snapshot = Cluster(hosts, *rest, storage=stored, autoscalers=autoscalers)
            return self._snapshot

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


def read_cluster(kube: Kube) -> Cluster:
    """List everything once. Raises KubeError."""
    view = View(kube)
    for mirror in view.mirrors:
        try:
            mirror.relist()
        except KubeError as error:
            mirror.note_failure(error)
            if not mirror.refused:
                raise
    return view.snapshot()
