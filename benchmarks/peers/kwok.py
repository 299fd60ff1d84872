"""Karpenter's side: its own kwok provider, given the same machines, room and prices as the others."""

import json
from functools import partial

from benchmarks.calibrate import PACKING_PROFILE
from benchmarks.peers import workload
from benchmarks.reference.record import Node
from benchmarks.reference.recorder import Recorder
from fleet.core.quantity import MIB
from fleet.core.resources import Resources
from simulator.estate import ZONE
from testkit import Process, free_port
from testkit.watch import Watch

NODE_POOL = "karpenter.sh/nodepool"
CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"
OVERHEAD = Resources(100, 10 * MIB)
"""What the provider takes off every machine's size."""
BOOTING = {"key": "example.com/booting", "effect": "NoSchedule"}
"""Its Nodes are made with no conditions, so this keeps pods off them where others are NotReady."""
_WHERE = [
    {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
    {"key": "topology.kubernetes.io/zone", "operator": "In", "values": [ZONE]},
]


def start(world, policy, boot, binary, crds):
    plane = world.plane
    if policy.packing:
        plane.start_scheduler({"profiles": [PACKING_PROFILE]})
    for folder in crds:
        plane.kubectl("apply", "--server-side", "--filename", folder)
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=100s")
    for body in manifests(policy, boot):
        plane.kubectl("create", "--filename", "-", input=json.dumps(body))
    (world.folder / "types.json").write_text(json.dumps(instance_types()))
    follow = partial(world.kubelet.follow, BOOTING["key"])
    world.callback(Watch(world.kube, "nodes", follow, labelSelector=NODE_POOL).start().stop)
    command = [
        binary,
        "--disable-leader-election",
        "--instance-types-file-path=types.json",
        f"--metrics-port={free_port()}",
        f"--health-probe-port={free_port()}",
    ]
    env = {"KUBECONFIG": str(plane.kubeconfig("autoscaler")), "SYSTEM_NAMESPACE": "kube-system"}
    world.adopt(Process(world.folder, "karpenter", command, env).start())

    def is_ready():
        status = world.kube.get("/apis/karpenter.sh/v1/nodepools/default").get("status", {})
        return any((c["type"], c["status"]) == ("Ready", "True") for c in status.get("conditions", []))

    world.until(is_ready, 300, "Karpenter's NodePool")


def instance_types():
    return [
        {
            "name": machine.type,
            "architecture": "amd64",
            "operatingSystems": ["linux"],
            "offerings": [{"Price": machine.price, "Requirements": _WHERE}],
            "resources": {"cpu": f"{size.cpu}m", "memory": str(size.memory)},
        }
        for machine in workload.pools().elastic.values()
        for size in [machine.allocatable.plus(OVERHEAD)]
    ]


def manifests(policy, boot):
    named = {"metadata": {"name": "default"}}
    node_class = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
    spec = {
        "template": {
            "spec": {"nodeClassRef": node_class, "requirements": _WHERE, "startupTaints": [BOOTING]}
        },
        "disruption": {
            "consolidationPolicy": policy.consolidation,
            "consolidateAfter": f"{policy.consolidate_after:.0f}s",
            "budgets": [{"nodes": f"{policy.budget}%"}],
        },
    }
    delay = {"nodeRegistrationDelay": f"{boot:.0f}s"}
    return [
        named | {"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass", "spec": delay},
        named | {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "spec": spec},
    ]


class ClaimRecorder(Recorder):
    """A VM is paid for from the launch of its NodeClaim until its Node, or else the NodeClaim, is gone."""

    def __init__(self, world, side, day):
        self._pools, self._claimed = {pool.name: pool for pool in day.pools}, {}
        super().__init__(world, side, day)
        self._watches.append(Watch(world.kube, CLAIMS, self._see_claim).start())

    def close(self):
        record = super().close()
        record.nodes += self._claimed.values()
        return record

    def _see_claim(self, body, gone):
        if name := body.get("status", {}).get("providerID", "").removeprefix("kwok://"):
            pool = self._pools[body["metadata"]["labels"]["node.kubernetes.io/instance-type"]]
            self._claimed.setdefault(name, Node(name, pool.name, ZONE, pool.machine, self.now()))
            if gone:
                self._end(name)

    def _see_node(self, body, gone):
        if NODE_POOL not in body["metadata"]["labels"]:
            super()._see_node(body, gone)
        elif gone:
            self._end(body["metadata"]["name"])

    def _end(self, name):
        self._claimed[name].gone = min(self._claimed[name].gone, self.now())
