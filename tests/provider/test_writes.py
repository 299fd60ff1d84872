import pytest

from fleet.config.migs import parse_mig
from fleet.plan import ProviderPolicy
from provider.compute import Vm
from provider.core import Target
from provider.refusals import Refused, UnknownGroup
from sandbox.emulator import faults
from tests.provider.rig import BASE, A, B, config_of, elastic, fixed


@pytest.mark.parametrize("apply_when_done", [False, True])
@pytest.mark.parametrize(
    "fault", ["slow_operation", "lost_reply", "lost_request", "late_error", "rate_limit", "internal"]
)
def test_an_order_shows_at_once_and_is_applied_once(rig, fault, apply_when_done):
    rig.cloud.apply_when_done, rig.cloud.operation_time = apply_when_done, 10
    provider = rig.start(elastic("burst", A))
    rig.cloud.fail(fault, "write", times=3, seconds=40)
    provider.increase(A, 2)
    assert not rig.cloud.writes
    for _ in range(60):
        assert rig.group(A).target == 2
        rig.run(1)
    assert len(rig.cloud.writes) == 1
    assert rig.group(A).members == {vm.provider_id for vm in rig.cloud.mig(A).running}


@pytest.mark.parametrize(
    ("fault", "seconds"), [("failed_operation", 45), ("denied", 1), ("unavailable", 80), ("rate_limit", 80)]
)
def test_a_late_failure_is_an_instance_error_that_can_be_cleared(rig, fault, seconds):
    provider = rig.start(elastic("burst", A))
    rig.cloud.fail(fault, "write", times=None, seconds=40)
    provider.increase(A, 2)
    rig.run(seconds)
    assert (rig.group(A).target, len(rig.failed(A)), len(rig.told("write_failed"))) == (2, 2, 1)
    provider.delete(A, rig.failed(A))
    rig.run(1)
    assert (rig.group(A).target, rig.group(A).members) == (0, frozenset())


def test_an_order_outlasts_a_rate_limit_of_a_whole_minute(rig):
    provider = rig.start(elastic("burst", A))
    rig.cloud.fail("rate_limit", times=None)
    provider.increase(A, 1)
    rig.run(59)
    rig.cloud.heal()
    rig.run(15)
    assert (len(rig.cloud.mig(A).running), rig.failed(A)) == (1, [])


def test_stale_listings_never_undo_a_write(rig):
    rig.cloud.resize(A, 2)
    provider = rig.start(elastic("burst", A))
    rig.run(20)
    rig.cloud.fail("stale", times=None, seconds=60)
    victim = rig.nodes(A)[0]
    provider.delete(A, [victim])
    provider.increase(A, 3)
    for _ in range(200):
        rig.run(1)
        assert rig.group(A).target == 4
        assert victim.provider_id not in rig.group(A).members - rig.group(A).leaving


def test_a_decrease_takes_only_vms_that_never_existed(rig):
    rig.cloud.resize(A, 2)
    rig.cloud.stock_out()
    rig.cloud.resize(A, 4)
    provider = rig.start(elastic("burst", A))
    rig.run(10)
    running = rig.nodes(A)
    provider.decrease(A, -2)
    with pytest.raises(Refused, match="only 0 of its VMs do not exist"):
        provider.decrease(A, -1)
    rig.run(10)
    assert (rig.group(A).target, rig.cloud.mig(A).target, rig.nodes(A)) == (2, 2, running)
    assert [write.method for write in rig.cloud.writes] == ["deleteInstances"]


def test_a_decrease_spares_a_vm_that_starts_before_it_is_sent(rig):
    rig.cloud.stock_out()
    rig.cloud.resize(A, 1)
    provider = rig.start(elastic("burst", A))
    rig.cloud.fail("rate_limit", "write", times=None)
    provider.decrease(A, -1)
    rig.cloud.restock()
    rig.run(20)
    rig.cloud.heal()
    rig.run(20)
    assert (len(rig.nodes(A)), rig.group(A).target, rig.cloud.writes) == (1, 1, [])
    assert "started before being withdrawn" in rig.told("write_failed")[0]


