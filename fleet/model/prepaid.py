"""What buying and removing VMs does to the bill, where reservations and commitments are paid for anyway.

A reservation pays for one VM, all but its persistent disks. A commitment pays for so many vCPUs and GiB,
whichever VMs use them. Google charges a reservation to the commitment whether it is used or not, so a VM in
a reservation takes nothing more of the commitment.
"""

import math
from collections.abc import Iterable
from copy import copy

from fleet.model.groups import Group, Machine, Prepaid
from fleet.model.nodes import NodeInfo

_LEAST = 0.001
"""The share of its price that a VM always counts for, since decisions divide by prices."""


class Margin:
    """Prices at the margin, in dollars an hour. It is false where nothing is prepaid."""

    def __init__(self, groups: Iterable[Group]) -> None:
        self._unused: dict[str, int] = {}
        self._left: dict[str, float] = {}
        """Of each commitment's vCPUs and memory. It is negative once the VMs use more."""
        self._reserved: set[str] = set()
        self._gone: set[str] = set()
        self.prepaid: dict[str, float] = {}
        """By group, the part of its VMs' prices that is paid for anyway."""
        covered = [
            (group, group.prepaid, group.machine) for group in groups if group.prepaid and group.machine
        ]
        for _, prepaid, _ in covered:
            self._unused |= prepaid.unused
            self._left |= prepaid.committed
        for group, prepaid, machine in covered:
            self.prepaid[group.id] = self._count(group, prepaid, machine)

    def __bool__(self) -> bool:
        return bool(self.prepaid)

    def price(self, group: Group, count: int = 1) -> float:
        """What each of so many more VMs of a group would add, on average."""
        assert group.machine
        return self._trial()._buy(group, count) / count if group.prepaid else group.machine.price

    def discounted(self, group: Group) -> int:
        """How many more VMs of a group are paid for, in whole or in part."""
        if not (group.prepaid and group.machine) or group.alternatives:
            return 0
        draws = [draw for draw in group.machine.cover.committable if draw.share]
        counts = [math.ceil(self._left.get(key, 0.0) / amount - 1e-9) for key, amount, _ in draws]
        return sum([self._unused[name] for name in group.prepaid.unused]) + max([0, *counts])

    def saving(self, old: Iterable[NodeInfo], new: Iterable[Group] = ()) -> float:
        """What removing some elastic nodes, and buying a VM of each of `new`, would save.

        A reserved node's place is not free for its successor, which starts before it goes.
        """
        trial = self._trial() if self else self
        return sum(map(trial._remove, old)) - sum([trial._buy(group, 1) for group in new])

    def draft(self) -> "Margin":
        """A copy to `drop` nodes from."""
        other = self._trial()
        other._gone = set(self._gone)
        return other

    def drop(self, info: NodeInfo) -> None:
        """Take a node to be going, so that what it frees of a commitment is not counted on twice."""
        self._remove(info)
        self._gone.add(info.node.provider_id)

    def _trial(self) -> "Margin":
        trial = copy(self)
        trial._unused, trial._left = dict(self._unused), dict(self._left)
        return trial

    def _count(self, group: Group, prepaid: Prepaid, usual: Machine) -> float:
        """Take account of a group's VMs, and return what is prepaid of them."""
        self._gone |= group.leaving
        staying = group.members - group.leaving
        unseen = staying - prepaid.reserved - prepaid.unreserved
        new = sorted(unseen.difference(group.machines))
        reserved = (staying & prepaid.reserved).union(new[: self._reserve(prepaid, len(new))])
        self._reserved |= reserved
        unlike = {member: group.machines[member] for member in sorted(staying.intersection(group.machines))}
        paid = sum([_reservable(m) if k in reserved else self._draw(m, 1) for k, m in unlike.items()])
        held = len(reserved.difference(unlike)) + self._reserve(prepaid, max(0, group.target - len(staying)))
        return paid + held * _reservable(usual) + self._draw(usual, max(0, group.target - len(unlike) - held))

    def _buy(self, group: Group, count: int) -> float:
        assert group.machine
        price, paid = group.machine.price * count, 0.0
        if group.prepaid:
            held = self._reserve(group.prepaid, count)
            paid = held * _reservable(group.machine) + self._draw(group.machine, count - held)
        # What may turn out to be another machine is not known to be prepaid.
        return price if group.alternatives else _net(price, paid)

    def _remove(self, info: NodeInfo) -> float:
        group, machine, member = info.group, info.machine, info.node.provider_id
        if not (group and group.prepaid and machine):
            return info.list_price
        if member in self._reserved or member in group.prepaid.reserved:
            return _net(machine.price, _reservable(machine))
        if member in self._gone:
            return _net(machine.price, self._trial()._draw(machine, 1))  # What its going does save.
        return _net(machine.price, self._draw(machine, -1))

    def _reserve(self, prepaid: Prepaid, count: int) -> int:
        """Take up to so many unused places, and say how many there were."""
        taken = 0
        for name in prepaid.unused:
            more = min(count - taken, self._unused[name])
            self._unused[name] -= more
            taken += more
        return taken

    def _draw(self, machine: Machine, count: int) -> float:
        """Add VMs to the commitments' use, or take them off it. Returns what the commitments pay of them."""
        paid = 0.0
        for key, amount, share in machine.cover.committable:
            if key in self._left:
                before = self._left[key]
                after = self._left[key] = before - count * amount
                paid += share * min(abs(count), max(0.0, before, after) / amount)
        return paid * machine.price


def _reservable(machine: Machine) -> float:
    return machine.price * machine.cover.reservable


def _net(price: float, paid: float) -> float:
    return max(_LEAST * price, price - paid)
