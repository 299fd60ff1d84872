"""Reservations and commitments, from the emulator through Google's client to prices at the margin."""

import random
from collections import Counter

import pytest

from fleet.catalog.price_table import Key, built_in
from fleet.core.machine_types import parse_type
from fleet.core.resources import NOTHING
from fleet.model.nodes import Node, NodeInfo
from fleet.model.prepaid import Margin
from sandbox.emulator import instance_template
from tests.provider.rig import BASE, A, B, Rig, config_of, elastic, fixed

N2 = "n2-standard-4"
HELD = "us-central1-a/held"
DISK = 100 * built_in().rates[Key("us-central1", "pd-standard")].on_demand / 730
SSD = instance_template(N2, local_ssds=1)
NVME = SSD | {"disks": [SSD["disks"][0], SSD["disks"][1] | {"interface": "NVME"}]}
T4 = instance_template("n1-standard-4", gpus={"nvidia-tesla-t4": 1})
PLAIN, NAMING = instance_template(N2), instance_template(N2, reservation="held")
ROLE = {
    f"compute.{each}" for each in ("instanceTemplates.get", "machineTypes.get", "zoneOperations.list")
} | {f"compute.instanceGroupManagers.{verb}" for verb in ("get", "list", "update")}


def commitment(cores, gib, **more):
    return {"region": "us-central1", "family": "n2", "cores": cores, "memory": f"{gib}Gi"} | more


def started(template=N2, size=0, held=None, commitments=(), **cloud):
    rig = Rig(**cloud)
    rig.cloud.add_mig(A, template, size)
    rig.cloud.add_mig(B, N2)
    if held:
        rig.cloud.add_reservation(HELD, template, held)
    rig.start(elastic("burst", A, B, max=40), settings={"commitments": commitments})
    return rig


def free(rig, group=A):
    return Margin(rig.provider.groups()).discounted(rig.group(group))


def price(rig, group=A, count=1):
    return Margin(rig.provider.groups()).price(rig.group(group), count) * count


def saving(rig, *vms):
    def info(vm):
        node, group = Node(vm.name, NOTHING, provider_id=vm.provider_id), rig.group(vm.mig)
        return NodeInfo(node).but(group=group, machine=group.machine_of(vm.provider_id), elastic=True)

    return Margin(rig.provider.groups()).saving(map(info, vms))


def codes(rig):
    return [notice.code for notice in rig.provider.notices()]


@pytest.mark.parametrize(
    ("template", "reserved", "settings", "places"),
    [
        (PLAIN, PLAIN, {}, 2),
        (PLAIN, "n2-standard-8", {}, 0),
        (instance_template(N2, spot=True), PLAIN, {}, 0),
        (PLAIN, PLAIN, {"status": "CREATING"}, 0),
        (PLAIN, PLAIN, {"assured": 1}, 1),
        (PLAIN, PLAIN, {"assured": 0}, 0),
        (PLAIN, PLAIN, {"elsewhere": 1}, 1),
        (PLAIN, PLAIN, {"specific": True}, 0),
        (NAMING, PLAIN, {"specific": True}, 2),
        (NAMING, PLAIN, {}, 0),
        (instance_template(N2, reservation="other"), PLAIN, {"specific": True}, 0),
        (PLAIN | {"reservationAffinity": {"consumeReservationType": "NO_RESERVATION"}}, PLAIN, {}, 0),
        (PLAIN | {"reservationAffinity": {"consumeReservationType": "ANY_RESERVATION"}}, PLAIN, {}, 2),
        (PLAIN | {"minCpuPlatform": "Automatic"}, PLAIN, {}, 2),
        (PLAIN, PLAIN | {"minCpuPlatform": "Intel Ice Lake"}, {}, 0),
        (PLAIN | {"minCpuPlatform": "Intel Ice Lake"}, PLAIN, {}, 0),
        (PLAIN, PLAIN | {"resourcePolicies": ["regions/us-central1/resourcePolicies/compact"]}, {}, 0),
        (SSD, SSD, {}, 2),
        (SSD, PLAIN, {}, 0),
        (SSD, NVME, {}, 0),
        (T4, T4, {}, 2),
        (T4, instance_template("n1-standard-4", gpus={"nvidia-tesla-t4": 2}), {}, 0),
        (T4, "n1-standard-4", {}, 0),
        ("g2-standard-4", "g2-standard-4", {}, 2),
    ],
)
def test_a_vm_is_free_exactly_where_a_reservation_would_take_it(template, reserved, settings, places):
    rig = Rig()
    rig.cloud.add_mig(A, template)
    rig.cloud.add_mig(B, template)
    held = rig.cloud.add_reservation(HELD, reserved, 2, **settings)
    rig.start(elastic("burst", A, B))
    assert (free(rig), free(rig, B)) == (places, 0)
    assert price(rig) == pytest.approx(DISK if places else rig.group(A).machine.price)
    rig.cloud.resize(A, 3)
    assert len(held.vms) == places


