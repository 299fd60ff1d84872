"""Template nodes: from what Compute Engine says of a MIG, to the Node that the autoscaler plans with.

MIGs, instance templates and machine types come as the REST API gives them: camelCase, int64 as text.
"""

import logging
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fleet.catalog.cover import cover_of
from fleet.catalog.machines import Kubelet, Vm, machine_of
from fleet.catalog.price_table import LOCAL_SSD, PriceTable, built_in
from fleet.catalog.prices import Disk, PriceList
from fleet.config import Config
from fleet.config.migs import region_of
from fleet.config.pools import Pool
from fleet.core import marks
from fleet.core.constraints import HOST_LABEL
from fleet.core.machine_types import LOCAL_SSD_GIB, MachineType, arch_of, parse_type
from fleet.core.resources import NAMES, Extended, Resources
from fleet.model.autoscaler import is_temporary
from fleet.model.groups import Cover, Machine
from protos import kube_pb2
from protos.objects import quantities
from provider import reservations
from provider.compute import name_in
from provider.kube_env import KubeEnv

log = logging.getLogger(__name__)
Json = Mapping[str, Any]

GROUP_ANNOTATION = marks.PREFIX + "template-of"
"""On a template node, its group's id. The autoscaler renames the node, but keeps this."""
_ARCHITECTURES = {"X86_64": "amd64", "ARM64": "arm64"}
_SMALLEST_IMAGE_GIB = 10
_DEFAULT_DISKS = {"3": "pd-balanced", "4": "hyperdisk-balanced"}
"""By the generation in a family's name. These machines cannot attach a standard disk."""


def template_urls(mig: Json) -> list[str]:
    """The instance templates of the MIG's versions. The first has no size, so it gets the rest of the VMs."""
    versions: list[Json] = sorted(mig.get("versions") or [{}], key=_is_canary)
    return [each.get("instanceTemplate") or mig.get("instanceTemplate", "") for each in versions]


def template_url(mig: Json) -> str:
    return template_urls(mig)[0]


def ranked_types(mig: Json) -> list[list[str]]:
    """A flexible MIG's machine types by rank: the preferred rank first, and its smallest type first."""
    ranks: dict[int, list[str]] = {}
    for each in mig.get("instanceFlexibilityPolicy", {}).get("instanceSelections", {}).values():
        for name in each.get("machineTypes", ()):
            ranks.setdefault(each.get("rank", 0), []).append(name_in(name))
    return [sorted(ranks[rank], key=lambda name: (_size(name), name)) for rank in sorted(ranks)]


def machine_type_name(mig: Json, template: Json) -> str:
    """The type of the MIG's next VM. Of several that rank alike, we can promise only the smallest."""
    ranked = ranked_types(mig)
    return ranked[0][0] if ranked else name_in(template.get("properties", {}).get("machineType", ""))


def build_machine(
    config: Config,
    pool: Pool,
    zone: str,
    mig: Json,
    template: Json,
    machine_type: Json | None,
    table: PriceTable | None = None,
) -> Machine:
    """Raises ValueError, naming the cause, if the template cannot be used."""
    try:
        properties = template.get("properties", {})
        disks = sorted(properties.get("disks", ()), key=lambda disk: not disk.get("boot"))
        image = disks[0].get("initializeParams", {}).get("sourceImage", "") if disks else ""
        kubelet, arch = _kubelet(pool, _kube_env_text(mig, properties), image)
        of = _machine_type(machine_type_name(mig, template), machine_type, arch)
        gpu_type, gpus = _gpus(properties.get("guestAccelerators", ()), "acceleratorType", "acceleratorCount")
        scheduling = properties.get("scheduling", {})
        vm = Vm(
            of,
            zone,
            spot=scheduling.get("provisioningModel") == "SPOT" or bool(scheduling.get("preemptible")),
            gpu_type=gpu_type or of.gpu_type,
            gpus=max(gpus, of.gpus),
            disks=_disks(disks, of, machine_type or {}),
            visible_cpus=_visible_cpus(of, properties.get("advancedMachineFeatures", {})),
            external_addresses=sum(
                len(each.get("accessConfigs", ())) for each in properties.get("networkInterfaces", ())
            ),
        )
        cover = _cover(
            vm, properties, PriceList(table or built_in(), config.prices, region_of(zone), vm.spot)
        )
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"cannot use instance template {template.get('name', '')}: {error}") from error
    return replace(machine_of(vm, kubelet, pool.template, config.prices, pool.price, table), cover=cover)


