"""The emulator, as Google's own client sees it."""

import uuid
from types import SimpleNamespace

import pytest
import requests
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import compute_v1 as gce
from hypothesis import given
from hypothesis import strategies as st

from sandbox.emulator import Api, Cloud, InProcess, instance_template

PROJECT, REGION, ZONE = "acme-prod", "us-central1", "us-central1-a"
WEB = f"{ZONE}/web"
AT = {"project": PROJECT, "zone": ZONE}
MIG = {**AT, "instance_group_manager": "web"}
DONE = gce.Operation.Status.DONE


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


@pytest.fixture
def cloud(clock):
    cloud = Cloud(clock=lambda: clock.now, boot_time=30, delete_time=10)
    cloud.add_mig(WEB, "n2-standard-4", size=2)
    return cloud


@pytest.fixture
def client(emulator):
    return lambda kind: kind(
        credentials=AnonymousCredentials(), client_options={"api_endpoint": emulator.url}
    )


@pytest.fixture
def migs(client):
    return client(gce.InstanceGroupManagersClient)


def create(migs, *names, **extra):
    body = {"instances": [{"name": name} for name in names]}
    request = {**MIG, "instance_group_managers_create_instances_request_resource": body, **extra}
    return migs.create_instances_unary(request=request)


def delete(migs, *names, skip=False):
    urls = [f"zones/{ZONE}/instances/{name}" for name in names]
    body = {"instances": urls, "skip_instances_on_validation_error": skip}
    return migs.delete_instances_unary(**MIG, instance_group_managers_delete_instances_request_resource=body)


def listed(migs):
    return {vm.name: vm for vm in migs.list_managed_instances(**MIG)}


def test_a_vm_boots_after_its_operation_is_done_and_stays_listed_while_deleted(migs, clock):
    assert create(migs, "new").status == DONE
    assert (listed(migs)["new"].current_action, migs.get(**MIG).status.is_stable) == ("CREATING", False)
    clock.now = 30
    assert (listed(migs)["new"].instance_status, migs.get(**MIG).target_size) == ("RUNNING", 3)
    delete(migs, "new")
    assert (listed(migs)["new"].current_action, migs.get(**MIG).target_size) == ("DELETING", 2)
    clock.now = 40
    assert "new" not in listed(migs)


@pytest.mark.parametrize(("late", "meanwhile"), [(False, 3), (True, 2)])
def test_the_target_changes_before_or_when_the_operation_ends(cloud, client, migs, clock, late, meanwhile):
    cloud.apply_when_done = late
    cloud.fail("slow_operation", seconds=40)
    name, operations = create(migs, "new").name, client(gce.ZoneOperationsClient)
    assert operations.wait(**AT, operation=name).status != DONE
    assert migs.get(**MIG).target_size == meanwhile
    unfinished = {**AT, "filter": "status != DONE"}
    assert [operation.name for operation in operations.list(request=unfinished)] == [name]
    clock.now = 40
    assert not list(operations.list(request=unfinished))
    assert operations.get(**AT, operation=name).status == DONE
    assert migs.get(**MIG).target_size == 3


@pytest.mark.parametrize(
    ("fault", "error"),
    [("lost_reply", requests.ConnectionError), ("late_error", exceptions.ServiceUnavailable)],
)
def test_a_write_repeated_under_its_request_id_is_applied_once(cloud, migs, fault, error):
    request_id = str(uuid.uuid4())
    cloud.fail(fault, on="write")
    with pytest.raises(error):
        create(migs, "new", request_id=request_id)
    assert create(migs, "new", request_id=request_id).client_operation_id == request_id
    assert [(write.created, write.target) for write in cloud.writes] == [(("new",), 3)]
    assert create(migs, "new").error.errors[0].code == "RESOURCE_ALREADY_EXISTS"


