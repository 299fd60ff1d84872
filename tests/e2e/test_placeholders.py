"""The placeholder controller against a real API server, which judges the pods that it describes."""

import pytest

from controllers import kube, placeholders
from controllers.placeholders import RECHECK, Placeholders
from fleet.capacity.headroom import NAMESPACE
from fleet.config.servers import Kubernetes
from fleet.core.constraints import HOST_LABEL, NAME_FIELD, PodTerm, Requirement, Toleration, selector
from fleet.model.cluster import Workload
from testkit.builders import S, World, template
from testkit.kube import KubeError
from testkit.run import Planner
from testkit.world import pod_template

WEB = {"name": "web", "cpu": "600m", "pods": 2}
PICKY = template(
    2,
    gpu=1,
    extended=(("example.com/dongle", 1), ("hugepages-2Mi", 2**21)),
    node_terms=(
        selector({"disk": "ssd"}),
        (Requirement(NAME_FIELD, "In", ("n1",)), Requirement("a", "Exists")),
    ),
    tolerations=(Toleration("team", "Equal", "shop", "NoSchedule"), Toleration("", "Exists")),
    pod_terms=(PodTerm(selector({"app": "web"}), (), HOST_LABEL, True, True, namespace_selector=()),),
)


def planned(*entries):
    world = World(headroom=entries).pool("s", S)
    world.cluster_fields["deployments"] = (Workload("default", "picky", PICKY, 1),)
    snapshot = world.snapshot(0)
    return snapshot.config, Planner().plan(snapshot).reserves


def connect(api_server, user="spillway"):
    return kube.connect(Kubernetes(kubeconfig=api_server.kubeconfig(user)))


def replicas(api_server):
    listed = api_server.kube.list("deployments", NAMESPACE)
    return sorted((each["metadata"]["name"].rpartition("-")[0], each["spec"]["replicas"]) for each in listed)


def try_pod(api_server, deployment):
    api_server.kube.create("serviceaccounts", {"metadata": {"name": "default"}}, NAMESPACE)
    template = deployment["spec"]["template"]
    template["metadata"]["name"] = "trial"
    return api_server.kube.create("pods", template, NAMESPACE)


def test_deployments_follow_the_plan_and_a_steady_one_gets_no_writes(api_server):
    client = connect(api_server)
    keeper = Placeholders(client)
    keeper.sync(*planned(WEB, {"name": "none", "cpu": 1, "pods": 0}), 0)
    assert replicas(api_server) == [("web", 2)]

    for restarted in (keeper, Placeholders(client)):
        restarted.sync(*planned(WEB), RECHECK)
    assert len(api_server.writes("spillway")) == 3, "the namespace, the class and one Deployment"

    steady = planned(WEB | {"pods": 5, "cpu": 2})
    keeper.sync(*steady, RECHECK + 1)
    assert replicas(api_server) == [("web", 5)]
    (ours,) = api_server.kube.list("deployments", NAMESPACE)
    api_server.kube.patch(f"deployments/{ours['metadata']['name']}", {"spec": {"replicas": 50}}, NAMESPACE)
    keeper.sync(*steady, 3 * RECHECK)
    assert replicas(api_server) == [("web", 5)]

    Placeholders(client).sync(*planned(), 0)
    assert replicas(api_server) == []


def test_the_pods_pass_restricted_security_give_way_and_cleanup_takes_everything_back(api_server):
    client = connect(api_server)
    keeper = Placeholders(client)
    keeper.sync(*planned({"name": "picky", "deployment": "default/picky", "pods": 1}), 0)
    assert keeper.notices == ()
    labels = api_server.kube.get(f"namespaces/{NAMESPACE}")["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    spec = try_pod(api_server, *api_server.kube.list("deployments", NAMESPACE))["spec"]
    assert (spec["priority"], spec["preemptionPolicy"], spec["terminationGracePeriodSeconds"]) == (
        -10,
        "Never",
        0,
    )
    assert spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"

    assert len(placeholders.remove(client)) == 3
    assert api_server.kube.get(f"namespaces/{NAMESPACE}")["status"]["phase"] == "Terminating"
    assert NAMESPACE not in [each["metadata"]["name"] for each in api_server.kube.list("priorityclasses")]


def test_what_others_made_is_left_alone_and_a_wrong_class_starts_no_pod(api_server):
    api_server.kube.create("priorityclasses", {"metadata": {"name": NAMESPACE}, "value": 1000})
    client = connect(api_server)
    Placeholders(client).sync(*planned(WEB), 0)
    with pytest.raises(KubeError, match="priority"):
        try_pod(api_server, *api_server.kube.list("deployments", NAMESPACE))

    spec = {"selector": {"matchLabels": {"app": "own"}}, "template": pod_template("own")}
    api_server.kube.create("deployments", {"metadata": {"name": "users-own"}, "spec": spec}, NAMESPACE)
    assert len(placeholders.remove(client)) == 1
    assert replicas(api_server) == [("users", 1)]
    assert api_server.kube.get(f"namespaces/{NAMESPACE}")["status"]["phase"] == "Active"


def test_missing_rights_matter_only_where_there_is_headroom(api_server):
    api_server.kube.create("serviceaccounts", {"metadata": {"name": "nobody"}})
    keeper = Placeholders(connect(api_server, "default/nobody"))
    nothing = planned()
    for now in (0, 1000, 2000):
        keeper.sync(*nothing, now)
    assert (keeper.notices, len(api_server.requests("default/nobody"))) == ((), 1)
    keeper.sync(*planned(WEB), 3000)
    assert "forbidden" in keeper.notices[0].message
