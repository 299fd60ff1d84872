"""What happened on one side of a race. Times are seconds from the start of its day."""

from dataclasses import dataclass, field

import msgspec

from benchmarks.reference.day import Day, Machine

NEVER = 1e9
SPILLWAY, STOCK = "spillway", "stock"


@dataclass
class Pod:
    name: str
    workload: str
    created: float
    node: str = ""
    bound: float = NEVER
    started: float = NEVER
    ready: float = NEVER
    unready: float = NEVER
    """When it stopped serving: it lost its readiness, or its deletion began."""
    evicted: float = NEVER
    deleted: float = NEVER
    """When its deletion began."""
    ended: float = NEVER
    """When it finished, or was gone."""
    succeeded: bool = False
    detached: list[float] = field(default_factory=list)
    """When a surge began, each time."""
    surged: float = NEVER
    """When Spillway took its successor to be available."""


@dataclass
class Node:
    """One life of a VM. A preempted VM comes back under the same name, as another of these."""

    name: str
    pool: str
    zone: str
    machine: Machine
    created: float
    bought: bool = True
    """Whether the autoscaler ordered it."""
    usable: float = NEVER
    """When it was Ready, with its GPUs and without its startup taint."""
    drains: list[list[float]] = field(default_factory=list)
    """From when to when the autoscaler had it tainted for deletion."""
    stopped: float = NEVER
    preempted: bool = False
    gone: float = NEVER
    """It is paid for until then."""

    def draining(self, at):
        return any(start <= at < end for start, end in self.drains)


@dataclass
class Verdict:
    at: float
    node: str
    code: str
    reason: str = ""


@dataclass
class Load:
    """Whether the machine kept up."""

    cpu: dict[str, float] = field(default_factory=dict)
    """The CPU seconds of each of the side's programs, during the day."""
    stall: float = 0.0
    """The longest that the recorder was late, or waited for the API server."""
    saturated: float = 0.0
    """The share of the day for which the machine had no idle CPU."""


@dataclass
class Record:
    side: str
    day: Day
    began: float = 0.0
    """Seconds since the epoch, to find a moment in the logs."""
    pods: list[Pod] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    """Each change in what Spillway's /nodes said."""
    budgets: dict[str, list[tuple[float, int]]] = field(default_factory=dict)
    """Each change in the disruptions that a workload's budget allowed."""
    load: Load = field(default_factory=Load)

    def workload(self, pod):
        return self.day.workloads[pod.workload]

    def tenants(self):
        """The pods that need a node: not those of DaemonSets, nor those that no node could take."""
        kinds = [(pod, self.workload(pod)) for pod in self.pods]
        return [pod for pod, of in kinds if of.kind != "DaemonSet" and not of.impossible]

    def successors(self):
        """The pod that each surge had made."""
        found = {}
        for at, workload in sorted((at, pod.workload) for pod in self.pods for at in pod.detached):
            made = (pod for pod in self.pods if pod.workload == workload and at - 1 < pod.created < at + 5)
            if successor := next((pod for pod in made if id(pod) not in found), None):
                found[id(successor)] = successor
        return list(found.values())

    def node_of(self, pod):
        lives = [node for node in self.nodes if node.name == pod.node and node.created <= pod.bound]
        return max(lives, key=lambda node: node.created, default=None)

    def elastic(self):
        pools = {pool.name for pool in self.day.pools if not pool.fixed}
        return [node for node in self.nodes if node.pool in pools]

    def save(self, path):
        path.write_bytes(msgspec.json.encode(self))

    @classmethod
    def read(cls, path):
        return msgspec.json.decode(path.read_bytes(), type=cls)