def node_bytes(group_id: str, machine: Machine) -> bytes:
    """A Ready Node of this machine, as bare Kubernetes protobuf."""
    name = re.sub("[^a-z0-9]+", "-", f"template-{group_id}".lower())[:63].rstrip("-")
    return kube_pb2.Node(
        metadata=kube_pb2.ObjectMeta(
            name=name, labels={**machine.labels, HOST_LABEL: name}, annotations={GROUP_ANNOTATION: group_id}
        ),
        spec=kube_pb2.NodeSpec(
            taints=[kube_pb2.Taint(**taint._asdict()) for taint in machine.taints if not is_temporary(taint)]
        ),
        status=kube_pb2.NodeStatus(
            capacity=_resource_list(machine.capacity, machine.extended),
            allocatable=_resource_list(machine.allocatable, machine.extended),
            conditions=[kube_pb2.NodeCondition(type="Ready", status="True")],
        ),
    ).SerializeToString(deterministic=True)


def _resource_list(resources: Resources, extended: Extended) -> dict[str, kube_pb2.Quantity]:
    named = (*zip(NAMES, resources, strict=True), *extended)
    return quantities({name: amount for name, amount in named if amount})


def _cover(vm: Vm, properties: Json, prices: PriceList) -> Cover:
    if not reservations.is_ordinary(properties):
        return Cover()
    cover = cover_of(prices, vm.type, vm.gpu_type, vm.gpus, vm.disks)
    # Such a VM cannot be made outside its reservation, so no commitment should attract an order for one.
    return Cover(cover.reservable) if reservations.must_be_reserved(properties) else cover


def _is_canary(version: Json) -> bool:
    return not {"fixed", "percent"}.isdisjoint(version.get("targetSize", ()))


def _size(name: str) -> tuple[float, float]:
    try:
        of = parse_type(name)
    except ValueError:
        return math.inf, math.inf
    return of.cpus, of.memory_mib


def _kube_env_text(mig: Json, properties: Json) -> str:
    metadata = {
        each["key"]: each.get("value", "") for each in properties.get("metadata", {}).get("items", ())
    }
    metadata |= mig.get("allInstancesConfig", {}).get("properties", {}).get("metadata", {})
    return str(metadata.get("kube-env", ""))


def _kubelet(pool: Pool, text: str, image: str) -> tuple[Kubelet, str]:
    """The kubelet's settings, and the architecture that kube-env claims."""
    env, taints = KubeEnv(), pool.template.taints
    try:
        env = KubeEnv(text)
        if taints is None:
            taints = env.taints()
    except ValueError as error:
        if taints is None:
            raise ValueError(
                f"its kube-env is unreadable ({error}); mend it, or set template.taints in pool {pool.name}"
            ) from error
        log.warning("Ignoring pool %s's kube-env: %s", pool.name, error, extra={"pool": pool.name})
    return env.kubelet(taints, image), env.arch


def _machine_type(name: str, described: Json | None, claimed_arch: str) -> MachineType:
    if not described:
        of = parse_type(name)
    else:
        cpus, mib = int(described["guestCpus"]), int(described["memoryMb"])
        gpus = _gpus(described.get("accelerators", ()), "guestAcceleratorType", "guestAcceleratorCount")
        of = MachineType(name, cpus, mib, arch_of(name), *gpus)
    if of.cpus <= 0 or of.memory_mib <= 0:
        raise ValueError(f"machine type {name} has no CPUs or no memory")
    # The hardware goes before kube-env, which is often copied from another pool.
    hardware = _ARCHITECTURES.get((described or {}).get("architecture", ""))
    return of._replace(arch=hardware or ("arm64" if claimed_arch == "arm64" else of.arch))


def _gpus(accelerators: list[Json], type_key: str, count_key: str) -> tuple[str, int]:
    """The type and number of NVIDIA GPUs. TPUs are listed in the same place."""
    found = [each for each in accelerators if name_in(each.get(type_key, "")).startswith("nvidia-")]
    return name_in(found[0][type_key]) if found else "", sum(int(each.get(count_key, 0)) for each in found)


def _disks(attached: list[Json], of: MachineType, machine_type: Json) -> tuple[Disk, ...]:
    """The disks that are made, and paid for, with each VM."""
    disks, default = [], _DEFAULT_DISKS.get(of.family[1:2], "pd-standard")
    for each in attached:
        made = each.get("initializeParams", {})
        gib = int(made.get("diskSizeGb") or each.get("diskSizeGb") or 0)
        if each.get("type") == "SCRATCH":
            disks.append(Disk(LOCAL_SSD, gib or LOCAL_SSD_GIB))
        elif each.get("boot") or not each.get("source"):
            disks.append(Disk(name_in(made.get("diskType") or default), gib or _SMALLEST_IMAGE_GIB))
    bundled = int(machine_type.get("bundledLocalSsds", {}).get("partitionCount", 0))
    if bundled and not any(disk.type == LOCAL_SSD for disk in disks):
        disks.append(Disk(LOCAL_SSD, bundled * LOCAL_SSD_GIB))
    return tuple(disks)


def _visible_cpus(of: MachineType, features: Json) -> int:
    cores = int(features.get("visibleCoreCount", 0)) or of.cpus // of.threads_per_core
    return cores * (int(features.get("threadsPerCore", 0)) or of.threads_per_core)
