"""Answers questions about a pod or a node, from the last pass and the journal."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from fleet.disruption.causes import UNSURE, Causes
from fleet.model.journal import Entries
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod
from fleet.model.snapshot import Snapshot
from fleet.plan import Plan
from fleet.scale_up.waiting import Waiting
from fleet.scheduling.simulation import Simulation
from fleet.state import State
from provider.compute import name_in
from spillway import answers, report
from spillway.survey import Survey

MOST_TRIED = 20


def nodes(seen: Survey, state: State, infos: Sequence[NodeInfo]) -> list[report.NodeReport]:
    """The dearest of those whose reason may hide a stricter one are looked into."""
    reports, causes = [seen.node(info) for info in infos], Causes(seen.snapshot, seen.plan, state)
    for each in sorted((r for r in reports if r.code in UNSURE), key=lambda r: -r.cost)[:MOST_TRIED]:
        each.code, each.reason = causes.of(each.name)
    return reports


def gone(entries: Entries, name: str, now: float) -> answers.Gone:
    departure = next((each for each in reversed(entries.departures) if each.node == name), None)
    moves = [m for m in entries.moves if departure and m.source == name and m.at >= departure.created]
    return answers.Gone(now, departure, moves)


class Inquiry:
    """`gated` are the pods that the snapshot leaves out, and `ordered` gives the time of a VM's order."""

    def __init__(
        self,
        snapshot: Snapshot,
        plan: Plan,
        entries: Entries,
        gated: Iterable[Pod] = (),
        ordered: Callable[[str], float | None] = lambda _: None,
    ) -> None:
        self._snapshot, self._entries, self._gated, self._ordered = snapshot, entries, gated, ordered
        self._simulation = Simulation(snapshot, plan.policy.valuation.next_nodes, barred=plan.hot_nodes.hot)

    def pods(self, namespace: str, name: str) -> list[answers.Pod]:
        """With no namespace, the pods of that name in any. Only a single match is gone into."""
        cluster = self._snapshot.cluster
        placed = (pod for info in cluster.nodes.values() for pod in info.pods)
        live = {pod.key: pod for pod in (*self._gated, *cluster.pending, *placed) if pod.name == name}
        past = (key for move in self._entries.moves for key in (move.pod, move.successor))
        keys = {*live, *(key for key in past if key and key.partition("/")[2] == name)}
        found = sorted(key for key in keys if namespace in ("", key.partition("/")[0]))
        return [self._pod(key, live.get(key), len(found) == 1) for key in found[: answers.MOST_PODS]]

    def _pod(self, key: str, pod: Pod | None, fully: bool) -> answers.Pod:
        moves = (each for each in reversed(self._entries.moves) if key in (each.pod, each.successor))
        # A later pod of a StatefulSet has the name of one that moved.
        move = next((each for each in moves if pod is None or pod.created <= each.until), None)
        departure = gone(self._entries, move.source, 0).departure if move else None
        if move and departure and not move.cause.decided:  # The leader stopped before it stored the move.
            move = replace(move, cause=departure.cause)
        if pod is None:
            return answers.Pod(key, "gone", move.workload if move else "", move=move, departure=departure)
        state = "terminating" if pod.terminating else "placed" if pod.node else "pending"
        state = "surging" if pod.outgoing else state
        pending = self._pending(pod) if fully and state == "pending" else None
        return answers.Pod(key, state, pod.template.workload, pod.node, pod.created, pending, move, departure)

    def _pending(self, pod: Pod) -> answers.Pending:
        waiting, obstacles = Waiting(self._simulation), []
        code, text, group_id = waiting.verdict(pod)
        for pool, counts in waiting.by_pool(pod).items():
            obstacles += [answers.Obstacle(pool, "", "", count, why) for why, count in counts.most_common()]
        for id_, why in () if pod.template.per_node else waiting.by_group(pod).items():
            group = self._snapshot.groups[id_]
            obstacles.append(
                answers.Obstacle(group.pool, id_, group.machine.type if group.machine else "", 1, why)
            )
        order = {name: place for place, name in enumerate((*self._snapshot.pools, ""))}
        obstacles.sort(key=lambda each: order[each.pool])
        return answers.Pending(code, text, list(self._coming(group_id)) if group_id else [], obstacles)

    def _coming(self, group_id: str) -> Iterator[answers.Vm]:
        group = self._snapshot.groups[group_id]
        nodes = {info.node.provider_id: info for info in self._snapshot.elastic if info.group_id == group_id}
        for member in sorted(group.members - group.leaving, key=lambda vm: (self._ordered(vm) or 0, vm)):
            if (info := nodes.get(member)) is None:
                yield answers.Vm(
                    name_in(member), group_id, self._ordered(member), None, "its Node to register"
                )
            elif info.starting:
                awaits = info.awaits or "its Node to be Ready"
                yield answers.Vm(info.name, group_id, self._ordered(member), info.node.created, awaits)
