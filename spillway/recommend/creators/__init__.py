"""What creates the recommended pools, each with no nodes.

A node needs an image, a network, an account and a way to join that Spillway knows nothing of. So wherever
a tool can, it reads those from the pool that the new one is like.
"""

from collections.abc import Sequence

from spillway.recommend.creators import kops, shell, terraform
from spillway.recommend.creators.order import Order

TOOLS = ("terraform", "kops", "gcloud", "gke")


def write(tool: str, orders: Sequence[Order]) -> str:
    if not orders:
        return "# No pool is recommended, so there is nothing to create.\n"
    if tool == "kops":
        return kops.instance_groups(orders)
    return terraform.resources(orders) if tool == "terraform" else shell.script(orders)