def test_a_failed_operation_changes_nothing(cloud, migs):
    cloud.fail("failed_operation", seconds=0)
    assert create(migs, "new").http_error_status_code == 503
    assert (cloud.writes, cloud.mig(WEB).target) == ([], 2)


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("rate_limit", 403, "rateLimitExceeded"),
        ("denied", 403, "forbidden"),
        ("internal", 500, "internalError"),
    ],
)
def test_refusals_strike_only_where_and_as_often_as_told(cloud, migs, fault, status, reason):
    cloud.fail(fault, where="us-central1-b", times=None)
    cloud.fail(fault, on="get", where=WEB)
    assert len(listed(migs)) == 2
    with pytest.raises(exceptions.GoogleAPICallError) as raised:
        migs.get(**MIG)
    assert raised.value.errors[0]["reason"] == reason
    migs.get(**MIG)
    assert [call.status for call in cloud.calls] == [200, status, 200]


def test_a_missing_permission_is_named(cloud, migs):
    cloud.granted = {"compute.instanceGroupManagers.get"}
    migs.get(**MIG)
    with pytest.raises(exceptions.Forbidden, match=r"compute\.instanceGroupManagers\.update"):
        create(migs, "new")


def test_a_stale_listing_misses_a_write_for_a_while(cloud, migs, clock):
    listed(migs)
    cloud.fail("stale", times=None, seconds=20)
    create(migs, "new")
    assert "new" not in listed(migs)
    clock.now = 21
    assert "new" in listed(migs)


def test_a_stockout_shows_on_an_instance_that_has_no_id_until_stock_returns(cloud, migs, clock):
    cloud.stock_out(ZONE, "n2-")
    assert not create(migs, "new").error.errors
    vm = listed(migs)["new"]
    assert (vm.id, vm.last_attempt.errors.errors[0].code) == (0, "ZONE_RESOURCE_POOL_EXHAUSTED")
    cloud.restock()
    clock.now = 35
    assert listed(migs)["new"].instance_status == "RUNNING"


def test_quota_is_shared_by_a_region_and_a_family(cloud, client, migs):
    cloud.quotas[REGION, "N2_CPUS"] = 12
    cloud.add_mig("us-central1-b/other", "n2-standard-4", size=1)
    assert len(cloud.add_mig("us-central1-b/e2", "e2-standard-4", size=1).running) == 1
    create(migs, "new")
    assert "Quota 'N2_CPUS' exceeded" in listed(migs)["new"].last_attempt.errors.errors[0].message
    assert client(gce.RegionsClient).get(project=PROJECT, region=REGION).quotas[0].usage == 12


@pytest.mark.parametrize(
    ("place", "metric", "limit", "wording"),
    [
        (REGION, "SSD_TOTAL_GB", 150, "in region us-central1"),
        (REGION, "DISKS_TOTAL_GB", 0, ""),
        (REGION, "IN_USE_ADDRESSES", 1, "in region us-central1"),
        ("global", "CPUS_ALL_REGIONS", 15, "globally"),
        ("global", "GPUS_ALL_REGIONS", 1, "globally"),
    ],
)
def test_disks_addresses_and_all_regions_have_quotas_too(cloud, migs, place, metric, limit, wording):
    cloud.quotas[place, metric] = limit
    cloud.set_template(WEB, instance_template("g2-standard-4", disk_type="pd-balanced", external_ip=True))
    create(migs, "first", "second")
    errors = [error.message for vm in listed(migs).values() for error in vm.last_attempt.errors.errors]
    expected = f"Instance 'second' creation failed: Quota '{metric}' exceeded.  Limit: {limit}.0 {wording}."
    assert errors == [expected] * bool(wording)


def test_the_project_shows_the_quotas_of_all_regions(cloud, client):
    cloud.quotas["global", "CPUS_ALL_REGIONS"] = 32
    cloud.add_mig("europe-west1-b/far", "e2-standard-4", size=1)
    [quota] = client(gce.ProjectsClient).get(project=PROJECT).quotas
    assert (quota.metric, quota.limit, quota.usage) == ("CPUS_ALL_REGIONS", 32, 12)


