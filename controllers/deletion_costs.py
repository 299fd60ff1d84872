"""The patches that set a pod's deletion cost, or take ours off."""

from collections.abc import Iterable, Iterator

from controllers.kube import MERGE_PATCH
from controllers.patcher import Patch
from controllers.view import View
from fleet.core import marks
from fleet.model.pods import Pod


def cost_patches(view: View, costs: Iterable[tuple[Pod, int | None]]) -> Iterator[Patch]:
    for planned, cost in costs:
        pod = view.pod(planned.uid)
        if pod is None or pod.terminating or pod.foreign_cost or pod.cost == cost:
            continue
        text = None if cost is None else str(cost)
        annotations = {marks.DELETION_COST: text, marks.OUR_DELETION_COST: text}
        yield annotate(pod.template.namespace, pod.name, pod.version, annotations)


def annotate(namespace: str, name: str, version: str, annotations: dict[str, str | None]) -> Patch:
    body = {"metadata": {"resourceVersion": version, "annotations": annotations}}
    return Patch(f"/api/v1/namespaces/{namespace}/pods/{name}", body, MERGE_PATCH)
