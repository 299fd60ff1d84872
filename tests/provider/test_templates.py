import pytest

from fleet.config import Config
from fleet.core import quantity
from fleet.core.constraints import GPU_LABEL, HOST_LABEL, ZONE_LABEL, Taint
from fleet.core.quantity import GIB, MIB
from fleet.core.resources import amounts, split
from protos import kube_pb2
from protos.objects import texts
from provider.templates import GROUP_ANNOTATION, build_machine, machine_type_name, node_bytes, template_url
from testkit.builders import requests

ARCH = "kubernetes.io/arch"
BOOT = {"boot": True, "initializeParams": {"diskSizeGb": "100", "diskType": "pd-balanced"}}
SSD = {"type": "SCRATCH", "initializeParams": {"diskType": "local-ssd"}}
T4 = [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}]


def build(name="e2-standard-4", env=None, stated=None, described=None, mig=None, **properties):
    pool = {
        "name": "burst",
        "kind": "elastic",
        "max": 3,
        "migs": ["us-central1-a/b"],
        "template": stated or {},
    }
    config = Config.model_validate({"project": "p", "pools": [pool]})
    metadata = {"items": [{"key": "kube-env", "value": env}]} if env is not None else {}
    template = {"name": "t", "properties": {"machineType": name, "disks": [BOOT], "metadata": metadata}}
    template["properties"] |= properties
    return build_machine(config, config.pools[0], "us-central1-a", mig or {}, template, described)


def variables(**values):
    return "AUTOSCALER_ENV_VARS: " + ";".join(f"{key}={value}" for key, value in values.items())


# As GKE nodes reported them: in Google's node sizing guide, 2i2c-org/infrastructure and public notes.
@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    ("name", "reserved", "capacity", "memory", "cpu"),
    [
        ("e2-medium", "cpu=1060m,memory=1019Mi", "4025932Ki", "2880076Ki", 940),
        ("n1-standard-2", "cpu=70m,memory=1736Mi", "7.276Gi", "5.483Gi", 1930),
        ("e2-standard-4", "cpu=80m,memory=2727Mi", "16393264Ki", "13498416Ki", 3920),
        ("n2-highmem-4", "cpu=80m,memory=3606Mi", "32880872Ki", "29085928Ki", 3920),
        ("n1-standard-16", "cpu=110m,memory=5326Mi", "58.87Gi", "53.571Gi", 15890),
        ("n2-highmem-16", "cpu=110m,memory=9381Mi", "131919220Ki", "122210676Ki", 15890),
        ("n2-highmem-32", "cpu=150m,memory=12002Mi", "251.897Gi", "240.079Gi", 31850),
    ],
)
def test_within_one_percent_of_real_nodes(name, reserved, capacity, memory, cpu, declared):
    machine = build(name, variables(kube_reserved=f"{reserved},ephemeral-storage=41Gi") if declared else None)
    assert machine.allocatable.cpu == cpu
    assert machine.capacity.memory == pytest.approx(quantity.whole(capacity), rel=0.01)
    assert machine.allocatable.memory == pytest.approx(quantity.whole(memory), rel=0.01)
    assert machine.capacity.storage == pytest.approx(98831908 * 1024, rel=0.01)
    assert machine.allocatable.storage == pytest.approx(47060071478, rel=0.01)


@pytest.mark.parametrize(
    "env", [None, "", variables(os_distribution="ubuntu", node_labels="", evictionHard="")]
)
def test_an_undeclared_node_takes_two_cpus_and_not_four(env):
    room = build(env=env).allocatable
    assert room.holds(requests(2, "4Gi"))
    assert not room.holds(requests(4))


def test_kube_env_is_believed():
    machine = build(
        env=variables(
            node_labels="team=ml,cloud.google.com/gke-max-pods-per-node=32,"
            "clusterautoscaler-nodetemplate-resources.fuse=2",
            node_taints="a=1:NoSchedule,a=1:NoExecute,b:PreferNoSchedule",
            kube_reserved="cpu=500m,memory=1Gi",
            evictionHard="memory.available=1Gi,nodefs.available=50%",
            extended_resources="example.com/dongle=4",
        )
    )
    assert machine.labels.items() >= {"team": "ml", ZONE_LABEL: "us-central1-a", ARCH: "amd64"}.items()
    assert machine.taints == (
        ("a", "1", "NoSchedule"),
        ("a", "1", "NoExecute"),
        ("b", "", "PreferNoSchedule"),
    )
    assert (machine.allocatable.cpu, machine.allocatable.pods) == (3500, 32)
    assert machine.capacity.memory - machine.allocatable.memory == 2 * GIB
    assert machine.allocatable.storage == pytest.approx(machine.capacity.storage / 2)
    assert machine.extended == (("example.com/dongle", 4), ("fuse", 2))


