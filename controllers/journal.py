"""Follows the cluster from pass to pass, and notes which nodes went, which pods moved, and why.

It records what happened and not what was planned, so a release that is taken back leaves no entry. It looks
only at the nodes that have changed. Kubernetes does not link a pod to the one it replaces, so a moved pod's
successor is taken to be the next pod that its workload creates.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from fleet.core import marks
from fleet.model.journal import EVICTION, SURGE, Cause, Departure, Entries, MovedPod
from fleet.model.nodes import NodeInfo
from fleet.model.pods import Pod
from fleet.model.reasons import Reason
from fleet.model.snapshot import Snapshot
from fleet.plan import Plan
from fleet.state import State, Swap

MOST_DEPARTURES, MOST_MOVES = 1000, 3000
CLOCK_SKEW = 2.0
"""Between the API server's clock, which also rounds down, and ours."""
RECREATED_WITHIN = 60.0
"""After a pod has stopped, a later pod of its workload is not its successor."""
FOLLOWED_FOR = 3600.0
"""A successor that is not Ready by then is followed no further."""

_MOVING = (Reason.SURGING, Reason.REPLACED, Reason.CONSOLIDATED, Reason.EMPTY)
_UNSEEN = Cause(marks.RELEASED, "another replica or an earlier process decided it")

Entry = TypeVar("Entry", Departure, MovedPod)


class _Gap(NamedTuple):
    since: float
    move: MovedPod


