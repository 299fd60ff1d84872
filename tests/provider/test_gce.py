import subprocess
import sys

import pytest

from fleet.config.migs import parse_mig
from provider.compute import Denied, NotFound, Quota, RateLimited, Rejected, Transient
from provider.gce import Gce
from sandbox.emulator import Reply
from tests.provider.rig import A


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("rate_limit", RateLimited),
        ("denied", Denied),
        ("internal", Transient),
        ("unavailable", Transient),
        ("lost_reply", Transient),
    ],
)
def test_errors_are_typed_observed_and_not_retried(cloud, emulator, fault, error):
    seen = []
    gce = Gce(cloud.project, emulator.url, lambda method, _, kind: seen.append((method, kind)))
    cloud.add_mig(A)
    cloud.fail(fault)
    with pytest.raises(error) as caught:
        gce.mig(parse_mig(A))
    assert type(caught.value) is error
    assert gce.mig(parse_mig(A)).target == 0
    assert (seen, len(cloud.calls)) == ([("get", error.kind), ("get", "")], 2)


@pytest.mark.parametrize("body", [b'{"error": "blocked"}', b'"no"', b"<html>", b"[" * 5000], ids=len)
def test_a_proxys_error_page_is_a_failed_call_like_any_other(cloud, emulator, monkeypatch, body):
    monkeypatch.setattr(emulator.api, "handle", lambda *_: Reply(502, body))
    with pytest.raises(Transient):
        Gce(cloud.project, emulator.url).migs()


def test_what_is_missing_or_misnamed_has_its_own_error(rig):
    with pytest.raises(NotFound):
        rig.gce.vms(parse_mig("us-central1-a/none"))
    with pytest.raises(Rejected):
        rig.gce.template("not a URL")


def test_every_page_of_a_listing_is_read(rig):
    rig.cloud.add_mig(A, size=501, listManagedInstancesResults="PAGINATED")
    assert len(rig.gce.vms(parse_mig(A))) == 501


def test_migs_and_quotas_can_be_discovered(rig):
    rig.cloud.add_mig("europe-west1/wide", size=3)
    rig.cloud.quotas["us-central1", "CPUS"] = 24
    assert {info.mig.id: info.target for info in rig.gce.migs()} == {
        m.id: m.target for m in rig.cloud.migs.values()
    }
    assert [len(info.zones) for info in rig.gce.migs("europe-west1")] == [3]
    assert rig.gce.quotas("us-central1") == {"CPUS": Quota(24, 6)}


def test_only_the_gce_module_pays_for_importing_the_client():
    code = "import sys, provider.server; sys.exit('google.cloud.compute_v1' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
