"""What the cluster-autoscaler beside us will and will not do, as its version and flags say."""

from collections.abc import Collection

from fleet.constraints import Taint

_STARTUP = (
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
_STATUS = ("status-taint.cluster-autoscaler.kubernetes.io/",)


def is_temporary(taint: Taint, keys: Collection[str] = ()) -> bool:
    """Whether the autoscaler leaves a taint out of its templates. `keys` are those that its flags name."""
    return taint.key.startswith(_STARTUP + _STATUS) or taint.key in keys
