"""`limits.spot` and the pending pods. It chooses between Spot and on-demand, and leaves no pod waiting.

Spot may grow only as far as the on-demand cores already bought allow. So a batch starts with its on-demand
part, which is capped at what lets the rest be Spot.
"""

import math

from fleet import tuning
from fleet.model.groups import Group
from fleet.model.limits import Allowance, SpotBatch
from fleet.model.pods import Pod
from fleet.scale_up.purchases import uncovered
from fleet.scheduling.simulation import Simulation
from fleet.state import State


def split(simulation: Simulation, state: State) -> SpotBatch | None:
    snapshot, limit = simulation.snapshot, simulation.snapshot.config.limits.spot
    if limit is None or not snapshot.unschedulable:
        return None
    allowance = Allowance.of(snapshot)
    spot = [g for g in snapshot.groups.values() if g.spot and g.can_grow and allowance.hard_room(g)[0]]
    if not (spot and (on_demand := allowance.alternatives())):
        return None

    def nodes(group: Group, pods: list[Pod]) -> int:
        with simulation.attempt():
            return len(simulation.pack(pods, group.id, allowance.hard_room(group)[0])[0])

    with simulation.attempt():
        pods = uncovered(simulation, snapshot.unschedulable, snapshot.blank)
        # A pod that has waited so long is kept off the on-demand groups by something that we cannot see.
        young = [pod for pod in pods if not state.reached(pod.created + tuning.STUCK_POD)]
        served = _suited(simulation, young, on_demand)
        exempt = {g.id: nodes(g, [pod for pod in pods if pod.uid not in served]) for g in spot}
        caps = {}
        for group in on_demand:
            priority = snapshot.pools[group.pool].priority
            either = _suited(
                simulation, pods, [g for g in spot if snapshot.pools[g.pool].priority >= priority]
            )
            if either and (count := nodes(group, pods)) and group.machine:
                cores = allowance.cores.plus(group.machine, count)
                spare = max(0.0, limit * cores.total - cores.spot) / (group.machine.capacity.cpu / 1000)
                least = nodes(group, [pod for pod in pods if pod.uid not in either])
                caps[group.id] = max(1, least, math.ceil(count - spare - 1e-9))
    return SpotBatch(exempt, caps)


def _suited(simulation: Simulation, pods: list[Pod], groups: list[Group]) -> set[str]:
    """The UIDs of the pods that a new node of one of the groups would take."""
    new = [simulation.new_node(group.id) for group in groups]
    unlike = {(pod.template, pod.claims): pod for pod in pods}
    taken = {kind for kind, pod in unlike.items() if any(simulation.accepting(pod, new))}
    return {pod.uid for pod in pods if (pod.template, pod.claims) in taken}
