"""What a VM offers as a node: its capacity less the kernel's and the kubelet's shares, and its price.

Where the kubelet's reservations are not declared, GKE's are assumed. They are on the large side, so a pod
is not promised room that it will not find.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import inf

from fleet.catalog import quotas
from fleet.catalog.price_table import PriceTable, built_in
from fleet.catalog.prices import Disk, PriceList, own_price
from fleet.config import Config
from fleet.config.fields import Portion
from fleet.config.machines import Prices, Template
from fleet.config.migs import region_of
from fleet.config.pools import Pool
from fleet.core.constraints import GPU_LABEL, TYPE_LABEL, ZONE_LABEL, Taint
from fleet.core.machine_types import LOCAL_SSD_GIB, MachineType, parse_type
from fleet.core.quantity import GIB, KIB, MIB
from fleet.core.resources import Extended, Resources
from fleet.model.groups import Machine

DEFAULT_REGION = "us-central1"
"""For a machine that is in no zone, as in a benchmark."""
DEFAULT_BOOT_DISK = Disk("pd-balanced", 100)
FAMILY_LABEL = "cloud.google.com/machine-family"

# (size of the tier, share of it that is reserved)
_CPU_TIERS = ((1000, 0.06), (1000, 0.01), (2000, 0.005), (inf, 0.0025))
_MEMORY_TIERS = ((4 * GIB, 0.25), (4 * GIB, 0.20), (8 * GIB, 0.10), (112 * GIB, 0.06), (inf, 0.02))
_SHARED_E2_RESERVED_CPU = 1060


@dataclass(frozen=True)
class Vm:
    """What is bought."""

    type: MachineType
    zone: str = ""
    spot: bool = False
    gpu_type: str = ""
    gpus: int = 0
    """All of its GPUs, those that come with the type included."""
    disks: tuple[Disk, ...] = (DEFAULT_BOOT_DISK,)
    """The boot disk first."""
    visible_cpus: int | None = None
    """Set where threads or cores are turned off. They are still paid for."""
    external_addresses: int = 0


@dataclass(frozen=True)
class Kubelet:
    """How it is set up as a node."""

    os: str = "linux"
    distribution: str = "cos"
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    max_pods: int = 110
    reserved: Resources | None = None
    memory_eviction: Portion = field(default=Portion(100 * MIB, False))
    storage_eviction: Portion = field(default=Portion(0.1, True))
    storage_ssds: int = 0
    """How many local SSDs hold ephemeral storage."""
    storage_on_boot_disk: bool = True
    extended: Extended = ()
    unneeded_time: float = Machine.unneeded_time
    drain_threshold: float = Machine.drain_threshold


def machine_of(
    vm: Vm,
    kubelet: Kubelet,
    stated: Template,
    prices: Prices,
    price: float | None,
    table: PriceTable | None = None,
) -> Machine:
    """The node that a VM becomes, with a pool's `template` and `price` laid over it."""
    cpus = vm.visible_cpus or vm.type.cpus
    capacity = Resources(
        cpus * 1000,
        _memory_capacity(vm, kubelet),
        vm.gpus if stated.gpus is None else stated.gpus,
        stated.max_pods or kubelet.max_pods,
        max(0, _storage_capacity(vm, kubelet)),
    )
    eviction = Resources(
        memory=int(kubelet.memory_eviction.of(capacity.memory)),
        storage=int(kubelet.storage_eviction.of(capacity.storage)),
    )
    left = capacity.minus(kubelet.reserved or _assumed_reserved(vm, cpus, kubelet)).minus(eviction)
    overrides = {"cpu": stated.cpu, "memory": stated.memory, "storage": stated.ephemeral_storage}
    allocatable = Resources(*(max(0, amount) for amount in left))._replace(
        **{name: amount for name, amount in overrides.items() if amount is not None}
    )

    gpu_type = (stated.gpu_type or vm.gpu_type) if capacity.gpu else ""
    labels = {**kubelet.labels, **_standard_labels(vm, kubelet.os, stated.arch or vm.type.arch)}
    if gpu_type:
        labels[GPU_LABEL] = gpu_type
    elif not capacity.gpu:
        # The autoscaler takes a node with this label and no GPU for one that is not ready yet.
        labels.pop(GPU_LABEL, None)

    listed = PriceList(table or built_in(), prices, region_of(vm.zone) or DEFAULT_REGION, vm.spot)
    quote = own_price(price) if price else listed.vm(vm.type, vm.gpu_type, vm.gpus, vm.disks)
    return Machine(
        type=vm.type.name,
        capacity=Resources(*map(max, capacity, allocatable)),
        allocatable=allocatable,
        price=quote.dollars,
        spot=vm.spot,
        estimated=quote.estimated,
        gpu_type=gpu_type,
        labels=labels | stated.labels,
        taints=kubelet.taints if stated.taints is None else stated.taints,
        extended=kubelet.extended,
        quota=quotas.usage(vm.type, vm.gpu_type, vm.gpus, vm.disks, vm.external_addresses),
        price_sources=quote.sources,
        unneeded_time=kubelet.unneeded_time,
        drain_threshold=kubelet.drain_threshold,
        disks=tuple([(kind, gib) for kind, gib in vm.disks]),
    )


