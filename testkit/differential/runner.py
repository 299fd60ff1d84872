"""Asks the model and the real scheduler about the same pods.

The model reads each cluster once. The real one then gains a node and has another drained, which the model
has to follow by simulation alone.
"""

import json
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import NamedTuple

from controllers import objects
from controllers.kube import connect
from controllers.view import read_cluster
from fleet.config.servers import Kubernetes
from fleet.model.groups import Machine
from fleet.model.snapshot import Snapshot
from fleet.scheduling.allocatable import next_nodes
from fleet.scheduling.simulation import Simulation
from fleet.state import State
from testkit import builders
from testkit.differential import stage
from testkit.differential.clusters import Layout
from testkit.differential.pods import HOST
from testkit.differential.scheduler import Scheduler

PROBES = {"as read": 22, "node bought": 10, "node packed": 6, "node drained": 12}
"""For each cluster, at each step."""
_CATCH_UP = 2
"""Seconds for the scheduler's informers, which run apart from each other, to see the last change."""


class Case(NamedTuple):
    cluster: str
    """The seed of its Layout."""
    step: str
    rules: list
    pod: dict
    ours: frozenset
    theirs: frozenset
    bound_to: str
    binds: bool
    """False if it waits for a volume to be made. Nothing here makes one, so it is only filtered."""
    message: str
    asked_twice: bool = False

    @property
    def agrees(self):
        bound = self.bound_to in self.ours if self.ours and self.binds else not self.bound_to
        return self.ours == self.theirs and bound

    def __str__(self):
        return (
            f"cluster {self.cluster}, {self.step}: the model allows {sorted(self.ours)}, the scheduler "
            f"{sorted(self.theirs)} ({self.bound_to or self.message})\n{json.dumps(self.pod)}"
        )


def compare(plane, seed, cases):
    """That many Cases, from a ControlPlane with nothing in it and no scheduler yet."""
    stage.prepare(plane.kube)
    reader = connect(Kubernetes(kubeconfig=str(plane.kubeconfig("spillway"))))
    with Scheduler(plane) as scheduler:
        trials = (_Trial(plane.kube, reader, scheduler, f"{seed}/{n}") for n in count())
        return list(islice((case for trial in trials for case in trial.cases()), cases))


def summary(cases):
    counts, names = Counter(), ["all", *PROBES, *sorted({rule for case in cases for rule in case.rules})]
    for case in cases:
        for name in ("all", case.step, *case.rules):
            counts[name, bool(case.theirs)] += 1
            counts[name, "wrong"] += not case.agrees
    rows = [
        ("", "yes", "no", "wrong"),
        *((n, *(counts[n, k] for k in (True, False, "wrong"))) for n in names),
    ]
    totals = (
        f"{sum(bool(case.bound_to) for case in cases)} bound, "
        f"{sum(len(case.theirs) == 1 for case in cases)} with one feasible node, "
        f"{sum(case.asked_twice for case in cases)} asked twice"
    )
    return "\n".join([*("{:14}{:>6}{:>6}{:>6}".format(*row) for row in rows), totals])