@pytest.mark.parametrize("names", [["worker-###-x"], ["Web"], ["1st"], ["web-"], ["w" * 64], ["a", "a"]])
def test_invalid_or_repeated_names_are_refused(migs, names):
    with pytest.raises(exceptions.BadRequest):
        create(migs, *names)


def test_a_name_that_another_mig_uses_in_the_zone_fails_on_the_instance(cloud, migs):
    other = cloud.add_mig(f"{ZONE}/other", size=2, baseInstanceName="worker-###[7]")
    assert list(other.vms) == ["worker-007", "worker-008"]
    create(migs, "worker-007")
    assert listed(migs)["worker-007"].last_attempt.errors.errors[0].code == "RESOURCE_ALREADY_EXISTS"


def test_a_regional_mig_that_redistributes_refuses_named_vms(cloud, client):
    cloud.add_mig(f"{REGION}/narrow", zones=[ZONE])
    with pytest.raises(exceptions.PreconditionFailed, match="NONE"):
        client(gce.RegionInstanceGroupManagersClient).create_instances_unary(
            project=PROJECT,
            region=REGION,
            instance_group_manager="narrow",
            region_instance_group_managers_create_instances_request_resource={"instances": [{"name": "a"}]},
        )


def test_a_preempted_vm_returns_under_its_name_with_a_new_id(cloud, migs, clock):
    vm = cloud.vms()[0]
    before = vm.id
    cloud.preempt(vm)
    assert (listed(migs)[vm.name].current_action, migs.get(**MIG).target_size) == ("RECREATING", 2)
    clock.now = 35
    assert listed(migs)[vm.name].id not in (0, before)


def test_a_vm_keeps_its_template_until_it_is_updated(cloud, migs, clock):
    kept, updated = cloud.vms()
    cloud.set_template(WEB, instance_template("n2-standard-16", spot=True))
    create(migs, "new")
    cloud.preempt(kept)
    cloud.update(updated)
    clock.now = 35
    made = [(vm.machine_type, vm.spot) for vm in cloud.vms()]
    assert made == [("n2-standard-4", False), ("n2-standard-16", True), ("n2-standard-16", True)]
    assert all(listed(migs)[vm.name].version.instance_template.endswith(vm.template) for vm in cloud.vms())


def test_a_canary_version_is_filled_first(cloud, migs):
    cloud.set_template(WEB, "n2-standard-8", canary=1)
    create(migs, "canary", "usual")
    assert [vm.machine_type for vm in cloud.vms()[2:]] == ["n2-standard-8", "n2-standard-4"]
    assert [version.target_size.calculated for version in migs.get(**MIG).versions] == [3, 1]


def test_a_flexible_mig_takes_the_best_ranked_type_in_stock(cloud, client):
    selections = {
        "second": {"rank": 2, "machineTypes": ["e2-standard-4"]},
        "first": {"rank": 1, "machineTypes": ["n2-standard-8"]},
    }
    cloud.add_mig(f"{REGION}/flex", size=1, instanceFlexibilityPolicy={"instanceSelections": selections})
    cloud.stock_out(machine="n2-")
    cloud.resize(f"{REGION}/flex", 2)
    vms = client(gce.RegionInstanceGroupManagersClient).list_managed_instances(
        project=PROJECT, region=REGION, instance_group_manager="flex"
    )
    types = [vm.properties_from_flexibility_policy.machine_type for vm in vms]
    assert types == ["n2-standard-8", "e2-standard-4"]


def test_an_outage_refuses_every_call_while_vms_boot(cloud, migs, clock):
    create(migs, "new")
    cloud.outage(60)
    clock.now = 59
    with pytest.raises(exceptions.ServiceUnavailable):
        listed(migs)
    assert len(cloud.mig(WEB).running) == 3
    clock.now = 60
    assert len(listed(migs)) == 3


def test_one_stranger_fails_a_deletion_unless_skipped(cloud, migs):
    name = cloud.vms()[0].name
    assert delete(migs, name, "stranger").error.errors
    assert not delete(migs, name, "stranger", skip=True).error.errors
    assert [write.deleted for write in cloud.writes] == [(name,)]


