"""The reference cluster and its day, as plain data made from a seed.

Times are written here in the seconds of a real day. `generate` divides every one by the same `speed`.
"""

import itertools
import math
import random
from dataclasses import dataclass, fields, replace

MINUTE = 60.0
BUSY, LENGTH = 45 * MINUTE, 70 * MINUTE
"""Only CronJobs begin after `BUSY`, which leaves stock time to remove all that it will."""
ON_DEMAND, SPOT = "on-demand", "spot"
SOFT, HARD = "soft", "hard"
SERVICES = ("Deployment", "StatefulSet")


@dataclass(frozen=True)
class Machine:
    type: str
    cores: int
    price: float
    """Dollars an hour in us-central1, with the standard boot disk that the emulator's templates have."""
    capacity: str = ON_DEMAND
    gpus: int = 0

    @property
    def cpu(self):
        """Allocatable millicores."""
        return self.cores * 1000 - 100

    @property
    def memory(self):
        """Allocatable MiB."""
        return self.cores * 4096 - 2048


@dataclass(frozen=True)
class Pool:
    name: str
    machine: Machine
    zones: str = "abc"
    fixed: int = 0
    """Nodes in each zone. With none, the pool is elastic."""


@dataclass(frozen=True)
class Workload:
    name: str
    cpu: int
    """Millicores."""
    memory: int
    """MiB."""
    kind: str = "Deployment"
    gpus: int = 0
    namespace: str = "default"
    capacity: str = ""
    """The only kind of capacity that it runs on."""
    spread: str = ""
    """Soft is over zones and nodes, hard over zones."""
    anti_affinity: str = ""
    budget: str = ""
    """Its PodDisruptionBudget, such as `maxUnavailable=1`."""
    volume: bool = False
    impossible: str = ""
    """Why it can never be scheduled: `size`, `selector` or `gate`."""
    ready_in: float = 10.0
    stops_in: float = 5.0
    grace: float = 30.0
    runs_for: float = 0.0
    every: float = 0.0


@dataclass(frozen=True)
class Step:
    at: float
    action: str
    """`scale` (the first creates the workload), `rollout`, `template`, `preempt` or `outage`."""
    subject: str = ""
    """A workload; for `template`, a pool. A preemption takes the Spot VM with most of the workload's pods."""
    replicas: int = 0
    machine: Machine | None = None
    lasts: float = 0.0


@dataclass(frozen=True)
class Timers:
    boot: float = 60.0
    node_ready: float = 5.0
    startup_taint: float = 15.0
    gpu_driver: float = 120.0
    provision_volume: float = 30.0
    delete_vm: float = 30.0
    operation: float = 5.0
    recreate_vm: float = 30.0
    # The defaults of the autoscaler.
    unneeded: float = 10 * MINUTE
    unready: float = 20 * MINUTE
    after_add: float = 10 * MINUTE
    after_failure: float = 3 * MINUTE
    recheck: float = 5 * MINUTE
    first_backoff: float = 5 * MINUTE
    last_backoff: float = 30 * MINUTE
    provision_node: float = 15 * MINUTE
    longest_grace: float = 10 * MINUTE
    eviction: float = 2 * MINUTE
    # The defaults of a Spillway pool.
    idle_time: float = 60.0
    cooldown: float = 60.0
    disruptive_idle_time: float = 10 * MINUTE


@dataclass(frozen=True)
class Day:
    seed: int
    speed: float
    length: float
    timers: Timers
    pools: tuple[Pool, ...]
    workloads: dict[str, Workload]
    steps: tuple[Step, ...]

    def replicas(self, name, at):
        counts = [s.replicas for s in self.steps if s.at <= at and (s.action, s.subject) == ("scale", name)]
        return counts[-1] if counts else 0

    @property
    def outages(self):
        """When the cloud's API is down."""
        return [(step.at, step.at + step.lasts) for step in self.steps if step.action == "outage"]


FOUR, EIGHT = Machine("e2-standard-4", 4, 0.1395), Machine("e2-standard-8", 8, 0.2735)
POOLS = (
    Pool("base", FOUR, fixed=1),
    Pool("standard", FOUR),
    Pool("large", EIGHT),
    Pool("spot", replace(FOUR, price=0.0859, capacity=SPOT)),
    Pool("gpu", Machine("n1-standard-4", 4, 0.5455, gpus=1), zones="ab"),
)


