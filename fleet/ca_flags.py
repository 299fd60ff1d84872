"""The cluster-autoscaler flags that a configuration needs."""

from fleet.config import Config

RELEASES = tuple(f"1.{minor}" for minor in range(30, 37))

SCAN_INTERVAL = 2.0
UNNEEDED_TIME = 4.0
RECHECK_TIME = 10.0
MAX_DRAINS = 10


def behaviour_flags(config: Config, release: str, holding: bool = True) -> dict[str, str]:
    """Flags other than addresses and files. `holding` is false where Spillway has no cluster to watch."""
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
