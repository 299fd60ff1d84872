"""Karpenter's scheduling simulation, which both its purchases and its consolidation rest on."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from fleet.model.groups import Group
from simulator.scale_down import Trial
from simulator.world import Family, SimNode, SimPod, World

NOMINATION = 20.0
"""For how long a node that pods are expected on is not disrupted."""
_SIZE = attrgetter("family.cpu", "family.memory")


class Offering(NamedTuple):
    group: Group
    price: float
    spot: bool
    cpu: int
    memory: int
    gpu: int
    slots: int


class Claim:
    """A node to be bought. It takes pods for as long as any machine could hold them all."""

    def __init__(self, offerings: list[Offering], stand_in: SimNode) -> None:
        self.offerings = offerings
        """Those that still would, cheapest first."""
        self.stand_in = stand_in
        """Counts its pods for the rules between pods."""
        self.cpu = self.memory = self.gpu = self.pods = 0

    def add(self, family: Family) -> bool:
        cpu, memory, gpu = self.cpu + family.cpu, self.memory + family.memory, self.gpu + family.gpu
        left = [
            each
            for each in self.offerings
            if cpu <= each.cpu and memory <= each.memory and gpu <= each.gpu and self.pods < each.slots
            if each.group.id in family.groups
        ]
        if not left or not all(rule.allows(self.stand_in) for rule in family.rules):
            return False
        self.offerings, self.cpu, self.memory, self.gpu, self.pods = left, cpu, memory, gpu, self.pods + 1
        return True


class Packing(NamedTuple):
    claims: list[Claim]
    homes: set[SimNode]
    """The nodes, running or booting, that take pods."""


class Packer:
    def __init__(self, world: World) -> None:
        self.world = world
        self.pools = {pool.name: pool for pool in world.estate.config.pools if pool.elastic}
        self.nominated: dict[SimNode, float] = {}
        """Until when."""
        self._names: dict[SimNode, float] = {}
        self._market: tuple[int, list[list[Offering]], Counter[str]] = -1, [], Counter()

    def nodes(self) -> list[SimNode]:
        """In the order in which they are tried: running before booting, then by name, which is random."""
        world, names = self.world, self._names
        for node in (*world.open, *world.booting):
            if node not in names:
                names[node] = world.random.random() + node.group.elastic
        return sorted(world.open, key=names.__getitem__) + sorted(world.booting, key=names.__getitem__)

    def waiting(self) -> list[SimPod]:
        return [*self.world.pending, *(pod for node in self.world.draining for pod in node.pods)]

    def pack(self, nodes: Sequence[SimNode], leaving: Sequence[SimNode] = ()) -> Packing | None:
        """First fit, largest first, for the waiting pods and those of `leaving`, which `nodes` lacks.

        None if one of the latter finds no running node or claim, or if they come to more than one claim.
        """
        trial = Trial(self.world)
        if trial.counts:
            for node in (*self.world.draining, *leaving):
                trial.lift(node, node.pods)
        moving = {pod: None for node in leaving for pod in node.pods}
        packing, family, first = Packing([], set()), None, 0
        try:
            for pod in sorted([*self.waiting(), *moving], key=_SIZE, reverse=True):
                if pod.family is not family or pod.family.rules:
                    family, first = pod.family, 0
                cpu = pod.family.cpu
                while first < len(nodes) and not (cpu <= nodes[first].cpu and nodes[first].fits(pod.family)):
                    first += 1
                if first < len(nodes):
                    packing.homes.add(home := nodes[first])
                    trial.place(pod, home)
                    failed = home.ready_at == math.inf
                elif claim := self._claim_for(pod.family, packing.claims):
                    trial.place(pod, claim.stand_in)
                    failed = False
                else:
                    failed = True
                if leaving and ((failed and pod in moving) or len(packing.claims) > 1):
                    return None
            return packing
        finally:
            trial.undo()

    def nominate(self, nodes: Iterable[SimNode]) -> None:
        self.nominated |= dict.fromkeys(nodes, self.world.now + NOMINATION)

    def launch(self, claim: Claim) -> SimNode | None:
        """Buy its cheapest machine, unless this very batch has filled the pools."""
        sizes = self.sizes()
        for each in claim.offerings:
            if sizes[each.group.pool] < self.pools[each.group.pool].max:
                self.world.buy(each.group, 1)
                return self.world.booting[-1]
        return None

    def sizes(self) -> Counter[str]:
        """By pool."""
        return self._survey()[1]

    def forget(self, node: SimNode) -> None:
        self.nominated.pop(node, None)
        self._names.pop(node, None)

    def _claim_for(self, family: Family, claims: list[Claim]) -> Claim | None:
        claims.sort(key=attrgetter("pods"))
        for claim in claims:
            if claim.add(family):
                return claim
        for offerings in self._survey()[0]:
            group = next((each.group for each in offerings if each.group.id in family.groups), None)
            if group and group.machine:
                claim = Claim(offerings, SimNode("", group, group.machine, 0.0, group.machine.allocatable))
                if claim.add(family):
                    claims.append(claim)
                    return claim
        return None

    def _survey(self) -> tuple[list[list[Offering]], Counter[str]]:
        """What can be bought, zone by zone where pods have zones to mind, and the pools' sizes."""
        world = self.world
        if self._market[0] != world.resizes:
            sizes, zones = Counter[str](), dict[str, list[Offering]]()
            for group in world.groups.values():
                sizes[group.pool] += len(world.members[group.id])
            for group in world.groups.values():
                pool, machine = self.pools.get(group.pool), group.machine
                if pool and machine and sizes[pool.name] < pool.max:
                    offering = Offering(group, machine.price, machine.spot, *world.estate.room(group)[:4])
                    zones.setdefault(group.zone if world.recorded else "", []).append(offering)
            market = [sorted(offerings, key=attrgetter("price")) for offerings in zones.values()]
            self._market = world.resizes, market, sizes
        return self._market[1:]