def test_older_keys_and_kubelet_flags_are_read():
    machine = build(
        env="\ufeffNODE_LABELS: team=ml\r\nNODE_TAINTS: 'a=1:NoSchedule'\r\n"
        "KUBELET_TEST_ARGS: --v=2 --kube-reserved=cpu=100m --system-reserved cpu=200m\r\n"
        "  --quiet --max-pods=64 --eviction-hard='memory.available<500Mi'\r\n"
    )
    assert (machine.labels["team"], machine.taints) == ("ml", (Taint("a", "1", "NoSchedule"),))
    assert (machine.allocatable.cpu, machine.allocatable.pods) == (3700, 64)
    assert machine.capacity.memory - machine.allocatable.memory == 500 * MIB


def test_the_configuration_overrides_each_part():
    stated = {
        "labels": {"team": "web"},
        "taints": ["x:NoExecute"],
        "arch": "arm64",
        "gpus": 8,
        "max_pods": 20,
    }
    stated |= {"cpu": "3", "memory": "20Gi", "ephemeral_storage": "5Gi", "gpu_type": "nvidia-l4"}
    env = variables(node_labels="team=ml,kept=yes", node_taints="a=1:NoSchedule")
    machine = build("n1-standard-4", env, stated, guestAccelerators=T4)
    assert machine.allocatable == (3000, 20 * GIB, 8, 20, 5 * GIB)
    assert machine.capacity.holds(machine.allocatable)
    assert (
        machine.labels.items()
        >= {"team": "web", "kept": "yes", ARCH: "arm64", GPU_LABEL: "nvidia-l4"}.items()
    )
    assert machine.taints == (Taint("x", "", "NoExecute"),)
    assert machine.price == build("n1-standard-4", guestAccelerators=T4).price


def test_the_instance_template_goes_before_a_stated_machine_type():
    assert build(stated={"machine_type": "e2-medium", "spot": True}) == build()


def test_the_architecture_comes_from_the_hardware():
    arm = {"guestCpus": 4, "memoryMb": 16384, "architecture": "ARM64"}
    assert build("x9-new-4", variables(arch="amd64"), described=arm).labels[ARCH] == "arm64"
    assert build("t2a-standard-4").labels[ARCH] == "arm64"
    assert build("x9-standard-4", variables(arch="arm64")).labels[ARCH] == "arm64"


