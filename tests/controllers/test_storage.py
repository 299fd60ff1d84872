"""Volumes as a real API server gives them, and doing without where they may not be read."""

import threading
import time

import pytest

from controllers import rbac
from controllers.view import View, read_cluster
from fleet.core.constraints import ZONE_LABEL
from fleet.model.volumes import DISK_DRIVER, REGIONAL, Storage
from fleet.scheduling.filters import selects
from tests.controllers.stories import add_pod, eventually

STORAGE = "/apis/storage.k8s.io/v1"
DISK = {"accessModes": ["ReadWriteOnce"], "storageClassName": "c"}


@pytest.fixture
def create(admin):
    made = []

    def create(path, name, **body):
        made.append(f"{path}/{name}")
        admin.create(path, body | {"metadata": {"name": name} | body.get("metadata", {})})

    yield create
    for path in made:
        admin.patch(path, {"metadata": {"finalizers": None}})
        admin.delete(path)


@pytest.mark.parametrize(
    ("parameters", "disk_type"),
    [({}, "pd-standard"), ({"Type": "PD-SSD"}, "pd-ssd"), ({"replication-type": REGIONAL}, REGIONAL)],
)
def test_a_pods_claim_leads_to_its_disks_type_and_zones(kube, admin, create, parameters, disk_type):
    create(f"{STORAGE}/storageclasses", "c", provisioner=DISK_DRIVER, parameters=parameters)
    spec = DISK | {"capacity": {"storage": "1Gi"}, "csi": {"driver": DISK_DRIVER, "volumeHandle": "h"}}
    create("/api/v1/persistentvolumes", "v", spec=spec, metadata={"labels": {ZONE_LABEL: "a__b"}})
    claim = DISK | {"resources": {"requests": {"storage": "1Gi"}}}
    create("persistentvolumeclaims", "data", spec=claim | {"volumeName": "v"})
    drivers = [{"name": DISK_DRIVER, "nodeID": "n", "allocatable": {"count": 15}}]
    create(f"{STORAGE}/csinodes", "n", spec={"drivers": drivers})
    volumes = [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}]
    add_pod(
        admin,
        "db",
        volumes=[*volumes, {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}],
    )
    add_pod(admin, "queued", schedulingGates=[{"name": "example.com/quota"}])

    cluster = read_cluster(kube)

    (pod,) = cluster.pending
    assert pod.claims == ("default/data", "default/db-tmp")
    volume = cluster.storage.volume("default/data")
    assert (volume.driver, volume.disk_type) == (DISK_DRIVER, disk_type)
    assert [selects(volume.node_terms, {ZONE_LABEL: zone}) for zone in "abc"] == [True, True, False]
    assert cluster.storage.limits["n"].limits == {DISK_DRIVER: 15}


def test_a_role_with_no_rights_to_volumes_still_gives_a_current_view(kube, admin):
    rules = admin.get("clusterroles/spillway")["rules"]
    older = [rule for rule in rbac.RULES if not {"csinodes", "persistentvolumes"} & set(rule["resources"])]
    admin.patch("clusterroles/spillway", {"rules": older})
    view, stop = View(kube), threading.Event()
    try:
        view.follow(stop)
        eventually(lambda: not view.problem and view.notices)
        assert view.current_at > time.time() - 10
        assert [notice.code for notice in view.notices] == ["storage-unreadable"]
        assert read_cluster(kube).storage == Storage()
        assert view.cluster().selected_revisions is None
        admin.patch("clusterroles/spillway", {"rules": rules})
        eventually(lambda: not view.notices)
    finally:
        stop.set()
        admin.patch("clusterroles/spillway", {"rules": rules})