def generate(seed, speed=1.0):
    rng = random.Random(seed)
    outage = Step(rng.uniform(12, 30) * MINUTE, "outage", lasts=rng.uniform(7, 9) * MINUTE)
    parts = (
        _daemon_sets(),
        _services(rng),
        _singles(rng),
        _batch(rng),
        _impossible(rng),
        _surge(rng, outage),
    )
    workloads, steps = {}, [outage, *_upsets(rng)]
    for workload, sizes in itertools.chain(*parts):
        workloads[workload.name] = _faster(
            workload, speed, "ready_in", "stops_in", "grace", "runs_for", "every"
        )
        steps += [Step(at, "scale", workload.name, replicas) for at, replicas in sizes]
    steps = [_apart(step, steps) for step in steps]
    timers = Timers(gpu_driver=rng.uniform(2, 5) * MINUTE, provision_volume=rng.uniform(15, 120))
    timers = _faster(timers, speed, *(field.name for field in fields(timers)))
    steps = sorted((_faster(step, speed, "at", "lasts") for step in steps), key=lambda step: step.at)
    return Day(seed, speed, LENGTH / speed, timers, POOLS, workloads, tuple(steps))


def _apart(step, steps):
    """Keep a StatefulSet's rollout clear of its scale-out.

    A new replica can take the zone of one that is restarting, whose volume and spread then bar it from every
    node for good. Which side that befalls is the scheduler's toss.
    """
    if (step.action, step.subject) != ("rollout", "db"):
        return step
    scaled = max(each.at for each in steps if (each.action, each.subject) == ("scale", "db"))
    return replace(step, at=scaled + 6 * MINUTE) if abs(step.at - scaled) < 6 * MINUTE else step


def _faster(thing, speed, *names):
    return replace(thing, **{name: getattr(thing, name) / speed for name in names})


def _pod(rng, name, cpus, **rules):
    cpu = rng.choice(cpus)
    times = {"ready_in": rng.choice((10, 20, 30, 45, 60)), "stops_in": rng.choice((5, 10, 25))}
    return Workload(name, cpu, cpu * rng.choice((1, 2, 3, 4)), **(times | rules))


def _early(rng):
    return rng.uniform(5, 3 * MINUTE)


# Each of these yields workloads, with the times at which their number of replicas changes.


def _daemon_sets():
    yield Workload("network", 100, 200, "DaemonSet", namespace="kube-system"), [(0.0, 1)]
    yield Workload("logs", 50, 150, "DaemonSet"), [(0.0, 1)]


def _services(rng):
    levels = (0.1, rng.uniform(0.8, 1), rng.uniform(0.1, 0.4), rng.uniform(0.6, 1), rng.uniform(0.05, 0.3))
    minutes = (0, rng.uniform(9, 14), rng.uniform(20, 25), rng.uniform(30, 35), 41)
    curve = list(zip((minute * MINUTE for minute in minutes), levels, strict=True))

    def follow(least, most):
        """Replicas along the curve, set every few minutes as an autoscaler of pods would."""
        at, sizes = _early(rng), []
        while at < BUSY:
            count = round(least + (most - least) * _level(curve, at))
            if not sizes or sizes[-1][1] != count:
                sizes.append((at, count))
            at += rng.uniform(2, 4) * MINUTE
        return sizes

    one, maybe = "maxUnavailable=1", ("", "maxUnavailable=1", "maxUnavailable=25%")
    yield _pod(rng, "web", (400, 500, 750), spread=SOFT, budget="maxUnavailable=25%"), follow(4, 18)
    yield _pod(rng, "api", (500, 750, 1000), spread=HARD, budget=rng.choice(maybe)), follow(3, 10)
    yield _pod(rng, "shop", (750, 1000, 1500)), follow(2, 7)
    yield _pod(rng, "feed", (250, 400, 600), budget=rng.choice(maybe), capacity=ON_DEMAND), follow(2, 10)
    yield _pod(rng, "search", (500, 1000), anti_affinity=SOFT), follow(2, 4)
    yield _pod(rng, "cache", (250, 500), anti_affinity=HARD, budget=one, capacity=ON_DEMAND), follow(3, 5)
    yield _pod(rng, "worker", (750, 1000, 1200), capacity=SPOT), follow(2, 7)
    # It takes longer to stop than the autoscaler's drain allows.
    yield _pod(rng, "encoder", (500, 1000), stops_in=12 * MINUTE, grace=60 * MINUTE), follow(1, 3)
    yield _pod(rng, "dns", (100,), namespace="kube-system", budget=one), [(_early(rng), 2)]
    rules = {"kind": "StatefulSet", "volume": True, "spread": HARD, "budget": one, "capacity": ON_DEMAND}
    yield _pod(rng, "db", (750, 1000, 1500), **rules), [(_early(rng), 2), (rng.uniform(8, 30) * MINUTE, 3)]
    times = (rng.uniform(3, 8) * MINUTE, rng.uniform(15, 30) * MINUTE, rng.uniform(38, 44) * MINUTE)
    yield _pod(rng, "model", (1000, 2000), gpus=1), list(zip(times, (1, 2, rng.choice((0, 1))), strict=True))


