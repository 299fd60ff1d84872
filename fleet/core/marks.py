"""Everything Spillway writes on nodes and pods. These are a stored format: later releases must read them."""

from collections.abc import Mapping

from fleet.core.constraints import Taint

Annotations = tuple[tuple[str, str], ...]

PREFIX = "spillway/"

SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
STATE = PREFIX + "state"
"""Node annotation."""
FORMAT, VERSION = PREFIX + "format", "2"
"""Node annotation beside `held`. Format 1 had none, and wrote scale-down-disabled there."""
HELD, RELEASED = "held", "released"
REPLACES = PREFIX + "replacement"
"""Node annotation on a node that is being replaced: the purchase it waits for, as JSON."""
REPLACE = PREFIX + "replace"
"""Node annotation: someone has asked for it to be replaced."""
PAUSED_UNTIL = PREFIX + "paused-until"
"""Annotation with the time, in ISO 8601, at which a pause ends."""
DELETING = PREFIX + "deleting"
"""Node annotation: the autoscaler asked for its deletion. It repeats the value of that drain's taint."""
WRITER = PREFIX + "writer"
"""Node annotation beside a load taint or `CLOSED`: the replica that placed it, and lifts it on stopping."""

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
OUR_DELETION_COST = PREFIX + "deletion-cost"
"""Pod annotation repeating the cost we set. A cost that differs from it is someone else's."""
SURGE = PREFIX + "surge"
"""Pod annotation while it is detached from its ReplicaSet: the label that it has lost, and when, as JSON."""
FIRST_TO_GO = -(2**31 - 1)
"""The deletion cost of a pod whose successor is available."""
LAST_TO_GO = 2**31 - 1
"""That of a pod whose surge is undone, until its ReplicaSet has deleted another."""

PLACEHOLDER = PREFIX + "headroom"
"""Label on placeholder pods and their Deployments; its value names the headroom entry."""
PLACEHOLDER_PRIORITY = -10

# The autoscaler leaves taints under this prefix out of its templates, so new nodes are not born with them.
TAINT_PREFIX = "status-taint.cluster-autoscaler.kubernetes.io/spillway-"
ELASTIC = Taint(TAINT_PREFIX + "elastic", "true", "PreferNoSchedule")
LAST = Taint(TAINT_PREFIX + "last", "true", "PreferNoSchedule")
STEERING = (ELASTIC, LAST)
BUSY = Taint(TAINT_PREFIX + "busy", "true", "PreferNoSchedule")
HOT = Taint(TAINT_PREFIX + "hot", "true", "NoSchedule")
CLOSED = Taint(TAINT_PREFIX + "closed", "true", "NoSchedule")
"""On a node whose pods are being moved, so that no more arrive to be moved with them; and in a rollout."""
STARTING = Taint(
    "startup-taint.cluster-autoscaler.kubernetes.io/spillway-starting", "true", "PreferNoSchedule"
)
"""Has the autoscaler go on waiting for a node, and keeps no driver's installer off it."""

DRAINING_TAINT = "ToBeDeletedByClusterAutoscaler"
"""The autoscaler's own mark on a node that it is removing."""
CANDIDATE_TAINT = "DeletionCandidateOfClusterAutoscaler"
"""Its soft taint on a node that it has found unneeded."""


def is_ours(taint: Taint) -> bool:
    return taint.key.startswith(TAINT_PREFIX) or taint.key == STARTING.key


def is_held_by_user(annotations: Mapping[str, str]) -> bool:
    return annotations.get(SCALE_DOWN_DISABLED) == "true" and not is_old_hold(annotations)


def is_old_hold(annotations: Mapping[str, str]) -> bool:
    """Whether a node is held in format 1, so that its scale-down-disabled annotation is ours."""
    return annotations.get(STATE) == HELD and FORMAT not in annotations