def test_shrinking_by_resize_takes_running_vms(cloud, migs):
    create(migs, "booting")
    migs.resize_unary(**MIG, size=1)
    assert [vm.name for vm in cloud.mig(WEB).staying] == ["booting"]


def test_an_autoscaled_mig_refuses_writes_and_a_deleted_one_is_not_found(cloud, migs):
    cloud.mig(WEB).autoscaler = "ON"
    assert migs.get(**MIG).status.autoscaler.endswith("/autoscalers/web")
    with pytest.raises(exceptions.PreconditionFailed):
        create(migs, "new")
    cloud.delete_mig(WEB)
    with pytest.raises(exceptions.NotFound):
        migs.get(**MIG)


def test_regional_migs_templates_and_machine_types(cloud, client, migs):
    cloud.add_mig(f"{REGION}/wide", instance_template("g2-standard-4", spot=True), 3, regional_template=True)
    at, regional = {"project": PROJECT, "region": REGION}, client(gce.RegionInstanceGroupManagersClient)
    vms = regional.list_managed_instances(**at, instance_group_manager="wide")
    assert [vm.instance.split("/")[-3] for vm in vms] == [f"{REGION}-{zone}" for zone in "abc"]
    name = next(iter(regional.list(**at))).instance_template.rsplit("/", 1)[1]
    properties = client(gce.RegionInstanceTemplatesClient).get(**at, instance_template=name).properties
    machine = client(gce.MachineTypesClient).get(**AT, machine_type=properties.machine_type)
    assert (machine.memory_mb, machine.accelerators[0].guest_accelerator_type) == (16384, "nvidia-l4")
    assert {scope for scope, _ in migs.aggregated_list(project=PROJECT)} == {
        f"zones/{ZONE}",
        f"regions/{REGION}",
    }


@pytest.mark.parametrize(("results", "calls"), [("PAGELESS", 1), ("PAGINATED", 2)])
def test_instances_are_paged_only_when_the_mig_says_so(cloud, migs, results, calls):
    cloud.add_mig(WEB, size=501, listManagedInstancesResults=results)
    assert (len(listed(migs)), len(cloud.calls)) == (501, calls)


def test_the_client_reaches_the_model_without_a_socket(cloud, migs):
    migs.transport._session.mount("http://", InProcess(Cloud()))
    assert (list(migs.list(**AT)), cloud.calls) == ([], [])


@given(
    st.sampled_from(["resize?size=", "createInstances?requestId=", "deleteInstances?x="]),
    st.text(),
    st.binary(),
)
def test_bad_writes_get_an_answer(method, value, body):
    cloud = Cloud()
    cloud.add_mig(WEB)
    url = f"/compute/v1/projects/{PROJECT}/zones/{ZONE}/instanceGroupManagers/web/{method}{value}"
    assert Api(cloud).handle("POST", url, body).status == (200 if cloud.writes else 400)


@given(
    st.lists(
        st.tuples(st.sampled_from(["resize", "preempt", "wait", "stock_out", "restock"]), st.integers(0, 9))
    )
)
def test_targets_and_quota_always_match_the_vms(steps):
    clock = SimpleNamespace(now=0.0)
    cloud = Cloud(clock=lambda: clock.now, boot_time=7, delete_time=4)
    cloud.quotas[REGION, "CPUS"] = 10
    mig = cloud.add_mig(WEB)
    for step, n in steps:
        if step == "resize":
            cloud.resize(WEB, n)
        elif step == "wait":
            clock.now += n
        elif step == "preempt":
            for vm in cloud.vms()[n : n + 1]:
                cloud.preempt(vm)
        else:
            getattr(cloud, step)()
        assert 2 * sum(bool(vm.id) for vm in cloud.vms()) == cloud.usage[REGION, "CPUS"] <= 10
        assert mig.target == len(mig.staying)
