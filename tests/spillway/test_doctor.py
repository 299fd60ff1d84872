import json
from types import SimpleNamespace

import pytest

from fleet.config.load import Load
from sandbox.emulator import Reply, instance_template
from spillway.checks import cluster
from testkit.builders import S, World

SMALL = "us-central1-a/small"


@pytest.fixture
def complaints(spillway):
    def run(*words):
        result = spillway("doctor", "--json", *words)
        found = [f for f in json.loads(result.stdout)["findings"] if f["level"] in ("warning", "error")]
        assert all(finding["remedy"] for finding in found)
        assert result.exit_code == any(finding["level"] == "error" for finding in found)
        return [f"{f['level']}: {f['message']} -> {f['remedy']}" for f in found]

    return run


def test_a_sound_install_passes_and_is_not_written_to(install, spillway):
    result = spillway("doctor", "--strict", "--ca-flags", spillway("flags").stdout)
    assert (result.exit_code, install.cloud.writes) == (0, [])
    assert "Found nothing wrong" in result.stdout


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"autoscaler": "ON"}, "error: us-central1-a/small will be left alone"),
        ({"updatePolicy": {"type": "PROACTIVE"}}, "updatePolicy.type to OPPORTUNISTIC"),
        ({"size": 4}, "above its max of 3"),
        ({"size": 3}, "pool small has 3 VMs, at its max of 3, so it cannot grow"),
    ],
)
def test_a_migs_settings_are_checked(install, complaints, fields, expected):
    install.cloud.add_mig(SMALL, "e2-standard-4", **fields)
    (complaint,) = complaints()
    assert expected in complaint


@pytest.mark.parametrize(
    ("limits", "stopped"),
    [
        ({"nodes": 3}, []),
        ({"nodes": 2}, ["small", "large"]),
        ({"cores": 8}, ["large"]),
        ({"cost_per_hour": 0.1}, ["small", "large"]),
    ],
)
def test_a_pool_that_a_limit_leaves_no_room_for_is_named(install, complaints, limits, stopped):
    install.write(limits=limits)
    ((key, value),) = limits.items()
    assert complaints() == [
        f"warning: pool {pool} cannot grow: limits.{key} is {value} -> raise that limit" for pool in stopped
    ]


def test_a_mig_in_another_zone_is_pointed_out(install, complaints):
    install.cloud.delete_mig(SMALL)
    install.cloud.add_mig("us-central1-c/small")
    assert complaints() == [f"error: {SMALL} does not exist -> did you mean us-central1-c/small?"]


@pytest.mark.parametrize(
    "method", ["aggregatedList", "listManagedInstances", "getTemplate", "listOperations"]
)
def test_a_missing_permission_is_an_error(install, complaints, method):
    install.cloud.fail("denied", on=method, times=None)
    found = complaints()
    assert found
    assert all(each.startswith("error") and "IAM role" in each for each in found)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [(40, []), (39, ["pools large, small need 36"]), (27, ["23 left, and pool large needs 24"])],
)
def test_quota_is_held_against_each_max(install, complaints, limit, expected):
    install.cloud.quotas["us-central1", "CPUS"] = limit
    found = complaints()
    assert len(found) == len(expected)
    assert all(words in each for words, each in zip(expected, found, strict=True))


def test_spot_vms_count_against_their_own_quota(install, complaints):
    install.cloud.set_template(SMALL, instance_template("e2-standard-4", spot=True))
    install.cloud.quotas["us-central1", "PREEMPTIBLE_CPUS"] = 8
    (complaint,) = complaints()
    assert "PREEMPTIBLE_CPUS in us-central1 has 8 left, and pool small needs 12" in complaint


