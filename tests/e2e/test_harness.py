"""The harness itself: other tests trust what it reports."""

import pytest
import requests

from tests.harness import tools
from tests.harness.kube import Kube, KubeError
from tests.harness.kubelet import RUNS_FOR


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
