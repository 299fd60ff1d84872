"""What one VM takes of Compute Engine's quotas, under the names that the API gives them."""

from collections import Counter
from collections.abc import Iterable

from fleet.catalog.price_table import LOCAL_SSD
from fleet.catalog.prices import Disk
from fleet.core.machine_types import MachineType

LOCAL_SSD_METRIC = "LOCAL_SSD_TOTAL_GB"
_UNDER_PLAIN_CPUS = ("e2", "n1", "f1", "g1")
_DISK_METRICS = {
    "pd-standard": "DISKS_TOTAL_GB",
    "pd-balanced": "SSD_TOTAL_GB",
    "pd-ssd": "SSD_TOTAL_GB",
    "pd-extreme": "SSD_TOTAL_GB",
    "hyperdisk-balanced": "HDB_TOTAL_GB",
    "hyperdisk-extreme": "HDX_TOTAL_GB",
    "hyperdisk-throughput": "HDT_TOTAL_GB",
    "hyperdisk-ml": "HDML_TOTAL_GB",
    LOCAL_SSD: LOCAL_SSD_METRIC,
}


def usage(of: MachineType, gpu_type: str, gpus: int, disks: Iterable[Disk], addresses: int) -> dict[str, int]:
    """Of the standard quotas, which a Spot VM too draws on unless the project has preemptible ones."""
    cpu_metric = "CPUS" if of.family in _UNDER_PLAIN_CPUS else f"{of.family.upper()}_CPUS"
    model = gpu_type.replace("-tesla", "").replace("h100-80gb", "h100").replace("-", "_").upper()
    taken = Counter({"INSTANCES": 1, "IN_USE_ADDRESSES": addresses})
    taken.update({cpu_metric: of.cpus, "CPUS_ALL_REGIONS": of.cpus})
    taken.update({f"{model}_GPUS": gpus if model else 0, "GPUS_ALL_REGIONS": gpus})
    for disk in disks:
        if disk.type in _DISK_METRICS:
            taken[_DISK_METRICS[disk.type]] += round(disk.gib)
    return dict(+taken)


def is_global(metric: str) -> bool:
    """Whether it is the project's, and not a region's."""
    return metric.endswith(("_ALL_REGIONS", "_GLOBAL"))


def preemptible(metric: str) -> str:
    """The quota that can stand in for a standard one on Spot VMs, or nothing if they always share it."""
    if metric.endswith("CPUS"):
        return "PREEMPTIBLE_CPUS"
    if metric.endswith("_GPUS"):
        return f"PREEMPTIBLE_{metric}"
    return "PREEMPTIBLE_LOCAL_SSD_GB" if metric == LOCAL_SSD_METRIC else ""