def test_a_decrease_leaves_a_preempted_vm_alone(rig):
    rig.cloud.resize(A, 1)
    rig.cloud.preempt(rig.cloud.mig(A).staying[0])
    with pytest.raises(Refused):
        rig.start(elastic("burst", A)).decrease(A, -1)


def test_deleting_twice_deletes_once(rig):
    rig.cloud.resize(A, 3)
    provider = rig.start(elastic("burst", A, min=2))
    rig.run(10)
    victim, *others = rig.nodes(A)
    for _ in range(3):
        provider.delete(A, [victim, victim])
        assert rig.group(A).target == 2
        rig.run(10)
    assert (rig.nodes(A), len(rig.cloud.writes)) == (others, 1)


def test_a_deletion_that_names_a_stranger_deletes_nothing(rig):
    rig.cloud.resize(A, 1)
    provider = rig.start(elastic("burst", A), fixed("base", BASE))
    rig.run(10)
    [ours] = rig.nodes(A)
    elsewhere = Target(ours.provider_id.replace("acme-prod", "other"))
    for stranger in (rig.nodes(BASE)[0], elsewhere, Target(""), Target(ours.provider_id + "?x")):
        with pytest.raises(Refused, match="does not hold"):
            provider.delete(A, [ours, stranger])
    provider.delete(A, [Target("never-a-vm", synthetic=True)])
    rig.run(10)
    assert not rig.cloud.writes


def test_a_pool_is_bounded_over_all_its_migs(rig):
    provider = rig.start(elastic("burst", A, B, min=2, max=3))
    provider.increase(A, 2)
    with pytest.raises(Refused, match=f"^{B} cannot grow by 2: it has room for 1 more.* max of 3"):
        provider.increase(B, 2)
    provider.increase(B, 1)
    rig.run(10)
    provider.delete(B, rig.nodes(B))
    with pytest.raises(Refused, match="min of 2"):
        provider.delete(A, rig.nodes(A)[:1])


def test_an_order_waits_for_the_deletion_that_makes_room_for_it(rig):
    rig.cloud.resize(A, 2)
    provider = rig.start(elastic("burst", A, B, max=2))
    rig.run(10)
    rig.cloud.fail("failed_operation", "deleteInstances", times=2, seconds=10)
    provider.delete(A, rig.nodes(A)[:1])
    provider.increase(B, 1)
    rig.run(60)
    assert [write.method for write in rig.cloud.writes] == ["deleteInstances", "createInstances"]


def test_a_deletion_that_keeps_failing_is_reported_and_the_vm_counts_again(rig):
    rig.cloud.resize(A, 1)
    provider = rig.start(elastic("burst", A))
    rig.run(10)
    rig.cloud.fail("denied", "write", times=None)
    provider.delete(A, rig.nodes(A))
    rig.run(305)
    assert rig.group(A).target == 1
    assert "permission" in rig.told("write_failed")[0]


@pytest.mark.parametrize("base", ["worker-###", "worker-#[7]", "w" * 52 + "-##########[1]", "w" * 58, "w-"])
def test_any_valid_base_instance_name_gives_vms_that_can_be_made_and_deleted(rig, base):
    rig.cloud.add_mig(A, size=1, baseInstanceName=base)
    provider = rig.start(elastic("burst", A))
    provider.increase(A, 2)
    rig.run(10)
    assert [vm.name.startswith(base.split("-")[0][:54]) for vm in rig.cloud.mig(A).running] == [True] * 3
    provider.delete(A, rig.nodes(A))
    rig.run(10)
    assert (rig.cloud.mig(A).vms, rig.told("write_failed")) == ({}, [])


