"""A cluster as it stands, from its API server or from saved objects, and what had to be assumed of it."""

import math
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import msgspec

from controllers import objects, wire
from controllers.kube import Kube, KubeError, Page
from controllers.view import NODES, PODS, View
from fleet.model.autoscaler import Command
from fleet.model.cluster import Cluster, Workload
from fleet.model.pods import Pod
from spillway.assess.saved import BadSnapshot, Objects
from spillway.terminal import counted, some

_UNKNOWN_VOLUMES = "a pod with a volume moves only within its zone, to a machine like its own"
ASSUMED = {
    "poddisruptionbudgets": "no budget keeps a pod from being moved",
    "daemonsets": "a new node runs the DaemonSet pods that the present ones do",
    "deployments": "each Deployment has the default strategy, which lets a pod's successor start first",
    "services": "no Service selects pods by pod-template-hash",
    "persistentvolumeclaims": _UNKNOWN_VOLUMES,
    "persistentvolumes": _UNKNOWN_VOLUMES,
    "storageclasses": _UNKNOWN_VOLUMES,
    "csinodes": _UNKNOWN_VOLUMES,
    "namespaces": "no affinity rule selects namespaces by their labels",
    "limitranges": "DaemonSets get no default requests beyond those that their pods show",
}
"""What is taken to be so when a kind of object is missing."""
_AUTOSCALER = re.compile(rb"--cloud-provider[^,]{0,8},?\s*\W?gce")


class Reading(NamedTuple):
    cluster: Cluster
    at: float
    """Now, or the latest time in a file."""
    autoscaler: Command
    """The one that runs there, or else the release that suits the nodes, at its default flags."""
    missing: dict[str, str]
    """By resource, what was assumed for want of it."""
    warnings: list[str]


class _System(msgspec.Struct, rename="camel"):
    kubelet_version: str = ""


class _Beat(msgspec.Struct, rename="camel"):
    last_heartbeat_time: datetime | None = None


class _NodeStatus(msgspec.Struct, rename="camel"):
    node_info: _System = msgspec.field(default_factory=_System)
    conditions: tuple[_Beat, ...] = ()


class _Node(msgspec.Struct):
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)


class _Source(Kube):
    """Lists for the informers, noting on the way what they do not keep. It has no way to write."""

    def __init__(self, source: Kube | Objects) -> None:
        super().__init__(None, source.namespace if isinstance(source, Kube) else "")
        self._source = source
        self.versions, self.commands, self.latest = set[str](), list[Command](), 0.0

    def pages(self, path: str, **query: str) -> Iterator[Page]:
        if isinstance(self._source, Kube):
            pages = self._source.pages(path, **query)
        elif _resource(path) in self._source:
            pages = iter([Page(items=list(self._source[_resource(path)].values()))])
        else:
            raise KubeError(404, f"it has no {_resource(path)}")
        for page in pages:
            for item in page.items or () if path in (NODES.path, PODS.path) else ():
                try:
                    self._note(path, item)
                except msgspec.DecodeError:
                    continue  # The informer reports it.
            yield page

    def _note(self, path: str, item: msgspec.Raw) -> None:
        if path == NODES.path:
            status = msgspec.json.decode(item, type=_Node).status
            self.versions.update(re.findall(r"^v(1\.[0-9]+)", status.node_info.kubelet_version))
            beats = (each.last_heartbeat_time for each in status.conditions)
            self.latest = max([self.latest, *(beat.timestamp() for beat in beats if beat)])
        elif _AUTOSCALER.search(item):
            self.commands += objects.autoscalers_in(msgspec.json.decode(item, type=wire.Launch))


def read(source: Kube | Objects) -> Reading:
    """Raises KubeError if the nodes or the pods cannot be listed, and BadSnapshot."""
    lists = _Source(source)
    view, missing = View(lists), {}
    for informer in view.informers:
        try:
            informer.relist()
        except KubeError as error:
            if error.status not in (403, 404) or informer.path in (NODES.path, PODS.path):
                raise
            informer.refused = True
            if assumed := ASSUMED.get(_resource(informer.path)):
                missing[_resource(informer.path)] = assumed
    cluster = view.cluster()
    pods = [*cluster.pending, *(pod for info in cluster.nodes.values() for pod in info.pods)]
    if "daemonsets" in missing:
        daemons = {p.template.workload: p.template for p in pods if p.template.per_node}.values()
        found = (Workload(each.namespace, each.owner.name, each) for each in daemons if each.owner)
        cluster = replace(cluster, daemon_sets=tuple(found))
    if "deployments" in missing:
        cluster = replace(cluster, deployments=tuple(_deployments(pods)))
    if "services" in missing:
        cluster = replace(cluster, selected_revisions=frozenset())

    warnings = []
    if odd := [each for informer in view.informers for each in informer.odd.values()]:
        if not isinstance(source, Kube):  # No API server wrote that, so the file has been edited.
            raise BadSnapshot(f"{odd[0][0]} cannot be read ({odd[0][1]}); save the file again, unedited")
        names = some(name for name, _ in odd)
        warnings.append(f"Could not read {names} ({odd[0][1]}). A pod that cannot be read keeps its node.")
    at = time.time()
    if not isinstance(source, Kube):
        born = [*(pod.created for pod in pods), *(info.node.created for info in cluster.nodes.values())]
        at = max([lists.latest, *born]) or at
        warnings += _gaps(cluster, {pod.template.namespace for pod in pods}, view)
    release = max(lists.versions, key=lambda version: int(version[2:]), default="")
    return Reading(cluster, at, next(iter(lists.commands), Command(release, ())), missing, warnings)


def _deployments(pods: list[Pod]) -> Iterator[Workload]:
    templates = [pod.template for pod in pods if not pod.terminating]
    sizes = Counter([template.workload for template in templates])
    for workload, template in {template.workload: template for template in templates}.items():
        if workload.startswith("Deployment "):
            name, size = workload.partition("/")[2], sizes[workload]
            yield Workload(template.namespace, name, template, size, max_surge=math.ceil(size / 4))


def _gaps(cluster: Cluster, namespaces: set[str], view: View) -> Iterator[str]:
    """Signs that a file has only a part of its cluster."""
    if len(namespaces) == 1:
        yield (
            f"Every pod is in namespace {min(namespaces)}. If the file was saved without -A, "
            "the nodes are fuller than they look here, and the saving is too high."
        )
    listed = next(informer.objects for informer in view.informers if informer.path == PODS.path)
    if absent := {pod.node for pod in listed.values()} - {"", *cluster.nodes}:
        yield f"Pods are left out that run on {counted(len(absent), 'node')} not in the file: {some(absent)}."


def _resource(path: str) -> str:
    return path.rpartition("/")[2]
