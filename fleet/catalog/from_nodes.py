"""What a node's labels and size say of its VM and its pool, for when Compute Engine is not asked."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleet.catalog.machines import DEFAULT_BOOT_DISK, Kubelet, Vm, machine_of
from fleet.catalog.price_table import built_in
from fleet.catalog.prices import Disk
from fleet.config.machines import Prices, Template
from fleet.config.migs import Mig, region_of
from fleet.config.pools import Pool
from fleet.core import marks
from fleet.core.constraints import ARCH_LABEL, GPU_LABEL, HOST_LABEL, TYPE_LABEL, ZONE_LABEL, Taint
from fleet.core.machine_types import MachineType, parse_type
from fleet.core.quantity import GIB, MIB
from fleet.model.autoscaler import Settings
from fleet.model.groups import Machine
from fleet.model.nodes import Node

USUAL_GPU = "nvidia-tesla-t4"
"""The cheapest that can be attached to a VM, so that an unlabelled GPU does not inflate the saving."""

_PROVIDER_ID = re.compile(r"gce://([^/]*)/([^/]+)/([^/]+)")
_POOL_LABELS = ("cloud.google.com/gke-nodepool", "kops.k8s.io/instancegroup")
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_SPOT_FLAG = re.compile(r"(.*/)?(gke-|is-)?(spot|preemptible)(-worker)?=(true|yes|)")
_SPOT_KIND = re.compile(r".*(capacity|lifecycle|provisioning|type)[^/=]*=(spot|preemptible)")
_KERNEL_SHARE = 0.98
"""Of a VM's memory, about what its node shows."""


def project_of(node: Node) -> str:
    return match[1] if (match := _PROVIDER_ID.fullmatch(node.provider_id)) else ""


def zone_of(node: Node) -> str:
    if match := _PROVIDER_ID.fullmatch(node.provider_id):
        return match[2]
    return node.labels.get(ZONE_LABEL) or node.labels.get("failure-domain.beta.kubernetes.io/zone", "")


def is_elsewhere(node: Node) -> bool:
    """Whether it says that it runs on another cloud."""
    return node.provider_id.startswith(("aws://", "azure://", "openstack://", "vsphere://", "hcloud://"))


def is_control_plane(node: Node) -> bool:
    return any(label in node.labels for label in _CONTROL_PLANE)


def base_name(node: Node) -> str:
    """Its VM's name without the ending that a MIG, or a person counting, gives each VM."""
    name = match[3] if (match := _PROVIDER_ID.fullmatch(node.provider_id)) else node.name.partition(".")[0]
    return re.sub(r"(?<=.)(-[a-z0-9]{4,8}|-?[0-9]+)$", "", name)


def pool_name(node: Node) -> str:
    if label := next(filter(None, map(node.labels.get, _POOL_LABELS)), ""):
        return label
    zone = zone_of(node)
    endings = f"-({re.escape(zone)}|{re.escape(zone.rpartition('-')[2])})$"
    return "control-plane" if is_control_plane(node) else re.sub(endings, "", base_name(node))


def homes_by_name(nodes: Sequence[Node], pools: Sequence[Pool]) -> dict[str, tuple[Pool, Mig]]:
    """A MIG's name usually holds its VMs' base name. Of several in a zone that do, the shortest is taken."""
    migs = sorted(((pool, mig) for pool in pools for mig in pool.migs), key=lambda each: len(each[1].name))
    known: dict[tuple[str, str], tuple[Pool, Mig] | None] = {}
    homes = {}
    for node in nodes:
        zone, base = key = zone_of(node), base_name(node)
        if key not in known:
            near = (each for each in migs if each[1].location in (zone, region_of(zone)))
            known[key] = next((each for each in near if f"-{base}-" in f"-{each[1].name}-"), None)
        if home := known[key]:
            homes[node.name] = home
    return homes


def is_spot(node: Node) -> bool:
    pairs = (f"{key}={value}".lower() for key, value in node.labels.items())
    likely = (pair for pair in pairs if "spot" in pair or "preemptible" in pair)
    return any(_SPOT_FLAG.fullmatch(pair) or _SPOT_KIND.fullmatch(pair) for pair in likely)