def vm_of(machine: Machine, zone: str) -> Vm:
    """Raises ValueError if the name of its type does not tell its size."""
    disks = tuple([Disk(*disk) for disk in machine.disks]) or (DEFAULT_BOOT_DISK,)
    gpus, addresses = (machine.quota.get(key, 0) for key in ("GPUS_ALL_REGIONS", "IN_USE_ADDRESSES"))
    return Vm(parse_type(machine.type), zone, machine.spot, machine.gpu_type, gpus, disks, None, addresses)


def resizer(like: Machine, zone: str, prices: Prices) -> Callable[[MachineType], Machine]:
    """Gives the node that another machine type would be, if its VM were otherwise made as `like`'s is.

    It differs from the formulas and the list prices as `like` does. A kubelet that reserves clearly less
    than GKE's is taken to reserve the same on any machine. Raises ValueError as `vm_of` does.
    """
    vm, kubelet, unstated = vm_of(like, zone), Kubelet(), Template()
    listed = machine_of(vm, kubelet, unstated, prices, None)
    reserved, usual = (each.capacity.minus(each.allocatable) for each in (like, listed))

    def resized(of: MachineType) -> Machine:
        new = machine_of(replace(vm, type=of, gpus=of.gpus or vm.gpus), kubelet, unstated, prices, None)
        capacity, allocatable = list(like.capacity), list(like.allocatable)
        for k in range(3):
            capacity[k] = new.capacity[k] * like.capacity[k] // (listed.capacity[k] or 1)
            growth = new.capacity[k] - new.allocatable[k] - usual[k]
            allocatable[k] = max(0, capacity[k] - reserved[k] - growth * (reserved[k] >= 0.9 * usual[k]))
        labels = {key: of.name if value == like.type else value for key, value in like.labels.items()}
        if FAMILY_LABEL in labels:
            labels[FAMILY_LABEL] = of.family
        return replace(
            like,
            type=of.name,
            capacity=Resources(*capacity),
            allocatable=Resources(*allocatable),
            price=new.price * like.price / listed.price,
            estimated=new.estimated,
            labels=labels,
            quota=new.quota,
            cover=new.cover,
        )

    return resized


def offline_machine(config: Config, pool: Pool, zone: str = "") -> Machine:
    """A pool's machine from its `template` alone."""
    if pool.template.machine_type is None:
        raise ValueError(
            f"pool {pool.name} does not say what its machines are; "
            "add a line such as `template: {machine_type: e2-standard-4}`"
        )
    vm = _stated_vm(pool.template.machine_type, pool.template, zone)
    return machine_of(vm, Kubelet(), pool.template, config.prices, pool.price)