class Journal:
    """Safe to use from any thread."""

    def __init__(self) -> None:
        self.moved: Counter[tuple[str, str]] = Counter()
        """By pool and by how, since this process started, as are the next two by pool."""
        self.gaps: Counter[str] = Counter()
        self.gap_seconds = defaultdict[str, float](float)
        self._lock = threading.Lock()
        self._departures: dict[str, Departure] = {}
        self._moves: dict[str, MovedPod] = {}
        self._last: Snapshot | None = None
        self._causes: dict[str, Cause] = {}
        """For the nodes that are released or surging."""
        self._detached: dict[str, float] = {}
        """When the surge of each outgoing pod began."""
        self._net: dict[Swap, float] = {}
        """The share of its old nodes' price that each swap saves."""
        self._gaps: dict[str, _Gap] = {}
        self._rescan = False

    def entries(self) -> Entries:
        with self._lock:
            return Entries(tuple(self._departures.values()), tuple(self._moves.values()))

    def adopt(self, stored: Entries) -> None:
        """Take in what another replica, or an earlier process, has noted."""
        with self._lock:
            self._departures = _merged(self._departures, stored.departures, MOST_DEPARTURES)
            self._moves, self._rescan = _merged(self._moves, stored.moves, MOST_MOVES), True

    def observe(self, snapshot: Snapshot, plan: Plan, state: State, acting: bool) -> None:
        """`acting` says that the plan is the one that is being carried out."""
        with self._lock:
            last, self._last = self._last or snapshot, snapshot
            before, after = last.cluster.nodes, snapshot.cluster.nodes
            changed = [name for name, info in before.items() if after.get(name) is not info]
            for info in (info for info in snapshot.elastic if info.leaving):
                self._depart(info, snapshot.now, not last.nodes.get(info.name, info).leaving)
            moved = [each for name in changed for each in self._compare(last.nodes[name], snapshot, last.now)]
            self._causes = {name: cause for name, cause in self._causes.items() if name in after}
            self._note_causes(snapshot, plan, state, acting)
            outgoing = (pod for info in snapshot.elastic for pod in info.outgoing)
            self._detached = {
                p.uid: p.surge.at if p.surge else self._detached.get(p.uid, last.now) for p in outgoing
            }
            fresh = [info for name, info in after.items() if self._rescan or before.get(name) is not info]
            self._follow_successors(snapshot, fresh)
            self._follow_gaps(snapshot, moved, snapshot.now - last.now)
            for each in self._departures.values() if self._rescan else ():
                if not each.gone and each.node not in after:
                    self._departures[each.key] = replace(each, gone=snapshot.now)
            self._rescan = False
            _trim(self._departures, MOST_DEPARTURES)
            _trim(self._moves, MOST_MOVES)

    def _note_causes(self, snapshot: Snapshot, plan: Plan, state: State, acting: bool) -> None:
        swaps = [each.swap for each in state.swaps]
        self._net = {swap: self._net[swap] if swap in self._net else _net(snapshot, swap) for swap in swaps}
        replaced = {name: swap for swap in swaps for name in swap.old}
        # A swap is over once its pods have surged, and the node is then released like any other.
        surged = {m.source: m.cause for m in self._recent(snapshot.now) if m.how == SURGE}
        for info in snapshot.elastic:
            (wanted, _, _), code, text = plan.nodes[info.name]
            if info.leaving or not (acting and (wanted == marks.RELEASED or code is Reason.SURGING)):
                if not (info.leaving or info.outgoing):
                    self._causes.pop(info.name, None)
            elif code in _MOVING and (swap := replaced.get(info.name)):
                text = swap.cause or "a cheaper machine would do"
                text += f", so {', '.join(swap.buy)} got a node in its place" * bool(swap.buy)
                self._causes[info.name] = Cause(
                    Reason.REPLACED, text, info.list_price * self._net[swap], True
                )
            elif code in _MOVING and (known := self._replacement(info, surged)):
                self._causes[info.name] = known
            elif code is Reason.SURGING:
                self._causes[info.name] = Cause(
                    Reason.CONSOLIDATED, "its pods fit elsewhere", info.price, True
                )
            else:
                self._causes[info.name] = Cause(code, text, info.price, True)

    def _replacement(self, info: NodeInfo, surged: Mapping[str, Cause]) -> Cause | None:
        known = (self._causes.get(info.name), surged.get(info.name))
        return next((cause for cause in known if cause and cause.code == Reason.REPLACED), None)

    def _recent(self, now: float) -> list[MovedPod]:
        return [move for move in self._moves.values() if now < move.at + FOLLOWED_FOR]

    def _depart(self, info: NodeInfo, now: float, anew: bool = False) -> Departure:
        """`anew` drops what is noted of an earlier drain, which was given up."""
        if info.node.annotations.get(marks.STATE) == marks.RELEASED:
            unplanned = _UNSEEN
        elif info.draining:
            unplanned = Cause(Reason.AUTOSCALER, "an autoscaler drained it of its own accord")
        else:
            unplanned = Cause("deleted", "it was not drained: it was preempted, or someone else deleted it")
        pool, machine = info.pool.name if info.pool else "", info.machine.type if info.machine else ""
        cause = self._causes.get(info.name, unplanned)
        new = Departure(info.name, pool, machine, info.list_price, info.node.created, now, cause)
        if anew or new.key not in self._departures:
            self._departures[new.key] = new
        return self._departures[new.key]

    def _compare(self, old: NodeInfo, snapshot: Snapshot, then: float) -> list[MovedPod]:
        """Note what has left a node since the last pass. Returns the moves that stopped a serving pod."""
        new, now, serving = snapshot.nodes.get(old.name), snapshot.now, []
        if new is None or new.node.created != old.node.created:
            departure, new = self._depart(old, now), None
            self._departures[departure.key] = replace(departure, gone=now)
        drained = old.draining or (new and new.draining)
        if not (old.pool and (drained or old.outgoing)):
            return []
        present = {pod.uid: pod for pod in new.pods} if new else {}
        for pod in (*old.outgoing, *(old.movable if drained else ())):
            template, latest = pod.template, present.get(pod.uid)
            if (latest and not latest.terminating) or template.placeholder:
                continue
            if not pod.outgoing:
                how, cause = EVICTION, self._depart(new or old, now).cause
                window = then - CLOCK_SKEW, now + template.grace_period + RECREATED_WITHIN
            elif _has_surged(snapshot, pod, latest):
                how, cause, self._rescan = SURGE, self._causes.get(old.name, _UNSEEN), True
                window = self._detached.get(pod.uid, then) - CLOCK_SKEW, now
            else:
                continue
            move = MovedPod(
                pod.uid, pod.key, template.workload, how, now, old.name, old.pool.name, cause, *window
            )
            self._moves.setdefault(move.key, move)
            self.moved[move.pool, how] += 1
            if pod.ready and old.node.ready and template.workload and not template.job:
                serving.append(move)
        return serving

    def _follow_successors(self, snapshot: Snapshot, changed: list[NodeInfo]) -> None:
        recent = self._recent(snapshot.now)
        if not (open_ := [move for move in recent if move.workload and not move.ready]):
            return
        since, pods = min(move.since for move in open_), defaultdict[str, dict[str, Pod]](dict)
        for pod in (*snapshot.cluster.pending, *(pod for info in changed for pod in info.movable)):
            if pod.created >= since and not pod.terminating:
                pods[pod.template.workload][pod.key] = pod
        taken = {move.successor for move in recent}
        for move in open_:
            kin = pods[move.workload]
            heir = kin.get(move.successor) if move.successor else _successor(move, kin, taken)
            if heir and heir.uid != move.key:
                taken.add(heir.key)
                ready = snapshot.now if heir.node and heir.ready else 0.0
                self._moves[move.key] = replace(move, successor=heir.key, to=heir.node, ready=ready)

    def _follow_gaps(self, snapshot: Snapshot, moved: list[MovedPod], elapsed: float) -> None:
        now, begun = snapshot.now, {move.workload: move for move in moved}
        serving = _serving(snapshot, begun.keys() | self._gaps.keys())
        for workload, (since, move) in list(self._gaps.items()):
            self.gap_seconds[move.pool] += elapsed
            if known := self._moves.get(move.key):
                self._moves[move.key] = replace(known, gap=now - since)
            deleted = now > move.until and not snapshot.replicas[workload]
            if workload in serving or deleted or now > since + FOLLOWED_FOR:
                del self._gaps[workload]
        for workload in begun.keys() - serving - self._gaps.keys():
            self._gaps[workload] = _Gap(now, begun[workload])
            self.gaps[begun[workload].pool] += 1


