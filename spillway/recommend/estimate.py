"""What the bill would be with other pools, by the best packing at some moments. Quick, and only a guide."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fleet.core.constraints import Selector, Toleration
from fleet.core.quantity import GIB
from fleet.core.resources import NOTHING, Resources, total
from fleet.model.groups import Group, Machine
from fleet.model.nodes import Node, NodeInfo
from fleet.model.pods import PodTemplate
from fleet.scheduling.filters import allows
from spillway.recommend import siblings
from spillway.recommend.packing import Packing, PodClass, Seller
from spillway.recommend.siblings import Option
from spillway.recommend.today import Need, Supply, Today

EXACT_CLASSES, MERGED_CLASSES = 30, 30
"""The classes of pods that ask for most keep their sizes. The rest are merged into about so many more."""
SMALL, MANY = Resources(4000, 32 * GIB, pods=1), 4
"""A pod is small if it asks for no more than this, and one of today's machines holds so many."""
SHARED, MOST_HOLES = 0.7, 0.5
"""About the part of a bill that holes can raise, and the most of a node that is put down to them."""
MOST_LINES = 12
"""New pools are looked for beside the kinds of pool that cost most."""
TRIMMED, SHORTLIST = 30, 8
"""Of all the options, so many are trimmed to their loads, and then so many are solved for."""


class Prospect(NamedTuple):
    option: Option
    savings: list[float]
    """Dollars an hour, at each moment."""

    @property
    def saving(self) -> float:
        return statistics.fmean(self.savings)


