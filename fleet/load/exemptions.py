"""When a hot node has to take a pod all the same.

A taint closes a node to every pod, so an exemption opens it to every pod. Each opening is therefore brief and
is repeated only now and then: a pod that can never start must not keep the whole cluster open.
"""

from collections import defaultdict
from collections.abc import Iterator

from fleet import tuning
from fleet.core import marks
from fleet.core.constraints import SYSTEM_PRIORITY, tolerates
from fleet.core.resources import total
from fleet.model.limits import Allowance
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod, PodTemplate
from fleet.model.reasons import Notice
from fleet.model.snapshot import Snapshot
from fleet.scheduling import filters
from fleet.scheduling.allocatable import NextNodes
from fleet.state import State


def openings(
    snapshot: Snapshot, state: State, next_nodes: NextNodes, hot: list[NodeInfo]
) -> dict[str, Notice]:
    """Of the hot nodes, the coolest first, those to leave open just now, each with the reason."""
    earlier, state.exemptions = state.exemptions, {}
    infos = [i.but(barring=tuple([t for t in i.barring if t != marks.HOT])) for i in hot if not i.leaving]

    def attempt(key: str, delay: float = 0.0) -> int | None:
        """Which round something is in that has been asked about in every pass, once its delay is over."""
        began = state.exemptions.setdefault(key, earlier.get(key, state.now)) + delay
        if not state.reached(began):
            return None
        state.reached(state.now + tuning.EXEMPTION_ROUND - (state.now - began) % tuning.EXEMPTION_ROUND)
        return int((state.now - began) % tuning.EXEMPTION_RETRY // tuning.EXEMPTION_ROUND)

    found = []
    # The DaemonSet controller creates no pod for a closed node, so there is none to find pending.
    barred = [each for each in snapshot.cluster.daemon_sets if not _gets_in(each.template)]
    for info in infos:
        for each in filters.missing_daemons(info, barred):
            if attempt(f"{info.name} {each.template.workload}") == 0:
                found.append((info.name, f"DaemonSet {each.namespace}/{each.name} lacks its pod there"))
    for pods, delay, why in _waiting(snapshot, next_nodes) if infos else ():
        first = min(pods, key=lambda pod: (pod.created, pod.name))
        round_ = attempt(f"{first.uid} {delay}", delay)
        if round_ is not None and round_ < len(tuning.EXEMPTION_WIDTHS):
            names = _least_busy(infos, first.template, len(pods), tuning.EXEMPTION_WIDTHS[round_])
            found += [(name, f"pod {first.key} {why}") for name in names]
    return {name: Notice("load-relief", name, f"too busy, but open because {why}") for name, why in found}


def _waiting(snapshot: Snapshot, next_nodes: NextNodes) -> Iterator[tuple[list[Pod], float, str]]:
    """The pods of each template that a taint keeps out, how long they have to wait, and why they get in."""
    waiting, allowance = defaultdict(list), Allowance.of(snapshot)
    # Expendable pods count too, since no node is ever bought for them.
    for pod in snapshot.cluster.pending:
        if pod.unschedulable and not (pod.terminating or pod.template.placeholder or pod.template.per_node):
            waiting[pod.template].append(pod)
    for template, pods in waiting.items():
        groups = (info.group for info in next_nodes.takers(template) if not template.expendable)
        if _gets_in(template):
            continue
        if template.priority >= SYSTEM_PRIORITY:
            yield pods, 0.0, "is critical"
        elif snapshot.config.load and snapshot.config.load.strict:
            continue
        elif any(g and g.can_grow and (allowance.room(g)[0] or snapshot.coming[g.id]) for g in groups):
            yield pods, tuning.EXEMPTION_PATIENCE, "has waited too long for a new node"
        else:
            yield pods, tuning.EXEMPTION_GRACE, "is pending and no pool can grow for it"


def _gets_in(template: PodTemplate) -> bool:
    return tolerates(template.tolerations, marks.HOT)


def _least_busy(infos: list[NodeInfo], template: PodTemplate, count: int, width: float) -> list[str]:
    """Enough of `infos` for `count` pods, times `width`. Those that need preemption come last."""
    roomy, crowded, needed = list[str](), list[str](), 0
    for info in (each for each in infos if each.usable and filters.allows(each, template)):
        if filters.has_room(info.free, template.requests):
            roomy.append(info.name)
            if count > 0:
                count -= filters.copies(info.free, template.requests)
                needed += 1
            if count <= 0 and len(roomy) >= needed * width:
                return roomy
        elif len(crowded) < width:
            lesser = total(
                [p.template.requests for p in info.pods if p.template.priority < template.priority]
            )
            if filters.has_room(info.free.plus(lesser), template.requests):
                crowded.append(info.name)
    return roomy + crowded if count > 0 or width > 1 else roomy
