"""`explain` for pods and gone nodes, on the real API server and scheduler with no autoscaler."""

import json

from testkit import S


def test_a_pod_is_found_by_any_of_its_names_and_a_node_after_it_has_gone(cluster, spillway):
    cluster.elastic("burst", S, size=1)
    cluster.kube.create("namespaces", {"metadata": {"name": "pool"}})
    cluster.until(lambda: cluster.kube.list("serviceaccounts", "pool"))
    for namespace, name in (("default", "twin"), ("pool", "twin"), ("default", "burst"), ("default", "huge")):
        cluster.bare_pod(name, namespace, cpu="12")
    cluster.replica.start_spillway()

    def explain(*words):
        return spillway("explain", *words, "-c", cluster.replica.path)

    cluster.until(lambda: "no-pool" in explain("huge").stdout)
    assert "the pod asks for 12 CPU, and an empty node offers 3.9" in explain("huge").stdout
    for given, name in {
        " default/huge ": "default/huge",
        "pod/huge": "default/huge",
        "pods/default/huge": "default/huge",
        "pool/twin": "pool/twin",
        "default/burst": "default/burst",
    }.items():
        assert json.loads(explain(given, "--json").stdout)["name"] == name
    assert "default/twin, pool/twin" in explain("twin").stderr
    assert [explain(each).exit_code for each in ("default/", "/", "other/huge", "node/huge")] == [1] * 4

    (node,) = cluster.nodes()
    cluster.cloud.resize("us-central1-a/burst-a", 0)
    cluster.until(lambda: "deleted: it was not drained" in explain(node).stdout)
