"""The patch that gives a node the marks it should carry of ours, and changes nothing of anyone else's."""

from collections.abc import Iterator, Mapping
from typing import Any

from controllers.kube import JSON_PATCH
from controllers.patcher import Patch
from fleet.core import marks
from fleet.core.constraints import Taint
from fleet.load import crane
from fleet.model.nodes import Node
from fleet.plan import NodeMarks

_LIFTED = (marks.HOT, marks.BUSY, marks.CLOSED)
"""The taints that would keep pods off a node for good, if the replica that placed them stopped."""


def node_path(name: str) -> str:
    return f"/api/v1/nodes/{name}"


def mark(node: Node, wanted: NodeMarks, writer: str = "") -> Patch | None:
    """`writer` names this replica. It is noted beside the taints that it alone lifts on stopping."""
    ours = _our_annotations(node.annotations)
    theirs = node.annotations.keys() - ours.keys()
    annotations = dict(wanted.annotations)
    if writer:  # These are the provider's and the operator's, and only cleanup takes them off here.
        annotations |= {key: ours[key] for key in (marks.DELETING, marks.REPLACE) if key in ours}
    if wanted.state == marks.RELEASED:
        annotations[marks.STATE] = marks.RELEASED
    elif wanted.state == marks.HELD and not marks.is_held_by_user(node.annotations):
        annotations |= {marks.STATE: marks.HELD, marks.FORMAT: marks.VERSION}
    if not theirs.isdisjoint(crane.KEYS):
        annotations = {k: v for k, v in annotations.items() if k != crane.MARK and k not in crane.KEYS}
    if any(taint in _LIFTED for taint in wanted.taints):
        annotations[marks.WRITER] = writer
    return _patch(node, ours, annotations, wanted.taints)


def lift_taints(node: Node, writer: str) -> Patch | None:
    """Take off the taints that keep pods away, if this replica placed them."""
    if node.annotations.get(marks.WRITER) != writer:
        return None
    kept = tuple(taint for taint in node.taints if marks.is_ours(taint) and taint not in _LIFTED)
    return _patch(node, {marks.WRITER: writer}, {}, kept)


def _our_annotations(annotations: Mapping[str, str]) -> dict[str, str]:
    ours = {key: value for key, value in annotations.items() if key.startswith(marks.PREFIX)}
    if marks.is_old_hold(annotations) and annotations.get(marks.SCALE_DOWN_DISABLED) == "true":
        ours[marks.SCALE_DOWN_DISABLED] = "true"
    if crane.MARK in ours:
        ours |= {key: annotations[key] for key in crane.KEYS if key in annotations}
    return ours


def _patch(node: Node, old: dict[str, str], new: dict[str, str], taints: tuple[Taint, ...]) -> Patch | None:
    steps = [*_annotation_steps(node, old, new), *_taint_steps(node, taints)]
    if not steps:
        return None
    # Replaced rather than tested, the version gives a plain 409 when it is out of date.
    version = {"op": "replace", "path": "/metadata/resourceVersion", "value": node.version}
    return Patch(node_path(node.name), [version, *steps], JSON_PATCH)


def _annotation_steps(node: Node, old: dict[str, str], new: dict[str, str]) -> Iterator[dict[str, Any]]:
    if new and not node.annotations:
        yield {"op": "add", "path": "/metadata/annotations", "value": {}}
    for key in sorted(key for key in old | new if old.get(key) != new.get(key)):
        path = "/metadata/annotations/" + key.replace("/", "~1")
        yield {"op": "add", "path": path, "value": new[key]} if key in new else {"op": "remove", "path": path}


def _taint_steps(node: Node, wanted: tuple[Taint, ...]) -> Iterator[dict[str, Any]]:
    """By position, so that other taints keep the fields we do not read, such as when they were added."""
    for index, taint in reversed(list(enumerate(node.taints))):
        if marks.is_ours(taint) and taint not in wanted:
            yield {"op": "remove", "path": f"/spec/taints/{index}"}
    if wanted and not node.taints:
        yield {"op": "add", "path": "/spec/taints", "value": []}
    for taint in dict.fromkeys(wanted):
        if taint not in node.taints:
            yield {"op": "add", "path": "/spec/taints/-", "value": taint._asdict()}
