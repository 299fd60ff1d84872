"""The cluster-autoscaler flags that the model understands, at their defaults in 1.36."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fleet.model.autoscaler import meaning

_DURATIONS = ("_interval", "_time", "_add", "_timeout", "_taint", "_delay")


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
    max_pod_eviction_time: float = 120.0
    max_scale_down_parallelism: int = 10
    max_drain_parallelism: int = 1
    max_bulk_soft_taint_count: int = 10
    max_nodes_per_scaleup: int = 1000
    enforce_node_group_min_size: bool = False


def parse(given: Mapping[str, str]) -> Flags:
    """Read flags as the autoscaler is given them, passing over those that play no part in the model.

    Raises ValueError.
    """
    values: dict[str, Any] = {}
    for name, default in Flags._field_defaults.items():
        if (text := given.get(flag := name.replace("_", "-"))) is None:
            continue
        value, timed = meaning(text), name.endswith(_DURATIONS)
        if isinstance(default, bool):
            valid, example = value in (True, False), "true"
        else:
            valid = type(value) is float and 0 <= value <= 1e9 and (not value or text[-1].isalpha() == timed)
            example = "10m" if timed else default
        if not valid or (name == "scan_interval" and not value):
            raise ValueError(f"--{flag}={text[:40]} cannot be read; write it like --{flag}={example}")
        values[name] = type(default)(value)
    return Flags(**values)
