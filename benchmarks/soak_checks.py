"""What must be true of a soak run. Each check yields its breaches; its first line is its promise."""

import itertools
import statistics
from collections import Counter
from datetime import UTC, datetime

TOO_BIG = "whale"
"""An app whose pod fits no machine."""
BUDGETS = {"store": 2, "cache": 3}
"""The minAvailable of the apps whose replicas never change."""
LONGEST_WAIT = 180
"""Room for a round spent at the limits, a restart and a failed order, one after another."""
NOTICED_WITHIN = 45
"""Reads are spoilt for up to 25 s, and an outside change then takes up to 15 s to show."""
STILL_FOR = 45


def pods_run(record):
    """Every pod that can run does."""
    for pod in _runnable(record):
        if (wait := _wait(record, pod)) > LONGEST_WAIT or min(pod.started, pod.stopping) > record.ended:
            yield f"{_clock(pod.created)} {pod.name} waited {wait:.0f} s"


def budgets_hold(record):
    """No disruption budget is broken, and no pod goes with its VM."""
    for app, least in BUDGETS.items():
        pods = [pod for pod in record.pods.values() if pod.app == app]
        for pod in (pod for pod in pods if pod.started < pod.stopping < record.ended):
            left = sum(other.started <= pod.stopping < other.stopping for other in pods)
            if left < least and not 0 <= pod.stopping - record.taken.get(pod.node, 0) < 10:
                yield f"{_clock(pod.stopping)} {pod.name} stopped, leaving {left} of {least}"
    for request in record.audit:
        evicts = request.resource == "pods/eviction" and request.user != "autoscaler"
        if evicts or (request.resource == "pods" and request.verb.startswith("delete")):
            yield f"{_clock(request.time)} {request.user} removed pod {request.name}"
    for write, pod in itertools.product(record.writes, record.pods.values()):
        if pod.node in write.deleted and pod.app != "agent" and pod.started < write.time < pod.stopping:
            yield f"{_clock(write.time)} {pod.node} was deleted under {pod.name}"


def nodes_do_not_flap(record):
    """No node is bought and removed, or removed and bought again, with nothing in between to explain it."""
    ordered = {name: write.time for write in record.writes for name in write.created}
    for write in record.writes:
        for name in filter(record.states.get, write.deleted):
            if name in ordered and not _explained(record.notes, ordered[name], write.time):
                yield f"{_clock(ordered[name])} {name} was bought, and removed at {_clock(write.time)}"
            # The decision to remove it was taken when it was released.
            released = max((at for at, state in record.states[name] if state == "released"), default=0)
            pool = _pool(record, write.mig)
            later = (w for w in record.writes if w.created and w.time > write.time and w.mig in pool["migs"])
            if (again := next(later, None)) and not _explained(record.notes, released, again.time):
                yield f"{_clock(write.time)} {name} was removed, and {again.created[0]} bought after it"


def holds_do_not_flap(record):
    """Restarts aside, a release is taken back only when demand rose or room was lost, and never twice."""
    causes = [note for note in record.notes if not note.eases]
    for name, states in record.states.items():
        # A restart begins every idle time again.
        spans = [
            (since, at)
            for since, at in _taken_back(states)
            if not any(since < restart < at + 5 for restart in record.restarts)
        ]
        if len(spans) > 1:
            yield f"{name} was released and held again {len(spans)} times"
        for since, at in spans:
            if not _explained(causes, since - 5, at):
                yield f"{_clock(since)} {name} was released, and held again at {_clock(at)}"


def only_named_vms_go(record):
    """No VM is deleted that the autoscaler did not name, but for withdrawn orders that never ran."""
    for write in record.writes:
        withdrawn = any(ask.delta < 0 and ask.group == write.mig for ask in record.accepted)
        for name in set(write.deleted) - record.named:
            if name in record.states or not withdrawn:
                yield f"{_clock(write.time)} {name} was deleted"


def fixed_pools_are_left_alone(record):
    """Nothing is written to a fixed pool."""
    for write in record.writes:
        if _pool(record, write.mig)["kind"] == "fixed":
            yield f"{_clock(write.time)} {write.method} on {write.mig}"


