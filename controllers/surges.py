"""The patches that detach a pod from its ReplicaSet, and restore it."""

from collections.abc import Iterable, Iterator

import msgspec

from controllers.deletion_costs import cost_annotations, pod_patch
from controllers.patcher import Patch
from fleet.core import marks
from fleet.model.pods import REVISION, Pod, Surge
from fleet.plan import Action, Step


def surge_patches(steps: Iterable[Step], writer: str, now: float) -> Iterator[Patch]:
    """Each names the version of the pod that was planned on."""
    for pod, action in steps:
        yield _detach(pod, writer, now) if action is Action.DETACH else restore(pod, action is Action.FINISH)


def restore(pod: Pod, to_go: bool = False) -> Patch:
    """Its ReplicaSet adopts it again, and deletes one pod: any that is not Ready, or else this if `to_go`."""
    cost = marks.FIRST_TO_GO if to_go else marks.LAST_TO_GO if pod.surge else None
    annotations = {marks.SURGE: None} | ({} if pod.foreign_cost and not to_go else cost_annotations(cost))
    labels = {REVISION: pod.surge.revision} if pod.surge else {}
    return pod_patch(pod.template.namespace, pod.name, pod.version, annotations=annotations, labels=labels)


def _detach(pod: Pod, writer: str, now: float) -> Patch:
    """The ReplicaSet stays its owner, though not its controller, so the pod goes if the Deployment does."""
    surge = msgspec.json.encode(Surge(pod.template.labels[REVISION], round(now), writer)).decode()
    return pod_patch(
        pod.template.namespace,
        pod.name,
        pod.version,
        annotations={marks.SURGE: surge},
        labels={REVISION: None},
        ownerReferences=[{"uid": pod.owner_uid, "controller": False}],
    )
