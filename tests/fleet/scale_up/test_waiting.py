import random
from dataclasses import replace

import pytest

from fleet.core.constraints import HOST_LABEL, ZONE_LABEL, HostPort, PodTerm, Spread, Taint, selector
from fleet.model.volumes import Claim, Storage, Volume
from fleet.scale_up import forecast
from fleet.scale_up.waiting import Waiting
from fleet.scheduling.simulation import Simulation
from testkit.builders import ZONE, L, S, World, pod, template
from testkit.run import Planner

SMALL, LARGE, WEB = f"{ZONE}/small", f"{ZONE}/large", selector({"app": "web"})
TAINT = Taint("gpu", "yes", "NoSchedule")


def asked(world, *pods):
    world.cluster_fields["pending"] = pods
    snapshot = world.snapshot(1e9)
    valuation = Planner().plan(snapshot).policy.valuation
    simulation = Simulation(snapshot, valuation.next_nodes)
    return Waiting(simulation), simulation, valuation


def stuck(of, **fields):
    return pod(of, **{"unschedulable": True} | fields)


@pytest.mark.parametrize(
    ("of", "words"),
    [
        (template(12), "the pod asks for 12 CPU, and an empty node offers 3.9"),
        (template(1, "20Gi"), "the pod asks for 20Gi memory, and an empty node offers 14Gi"),
        (template(1, gpu=1), "the pod asks for 1 GPU, and an empty node offers 0"),
        (template(1, extended=(("fpga", 2),)), "the pod asks for 2 fpga, and an empty node offers 0"),
        (
            template(1, node_terms=(selector({"disk": "ssd", ZONE_LABEL: ZONE}),)),
            "the pod's node selector or affinity asks for disk=ssd",
        ),
        (
            template(1, pod_terms=(PodTerm(selector({"app": "db"}), ("default",), ZONE_LABEL, False, True),)),
            f"the pod's affinity needs a pod with app=db in its {ZONE_LABEL}",
        ),
        (
            template(1, app="x", pod_terms=(PodTerm(WEB, ("default",), ZONE_LABEL, True, True),)),
            f"the pod's anti-affinity forbids a pod with app=web in its {ZONE_LABEL}",
        ),
        (
            template(1, spreads=(Spread(WEB, ZONE_LABEL, 1, True, min_domains=2),)),
            f"it would break the pod's spread over {ZONE_LABEL} (maxSkew 1)",
        ),
        (template(1, app="shunned"), "another pod's anti-affinity keeps it off"),
    ],
)
def test_the_rule_that_keeps_a_pod_off_a_new_node_is_named(of, words):
    world = World().pool("small", S)
    shuns = PodTerm(selector({"app": "shunned"}), ("default",), ZONE_LABEL, True, True)
    world.node("small", template(3.5, pod_terms=(shuns,)))
    waiting, *_ = asked(world, each := stuck(of))
    assert (waiting.verdict(each).code, waiting.by_group(each)) == ("no-pool", {SMALL: words})
    assert list(waiting.stranded([each])) == [each]


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        ({}, "claim default/data does not exist"),
        ({"default/data": Claim("default", "data")}, "claim default/data is bound to no volume"),
        (
            {"default/data": Claim("default", "data", "v")},
            f"the volume of claim default/data needs {ZONE_LABEL}=b",
        ),
    ],
)
def test_a_claim_that_no_node_can_mount_is_named(claims, words):
    world = World().pool("small", S)
    volumes = {"v": Volume("v", node_terms=(selector({ZONE_LABEL: "b"}),))}
    world.cluster_fields["storage"] = Storage(claims, volumes, readable=True)
    waiting, *_ = asked(world, each := stuck(template(1), claims=("default/data",)))
    assert waiting.by_group(each) == {SMALL: words}


