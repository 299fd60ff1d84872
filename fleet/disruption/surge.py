"""Which pods can leave a node by a surge. `surging` carries surges out."""

from collections.abc import Sequence

from fleet import tuning
from fleet.core import marks
from fleet.core.constraints import HOST_LABEL, tolerates
from fleet.disruption.availability import allowance
from fleet.disruption.blockers import Blockers
from fleet.model.nodes import NodeInfo
from fleet.model.pods import REVISION, Pod
from fleet.model.snapshot import Snapshot
from fleet.scheduling.simulation import Simulation
from fleet.state import NEVER, Failures, State

REFUSED = "no successor was made, as when a quota or an admission rule forbids one"
KEPT = "its ReplicaSet deleted another pod in its place"


def obstacle(snapshot: Snapshot, pod: Pod) -> str:
    """Why a pod can be moved only by an eviction. Empty if it can surge."""
    template, cluster = pod.template, snapshot.cluster
    deployment, revisions = snapshot.deployments.get(template.workload), cluster.selected_revisions
    if not snapshot.config.features.surge:
        return "features.surge is off"
    if deployment is None or REVISION not in template.labels or template.placeholder:
        return "it belongs to no Deployment"
    if not deployment.max_surge:
        return "its Deployment's strategy allows no surge"
    if template.expendable:
        return "its priority is too low for room to be kept for it"
    if pod.foreign_cost:
        return "it has a deletion cost of its own"
    claims = (cluster.storage.claims.get(key) for key in pod.claims if not is_ephemeral(pod, key))
    if template.inline_disks or template.device_claims or not all(each and each.shared for each in claims):
        return "it has a volume or a device that two nodes cannot share"
    if revisions is None:
        return f"Spillway may not list Services, and one could select it by {REVISION}"
    if (template.namespace, template.labels[REVISION]) in revisions:
        return f"a Service selects it by {REVISION}"
    return ""


def can_aim(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether soft taints can keep a pod's successor off Spot. Only a surge is undone if they fail to."""
    template = pod.template
    heeds = not (template.preferred_node_terms or tolerates(template.tolerations, marks.ELASTIC))
    return heeds and snapshot.config.features.fill_fixed_first and not obstacle(snapshot, pod)


def unsettled(snapshot: Snapshot, workload: str) -> int:
    """How far a Deployment's Ready pods are from the number that it asks for."""
    odd = abs(snapshot.replicas[workload] - snapshot.deployments[workload].replicas)
    return odd + len(snapshot.absent.get(workload, ()))


def is_ephemeral(pod: Pod, claim: str) -> bool:
    """Such a claim is named after its pod, and the successor gets another."""
    return claim.startswith(f"{pod.key}-")


class Eligibility:
    """Each answer stands for the rest of the pass."""

    def __init__(self, simulation: Simulation, blockers: Blockers, state: State) -> None:
        self._simulation, self._blockers, self._state = simulation, blockers, state
        self._snapshot = simulation.snapshot
        self._workloads: dict[str, frozenset[str]] = {}

    def workloads(self, info: NodeInfo) -> frozenset[str]:
        """Those whose pods would leave a node by a surge. Any other pod is evicted."""
        if info.name not in self._workloads:
            pods: dict[str, list[Pod]] = {}
            for pod in info.evictees:
                pods.setdefault(pod.template.workload, []).append(pod)
            self._workloads[info.name] = frozenset([w for w in pods if self._would_surge(info, pods[w])])
        return self._workloads[info.name]

    def _would_surge(self, info: NodeInfo, pods: Sequence[Pod]) -> bool:
        snapshot, template = self._snapshot, pods[0].template
        if any(obstacle(snapshot, pod) for pod in pods):
            return False
        if info.name in self._blockers.lasting and self._blockers.share(pods):
            return False
        workload, size = template.workload, snapshot.deployments[template.workload].replicas
        failure = self._state.failed_surges.get(workload, Failures(0, 0.0))
        refused = failure.why in (REFUSED, KEPT) and failure.times >= tuning.MOST_REFUSALS
        if refused and snapshot.now < failure.until:
            return False
        # A broken pod bars any surge. The rules for evictions apply, short of taking the last Ready pod.
        absent = snapshot.absent.get(workload, ())
        since = min([self._state.missized.get(workload, NEVER), *(pod.created for pod in absent)])
        if since < snapshot.now - tuning.POD_STARTUP:
            return 0 < sum([pod.ready for pod in pods]) == snapshot.replicas[workload] - len(absent)
        # The scheduler counts a detached pod, so its successor tends to another zone. An eviction that
        # leaves the workload well served is better then.
        keys = {each.topology_key for each in template.spreads if each.required}
        keys |= {each.topology_key for each in template.pod_terms if each.required}
        keys -= {HOST_LABEL}
        if keys or template.zone_spread:
            harmless = len(pods) <= min(
                tuning.EVICTED_AT_ONCE, allowance(size) - unsettled(snapshot, workload)
            )
            if harmless and not self._blockers.passing(pods):
                return False
        return all(self._keeps_rules(info, pods[0], key) for key in keys)

    def _keeps_rules(self, info: NodeInfo, pod: Pod, key: str) -> bool:
        """Whether a successor has somewhere to go, and only where it could also go once the pod has gone."""
        simulation = self._simulation
        with simulation.attempt():
            simulation.close(info)
            beside = simulation.domains(pod, key)
            if info.node.labels.get(key) not in beside and not simulation.pick(pod):
                return False
            simulation.drain(info)
            return beside <= simulation.domains(pod, key)