def test_a_reservation_for_no_machine_type_is_passed_over():
    rig = Rig()
    rig.cloud.add_mig(A, N2)
    rig.cloud.add_reservation(HELD, N2, 2, fields={"specificReservation": {}, "aggregateReservation": {}})
    rig.start(elastic("burst", A))
    assert rig.group(A).prepaid is None


def test_a_mig_that_may_make_another_machine_pays_in_full():
    rig = started(held=2, commitments=[commitment(64, 256)])
    rig.cloud.set_template(A, "n2d-standard-4", canary=1)
    rig.run(10)
    assert (free(rig), price(rig)) == (0, rig.group(A).machine.price)


def test_an_order_takes_its_places_at_once_and_only_once():
    rig = started(held=3, boot_time=90)
    rig.provider.increase(A, 2)
    for _ in range(8):
        assert free(rig) == 1
        rig.run(20)
    assert price(rig, count=3) == pytest.approx(DISK + 2 * rig.group(A).machine.price)


def test_a_place_is_free_again_only_once_its_vm_has_gone():
    rig = started(size=1, held=1, delete_time=70)
    rig.provider.delete(A, rig.nodes(A))
    rig.run(65)
    assert free(rig) == 0
    rig.run(60)
    assert free(rig) == 1


def test_a_group_may_grow_only_by_what_is_free_while_another_could_take_the_rest():
    rig = started(held=2)
    assert (rig.sizes(A), rig.sizes(B)) == ((0, 0, 2), (0, 0, 40))
    rig.provider.increase(A, 2)
    assert rig.sizes(A) == (0, 2, 40)


def test_a_lone_group_is_not_stopped_at_what_is_free():
    rig = started(held=2)
    rig.provider.reconfigure(config_of(elastic("burst", A)))
    rig.run(1)
    assert (free(rig), rig.sizes(A)) == (2, (0, 0, 10))


def test_a_limit_on_cost_counts_reserved_vms_at_their_full_price():
    rig = started(held=5)
    rig.provider.reconfigure(config_of(elastic("burst", A, B), limits={"cost_per_hour": 0.45}))
    rig.run(1)
    assert (free(rig), rig.sizes(A)) == (5, (0, 0, 2))


def test_of_like_vms_only_the_one_outside_the_reservation_saves_money():
    rig = started(size=2, held=1)
    inside, outside = sorted(rig.cloud.vms(), key=lambda vm: not vm.reservation)
    assert (saving(rig, inside), saving(rig, outside)) == pytest.approx((DISK, rig.group(A).machine.price))


def test_a_reservation_that_other_vms_fill_pays_for_none_of_ours():
    rig = Rig()
    rig.cloud.add_mig("us-central1-a/database", N2, 2)
    ours = rig.cloud.add_mig(A, N2, 2).running
    rig.cloud.add_reservation(HELD, N2, 2)
    rig.start(elastic("burst", A))
    assert (free(rig), saving(rig, *ours)) == (0, pytest.approx(2 * rig.group(A).machine.price))


def test_a_stockout_spares_reserved_vms_and_a_named_reservation_allows_no_more():
    rig = Rig()
    rig.cloud.add_reservation(HELD, N2, 1, specific=True)
    assert len(rig.cloud.add_mig(A, NAMING, 2).running) == 1
    rig.cloud.stock_out()
    rig.cloud.add_reservation("us-central1-b/open", N2, 1)
    assert len(rig.cloud.add_mig(B, N2, 2).running) == 1


