import pytest
import yaml

from fleet.catalog.machines import named_machine
from testkit.saved_clusters import KOPS, KUBEADM, SavedCluster

A, B = "us-central1-a", "us-central1-b"


def price(machine="e2-standard-4", zone=A, **more):
    return pytest.approx(named_machine(machine, zone=zone, **more).price, abs=1e-5)


def pools(found):
    return {(p["name"], p["kind"], p["machine"], p["spot"], p["nodes"]["now"]) for p in found["pools"]}


def prices(found):
    return {node["name"]: node["cost_per_hour"] for node in found["nodes"]}


def test_gke_nodes_are_pooled_and_priced_by_their_labels(assess):
    cluster = SavedCluster()
    main, _ = cluster.node("main"), cluster.node("main", zone=B)
    spot = cluster.node("cheap", "n2-standard-8", "europe-west4-a", spot=True)
    shared = {"cloud.google.com/gke-accelerator": "nvidia-tesla-v100"}
    gpu = cluster.node(
        "gpu", "n1-standard-8", labels=shared | {"cloud.google.com/gke-max-shared-clients-per-gpu": "4"}
    )
    for size in ("capacity", "allocatable"):
        cluster.items[-1]["status"][size]["nvidia.com/gpu"] = "8"
    cluster.pod("web", main)
    found = assess(cluster)
    assert {row[:2] for row in pools(found)} == {
        ("main", "elastic"),
        ("cheap", "elastic"),
        ("gpu", "elastic"),
    }
    assert ("gpu", "elastic", "n1-standard-8 + nvidia-tesla-v100", False, 1) in pools(found)
    assert prices(found)[main] == price()
    assert prices(found)[spot] == price("n2-standard-8", "europe-west4-a", spot=True)
    assert prices(found)[gpu] == price("n1-standard-8", gpu_type="nvidia-tesla-v100", gpus=2)
    assert "every worker is taken to be elastic" in found["elastic_basis"]


def test_a_kops_control_plane_is_paid_for_and_never_removed(assess):
    cluster = SavedCluster(KOPS)
    cluster.node("control-plane-us-central1-a")
    cluster.pod("web", cluster.node("nodes-us-central1-a"))
    cluster.node("nodes-us-central1-b", zone=B)
    found = assess(cluster, "--spot", "*-b")
    assert pools(found) == {
        ("control-plane-us-central1-a", "fixed", "e2-standard-4", False, 1),
        ("nodes-us-central1-a", "elastic", "e2-standard-4", False, 1),
        ("nodes-us-central1-b", "elastic", "e2-standard-4", True, 1),
    }
    assert found["cost_per_hour"]["fixed"] == price()
    assert found["cost_per_hour"]["achievable"] / 2 == price()


def test_the_autoscalers_own_flags_say_what_is_elastic_and_how_small_it_may_get(assess):
    cluster = SavedCluster(KOPS)
    master = cluster.node("control-plane")
    for pool in ("nodes", "nodes", "nodes", "ingress"):
        cluster.node(pool)
    url = (
        f"https://www.googleapis.com/compute/v1/projects/acme/zones/{A}/instanceGroups/a-nodes-prod-k8s-local"
    )
    container = cluster.pod("autoscaler", master, namespace="kube-system")["spec"]["containers"][0]
    container["image"] = "example.com/cluster-autoscaler:v1.32.1"
    container["command"] = ["./cluster-autoscaler", "--cloud-provider=gce", f"--nodes=2:9:{url}"]
    found = assess(cluster)
    sizes = {row["name"]: (row["kind"], row["nodes"]["achievable"]) for row in found["pools"]}
    assert sizes == {
        "a-nodes-prod-k8s-local": ("elastic", 2),
        "ingress": ("fixed", 1),
        "control-plane": ("fixed", 1),
    }
    assert [(row["code"], len(row["nodes"])) for row in found["blockers"]] == [("minimum", 2)]


