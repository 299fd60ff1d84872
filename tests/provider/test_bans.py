from dataclasses import replace

import pytest

from fleet.catalog import quotas
from fleet.catalog.machines import named_machine
from fleet.catalog.prices import Disk
from fleet.core.machine_types import parse_type
from provider.bans import Bans, Source, shares_cause
from provider.compute import Failure
from provider.refusals import Refused
from sandbox.emulator import instance_template
from tests.provider.rig import A, B, C, elastic

STOCKOUT = Failure("ZONE_RESOURCE_POOL_EXHAUSTED", "none left")
ZONAL = Failure("QUOTA_EXCEEDED", "Quota 'HDB_TOTAL_THROUGHPUT' exceeded. Limit: 8.0 in zone us-central1-a.")
OTHER = "us-central1-a/other"


def quota(metric):
    return Failure("QUOTA_EXCEEDED", f"Quota '{metric}' exceeded. Limit: 8.0 in region us-central1.")


def source(text):
    """`ZONE TYPE`, then `spot`, `t4` or the type of a second disk if so."""
    zone, name, *extras = text.split()
    zone = zone if "-" in zone else f"us-central1-{zone}"
    of = parse_type(name)
    gpus = ("nvidia-tesla-t4", 1) if "t4" in extras else (of.gpu_type, of.gpus)
    disks = [Disk("pd-balanced", 100), *(Disk(each, 375) for each in extras if "-" in each)]
    machine = named_machine(name, "spot" in extras, *gpus)
    return Source(text, zone, replace(machine, quota=quotas.usage(of, *gpus, disks, 0)))


@pytest.mark.parametrize(
    ("failure", "failed", "other", "shared"),
    [
        (STOCKOUT, "a n2-standard-4", "a n2-standard-4 spot", True),
        (STOCKOUT, "a n2-standard-4 spot", "a n2-standard-4", False),
        (STOCKOUT, "a n2-standard-4", "b n2-standard-4", False),
        (STOCKOUT, "a n2-standard-4", "a e2-standard-4", False),
        (STOCKOUT, "a n1-standard-4 t4", "a n1-standard-4", False),
        (quota("N2_CPUS"), "a n2-standard-4", "b n2-highmem-8", True),
        (quota("N2_CPUS"), "a n2-standard-4", "europe-west1-b n2-standard-4", False),
        (quota("N2_CPUS"), "a n2-standard-4", "a n2d-standard-4", False),
        (quota("N2_CPUS"), "a n2-standard-4", "b n2-standard-4 spot", False),
        (quota("N2_CPUS"), "a n2-standard-4 spot", "b n2-standard-4", True),
        (quota("CPUS"), "a e2-standard-4", "b n1-standard-4", True),
        (quota("PREEMPTIBLE_CPUS"), "a n2-standard-4 spot", "b e2-standard-4 spot", True),
        (quota("PREEMPTIBLE_CPUS"), "a n2-standard-4 spot", "a n2-standard-4", False),
        (quota("NVIDIA_T4_GPUS"), "a n1-standard-4 t4", "b n1-standard-8 t4", True),
        (quota("NVIDIA_T4_GPUS"), "a n1-standard-4 t4", "a n1-standard-4", False),
        (quota("GPUS_ALL_REGIONS"), "a n1-standard-4 t4", "europe-west1-b g2-standard-4", True),
        (quota("GPUS_ALL_REGIONS"), "a n1-standard-4 t4", "a n1-standard-4", False),
        (quota("INSTANCES"), "a n2-standard-4", "b e2-standard-4 spot", True),
        (quota("CPUS_PER_VM_FAMILY"), "a c4-standard-4", "b c4-standard-8", True),
        (quota("CPUS_PER_VM_FAMILY"), "a c4-standard-4", "b e2-standard-8", False),
        (quota("CPUS_PER_VM_FAMILY"), "a c4-standard-4 spot", "b c4-standard-8", True),
        (quota("GPUS_PER_GPU_FAMILY"), "a n1-standard-4 t4", "b n1-highmem-8 t4", True),
        (quota("GPUS_PER_GPU_FAMILY"), "a n1-standard-4 t4", "a g2-standard-4", False),
        (quota("PREEMPTIBLE_NVIDIA_T4_GPUS"), "a n1-standard-4 t4 spot", "a n1-standard-4 spot", False),
        (quota("PREEMPTIBLE_NVIDIA_T4_GPUS"), "a n1-standard-4 t4 spot", "b n1-standard-8 t4 spot", True),
        (quota("SSD_TOTAL_GB"), "a n2-standard-4", "europe-west1-b n2-standard-4", False),
        (
            quota("HDB_TOTAL_IOPS"),
            "a n4-standard-4 hyperdisk-balanced",
            "b c4-standard-4 hyperdisk-balanced",
            True,
        ),
        (quota("HDB_TOTAL_IOPS"), "a c3-standard-4 hyperdisk-balanced", "a c3-standard-4", False),
        (ZONAL, "a n4-standard-4 hyperdisk-balanced", "a c4-standard-4 hyperdisk-balanced", True),
        (ZONAL, "a n4-standard-4 hyperdisk-balanced", "b n4-standard-4 hyperdisk-balanced", False),
        (
            quota("LOCAL_SSD_TOTAL_GB_PER_VM_FAMILY"),
            "a n2-standard-4 local-ssd",
            "b n2-highmem-8 local-ssd",
            True,
        ),
        (quota("LOCAL_SSD_TOTAL_GB_PER_VM_FAMILY"), "a n2-standard-4 local-ssd", "a n2-standard-4", False),
        (
            quota("LOCAL_SSD_TOTAL_GB_PER_VM_FAMILY"),
            "a n2-standard-4 local-ssd",
            "a n1-standard-4 local-ssd",
            False,
        ),
        (quota("INSTANCES_PER_NETWORK_GLOBAL"), "a n2-standard-4", "europe-west1-b e2-standard-4", True),
        (quota("UNHEARD_OF"), "a n2-standard-4", "b n2-standard-8", True),
        (quota("UNHEARD_OF"), "a n2-standard-4 local-ssd", "b n2-standard-8", False),
        (Failure("PERMISSIONS_ERROR", ""), "a n2-standard-4", "a n2-standard-4 spot", False),
    ],
)
def test_which_groups_share_a_cause(failure, failed, other, shared):
    assert shares_cause(failure, source(failed), source(other)) == shared