@pytest.mark.parametrize("reassigns", [False, True])
def test_a_place_that_a_running_vm_may_yet_get_is_not_offered_to_its_successor(reassigns):
    rig = started(size=2, held=1)
    rig.cloud.reassigns = reassigns
    rig.cloud.resize(A, 1)
    rig.run(70)
    assert (rig.cloud.reservations[HELD].in_use, free(rig)) == (reassigns, 0)


def test_a_reservation_that_turns_a_vm_away_is_not_tried_again_and_again():
    rig = started(held=2)
    rig.cloud.reservations[HELD].admits = lambda _: False
    rig.provider.increase(A, 1)
    rig.run(70)
    rig.provider.delete(A, rig.nodes(A))
    rig.run(130)
    assert (free(rig), codes(rig)) == (0, ["reservation_missed"])
    rig.now += 6 * 3600
    rig.run(5)
    assert (free(rig), codes(rig)) == (2, [])


def test_an_order_larger_than_the_reservation_casts_no_doubt_on_it():
    rig = started(held=1)
    rig.provider.increase(A, 3)
    rig.run(130)
    rig.provider.delete(A, rig.nodes(A))
    rig.run(70)
    assert (free(rig), codes(rig)) == (1, [])


def test_a_commitment_is_less_what_fixed_pools_other_vms_and_unused_reservations_take():
    rig = Rig()
    for mig, template, size in (
        (A, N2, 1),
        (BASE, "n2-standard-8", 1),
        ("us-central1-c/database", "n2-custom-6-24576", 1),
        ("us-central1-c/spot", instance_template(N2, spot=True), 5),
        ("us-central1-c/amd", "n2d-standard-4", 5),
        ("us-east1-b/far", N2, 5),
    ):
        rig.cloud.add_mig(mig, template, size)
    rig.cloud.add_reservation("us-central1-f/spare", "n2-standard-2", 3)
    stated = [commitment(20, 80), commitment(12, 48), commitment(99, 999, ends="2026-01-01")]
    rig.start(fixed("base", BASE), elastic("burst", A), settings={"commitments": stated})
    assert free(rig) == (32 - 4 - 8 - 6 - 6) / 4
    assert price(rig, count=3) == pytest.approx(2 * DISK + rig.group(A).machine.price)


def test_a_vm_of_unknown_size_is_taken_to_use_a_whole_commitment():
    rig = started(commitments=[commitment(64, 256)])
    rig.cloud.machine_types["n2-novel-3"] = {"guestCpus": 3, "memoryMb": 1024}
    rig.cloud.add_mig("us-central1-c/odd", "n2-novel-3", 1)
    assert free(rig) == 16
    rig.run(61)
    assert free(rig) == 0


@pytest.mark.parametrize("template", [instance_template(N2, spot=True), NAMING, "n2d-standard-4"])
def test_a_commitment_does_not_pay_for_spot_another_family_or_a_vm_that_needs_a_reservation(template):
    rig = started(template, commitments=[commitment(64, 256)])
    assert (free(rig), free(rig, B)) == (0, 16)


def test_a_custom_type_still_costs_its_premium_and_a_gpu_its_price():
    custom = started("n2-custom-4-16384", commitments=[commitment(64, 256)])
    assert price(custom) - DISK == pytest.approx(
        custom.group(A).machine.price - custom.group(B).machine.price
    )
    gpu = started(T4, commitments=[commitment(64, 256, family="n1")])
    assert price(gpu) - DISK == pytest.approx(
        built_in().rates[Key("us-central1", "nvidia-tesla-t4")].on_demand
    )


def test_a_commitment_taken_out_of_the_configuration_stops_counting_at_once():
    rig = started(commitments=[commitment(64, 256)])
    rig.provider.reconfigure(config_of(elastic("burst", A, B)))
    assert free(rig) == 0


