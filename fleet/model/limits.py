"""What may still be bought."""

import math
from collections import Counter
from collections.abc import Sequence

from fleet.config import Config
from fleet.core.resources import NOTHING, Resources
from fleet.model.groups import Group, Machine
from fleet.model.snapshot import Snapshot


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
        self._limited = any(limit is not None for limit in vars(config.limits).values())
        for group in groups:
            if group.target and (group.machine or group.elastic or others is None):
                own = group.own_machines if self._limited else []
                self.spend(group, group.target - len(own))
                self.sizes[group.pool] += len(own)
                for machine in own:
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
        for name, amount in self._each(group).items():
            self._spent[name] += amount * count

    def is_limited(self, group: Group) -> bool:
        """Whether it is the cluster's limits, and not its pool's max, that stop a group."""
        return self.room(group)[0] < self._maxima.get(group.pool, 0) - self.sizes[group.pool]

    def room(self, group: Group) -> tuple[int, str]:
        """How many nodes the group may add, and what stops it there."""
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
