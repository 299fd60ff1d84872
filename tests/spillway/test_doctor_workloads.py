"""`doctor` lists the workloads at risk, and no others."""

import pytest

from fleet.core.constraints import HOST_LABEL, ZONE_LABEL, PodTerm, Spread, selector
from fleet.model.cluster import Workload
from fleet.model.pods import Owner
from spillway.checks import workloads
from testkit.builders import S, World, template

WEB = selector({"app": "web"})


def cluster():
    """Two fixed nodes in one zone, and an elastic pool in another."""
    world = World().pool("base", S, "fixed").pool("burst", S, zone="us-central1-b")
    world.node("base")
    return world


def notes(world):
    return [each.message for each in workloads.check(world.snapshot(0)) if each.level == "note"]


def deployed(replicas, max_surge=1, **fields):
    world, labels = cluster(), {"app": "web", "pod-template-hash": "1"}
    of = template("100m", labels=labels, owner=Owner("ReplicaSet", "web-1"), **fields)
    world.cluster_fields["deployments"] = (Workload("default", "web", of, replicas, max_surge=max_surge),)
    world.node("base", *[of] * replicas)
    return world


def test_one_replica_that_cannot_surge_is_listed_with_the_cause():
    assert notes(deployed(1, max_surge=0)) == [
        "Deployment default/web has one replica, and can be moved only with a gap: "
        "its Deployment's strategy allows no surge"
    ]


@pytest.mark.parametrize(
    "world",
    [
        deployed(1),
        deployed(2, max_surge=0),
        deployed(1, max_surge=0, safe_to_evict="false"),
        deployed(1, max_surge=0, node_terms=(selector({"pool": "base"}),)),
    ],
    ids=["surges", "has two", "is never moved", "runs on fixed nodes only"],
)
def test_a_workload_that_has_no_gap_to_fear_is_not(world):
    assert notes(world) == []


def anti(key, required=True, of=WEB):
    return {"pod_terms": (PodTerm(of, ("default",), key, True, required),)}


@pytest.mark.parametrize(
    ("rule", "most"),
    [
        ({"spreads": (Spread(WEB, ZONE_LABEL, 1, True),)}, 1),
        ({"spreads": (Spread(WEB, ZONE_LABEL, 3, False),)}, 3),
        ({"spreads": (Spread(WEB, HOST_LABEL, 1, True),)}, 9),
        ({"spreads": (Spread(WEB, HOST_LABEL, 1, True, min_domains=3),)}, 2),
        (anti(HOST_LABEL), 2),
        (anti(HOST_LABEL, required=False), 9),
        (anti(ZONE_LABEL, required=False), 1),
        (anti(HOST_LABEL, of=selector({"app": "other"})), 9),
    ],
)
def test_a_spread_is_listed_once_the_fixed_pools_cannot_hold_it(rule, most):
    assert [n for n in range(1, 10) if notes(deployed(n, **rule))] == list(range(most + 1, 10))


def test_a_long_list_is_cut_and_has_its_remedy_once():
    world = cluster()
    world.node("burst", *[template(0, app=f"db{n}", kind="StatefulSet") for n in range(105)])
    world.node("burst", template(0, kind="Job"), template(0, kind=None))
    found = list(workloads.check(world.snapshot(0)))
    assert [bool(each.remedy) for each in found] == [False] * 100 + [True]
    assert found[-1].message == "and 5 more workloads with a gap"