def test_a_one_zone_regional_mig_is_refused_until_it_stops_redistributing(rig):
    mig = rig.cloud.add_mig("us-central1/narrow", zones=["us-central1-b"])
    provider = rig.start(elastic("burst", mig.id))
    with pytest.raises(Refused, match="narrow --region us-central1 --instance-redistribution-type=none"):
        provider.increase(mig.id, 1)
    assert rig.sizes(mig.id) == (0, 0, 0)
    mig.fields["updatePolicy"] = {"instanceRedistributionType": "NONE"}
    rig.run(6)
    provider.increase(mig.id, 1)
    rig.run(10)
    assert len(mig.running) == 1


def test_a_large_order_is_sent_in_batches(rig):
    rig.start(elastic("burst", A, max=2000)).increase(A, 1200)
    rig.run(1)
    assert [len(write.created) for write in rig.cloud.writes] == [1000, 200]


@pytest.mark.parametrize("group", [BASE, "selector/metal"])
def test_no_request_changes_a_fixed_pool(rig, group):
    provider = rig.start(fixed("base", BASE), fixed("metal", selector={"tier": "metal"}))
    for verb, what in (("increase", 1), ("decrease", -1), ("delete", rig.nodes(BASE))):
        with pytest.raises(Refused, match="fixed pool"):
            getattr(provider, verb)(group, what)
    rig.run(5)
    assert not rig.cloud.writes


@pytest.mark.parametrize(
    ("verb", "delta"), [("increase", 0), ("increase", -1), ("increase", 2**31), ("decrease", 1)]
)
def test_a_senseless_delta_is_refused(rig, verb, delta):
    provider = rig.start(elastic("burst", A))
    with pytest.raises(Refused):
        getattr(provider, verb)(A, delta)


def test_removing_a_pool_deletes_nothing(rig):
    rig.cloud.resize(A, 2)
    provider = rig.start(elastic("old", A), elastic("new", B))
    rig.run(10)
    provider.reconfigure(config_of(elastic("new", B)))
    with pytest.raises(UnknownGroup):
        provider.delete(A, rig.nodes(A))
    rig.run(10)
    assert ([group.id for group in provider.groups()], rig.cloud.writes) == ([B], [])


def test_a_pool_made_fixed_gets_no_more_writes(rig):
    provider = rig.start(elastic("burst", A))
    provider.increase(A, 1)
    provider.reconfigure(config_of(fixed("burst", A)))
    rig.run(10)
    assert (rig.cloud.writes, rig.group(A).members, len(rig.told("write_failed"))) == ([], frozenset(), 1)


def test_a_dry_run_gives_the_autoscaler_nothing_to_act_on(rig):
    rig.cloud.stock_out()
    rig.cloud.resize(B, 1)
    provider = rig.start(elastic("burst", A, min=2), elastic("spot", B), dry_run=True)
    assert (rig.sizes(A), rig.sizes(B), rig.failed(B)) == ((0, 0, 0), (1, 1, 1), [])
    assert provider.bounds()[A][:2] == (2, 10)
    with pytest.raises(Refused, match="dry run"):
        provider.increase(A, 2)
    rig.run(5)
    assert (rig.told("dry_run"), rig.cloud.writes) == ([f"would add 2 to {A}"], [])


@pytest.mark.parametrize("standby", [True, False])
def test_a_new_leader_waits_for_the_last_write_of_the_old(rig, standby):
    rig.cloud.apply_when_done = True
    pools = elastic("burst", A, B, max=3), elastic("other", "us-central1-c/burst-c")
    old = rig.start(*pools)
    new = rig.replica(old.config)
    rig.run(30, *[new] * standby)
    rig.cloud.fail("slow_operation", "write", seconds=20)
    old.increase(A, 3)
    old.step()

    rig.provider = new
    rig.run(5)
    assert not new.caught_up
    rig.run(10)
    assert new.caught_up
    assert (rig.sizes(B), rig.sizes("us-central1-c/burst-c")) == ((0, 0, 0), (0, 0, 10))
    with pytest.raises(Refused, match="another replica"):
        new.increase(B, 3)
    rig.run(7)
    assert (rig.sizes(A), rig.group(A).problem) == ((0, 3, 3), "")


