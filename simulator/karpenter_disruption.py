"""Karpenter's disruption loop: empty nodes, then several at once, then one, each checked again later."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from simulator.karpenter_packing import NOMINATION, Claim, Packer
from simulator.world import SimNode, SimPod, World

UNDERUSED, BALANCED, EMPTY = "WhenEmptyOrUnderutilized", "Balanced", "WhenEmpty"
POLL, VALIDATION, RETRY = 10.0, 15.0, 1.0
RECONSIDER = 300.0
"""A method that found nothing looks again once a pod or node has come or gone, or after this long."""
EVENTS_APART = 10.0
"""A node's last pod event is not updated more often."""
MOST_AT_ONCE = 100
BALANCED_SCORE = 0.5
"""The least share of the cost saved, for each share of the pods and nodes disrupted."""


@dataclass(frozen=True)
class Settings:
    """A NodePool's `disruption`, at its defaults."""

    consolidation: str = UNDERUSED
    consolidate_after: float = 0.0
    budget: int = 10
    """The percentage of nodes that may be leaving, rounded up."""
    spares_jobs: bool = False
    """Jobs are annotated `do-not-disrupt`, as are the pods that the autoscaler is told not to evict."""


class Command(NamedTuple):
    nodes: Sequence[SimNode]
    replacement: Claim | None = None
    homes: frozenset[SimNode] = frozenset()


Method = Callable[[list[SimNode], int], Command | None]


