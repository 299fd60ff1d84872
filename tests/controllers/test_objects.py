import contextlib
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.objects import read_budget, read_node, read_pod, read_workload
from fleet.core import marks
from fleet.core.constraints import ZONE_LABEL, HostPort, PodTerm, Spread, matches, selector
from fleet.model.pods import Owner
from fleet.scheduling.filters import selects

SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def container(cpu, name="main", **fields):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}} | fields


def pod(owner="ReplicaSet", annotations=None, status=None, **spec):
    metadata = {"name": "p", "namespace": "shop", "labels": {"app": "web"}, "annotations": annotations or {}}
    metadata["ownerReferences"] = [{"kind": owner, "name": "web", "controller": True}]
    body = {"metadata": metadata, "spec": {"containers": [container("500m")]} | spec, "status": status or {}}
    return read_pod(json.dumps(body).encode())


def granted(cpu, **fields):
    return {"containerStatuses": [container(cpu, allocatedResources={"cpu": cpu})]} | fields


def node_affinity(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


def test_replicas_share_one_shape_whatever_their_node_token_and_progress():
    first = pod(volumes=[{"name": "kube-api-access-a", "projected": {}}])
    second = pod(
        volumes=[{"name": "kube-api-access-b", "projected": {}}], nodeName="n", status=granted("0.5")
    )
    assert first.template is second.template
    assert first.template.owner == Owner("ReplicaSet", "web")
    assert pod(priority=1).template is not first.template


def test_a_daemon_sets_pods_share_one_shape_once_they_are_bound():
    def pinned(name, **spec):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
        return pod("DaemonSet", affinity=node_affinity(term), **spec).template

    assert pinned("a", nodeName="a") is pinned("b", nodeName="b")
    assert [selects(pinned("a").node_terms, {}, name) for name in "ab"] == [True, False]


@pytest.mark.parametrize(
    ("status", "cpu"),
    [
        (granted("200m"), 500),
        (granted("800m"), 800),
        (granted("200m", resize="Infeasible"), 200),
        (granted("200m", conditions=[{"type": "PodResizePending", "reason": "Infeasible"}]), 200),
        (granted("200m", conditions=[{"type": "PodResizePending", "reason": "Deferred"}]), 500),
    ],
)
def test_a_resize_in_place_counts_as_the_scheduler_counts_it(status, cpu):
    assert pod(status=status).template.requests.cpu == cpu


def test_sidecars_init_containers_and_overhead_are_counted():
    init = [container("100m", "mesh", restartPolicy="Always"), container("2", "migrate")]
    assert pod(initContainers=init, overhead={"cpu": "50m"}).template.requests.cpu == 2150


@pytest.mark.parametrize(
    ("volume", "safe", "local"),
    [
        ({"emptyDir": {}}, "", True),
        ({"hostPath": {"path": "/"}}, "other", True),
        ({"emptyDir": {}}, "other,v", False),
        ({"emptyDir": {"medium": "Memory"}}, "", False),
        ({"persistentVolumeClaim": {"claimName": "c"}}, "", False),
    ],
)
def test_local_storage_is_what_the_autoscaler_calls_so(volume, safe, local):
    read = pod(annotations={f"{SAFE}-local-volumes": safe}, volumes=[{"name": "v"} | volume])
    assert (read.template.local_storage, bool(read.claims)) == (local, "persistentVolumeClaim" in volume)


def test_the_node_selector_binds_every_affinity_term_and_an_empty_term_matches_nothing():
    terms = [{"matchExpressions": [{"key": "disk", "operator": "Exists"}]}, {}]
    template = pod(nodeSelector={"team": "a"}, affinity=node_affinity(*terms)).template
    nodes = [{"team": "a", "disk": "ssd"}, {"team": "a"}, {"disk": "ssd"}]
    assert [selects(template.node_terms, labels) for labels in nodes] == [True, False, False]


def test_pod_affinity_and_spread_keep_their_scope():
    term = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": ZONE_LABEL}
    spread = {"labelSelector": {}, "matchLabelKeys": ["app", "absent"], "topologyKey": ZONE_LABEL}
    template = pod(
        affinity={"podAntiAffinity": {REQUIRED: [term, term | {"namespaceSelector": {}}]}},
        topologySpreadConstraints=[spread | {"maxSkew": 2, "whenUnsatisfiable": "ScheduleAnyway"}],
    ).template
    local = PodTerm(selector({"app": "db"}), ("shop",), ZONE_LABEL, anti=True, required=True)
    assert template.pod_terms == (local, local._replace(namespaces=(), namespace_selector=()))
    assert template.spreads == (Spread(selector({"app": "web"}), ZONE_LABEL, 2, required=False),)


@pytest.mark.parametrize(
    ("cost", "ours", "expected"),
    [
        (None, None, (None, False)),
        ("-5", "-5", (-5, False)),
        ("-5", None, (None, True)),
        ("3", "-5", (None, True)),
    ],
)
def test_a_deletion_cost_is_ours_only_while_it_equals_our_note_of_it(cost, ours, expected):
    notes = {marks.DELETION_COST: cost, marks.OUR_DELETION_COST: ours}
    read = pod(annotations={key: value for key, value in notes.items() if value})
    assert (read.cost, read.foreign_cost) == expected


def test_a_template_gets_the_defaults_that_its_pods_will():
    main = {"resources": {"limits": {"cpu": "2"}}, "ports": [{"containerPort": 53, "protocol": "UDP"}]}
    template = {"spec": {"hostNetwork": True, "containers": [main]}}
    body = {
        "metadata": {"name": "dns"},
        "spec": {"template": template},
        "status": {"desiredNumberScheduled": 7},
    }
    workload = read_workload("DaemonSet", json.dumps(body).encode())
    assert (workload.template.requests.cpu, workload.template.host_ports) == (2000, (HostPort("UDP", 53),))
    assert workload.replicas == 7


@pytest.mark.parametrize(("spec", "covers"), [({}, False), ({"selector": {}}, True)])
def test_a_budget_with_no_selector_covers_nothing_and_an_empty_one_everything(spec, covers):
    budget = read_budget(json.dumps({"metadata": {"name": "b"}, "spec": spec}).encode())
    assert matches(budget.selector, {"app": "web"}) == covers


_KEYS = st.sampled_from(
    [
        "metadata",
        "spec",
        "status",
        "containers",
        "resources",
        "requests",
        "allocatable",
        "cpu",
        "name",
        "labels",
    ]
)
_JSON = st.recursive(
    st.none() | st.integers() | st.text("019.emMi-", max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
)


@given(_JSON, st.sampled_from([read_pod, read_node, read_budget]))
def test_any_json_is_read_or_refused_as_the_informer_expects(body, read):
    with contextlib.suppress(ValueError, msgspec.DecodeError):
        assert isinstance(read(json.dumps(body).encode()).name, str)


def test_a_pod_that_has_other_arrangements_for_a_node_says_so():
    delayed = {"cluster-autoscaler.kubernetes.io/pod-scale-up-delay": "5m"}
    assert pod(annotations=delayed).provided_for
    assert pod(status={"nominatedNodeName": "n"}).provided_for
    assert not pod().provided_for


@pytest.mark.parametrize("claim", [{"resourceClaimName": "c"}, {"source": {"resourceClaimName": "c"}}])
def test_a_device_claim_counts_as_a_claim(claim):
    assert pod(resourceClaims=[{"name": "gpu"} | claim]).template.device_claims
    assert not pod().template.device_claims


def test_a_pod_that_says_it_is_a_daemon_comes_and_goes_with_its_node():
    assert pod("NodeAgent", {"cluster-autoscaler.kubernetes.io/daemonset-pod": "true"}).template.per_node


def test_only_an_autoscaler_with_an_external_provider_is_taken_for_ours():
    def command(image, *words):
        return pod(containers=[container("1", image=image, args=words)]).autoscaler

    ours = ("--cloud-provider=externalgrpc", "--v=4")
    assert command("a.example/cluster-autoscaler:v1.36.1", *ours) == ("v1.36.1", ours)
    assert command("a.example/cluster-autoscaler:v1.36.1", "--cloud-provider=gce") is None
    assert command("a.example/other", *ours) is None


@pytest.mark.parametrize(
    ("spec", "progressing", "rolling"),
    [({}, "True", True), ({"paused": True}, "True", False), ({}, "False", False)],
)
def test_a_deployment_is_rolling_out_while_it_has_old_pods_and_makes_progress(spec, progressing, rolling):
    status = {
        "replicas": 5,
        "updatedReplicas": 2,
        "conditions": [{"type": "Progressing", "status": progressing}],
    }
    body = {"metadata": {"name": "web"}, "spec": spec, "status": status}
    assert read_workload("Deployment", json.dumps(body).encode()).rolling == rolling


def test_a_detached_pod_still_counts_as_its_replica_sets():
    def read(labels, controller, **annotations):
        owner = {"kind": "ReplicaSet", "name": "web-abc", "uid": "u", "controller": controller}
        meta = {"name": "p", "labels": labels, "annotations": annotations, "ownerReferences": [owner]}
        return read_pod(json.dumps({"metadata": meta, "spec": {"containers": [container("1")]}}).encode())

    attached, adopted = (read({"pod-template-hash": "abc"}, controller) for controller in (True, False))
    detached = read({}, False, **{marks.SURGE: '{"revision":"abc","at":5,"writer":"a"}'})
    assert attached.template is adopted.template is detached.template
    assert (attached.outgoing, detached.outgoing, detached.surge.at, attached.owner_uid) == (
        False,
        True,
        5,
        "u",
    )


@pytest.mark.parametrize(
    ("strategy", "surge"),
    [
        ({}, 2),
        ({"rollingUpdate": {"maxSurge": "1%"}}, 1),
        ({"rollingUpdate": {"maxSurge": 0}}, 0),
        ({"rollingUpdate": {"maxSurge": 7}}, 7),
        ({"type": "Recreate"}, 0),
    ],
)
def test_a_deployments_surge_is_rounded_up_as_its_controller_rounds_it(strategy, surge):
    body = {"metadata": {"name": "web"}, "spec": {"replicas": 5, "strategy": strategy}}
    assert read_workload("Deployment", json.dumps(body).encode()).max_surge == surge
