"""The cluster-autoscaler flags that the model understands, at their defaults in 1.36."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fleet.core import quantity


class Flags(NamedTuple):
    """Each field is the flag of the same name. Durations are in seconds."""

    scan_interval: float = 10.0
    frequent_loops_enabled: bool = True
    scale_down_unneeded_time: float = 600.0
    scale_down_delay_after_add: float = 600.0
    scale_down_delay_type_local: bool = False
    scale_down_utilization_threshold: float = 0.5
    scale_down_gpu_utilization_threshold: float = 0.5
    unremovable_node_recheck_timeout: float = 300.0
    node_delete_delay_after_taint: float = 5.0
    new_pod_scale_up_delay: float = 0.0
    max_scale_down_parallelism: int = 10
    max_drain_parallelism: int = 1
    max_bulk_soft_taint_count: int = 10
    max_nodes_per_scaleup: int = 1000
    enforce_node_group_min_size: bool = False


def parse(given: Mapping[str, str]) -> Flags:
    """Read flags as the autoscaler is given them, passing over those that play no part in the model."""
    values: dict[str, Any] = {}
    for name, default in Flags._field_defaults.items():
        if (text := given.get(name.replace("_", "-"))) is None:
            continue
        if isinstance(default, bool):
            values[name] = text == "true"
        else:
            values[name] = quantity.seconds(text) if text[-1].isalpha() else type(default)(text)
    return Flags(**values)
