import pytest

from fleet.core.resources import Resources
from fleet.cost.objective import Valuation
from fleet.model.nodes import Node, NodeInfo
from fleet.plan import ProviderPolicy
from fleet.scheduling.allocatable import NextNodes
from provider.refusals import Refused
from provider.view import Census
from sandbox.emulator import instance_template
from tests.provider.rig import BASE, A, B, C, Rig, config_of, elastic, fixed

REGIONAL = "us-central1/wide"


def test_a_hundred_idle_migs_cost_at_most_35_calls_a_minute():
    rig = Rig()
    migs = [f"us-central1-{'abc'[n % 3]}/m{n}" for n in range(100)]
    for mig in migs:
        rig.cloud.add_mig(mig, size=1)
    rig.start(elastic("all", *migs, max=500))
    rig.run(10)
    rig.cloud.calls.clear()
    rig.run(60)
    assert len(rig.cloud.calls) <= 35
    rig.cloud.resize(migs[50], 4)
    rig.run(6)
    assert rig.group(migs[50]).target == 4


def test_a_fixed_vm_that_never_starts_costs_no_extra_calls(rig):
    rig.cloud.stock_out()
    rig.cloud.resize(BASE, 4)
    rig.start(fixed("base", BASE))
    rig.run(60)
    rig.cloud.calls.clear()
    rig.run(60)
    assert len(rig.cloud.calls) <= 20


@pytest.mark.parametrize("delete_time", [0, 30])
def test_outside_changes_show_within_15_seconds_even_to_vms_just_ordered(rig, delete_time):
    rig.cloud.delete_time = delete_time
    rig.start(elastic("burst", A)).increase(A, 3)
    rig.run(8)
    rig.cloud.resize(A, 1)
    rig.run(15)
    assert rig.group(A).target == 1
    rig.cloud.retry_time = 60
    rig.cloud.preempt(vm := rig.cloud.mig(A).running[0])
    rig.run(15)
    assert (rig.report(A).vms[vm.provider_id].creating, rig.group(A).target) == (True, 1)


def test_a_restart_rebuilds_the_view(rig):
    rig.start(elastic("burst", A, B), fixed("base", BASE)).increase(A, 2)
    rig.run(10)
    rig.cloud.stock_out("us-central1-b")
    rig.provider.increase(B, 1)
    rig.run(3)
    before = rig.provider.groups()
    assert rig.start(elastic("burst", A, B), fixed("base", BASE)).groups() == before


def test_an_unchanged_view_is_the_same_object(rig):
    groups = rig.start(elastic("burst", A), fixed("base", BASE)).groups()
    rig.run(30)
    assert rig.provider.groups() is groups


def test_when_blind_the_listing_stays_and_nothing_is_bought(rig):
    rig.cloud.resize(A, 2)
    rig.now += 10
    provider = rig.start(elastic("burst", A, min=3))
    rig.cloud.fail("unavailable", times=None)
    rig.run(70)
    assert (rig.sizes(A), len(rig.report(A).vms)) == ((2, 2, 2), 2)
    assert [notice.code for notice in provider.notices()] == ["mig_unread"]
    rig.cloud.heal()
    rig.run(10)
    assert (rig.sizes(A), provider.notices()) == ((3, 2, 10), ())


@pytest.mark.parametrize("from_the_start", [False, True])
def test_one_failing_zone_does_not_stop_the_rest(rig, from_the_start):
    rig.cloud.resize(A, 2)
    if not from_the_start:
        rig.start(elastic("burst", A, B, max=5))
    rig.cloud.fail("unavailable", where="us-central1-a", times=None)
    if from_the_start:
        rig.start(elastic("burst", A, B, max=5))
    else:
        rig.cloud.fail("internal", "aggregatedList", times=None)
    rig.run(65)
    rig.cloud.resize(B, 1)
    rig.run(15)
    assert rig.sizes(B) == (0, 1, 3)
    rig.provider.increase(B, 2)
    rig.run(10)
    assert len(rig.nodes(B)) == 3


def test_a_pool_whose_size_was_never_known_does_not_grow(rig):
    rig.cloud.fail("unavailable", where="us-central1-a", times=None)
    rig.cloud.fail("internal", "aggregatedList", times=None)
    rig.start(elastic("burst", A, B, min=2), elastic("other", C))
    rig.run(70)
    assert (rig.sizes(B), rig.sizes(C)) == ((0, 0, 0), (0, 0, 10))
    assert f"until {A} has been read" in rig.group(B).problem


