"""A pod is moved only to machines that it works on, and that its volumes reach."""

import pytest

from fleet.core.constraints import ARCH_LABEL, OS_LABEL, TYPE_LABEL, ZONE_LABEL, Taint, Toleration, selector
from fleet.core.constraints import Requirement as Rule
from fleet.model import volumes
from fleet.model.groups import Machine
from fleet.model.nodes import NodeInfo
from fleet.model.volumes import DISK_DRIVER, AttachLimits, Claim, Storage, StorageClass, Volume
from fleet.scale_up.choice import Offer, choose
from testkit.builders import ZONE, World, machine, pod, template
from testkit.run import Run

pytestmark = pytest.mark.usefixtures("replicated")

ARM = Taint(ARCH_LABEL, "arm64", "NoSchedule")


def of(name, price, arch="amd64", os="linux", **fields):
    labels = {TYPE_LABEL: name, ARCH_LABEL: arch, OS_LABEL: os}
    return Machine(**vars(machine(4, 16, price, labels=labels, **fields)) | {"type": name})


def storage(disks, disk_type, zone=ZONE, driver=DISK_DRIVER, **fields):
    terms = (selector({ZONE_LABEL: zone}),) if zone else ()
    return Storage(
        {f"default/{n}": Claim("default", str(n), str(n)) for n in range(disks)},
        {str(n): Volume(str(n), driver, "", "c", terms) for n in range(disks)},
        {"c": StorageClass("c", disk_type)},
        readable=True,
        **fields,
    )


def story(origin, other, stored=None, kind="elastic", zone=ZONE, **fields):
    world = World().pool("old", origin).pool("new", other, kind=kind, zone=zone)
    claims = tuple(stored.claims) if stored else ()
    node = world.nodes[world.node("old", name="old")].node
    world.nodes["old"] = NodeInfo(node, (pod(template(3, **fields), node="old", claims=claims),))
    world.cluster_fields["storage"] = stored or Storage()
    return Run(world)


N2 = of("n2-standard-4", 0.2)
EITHER = ((Rule(ARCH_LABEL, "In", ("amd64", "arm64")),),)


@pytest.mark.parametrize(
    ("other", "fields", "moves"),
    [
        (of("e2-standard-4", 0.1), {}, True),
        (of("t2a-standard-4", 0.1, "arm64"), {}, False),
        (of("e2-standard-4", 0.1, os="windows"), {}, False),
        (of("t2a-standard-4", 0.1, "arm64"), {"node_terms": EITHER}, True),
        (
            of("t2a-standard-4", 0.1, "arm64", taints=(ARM,)),
            {"tolerations": (Toleration(ARM.key, "Exists"),)},
            True,
        ),
    ],
)
def test_a_pod_changes_platform_only_if_its_spec_admits_the_other(other, fields, moves):
    assert bool(story(N2, other, **fields).until_ordered(900)) == moves


def test_a_pod_is_not_evicted_while_the_scheduler_could_put_it_on_another_architecture():
    run = story(N2, of("t2a-standard-4", 0.1, "arm64"), kind="fixed")
    run.world.pool("like", N2, kind="fixed").node("like")
    arm = run.world.node("new")
    run.wait()
    assert run.wait(3600)["old"] == "incompatible"
    assert f"{arm} is arm64" in run.plan.nodes["old"].reason


def test_a_cheaper_pool_of_another_architecture_hides_no_swap():
    run = story(N2, of("e2-standard-4", 0.15))
    for number in range(8):
        run.world.pool(f"arm{number}", of("t2a-standard-4", 0.05 + number / 1000, "arm64"))
    assert run.until_ordered(900) == {"new": 1}


@pytest.mark.parametrize(
    ("origin", "other", "disk", "disks", "moves"),
    [
        ("n2-standard-4", "e2-standard-4", "pd-balanced", 1, True),
        ("n2-standard-4", "n4-standard-4", "pd-balanced", 1, False),
        ("n2-standard-4", "c3-standard-4", "pd-standard", 1, False),
        ("n2-standard-4", "c3-standard-4", "pd-ssd", 1, True),
        ("n2-standard-4", "t2d-standard-4", volumes.REGIONAL, 1, False),
        ("n4-standard-4", "e2-standard-4", "hyperdisk-balanced", 1, False),
        ("n2-standard-80", "n2-standard-4", "hyperdisk-extreme", 1, False),
        ("n2-standard-4", "n4-standard-4", "", 1, False),
        ("n2-standard-4", "e2-standard-4", "", 1, True),
        ("n2-standard-4", "e2-medium", "pd-balanced", 15, True),
        ("n2-standard-4", "e2-medium", "pd-balanced", 16, False),
        ("n4-standard-16", "c4d-standard-4", "hyperdisk-balanced", 8, False),
    ],
)
def test_a_successor_is_bought_only_if_it_attaches_the_disks(origin, other, disk, disks, moves):
    assert bool(story(of(origin, 0.2), of(other, 0.1), storage(disks, disk)).until_ordered(900)) == moves


@pytest.mark.parametrize(
    ("stored", "code"),
    [
        (storage(2, "pd-ssd"), "needed"),
        (storage(2, "", zone="", driver="nfs.csi.k8s.io"), "consolidated"),
        (storage(2, "pd-ssd", zone="us-central1-b"), "consolidated"),
        (storage(2, "pd-ssd", "us-central1-b", limits={"b": AttachLimits("b", {DISK_DRIVER: 1})}), "needed"),
    ],
)
def test_a_pod_moves_only_where_its_volumes_reach_and_can_be_attached(stored, code):
    run = story(N2, N2, stored, kind="fixed", zone="us-central1-b")
    run.world.node("new", name="b")
    run.wait()
    assert run.wait(100)["old"] == code


@pytest.mark.parametrize("cheaper", [of("n4-standard-4", 0.1), of("t2a-standard-4", 0.1, "arm64")])
def test_a_machine_that_a_pending_pod_would_not_work_on_is_bought_only_as_a_last_resort(cheaper):
    run = story(N2, cheaper, storage(1, "pd-balanced"))
    (running,) = run.world.nodes["old"].pods
    waiting = pod(running.template, unschedulable=True, claims=running.claims)
    run.world.cluster_fields["pending"] = (waiting,)
    run.wait()
    offers = [
        Offer(run.world.group_id(pool), 1, {waiting.uid: waiting.template.requests})
        for pool in ("old", "new")
    ]
    inputs = run.world.config, run.world.group_list(), run.plan.policy
    assert (choose(offers, *inputs).group, choose(offers[1:], *inputs).group) == tuple(
        o.group for o in offers
    )


def test_a_claim_that_has_no_volume_yet_is_judged_by_its_class():
    unbound = Storage(
        {"default/d": Claim("default", "d", "", "c")},
        {},
        {"c": StorageClass("c", "pd-balanced", DISK_DRIVER, waits=True)},
        readable=True,
    )
    run = story(N2, of("n4-standard-4", 0.1))
    waiting = pod(template(1, app="db"), unschedulable=True, claims=("default/d",))
    run.world.cluster_fields |= {"pending": (waiting,), "storage": unbound}
    run.wait()
    assert run.plan.policy.unsuited == {run.world.group_id("new"): {waiting.uid}}
