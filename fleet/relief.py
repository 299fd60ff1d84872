"""When a hot node has to take a pod all the same.

A taint closes a node to every pod, so relief opens it to every pod. Each opening is therefore brief and is
repeated only now and then: a pod that can never start must not keep the whole cluster open.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping

from fleet import marks
from fleet.bounds import Allowance
from fleet.cluster import Host, Owner, Shape
from fleet.constraints import tolerates
from fleet.fit import copies, suits, takes
from fleet.gauge import Reading
from fleet.groups import Machine
from fleet.plan import Notice
from fleet.resources import total
from fleet.scene import Scene

CRITICAL = 2_000_000_000
"""The priority of system-cluster-critical."""
GRACE = 5.0
"""Time for the scheduler to put a waiting pod on a node that has just come up."""
PATIENCE = 600.0
"""How long a pod waits for a node that could be bought, but for some reason is not."""
ROUND = 20.0
"""One opening. The scheduler backs a pod off for 10 s at most."""
WIDTHS = (1, 4, math.inf)
"""Each round opens more nodes, in case volumes or other pods rule out the least busy."""
RETRY = 300.0


class Relief:
    def __init__(self) -> None:
        self.wake_at = math.inf
        self._now = 0.0
        self._started: dict[Hashable, float] = {}
        self._earlier: dict[Hashable, float] = {}

    def openings(self, scene: Scene, hot: Mapping[str, Reading], strict: bool) -> dict[str, Notice]:
        """The hot nodes to leave open just now, each with the reason."""
        self.wake_at, self._now = math.inf, scene.now
        self._earlier, self._started = self._started, {}
        coolest_first = sorted(hot, key=lambda name: (hot[name].pressure, name))
        hosts = [scene.sites[name].host for name in coolest_first if not scene.sites[name].leaving]
        if not hosts:
            return {}
        found = (*self._for_daemon_sets(scene, hosts), *self._for_pods(scene, hosts, strict))
        return {name: Notice("load-relief", name, f"too busy, but open because {why}") for name, why in found}

    def _age(self, key: Hashable) -> float:
        """How long `key` has been asked about in every pass."""
        return self._now - self._started.setdefault(key, self._earlier.get(key, self._now))

    def _wait(self, seconds: float) -> None:
        self.wake_at = min(self.wake_at, self._now + seconds)

    def _round(self, age: float) -> int:
        """Which round an attempt of this age is in."""
        self._wait(ROUND - age % ROUND)
        return int(age % RETRY // ROUND)

    def _for_daemon_sets(self, scene: Scene, hosts: list[Host]) -> Iterator[tuple[str, str]]:
        # The DaemonSet controller creates no pod for a closed node, so there is none to find pending.
        barred = [each for each in scene.cluster.daemon_sets if not _gets_in(each.shape)]
        for host in hosts if barred else ():
            node = host.node
            running = {(pod.shape.namespace, pod.shape.owner) for pod in host.pods if pod.shape.per_node}
            # It gives its pods tolerations for the node's conditions.
            taints = [
                t for t in node.taints if t != marks.HOT and not t.key.startswith("node.kubernetes.io/")
            ]
            for each in barred:
                if (
                    (each.namespace, Owner("DaemonSet", each.name)) not in running
                    and suits(each.shape, node.labels, taints, node.name)
                    and self._round(self._age((node.name, each.namespace, each.name))) == 0
                ):
                    yield node.name, f"DaemonSet {each.namespace}/{each.name} lacks its pod there"

    def _for_pods(self, scene: Scene, hosts: list[Host], strict: bool) -> Iterator[tuple[str, str]]:
        waiting = defaultdict(list)
        for pod in scene.cluster.pending:
            if pod.unschedulable and not (pod.terminating or pod.shape.placeholder or pod.shape.per_node):
                waiting[pod.shape].append(pod)
        on_offer = _machines_on_offer(scene) if waiting else []
        for shape, pods in waiting.items():
            if _gets_in(shape) or (strict and shape.priority < CRITICAL):
                continue
            first = min(pods, key=lambda pod: (pod.created, pod.name))
            if shape.priority >= CRITICAL:
                delay, why = 0.0, "is critical"
            elif not shape.expendable and any(takes(machine, shape) for machine in on_offer):
                delay, why = PATIENCE, "has waited too long for a new node"
            else:
                delay, why = GRACE, "is pending and no pool can grow for it"
            age = self._age((first.uid, delay)) - delay
            if age < 0:
                self._wait(-age)
            elif (attempt := self._round(age)) < len(WIDTHS):
                for name in _least_busy(hosts, shape, len(pods), WIDTHS[attempt]):
                    yield name, f"pod {first.key} {why}"


def _gets_in(shape: Shape) -> bool:
    return tolerates(shape.tolerations, marks.HOT)


def _machines_on_offer(scene: Scene) -> list[Machine]:
    """What can still be bought, or has been and is on its way."""
    allowance = Allowance.of(scene)
    up = Counter(s.group.id for s in scene.elastic if s.group and s.host.node.ready and not s.leaving)
    return [
        group.machine
        for group in scene.groups.values()
        if group.machine and group.can_grow and (allowance.room(group)[0] or group.target > up[group.id])
    ]


def _least_busy(hosts: list[Host], shape: Shape, count: int, width: float) -> list[str]:
    """Enough of `hosts` for `count` pods, times `width`. Those that need preemption come last."""
    roomy: list[str] = []
    crowded: list[str] = []
    needed = 0
    for host in hosts:
        node = host.node
        others = [taint for taint in node.taints if taint != marks.HOT]
        if node.cordoned or not node.ready or not suits(shape, node.labels, others, node.name):
            continue
        if host.free.holds(shape.requests):
            roomy.append(node.name)
            if count > 0:
                count -= copies(host.free, shape.requests)
                needed += 1
            if count <= 0 and len(roomy) >= needed * width:
                return roomy
        elif len(crowded) < width:
            lesser = total([pod.shape.requests for pod in host.pods if pod.shape.priority < shape.priority])
            if host.free.plus(lesser).holds(shape.requests):
                crowded.append(node.name)
    return roomy + crowded if count > 0 or width > 1 else roomy
