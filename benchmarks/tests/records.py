"""Small made-up records, at the real length of every timer."""

from benchmarks.reference.day import FOUR, POOLS, Day, Step, Timers
from benchmarks.reference.record import NEVER, Node, Pod, Record, Verdict

LENGTH = 2000.0


class Side:
    """It has one empty fixed node, `base`. Each workload comes with the replicas that it wants all day."""

    def __init__(self, *workloads, steps=()):
        steps = (*(Step(0.0, "scale", workload.name, replicas) for workload, replicas in workloads), *steps)
        day = Day(1, 1.0, LENGTH, Timers(), POOLS, {each.name: each for each, _ in workloads}, steps)
        self.record = Record("", day, nodes=[Node("base", "base", "a", FOUR, 0.0, False, 0.0)])

    def node(self, name, created=0.0, zone="a", says="minimum", reason="", **more):
        node = Node(name, "standard", zone, FOUR, created, usable=created + 60, **more)
        self.record.nodes.append(node)
        self.record.verdicts.append(Verdict(created, name, says, reason))
        return node

    def pod(self, workload, node, created=60.0, wait=0.0, **more):
        bound = min(NEVER, created + wait)
        name = f"{workload}-{len(self.record.pods)}"
        pod = Pod(name, workload, created, node, bound, bound, min(NEVER, bound + 10), **more)
        self.record.pods.append(pod)
        return pod

    def drain(self, node, at, to="base", takes=5.0):
        """Evict its pods, start their successors, and delete it."""
        node.drains.append([at - 5, at + takes + 1])
        node.stopped = node.gone = at + takes + 1
        for pod in [pod for pod in self.record.pods if pod.node == node.name and pod.ended == NEVER]:
            pod.evicted = pod.deleted = pod.unready = at
            pod.ended = at + takes
            self.pod(pod.workload, to, at)

    def lose(self, node, at, wait=0.0, preempted=True):
        """Its VM goes with no drain."""
        node.stopped, node.gone, node.preempted = at, at, preempted
        for pod in [pod for pod in self.record.pods if pod.node == node.name]:
            pod.deleted = pod.unready = pod.ended = at + 0.2
            self.pod(pod.workload, "base", at + 0.2, wait)