class Estimate:
    def __init__(self, today: Today, families: Collection[str] = (), bill: float = 0.0) -> None:
        """`bill` is what today's pools cost an hour in a simulation. Its excess is put down to holes."""
        self.supplies, self._spot_limit = list(today.supplies), today.config.limits.spot
        lines = siblings.lines(today.config, today.supplies, families)
        homes = {each.groups[0].id: each.groups for each in today.supplies}
        homes |= {line.key: line.groups(line.options[0].type._replace(name=""), "") for line in lines}
        self._line_keys = {line.key for line in lines}
        self._homes = {key: [_face(group) for group in groups] for key, groups in homes.items()}
        self._takers = cache(self._find_takers)
        sellers = [self._seller(each) for each in today.supplies]
        self._sellers, self._places, self.costs = sellers, list(range(len(sellers))), list[float]()
        moments = [self._classes(needs) for needs in today.moments]
        self.pinned = statistics.fmean(self._pinned_share(each) for each in moments)
        """The share of the requested CPU whose pods could run on an elastic pool, but on no new one."""
        moments = [_merged(self._blended(pods)) for pods in moments]
        self.packings = [Packing(pods, sellers) for pods in moments]
        self.cost = self.solve()
        """Dollars an hour, on today's pools."""
        if bill > self.cost > 0:
            holes = min(MOST_HOLES, (bill / self.cost - 1) / SHARED)
            self.packings = [Packing(pods, sellers, holes=holes) for pods in moments]
            self.cost = self.solve()
        spend = Counter[object]()
        for supply, dollars in zip(self.supplies, self.spend(), strict=True):
            spend[siblings.kind_of(supply)] += dollars  # type: ignore[assignment]
        lines.sort(key=lambda line: -spend[siblings.kind_of(line.like)])
        self.options = [option for line in lines[: MOST_LINES + len(families)] for option in line.options]

    def solve(self) -> float:
        self.costs = [packing.cheapest() for packing in self.packings]
        return statistics.fmean(self.costs)

    def spend(self) -> list[float]:
        """On each of the supplies, in the latest solution."""
        nodes = np.mean([packing.nodes[self._places] for packing in self.packings], axis=0)
        return [float(count * seller.price) for count, seller in zip(nodes, self._sellers, strict=True)]

    def best(self, wanted: Callable[[Option], bool] = lambda _: True) -> Prospect | None:
        """The option that would save most if it were added."""
        prospects = []
        for option in self._shortlist(wanted):
            savings = []
            for packing in self.packings:
                place = packing.add(self._offer(option))
                cost = packing.cheapest()
                packing.limit(place, 0, 0)
                # Solved again, since its loads may have led to better ones for the other sellers.
                savings.append(packing.cheapest() - cost)
            prospects.append(Prospect(option, savings))
        return max(prospects, key=lambda each: each.saving, default=None)

    def adopt(self, option: Option, supply: Supply) -> None:
        self._add(supply, self._offer(option))

    def add_fixed(self, like: Supply) -> int:
        """A fixed pool of the same machines, with no nodes yet. Returns its index among the supplies."""
        seller = self._sellers[self.supplies.index(like)]
        return self._add(like, Seller(seller.key, seller.room, 0.0, 0, 0))

    def limit(self, index: int, least: float, most: float) -> None:
        for packing in self.packings:
            packing.limit(self._places[index], least, most)

    def has_tenants(self, index: int) -> bool:
        """Whether one of the supplies runs pods that no elastic pool could."""
        classes = (each for packing in self.packings for each in packing.classes)
        return any(self._sellers[index].key in each.takers and not self._is_elastic(each) for each in classes)

    def _is_elastic(self, pod: PodClass) -> bool:
        return any(s.price and s.key in pod.takers and s.room.holds(pod.requests) for s in self._sellers)

    def _add(self, supply: Supply, seller: Seller) -> int:
        self.supplies.append(supply)
        self._sellers.append(seller)
        self._places.append([packing.add(seller) for packing in self.packings][-1])
        return len(self.supplies) - 1

    def _shortlist(self, wanted: Callable[[Option], bool]) -> list[Option]:
        self.solve()
        ranked = self._ranked(list(filter(wanted, self.options)))
        trimmed = dict.fromkeys(
            (each.line, each.line.trimmed(each, memory).type) for _, memory, each in ranked[:TRIMMED]
        )
        ranked += self._ranked(list(filter(wanted, (line.option(of) for line, of in trimmed))))
        ranked.sort(key=lambda each: -each[0])
        # The best of each rough size and shape, since the ranking is too crude to tell between them.
        distinct: dict[object, Option] = {}
        for _, _, option in ranked:
            cpus, mib = option.type.cpus, option.type.memory_mib
            shape = round(2 * math.log2(cpus)), round(1.5 * math.log2(mib / cpus)), option.type.custom
            distinct.setdefault((option.line, *shape), option)
        return list(distinct.values())[:SHORTLIST]

    def _ranked(self, options: Sequence[Option]) -> list[tuple[float, float, Option]]:
        """Those that may save anything, best first, each with its gain and the memory that it would use."""
        if not options:
            return []
        sellers = [self._offer(option) for option in options]
        gains, memory = zip(*(packing.prospects(sellers) for packing in self.packings), strict=True)
        found = zip(np.mean(gains, axis=0), np.max(memory, axis=0), options, strict=True)
        return sorted((each for each in found if each[0] > 0), key=lambda each: -each[0])

    def _seller(self, supply: Supply) -> Seller:
        key, machine, pool = supply.groups[0].id, supply.machine, supply.pool
        if not pool.elastic:
            return Seller(key, supply.room, 0.0, 0, supply.size)
        least = pool.min * len(supply.groups) / max(len(supply.groups), len(pool.migs))
        return Seller(key, supply.room, machine.price, least, spot_excess=self._excess(machine) * (not least))

    def _offer(self, option: Option) -> Seller:
        machine = option.machine
        return Seller(option.line.key, option.room, machine.price, spot_excess=self._excess(machine))

    def _excess(self, machine: Machine) -> float:
        limit = self._spot_limit
        return 0.0 if limit is None else machine.capacity.cpu / 1000 * (machine.spot - limit)

    def _find_takers(
        self, terms: tuple[Selector, ...], tolerations: tuple[Toleration, ...]
    ) -> frozenset[str]:
        template = PodTemplate(NOTHING, node_terms=terms, tolerations=tolerations)
        return frozenset(key for key, faces in self._homes.items() if any(allows(f, template) for f in faces))

    def _classes(self, needs: Mapping[Need, int]) -> Counter[PodClass]:
        """A new pool is for pods that today's elastic ones could run. Those that fit nowhere are left out."""
        pods = Counter[PodClass]()
        for need, count in needs.items():
            takers, requests = (
                self._takers(need.node_terms, need.tolerations),
                need.requests._replace(storage=0),
            )
            if self._is_elastic(pod := PodClass(requests, takers, need.alone)):
                pods[pod] += count
            elif any(each.key in takers and each.room.holds(requests) for each in self._sellers):
                pods[pod._replace(takers=takers - self._line_keys)] += count
        return pods

    def _blended(self, pods: Counter[PodClass]) -> Counter[PodClass]:
        """Small pods get their common ratio of memory to CPU, since no autoscaler can sort them by shape."""
        small, blended = dict[frozenset[str], list[PodClass]](), Counter[PodClass]()
        for each, count in pods.items():
            rooms = (s.room for s in self._sellers if s.price and s.key in each.takers)
            many = any(room.holds(each.requests.times(MANY)) for room in rooms)
            if many and SMALL.holds(each.requests) and not each.alone:
                small.setdefault(each.takers, []).append(each)
            else:
                blended[each] += count
        for alike in small.values():
            cpu, memory, *_ = total([each.requests.times(pods[each]) for each in alike])
            for each in alike:
                shares = [asks / of for asks, of in zip(each.requests, (cpu, memory), strict=False) if of]
                share = statistics.fmean(shares or [0])
                requests = Resources(round(share * cpu), round(share * memory), pods=1)
                blended[PodClass(requests, each.takers)] += pods[each]
        return blended

    def _pinned_share(self, pods: Mapping[PodClass, int]) -> float:
        elastic = {seller.key for seller in self._sellers if seller.price}
        asked = {each: each.requests.cpu * count for each, count in pods.items() if each.takers & elastic}
        pinned = sum(cpu for each, cpu in asked.items() if not each.takers & self._line_keys)
        return pinned / (sum(asked.values()) or 1)