def test_a_takeover_reads_afresh_however_recent_the_last_poll(rig):
    rig.provider = standby = rig.replica(config_of(elastic("burst", A)))
    standby.step()
    rig.gce.create(parse_mig(A), [Vm("burst-a-theirs", "")], "6f1c0bde-0000-4000-8000-000000000001")
    standby.refresh()
    assert not standby.caught_up
    standby.step()
    assert (standby.caught_up, rig.group(A).target) == (True, 1)


def test_a_long_scan_interval_is_not_a_takeover_every_loop(rig):
    provider = rig.start(elastic("burst", A))
    for _ in range(10):
        rig.now += 60
        provider.refresh()
        provider.step()
    assert sum(call.method == "listOperations" for call in rig.cloud.calls) <= 3


@pytest.mark.parametrize(("read_every", "most"), [(5, 10), (25, 1)])
def test_a_slow_loop_is_no_takeover_while_its_reads_keep_coming(rig, read_every, most):
    rig.cloud.boot_time = 100
    provider = rig.start(elastic("burst", A))
    rig.run(5)
    provider.increase(A, 1)
    for _ in range(50 // read_every):
        rig.now += read_every
        provider.hear()
        provider.step()
    rig.run(2)
    assert rig.sizes(A) == (0, 1, most)
    provider.set_policy(ProviderPolicy(at=rig.now, short=True))
    assert rig.sizes(A) == (0, 1, 10), "pods that need more do not wait for the earlier order"


@pytest.mark.parametrize("status", [400, 404])
def test_a_listing_of_operations_that_is_not_on_offer_is_not_waited_for(rig, monkeypatch, status):
    monkeypatch.setitem(faults.REFUSALS, "internal", (status, "invalid", "no such listing"))
    rig.cloud.fail("internal", "listOperations", times=None)
    rig.start(elastic("burst", A))
    assert rig.sizes(A) == (0, 0, 10)


def test_a_pool_waits_a_minute_when_operations_cannot_be_listed(rig):
    rig.cloud.fail("denied", "listOperations", times=None)
    rig.start(elastic("burst", A))
    rig.run(55)
    assert rig.sizes(A) == (0, 0, 0)
    rig.run(10)
    assert rig.sizes(A) == (0, 0, 10)


def test_a_new_leader_buys_nothing_while_the_old_ones_vms_are_starting(rig):
    rig.cloud.boot_time = 60
    old = rig.start(elastic("burst", A), elastic("other", B))
    old.increase(A, 3)
    rig.run(1)
    assert rig.sizes(B) == (0, 0, 10), "its own order holds nothing up"

    rig.provider = rig.replica(old.config)
    rig.run(50)
    assert (rig.sizes(A), rig.sizes(B)) == ((0, 3, 3), (0, 0, 0))
    assert "still starting" in rig.report(B).reason
    rig.run(40)
    assert (rig.sizes(A), rig.sizes(B)) == ((0, 3, 10), (0, 0, 10))


def test_a_vm_that_never_starts_holds_a_new_leader_up_for_three_minutes_at_most(rig):
    rig.cloud.boot_time = 10_000
    old = rig.start(elastic("burst", A))
    old.increase(A, 1)
    old.step()
    rig.provider = rig.replica(old.config)
    rig.run(182)
    assert rig.sizes(A) == (0, 1, 10)


def test_a_new_leader_does_not_wait_for_vms_that_cannot_be_made(rig):
    rig.cloud.stock_out("us-central1-a")
    old = rig.start(elastic("burst", A, B))
    old.increase(A, 2)
    old.step()
    rig.provider = rig.replica(old.config)
    rig.run(10)
    assert len(rig.failed(A)) == 2
    assert rig.sizes(B) == (0, 0, 8)
