import threading
import time

import pytest

from controllers import kube as kube_module
from controllers.kube import DryRun, KubeError, connect
from controllers.view import View, read_cluster
from fleet.config.servers import Kubernetes
from testkit import pod_template
from tests.controllers.stories import USER, add_node, add_pod, annotations, eventually


def pods(view, node):
    host = view.cluster().nodes.get(node)
    return host and [pod.name for pod in host.pods]


def test_a_listing_is_read_in_pages(kube, admin, monkeypatch):
    monkeypatch.setattr(kube_module, "PAGE_SIZE", 2)
    add_node(admin, "a")
    for number in range(5):
        add_pod(admin, f"web-{number}", "a" if number else "")
    selector = {"matchLabels": {"app": "web"}}
    named = {"metadata": {"name": "web"}}
    spec = {"selector": selector, "template": pod_template("web")}
    admin.create("deployments", named | {"spec": spec | {"replicas": 5}})
    admin.create("daemonsets", named | {"spec": spec})
    admin.create("poddisruptionbudgets", named | {"spec": {"selector": selector, "minAvailable": 1}})

    cluster = read_cluster(kube)

    assert (cluster.nodes["a"].free.cpu, [pod.name for pod in cluster.pending]) == (1500, ["web-0"])
    assert [each.replicas for each in cluster.deployments] == [5]
    assert [each.template.per_node for each in cluster.daemon_sets] == [True]
    assert [each.name for each in cluster.budgets] == ["web"]


def test_changes_are_followed_and_untouched_hosts_are_reused(view, admin):
    add_pod(admin, "early", "b")
    for name in "ba":
        add_node(admin, name)
    add_pod(admin, "web")
    eventually(lambda: view.cluster().pending and view.node("a") and not view.node("a").taints)
    before = view.cluster()
    assert view.cluster() is before
    assert pods(view, "b") == ["early"]

    admin.create("pods/web/binding", {"metadata": {"name": "web"}, "target": {"name": "a"}})
    eventually(lambda: pods(view, "a") == ["web"] and not view.cluster().pending)
    resized = {"containers": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}
    admin.patch("pods/web/resize", {"spec": resized}, kind="strategic-merge")
    eventually(lambda: view.cluster().nodes["a"].used.cpu == 2000)
    admin.patch("pods/web/status", {"status": {"phase": "Succeeded"}})
    eventually(lambda: pods(view, "a") == [])
    admin.delete("nodes/a")
    eventually(lambda: pods(view, "a") is None)

    assert view.cluster().nodes["b"] is before.nodes["b"]


def test_a_quiet_cluster_stays_current(view):
    now = time.time()
    eventually(lambda: view.current_at > now)
    assert (view.problem, view.relists) == ("", 0)


@pytest.mark.parametrize("silently", [False, True], ids=["refused", "hung"])
def test_an_outage_shows_as_staleness_and_empties_nothing(view, admin, link, silently):
    add_node(admin, "a")
    eventually(lambda: view.node("a"))
    link.cut(silently)
    cut = time.time()
    add_pod(admin, "web", "a")

    eventually(lambda: all(informer.problem for informer in view.informers))
    assert view.current_at <= cut + 0.1
    assert pods(view, "a") == []

    link.mend()
    eventually(lambda: view.current_at > cut + 0.1)
    assert pods(view, "a") == ["web"]


def test_an_expired_watch_is_followed_by_a_listing_that_drops_what_went(kube, plane, admin):
    for name in ("gone", "kept"):
        add_node(admin, name)
    view, stop = View(kube), threading.Event()
    nodes = view.informers[0]
    nodes.relist()
    kept = view.cluster().nodes["kept"]
    admin.delete("nodes/gone")
    # An API server that has just started remembers no change from before.
    server = plane.processes["kube-apiserver"]
    server.kill()
    server.start().wait_for(f"{plane.url}/readyz", verify=str(plane.ca))

    threading.Thread(target=nodes.follow, args=(stop,), daemon=True).start()
    eventually(lambda: view.relists == 1)
    stop.set()

    assert view.cluster().nodes == {"kept": kept}


def test_failures_are_retried_ever_more_slowly(kube, link):
    class Waits(list):
        wait = list.append

        def is_set(self):
            return len(self) == 8

    link.cut()
    View(kube).informers[0].follow(waits := Waits())
    assert waits[0] <= 0.25
    assert all(4 <= wait <= 8 for wait in waits[-3:])


def test_an_unreadable_pod_is_reported_and_pins_its_node(view, admin):
    add_node(admin, "a")
    add_pod(admin, "odd", "a", memory="1e300")
    add_pod(admin, "web", "a")
    eventually(lambda: pods(view, "a") == ["odd", "web"])
    assert view.cluster().nodes["a"].pods[0].template.safe_to_evict == "false"
    assert [notice.subject for notice in view.notices] == ["pods/default/odd"]

    admin.delete("pods/odd", gracePeriodSeconds=0)
    eventually(lambda: not view.notices)


def test_a_refusal_carries_its_status_and_the_servers_words(kube):
    with pytest.raises(KubeError, match='cannot list resource "secrets"') as refusal:
        kube.get("/api/v1/secrets")
    assert refusal.value.status == 403


def test_a_dry_run_reads_and_never_writes(kube, admin):
    add_node(admin, "a")
    dry = DryRun(kube)
    dry.patch("/api/v1/nodes/a", {"metadata": {"annotations": {"x": "y"}}})
    dry.delete("/api/v1/nodes/a")
    assert list(read_cluster(dry).nodes) == ["a"]
    assert annotations(admin, "nodes/a") == {}
    assert [write.method for write in dry.withheld] == ["PATCH", "DELETE"]


def test_the_users_own_kubeconfig_is_never_picked_up(plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig()))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert connect(Kubernetes()) is None


def test_in_a_pod_the_service_account_is_used(plane, admin, tmp_path, monkeypatch):
    add_node(admin, "a")
    (tmp_path / "token").write_text(plane.token(USER))
    (tmp_path / "namespace").write_text("spillway\n")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    monkeypatch.setattr("kubernetes.config.incluster_config.SERVICE_CERT_FILENAME", str(plane.ca))
    for module in ("kubernetes.config.incluster_config", "controllers.kube"):
        monkeypatch.setattr(f"{module}.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))

    kube = connect(Kubernetes())

    assert (kube.namespace, list(read_cluster(kube).nodes)) == ("spillway", ["a"])


@pytest.mark.parametrize("text", [None, "", "[", "just words", "clusters: []"])
def test_a_bad_kubeconfig_is_named(tmp_path, text):
    path = tmp_path / "admin.conf"
    if text is not None:
        path.write_text(text)
    with pytest.raises(KubeError, match=r"cannot use kubeconfig .*admin\.conf"):
        connect(Kubernetes(kubeconfig=path))


def test_only_a_service_that_selects_one_revision_shows(view, admin):
    def serve(name, **spec):
        admin.create("services", {"metadata": {"name": name}, "spec": {"ports": [{"port": 80}]} | spec})

    serve("plain", selector={"app": "web"})
    serve("manual")
    serve("canary", selector={"app": "web", "pod-template-hash": "abc"})
    eventually(lambda: view.cluster().selected_revisions == {("default", "abc")})
    admin.patch("services/canary", {"spec": {"selector": {"pod-template-hash": None}}})
    eventually(lambda: view.cluster().selected_revisions == frozenset())
