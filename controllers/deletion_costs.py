"""The patches that set a pod's deletion cost, or take ours off."""

from collections.abc import Iterable, Iterator

from controllers.patcher import Patch
from controllers.view import View
from fleet.core import marks
from fleet.model.pods import Pod

_STRATEGIC = "application/strategic-merge-patch+json"


def cost_patches(view: View, costs: Iterable[tuple[Pod, int | None]]) -> Iterator[Patch]:
    for planned, cost in costs:
        pod = view.pod(planned.uid)
        if not (pod is None or pod.terminating or pod.outgoing or pod.foreign_cost or pod.cost == cost):
            yield pod_patch(pod.template.namespace, pod.name, pod.version, annotations=cost_annotations(cost))


def cost_annotations(cost: int | None) -> dict[str, str | None]:
    return dict.fromkeys((marks.DELETION_COST, marks.OUR_DELETION_COST), None if cost is None else str(cost))


def pod_patch(namespace: str, name: str, version: str, **metadata: object) -> Patch:
    body = {"metadata": {"resourceVersion": version, **metadata}}
    return Patch(f"/api/v1/namespaces/{namespace}/pods/{name}", body, _STRATEGIC)
