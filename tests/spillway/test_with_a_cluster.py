"""The commands against a real API server."""

import json
import re
import threading
from datetime import UTC, datetime
from pathlib import Path

from fleet.core import marks
from testkit import S

DOCS = Path(__file__).parents[2] / "docs/metrics.md"


def autoscaler_pod(kube, *arguments):
    container = {"name": "ca", "image": "example.com/cluster-autoscaler:v1.29.0", "args": arguments}
    kube.create("pods", {"metadata": {"name": "ca"}, "spec": {"containers": [container]}}, "kube-system")


def test_cleanup_waits_for_the_autoscaler_and_takes_only_our_marks(api_server, install, spillway):
    kube = api_server.kube
    install.write(kubernetes={"kubeconfig": str(api_server.kubeconfig())})
    annotations = {marks.STATE: marks.HELD, marks.SCALE_DOWN_DISABLED: "true", "theirs": "kept"}
    kube.create("nodes", {"metadata": {"name": "n", "annotations": annotations}})
    renewed = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    held = {"holderIdentity": "ca-0", "leaseDurationSeconds": 600, "renewTime": renewed}
    kube.create("leases", {"metadata": {"name": "cluster-autoscaler"}, "spec": held}, "kube-system")
    result = spillway("cleanup")
    assert (result.exit_code, "ca-0 holds its lease" in result.stderr) == (4, True)

    kube.patch(
        "leases/cluster-autoscaler", {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}, "kube-system"
    )
    kube.create("serviceaccounts", {"metadata": {"name": "default"}}, "kube-system")
    autoscaler_pod(kube, "--cloud-provider", "externalgrpc")
    assert "pod kube-system/ca" in spillway("cleanup").stderr
    assert json.loads(spillway("cleanup", "--dry-run", "--json").stdout)["nodes"] == ["n"]
    assert kube.get("nodes/n")["metadata"]["annotations"] == annotations

    threading.Timer(0.5, kube.delete, ("pods/ca", "kube-system")).start()
    assert "Removed the marks on 1 node" in spillway("cleanup", "--wait", "1m").stdout
    assert kube.get("nodes/n")["metadata"]["annotations"] == {"theirs": "kept"}
    install.path.write_text("a bad edit")
    assert "nothing of Spillway's" in spillway("cleanup", "--kubeconfig", api_server.kubeconfig()).stdout
    install.path.unlink()
    assert "no cluster is configured" in spillway("cleanup", env={"SPILLWAY_CONFIG": "absent.yaml"}).stderr
    assert spillway("cleanup", "-c", "absent.yaml").exit_code == 2


def test_doctor_holds_the_cluster_against_the_project(cluster, spillway):
    cluster.elastic("burst", S, size=1)
    cluster.replica.write_config()
    assert "they match their templates" in spillway("doctor", "-c", cluster.replica.path).stdout

    cluster.stateful_set("db", 1)
    cluster.deploy("web", 1)
    cluster.until(lambda: cluster.ready() == 2)
    said = spillway("doctor", "-c", cluster.replica.path).stdout
    assert re.findall(r"· (.*) has one replica", said) == ["StatefulSet default/db"]

    (name,) = cluster.nodes("burst")
    cluster.kube.patch(f"nodes/{name}", {"metadata": {"labels": {"disk": "ssd"}}})
    cluster.config["pools"][0]["template"] = {"memory": "20Gi", "taints": ["gpu=yes:NoSchedule"]}
    cluster.replica.write_config()
    autoscaler_pod(cluster.kube, "--cloud-provider=externalgrpc")
    result = spillway("doctor", "-c", cluster.replica.path)
    for words in (
        "template.memory",
        "disk=ssd",
        "gpu=yes:NoSchedule",
        "ca: --expander is not set",
        "v1.29.0",
    ):
        assert words in result.stdout
    assert result.exit_code == 1


def test_doctor_finds_a_strangers_mig_and_missing_permissions(api_server, install, spillway):
    install.cloud.resize("us-central1-a/small", 1)
    install.write(kubernetes={"kubeconfig": str(api_server.kubeconfig())})
    result = spillway("doctor")
    assert (result.exit_code, "deletes such VMs after 15 minutes" in result.stdout) == (1, True)
    api_server.kube.create("serviceaccounts", {"metadata": {"name": "nobody"}})
    install.write(kubernetes={"kubeconfig": str(api_server.kubeconfig("default/nobody"))})
    assert "may not list, watch, patch nodes" in spillway("doctor").stdout
    assert "may not list, watch nodes" in spillway("doctor", env={"SPILLWAY_DRY_RUN": "true"}).stdout


def test_a_dry_run_reports_on_the_cluster_and_writes_nothing(cluster, spillway):
    cluster.fixed("base", 1)
    cluster.elastic("burst", S, size=1)
    cluster.deploy("web", 1, cpu="3")
    cluster.config["headroom"] = [{"name": "spare", "cpu": "100m", "pods": 1}]
    cluster.until(lambda: cluster.running("web"))
    replica, (name,) = cluster.replica, cluster.nodes("burst")
    replica.start_spillway("--dry-run")
    cluster.until(lambda: "would write to the cluster" in replica.spillway.log)

    status = spillway("status", "--nodes", "-c", replica.path).stdout
    assert "hold 1 node against scale-down" in status
    assert re.search(rf"{name} +burst +1 .* 77% ", status)
    assert re.search("headroom +spare +0 of 1", status)
    node = json.loads(spillway("explain", name, "--json", "-c", replica.path).stdout)
    assert (node["state"], node["cost"]) == ("held", 0.14)
    assert node["reason"] in spillway("explain", "-c", replica.path).stdout

    cluster.scale("web", 3)
    cluster.until(lambda: re.search("would buy 2 x .*burst.* for 2 pending pods", replica.spillway.log))

    metrics = replica.get("/metrics").text
    assert name not in metrics
    assert set(re.findall(r"# TYPE spillway_(\w+)", metrics)) == set(
        re.findall(r"^\| `(\w+)`", DOCS.read_text(), re.M)
    )
    assert (replica.spillway.stop(), cluster.writes(), cluster.cloud.writes) == (0, [], [])