def test_a_ban_lengthens_while_failures_repeat_and_always_ends():
    bans, group, now, lengths = Bans(), source("a n2-standard-4"), 0, []
    for _ in range(5):
        bans.impose(group, STOCKOUT, now)
        lengths.append(next(wait for wait in range(3600) if not bans.reason(group, now + wait)))
        now += lengths[-1]
    assert lengths == [300, 600, 1200, 1800, 1800]


@pytest.mark.parametrize("time_to_fail", [0, 200])
def test_no_failed_spot_group_is_retried_before_on_demand(rig, time_to_fail):
    for mig in (A, B, C):
        rig.cloud.set_template(mig, instance_template("e2-standard-4", spot=True))
    rig.cloud.add_mig(OTHER, "e2-standard-4")
    rig.cloud.stock_out(spot=True)
    rig.cloud.apply_when_done, rig.cloud.operation_time = True, time_to_fail
    provider = rig.start(elastic("spot", A, B, C), elastic("on-demand", OTHER))

    def cheapest():
        offered = [group for group in provider.groups() if rig.report(group.id).max > group.target]
        return min(offered, key=lambda group: group.machine.price).id

    for expected in (A, B, C):
        assert cheapest() == expected
        provider.increase(expected, 1)
        rig.run(time_to_fail + 2)
        assert (len(rig.failed(expected)), rig.group(expected).target) == (1, 1)
        provider.delete(expected, rig.failed(expected))
    assert cheapest() == OTHER
    rig.run(time_to_fail + 301)
    assert (cheapest(), [rig.cloud.mig(mig).target for mig in (A, B, C)]) == (A, [0, 0, 0])


