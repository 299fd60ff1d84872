"""What may still be bought."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleet.config import Config
from fleet.core.resources import NOTHING, Resources
from fleet.model.groups import Group, Machine
from fleet.model.snapshot import Snapshot


class Cores(NamedTuple):
    """Those of the elastic VMs."""

    spot: float = 0.0
    total: float = 0.0

    def plus(self, machine: Machine | None, count: int = 1) -> "Cores":
        cores = machine.capacity.cpu / 1000 * count if machine else 0.0
        return Cores(self.spot + cores * bool(machine and machine.spot), self.total + cores)

    def add(self, other: "Cores") -> "Cores":
        return Cores(self.spot + other.spot, self.total + other.total)

    def exceed(self, limit: float) -> bool:
        return self.spot > limit * self.total + 1e-6


class SpotBatch(NamedTuple):
    """How `limits.spot` bears on the pending pods, in nodes that each group may add."""

    exempt: Mapping[str, int]
    """Spot nodes beyond the limit, for pods that no on-demand group can grow for."""
    caps: Mapping[str, int]
    """On-demand nodes, after which the rest of the batch may be Spot."""


class Allowance:
    """What is left under each pool's max and the cluster-wide limits."""

    def __init__(
        self, config: Config, groups: Sequence[Group], others: tuple[int, Resources] | None = None
    ) -> None:
        self._maxima = {pool.name: pool.max for pool in config.pools}
        self._limits = config.limits
        self.sizes: Counter[str] = Counter()
        nodes, capacity = others or (0, NOTHING)
        self._spent = {"nodes": nodes, "cores": capacity.cpu / 1000, "memory": capacity.memory}
        self._spent["cost_per_hour"] = 0
        self._on_demand = (
            [g for g in groups if g.can_grow and not g.spot] if config.limits.spot is not None else []
        )
        self.cores = Cores()
        """Counted only if some limit is stated."""
        self._limited = any(limit is not None for limit in vars(config.limits).values())
        for group in groups:
            if group.target and (group.machine or group.elastic or others is None):
                own = group.own_machines if self._limited else []
                self.spend(group, group.target - len(own))
                self.sizes[group.pool] += len(own)
                for machine in own:
                    self.cores = self.cores.plus(machine, group.elastic)
                    for name, amount in _amounts(machine).items():
                        self._spent[name] += amount

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Allowance":
        return cls(snapshot.config, list(snapshot.groups.values()), snapshot.others)

    def _each(self, group: Group) -> dict[str, float]:
        """The most that a VM of the group may take, until Compute Engine has shown what it is."""
        if not self._limited:
            return {}
        if group.machine is None:
            return {"nodes": 1}
        most = _amounts(group.machine)
        for other in map(_amounts, group.alternatives):
            most = {name: max(amount, other[name]) for name, amount in most.items()}
        return most

    def spend(self, group: Group, count: int) -> None:
        self.sizes[group.pool] += count
        if self._limited and group.elastic:
            self.cores = self.cores.plus(group.riskiest, count)
        for name, amount in self._each(group).items():
            self._spent[name] += amount * count

    def is_limited(self, group: Group) -> bool:
        """Whether it is the cluster's limits, and not its pool's max, that stop a group."""
        return self.hard_room(group)[0] < self._maxima.get(group.pool, 0) - self.sizes[group.pool]

    def room(self, group: Group) -> tuple[int, str]:
        """How many nodes the group may add, and what stops it there."""
        room, reason = self.hard_room(group)
        limit, machine = self._limits.spot, group.riskiest
        if limit is None or limit == 1 or not (room and machine and machine.spot and self.alternatives()):
            return room, reason
        spare = (limit * self.cores.total - self.cores.spot) / (1 - limit)
        fits = max(0, math.floor(spare / (machine.capacity.cpu / 1000) + 1e-9))
        return (fits, f"limits.spot is {limit * 100:g}%") if fits < room else (room, reason)

    def alternatives(self) -> list[Group]:
        """The on-demand groups that could grow in Spot's place. With none, `limits.spot` gives way."""
        return [group for group in self._on_demand if self.hard_room(group)[0]]

    def hard_room(self, group: Group) -> tuple[int, str]:
        """The same as `room`, whatever Spot's share."""
        most = self._maxima.get(group.pool, 0)
        room, reason = most - self.sizes[group.pool], f"pool {group.pool} has a max of {most}"
        for name, amount in self._each(group).items():
            limit = getattr(self._limits, name)
            if limit is not None and amount > 0:
                fits = math.floor((limit - self._spent[name]) / amount + 1e-9)
                if fits < room:
                    room, reason = fits, f"limits.{name} is {limit:g}"
        return max(0, room), reason


def _amounts(machine: Machine) -> dict[str, float]:
    size = machine.capacity
    return {"nodes": 1, "cores": size.cpu / 1000, "memory": size.memory, "cost_per_hour": machine.price}
