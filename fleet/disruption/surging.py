"""Surges: a pod's successor is started before the pod is stopped, so that its workload is never short.

A pod that loses its `pod-template-hash` label goes on serving, while its ReplicaSet makes another. Once that
one is available, the pod gets its label back with the lowest deletion cost, and the ReplicaSet deletes it. If
the label comes back sooner, the ReplicaSet deletes the successor instead, and no harm is done.

A surge is written on its pod, and any replica can end it. A workload surges off one node at a time.
"""

from collections.abc import Collection, Mapping, Sequence

from fleet import tuning
from fleet.core import marks
from fleet.core.constraints import Taint
from fleet.cost.objective import Move
from fleet.disruption.blockers import Blockers
from fleet.disruption.surge import KEPT, REFUSED, Eligibility, is_ephemeral, unsettled
from fleet.model.cluster import Workload
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod
from fleet.model.reasons import Reason, Why
from fleet.plan import Action, Step
from fleet.scheduling import compatibility
from fleet.scheduling.simulation import Simulation
from fleet.state import Failures, State


class Surges:
    """One pass over the surges."""

    def __init__(self, simulation: Simulation, blockers: Blockers, state: State) -> None:
        self._simulation, self._snapshot, self._state = simulation, simulation.snapshot, state
        self.workloads = Eligibility(simulation, blockers, state).workloads
        self.steps: list[Step] = []
        self.placing: dict[str, str] = {}
        """The workloads whose successors may have yet to be bound, each with the node that they leave."""

    def pods(self, info: NodeInfo) -> list[Pod]:
        return [pod for pod in info.evictees if pod.template.workload in self.workloads(info)]

    def passing(self, info: NodeInfo) -> Why | None:
        """Why a node's pods cannot surge just now."""
        snapshot, state = self._snapshot, self._state
        for workload in sorted(self.workloads(info)):
            failure, claim = state.failed_surges.get(workload), state.surges.get(workload)
            if failure and not state.reached(failure.until):
                return Why(Reason.AVAILABILITY, f"the last move of {workload} was undone: {failure.why}")
            if claim and claim[0] != info.name:
                return Why(Reason.AVAILABILITY, f"pods of {workload} are being moved off {claim[0]}")
            if unsettled(snapshot, workload):
                wanted = snapshot.deployments[workload].replicas
                return Why(Reason.AVAILABILITY, f"{workload} does not have just its {wanted} pod(s) Ready")
        return None

    def failure(self, info: NodeInfo) -> Failures | None:
        """That of a workload of the node whose surges keep failing. No node is bought for it."""
        failures = filter(None, map(self._state.failed_surges.get, info.replicas))
        return next((each for each in failures if each.times > 1), None)

    def start(self, info: NodeInfo, sealed: bool, aimed: Sequence[Move]) -> None:
        """Detach as many of a node's pods as their Deployments allow, once no successor could land on it.

        No pod goes before a larger one, as in the rehearsal. But those that are `aimed` go first and alone,
        once the soft taints are seen to favour their nodes.
        """
        aims = {pod.template.workload: to.info.name for pod, to in aimed}
        self._state.aims |= aims
        taints = {each.name: each.node.taints for each in self._snapshot.elastic} if aims else {}
        steered = all(taints[name] == wanted for name, wanted in self.aim(taints).items())
        waves: dict[str, list[Pod]] = {}
        for pod in sorted(self.pods(info), key=lambda pod: (pod.template.requests, pod.name), reverse=True):
            if sealed and steered and (not aims or pod.template.workload in aims):
                waves.setdefault(pod.template.workload, []).append(pod)
        for workload, pods in waves.items():
            since = self._state.surges.setdefault(workload, (info.name, self._state.now))[1]
            if self._state.reached(since + tuning.SURGE_BINDS):
                self._fail(workload, REFUSED)
                continue
            most = self._snapshot.deployments[workload].max_surge
            self.steps += [Step(pod, Action.DETACH) for pod in pods[:most]]
            self.placing[workload] = info.name
            if pods[most:]:
                break

    def follow(self, free: Collection[str]) -> None:
        """Finish or undo the surges under way. `free` are the nodes that nothing else keeps."""
        snapshot, state = self._snapshot, self._state
        outgoing: dict[str, list[Pod]] = {}
        for pod in (pod for info in snapshot.nodes.values() for pod in info.outgoing):
            outgoing.setdefault(pod.template.workload, []).append(pod)
        # A surge has worked once its pods have gone, unless it has just been undone.
        ended = state.detached - outgoing.keys()
        state.failed_surges = {
            workload: each
            for workload, each in state.failed_surges.items()
            if state.now < each.until + tuning.MARGIN_LASTS * (workload not in ended)
        }
        odd = (w for w, each in snapshot.deployments.items() if snapshot.replicas[w] != each.replicas)
        state.missized = {workload: state.missized.get(workload, state.now) for workload in odd}
        state.surges = {w: each for w, each in state.surges.items() if w in outgoing or self._awaits(w)}
        attached: dict[str, list[Pod]] = {workload: [] for workload in outgoing}
        for pods in (snapshot.pending, *[i.evictees for i in snapshot.nodes.values()]) if outgoing else ():
            for pod in pods:
                if pod.template.workload in attached:
                    attached[pod.template.workload].append(pod)
        for workload, pods in outgoing.items():
            state.surges.setdefault(workload, (pods[0].node, state.now))
            self._advance(workload, pods, attached[workload], all(pod.node in free for pod in pods))
        state.detached = frozenset(outgoing)
        state.aims = {workload: node for workload, node in state.aims.items() if workload in self.placing}
        for name in self.placing.values():
            self._simulation.close(snapshot.nodes[name])

    def aim(self, taints: Mapping[str, tuple[Taint, ...]]) -> dict[str, tuple[Taint, ...]]:
        """Some nodes' taints, changed so that the scheduler prefers the nodes aimed at to any on Spot."""
        aimed, targets = dict(taints), set(self._state.aims.values())
        for name, each in taints.items() if targets else ():
            if name in targets:
                aimed[name] = tuple([taint for taint in each if taint not in marks.STEERING])
            elif marks.ELASTIC not in each and compatibility.is_spot(self._snapshot.nodes[name]):
                aimed[name] = (marks.ELASTIC, *each)
        return aimed

    def bars_purchases(self) -> bool:
        """No node is bought for a successor."""
        pods = self._snapshot.unschedulable if self.placing else ()
        return any(pod.template.workload in self.placing for pod in pods)

    def _advance(self, workload: str, outgoing: Sequence[Pod], attached: Sequence[Pod], free: bool) -> None:
        snapshot, state = self._snapshot, self._state
        deployment, (node, seen) = snapshot.deployments.get(workload), state.surges[workload]
        if deployment is None or deployment.rolling:
            self.steps += [Step(pod, Action.UNDO) for pod in outgoing]
            return
        since = min([seen, *(pod.surge.at for pod in outgoing if pod.surge)])
        made, late = len(attached) >= deployment.replicas, state.reached(since + _deadline(deployment))
        if not (detached := [pod for pod in outgoing if pod.surge]):
            if late or not made:
                self._fail(workload, KEPT)
                self.steps += [Step(pod, Action.UNDO) for pod in outgoing]
            return
        successors = [pod for pod in attached if pod.created > since - tuning.SURGE_BINDS]
        overdue, fault, wanted = state.reached(seen + tuning.SURGE_BINDS), "", True
        # The successors of a dead node's pods are needed in any case.
        if all(snapshot.nodes[pod.node].node.ready for pod in detached):
            pinned = any(pod.template.safe_to_evict not in ("", "true") for pod in detached)
            wanted = free and snapshot.config.features.surge and not pinned
            fault = self._fault(detached, successors, overdue) or REFUSED * (overdue and not made)
            if not (overdue or (made and all(pod.node for pod in attached))) and node in snapshot.nodes:
                self.placing[workload] = node
        if wanted and made and not fault and self._are_available(attached, successors, deployment):
            self.steps += [Step(pod, Action.FINISH) for pod in detached]
            return
        if fault := fault or "its successor was not Ready in time" * late:
            self._fail(workload, fault)
        if fault or not wanted:
            self.steps += [Step(pod, Action.UNDO) for pod in detached]

    def _are_available(self, pods: Sequence[Pod], successors: Sequence[Pod], deployment: Workload) -> bool:
        nodes = self._snapshot.nodes
        if not all(pod.ready and nodes[pod.node].node.ready for pod in pods):
            return False
        if any(nodes[pod.node].leaving or not nodes[pod.node].usable for pod in successors):
            return False
        newest = max([pod.ready_since for pod in pods], default=0.0) + 1  # It is cut to whole seconds.
        return not deployment.min_ready or self._state.reached(newest + deployment.min_ready)

    def _fault(self, detached: Sequence[Pod], successors: Sequence[Pod], overdue: bool) -> str:
        snapshot, claims = self._snapshot, self._snapshot.cluster.storage.claims
        for pod in successors:
            # The scheduler also calls a pod unschedulable while its ephemeral volumes are being made.
            own = [claims.get(key) for key in pod.claims if is_ephemeral(pod, key)]
            waits = own and (not overdue or any(each and each.selected_node for each in own))
            if pod.unschedulable and not waits:
                return "its successor found no room"
        spot = any(compatibility.is_spot(snapshot.nodes[pod.node]) for pod in successors if pod.node)
        kept_off = spot and any(compatibility.kept_off_spot(snapshot, pod) for pod in detached)
        return "its successor landed on Spot" * kept_off

    def _fail(self, workload: str, why: str) -> None:
        """An undo takes some passes, and counts once."""
        state, last = self._state, self._state.failed_surges.get(workload, Failures(0, 0.0))
        if state.now >= last.until:
            until = state.now + tuning.SURGE_BACKOFF.after(last.times + 1)
            state.failed_surges[workload] = Failures(last.times + 1, until, why)

    def _awaits(self, workload: str) -> bool:
        """Whether we have asked for its pods to be detached, and have yet to see them so."""
        state = self._state
        return (
            workload not in state.detached and state.now < state.surges[workload][1] + 2 * tuning.SURGE_BINDS
        )


def _deadline(deployment: Workload) -> float:
    return min(deployment.deadline, tuning.LONGEST_SURGE + deployment.min_ready)