def test_a_max_a_limit_a_ban_and_a_taint_are_told_apart():
    world = World(limits={"cores": 12}).pool("small", S, max=1).pool("large", L).pool("spot", S)
    world.pool("gpu", replace(S, taints=(TAINT,))).node("small", template(3))
    world.groups["spot"]["ban"] = "QUOTA_EXCEEDED: no CPUs left."
    waiting, *_ = asked(world, each := stuck(template(3)))
    assert waiting.summary(each) == (
        "small: pool small has a max of 1, which is reached. large: limits.cores is 12, which is reached. "
        "spot: QUOTA_EXCEEDED: no CPUs left. gpu: the pod does not tolerate the taint gpu=yes:NoSchedule."
    )


def test_the_nodes_that_a_pool_has_are_counted_by_what_keeps_the_pod_off():
    world, port = World().pool("base", S, kind="fixed"), (HostPort("TCP", 80),)
    world.node("base", template(3))
    world.node("base", template(3.5))
    world.node("base", cordoned=True)
    world.node("base", ready=False, ready_changed=1e8)
    world.node("base", template(1, host_ports=port))
    waiting, *_ = asked(world, each := stuck(template(2, host_ports=port)))
    assert waiting.by_pool(each) == {
        "base": {
            "too little CPU is free": 2,
            "it is cordoned": 1,
            "it is not Ready": 1,
            "host port 80 is taken": 1,
        }
    }


def test_only_the_pods_that_the_last_allowed_node_will_not_hold_are_stranded():
    world = World().pool("small", S, max=1).pool("large", L, max=1)
    world.groups["small"]["target"] = world.groups["large"]["target"] = 1
    pods = [stuck(template(cpu)) for cpu in (15, 3, 2)]
    waiting, *_ = asked(world, *pods)
    assert [waiting.verdict(each)[::2] for each in pods] == [
        ("on-order", LARGE),
        ("on-order", SMALL),
        ("no-pool", ""),
    ]
    assert list(waiting.stranded(pods)) == pods[2:]


@pytest.mark.parametrize(
    ("each", "code"),
    [
        (stuck(template(3)), "unordered"),
        (stuck(template("100m")), "fits"),
        (stuck(template(99), nominated="n"), "nominated"),
        (stuck(template(99), gated=True), "gated"),
        (stuck(template(3, priority=-100)), "expendable"),
        (stuck(template(3, kind="DaemonSet")), "daemon-set"),
        (pod(template(3)), "untried"),
    ],
)
def test_a_pod_that_waits_for_something_else_is_not_blamed_on_the_pools(each, code):
    world = World().pool("small", S)
    world.node("small", template(3))
    assert asked(world, each)[0].verdict(each).code == code


@pytest.mark.parametrize("seed", range(40))
def test_a_stranded_pod_has_an_obstacle_everywhere_and_nothing_would_be_bought_for_it(seed):
    rng, world = random.Random(seed), World()
    for name in "abc":
        of = replace(rng.choice([S, L]), taints=(TAINT,) * (rng.random() < 0.3))
        world.pool(name, of, zone=f"us-central1-{rng.choice('ab')}", max=rng.choice([1, 2]))
        world.node(name, template(rng.choice([1, 3.5])))
        world.groups[name]["target"] = rng.randint(1, world.pools[name]["max"])
    apart = [(PodTerm(WEB, ("default",), key, True, True),) for key in (HOST_LABEL, ZONE_LABEL)]
    pods = [stuck(template(rng.choice([1, 3, 9, 30]), pod_terms=rng.choice([(), *apart]))) for _ in range(6)]
    waiting, simulation, valuation = asked(world, *pods)
    stranded = list(waiting.stranded(pods))
    assert stranded == [each for each in pods if waiting.verdict(each).code == "no-pool"]
    for each in stranded:
        reasons = [*waiting.by_group(each).values(), *(w for c in waiting.by_pool(each).values() for w in c)]
        assert all(why and "filters" not in why for why in reasons)
        assert forecast.purchases(simulation, valuation, [each])[0] == []