def _has_surged(snapshot: Snapshot, pod: Pod, stopping: Pod | None) -> bool:
    """Whether an outgoing pod has gone for its successor. It may be restored and gone between two passes."""
    if (stopping or pod).cost == marks.FIRST_TO_GO:
        return True
    if stopping or not pod.surge:
        return False
    since, template = pod.surge.at - CLOCK_SKEW, pod.template
    kin = (p for info in snapshot.nodes.values() if template.workload in info.replicas for p in info.movable)
    return any(p.ready and p.created >= since and p.template.owner == template.owner for p in kin)


def _successor(move: MovedPod, kin: Mapping[str, Pod], taken: set[str]) -> Pod | None:
    """A StatefulSet's pod comes back under its own name."""
    if move.workload.startswith("StatefulSet "):
        pods: Iterable[Pod] = [kin[move.pod]] if move.pod in kin else []
    else:
        pods = (pod for pod in kin.values() if pod.key not in taken)
    return next((pod for pod in pods if move.since <= pod.created <= move.until), None)


def _serving(snapshot: Snapshot, workloads: set[str]) -> set[str]:
    """Those of the workloads that have a Ready pod."""
    unseen = set(workloads)
    for info in snapshot.nodes.values():
        if not unseen:
            break
        if info.node.ready and (info.outgoing or not unseen.isdisjoint(info.replicas)):
            unseen -= {pod.template.workload for pod in (*info.movable, *info.outgoing) if pod.ready}
    return workloads - unseen


def _net(snapshot: Snapshot, swap: Swap) -> float:
    old = [snapshot.nodes[name] for name in swap.old if name in snapshot.nodes]
    new = [group for group in map(snapshot.groups.get, swap.buy) if group and group.machine]
    whole = sum([info.list_price for info in old])
    return snapshot.margin.saving(old, new) / whole if whole else 0.0


def _merged(ours: Mapping[str, Entry], theirs: Iterable[Entry], most: int) -> dict[str, Entry]:
    """Of two accounts of one thing, the one that has got further, with the cause of whoever decided."""

    def progress(entry: Departure | MovedPod) -> tuple[object, ...]:
        if isinstance(entry, Departure):
            return (bool(entry.gone),)
        return bool(entry.ready), bool(entry.to), bool(entry.successor), entry.gap

    merged = dict(ours)
    for other in theirs:
        own = merged.get(other.key, other)
        cause = own.cause if own.cause.decided else other.cause
        merged[other.key] = replace(max(other, own, key=progress), cause=cause)
    return dict(sorted(merged.items(), key=lambda item: (item[1].at, item[0]))[-most:])


def _trim(entries: dict[str, Entry], most: int) -> None:
    for key in list(entries)[:-most] if len(entries) > most else ():
        del entries[key]