def test_kubeadm_nodes_with_no_cloud_labels_are_priced_by_their_size_and_it_says_so(assess):
    cluster = SavedCluster(KUBEADM)
    cluster.node("control-plane")
    workers = [cluster.node("worker") for _ in range(2)]
    odd = cluster.node("db", "e2-highmem-4")
    cluster.pod("web", workers[0])
    found = assess(cluster)
    assert ("worker", "elastic", "e2-standard-4", False, 2) in pools(found)
    assert prices(found)[odd] == pytest.approx(named_machine("e2-highmem-4").price, rel=0.06)
    said = " ".join(found["assumptions"])
    assert all(words in said for words in ("known machine type for 4 nodes", "No zone", "priced on demand"))
    assert [node["name"] for node in found["nodes"] if node["outcome"] == "goes"] == [odd, workers[1]]


@pytest.mark.parametrize("pattern", ["base", "ba*", "gke-prod-base-*", "tier=paid"])
def test_fixed_nodes_stay_in_the_bill_and_take_the_pods(assess, pattern):
    cluster = SavedCluster()
    for _ in range(2):
        cluster.node("base", labels={"tier": "paid"})
    cluster.pod("web", cluster.node("burst"))
    cost = assess(cluster, "--fixed", pattern)["cost_per_hour"]
    assert (cost["now"] / 3, cost["achievable"] / 2, cost["fixed"] / 2) == (price(),) * 3


@pytest.fixture
def configured(emulator, tmp_path):
    """A full fixed node, and a large one that a MIG with no VM could replace. No label tells of Spot."""
    cloud, cluster = emulator.cloud, SavedCluster(KOPS)
    for name, machine, size in (
        ("base", "e2-standard-4", 1),
        ("large", "e2-standard-16", 1),
        ("small", "e2-standard-4", 0),
    ):
        cloud.add_mig(f"{A}/{name}", machine, size)
        for vm in cloud.mig(f"{A}/{name}").staying:
            node = cluster.node(name, machine, providerID=vm.provider_id)
            cluster.pod("web", node, cpu="3")
    pools = [{"name": "base", "kind": "fixed", "migs": [f"{A}/base"], "price": 0.05}]
    pools += [
        {"name": name, "kind": "elastic", "max": 3, "migs": [f"{A}/{name}"]} for name in ("large", "small")
    ]
    path = tmp_path / "pools.yaml"
    path.write_text(
        yaml.safe_dump({"project": cloud.project, "gce": {"endpoint": emulator.url}, "pools": pools})
    )
    return cluster, path


def test_a_configurations_migs_offer_machines_that_do_not_run_now(assess, configured):
    found = assess(configured[0], "--config", configured[1])
    outcomes = {node["pool"]: node["outcome"] for node in found["nodes"]}
    assert outcomes == {"base": "stays", "large": "goes", "small": "new"}
    assert found["cost_per_hour"]["fixed"] == 0.05


def test_no_mig_is_read_unless_a_configuration_is_named_and_offline_is_not(assess, configured, monkeypatch):
    cluster, path = configured
    monkeypatch.setattr("spillway.connect.compute", lambda *_: pytest.fail("Compute Engine was asked"))
    monkeypatch.setenv("SPILLWAY_CONFIG", str(path))
    path.with_name("spillway.yaml").write_text(path.read_text())
    assert {row["kind"] for row in assess(cluster)["pools"]} == {"elastic"}
    found = assess(cluster, "--config", path, "--offline")
    assert {row[:2] for row in pools(found)} == {("base", "fixed"), ("large", "elastic")}
    assert f"{A}/small has no node to go by, so nothing is bought from it." in found["assumptions"]


def test_a_configurations_minimum_and_headroom_are_bought(assess, configured):
    cluster, path = configured
    config = yaml.safe_load(path.read_text())
    config["pools"][1]["min"] = 2
    config["headroom"] = [{"name": "spare", "cpu": 15, "memory": "1Gi", "pods": 2}]
    path.write_text(yaml.safe_dump(config))
    sizes = {row["name"]: row["nodes"]["achievable"] for row in assess(cluster, "--config", path)["pools"]}
    assert sizes == {"base": 1, "large": 2, "small": 1}
