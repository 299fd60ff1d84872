"""An invented cluster behind just enough of an API server: paged lists, watches, and Spillway's patches.

Objects are as bulky as a real cluster's. It checks only versions, so it shows speed and not correctness.
"""

import asyncio
import itertools
import random
import time
import uuid
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web
from msgspec import Raw
from msgspec.json import encode

from fleet.core.constraints import HOST_LABEL, ZONE_LABEL

PODS_PER_NODE, DAEMON_SETS, REPLICAS = 30, 3, 45
CORES = (8, 16, 32)
RESOURCES = ("nodes", "pods", "poddisruptionbudgets", "daemonsets", "deployments")
RESOURCES += ("persistentvolumeclaims", "persistentvolumes", "storageclasses", "csinodes")
RESOURCES += ("namespaces", "limitranges", "services")
"""All that Spillway watches. Those after the first five stay empty."""
LONG_AGO = "2024-01-01T00:00:00Z"

_FIELDS = {f"f:field-{i}": {".": {}, "f:name": {}, "f:value": {}} for i in range(30)}
_MANAGED = Raw(encode([{"manager": name, "fieldsV1": _FIELDS} for name in ("controller", "kubelet")]))
_ENV = Raw(encode([{"name": f"SETTING_{i}", "value": "x" * 40} for i in range(12)]))
_IMAGES = Raw(encode([{"names": [f"example.com/image-{i}@sha256:{'0' * 64}"]} for i in range(40)]))
_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists"} for key in ("not-ready", "unreachable")
]
_CONDITIONS = ("PodScheduled", "Initialized", "PodReadyToStartContainers", "ContainersReady", "Ready")


@dataclass(slots=True)
class Entry:
    """What differs between objects. The rest of the JSON is made when it is sent."""

    name: str
    body: dict
    node: str = ""
    created: str = LONG_AGO
    version: int = 1
    uid: str = field(default_factory=lambda: str(uuid.uuid4()))
    annotations: dict = field(default_factory=dict)

    def json(self):
        body = self.body
        metadata = body.get("metadata", {}) | {
            "name": self.name,
            "uid": self.uid,
            "resourceVersion": str(self.version),
            "creationTimestamp": self.created,
            "annotations": self.annotations,
            "managedFields": _MANAGED,
        }
        spec = body["spec"] | {"nodeName": self.node} if self.node else body["spec"]
        return encode(body | {"metadata": metadata, "spec": spec})


def _pod(app, kind, cpu, rules):
    requests = {"cpu": f"{cpu}m", "memory": f"{3 * cpu}Mi"}
    sizes = {"main": requests, "proxy": {"cpu": "10m", "memory": "32Mi"}}
    containers = [
        {"name": name, "env": _ENV, "resources": {"requests": size}} for name, size in sizes.items()
    ]
    volumes = [{"name": "kube-api-access", "projected": {}}]
    owner = {"kind": kind, "name": app, "controller": True}
    return {
        "metadata": {"namespace": "shop", "labels": {"app": app, "team": "a"}, "ownerReferences": [owner]},
        "spec": {"containers": containers, "tolerations": _TOLERATIONS, "volumes": volumes} | rules,
        "status": {
            "conditions": [
                {"type": t, "status": "True", "lastTransitionTime": LONG_AGO} for t in _CONDITIONS
            ],
            "containerStatuses": [
                {"name": name, "allocatedResources": size, "resources": {"requests": size}}
                for name, size in sizes.items()
            ],
        },
    }


