"""One real API server for all these tests. Spillway reaches it with only the rights that it asks for."""

import threading

import pytest

from controllers import informer, rbac
from controllers import kube as kube_module
from controllers.view import View
from fleet.config.servers import Kubernetes
from testkit.control_plane import ControlPlane
from testkit.proxy import Proxy
from tests.controllers.stories import USER, eventually

_HEADROOM_RULES = [
    {"apiGroups": ["", "scheduling.k8s.io"], "resources": ["namespaces", "priorityclasses"], "verbs": ["get"]}
]


@pytest.fixture(scope="package")
def shared_plane(tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("plane"))
    try:
        plane.start()
        named = {"metadata": {"name": "spillway"}}
        plane.kube.create("serviceaccounts", named)
        plane.kube.create("clusterroles", named | {"rules": rbac.RULES + _HEADROOM_RULES})
        subject = {"kind": "ServiceAccount", "name": "spillway", "namespace": "default"}
        role = {"kind": "ClusterRole", "name": "spillway"}
        plane.kube.create("clusterrolebindings", named | {"subjects": [subject], "roleRef": role})
        yield plane
    finally:
        plane.stop()


@pytest.fixture
def plane(shared_plane):
    yield shared_plane
    for resource in ("pods", "nodes", "events", "deployments", "daemonsets", "poddisruptionbudgets"):
        shared_plane.kube.delete(resource, gracePeriodSeconds=0)


@pytest.fixture
def admin(plane):
    return plane.kube


@pytest.fixture
def link(plane):
    link = Proxy(plane.port)
    yield link
    link.close()


@pytest.fixture
def kube(plane, link, monkeypatch):
    monkeypatch.setattr(informer, "WATCH_SECONDS", 1)
    monkeypatch.setattr(kube_module, "WATCH_GRACE", 1)
    return kube_module.connect(Kubernetes(kubeconfig=plane.kubeconfig(USER, link.port)))


@pytest.fixture
def view(kube):
    view, stop = View(kube), threading.Event()
    view.follow(stop)
    eventually(lambda: not view.problem)
    yield view
    stop.set()
