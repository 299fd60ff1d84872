"""kube-scheduler: its default scoring, a packing profile, and preemption of placeholders."""

import math
from collections.abc import Callable, Sequence

from fleet.core.constraints import matches
from simulator.world import Family, SimNode, SimPod, World

Scorer = Callable[[Family, Sequence[SimNode]], list[float]]


def stock(family: Family, nodes: Sequence[SimNode]) -> list[float]:
    """The default plugins at their default weights: soft taints 3, spreading 2, the two on resources 1."""
    scores = []
    for node, tolerance, spread in zip(nodes, _tolerance(family, nodes), _spread(family, nodes), strict=True):
        size = node.machine.allocatable
        cpu, memory = (node.cpu - family.cpu) / size.cpu, (node.memory - family.memory) / size.memory
        least_allocated = (int(100 * cpu) + int(100 * memory)) // 2
        balanced = int(100 - 50 * abs(cpu - memory))
        scores.append(3.0 * tolerance + 2 * spread + least_allocated + balanced)
    return _with_affinity(family, nodes, scores)


def packing(family: Family, nodes: Sequence[SimNode]) -> list[float]:
    """MostAllocated over CPU, memory and GPUs, with spreading and balancing switched off."""
    scores = []
    for node in nodes:
        size = node.machine.allocatable
        free = (node.cpu - family.cpu) / size.cpu + (node.memory - family.memory) / size.memory
        free = (free + (node.gpu - family.gpu) / size.gpu) / 3 if family.gpu else free / 2
        scores.append(-300 * node.candidate - 100 * free)
    return _with_affinity(family, nodes, scores)


def _with_affinity(family: Family, nodes: Sequence[SimNode], scores: list[float]) -> list[float]:
    """Preferred affinity, to nodes and to pods, has a weight of 2 each. All terms count the same here."""
    if terms := family.template.preferred_node_terms:
        met = [sum(matches(term, node.machine.labels) for term in terms) for node in nodes]
        most = max(met) or 1
        scores = [score + 200 * each / most for score, each in zip(scores, met, strict=True)]
    if family.affinities:
        near = [sum([sign * tally.at(node) for tally, sign in family.affinities]) for node in nodes]
        least, span = min(near), max(near) - min(near) or 1
        scores = [score + 200 * (each - least) / span for score, each in zip(scores, near, strict=True)]
    return scores


def _tolerance(family: Family, nodes: Sequence[SimNode]) -> list[int]:
    counts = [node.soft_taints + node.candidate for node in nodes]
    most = max(counts) or 1
    return [100 - 100 * count // most for count in counts]


def _spread(family: Family, nodes: Sequence[SimNode]) -> list[int]:
    """A pod's own constraints or, for a replica, the built-in skews of 3 over hosts and 5 over zones."""
    if family.spreads:
        weights = [math.log(len(set(map(tally.domain, nodes))) + 2) for tally, _ in family.spreads]
        weighted = list(zip(weights, family.spreads, strict=True))
        return _least_crowded(
            [round(sum([w * t.at(node) + skew - 1 for w, (t, skew) in weighted])) for node in nodes]
        )
    if family.job or family.template.spreads:
        return [0] * len(nodes)
    per_host = math.log(len(nodes) + 2)
    per_zone = math.log(len({node.group.zone for node in nodes}) + 2)
    hosts, zones = family.hosts, family.zones
    return _least_crowded(
        [round(per_host * hosts.get(node, 0) + 2 + per_zone * zones[node.group.zone] + 4) for node in nodes]
    )


def _least_crowded(crowding: list[int]) -> list[int]:
    least, most = min(crowding), max(crowding)
    return [100 * (most + least - each) // most if most else 100 for each in crowding]


class Scheduler:
    def __init__(self, world: World, score: Scorer) -> None:
        self.world = world
        self.score = score

    def run(self) -> None:
        """Bind every pod that fits. One that has failed before is tried only where room has opened."""
        world = self.world
        while world.untried or world.opened:
            untried, world.untried = world.untried, []
            opened, world.opened = world.opened, []
            if not world.pending:
                return
            freed = opened and world.recorded
            opened = [node for node in dict.fromkeys(opened) if not node.draining]
            new = set(untried)
            queue = (
                list(world.pending) if opened or freed else [pod for pod in untried if pod in world.pending]
            )
            # Each failed attempt lengthens a pod's backoff, so the newest get the room that opens.
            queue.sort(key=lambda pod: (pod.family.placeholder, -pod.created))
            stuck: set[Family] = set()
            for pod in queue:
                nodes = world.open if pod in new or pod.family.rules else opened
                if pod.family not in stuck and not self._place(pod, nodes):
                    stuck.add(pod.family)

    def _place(self, pod: SimPod, nodes: Sequence[SimNode]) -> bool:
        family = pod.family
        cpu, memory = family.cpu, family.memory
        feasible = [node for node in nodes if cpu <= node.cpu and memory <= node.memory and node.fits(family)]
        if not feasible:
            return not family.placeholder and self._preempt(pod, nodes)
        if len(feasible) > 1:
            scores = self.score(family, feasible)
            best = max(scores)
            feasible = [node for node, score in zip(feasible, scores, strict=True) if score == best]
        self.world.bind(pod, self.world.random.choice(feasible) if len(feasible) > 1 else feasible[0])
        return True

    def _preempt(self, pod: SimPod, nodes: Sequence[SimNode]) -> bool:
        standing: dict[SimNode, list[SimPod]] = {}
        for family in self.world.placeholders:
            for other in family.pods:
                if other.node and other.node in nodes:
                    standing.setdefault(other.node, []).append(other)
        options = [
            (node, victims) for node, others in standing.items() if (victims := _victims(pod, node, others))
        ]
        if not options:
            return False
        node, victims = min(options, key=lambda option: len(option[1]))
        for victim in victims:
            self.world.evict(victim)
        self.world.bind(pod, node)
        return True


def _victims(pod: SimPod, node: SimNode, placeholders: list[SimPod]) -> list[SimPod]:
    """The placeholders that must leave for the pod to fit; none if even all of them would not do."""
    gone: list[SimPod] = []
    for other in placeholders:
        gone.append(other)
        node.take(other.family, -1)
        if node.fits(pod.family):
            break
    enough = node.fits(pod.family)
    for other in gone:
        node.take(other.family)
    return gone if enough else []