def _level(curve, at):
    for (start, first), (end, last) in itertools.pairwise(curve):
        if at < end:
            return first + (last - first) * (at - start) / (end - start)
    return curve[-1][1]


def _singles(rng):
    """Most are deployed while the cluster is full, and so land on elastic nodes."""
    yield _pod(rng, "admin", (250, 500)), [(_early(rng), 1)]
    for name, replicas in (("wiki", 1), ("billing", 1), ("mailer", 1), ("auth", 2)):
        yield _pod(rng, name, (250, 500, 1000, 2000)), [(rng.uniform(6, 35) * MINUTE, replicas)]
    yield _pod(rng, "ledger", (250, 500), budget="minAvailable=1"), [(rng.uniform(6, 35) * MINUTE, 1)]


def _batch(rng):
    for number in range(4):
        job = _pod(rng, f"job{number}", (1000, 2000, 3000), kind="Job", runs_for=rng.uniform(4, 14) * MINUTE)
        yield replace(job, ready_in=5.0), [(rng.uniform(4, 38) * MINUTE, rng.randint(1, 2))]
    training = Workload("training", 2000, 8192, "Job", gpus=1, runs_for=rng.uniform(4, 8) * MINUTE)
    yield training, [(rng.uniform(10, 32) * MINUTE, 1)]
    for name, minutes in (("sync", 5), ("report", 15)):
        times = {"ready_in": 5.0, "runs_for": rng.uniform(0.2, 0.4) * minutes * MINUTE}
        yield _pod(rng, name, (200, 500), kind="CronJob", every=minutes * MINUTE, **times), [(_early(rng), 1)]


def _impossible(rng):
    yield Workload("too-big", 64_000, 1024, impossible="size"), [(rng.uniform(0, 30) * MINUTE, 1)]
    yield Workload("mislabelled", 500, 512, impossible="selector"), [(rng.uniform(0, 30) * MINUTE, 1)]
    times = sorted(rng.uniform(20 * MINUTE, BUSY) for _ in range(5))
    yield Workload("queued", 2000, 2048, impossible="gate"), [(at, n + 1) for n, at in enumerate(times)]


def _surge(rng, outage):
    """Pods that need a new VM just as the API fails."""
    workload = _pod(rng, "campaign", (2000, 2500), budget="maxUnavailable=0")
    ends = outage.at + outage.lasts + rng.uniform(4, 6) * MINUTE
    yield workload, [(outage.at + 5, math.ceil(rng.uniform(1, 3))), (min(ends, BUSY), 0)]


def _upsets(rng):
    for name in ("web", "admin", rng.choice(("api", "shop", "feed")), rng.choice(("cache", "db", "search"))):
        yield Step(rng.uniform(8, 40) * MINUTE, "rollout", name)
    pool, machine = rng.choice((("standard", EIGHT), ("large", FOUR)))
    yield Step(rng.uniform(10, 28) * MINUTE, "template", pool, machine=machine)
    for earliest, latest in ((7, 11), (39.5, 43)):
        yield Step(rng.uniform(earliest, latest) * MINUTE, "preempt", "worker")
