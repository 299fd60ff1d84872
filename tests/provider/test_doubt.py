"""What the provider makes of orders and deletions whose outcome Compute Engine does not tell."""

import pytest

from fleet.plan import ProviderPolicy
from provider.core import Target
from provider.refusals import Refused
from provider.registrations import Sighting
from tests.provider.rig import A, elastic


@pytest.fixture(params=["the cluster view", "the autoscaler"])
def register(request, rig):
    """Tell the provider that these VMs, and no others, are nodes."""

    def register(*vms):
        if request.param == "the cluster view":
            rig.provider.set_policy(
                ProviderPolicy(at=rig.now, registered={vm.provider_id: "burst" for vm in vms})
            )
            return
        for _ in range(3):
            rig.provider.note_node("gce://another/node", Sighting(True))
            for vm in vms:
                rig.provider.note_node(vm.provider_id, Sighting(True))
            rig.provider.refresh()

    return register


def made_up(*vms):
    return [Target(vm.provider_id, synthetic=True) for vm in vms]


def deletions(rig):
    return [name for write in rig.cloud.writes for name in write.deleted]


def order_then_lose_the_api(rig, reply="late_error", outage="unavailable"):
    provider = rig.start(elastic("burst", A))
    rig.cloud.fail(reply, "write", seconds=1000)
    rig.cloud.fail(outage, times=None)
    provider.increase(A, 2)
    return provider


@pytest.mark.parametrize(
    ("reply", "outage"),
    [
        ("late_error", "unavailable"),
        ("lost_reply", "lost_request"),
        ("slow_reply", "rate_limit"),
        ("slow_operation", "internal"),
        ("late_error", "denied"),
        ("lost_request", "unavailable"),
        ("rate_limit", "rate_limit"),
    ],
)
def test_an_order_outlasts_an_outage_without_failing_and_is_applied_once(rig, reply, outage):
    order_then_lose_the_api(rig, reply, outage)
    for second in range(700):
        if second == 650:
            rig.cloud.heal()
        rig.run(1)
        assert (rig.group(A).target, rig.failed(A), rig.group(A).ban) == (2, [], "")
    assert (len(rig.nodes(A)), len(rig.cloud.writes), rig.provider.pending_writes) == (2, 1, 0)


def test_a_stale_listing_does_not_prove_that_an_order_failed(rig):
    provider = rig.start(elastic("burst", A))
    rig.cloud.fail("rate_limit", "write", times=None)
    provider.increase(A, 1)
    rig.run(65)
    rig.cloud.heal()
    rig.cloud.fail("late_error", "write", times=None)
    rig.cloud.fail("stale", "listManagedInstances", times=None, seconds=40)
    for _ in range(60):
        rig.run(1)
        assert (rig.failed(A), rig.group(A).ban) == ([], "")
    assert len(rig.nodes(A)) == rig.group(A).target == 1


def test_registered_vms_are_neither_withdrawn_nor_deleted_undrained(rig, register):
    provider = order_then_lose_the_api(rig)
    rig.run(30)
    register(*rig.cloud.mig(A).running)
    with pytest.raises(Refused, match="only 0 of its VMs do not exist"):
        provider.decrease(A, -1)
    provider.delete(A, made_up(*rig.cloud.mig(A).running))
    rig.cloud.heal()
    rig.run(30)
    assert (rig.group(A).target, deletions(rig)) == (2, [])


def test_a_vm_that_registers_before_its_deletion_is_sent_is_kept(rig, register):
    rig.cloud.resize(A, 2)
    rig.now += 10
    provider = rig.start(elastic("burst", A))
    late, lost = rig.cloud.mig(A).running
    rig.cloud.fail("unavailable", "write", times=None)
    provider.delete(A, made_up(late, lost))
    rig.run(20)
    register(late)
    rig.run(1)
    assert rig.group(A).members - rig.group(A).leaving == {late.provider_id}
    rig.cloud.heal()
    rig.run(10)
    assert deletions(rig) == [lost.name]


@pytest.mark.parametrize("request_", ["decrease", "delete"])
def test_vms_given_up_on_in_an_outage_are_kept_if_they_turn_out_to_run(rig, request_):
    provider = order_then_lose_the_api(rig)
    rig.run(30)
    getattr(provider, request_)(A, -2 if request_ == "decrease" else made_up(*rig.cloud.mig(A).running))
    rig.run(100)
    rig.cloud.heal()
    rig.run(30)
    assert (rig.group(A).target, deletions(rig)) == (2, [])