class Disruption:
    def __init__(
        self, world: World, settings: Settings, packer: Packer, cordoned: Callable[[], None]
    ) -> None:
        self.world, self.settings, self.packer, self.cordoned = world, settings, packer, cordoned
        self.methods: list[Method] = [self._empty]
        self.methods += [self._several, self._single] * (settings.consolidation != EMPTY)
        self.fruitless: dict[Method, tuple[object, float, list[SimNode]]] = {}
        """The cluster as it was when each method last found nothing, since when, and its candidates."""
        self.events: dict[SimNode, tuple[object, float]] = {}
        """Each node's pods in brief, and when they last changed."""
        self.changed_at, self.asleep = world.now, True
        self.loop = self._loop()
        self.notice()

    def notice(self) -> None:
        world = self.world
        self.changed_at = world.now
        if self.asleep:
            self.asleep = False
            world.at(world.now + POLL * world.random.random(), self._step)
        if self.settings.consolidate_after:
            for node in world.open:
                brief, known = (len(node.pods), next(reversed(node.pods), None)), self.events.get(node)
                if known is None or known[0] != brief:
                    recent = known is not None and world.now < known[1] + EVENTS_APART
                    self.events[node] = brief, known[1] if known and recent else world.now

    def _step(self) -> None:
        delay = next(self.loop)
        still = self.world.now - self.changed_at
        self.asleep = delay == POLL and still > self.settings.consolidate_after + NOMINATION + 2 * RECONSIDER
        if not self.asleep:
            self.world.at(self.world.now + delay, self._step)

    def _loop(self) -> Iterator[float]:
        """Yields the seconds to wait. It does nothing else while a command waits to be validated."""
        while True:
            for method in self.methods:
                if command := self._propose(method):
                    yield VALIDATION
                    if command := self._validated(command, method == self._empty):
                        self._start(command)
                        yield 0.0
                        break
            else:
                yield POLL

    def _propose(self, method: Method) -> Command | None:
        world = self.world
        pods = sum([len(family.pods) for family in world.families])
        state = (world.resizes, len(world.open), len(world.waits), world.evictions, pods - len(world.pending))
        seen, since, before = self.fruitless.get(method, (None, 0.0, []))
        if state == seen and world.now < since + RECONSIDER:
            return None
        candidates, budget = self._candidates(method == self._empty), self._budget()
        if not (candidates and budget):
            return None
        command = None if state == seen and candidates == before else method(candidates, budget)
        if command is None:
            cut_short = method == self._several and budget < len(candidates)
            self.fruitless[method] = state, -math.inf if cut_short else world.now, candidates
        return command

    def _candidates(self, empty: bool) -> list[SimNode]:
        """Those that cost most for each pod to be moved come first."""
        world, nominated, pools = self.world, self.packer.nominated, self.packer.pools
        fussy = world.recorded or self.settings.spares_jobs
        found = [
            node
            for node in world.open
            if empty != bool(node.pods) and node.group.elastic and nominated.get(node, -math.inf) <= world.now
            if self._is_calm(node) and not (fussy and any(map(self._blocks, node.pods)))
        ]
        found.sort(key=lambda node: -node.machine.price / (1 + len(node.pods)))
        if not any(pools[node.group.pool].min for node in found):
            return found
        left, kept = self.packer.sizes() - Counter(node.group.pool for node in world.draining), []
        for node in found:
            left[node.group.pool] -= 1
            kept += [node] * (left[node.group.pool] >= pools[node.group.pool].min)
        return kept

    def _is_calm(self, node: SimNode) -> bool:
        known = self.events.get(node)
        return (
            not (known and node.group.elastic) or self.world.now >= known[1] + self.settings.consolidate_after
        )

    def _blocks(self, pod: SimPod) -> bool:
        family = pod.family
        spared = family.template.safe_to_evict == "false" or (family.job and self.settings.spares_jobs)
        return spared or not _may_evict(pod)

    def _budget(self) -> int:
        leaving = len(self.world.draining)
        nodes = leaving + sum([node.group.elastic for node in self.world.open])
        return max(0, math.ceil(nodes * self.settings.budget / 100) - leaving)

    # The three methods

    def _empty(self, candidates: list[SimNode], budget: int) -> Command:
        return Command(candidates[:budget])

    def _several(self, candidates: list[SimNode], budget: int) -> Command | None:
        """A binary search for the most of the first candidates that one node, or none, can replace."""
        best, low, high = None, 2, min(len(candidates), budget, MOST_AT_ONCE + 1)
        homes = self._homes(candidates) if high > 1 else []
        while low <= high:
            count = (low + high) // 2
            command = self._consolidation(candidates[:count], homes)
            if command and self._pays(command):
                best, low = command, count + 1
            else:
                high = count - 1
        return best

    def _single(self, candidates: list[SimNode], _: int) -> Command | None:
        homes = self._homes(candidates)
        commands = (self._consolidation([node], homes) for node in candidates)
        return next((command for command in commands if command and self._pays(command)), None)

    def _homes(self, leaving: Sequence[SimNode]) -> list[SimNode]:
        """The nodes with any room of use. One that is not yet calm takes no pod from a candidate."""
        pods = [*self.packer.waiting(), *(pod for node in leaving for pod in node.pods)]
        least = min([pod.family.cpu for pod in pods], default=0)
        return [node for node in self.packer.nodes() if node.cpu >= least and self._is_calm(node)]

    def _consolidation(self, leaving: Sequence[SimNode], homes: list[SimNode]) -> Command | None:
        gone = set(leaving)
        packing = self.packer.pack([node for node in homes if node not in gone], leaving)
        if packing is None:
            return None
        if not packing.claims:
            return Command(leaving, None, frozenset(packing.homes))
        claim, limit = packing.claims[0], sum([node.machine.price for node in leaving])
        if any(each.spot for each in claim.offerings) and all(node.machine.spot for node in leaving):
            return None  # Spot-to-Spot consolidation is off by default.
        # To buy a machine that is among those leaving is no better than to keep it.
        pools = {each.group.pool for each in claim.offerings}
        limit = min([limit, *(node.machine.price for node in leaving if node.group.pool in pools)])
        claim.offerings = [each for each in claim.offerings if each.price < limit]
        return Command(leaving, claim, frozenset(packing.homes)) if claim.offerings else None

    def _pays(self, command: Command) -> bool:
        if self.settings.consolidation != BALANCED:
            return True
        world, claim = self.world, command.replacement
        fleet = [node for node in (*world.open, *world.booting, *world.draining) if node.group.elastic]
        saved = sum([node.machine.price for node in command.nodes]) - (
            claim.offerings[0].price if claim else 0
        )
        disrupted, whole = (sum([1 + len(node.pods) for node in nodes]) for nodes in (command.nodes, fleet))
        return saved * whole >= BALANCED_SCORE * disrupted * sum([node.machine.price for node in fleet])

    # Carrying a command out

    def _validated(self, command: Command, empty: bool) -> Command | None:
        still = set(self._candidates(empty))
        nodes = [node for node in command.nodes if node in still][: self._budget()]
        if empty or len(nodes) < len(command.nodes):
            return Command(nodes) if empty and nodes else None
        packing = self.packer.pack([node for node in self._homes(nodes) if node not in nodes], nodes)
        if packing is None or bool(packing.claims) != bool(command.replacement):
            return None
        wanted = command.replacement.offerings if command.replacement else []
        return command if all(each in packing.claims[0].offerings for each in wanted) else None

    def _start(self, command: Command) -> None:
        replacement = self.packer.launch(command.replacement) if command.replacement else None
        for node in command.nodes:
            self.world.cordon(node)
        self.packer.nominate(command.homes)
        self.cordoned()
        wait = self.world.estate.boot(replacement.group.pool) + RETRY if replacement else 0.0
        for node in command.nodes:
            self.world.at(self.world.now + wait, partial(self._drain, node))

    def _drain(self, node: SimNode) -> None:
        """An eviction that a budget refuses is tried until it is allowed."""
        world = self.world
        for pod in list(node.pods):
            if not pod.ready or _may_evict(pod):
                world.evict(pod)
        if node.pods:
            world.at(world.now + POLL, partial(self._drain, node))
            return
        self.events.pop(node, None)
        self.packer.forget(node)
        done = max([world.now + world.estate.timing.drain, *node.stopping.values()])
        world.at(done, partial(world.release, node))


def _may_evict(pod: SimPod) -> bool:
    return all(budget.allowed for budget in pod.family.budgets if budget.exists)