def test_a_deleted_mig_empties_and_can_come_back(rig):
    rig.cloud.resize(A, 2)
    provider = rig.start(elastic("burst", A, B))
    rig.cloud.delete_mig(A)
    rig.run(15)
    assert (rig.sizes(A), rig.sizes(B)) == ((0, 0, 0), (0, 0, 10))
    assert [notice.code for notice in provider.notices()] == ["mig_missing"]
    rig.cloud.add_mig(A, size=1)
    rig.run(15)
    assert (rig.sizes(A), rig.group(A).machine.type) == ((0, 1, 10), "e2-medium")


@pytest.mark.parametrize(
    ("mig", "fields", "remedy"),
    [
        (REGIONAL, {}, "one zonal MIG per zone"),
        ("us-central1-a/own", {"autoscaler": "ON"}, "stop-autoscaling"),
    ],
    ids=["c9_regional", "own_autoscaler"],
)
def test_an_unsafe_mig_is_refused_with_the_remedy(rig, mig, fields, remedy):
    rig.cloud.add_mig(mig, size=3, **fields)
    provider = rig.start(elastic("burst", mig, A))
    [notice] = provider.notices()
    assert remedy in notice.message
    assert (rig.sizes(mig), rig.report(mig).template, rig.sizes(A)) == ((3, 3, 3), None, (0, 0, 7))
    for verb, what in (("increase", 1), ("delete", rig.nodes(mig))):
        with pytest.raises(Refused, match=remedy):
            getattr(provider, verb)(mig, what)


def test_a_regional_mig_may_be_fixed_or_have_one_zone(rig):
    rig.cloud.add_mig(REGIONAL, size=3)
    policy = {"instanceRedistributionType": "NONE"}
    rig.cloud.add_mig(
        "us-central1/narrow", zones=["us-central1-b"], regional_template=True, updatePolicy=policy
    )
    provider = rig.start(fixed("base", REGIONAL), elastic("burst", "us-central1/narrow"))
    provider.increase("us-central1/narrow", 1)
    rig.run(10)
    assert (rig.sizes(REGIONAL), rig.report(REGIONAL).template, provider.notices()) == ((3, 3, 3), None, ())
    assert provider.view.homes.keys() == {vm.provider_id for vm in rig.cloud.vms() if vm.mig != BASE}


def test_a_fixed_group_shows_only_vms_that_are_nodes(rig):
    rig.cloud.stock_out()
    rig.cloud.resize(BASE, 4)
    provider = rig.start(fixed("base", BASE))
    first, second, third = (node.provider_id for node in rig.nodes(BASE))
    assert (rig.sizes(BASE), rig.failed(BASE)) == ((3, 3, 3), [])
    provider.refresh(Census(unregistered=frozenset({third})))
    assert (rig.sizes(BASE), rig.report(BASE).vms.keys()) == ((2, 2, 2), {first, second})
    provider.set_policy(ProviderPolicy(at=rig.now, registered={first: "base"}))
    assert (rig.sizes(BASE), len(rig.group(BASE).members)) == ((1, 1, 1), 4)


def test_real_nodes_correct_the_template_but_not_the_machine(rig):
    provider = rig.start(elastic("burst", A))
    machine = rig.group(A).machine
    real = machine.allocatable.minus(Resources(memory=2 << 30))
    next_nodes = NextNodes({A: NodeInfo(Node(A, real, machine.capacity), ())})
    provider.set_policy(ProviderPolicy(at=rig.now, valuation=Valuation(next_nodes)))
    assert (rig.report(A).template.allocatable, rig.group(A).machine) == (real, machine)


def test_a_new_template_or_override_changes_the_machine(rig):
    provider = rig.start(elastic("burst", A))
    rig.cloud.set_template(A, instance_template("n2-standard-8", spot=True))
    rig.run(6)
    assert (rig.group(A).machine.type, rig.group(A).machine.spot) == ("n2-standard-8", True)
    provider.reconfigure(config_of(elastic("burst", A, price=1.5)))
    rig.run(1)
    assert rig.group(A).machine.price == 1.5


def test_one_odd_template_does_not_stop_the_rest(rig):
    rig.cloud.set_template(A, {"machineType": ""})
    provider = rig.start(elastic("burst", A, B))
    assert (provider.ready, rig.sizes(A), rig.sizes(B)) == (True, (0, 0, 0), (0, 0, 10))
    assert [notice.code for notice in provider.notices()] == ["template_unusable"]


def test_the_time_from_order_to_running_is_reported(rig):
    boots = []
    rig.start(elastic("burst", A), on_boot=lambda *boot: boots.append(boot)).increase(A, 2)
    rig.run(200)
    assert boots == [(A, 5), (A, 5)]


def test_the_project_cannot_change_while_serving(rig):
    with pytest.raises(ValueError, match="restart"):
        rig.start(elastic("burst", A)).reconfigure(config_of(elastic("burst", A), project="other"))
