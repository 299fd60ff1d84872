"""The harness itself: other tests trust what it reports."""

import time

import pytest
import requests

from testkit import M, S, tools
from testkit.disks import SELECTED_NODE, ZONE
from testkit.kube import Kube, KubeError
from testkit.kubelet import GPU, READY_IN, RUNS_FOR, STOPS_IN


def test_vms_become_nodes_that_run_pods_and_leave_with_them(cluster):
    (mig,) = cluster.fixed("base", 2)
    cluster.deploy("web", 3)
    cluster.job("once", cpu="10m", annotations={RUNS_FOR: "1"})
    cluster.until(lambda: cluster.running("web") == 2 and cluster.pods("once", "Succeeded"))

    victim = cluster.pods("web", "Running")[0]["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": victim}}
    cluster.kube.create(f"pods/{victim}/eviction", eviction)
    cluster.until(lambda: cluster.running("web") == 2)
    assert cluster.evictions() == [victim]

    cluster.kubelet.not_ready_for = 3
    cluster.cloud.resize(mig, 3)
    cluster.until(lambda: cluster.running("web") == 3)
    cluster.cloud.resize(mig, 1)
    cluster.until(lambda: len(cluster.nodes()) == len(cluster.pods("web", "Running")) == 1)


def test_pods_take_time_to_start_and_stop_and_no_dip_in_readiness_is_missed(cluster):
    cluster.fixed("base", 1, S)
    cluster.deploy("web", 2)
    slow = {READY_IN: "600", STOPS_IN: "600"}
    cluster.bare_pod("slow", annotations=slow, terminationGracePeriodSeconds=4)
    cluster.until(lambda: cluster.ready("web") == 2 and cluster.running("slow"))
    assert cluster.ready("slow") == 0

    web, deleted = cluster.watch_ready("web"), time.monotonic()
    cluster.kube.delete("pods/slow")
    cluster.rollout("web")
    cluster.until(lambda: not cluster.kube.list("pods", labelSelector="app=slow"))
    assert time.monotonic() - deleted >= 4
    cluster.until(lambda: cluster.rolled_out("web"))
    assert web.least == 2

    cluster.cloud.retry_time = 1
    cluster.cloud.preempt(cluster.cloud.vms()[0])
    cluster.until(lambda: web.least == 0 and web.now == 2)


def test_a_node_is_ready_before_its_gpus_and_while_its_startup_taint_is_on(cluster):
    taint = "startup-taint.cluster-autoscaler.kubernetes.io/network=down:NoSchedule"
    gpus = {"nvidia-tesla-t4": 1}
    cluster.fixed("gpu", 1, S.but(gpus=gpus, driver_time=8, startup_taints=(taint,), startup_time=8))
    (node,) = cluster.nodes(ready=True).values()
    assert GPU not in node["status"]["allocatable"]
    assert [each["value"] for each in node["spec"]["taints"]] == ["down"]
    assert not [label for label in node["metadata"]["labels"] if "gke" in label]

    cluster.deploy("model", 1, gpus=1)
    cluster.until(lambda: cluster.ready("model"))


def test_a_node_is_of_the_template_that_its_vm_was_made_from(cluster):
    (mig,) = cluster.elastic("burst", S)
    cluster.cloud.resize(mig, 1)
    cluster.change_template("burst", M.but(type="t2a-standard-8"))
    cluster.cloud.resize(mig, 2)
    cluster.until(lambda: len(cluster.nodes()) == 2)
    assert [
        (node["status"]["capacity"]["cpu"], node["metadata"]["labels"]["kubernetes.io/arch"])
        for node in cluster.nodes().values()
    ] == [("4", "amd64"), ("8", "arm64")]


def test_disks_are_made_late_in_their_pods_zone_and_only_so_many_attach(cluster):
    cluster.fixed("base", 1, S.but(disk_limit=1), zones="ab")
    cluster.storage_class("balanced", provision_time=4)
    cluster.stateful_set("db", 3, "balanced")

    def selected():
        claims = cluster.kube.list("persistentvolumeclaims")
        return [claim for claim in claims if SELECTED_NODE in claim["metadata"].get("annotations", {})]

    assert cluster.until(selected)[0]["status"]["phase"] == "Pending"
    cluster.until(lambda: cluster.ready("db") == 2)
    cluster.stays(lambda: cluster.running("db") == 2, 2)
    terms = [
        v["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]
        for v in cluster.kube.list("persistentvolumes")
    ]
    assert sorted((e["key"], *e["values"]) for term in terms for e in term["matchExpressions"]) == [
        (ZONE, "us-central1-a"),
        (ZONE, "us-central1-b"),
    ]


def test_a_pod_waits_for_a_disk_that_is_held_elsewhere_or_cannot_attach(cluster):
    cluster.fixed("e2", 2, S)
    cluster.fixed("n4", 1, S.but(type="n4-standard-4"))
    cluster.storage_class("balanced", provision_time=0)
    (one, other), (n4,) = cluster.nodes("e2"), cluster.nodes("n4")
    shared, own = cluster.claim("shared", "balanced"), cluster.claim("own", "balanced")
    cluster.bare_pod("first", volumes=[shared], nodeSelector={"kubernetes.io/hostname": one})
    cluster.bare_pod("misfit", volumes=[own], nodeSelector={"kubernetes.io/hostname": n4})
    cluster.until(lambda: cluster.running("first") and cluster.pods("misfit")[0]["spec"].get("nodeName"))
    cluster.bare_pod("second", volumes=[shared], nodeName=other)
    cluster.stays(lambda: cluster.running() == 1, 2)

    cluster.kube.delete("pods/first")
    cluster.until(lambda: cluster.ready("second"))
    assert cluster.running("misfit") == 0


def test_service_accounts_are_bound_by_rbac_and_the_link_can_be_cut(cluster):
    plane, link = cluster.plane, cluster.replica.api_link
    plane.kubectl("create", "serviceaccount", "nobody")
    nobody = Kube(f"https://127.0.0.1:{link.port}", plane.token("default/nobody"), plane.ca)
    with pytest.raises(KubeError, match="forbidden"):
        nobody.list("nodes")
    link.cut()
    with pytest.raises(requests.ConnectionError):
        nobody.get("/version")
    link.mend()
    assert nobody.get("/version")["major"] == "1"
    assert ("nodes", 403) in [(r.resource, r.status) for r in plane.requests("default/nobody")]


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """Puts a script in the place of every container engine."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CLUSTER_AUTOSCALER_IMAGE", "localhost/autoscaler")

    def install(script):
        (tmp_path / "docker").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "docker").chmod(0o755)

    return install


def test_the_autoscaler_is_copied_out_of_its_image(engine):
    engine('case $1 in create) echo abc;; cp) echo "$2" > "$3";; esac')
    assert tools.autoscaler_from_image().read_text() == "abc:/cluster-autoscaler\n"


def test_an_image_that_cannot_be_pulled_skips_with_the_reason(engine):
    engine("echo no route >&2; exit 1")
    with pytest.raises(pytest.skip.Exception, match="docker: no route"):
        tools.autoscaler_from_image()
