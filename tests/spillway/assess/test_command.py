import json
from html.parser import HTMLParser

import pytest

from testkit.machines import S
from testkit.saved_clusters import SavedCluster

HOSTILE = "<script>alert(1)</script>\x1b[2J"
KINDS = "nodes,pods,pdb,ds,deploy,svc,pvc,pv,sc,csinodes,ns,limits"


@pytest.fixture
def saved(tmp_path):
    cluster = SavedCluster()
    for number in range(3):
        node = cluster.node(HOSTILE)
        cluster.pod("web", node)
        cluster.pod(HOSTILE, node, "Job" if number else "StatefulSet")
    return cluster.save(tmp_path / "saved.json")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(name for name, _ in attributes)}

    def handle_data(self, data):
        self.text += data


def test_the_terminal_and_the_page_give_the_saving_and_show_names_as_text(spillway, saved, tmp_path):
    result = spillway("assess", "--snapshot", saved, "--report", "page.html")
    page = Page((tmp_path / "page.html").read_text())
    for text in (result.stdout, page.text):
        assert "Spillway would save $108 a month, 33% of the bill." in text
        assert "1 node would go" in text
        assert "features.interrupt_jobs" in text
        assert "<script>alert(1)</script>\\x1b[2J" in text
        assert "\x1b" not in text
    assert not page.tags & {"script", "link", "src", "href"}


def test_missing_kinds_are_named_with_what_was_assumed(spillway, saved):
    found = json.loads(spillway("assess", "--snapshot", "-", "--json", input=saved.read_bytes()).stdout)
    missing = {kind: each["assumed"] for each in found["missing"] for kind in each["kinds"]}
    assert missing["poddisruptionbudgets"] == "no budget keeps a pod from being moved"
    assert "deployments" not in missing
    assert "without -A" in found["warnings"][0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--snapshot nodes.json", "there are no pods in it"),
        ("--snapshot saved.json --fixed bsae", "no pool, node or label matches 'bsae'"),
        ("--snapshot saved.json --report saved.json", "would overwrite an input"),
        ("--snapshot saved.json --report none/page.html", "cannot be written"),
        ("--snapshot saved.json --context prod", "either --snapshot"),
        ("--snapshot aws.json", "no node on Compute Engine"),
        ("--snapshot edited.json", "nodes/gke-prod-main-"),
        ("--kubeconfig none.yaml", "cannot use kubeconfig none.yaml"),
    ],
)
def test_bad_input_is_refused_and_loses_nothing(spillway, saved, tmp_path, words, message):
    before, cluster = saved.read_text(), SavedCluster()
    node = cluster.node("main", providerID="aws:///us-east-1a/i-0abc")
    cluster.save(tmp_path / "nodes.json")
    cluster.pod("web", node)
    cluster.save(tmp_path / "aws.json")
    cluster.items[0]["status"]["allocatable"]["cpu"] = "four"
    cluster.save(tmp_path / "edited.json")
    result = spillway("assess", *words.split())
    assert (result.exit_code, result.stdout, saved.read_text()) == (2, "", before)
    assert message in result.stderr


def test_a_real_cluster_and_kubectls_dumps_of_it_give_one_answer(cluster, spillway, tmp_path, monkeypatch):
    cluster.kubelet.ready_in = 0
    cluster.fixed("base", 1, S)
    cluster.elastic("burst", S, size=3)
    cluster.daemon_set("logs", cpu="100m", memory="100Mi")
    cluster.deploy("web", 4, cpu="1200m")
    cluster.disruption_budget("web", maxUnavailable=1)
    cluster.until(lambda: cluster.kube.get("poddisruptionbudgets/web")["status"].get("currentHealthy") == 4)
    cluster.until(lambda: cluster.ready() == 8)

    def assess(*words):
        result = spillway("assess", "--fixed", "base", "--json", *words)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    # It may list nodes and pods, and nothing else.
    rules = [{"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list"]}]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "lister"}
    binding = {"roleRef": role, "subjects": [{"kind": "User", "name": "spillway"}]}
    cluster.kube.create("clusterroles", {"metadata": {"name": "lister"}, "rules": rules})
    cluster.kube.create("clusterrolebindings", {"metadata": {"name": "lister"}} | binding)

    monkeypatch.setenv("KUBECONFIG", f"{tmp_path / 'none'}:{cluster.plane.kubeconfig('spillway')}")
    live = assess()
    assert [(row["name"], *row["nodes"].values()) for row in live["pools"]] == [
        ("burst", 3, 1),
        ("base", 1, 1),
    ]
    assert live["missing"] == []
    assert cluster.plane.writes("spillway") == []
    for form in ("json", "yaml"):
        (tmp_path / form).write_text(cluster.plane.kubectl("get", KINDS, "-A", "-o", form))
        assert assess("--snapshot", form)["cost_per_hour"] == live["cost_per_hour"]
    narrow = assess("--kubeconfig", cluster.plane.kubeconfig("spillway+confined"))
    assert narrow["cost_per_hour"] == live["cost_per_hour"]
    assert ["poddisruptionbudgets"] in [each["kinds"] for each in narrow["missing"]]
    refused = spillway("assess", "--kubeconfig", cluster.plane.kubeconfig("autoscaler+confined"))
    assert (refused.exit_code, "has to list nodes and pods" in refused.stderr) == (1, True)