def test_gpus_attached_or_built_in():
    assert build("n1-standard-8", guestAccelerators=T4).allocatable.gpu == 2
    l4 = [{"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 1}]
    g2 = {"guestCpus": 4, "memoryMb": 16384, "accelerators": l4}
    plain = build("g2-standard-4", described=g2)
    repeated = [{"acceleratorType": "zones/z/acceleratorTypes/nvidia-l4", "acceleratorCount": 1}]
    assert plain == build("g2-standard-4", described=g2, guestAccelerators=repeated)
    assert (plain.allocatable.gpu, plain.labels[GPU_LABEL]) == (1, "nvidia-l4")
    assert plain.price == pytest.approx(0.7068 + 10 / 730, rel=0.001)


def test_a_node_without_gpus_has_no_gpu_label():
    tpu = [{"acceleratorType": "ct5lp", "acceleratorCount": 4}]
    machine = build(env=variables(node_labels=f"{GPU_LABEL}=nvidia-l4"), guestAccelerators=tpu)
    assert machine.allocatable.gpu == 0
    assert GPU_LABEL not in machine.labels


@pytest.mark.parametrize("scheduling", [{"provisioningModel": "SPOT"}, {"preemptible": True}])
def test_spot_is_told_by_scheduling(scheduling):
    assert build(scheduling=scheduling).spot
    assert build(scheduling=scheduling).price < build().price
    assert not build(env=variables(node_labels="cloud.google.com/gke-spot=true")).spot


def test_hidden_cpus_are_paid_for_but_not_offered():
    halved = build("n2-standard-8", advancedMachineFeatures={"threadsPerCore": 1})
    assert (halved.capacity.cpu, halved.price) == (4000, build("n2-standard-8").price)
    assert build("n2-standard-8", advancedMachineFeatures={"visibleCoreCount": 3}).capacity.cpu == 6000
    assert build("t2d-standard-8", advancedMachineFeatures={"threadsPerCore": 1}).capacity.cpu == 8000


@pytest.mark.parametrize(
    ("count", "overhead_kib", "reserved_gib"),
    [(1, 7289472, 50), (2, 13725224, 75), (8, 51556096, 100), (16, 52837800, 100), (24, 78686620, 100)],
)
def test_ephemeral_storage_on_local_ssds(count, overhead_kib, reserved_gib):
    machine = build(env=variables(ephemeral_storage_local_ssd_count=count), disks=[SSD] * count + [BOOT])
    capacity = count * 375 * GIB - overhead_kib * 1024
    assert machine.allocatable.storage == pytest.approx(0.9 * capacity - reserved_gib * GIB, rel=0.001)
    assert machine.price - build().price == pytest.approx(count * 375 * 0.08 / 730)


def test_the_mig_can_override_its_template():
    canary = {"instanceTemplate": "canary", "targetSize": {"percent": 10}}
    rest = {"instanceTemplate": "rest", "targetSize": {"calculated": 9}}
    assert template_url({"instanceTemplate": "old", "versions": [canary, rest]}) == "rest"
    assert template_url({"instanceTemplate": "old"}) == "old"

    selections = {"a": {"machineTypes": ["n2-standard-16"]}, "b": {"machineTypes": ["n2-standard-8"]}}
    flexible = {"instanceFlexibilityPolicy": {"instanceSelections": selections}}
    assert machine_type_name(flexible, {"properties": {"machineType": "e2-medium"}}) == "n2-standard-8"
    selections["b"]["rank"] = 1
    assert machine_type_name(flexible, {}) == "n2-standard-16"

    laid_over = {"allInstancesConfig": {"properties": {"metadata": {"kube-env": "NODE_LABELS: team=new"}}}}
    assert build(env="NODE_LABELS: team=old", mig=laid_over).labels["team"] == "new"


@pytest.mark.parametrize(
    "env", ["KEY: [secret", "just secret words", "NODE_TAINTS: a=b:Never", "[" * 100_000]
)
def test_unreadable_taints_are_never_guessed(env):
    with pytest.raises(ValueError, match=r"template t: .* set template\.taints in pool burst") as caught:
        build(env=env)
    assert "secret" not in str(caught.value)
    assert build(env=env, stated={"taints": []}) == build()


def test_an_unreadable_number_is_logged_and_left_at_its_default(caplog):
    assert build(env=variables(kube_reserved="cpu=lots")) == build()
    assert "'lots' is not a quantity" in caplog.text


@pytest.mark.parametrize("fault", [{"name": ""}, {"described": {"guestCpus": 2}}, {"disks": [7]}])
def test_an_odd_template_is_a_value_error(fault):
    with pytest.raises(ValueError, match="cannot use instance template t"):
        build(**fault)


def test_the_node_carries_the_whole_machine():
    env = variables(node_taints="a=1:NoSchedule", extended_resources="example.com/dongle=4")
    machine = build("n1-standard-8", env, guestAccelerators=T4)
    node = kube_pb2.Node.FromString(node_bytes("us-central1-a/b", machine))
    assert dict(node.metadata.labels) == machine.labels | {HOST_LABEL: "template-us-central1-a-b"}
    assert node.metadata.annotations[GROUP_ANNOTATION] == "us-central1-a/b"
    assert [(each.key, each.value, each.effect) for each in node.spec.taints] == [("a", "1", "NoSchedule")]
    assert split(amounts(texts(node.status.allocatable))) == (machine.allocatable, machine.extended)
    assert split(amounts(texts(node.status.capacity))) == (machine.capacity, machine.extended)
    assert [(each.type, each.status) for each in node.status.conditions] == [("Ready", "True")]


def test_a_templates_own_scale_down_options_are_read():
    options = "scaledownunneededtime=2h,scaledownutilizationthreshold=0.2"
    machine = build(env=f"AUTOSCALER_ENV_VARS: autoscaling_options={options};os=linux")
    assert (machine.unneeded_time, machine.drain_threshold) == (7200, 0.2)


def test_the_autoscaler_is_not_shown_a_startup_taint_that_it_does_not_know():
    machine = build(stated={"taints": ["node.cilium.io/agent-not-ready=true:NoExecute", "team=a:NoSchedule"]})
    assert [taint.key for taint in kube_pb2.Node.FromString(node_bytes("g", machine)).spec.taints] == ["team"]
