"""The size of a fixed pool that pays best under a commitment, by the estimate.

A committed node is paid for at all hours, so it pays if it saves elastic nodes for enough of them. The
estimate is convex in the number of such nodes, so the best number is found by bisection.
"""

import bisect
from collections import Counter
from collections.abc import Iterator
from functools import cache

from fleet.catalog import on_sale
from fleet.catalog.machines import vm_of
from fleet.catalog.price_table import built_in
from fleet.catalog.prices import PriceList
from fleet.config.machines import Prices
from spillway.recommend import siblings
from spillway.recommend.estimate import Estimate
from spillway.recommend.result import Commitment
from spillway.recommend.today import Supply

MOST_KINDS = 3
MOST_NODES = 5000
LEAST_SHARE = 0.01
"""Of the elastic bill. A smaller saving is not worth being bound for."""


def best(estimate: Estimate, bill: float, scale: float) -> list[Commitment]:
    """For each term, a fixed pool beside each kind of on-demand pool that costs much. They add up.

    `bill` is the simulated one. What the estimate has beyond it cannot be saved.
    """
    found, beyond = list[Commitment](), max(0.0, estimate.solve() - bill / scale)
    kinds = list(_kinds(estimate))
    for years in (1, 3):
        excess = beyond
        for indices, like in kinds:
            sized = [each for n in indices for each in _sized(estimate, n, like, years, excess, scale)]
            if sized:
                index, nodes, commitment = max(sized, key=lambda each: each[2].saving_per_hour)
                estimate.limit(index, 0, nodes)
                found, excess = [*found, commitment], 0.0
        for index in (index for indices, _ in kinds for index in indices):
            supply = estimate.supplies[index]
            estimate.limit(index, 0, 0 if supply.pool.elastic else supply.size)
    return found


def _kinds(estimate: Estimate) -> Iterator[tuple[list[int], Supply]]:
    """The indices of today's largest fixed pool of a kind and of a new one, and the pool they relieve."""
    supplies, spend = list(estimate.supplies), estimate.spend()
    kinds = Counter[object]()
    for supply, dollars in zip(supplies, spend, strict=True):
        if supply.pool.elastic and not supply.machine.spot and _discounts(supply):
            kinds[_takes(supply)] += dollars  # type: ignore[assignment]
    for kind, _ in kinds.most_common(MOST_KINDS):
        alike = [
            n for n, s in enumerate(supplies) if _takes(s) == kind and not s.machine.spot and _discounts(s)
        ]
        like = supplies[max((n for n in alike if supplies[n].pool.elastic), key=spend.__getitem__)]
        fixed = [n for n in alike if not supplies[n].pool.elastic]
        fixed.sort(key=lambda n: -supplies[n].size * supplies[n].machine.price)
        same = fixed and supplies[fixed[0]].machine.type == like.machine.type
        yield fixed[:1] + ([] if same else [estimate.add_fixed(like)]), like


def _sized(
    estimate: Estimate, index: int, like: Supply, years: int, excess: float, scale: float
) -> Iterator[tuple[int, int, Commitment]]:
    """The index, the best number of nodes and its figures, if it pays. The estimate is left as it was."""
    supply = estimate.supplies[index]
    vm, discounts = vm_of(supply.machine, supply.groups[0].zone), _discounts(supply)
    assert discounts is not None
    discount = discounts.one_year if years == 1 else discounts.three_years
    listed = PriceList(built_in(), Prices(), siblings.region(supply), False)
    bare, whole = (listed.vm(vm.type, vm.gpu_type, vm.gpus, disks).dollars for disks in ((), vm.disks))
    price = whole - discount * bare  # Disks get no discount, and none comes on top of the user's own.
    now = 0 if supply.pool.elastic else supply.size

    @cache
    def cost(nodes: int) -> float:
        estimate.limit(index, 0, nodes)
        return nodes * price + estimate.solve()

    before = cost(now) + now * (supply.machine.price - price) - excess
    most = min(MOST_NODES, int(cost(now) / price) + 1)
    least = now * estimate.has_tenants(index)
    nodes = bisect.bisect_left(range(most), True, least, key=lambda n: cost(n + 1) >= cost(n))
    saving = before - cost(nodes)
    estimate.limit(index, 0, now)
    if nodes and saving > LEAST_SHARE * before:
        size = round(nodes * scale)
        commitment = Commitment(
            years,
            discount,
            "" if supply.pool.elastic else supply.pool.name,
            like.pool.name,
            vm.type.name,
            round(now * scale),
            size,
            size * vm.type.cpus,
            size * vm.type.memory_mib / 1024,
            size * vm.gpus,
            size * (1 - discount) * bare,
            saving * scale,
        )
        yield index, nodes, commitment


def _takes(supply: Supply) -> object:
    """Pools that agree in this take about the same pods."""
    return frozenset(supply.machine.taints), supply.machine.gpu_type, siblings.platform(supply.machine)


def _discounts(supply: Supply) -> on_sale.Discounts | None:
    if siblings.obstacle(supply) or (of := vm_of(supply.machine, "").type).shared_core:
        return None
    return on_sale.discounts(of.family)
