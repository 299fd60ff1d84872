"""Which nodes are out of date, and which are due to be replaced whatever that saves."""

import math

from fleet.core import marks, quantity
from fleet.model.nodes import NodeInfo

STALE = "it is not on its MIG's current template"


def is_stale(info: NodeInfo) -> bool:
    return bool(info.group and info.node.provider_id in info.group.stale)


def is_asked_for(info: NodeInfo) -> bool:
    return info.node.annotations.get(marks.REPLACE, "false").strip().lower() != "false"


def expiry(info: NodeInfo) -> float:
    return info.node.created + info.pool.max_age if info.pool and info.pool.max_age else math.inf


def cause(info: NodeInfo, now: float) -> str:
    """Why an elastic node is due to be replaced, if it is."""
    if not (info.elastic and (pool := info.pool)):
        return ""
    if is_asked_for(info):
        return "someone has asked for that"
    if pool.roll and is_stale(info):
        return STALE
    if pool.max_age and now >= expiry(info):
        return f"it is older than its pool's max_age of {quantity.show_seconds(pool.max_age)}"
    return ""