def labelled_type(node: Node) -> MachineType | None:
    try:
        return parse_type(
            node.labels.get(TYPE_LABEL) or node.labels.get("beta.kubernetes.io/instance-type", "")
        )
    except ValueError:
        return None


def labelled_gpu(node: Node) -> str:
    """By GKE's label, or by that of NVIDIA's feature discovery."""
    product = node.labels.get("nvidia.com/gpu.product", "").lower().split("-")
    types = (name for name in built_in().gpu_types if name.rpartition("-")[2] in product and "gb" not in name)
    return node.labels.get(GPU_LABEL) or next(types, "")


def machine(node: Node, spot: bool, stated: Template, prices: Prices, settings: Settings) -> Machine:
    """One more node like this one, at its list price."""
    of = labelled_type(node) or (parse_type(stated.machine_type) if stated.machine_type else _sized(node))
    gpus = of.gpus or _gpus(node.labels, node.capacity.gpu)
    gpu_type = of.gpu_type or labelled_gpu(node) or stated.gpu_type or USUAL_GPU
    vm = Vm(of, zone_of(node), spot, gpu_type if gpus else "", gpus, (_boot_disk(node),))
    return replace(
        machine_of(vm, Kubelet(), Template(), prices, None),
        capacity=node.capacity,
        allocatable=node.allocatable,
        labels={key: value for key, value in node.labels.items() if key != HOST_LABEL},
        taints=tuple(t for t in node.taints if is_lasting(t, settings)),
        extended=node.extended,
    )


def next_machine(nodes: Sequence[Node], own: Mapping[str, Machine]) -> Machine:
    """Like the newest that is up, with the labels and taints that all of that type have."""
    newest = own[max(nodes, key=lambda node: (node.ready, node.allocatable.gpu > 0, node.created)).name]
    alike = [own[node.name] for node in nodes if own[node.name].type == newest.type]
    labels = {k: v for k, v in newest.labels.items() if all(each.labels.get(k) == v for each in alike)}
    taints = tuple(taint for taint in newest.taints if all(taint in each.taints for each in alike))
    return replace(newest, labels=labels, taints=taints)


def is_lasting(taint: Taint, settings: Settings) -> bool:
    """Whether another node of its group would have it too, once it was up."""
    return not (settings.is_temporary(taint) or taint.key in (marks.DRAINING_TAINT, marks.CANDIDATE_TAINT))


def _sized(node: Node) -> MachineType:
    """A machine of the cheapest family, as large as the node."""
    size = node.capacity if node.capacity.cpu else node.allocatable
    cpus, mib = max(1, round(size.cpu / 1000)), max(1, round(size.memory / _KERNEL_SHARE / MIB / 256)) * 256
    if node.labels.get(ARCH_LABEL) == "arm64":
        return MachineType(f"t2a-standard-{cpus}", cpus, mib, "arm64")
    if abs(mib / (cpus * 4096) - 1) < 0.05:
        return MachineType(f"e2-standard-{cpus}", cpus, cpus * 4096)
    return MachineType(f"e2-custom-{cpus}-{mib}", cpus, mib)


def _gpus(labels: Mapping[str, str], offered: int) -> int:
    """A GPU that is shared is offered several times over."""

    def number(key: str) -> int:
        return int(labels[key]) if re.fullmatch("[0-9]{1,4}", labels.get(key, "")) else 0

    shares = number("cloud.google.com/gke-max-shared-clients-per-gpu") or 1
    return number("nvidia.com/gpu.count") or max(offered // shares, int(GPU_LABEL in labels))


def _boot_disk(node: Node) -> Disk:
    """The node's ephemeral storage is that disk less its image, unless it is on local SSD."""
    kind = node.labels.get("cloud.google.com/gke-boot-disk", DEFAULT_BOOT_DISK.type)
    if not node.capacity.storage or any("ephemeral-storage-local-ssd" in key for key in node.labels):
        return DEFAULT_BOOT_DISK._replace(type=kind)
    return Disk(kind, round((node.capacity.storage / GIB + 4) / 0.9834))