def test_an_order_that_was_withdrawn_in_an_outage_is_not_placed_afterwards(rig):
    provider = order_then_lose_the_api(rig, "lost_request")
    rig.run(100)
    provider.decrease(A, -2)
    rig.run(30)
    rig.cloud.heal()
    rig.run(30)
    assert (rig.group(A).members, rig.cloud.mig(A).vms) == (frozenset(), {})


def test_an_order_applied_after_it_was_reported_as_failed_bans_nothing(rig, register):
    rig.cloud.apply_when_done, rig.cloud.operation_time = True, 100
    provider = rig.start(elastic("burst", A))
    rig.cloud.fail("late_error", "write", times=None)
    provider.increase(A, 1)
    rig.run(90)
    failed = rig.failed(A)
    assert len(failed) == 1
    assert rig.group(A).ban
    rig.cloud.heal()
    rig.cloud.outage(60)
    rig.run(20)
    register(*rig.cloud.mig(A).running)
    assert (rig.failed(A), rig.group(A).ban) == ([], "")
    provider.delete(A, failed)
    rig.run(80)
    assert (rig.group(A).target, deletions(rig)) == (1, [])


def test_a_preempted_vm_that_cannot_be_remade_fails_only_once_its_node_has_gone(rig, register):
    [vm] = rig.cloud.add_mig(A, size=1).running
    provider = rig.start(elastic("burst", A))
    register(vm)
    rig.cloud.stock_out()
    rig.cloud.preempt(vm)
    rig.run(20)
    assert (rig.failed(A), rig.group(A).ban) == ([], "")
    register()
    rig.run(1)
    assert rig.failed(A) == made_up(vm)
    assert "EXHAUSTED" in rig.group(A).ban
    provider.delete(A, rig.failed(A))
    rig.run(1)
    assert deletions(rig) == [vm.name]


def test_a_restart_in_an_outage_deletes_no_running_vm_on_the_autoscalers_old_word(rig):
    old = order_then_lose_the_api(rig)
    rig.run(30)
    rig.cloud.heal()
    rig.cloud.fail("unavailable", "listManagedInstances", times=None)
    rig.provider = rig.replica(old.config)
    rig.run(15)
    rig.provider.delete(A, made_up(*rig.cloud.mig(A).running))
    rig.run(15)
    rig.cloud.heal()
    rig.run(30)
    assert (rig.group(A).target, deletions(rig)) == (2, [])


def test_a_stale_cluster_view_yields_to_the_autoscalers_word_that_a_node_has_gone(rig):
    [vm] = rig.cloud.add_mig(A, size=1).running
    provider = rig.start(elastic("burst", A))
    provider.set_policy(ProviderPolicy(at=rig.now, registered={vm.provider_id: "burst"}))
    for expected in ([], [vm.name]):
        provider.note_node(vm.provider_id, Sighting(False))
        provider.delete(A, made_up(vm))
        rig.run(30)
        assert deletions(rig) == expected


@pytest.mark.parametrize("restarted", [True, False])
def test_a_late_deletion_is_dropped_once_the_autoscaler_may_have_put_the_node_back(rig, restarted):
    rig.cloud.add_mig(A, size=1)
    provider = rig.start(elastic("burst", A))
    rig.cloud.fail("unavailable", "write", times=None)
    provider.delete(A, rig.nodes(A))
    rig.run(5)
    if restarted:
        provider.forget_autoscaler()
    else:
        rig.now += 30
    rig.cloud.heal()
    provider.step()
    rig.run(30)
    assert (rig.group(A).target, deletions(rig)) == (1, [])


@pytest.mark.parametrize(("unwanted", "bought"), [({}, 2), ({A: 1}, 1), ({A: 2}, 0)])
def test_an_order_that_an_outage_held_up_is_placed_only_if_something_still_needs_it(rig, unwanted, bought):
    provider = rig.start(elastic("burst", A))
    rig.cloud.outage(100)
    provider.increase(A, 2)
    rig.run(5)
    assert rig.group(A).held_up == 2
    for _ in range(40):
        rig.run(5)
        provider.set_policy(ProviderPolicy(at=rig.now, unwanted=unwanted))
    assert rig.cloud.mig(A).target == bought
