"""VMs that differ from their MIG's next one."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provider.refusals import Refused
from provider.registrations import Sighting
from sandbox.emulator import instance_template
from spillway import survey
from tests.provider.rig import BASE, A, B, Rig, elastic, fixed

FLEX = "us-central1/flex"
SMALL, MEDIUM, LARGE = (f"e2-standard-{cores}" for cores in (4, 8, 16))


def machines(rig, mig):
    return [rig.group(mig).machine_of(vm.provider_id) for vm in rig.cloud.mig(mig).staying]


def cost(rig):
    provider = rig.provider
    return survey.pools(provider.config, provider.groups(), provider.bounds(), None, rig.now)[0].cost


def add_flexible(rig, *ranks):
    selections = {f"s{-rank}": {"rank": rank, "machineTypes": types} for rank, types in enumerate(ranks)}
    return rig.cloud.add_mig(
        FLEX,
        zones=["us-central1-a"],
        updatePolicy={"instanceRedistributionType": "NONE"},
        instanceFlexibilityPolicy={"instanceSelections": dict(reversed(selections.items()))},
    )


@pytest.mark.parametrize("deleted", [False, True], ids=["template kept", "template deleted"])
@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (instance_template(SMALL), instance_template(LARGE)),
        (instance_template(SMALL, spot=True), instance_template(SMALL)),
        (instance_template("n1-standard-4", gpus={"nvidia-tesla-t4": 1}), instance_template("n1-standard-4")),
    ],
    ids=["type", "spot", "gpu"],
)
def test_a_vm_keeps_its_own_machine_and_price_after_a_template_change(rig, old, new, restart, deleted):
    template = rig.cloud.add_mig(A, old, 1).template
    rig.start(elastic("burst", A))
    before = rig.group(A).machine
    rig.cloud.set_template(A, new)
    if deleted:
        del rig.cloud.templates[template]
    if restart:
        rig.start(elastic("burst", A))
    else:
        rig.run(6)
    assert machines(rig, A) == [before]
    rig.provider.increase(A, 1)
    rig.run(10)
    after = rig.group(A).machine
    assert machines(rig, A) == [before, after] != [before, before]
    assert cost(rig) == pytest.approx(before.price + after.price)
    rig.cloud.update(rig.cloud.mig(A).staying[0])
    rig.run(30)
    assert (rig.group(A).machines, cost(rig)) == ({}, pytest.approx(2 * after.price))


def test_with_its_template_gone_and_instances_forbidden_a_vm_is_known_by_its_nodes_label(rig):
    mig = rig.cloud.add_mig(A, SMALL, 1)
    del rig.cloud.templates[mig.template]
    rig.cloud.set_template(A, LARGE)
    rig.cloud.fail("denied", "getInstance", times=None)
    rig.start(elastic("burst", A)).note_node(mig.running[0].provider_id, Sighting(True, SMALL))
    assert rig.group(A).can_grow
    rig.run(10)
    assert [machine.type for machine in machines(rig, A)] == [SMALL]


def test_a_pools_stated_size_and_price_are_of_its_next_vm(rig):
    rig.cloud.add_mig(A, SMALL, 1)
    rig.cloud.set_template(A, LARGE)
    rig.start(elastic("burst", A, price=0.4, template={"cpu": 15, "labels": {"team": "web"}}))
    [old], new = machines(rig, A), rig.group(A).machine
    assert (new.price, new.allocatable.cpu) == (0.4, 15000)
    assert (old.price, old.capacity.cpu, old.labels["team"]) == (pytest.approx(0.1, rel=0.05), 4000, "web")


def test_a_canary_counts_as_itself(rig):
    rig.cloud.add_mig(A, SMALL, 1)
    rig.cloud.set_template(A, LARGE, canary=1)
    rig.start(elastic("burst", A)).increase(A, 1)
    rig.run(10)
    assert (rig.group(A).machine.type, [each.type for each in machines(rig, A)]) == (SMALL, [SMALL, LARGE])


def test_a_flexible_migs_next_vm_is_of_its_best_rank_and_each_vm_is_what_it_got(rig):
    add_flexible(rig, ["n2-standard-16"], [SMALL])
    provider = rig.start(elastic("burst", FLEX))
    assert rig.group(FLEX).machine.type == "n2-standard-16"
    for _ in range(2):
        provider.increase(FLEX, 1)
        rig.run(10)
        rig.cloud.stock_out(machine="n2-")
    assert [machine.type for machine in machines(rig, FLEX)] == ["n2-standard-16", SMALL]


def test_of_types_that_rank_alike_the_least_room_and_the_highest_price_are_promised(rig):
    add_flexible(rig, [LARGE, SMALL])
    rig.cloud.add_mig(B, LARGE)
    rig.start(elastic("burst", FLEX, B))
    assert (rig.group(FLEX).machine.type, rig.group(FLEX).machine.price) == (
        SMALL,
        rig.group(B).machine.price,
    )


@pytest.mark.parametrize("pool", [elastic("old", BASE), fixed("old", BASE)], ids=["elastic", "fixed"])
@pytest.mark.parametrize(("old", "new", "room"), [(LARGE, SMALL, 1), (SMALL, LARGE, 7)])
def test_limits_count_old_vms_as_they_are(rig, pool, old, new, room):
    rig.cloud.add_mig(BASE, old, 2)
    rig.cloud.set_template(BASE, new)
    rig.start(pool, elastic("burst", A), settings={"limits": {"cores": 36}})
    assert rig.sizes(A) == (0, 0, room)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.permutations([SMALL, MEDIUM, LARGE]),
    st.booleans(),
    st.lists(st.tuples(st.integers(1, 3), st.sampled_from([SMALL, MEDIUM, LARGE])), min_size=3, max_size=6),
)
def test_no_choice_of_compute_engines_takes_the_cluster_past_its_limits(types, flexible, orders):
    rig = Rig(boot_time=1)
    mig = add_flexible(rig, *([name] for name in types)) if flexible else rig.cloud.add_mig(A, types[0])
    rig.cloud.set_template(mig.id, types[1], canary=2)
    provider = rig.start(elastic("burst", mig.id, max=50), settings={"limits": {"cores": 50}})
    for count, lacking in orders:
        rig.cloud.restock()
        rig.cloud.stock_out(machine=lacking if flexible else "n2-")
        with suppress(Refused):
            provider.increase(mig.id, count)
        rig.run(count - 1)
    rig.run(3)
    assert 0 < sum(int(vm.machine_type.rpartition("-")[2]) for vm in mig.running) <= 50


def test_a_vm_is_stale_from_a_change_of_template_until_it_is_updated_and_a_canary_never_is(rig):
    rig.cloud.add_mig(A, SMALL, 2)
    rig.start(elastic("burst", A))
    rig.cloud.set_template(A, LARGE, canary=1)
    rig.provider.increase(A, 1)
    rig.run(10)
    before = rig.group(A)
    assert not before.stale
    rig.cloud.set_template(A, SMALL)
    rig.run(6)
    assert (rig.group(A).stale, rig.group(A).template != before.template) == (before.members, True)
    rig.cloud.update(vm := rig.cloud.mig(A).staying[0])
    rig.provider.increase(A, 1)
    rig.run(60)
    assert rig.group(A).stale == before.members - {vm.provider_id}
