"""The scheduler extender's answers: which of a pod's candidate nodes may take it, and which is best.

The autoscaler never asks an extender, so a pod that only we refused would get neither a node nor a new one.
The filter therefore always leaves a node. Making a pod wait is the job of the taints.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fleet import tuning
from fleet.config.load import Extender
from fleet.core import marks
from fleet.core.constraints import SYSTEM_PRIORITY, tolerates
from fleet.core.resources import Resources
from fleet.load.hot_nodes import HotNodes, Standing
from fleet.model.pods import Pod
from fleet.model.snapshot import Snapshot

TOP = 10
"""The highest score that the scheduler expects of an extender."""
_ELASTIC, _FIXED, _WHOLE = (1, 3), (5, 4), (1, 8)
"""Bands of scores, as the lowest and the width. A node that is too busy gets 0, and the best gets 1 more."""


def spread(cpu: float, memory: float, cpu_weight: float, memory_weight: float) -> float:
    """Volcano's score: 1 for an idle node, 0 for a saturated one."""
    return ((1 - cpu) * cpu_weight + (1 - memory) * memory_weight) / (cpu_weight + memory_weight)


class _Claim(NamedTuple):
    node: str
    use: Resources
    at: float


class Ranker:
    """Answers from the last planning pass, plus the pods it has sent to nodes since.

    The scheduler does not say which node it took, so each pod counts against the node that scored best
    until the cluster view shows where it went.
    """

    def __init__(self) -> None:
        self._snapshot: Snapshot | None = None
        self._hot_nodes = HotNodes()
        self._rows: dict[str, Standing] = {}
        self._claims: dict[str, _Claim] = {}

    def update(self, snapshot: Snapshot, hot_nodes: HotNodes, now: float) -> None:
        if snapshot is not self._snapshot or hot_nodes is not self._hot_nodes:
            self._snapshot, self._hot_nodes, self._rows = snapshot, hot_nodes, dict(hot_nodes.standings)
            pending = {pod.uid for pod in snapshot.cluster.pending} if self._claims else set()
            self._claims = {
                uid: claim
                for uid, claim in self._claims.items()
                if uid not in hot_nodes.arrived
                and (uid in pending or claim.at > snapshot.now - tuning.VIEW_LAG)
            }
            for claim in self._claims.values():
                self._charge(claim, 1)
        while self._claims and self._claims[oldest := next(iter(self._claims))].at < now - tuning.CLAIM_LIFE:
            self._withdraw(oldest)

    def correct(self, find: Callable[[str], Pod | None]) -> None:
        """Count each pod where it really went, as soon as that is known. `find` takes a uid."""
        for uid, claim in self._claims.items():
            if (seen := find(uid)) and seen.node and seen.node != claim.node:
                self._charge(claim, -1)
                self._claims[uid] = claim._replace(node=seen.node)
                self._charge(self._claims[uid], 1)

    def admit(self, pod: Pod, names: Sequence[str], now: float) -> list[str]:
        """The nodes that stay within their thresholds, or else those within them now, or the least busy."""
        self._withdraw(pod.uid)
        template, load = pod.template, self._hot_nodes.load
        critical = template.per_node or template.priority >= SYSTEM_PRIORITY
        exempt = critical or tolerates(template.tolerations, marks.HOT)
        use = self._hot_nodes.usage.expected(template)
        if exempt or load is None or load.mode == "soft" or not names:
            admitted = list(names)
        else:
            admitted = self._within(names, use.cpu, use.memory) or self._within(names, 0, 0)
            admitted = admitted or [min(names, key=self._pressure)]
        if len(admitted) == 1:  # The scheduler does not ask for the score of a lone survivor.
            self._claim(pod, admitted[0], now)
        return admitted

    def rank(self, pod: Pod, names: Sequence[str], now: float) -> list[int]:
        """A score from 0 to `TOP` for each node: fixed before elastic, and then by the strategy."""
        self._withdraw(pod.uid)
        load = self._hot_nodes.load
        if load is None or load.extender is None or self._snapshot is None:
            return [0] * len(names)
        settings, rows = load.extender, list(map(self._rows.get, names))
        merits = _merits(rows, self._hot_nodes.usage.expected(pod.template), settings)
        if max(merits, default=0) < 0:
            merits, bands = _idleness(rows, settings), (_WHOLE, _WHOLE)
        else:
            kinds = {row.elastic for row, merit in zip(rows, merits, strict=True) if row and merit >= 0}
            ordered = len(kinds) == 2 and self._snapshot.config.features.fill_fixed_first
            bands = (_FIXED, _ELASTIC) if ordered else (_WHOLE, _WHOLE)
        exact = [
            bands[row.elastic][0] + bands[row.elastic][1] * merit if row and merit >= 0 else 0.0
            for row, merit in zip(rows, merits, strict=True)
        ]
        scores = [int(each + 0.5) for each in exact]
        if best := max(exact, default=0):
            winner = exact.index(best)
            scores[winner] += 1  # Rounding makes many ties, and the scheduler would break them by chance.
            self._claim(pod, names[winner], now)
        return scores

    def _within(self, names: Sequence[str], cpu: int, memory: int) -> list[str]:
        return [
            name
            for name, row in zip(names, map(self._rows.get, names), strict=True)
            if not (row and row.measured)
            or not (row.busy or row.cpu + cpu > row.cpu_limit or row.memory + memory > row.memory_limit)
        ]

    def _pressure(self, name: str) -> float:
        row = self._rows[name]
        return max(row.cpu / row.cpu_limit, row.memory / row.memory_limit)

    def _claim(self, pod: Pod, node: str, now: float) -> None:
        claim = self._claims[pod.uid] = _Claim(node, self._hot_nodes.usage.expected(pod.template), now)
        self._charge(claim, 1)

    def _withdraw(self, uid: str) -> None:
        if claim := self._claims.pop(uid, None):
            self._charge(claim, -1)

    def _charge(self, claim: _Claim, sign: int) -> None:
        if row := self._rows.get(claim.node):
            cpu, memory = row.cpu + sign * claim.use.cpu, row.memory + sign * claim.use.memory
            self._rows[claim.node] = row._replace(cpu=cpu, memory=memory)


def _merits(rows: list[Standing | None], use: Resources, settings: Extender) -> list[float]:
    """How well each node suits the strategy, from 0 to 1, or -1 if the pod would leave it too busy."""
    packing = settings.strategy == "pack"
    cpu_weight, memory_weight = settings.cpu_weight, settings.memory_weight
    more_cpu, more_memory = use.cpu, use.memory
    merits = []
    for row in rows:
        if row is None:
            merits.append(-1.0)
            continue
        cpu, memory, cpu_limit, memory_limit, cores, size, _, busy, measured = row
        cpu_after, memory_after = (cpu + more_cpu) / cpu_limit, (memory + more_memory) / memory_limit
        if cpu_after > 1 or memory_after > 1 or busy:
            merits.append(-1.0 if measured else float(packing))
        elif packing:  # Trimaran's rising line, stretched over the whole band.
            merits.append(1 - spread(cpu_after, memory_after, cpu_weight, memory_weight))
        else:
            merits.append(spread(cpu / cores, memory / size, cpu_weight, memory_weight))
    return merits


def _idleness(rows: list[Standing | None], settings: Extender) -> list[float]:
    """When every node is too busy, either strategy wants the least so."""
    weights = settings.cpu_weight, settings.memory_weight
    return [
        max(0.0, spread(row.cpu / row.cpu_capacity, row.memory / row.memory_capacity, *weights))
        if row
        else -1
        for row in rows
    ]