def test_one_quota_error_rules_out_every_group_under_that_quota(rig):
    for mig in (A, B, C):
        rig.cloud.set_template(mig, "n2-standard-4")
    rig.cloud.add_mig(OTHER, "e2-standard-4")
    rig.cloud.quotas["us-central1", "N2_CPUS"] = 0
    provider = rig.start(elastic("a", A), elastic("b", B), elastic("c", C), elastic("e2", OTHER))
    provider.increase(A, 1)
    rig.run(1)
    assert [group.id for group in provider.groups() if rig.report(group.id).max > group.target] == [OTHER]
    with pytest.raises(Refused, match=f"QUOTA_EXCEEDED in {A}"):
        provider.increase(B, 1)


KINDS = {
    "plain": instance_template("n2-standard-4"),
    "spot": instance_template("e2-standard-4", spot=True, external_ip=True),
    "balanced": instance_template("n2-standard-4", disk_type="pd-balanced", external_ip=True),
    "ssd": instance_template("e2-standard-4", spot=True, disk_type="pd-ssd"),
    "n4": instance_template("n4-standard-4", disk_type="hyperdisk-balanced"),
    "c4": instance_template("c4-standard-4", disk_type="hyperdisk-balanced"),
    "scratch": instance_template("n2-standard-4", local_ssds=1),
    "t4": instance_template("n1-standard-4", gpus={"nvidia-tesla-t4": 1}, local_ssds=2),
    "far": instance_template("g2-standard-4", disk_type="pd-balanced", external_ip=True),
}


@pytest.mark.parametrize(
    ("metric", "sharing"),
    [
        ("DISKS_TOTAL_GB", ["plain", "spot", "scratch", "t4"]),
        ("SSD_TOTAL_GB", ["balanced", "ssd"]),
        ("HDB_TOTAL_GB", ["n4", "c4"]),
        ("LOCAL_SSD_TOTAL_GB", ["scratch", "t4"]),
        ("IN_USE_ADDRESSES", ["balanced", "spot"]),
        ("INSTANCES", [name for name in KINDS if name != "far"]),
        ("CPUS_ALL_REGIONS", list(KINDS)),
        ("GPUS_ALL_REGIONS", ["t4", "far"]),
    ],
)
def test_a_quota_error_bans_the_groups_that_draw_on_it_and_no_others(rig, metric, sharing):
    migs = {name: f"{'europe-west1-b' if name == 'far' else 'us-central1-a'}/{name}" for name in KINDS}
    for name, template in KINDS.items():
        rig.cloud.add_mig(migs[name], template)
    rig.cloud.quotas["global" if "ALL_REGIONS" in metric else "us-central1", metric] = 0
    provider = rig.start(*(elastic(name, mig) for name, mig in migs.items()))
    provider.increase(migs[sharing[0]], 1)
    rig.run(1)
    assert {group.pool for group in provider.groups() if metric in group.ban} == set(sharing)


def test_a_flexible_mig_is_banned_only_if_all_its_types_share_the_quota(rig):
    for mig, fallback in ((B, "n2-highmem-4"), (C, "e2-standard-4")):
        ranked = {
            name: {"machineTypes": [name], "rank": at} for at, name in enumerate(("n2-standard-4", fallback))
        }
        rig.cloud.add_mig(mig, "n2-standard-4", instanceFlexibilityPolicy={"instanceSelections": ranked})
    rig.cloud.set_template(A, "n2-standard-4")
    rig.cloud.quotas["us-central1", "N2_CPUS"] = 0
    provider = rig.start(elastic("a", A), elastic("b", B), elastic("c", C))
    provider.increase(A, 1)
    rig.run(1)
    assert [group.id for group in provider.groups() if not group.ban] == [C]


def test_a_template_with_another_disk_ends_a_disk_quota_ban(rig):
    rig.cloud.quotas["us-central1", "DISKS_TOTAL_GB"] = 0
    rig.cloud.set_template(A, "n2-standard-4")
    provider = rig.start(elastic("a", A))
    provider.increase(A, 1)
    rig.run(1)
    provider.delete(A, rig.failed(A))
    assert "DISKS_TOTAL_GB" in rig.group(A).ban
    rig.cloud.set_template(A, instance_template("n2-standard-4", disk_type="pd-balanced"))
    rig.run(60)
    assert not rig.group(A).ban