class _Trial:
    def __init__(self, kube, reader, scheduler, seed):
        self.kube, self.scheduler, self.seed, self.layout = kube, scheduler, seed, Layout(seed)
        stage.build(kube, self.layout)
        self.cluster, self.world = read_cluster(reader), _world(self.layout.newcomer)
        self.bought, self.drained, self.moves = "", "", {}

    def cases(self):
        yield from self._probe("as read")
        self._buy()
        yield from self._probe("node bought")
        yield from self._pack("node packed")
        self._drain()
        yield from self._probe("node drained")
        stage.clear(self.kube)

    def _buy(self):
        self.bought = self.layout.newcomer["metadata"]["name"]
        stage.add_node(self.kube, self.layout.newcomer)
        everywhere = {
            "containers": [{"name": "main", "image": "none"}],
            "tolerations": [{"operator": "Exists"}],
        }
        scout = {"metadata": {"name": "scout", "namespace": "default"}, "spec": everywhere}
        for _ in range(20):
            if self.bought in self.scheduler.ask(scout).feasible:
                break
        for daemon_set in self.layout.daemon_sets:
            self.scheduler.ask(stage.daemon_pod(daemon_set, self.bought), keep=True)

    def _drain(self):
        layout = self.layout
        self.drained, *others = (node["metadata"]["name"] for node in layout.nodes)
        staying = layout.terminating + layout.finished
        pods = [p for p in layout.residents if p["spec"]["nodeName"] == self.drained and p not in staying]
        moves = [(pod, layout.draw.pick(self.bought, *others)) for pod in pods]
        stage.drain(self.kube, layout.nodes[0], moves)
        self.moves = {pod["metadata"]["name"]: target for pod, target in moves}

    def _probe(self, step):
        for number in range(PROBES[step]):
            pod, rules = self.layout.probe(f"probe-{number}")
            yield from _settled(partial(self._alone, step, pod, rules))

    def _pack(self, step):
        probes = [each for name in "ab" for each in self.layout.replicas(name, PROBES[step] // 2)]
        return _settled(partial(self._together, step, probes))

    def _together(self, step, probes):
        """The pods may only go to the new node, and each stays there while the next is tried."""
        verdicts = [self.scheduler.ask(pod, self.cluster.nodes, keep=True) for pod, _ in probes]
        pods = [objects.read_pod(verdict.pod) for verdict in verdicts]
        _, rest = self._simulation(*pods).pack(pods, self.world.group_id("new"), 1)
        new = frozenset([self.bought])
        for (pod, rules), read, verdict in zip(probes, pods, verdicts, strict=True):
            if verdict.bound_to:
                stage.remove(self.kube, pod)
            ours, theirs = frozenset() if read in rest else new, verdict.feasible & new
            yield Case(self.seed, step, rules, pod, ours, theirs, verdict.bound_to, True, verdict.message)

    def _alone(self, step, pod, rules):
        binds = not self.layout.needs_provisioning(pod)
        # The model puts nothing on a drained node, even a pod that tolerates every taint.
        verdict = self.scheduler.ask(pod, [self.drained] if binds else [*self.cluster.nodes, self.bought])
        ours, theirs = self._predict(objects.read_pod(verdict.pod)), verdict.feasible - {self.drained}
        yield Case(self.seed, step, rules, pod, ours, theirs, verdict.bound_to, binds, verdict.message)

    def _simulation(self, *pending):
        cluster = replace(self.cluster, pending=pending)
        snapshot = Snapshot(self.world.config, self.world.group_list(), cluster, time.time())
        return Simulation(snapshot, next_nodes(snapshot, State()))

    def _predict(self, pod):
        simulation = self._simulation(pod)
        if not self.bought:
            return frozenset(simulation.feasible(pod))
        new = simulation.add(simulation.new_node(self.world.group_id("new")))
        if self.drained:
            simulation.drain(info := simulation.snapshot.nodes[self.drained])
            for each in info.movable:
                target = self.moves[each.name]
                simulation.place(each, new if target == self.bought else simulation.node(target))
        return frozenset(simulation.feasible(pod) + [self.bought for _ in simulation.accepting(pod, [new])])


def _settled(attempt):
    cases = list(attempt())
    if all(case.agrees for case in cases):
        return cases
    time.sleep(_CATCH_UP)
    return [case._replace(asked_twice=True) for case in attempt()]


def _world(newcomer):
    """One empty elastic pool, whose next node would be this one."""
    size = newcomer["status"]["capacity"]
    node = objects.read_node(json.dumps(newcomer | {"status": {"allocatable": size}}).encode())
    labels = {key: value for key, value in node.labels.items() if key != HOST}
    fields = {"labels": labels, "taints": node.taints, "extended": node.extended}
    machine = Machine("n2-standard-4", node.allocatable, node.allocatable, 0.2, **fields)
    return builders.World().pool("new", machine)
