"""Builders that let a test mention only what it is about. Machines and prices are invented."""

import itertools

from fleet.config import Config
from fleet.core import quantity
from fleet.core.constraints import HOST_LABEL, ZONE_LABEL
from fleet.core.quantity import GIB, MIB
from fleet.core.resources import Resources
from fleet.model.cluster import Cluster
from fleet.model.groups import Group, Machine
from fleet.model.nodes import Node, NodeInfo
from fleet.model.pods import Owner, Pod, PodTemplate
from fleet.model.snapshot import Snapshot

ZONE = "us-central1-a"
AUTOSCALER = {"autoscaler": {"version": "1.32", "flags": []}}
_serial = itertools.count()


def machine(cores, gib, price, gpu=0, **fields):
    capacity = Resources(cores * 1000, gib * GIB, gpu, 110, 100 * GIB)
    return Machine(f"m-{cores}-{gib}", capacity, capacity.minus(Resources(100, 2 * GIB)), price, **fields)


S, M, L = machine(4, 16, 0.14), machine(8, 32, 0.28), machine(16, 64, 0.56)
TINY = Machine("e2-medium", Resources(2000, 4 * GIB, 0, 110), Resources(940, 2806 * MIB, 0, 110), 0.0335)


def requests(cpu, memory="100Mi", gpu=0):
    return Resources(quantity.millis(str(cpu)), quantity.whole(memory), gpu, 1)


def template(cpu, memory="100Mi", app="web", kind="ReplicaSet", gpu=0, **fields):
    fields = {"labels": {"app": app}, "owner": Owner(kind, app) if kind else None} | fields
    return PodTemplate(requests(cpu, memory, gpu), **fields)


def pod(of, **fields):
    name = f"pod-{next(_serial)}"
    return Pod(name, of, uid=name, **fields)


class World:
    """Pools, nodes and pods, built up by hand. Each pool has one group, whose id `group_id` gives."""

    def __init__(self, **settings):
        self.settings = settings
        self.pools, self.groups, self.nodes, self.cluster_fields = {}, {}, {}, {}

    def pool(self, name, of, kind="elastic", zone=ZONE, **fields):
        bounds = {"max": 10} if kind == "elastic" else {}
        self.pools[name] = {"name": name, "kind": kind, "migs": [f"{zone}/{name}"]} | bounds | fields
        self.groups[name] = {
            "id": f"{zone}/{name}",
            "elastic": kind == "elastic",
            "zone": zone,
            "machine": of,
        }
        return self

    def group_id(self, pool):
        return self.groups[pool]["id"]

    def node(self, pool, *templates, name=None, **fields):
        """Add a node that runs one pod of each given template, and return its name."""
        name = name or f"{pool}-{next(_serial)}"
        group = self.groups[pool]
        of = group["machine"]
        labels = {**of.labels, HOST_LABEL: name, ZONE_LABEL: group["zone"], "pool": pool}
        fields = {"labels": labels, "taints": of.taints, "provider_id": f"gce://p/{pool}/{name}"} | fields
        node = Node(name, **{"allocatable": of.allocatable, "capacity": of.capacity} | fields)
        self.nodes[name] = NodeInfo(node, tuple(pod(each, node=name) for each in templates))
        return name

    @property
    def config(self):
        return Config.model_validate(
            {"project": "p", "pools": list(self.pools.values())} | AUTOSCALER | self.settings
        )

    def group_list(self):
        groups = []
        for pool, fields in self.groups.items():
            members = frozenset(
                h.node.provider_id for h in self.nodes.values() if h.node.labels["pool"] == pool
            )
            groups.append(Group(**{"pool": pool, "target": len(members), "members": members} | fields))
        return groups

    def snapshot(self, now):
        return Snapshot(self.config, self.group_list(), Cluster(dict(self.nodes), **self.cluster_fields), now)
