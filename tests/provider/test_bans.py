import pytest

from fleet.machines import named_machine
from provider.bans import Bans, Source, shares_cause
from provider.compute import Failure
from provider.refusals import Refused
from sandbox.emulator import instance_template
from tests.provider.rig import A, B, C, elastic

STOCKOUT = Failure("ZONE_RESOURCE_POOL_EXHAUSTED", "none left")
OTHER = "us-central1-a/other"


def quota(metric):
    return Failure("QUOTA_EXCEEDED", f"Quota '{metric}' exceeded. Limit: 8.0 in region us-central1.")


def source(text):
    """`ZONE TYPE`, then `spot` or `t4` if so."""
    zone, name, *extras = text.split()
    zone = zone if "-" in zone else f"us-central1-{zone}"
    gpus = {"gpu_type": "nvidia-tesla-t4", "gpus": 1} if "t4" in extras else {}
    return Source(text, zone, named_machine(name, spot="spot" in extras, **gpus))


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
def test_c14_no_failed_spot_group_is_retried_before_on_demand(rig, time_to_fail):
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


def test_c15_one_quota_error_rules_out_every_group_under_that_quota(rig):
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
