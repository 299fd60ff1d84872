"""Swaps that are estimated from samples, in a cluster made to count as large."""

import pytest

from spillway.assess import assessment, sample
from testkit.saved_clusters import KOPS, SavedCluster


@pytest.fixture(autouse=True)
def large(monkeypatch):
    monkeypatch.setattr(assessment, "FEWEST_SEARCHES", 10**6)
    monkeypatch.setattr(sample, "NODES", 4)
    monkeypatch.setattr(sample, "MOST_SAMPLES", 2)


def beside_spot(apps):
    """Each of 24 nodes is full with one pod, and the Spot pool has one node."""
    cluster = SavedCluster()
    for app in apps:
        cluster.pod(app, cluster.node("main"), cpu="3")
    cluster.pod("batch", cluster.node("cheap", spot=True), cpu="3")
    return cluster


def sizes(found):
    return {row["name"]: row["nodes"]["achievable"] for row in found["pools"]}


def test_the_bill_and_the_pools_have_the_swaps_of_the_whole_cluster(assess):
    found = assess(beside_spot([f"app{number // 2}" for number in range(24)]))
    cost, spot = found["cost_per_hour"], min(node["cost_per_hour"] for node in found["nodes"])
    assert cost["achievable"] == pytest.approx(25 * spot, rel=0.02)
    assert cost["sampled_saving"] == pytest.approx(cost["now"] - cost["achievable"])
    assert sizes(found) == pytest.approx({"main": 0, "cheap": 25}, abs=1)
    assert any("a sample of 7 nodes" in warning for warning in found["warnings"])


def test_only_replicas_stay_off_spot_in_a_sample_too(assess):
    found = assess(beside_spot([f"app{number}" for number in range(24)]))
    assert (found["cost_per_hour"]["sampled_saving"], sizes(found)) == (0, {"main": 24, "cheap": 1})


@pytest.mark.parametrize(("least", "most", "kept"), [(12, 99, 12), (0, 1, 24)])
def test_a_sample_keeps_its_share_of_the_pools_bounds(assess, least, most, kept):
    cluster = SavedCluster(KOPS)
    for _ in range(24):
        cluster.pod("web", cluster.node("main"), cpu="3")
    cluster.pod("batch", cluster.node("cheap", labels={"spot": "true"}), cpu="3")
    pod = cluster.pod("autoscaler", cluster.node("control-plane"), namespace="kube-system")
    url = "https://www.googleapis.com/compute/v1/projects/acme/zones/us-central1-a/instanceGroups"
    flags = ["--cloud-provider=gce", f"--nodes={least}:99:{url}/main", f"--nodes=0:{most}:{url}/cheap"]
    pod["spec"]["containers"][0] |= {
        "image": "example.com/cluster-autoscaler:v1.32.1",
        "command": ["./cluster-autoscaler", *flags],
    }
    assert sizes(assess(cluster))["main"] == pytest.approx(kept, abs=2)
