"""Rehearsing drains. A move is safe only if it works whichever of the evicted pods comes back first."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from fleet import tuning
from fleet.core.resources import total
from fleet.cost.objective import Move
from fleet.disruption.surge import can_aim, obstacle
from fleet.load.hot_nodes import HotNodes
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod
from fleet.scheduling import compatibility
from fleet.scheduling.simulation import SimulatedNode, Simulation

_SIZE = attrgetter("template.requests")


class Trial(NamedTuple):
    moves: list[Move]
    stuck: list[Pod]
    """Pods that found no place. With any, the move is off."""
    fault: str = ""
    """Set if the first of them has a place, but might not work there."""
    doubt: Pod | None = None
    """A pod that the autoscaler would move, but that might find no place or lose a preference."""
    aimed: tuple[Move, ...] = ()
    """The moves that would end on Spot, and must not, unless the scheduler is steered to their node."""


class Trials:
    """`margins` says for how many more pods of a workload there has to be room."""

    def __init__(self, simulation: Simulation, hot_nodes: HotNodes, margins: Mapping[str, int]) -> None:
        self.simulation, self.hot_nodes, self.margins = simulation, hot_nodes, margins

    def drain(
        self, infos: Sequence[NodeInfo], new: Sequence[SimulatedNode] = (), quick: bool = False
    ) -> Trial:
        """Try emptying some nodes, at once and in the order given. If `quick`, only the largest pod first."""
        lots = [sorted(info.evictees, key=_SIZE) for info in infos]
        pods = sorted(chain(*lots), key=_SIZE)
        if not pods:
            return Trial([], [])
        wary = {pod.template.workload: pod for pod in pods if pod.template.workload in self.margins}
        first = self.run(pods[::-1], infos, new)
        if first.stuck:
            # Under a required spread it may fit once its node has gone, which is all that stock asks.
            spread = first.stuck[0].template.spreads and not (first.fault or wary)
            later = self.run(pods[::-1], infos, new, drained_count=False) if spread else first
            return first if later.stuck else later._replace(doubt=first.stuck[0])
        extra = [pod for workload, pod in wary.items() for _ in range(self.margins[workload])]
        if extra and (tight := self.run(pods[::-1] + extra, infos, new)).stuck:
            return tight
        alike = all(pod.template is pods[0].template for pod in pods)
        for order in () if alike or quick else self._orders(pods, lots):
            other = self.run(order, infos, new)
            if other.fault:
                return other
            known = {move.pod.uid for move in first.aimed}
            more = (move for move in other.aimed if move.pod.uid not in known)
            first = first._replace(aimed=(*first.aimed, *more))
            if doubt := other.stuck[0] if other.stuck else other.doubt:
                return first._replace(doubt=doubt)
        return first

    def run(
        self,
        pods: Sequence[Pod],
        infos: Sequence[NodeInfo] = (),
        new: Sequence[SimulatedNode] = (),
        thorough: bool = False,
        drained_count: bool = True,
    ) -> Trial:
        """Schedule pods in one order. If `thorough`, carry on past those that are stuck, within a limit."""
        simulation, hopeless, limit = self.simulation, set(), self.simulation.effort + tuning.EFFORT
        moves, stuck, fault, doubt = list[Move](), list[Pod](), "", None
        aimed: tuple[Move, ...] = ()
        stacked = simulation.stacked(pods) if infos else []
        with simulation.attempt():
            for node in new:
                simulation.add(node)
            for info in infos:
                simulation.drain(info)
            for pod in pods:
                kind = pod.template, pod.claims
                given_up = kind in hopeless or (thorough and simulation.effort > limit)
                landing = None if given_up else simulation.pick(pod, new, drained_count)
                strays = landing and infos and landing.fault.endswith(compatibility.SPOT)
                if strays and self._steers_spot and can_aim(simulation.snapshot, pod):
                    other = simulation.pick(pod, new, drained_count, spot=False)
                    if other and not other.fault:
                        landing, aimed = other, (*aimed, Move(pod, other.node))
                if landing and not (infos and landing.fault) and self._stays_cool(landing.node, pod):
                    simulation.place(pod, landing.node)
                    moves.append(Move(pod, landing.node))
                    doubt = doubt or (pod if landing.weakens else None)
                    continue
                fault = fault or (landing.fault if landing and not stuck else "")
                stuck.append(pod)
                hopeless.add(kind)
                if not thorough:
                    break
            newly = (pod for pod in simulation.stacked(pods if infos else ()) if pod not in stacked)
            return Trial(moves, stuck, fault, doubt or next(newly, None), aimed)

    @cached_property
    def _steers_spot(self) -> bool:
        """Only elastic nodes get our soft taints."""
        infos = self.simulation.snapshot.nodes.values()
        return not any(compatibility.is_spot(info) for info in infos if not info.elastic)

    def _orders(self, pods: list[Pod], lots: list[list[Pod]]) -> list[list[Pod]]:
        """The others that they may come back in. Surges leave each node in the order that we choose."""
        in_turn = list(_in_turn(lots))
        evicted = any(pod.template.zone_spread or obstacle(self.simulation.snapshot, pod) for pod in pods)
        return [pods, *in_turn] if evicted else in_turn[-1:]

    def _stays_cool(self, node: SimulatedNode, pod: Pod) -> bool:
        """The scheduler does not know real load, so it would make a node hot rather than try another."""
        spare = self.hot_nodes.spare_on(node.info)
        return spare is None or spare.holds(total(map(self.hot_nodes.usage.use, (*node.arrivals, pod))))


def _in_turn(lots: list[list[Pod]]) -> Iterator[list[Pod]]:
    """The orders that each node's own trial will take, once the nodes before it have been released."""
    gone = list[Pod]()
    for lot in lots if len(lots) > 1 else ():
        yield gone + lot
        gone = gone + lot[::-1]
    if gone:
        yield gone
