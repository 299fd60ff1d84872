"""Machine types, and instance templates as cluster installers write them."""

import re
from collections.abc import Mapping, Sequence

from sandbox.emulator.state import Json, is_spot

RESERVATION_KEY = "compute.googleapis.com/reservation-name"
_SHARED_CORE = {
    "e2-micro": (2, 1024),
    "e2-small": (2, 2048),
    "e2-medium": (2, 4096),
    "f1-micro": (1, 614),
    "g1-small": (1, 1740),
}
_GIB_PER_CPU = {"standard": 4.0, "highmem": 8.0, "highcpu": 1.0}
_ODD_GIB_PER_CPU = {
    "n1": {"standard": 3.75, "highmem": 6.5, "highcpu": 0.9},
    "c4": {"standard": 3.75, "highmem": 7.75, "highcpu": 2.0},
    **{family: {"highcpu": 2.0} for family in ("c2d", "c3", "c3d", "c4a", "n4")},
}
_ARM = ("t2a", "c4a")
_DISK_QUOTAS = {"pd-standard": "DISKS_TOTAL_GB", "hyperdisk-balanced": "HDB_TOTAL_GB"}
_L4_GPUS = {24: 2, 48: 4, 96: 8}


def machine_type(name: str) -> Json | None:
    """A machine type's resource, worked out from its name. Any family and size is taken to exist."""
    family = name.split("-")[0]
    gpus: tuple[str, int] | None = None
    shared = name in _SHARED_CORE
    if shared:
        cpus, mib = _SHARED_CORE[name]
    elif match := re.fullmatch(r"(?:\w+-)?custom-(\d+|micro|small|medium)-(\d+)(?:-ext)?", name):
        shared = not match[1].isdecimal()
        cpus, mib = 2 if shared else int(match[1]), int(match[2])
    elif match := re.fullmatch(r"a2-highgpu-(\d)g", name):
        gpus = "nvidia-tesla-a100", int(match[1])
        cpus, mib = 12 * gpus[1], 85 * 1024 * gpus[1]
    elif match := re.fullmatch(r"\w+-(standard|highmem|highcpu)-(\d+)", name):
        cpus = int(match[2])
        mib = round(cpus * 1024 * (_GIB_PER_CPU | _ODD_GIB_PER_CPU.get(family, {}))[match[1]])
        gpus = ("nvidia-l4", _L4_GPUS.get(cpus, 1)) if family == "g2" else None
    else:
        return None
    resource: Json = {"name": name, "guestCpus": cpus, "memoryMb": mib, "isSharedCpu": shared}
    if family in _ARM:
        resource["architecture"] = "ARM64"
    if gpus:
        resource["accelerators"] = [{"guestAcceleratorType": gpus[0], "guestAcceleratorCount": gpus[1]}]
    return resource


def instance_template(
    machine: str = "e2-medium",
    *,
    spot: bool = False,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[str] = (),
    reserved: str = "",
    kube_env: bool = True,
    gpus: Mapping[str, int] | None = None,
    disk_gb: int = 100,
    disk_type: str = "pd-standard",
    local_ssds: int = 0,
    external_ip: bool = False,
    reservation: str = "",
) -> Json:
    """A template's `properties`. Labels, taints (`key=value:Effect`) and `reserved` go into its kube-env.

    With a `reservation`, its VMs can be made only in the one of that name.
    """
    settings = {
        "arch": "arm64" if machine.split("-")[0] in _ARM else "amd64",
        "os": "linux",
        "os_distribution": "cos",
        "node_labels": ",".join(f"{key}={value}" for key, value in (labels or {}).items()),
        "node_taints": ",".join(taints),
        "kube_reserved": reserved,
    }
    text = "AUTOSCALER_ENV_VARS: " + ";".join(f"{key}={value}" for key, value in settings.items() if value)
    disk = {"diskSizeGb": str(disk_gb), "diskType": disk_type}
    scratch = {"type": "SCRATCH", "initializeParams": {"diskType": "local-ssd"}}
    affinity = {
        "consumeReservationType": "SPECIFIC_RESERVATION",
        "key": RESERVATION_KEY,
        "values": [reservation],
    }
    return ({"reservationAffinity": affinity} if reservation else {}) | {
        "machineType": machine,
        "metadata": {"items": [{"key": "kube-env", "value": text + "\n"}] if kube_env else []},
        "disks": [{"boot": True, "type": "PERSISTENT", "initializeParams": disk}, *[scratch] * local_ssds],
        "networkInterfaces": [{"accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]} if external_ip else {}],
        "guestAccelerators": [
            {"acceleratorType": kind, "acceleratorCount": count} for kind, count in (gpus or {}).items()
        ],
        "scheduling": {"provisioningModel": "SPOT" if spot else "STANDARD", "preemptible": spot},
    }


def quota_needed(properties: Json, machine: Json, spot_has_quota: bool) -> dict[str, int]:
    """What one VM takes of each quota. Spot VMs use the ordinary ones unless they have their own."""
    family = properties["machineType"].split("-")[0]
    prefix = "PREEMPTIBLE_" if spot_has_quota and is_spot(properties) else ""
    plain = prefix or family in ("e2", "n1", "f1", "g1", "g2", "custom")
    needed = {"INSTANCES": 1, f"{prefix}CPUS" if plain else f"{family.upper()}_CPUS": machine["guestCpus"]}
    attached = [
        (gpu["acceleratorType"], gpu["acceleratorCount"]) for gpu in properties.get("guestAccelerators", [])
    ]
    built_in = [
        (gpu["guestAcceleratorType"], gpu["guestAcceleratorCount"]) for gpu in machine.get("accelerators", [])
    ]
    for kind, count in attached + built_in:
        needed[f"{prefix}{kind.replace('tesla-', '').replace('-', '_').upper()}_GPUS"] = count
    needed["CPUS_ALL_REGIONS"] = machine["guestCpus"]
    needed["GPUS_ALL_REGIONS"] = sum(count for _, count in attached + built_in)
    interfaces = properties.get("networkInterfaces", [])
    needed["IN_USE_ADDRESSES"] = sum(len(each.get("accessConfigs", [])) for each in interfaces)
    for disk in properties.get("disks", []):
        made = disk.get("initializeParams", {})
        if disk.get("type") == "SCRATCH":
            metric, gb = "PREEMPTIBLE_LOCAL_SSD_GB" if prefix else "LOCAL_SSD_TOTAL_GB", 375
        else:
            metric = _DISK_QUOTAS.get(made.get("diskType", "pd-standard"), "SSD_TOTAL_GB")
            gb = int(made.get("diskSizeGb", 0))
        needed[metric] = needed.get(metric, 0) + gb
    return {metric: amount for metric, amount in needed.items() if amount}