def named_machine(
    name: str,
    spot: bool = False,
    gpu_type: str = "",
    gpus: int | None = None,
    zone: str = "",
    prices: Prices | None = None,
    table: PriceTable | None = None,
) -> Machine:
    """A machine of this type, with the default boot disk."""
    stated = Template(spot=spot, gpu_type=gpu_type or None, gpus=gpus or None)
    return machine_of(_stated_vm(name, stated, zone), Kubelet(), stated, prices or Prices(), None, table)


def _stated_vm(name: str, stated: Template, zone: str) -> Vm:
    of = parse_type(name)
    attached = int(stated.gpu_type is not None) if stated.gpus is None else stated.gpus
    return Vm(of, zone, stated.spot, of.gpu_type or stated.gpu_type or "", of.gpus or attached)


def _standard_labels(vm: Vm, os: str, arch: str) -> dict[str, str]:
    labels = {
        "kubernetes.io/os": os,
        "kubernetes.io/arch": arch,
        "beta.kubernetes.io/os": os,
        "beta.kubernetes.io/arch": arch,
        TYPE_LABEL: vm.type.name,
    }
    region = region_of(vm.zone)
    if region:
        labels["topology.kubernetes.io/region"] = region
    if vm.zone != region:
        labels[ZONE_LABEL] = labels["topology.gke.io/zone"] = vm.zone
    return labels


def _memory_capacity(vm: Vm, kubelet: Kubelet) -> int:
    """RAM less what the kernel keeps, by the fit that the autoscaler's own GCE provider uses."""
    ram = vm.type.memory_mib
    if kubelet.os == "windows":
        return ram * MIB
    kernel = ram / 64 + 16 + min(0.00175 * ram, 248) + (64 if ram > 3072 else 0) + (8 if ram <= 8192 else 0)
    if kubelet.distribution != "cos":
        kernel += 4
    elif vm.type.arch == "arm64":
        kernel *= 0.9971
    return int((ram - kernel) * KIB) * KIB


def _storage_capacity(vm: Vm, kubelet: Kubelet) -> int:
    if ssds := kubelet.storage_ssds:
        # A line through the file system's measured overhead, which halves from 16 disks up.
        overhead = 0.98 + 6.02 * ssds if ssds <= 8 else 3.14 * ssds
        return int((ssds * LOCAL_SSD_GIB - overhead) * GIB)
    if not kubelet.storage_on_boot_disk or not vm.disks:
        return 0
    gib = vm.disks[0].gib
    if kubelet.distribution == "cos":
        image = 0.015635 * gib + 4.148 + (64 / 1024 if vm.type.arch == "arm64" else 0)
    else:
        image = 0.03083 * gib + 0.171
    return int((gib - image - min(100 / 1024, 0.001 * gib)) * GIB)


def _assumed_reserved(vm: Vm, cpus: int, kubelet: Kubelet) -> Resources:
    ram = vm.type.memory_mib * MIB
    boot_gib = vm.disks[0].gib if vm.disks else 0
    if kubelet.storage_ssds:
        storage_gib = min(25.0 + 25 * kubelet.storage_ssds, 100)
    else:
        storage_gib = min(0.5 * boot_gib, 6 + 0.35 * boot_gib, 100)
    shared_e2 = vm.type.shared_core and vm.type.family == "e2"
    return Resources(
        cpu=_SHARED_E2_RESERVED_CPU if shared_e2 else _tiered(cpus * 1000, _CPU_TIERS),
        memory=255 * MIB if ram < GIB else _tiered(ram, _MEMORY_TIERS),
        storage=int(storage_gib * GIB),
    )


def _tiered(amount: float, tiers: Iterable[tuple[float, float]]) -> int:
    reserved = 0.0
    for size, share in tiers:
        reserved += min(amount, size) * share
        amount = max(0, amount - size)
    return round(reserved)