def _rules(number, selector):
    """A fifth of the workloads spread over zones, and a tenth keep off each other's nodes."""
    if number % 5 == 0:
        spread = {"topologyKey": ZONE_LABEL, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}
        return {"topologySpreadConstraints": [spread]}
    if number % 10 == 1:
        term = {"podAffinityTerm": {"labelSelector": selector, "topologyKey": HOST_LABEL}}
        return {"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}}
    return {}


class SyntheticCluster:
    def __init__(self, machines):
        """`machines` are (VM, Machine) pairs."""
        self.random = random.Random(1)
        self.objects = {resource: {} for resource in RESOURCES}
        self.changes = {resource: deque(maxlen=20_000) for resource in RESOURCES}
        self.oldest = dict.fromkeys(RESOURCES, 0)
        self.version, self.serial = 1, itertools.count()
        self.listings = {}
        self.workloads, self.replicas = [], []
        daemons = [_pod(f"agent-{i}", "DaemonSet", 50, {}) for i in range(DAEMON_SETS)]
        for number, body in enumerate(daemons):
            self.add("daemonsets", Entry(f"agent-{number}", {"spec": {"template": body}}))
        slots = {cores: [] for cores in CORES}
        for vm, machine in machines:
            self.add("nodes", Entry(vm.name, self._node(vm, machine)))
            for body in daemons:
                self.add("pods", Entry(f"agent-{next(self.serial)}", body, vm.name))
            slots[machine.capacity.cpu // 1000] += [vm.name] * (PODS_PER_NODE - DAEMON_SETS)
        for cores, nodes in slots.items():
            self.random.shuffle(nodes)
            for first in range(0, len(nodes), REPLICAS):
                self._deploy(cores, nodes[first : first + REPLICAS])

    def _node(self, vm, machine):
        labels = {**machine.labels, HOST_LABEL: vm.name, ZONE_LABEL: vm.zone}
        status = {
            key: {"cpu": f"{size.cpu}m", "memory": str(size.memory), "pods": "110"}
            | {"ephemeral-storage": str(size.storage)}
            for key, size in {"capacity": machine.capacity, "allocatable": machine.allocatable}.items()
        }
        status |= {"images": _IMAGES, "conditions": [{"type": "Ready", "status": "True"}]}
        spec = {"providerID": vm.provider_id, "taints": []}
        return {"metadata": {"labels": labels}, "spec": spec, "status": status}

    def _deploy(self, cores, nodes):
        """Sized so that nodes are about 80% requested."""
        number = len(self.workloads)
        app = f"app-{number}"
        selector = {"matchLabels": {"app": app}}
        body = _pod(app, "ReplicaSet", cores * self.random.randint(15, 40), _rules(number, selector))
        named = {"metadata": {"namespace": "shop"}}
        self.add("deployments", Entry(app, named | {"spec": {"replicas": len(nodes), "template": body}}))
        if number % 3 == 0:
            budget = {"spec": {"selector": selector}, "status": {"disruptionsAllowed": 4}}
            self.add("poddisruptionbudgets", Entry(app, named | budget))
        self.workloads.append(body)
        for node in nodes:
            self.replicas.append((number, self.add("pods", Entry(f"{app}-{next(self.serial)}", body, node))))

    def add(self, resource, entry):
        self.objects[resource][entry.name] = entry
        return entry

    def announce(self, resource, kind, entry):
        self.version += 1
        entry.version = self.version
        changes = self.changes[resource]
        if len(changes) == changes.maxlen:
            self.oldest[resource] = max(self.oldest[resource], changes[0][0])
        changes.append((self.version, b'{"type":"%s","object":%s}\n' % (kind, entry.json())))

    async def churn(self):
        """Rollouts replace 1% of the pods every 30 s, and each node reports every 4 minutes."""
        nodes = list(self.objects["nodes"].values())
        turns, beats = itertools.cycle(range(len(self.replicas))), itertools.cycle(nodes)
        revised = None
        while True:
            await asyncio.sleep(500 / len(nodes))
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            for turn in itertools.islice(turns, 5):
                number, old = self.replicas[turn]
                body = self.workloads[number]
                if number != revised:
                    labels = body["metadata"]["labels"] | {"pod-template-hash": str(next(self.serial))}
                    body = self.workloads[number] = body | {"metadata": body["metadata"] | {"labels": labels}}
                    revised = number
                self.announce("pods", b"DELETED", self.objects["pods"].pop(old.name))
                new = self.add("pods", Entry(f"app-{number}-{next(self.serial)}", body, old.node, now))
                self.replicas[turn] = number, new
                for kind in (b"ADDED", b"MODIFIED", b"MODIFIED"):
                    self.announce("pods", kind, new)
            for node in itertools.islice(beats, 2):
                self.announce("nodes", b"MODIFIED", node)

    def application(self):
        app = web.Application()
        app.router.add_post("/expire", self._expire)
        app.router.add_post("/api/v1/namespaces/{namespace}/events", self._accept)
        app.router.add_post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", self._accept)
        app.router.add_patch("/{group:.*}/{resource:nodes|pods}/{name}", self._patch)
        app.router.add_get("/{group:.*}/{resource}", self._get)
        return app

    async def _expire(self, _):
        """Make every watch fail with 410."""
        self.version += 1
        self.oldest = dict.fromkeys(RESOURCES, self.version)
        return web.json_response({})

    async def _accept(self, _):
        return web.json_response({"status": {"allowed": True}})

    async def _patch(self, request):
        resource, patch = request.match_info["resource"], await request.json()
        entry = self.objects[resource].get(request.match_info["name"])
        version = patch["metadata"]["resourceVersion"] if resource == "pods" else patch[0]["value"]
        if entry is None or version != str(entry.version):
            return web.json_response({}, status=409)
        if resource == "pods":
            entry.annotations = {
                key: value for key, value in patch["metadata"]["annotations"].items() if value
            }
        for step in patch[1:] if resource == "nodes" else ():
            _apply(step, entry)
        self.announce(resource, b"MODIFIED", entry)
        return web.json_response({})

    async def _get(self, request):
        resource, query = request.match_info["resource"], request.query
        if "watch" in query:
            return await self._watch(request, resource, int(query["resourceVersion"]))
        if "limit" not in query:
            return web.json_response({"message": "not found"}, status=404)
        if "labelSelector" in query or resource not in RESOURCES:
            return web.json_response({"items": []})
        first = int(query.get("continue", 0))
        if not first:
            self.listings[resource] = self.version, list(self.objects[resource].values())
        version, entries = self.listings[resource]
        last = first + int(query["limit"])
        metadata = {"resourceVersion": str(version), "continue": str(last) if last < len(entries) else ""}
        items = [Raw(entry.json()) for entry in entries[first:last]]
        return web.Response(body=encode({"metadata": metadata, "items": items}))

    async def _watch(self, request, resource, seen):
        response = web.StreamResponse()
        await response.prepare(request)
        ends = time.monotonic() + int(request.query["timeoutSeconds"])
        while time.monotonic() < ends:
            if seen < self.oldest[resource]:
                await response.write(b'{"type":"ERROR","object":{"code":410,"message":"too old"}}\n')
                break
            lines = []
            for version, line in reversed(self.changes[resource]):
                if version <= seen:
                    break
                lines.append(line)
            seen = max(seen, self.changes[resource][-1][0]) if lines else seen
            await response.write(b"".join(reversed(lines)))
            await asyncio.sleep(0.05)
        return response


def _apply(step, entry):
    _, _, field, *rest = step["path"].split("/")
    if not rest:
        return
    if field == "taints":
        taints = entry.body["spec"]["taints"]
        taints.append(step["value"]) if step["op"] == "add" else taints.pop(int(rest[0]))
    elif step["op"] == "add":
        entry.annotations[rest[0].replace("~1", "/")] = step["value"]
    else:
        del entry.annotations[rest[0].replace("~1", "/")]