@pytest.mark.parametrize(
    ("template", "metric", "need"),
    [
        ({}, "INSTANCES", 2 + 6),
        ({"disk_type": "pd-ssd"}, "DISKS_TOTAL_GB", 200 + 300),
        ({"disk_type": "pd-balanced", "disk_gb": 500_000}, "SSD_TOTAL_GB", 1_500_000),
        ({"disk_type": "pd-ssd", "spot": True}, "SSD_TOTAL_GB", 300),
        ({"disk_type": "hyperdisk-balanced"}, "HDB_TOTAL_GB", 300),
        ({"local_ssds": 2}, "LOCAL_SSD_TOTAL_GB", 2250),
        ({"local_ssds": 1, "spot": True}, "PREEMPTIBLE_LOCAL_SSD_GB", 1125),
        ({"external_ip": True}, "IN_USE_ADDRESSES", 3),
        ({}, "CPUS_ALL_REGIONS", 4 + 36),
        ({"gpus": {"nvidia-tesla-t4": 2}}, "GPUS_ALL_REGIONS", 6),
        ({"gpus": {"nvidia-tesla-t4": 2}, "spot": True}, "PREEMPTIBLE_NVIDIA_T4_GPUS", 6),
    ],
)
def test_every_quota_that_a_vm_draws_on_is_checked(install, complaints, template, metric, need):
    install.cloud.set_template(SMALL, instance_template("n1-standard-4", **template))
    key = "global" if "ALL_REGIONS" in metric else "us-central1", metric
    install.cloud.quotas[key] = need
    assert complaints() == []
    install.cloud.quotas[key] = need - 1
    (complaint,) = complaints()
    assert metric in complaint
    assert f"ask for a limit of {need}, or lower max" in complaint


def test_a_quota_with_no_room_for_one_vm_is_said_to_stop_its_group(install, complaints):
    install.cloud.set_template(SMALL, instance_template("g2-standard-4"))
    install.cloud.quotas["global", "GPUS_ALL_REGIONS"] = 0
    (complaint,) = complaints()
    assert f"{SMALL} cannot grow at all -> ask for a limit of 3" in complaint


def test_a_disk_of_no_stated_type_counts_as_its_machines_default(install, complaints):
    install.cloud.set_template(SMALL, instance_template("n4-standard-4", disk_type=""))
    install.cloud.quotas["us-central1", "HDB_TOTAL_GB"] = 299
    (complaint,) = complaints()
    assert "HDB_TOTAL_GB in us-central1 has 299 left, and pool small needs 300" in complaint


def test_a_canary_counts_for_quota_and_is_no_fault(install, complaints):
    install.cloud.set_template(SMALL, "n2-standard-8", canary=1)
    assert complaints() == []
    install.cloud.quotas["us-central1", "N2_CPUS"] = 0
    (complaint,) = complaints()
    assert "pool small needs 24 to reach its max ->" in complaint


def test_a_role_that_cannot_read_the_project_still_passes(install, spillway):
    install.cloud.fail("denied", on="getProject", times=None)
    result = spillway("doctor", "--strict")
    assert (result.exit_code, "all-region quotas cannot be read" in result.stdout) == (0, True)


def test_one_failed_check_does_not_stop_the_others(install, complaints):
    install.write(kubernetes={"kubeconfig": "absent.conf"})
    install.cloud.delete_mig(SMALL)
    found = "\n".join(complaints("--ca-flags", "--cloud-provider=gce"))
    assert all(words in found for words in ("absent.conf", "does not exist", "--cloud-provider is gce"))


def test_a_dry_run_checks_the_flags_that_the_configuration_states(install, complaints, spillway):
    flags = [word for word in spillway("flags").stdout.split() if word.startswith("--")]
    install.write(autoscaler={"flags": [*flags, "--balance-similar-node-groups=true"]})
    (complaint,) = complaints("--dry-run")
    assert "--balance-similar-node-groups" in complaint


def load_findings(kube=None, **settings):
    world = World().pool("burst", S)
    for name in "ab":
        world.node("burst", name=name)
    found = cluster.usage(kube, Load(**settings), world.snapshot(0).cluster)
    return [f"{finding.level}: {finding.message}" for finding in found]


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ({"a": "0.5", "b": "0.1"}, "ok: prometheus gives the load of 2 nodes"),
        ({"a": "0.5"}, "warning: no recent load is known for b"),
        ({"a": "50", "b": "0.1"}, "warning: no recent load is known for a"),
    ],
)
def test_each_node_must_have_a_believable_load(emulator, monkeypatch, shares, expected):
    series = [{"metric": {"node": name}, "value": [0, share]} for name, share in shares.items()]
    body = json.dumps({"status": "success", "data": {"result": series}}).encode()
    monkeypatch.setattr(emulator.api, "handle", lambda *_: Reply(200, body))
    assert load_findings(prometheus=emulator.url) == [expected]


def test_a_load_source_that_is_something_else_is_an_error(emulator):
    (finding,) = load_findings(prometheus=emulator.url)
    assert finding.startswith("error: load cannot be read")


def test_a_sound_metrics_server_is_not_blamed_for_having_no_average_yet():
    kube = SimpleNamespace(get=lambda _: b'{"items": []}')
    assert load_findings(kube, source="metrics-server")[0] == "ok: metrics-server answers"
