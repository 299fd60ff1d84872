"""Takes back every mark that Spillway made, and only those."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from controllers import node_marks, pause, placeholders
from controllers.deletion_costs import pod_patch
from controllers.kube import Kube, KubeError
from controllers.objects import our_cost, our_surge
from controllers.patcher import Patch
from controllers.view import NODES, PODS
from controllers.wire import Marked
from fleet.core import marks
from fleet.core.constraints import Taint
from fleet.core.resources import NOTHING
from fleet.model.nodes import Node
from fleet.model.pods import REVISION
from fleet.plan import NodeMarks

ATTEMPTS = 5


@dataclass
class Cleaned:
    nodes: list[str] = field(default_factory=list)
    pods: list[str] = field(default_factory=list)
    placeholders: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def cleanup(kube: Kube) -> Cleaned:
    """One refusal does not stop the rest. Raises KubeError if it cannot list; running it again is safe."""
    cleaned = Cleaned()
    cleaned.nodes += _sweep(kube, NODES.path, _unmark_node, cleaned.failures)
    cleaned.pods += _sweep(kube, PODS.path, _unmark_pod, cleaned.failures)
    try:
        cleaned.placeholders += placeholders.remove(kube)
        if pause.read(kube):
            pause.write(kube, None)
    except KubeError as error:
        cleaned.failures.append(str(error))
    return cleaned


def _sweep(
    kube: Kube, path: str, unmark: Callable[[Marked], Patch | None], failures: list[str]
) -> Iterator[str]:
    # A listing expires after a few minutes, so it is read to its end before the slow part begins.
    for each in [each for each in kube.list(path, Marked) if unmark(each)]:
        try:
            if _clean(kube, path, each, unmark):
                yield "/".join(filter(None, (each.metadata.namespace, each.metadata.name)))
        except KubeError as error:
            if error.status == 0:
                raise
            failures.append(str(error))


def _clean(kube: Kube, path: str, found: Marked, unmark: Callable[[Marked], Patch | None]) -> bool:
    for _attempt in range(ATTEMPTS):
        patch = unmark(found)
        if patch is None:
            return False
        try:
            kube.patch(*patch)
            return True
        except KubeError as error:
            if error.status not in (404, 409):
                raise
        collection, _, name = patch.path.rpartition("/")
        newer = next(kube.list(collection, Marked, fieldSelector=f"metadata.name={name}"), None)
        if newer is None:
            return False
        found = newer
    raise KubeError(409, f"{path}/{found.metadata.name} keeps changing; is Spillway still running?")


def _unmark_node(found: Marked) -> Patch | None:
    meta = found.metadata
    taints = tuple(Taint(each.key, each.value, each.effect) for each in found.spec.taints)
    node = Node(
        meta.name, NOTHING, annotations=meta.annotations, taints=taints, version=meta.resource_version
    )
    return node_marks.mark(node, NodeMarks())


def _unmark_pod(found: Marked) -> Patch | None:
    meta = found.metadata
    keys = [key for key in (marks.OUR_DELETION_COST, marks.SURGE) if key in meta.annotations]
    if not keys:
        return None
    keys += [marks.DELETION_COST] * (our_cost(meta.annotations) is not None)
    labels = {REVISION: surge.revision} if (surge := our_surge(meta.annotations)) else {}
    notes = dict.fromkeys(keys)
    return pod_patch(meta.namespace, meta.name, meta.resource_version, annotations=notes, labels=labels)
