"""`doctor` holds real nodes against their templates, and blames a template only when it is wrong."""

from dataclasses import replace

import pytest

from fleet.core.constraints import GPU_LABEL, Taint
from fleet.model.autoscaler import Command, settings
from fleet.model.cluster import Cluster
from fleet.model.nodes import Node, NodeInfo
from sandbox.emulator import instance_template
from spillway import config_file, connect
from spillway.checks import nodes, project

SMALL = "us-central1-a/small"
FLAGS = (
    "--startup-taint=acme.io/a --startup-taint acme.io/b --status-taint=acme.io/c --ignore-taint=acme.io/d"
)
PREFIXED = [f"{kind}-taint.cluster-autoscaler.kubernetes.io/x" for kind in ("startup", "status", "ignore")]
TEMPORARY = [*PREFIXED, "node.cilium.io/agent-not-ready", *(f"acme.io/{letter}" for letter in "abcd")]


class Group:
    def __init__(self, install):
        self.install, self.cloud, self.nodes = install, install.cloud, {}
        install.write(pools=install.config["pools"][1:2])
        self.config = config_file.load(install.path)
        self.gce = connect.compute(self.config.project, self.config.gce.endpoint)

    def template(self, machine="n1-standard-4", canary=0, **fields):
        self.cloud.set_template(SMALL, instance_template(machine, **fields), canary=canary)

    def join(self, change=lambda machine: machine):
        """Add a VM, and the node that its template promises but for a change."""
        self.cloud.resize(SMALL, len(self.nodes) + 1)
        (reading,) = project.read(self.gce, self.config)
        (vm,), made = [vm for vm in reading.vms if vm.name not in self.nodes], change(reading.machine)
        provider_id, created = vm.provider_id(self.config.project), len(self.nodes)
        node = Node(
            vm.name,
            made.allocatable,
            made.capacity,
            provider_id,
            made.labels,
            taints=made.taints,
            created=created,
        )
        self.nodes[vm.name] = NodeInfo(node)

    def findings(self):
        flagged = [settings(Command(words=tuple(FLAGS.split())))]
        found = nodes.check(self.config, Cluster(self.nodes), project.read(self.gce, self.config), flagged)
        return [f"{each.level}: {each.message}" for each in found]

    def matches(self):
        return self.findings() == ["ok: every running VM is a node, and they match their templates"]


@pytest.fixture
def group(install):
    return Group(install)


def tainted(*keys):
    return lambda machine: replace(machine, taints=tuple(Taint(key, "yes", "NoSchedule") for key in keys))


def with_gpus(count):
    def change(machine):
        labels = {key: value for key, value in machine.labels.items() if key != GPU_LABEL}
        return replace(machine, labels=labels, allocatable=machine.allocatable._replace(gpu=count))

    return change


@pytest.mark.parametrize("key", [*TEMPORARY, "acme.io/lasting"])
@pytest.mark.parametrize("on_the_node", [True, False])
def test_only_a_lasting_taint_must_be_on_both_node_and_template(group, key, on_the_node):
    group.template(taints=[f"{key}=yes:NoSchedule"] * (not on_the_node))
    group.join(tainted(*[key] * on_the_node))
    assert group.matches() == (key in TEMPORARY)


def test_a_taint_that_older_nodes_have_shed_is_not_wanted_in_the_template(group):
    group.join()
    group.join(tainted("acme.io/warming-up"))
    assert group.matches()


def test_a_gpu_node_needs_neither_the_gke_label_nor_its_driver_yet(group):
    group.template(gpus={"nvidia-tesla-t4": 1})
    group.join(with_gpus(0))
    assert group.matches()


def test_a_wrong_gpu_count_is_found_although_the_newest_node_awaits_its_driver(group):
    group.template(gpus={"nvidia-tesla-t4": 1})
    group.join(with_gpus(4))
    group.join(with_gpus(0))
    (finding,) = group.findings()
    assert "4 gpus where the template says 1" in finding


@pytest.mark.parametrize(
    "new", [{"machine": "e2-standard-16"}, {"labels": {"tier": "b"}, "taints": ["tier=b:NoSchedule"]}]
)
def test_a_vm_of_an_older_template_is_not_held_against_the_new_one(group, new):
    group.template(labels={"tier": "a"})
    group.join()
    group.template(**new)
    assert group.findings() == [
        "ok: every running VM is a node",
        f"skipped: there is no node yet to compare with the template of {SMALL}",
    ]
    group.join()
    assert group.findings() == ["ok: every running VM is a node"]


def test_a_canary_is_not_held_against_the_main_template(group):
    group.join()
    group.template(canary=1, taints=["tier=b:NoSchedule"])
    group.join(lambda machine: replace(machine, allocatable=machine.allocatable._replace(cpu=1000)))
    assert group.matches()


def test_a_flexible_migs_fallback_type_is_not_held_against_its_first_choice(group):
    ranked = {
        "a": {"machineTypes": ["n2-standard-4"], "rank": 0},
        "b": {"machineTypes": ["e2-standard-8"], "rank": 1},
    }
    group.cloud.add_mig(SMALL, "n2-standard-4", instanceFlexibilityPolicy={"instanceSelections": ranked})
    group.join()
    group.cloud.stock_out(machine="n2")
    group.join(lambda machine: replace(machine, allocatable=machine.allocatable._replace(cpu=7910)))
    assert group.matches()
