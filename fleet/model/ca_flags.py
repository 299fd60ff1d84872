"""The cluster-autoscaler flags that a configuration needs."""

import re
from collections.abc import Sequence

from fleet.config import Config
from fleet.model.autoscaler import flags_in

RELEASES = tuple(f"1.{minor}" for minor in range(30, 37))

SCAN_INTERVAL = 2.0
UNNEEDED_TIME = 1.0
RECHECK_TIME = 10.0
MAX_DRAINS = 10


def release_of(version: str) -> str:
    """`1.36` for `v1.36.1`. Raises ValueError for a release that is not supported."""
    match = re.fullmatch(r"v?(1\.[0-9]+)(\.[0-9]+.*)?", version.strip())
    if not match or match[1] not in RELEASES:
        raise ValueError(f"{version[:40]!r} is not a supported release; use {RELEASES[0]} to {RELEASES[-1]}")
    return match[1]


def behaviour_flags(config: Config, holding: bool = True) -> dict[str, str]:
    """Flags other than addresses and files. `holding` is false where Spillway has no cluster to watch.

    Every supported release takes the same ones.
    """
    flags = {
        "cloud-provider": "externalgrpc",
        "expander": "grpc,least-waste",
        "enforce-node-group-min-size": "true",
        "scan-interval": f"{SCAN_INTERVAL:g}s",
    }
    if holding and config.features.hold_and_release:
        # Spillway decides when a node goes, so the autoscaler should agree at once, however full it is.
        flags |= {
            "scale-down-utilization-threshold": "1.01",
            "scale-down-gpu-utilization-threshold": "1.01",
            "scale-down-unneeded-time": f"{UNNEEDED_TIME:g}s",
            "scale-down-delay-after-add": "0s",
            "scale-down-delay-after-delete": "0s",
            "scale-down-delay-type-local": "true",
            "unremovable-node-recheck-timeout": f"{RECHECK_TIME:g}s",
            "max-drain-parallelism": str(MAX_DRAINS),
        }
    return flags


def read_flags(words: Sequence[str]) -> dict[str, str]:
    """The flags of a command line. As in the autoscaler, the last of a repeated flag counts."""
    return dict(flags_in(words))
