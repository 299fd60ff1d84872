"""kOps InstanceGroups."""

from collections.abc import Sequence

import yaml

from spillway.recommend.creators.order import Order, taint_text
from spillway.recommend.siblings import KOPS_POOL

_HEADER = """\
# Create these with `kops create -f FILE`, and then `kops update cluster --yes`.
# First compare each with `kops get ig NAME -o yaml` of the group that it is like. Copy from there what
# no node shows: its image, subnets and rootVolumeType, and any other settings.
"""


def instance_groups(orders: Sequence[Order]) -> str:
    return _HEADER + "".join(
        f"---\n# {o.title}\n{yaml.safe_dump(_group(o), sort_keys=False)}" for o in orders
    )


def _group(order: Order) -> dict[str, object]:
    vm = order.vm
    attached = [{"acceleratorType": vm.gpu_type, "acceleratorCount": vm.gpus}] if vm.gpus else []
    optional = {
        "gcpProvisioningModel": "SPOT" * vm.spot,
        "guestAccelerators": attached,
        "taints": [taint_text(taint).replace("=:", ":") for taint in order.taints],
    }
    spec = {
        "role": "Node",
        "machineType": vm.type.name,
        "minSize": 0,
        "maxSize": order.max,
        "zones": sorted(order.migs),
        "rootVolumeSize": vm.disks[0].gib,
        "nodeLabels": {KOPS_POOL: order.name, **order.labels},
    }
    return {
        "apiVersion": "kops.k8s.io/v1alpha2",
        "kind": "InstanceGroup",
        "metadata": {"name": order.name, "labels": {"kops.k8s.io/cluster": order.cluster}},
        "spec": spec | {key: value for key, value in optional.items() if value},
    }
