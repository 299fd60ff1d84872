"""A stand-in for the Compute Engine Persistent Disk CSI driver: it makes zonal disks, and attaches them."""

import time

from testkit.kube import unless
from testkit.watch import Watch

DRIVER = "pd.csi.storage.gke.io"
ZONE = "topology.gke.io/zone"
SELECTED_NODE = "volume.kubernetes.io/selected-node"

_HYPERDISK_ONLY = {"n4", "n4a", "n4d", "c4", "c4a", "c4d", "m4"}
_BOTH = {"c3", "c3d", "a3", "h3", "m3"}


def attaches(disk_type, machine_type):
    family = machine_type.split("-")[0]
    if disk_type.startswith("hyperdisk"):
        return family in _HYPERDISK_ONLY | _BOTH
    return family not in _HYPERDISK_ONLY and not (disk_type == "pd-standard" and family in _BOTH | {"g2"})


class DiskDriver:
    """It is not installed until the first StorageClass is added. The kubelet drives it."""

    def __init__(self, kube):
        self.kube = kube
        self.classes = {}
        """The disk type and the provisioning time of each StorageClass."""
        self.claims = Watch(kube, "persistentvolumeclaims")
        self._zones, self._types = {}, {}
        self._selected = {}
        self._made = set()
        self._users = {}
        """The node of each pod that has a claim's disk mounted."""

    def add_class(self, name, disk_type, provision_time):
        if not self.classes:
            self.kube.create("csidrivers", {"metadata": {"name": DRIVER}, "spec": {"attachRequired": True}})
            self.claims.start()
        body = {"metadata": {"name": name}, "provisioner": DRIVER, "parameters": {"type": disk_type}}
        self.kube.create("storageclasses", body | {"volumeBindingMode": "WaitForFirstConsumer"})
        self.classes[name] = disk_type, provision_time

    def sync(self, nodes):
        """`nodes` has the NodeKind and zone of every node, by name."""
        if not self.classes:
            return
        for name in nodes.keys() - self._zones.keys():
            with unless(404, 409):
                self._join(name, *nodes[name])
        for claim in list(self.claims.objects.values()):
            if claim["spec"].get("storageClassName") in self.classes and not claim["spec"].get("volumeName"):
                with unless(404, 409):
                    self._provision(claim)

    def leave(self, node):
        if self._zones.pop(node, None):
            with unless(404):
                self.kube.delete(f"csinodes/{node}")

    def mount(self, pod):
        """Whether all of the pod's disks are now attached to its node."""
        meta, node = pod["metadata"], pod["spec"]["nodeName"]
        volumes = [each.get("persistentVolumeClaim") for each in pod["spec"].get("volumes", [])]
        names = {(meta["namespace"], volume["claimName"]) for volume in volumes if volume}
        claims = {
            claim["metadata"]["uid"]: self.classes[claim["spec"]["storageClassName"]][0]
            for claim in list(self.claims.objects.values())
            if (claim["metadata"]["namespace"], claim["metadata"]["name"]) in names
            and claim["spec"].get("storageClassName") in self.classes
        }
        for uid, disk_type in claims.items():
            held_elsewhere = set(self._users.get(uid, {}).copy().values()) - {node}
            if held_elsewhere or node not in self._zones or not attaches(disk_type, self._types[node]):
                return False
        for uid in claims:
            self._users.setdefault(uid, {})[meta["uid"]] = node
        return True

    def unmount(self, pod):
        for users in list(self._users.values()):
            users.pop(pod["metadata"]["uid"], None)

    def _join(self, name, kind, zone):
        self.kube.patch(f"nodes/{name}", {"metadata": {"labels": {ZONE: zone}}})
        self._zones[name], self._types[name] = zone, kind.type
        driver = {"name": DRIVER, "nodeID": name, "topologyKeys": [ZONE]}
        driver["allocatable"] = {"count": kind.disk_limit}
        self.kube.create("csinodes", {"metadata": {"name": name}, "spec": {"drivers": [driver]}})

    def _provision(self, claim):
        meta, spec = claim["metadata"], claim["spec"]
        node = meta.get("annotations", {}).get(SELECTED_NODE)
        if not node or meta["uid"] in self._made:
            return
        since = self._selected.setdefault((meta["uid"], node), time.monotonic())
        if time.monotonic() - since < self.classes[spec["storageClassName"]][1]:
            return
        if node not in self._zones:
            # As the real provisioner does, hand the claim back to the scheduler.
            again = {"resourceVersion": meta["resourceVersion"], "annotations": {SELECTED_NODE: None}}
            self.kube.patch(f"persistentvolumeclaims/{meta['name']}", {"metadata": again}, meta["namespace"])
            return
        name, zone = f"pvc-{meta['uid']}", self._zones[node]
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
        volume = {
            "storageClassName": spec["storageClassName"],
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "claimRef": {key: meta[key] for key in ("namespace", "name", "uid")},
            "csi": {"driver": DRIVER, "volumeHandle": f"projects/test/zones/{zone}/disks/{name}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }
        self.kube.create("persistentvolumes", {"metadata": {"name": name}, "spec": volume})
        self._made.add(meta["uid"])
