"""What a configuration asks of the place where it runs."""

import os

from fleet.config import Config
from fleet.model.reasons import Notice


def has_cluster(config: Config) -> bool:
    """Answers as `controllers.kube.connect` would, without the half second that importing it takes."""
    return bool(config.kubernetes.kubeconfig or os.environ.get("KUBERNETES_SERVICE_HOST"))


def cluster_notices(config: Config) -> list[Notice]:
    """The settings that do nothing unless Spillway can see the cluster."""
    idle = {
        "headroom": config.headroom,
        "load": config.load,
        "utilisation": any(pool.utilisation for pool in config.pools),
        "freezes": config.freezes or any(pool.freezes for pool in config.pools),
        "roll": any(pool.roll for pool in config.pools),
        "max_age": any(pool.max_age for pool in config.pools),
    }
    message = "it does nothing without a cluster; set kubernetes.kubeconfig, or run in a pod"
    return [Notice("needs-cluster", key, message) for key, given in idle.items() if given]
