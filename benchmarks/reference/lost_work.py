"""Jobs and grace periods that were cut short."""

from benchmarks.reference.availability import MOVE, ORDER, cause_of
from benchmarks.reference.findings import AS_STOCK, WORSE, Finding
from benchmarks.reference.record import NEVER

TOLERANCE = 2.0


def cut_short(record, rule):
    """A preemption's victims are left out: the script killed those."""
    for pod in record.tenants():
        workload, node = record.workload(pod), record.node_of(pod)
        if pod.started == NEVER or pod.succeeded or not node:
            continue
        ended = min(pod.ended, node.stopped)
        if ended == NEVER or (node.preempted and node.stopped <= pod.ended and pod.evicted == NEVER):
            continue
        had, needed = max(0, ended - pod.deleted), min(workload.stops_in, workload.grace)
        if workload.runs_for:
            if cause_of(record, pod, pod.deleted) == MOVE:
                detail = (
                    f"stopped on {node.name} after {ended - pod.started:.0f} s of {workload.runs_for:.0f} s"
                )
                yield Finding(ended, "job-cut-short", pod.name, detail)
        elif node.stopped < pod.deleted and pod.evicted == NEVER:
            yield Finding(ended, "undrained", pod.name, f"{node.name} was deleted while it ran")
        elif had < needed - TOLERANCE and not (node.preempted and node.stopped <= pod.ended):
            stopping = pod.deleted < pod.evicted - ORDER
            why = "it was already stopping" if stopping else rule.objection(node, pod.evicted)
            detail = f"had {had:.0f} s of the {needed:.0f} s that it needs to stop, on {node.name}; "
            detail += why or "stock would move it too"
            yield Finding(ended, "grace-cut-short", pod.name, detail, WORSE if why else AS_STOCK)
