import json
from pathlib import Path

import pytest
import yaml

IAM_ROLE = yaml.safe_load((Path(__file__).parents[2] / "deploy/iam-role.yaml").read_text())
E2 = {"region": "us-central1", "family": "e2", "cores": 32, "memory": "128Gi"}
RELEASED_ROLE = set(IAM_ROLE["includedPermissions"]) - {"compute.reservations.list", "compute.instances.list"}


@pytest.fixture
def findings(spillway):
    def run():
        found = json.loads(spillway("doctor", "--json").stdout)["findings"]
        lines = (f"{each['level']}: {each['message']} -> {each['remedy']}" for each in found)
        return "\n".join(line for line in lines if "reservation" in line or "commitment" in line)

    return run


def test_nothing_is_said_where_nothing_is_prepaid(install, findings):
    install.cloud.granted = set(IAM_ROLE["includedPermissions"])
    assert findings() == ""


def test_a_role_without_the_permissions_is_named_and_is_a_warning_only_with_commitments(install, findings):
    install.cloud.granted = RELEASED_ROLE
    assert findings().startswith("skipped: reservations are not counted, so every VM has its full price")
    install.write(commitments=[E2])
    assert findings().startswith("warning: reservations and commitments are not counted")
    assert "grant compute.reservations.list and compute.instances.list" in findings()


def test_an_outage_is_named(install, findings):
    install.cloud.fail("unavailable", "listReservations")
    assert findings().startswith("warning: reservations are not counted")


def test_it_says_who_can_use_a_reservation_and_what_stops_a_near_match(install, findings):
    install.cloud.add_reservation("us-central1-a/open", "e2-standard-4", 3)
    install.cloud.add_reservation("us-central1-a/named", "e2-standard-4", 1, specific=True)
    install.cloud.add_reservation(
        "us-central1-b/ice", {"machineType": "e2-standard-8", "minCpuPlatform": "X"}, 1
    )
    install.cloud.add_reservation("us-central1-c/unrelated", "c3-standard-4", 1)
    named, usable, ice = findings().splitlines()
    assert "us-central1-a/open has room for 3 of its 3 VMs, which us-central1-a/small can use" in usable
    assert "cannot use -> to use it, match its reservation affinity" in named
    assert "us-central1-b/large cannot use -> to use it, match its minimum CPU platform" in ice


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "other VMs and reservations leave 30 of 32 vCPUs and 120 of 128 GiB"),
        ({"family": "n2"}, "warning: no elastic pool can use the commitment for n2"),
        ({"region": "us-east1"}, "-> check its region"),
        ({"ends": "2020-01-01"}, "note: a commitment for e2 in us-central1 ended on 2020-01-01"),
    ],
)
def test_it_says_what_is_left_of_a_commitment(install, findings, change, expected):
    install.write(commitments=[E2 | change])
    assert expected in findings()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"region": "us-central1-a"}, "is a zone, and a commitment is for a whole region; write us-central1"),
        ({"region": "Iowa"}, "is not a region"),
        ({"family": "n2-standard-4"}, "is a machine type, and a commitment is for a family; write n2"),
        ({"family": "GENERAL_PURPOSE_N2"}, "is not a machine family"),
        ({"memory": 128}, "give a unit"),
        ({"cores": -1}, "too low"),
        ({"ends": "03/04/2028"}, "is not a date"),
    ],
)
def test_a_commitment_that_is_unclear_is_refused(install, spillway, change, message):
    install.write(commitments=[E2 | change])
    result = spillway("validate")
    assert result.exit_code == 2
    assert message in result.output


def test_a_commitment_may_be_written_as_the_console_shows_it(install, spillway):
    install.write(commitments=[E2 | {"family": "E2", "ends": "2028-03-31T00:00:00.000-07:00"}])
    (understood,) = json.loads(spillway("validate", "--json").stdout)["config"]["commitments"]
    assert understood == E2 | {"memory": 2**37, "ends": "2028-03-31"}