@pytest.mark.parametrize("more", [(), ("compute.reservations.list",), ("compute.instances.list",)])
def test_a_role_without_both_permissions_works_at_full_prices_and_raises_no_alarm(more, caplog):
    rig = Rig()
    rig.cloud.granted = ROLE | {"compute.zoneOperations.get", *more}
    rig.cloud.add_mig(A, N2)
    rig.cloud.add_reservation(HELD, N2, 2)
    rig.start(elastic("burst", A)).increase(A, 1)
    rig.run(120)
    assert (rig.group(A).prepaid, rig.cloud.mig(A).target, codes(rig)) == (None, 1, [])
    assert [record.message for record in caplog.records if record.levelname != "INFO"] == []
    assert sum(call.status == 403 for call in rig.cloud.calls) == 1


@pytest.mark.parametrize("fault", ["listReservations", "listInstances", "a zone"])
def test_an_outage_brings_full_prices_back_until_it_ends(fault):
    rig = started(held=2, commitments=[commitment(12, 48)])
    rig.cloud.fail("unavailable", fault, times=None)
    rig.cloud.unreachable = {"us-central1-f"} if fault == "a zone" else set()
    rig.run(70)
    assert (free(rig), codes(rig)) == (3, [])
    rig.run(240)
    assert (free(rig), rig.group(A).problem, codes(rig)) == (0, "", ["commitments_unread"])
    rig.cloud.heal()
    rig.cloud.unreachable = set()
    rig.run(61)
    assert (free(rig), codes(rig)) == (3, [])


def test_the_projects_vms_are_listed_only_if_something_prepaid_bears_on_a_pool():
    rig = started(commitments=[commitment(64, 256, family="c3")])
    rig.cloud.add_reservation(HELD, "c3-standard-4", 2)
    rig.run(310)
    calls = Counter(call.method for call in rig.cloud.calls)
    assert (calls["listReservations"], calls["listInstances"]) == (2, 0)


def test_vms_on_a_later_page_of_the_list_count():
    rig = Rig()
    rig.cloud.add_mig("us-central1-c/others", "n2-standard-2", 510)
    rig.cloud.add_mig(A, N2)
    rig.start(elastic("burst", A), settings={"commitments": [commitment(1024, 4096)]})
    assert free(rig) == 1


def bill(cloud, committed):
    """By Google's rules, from the emulator's own state, and less the commitment's fee."""
    rates = [built_in().rates[Key("us-central1", f"n2/{part}")].on_demand for part in ("cpu", "gib")]
    billed = [vm.machine_type for vm in cloud.vms() if not vm.reservation]
    billed += [r.properties["machineType"] for r in cloud.reservations.values() for _ in range(r.count)]
    used = sum(parse_type(n).cpus for n in billed), sum(parse_type(n).memory_mib / 1024 for n in billed)
    over = (rate * max(0, use - most) for rate, use, most in zip(rates, used, committed, strict=True))
    return sum(over) + DISK * len(cloud.vms())


@pytest.mark.parametrize("seed", range(25))
def test_prices_at_the_margin_are_what_the_bill_then_does(seed):
    chance, rig = random.Random(seed), Rig()
    cloud, types = rig.cloud, [N2, "n2-highcpu-8", "n2-highmem-2"]
    migs = [f"us-central1-{chance.choice('ab')}/m{n}" for n in range(5)]
    for mig in migs:
        cloud.add_mig(mig, chance.choice(types), chance.randrange(3))
    for n in range(chance.randrange(4)):
        cloud.add_reservation(f"us-central1-{chance.choice('ab')}/r{n}", chance.choice(types), 1 + n)
    committed, ours = (chance.randrange(70), chance.randrange(1, 200)), migs[2:]
    rig.start(
        fixed("base", migs[0]), elastic("burst", *ours), settings={"commitments": [commitment(*committed)]}
    )

    for mig in chance.sample(ours, 2):
        count, before = chance.randint(1, 2), bill(cloud, committed)
        quoted = price(rig, mig, count)
        rig.provider.increase(mig, count)
        rig.run(1)
        assert quoted == pytest.approx(bill(cloud, committed) - before)
    rig.now += 60
    rig.run(1)
    going = chance.sample([vm for vm in cloud.vms() if vm.mig in ours], 2)
    quoted, before = saving(rig, *going), bill(cloud, committed)
    with cloud:
        for vm in going:
            cloud.delete(cloud.migs[vm.mig], [vm])
    assert quoted == pytest.approx(before - bill(cloud, committed))