def _face(group: Group) -> NodeInfo:
    assert group.machine is not None
    return NodeInfo(Node("", NOTHING, labels=group.machine.labels, taints=group.machine.taints))


def _merged(pods: Counter[PodClass]) -> Counter[PodClass]:
    """With fewer classes, where there are many. Pods of about one size get the mean of their requests."""
    whole = total([NOTHING, *(each.requests.times(count) for each, count in pods.items())])

    def weight(each: PodClass) -> float:
        return pods[each] * max(asks / (of or 1) for asks, of in zip(each.requests, whole[:3], strict=False))

    ranked = sorted(pods, key=weight, reverse=True)
    for steps in (16, 4, 2, 1, 0.5, 0.25):
        bins = dict[object, list[PodClass]]()
        for each in ranked[EXACT_CLASSES:]:
            size = [round(steps * math.log2(1 + amount)) for amount in each.requests[:2]]
            bins.setdefault((*size, each.requests.gpu, each.takers), []).append(each)
        if len(bins) <= MERGED_CLASSES:
            break
    merged = Counter({each: pods[each] for each in ranked[:EXACT_CLASSES]})
    # Pods with selectors of their own cannot be merged. The least of them are left out, which lowers savings.
    for alike in sorted(bins.values(), key=lambda alike: -sum(map(weight, alike)))[: 2 * MERGED_CLASSES]:
        count, asked = sum([pods[c] for c in alike]), total([c.requests.times(pods[c]) for c in alike])
        mean = Resources(*(amount // count for amount in asked))
        merged[PodClass(mean, alike[0].takers, len(alike) == 1 and alike[0].alone)] += count
    return merged