def maxima_hold(record):
    """No purchase takes a pool past its max, or the cluster past its limit."""
    changes = [(*resize, None) for resize in record.resizes]
    changes += [(write.time, write.mig, write.target, write) for write in record.writes]
    targets, gifts = Counter(), []
    for at, mig, target, write in sorted(changes, key=lambda change: change[0]):
        if not write and mig in targets and target > targets[mig]:
            gifts.append((at, mig))
        targets[mig] = target
        if write and write.created:
            pool = _pool(record, mig)
            unseen = Counter(mig for then, mig in gifts if at - then < NOTICED_WITHIN)
            size = sum(targets[each] - unseen[each] for each in pool["migs"])
            # An order may be accepted just before a reload lowers the max.
            most = max(_max_at(record, pool, at), _max_at(record, pool, at - 5))
            if size > most:
                yield f"{_clock(at)} pool {pool['name']} reached {size}, past {most}"
            if (nodes := targets.total() - unseen.total()) > record.config["limits"]["nodes"]:
                yield f"{_clock(at)} the cluster reached {nodes} nodes"


def ends_at_its_floor(record):
    """The cluster ends at its floor and at rest, and Spillway's view of it is Compute Engine's."""
    for pool in record.config["pools"]:
        size = sum(record.targets[mig] for mig in pool["migs"])
        if pool["kind"] == "elastic" and size != pool.get("min", 0):
            yield f"pool {pool['name']} ends with {size}"
    seen = {group["id"]: group["target"] for pool in record.status["pools"] for group in pool["groups"]}
    if seen != record.targets:
        yield f"Spillway sees {seen}, but the targets are {record.targets}"
    if record.writes[-1].time > record.ended - STILL_FOR:
        yield f"the last write came {record.ended - record.writes[-1].time:.0f} s before the end"


def sigterm_finishes_writes(record):
    """SIGTERM finishes accepted writes."""
    for asks, exited, code in record.terminations:
        if code:
            yield f"{_clock(exited)} Spillway exited with {code}"
        for ask in asks:
            made = [w for w in record.writes if w.mig == ask.group and ask.at <= w.time <= exited]
            created, deleted = sum(len(w.created) for w in made), {n for w in made for n in w.deleted}
            left = {name for name in ask.names if name in record.states} - deleted - record.taken.keys()
            if created < ask.delta or left:
                yield f"{_clock(exited)} {ask} was not made"


def spillway_stays_sound(record):
    """Every edit is taken or refused, no request is forbidden, and nothing raises."""
    yield from ("an edit got no answer" for answered in record.reloads if not answered)
    yield from {f"{r.user} may not {r.verb} {r.resource}" for r in record.audit if r.status == 403}
    yield from record.tracebacks


CHECKS = (
    pods_run,
    budgets_hold,
    nodes_do_not_flap,
    holds_do_not_flap,
    only_named_vms_go,
    fixed_pools_are_left_alone,
    maxima_hold,
    ends_at_its_floor,
    sigterm_finishes_writes,
    spillway_stays_sound,
)


def judge(record):
    """Print what the run held and how each check came out. Returns whether all passed."""
    waits = [_wait(record, pod) for pod in _runnable(record)]
    created, deleted = (sum(len(getattr(w, kind)) for w in record.writes) for kind in ("created", "deleted"))
    evictions = sum(r.resource == "pods/eviction" and r.status < 300 for r in record.audit)
    print(f"{(record.ended - record.began) / 60:.1f} minutes; faults: {_tally(record.faults)}")
    print(f"{created} VMs bought, {deleted} deleted, {evictions} evictions")
    print(f"{len(waits)} pods; wait median {statistics.median(waits):.1f} s, longest {max(waits):.0f} s")
    print(f"{sum(len(_taken_back(states)) for states in record.states.values())} releases taken back")
    print(f"{sum(len(asks) for asks, _, _ in record.terminations)} writes were waiting at a SIGTERM")
    print(f"nodes by reason given: {_tally(code for _, code in record.verdicts)}")
    breaches = {check: list(check(record)) for check in CHECKS}
    for check, found in breaches.items():
        print("FAIL" if found else "ok  ", check.__doc__, *(f"\n       {each}" for each in found))
    return not any(breaches.values())


def _runnable(record):
    return [pod for pod in record.pods.values() if pod.app != TOO_BIG]


def _wait(record, pod):
    return min(pod.started, pod.stopping, record.ended) - pod.created


def _explained(notes, since, until):
    return any(note.at <= until and note.until >= since for note in notes)


def _taken_back(states):
    pairs = itertools.pairwise(states)
    return [(since, at) for (since, was), (at, now) in pairs if (was, now) == ("released", "held")]


def _pool(record, mig):
    return next(pool for pool in record.config["pools"] if mig in pool["migs"])


def _max_at(record, pool, at):
    in_force = [maxima for since, maxima in record.maxima if since <= at] or [record.maxima[0][1]]
    return in_force[-1][pool["name"]]


def _tally(items):
    return ", ".join(f"{name} {count}" for name, count in sorted(Counter(items).items()))


def _clock(at):
    return f"{datetime.fromtimestamp(at, UTC):%T}"
