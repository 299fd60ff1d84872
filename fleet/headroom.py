"""Headroom: how many placeholder pods of which shape should keep room free.

Every amount is worked out from real pods alone, so headroom cannot feed on itself.
"""

import math
from collections import Counter
from collections.abc import Iterator

from fleet import fit, marks, quantity, schedules
from fleet.bounds import Allowance
from fleet.cluster import Host, Node, Owner, Pod, Shape, Workload
from fleet.config.capacity import Headroom
from fleet.constraints import HOST_LABEL, PodTerm, Toleration, matches, selector
from fleet.growth import Growth
from fleet.plan import Notice, Reserve
from fleet.resources import GPU, Resources, total
from fleet.scene import Scene, Site

NAMESPACE = "spillway-headroom"
"""Placeholders live apart, where no Service, disruption budget or quota of a user's can match them."""
GIVE_WAY_AFTER = 180.0
"""A pod that is still pending by then is not just waiting for a node to boot."""
NEGLIGIBLE = 0.1
"""A forecast fades without ever reaching zero, so this much of a pod is not rounded up."""


class Reserver:
    def __init__(self) -> None:
        self.wake_at = math.inf
        self.notices: tuple[Notice, ...] = ()
        self._shapes: dict[str, tuple[object, Shape]] = {}
        self._growth: dict[str, tuple[object, Growth]] = {}
        self._given_up = (-math.inf, "")

    def reserves(self, scene: Scene) -> tuple[Reserve, ...]:
        self.wake_at, self.notices = math.inf, ()
        if not scene.config.headroom:
            return ()
        closed = [site for site in scene.sites.values() if not site.leaving and _restricts(site.host.node)]
        reserves = (each for entry in scene.config.headroom for each in self._reserves(entry, scene, closed))
        if pod := self._shut_out(scene):
            self._given_up = (scene.now + GIVE_WAY_AFTER, pod.key)
        # It outlasts the shortage, or the placeholders would race the pod for what they have just freed.
        until, needy = self._given_up
        if scene.now < until:
            self.wake_at = min(self.wake_at, until)
            reason = f"given up for now, as the limits left no room for a node for pod {needy}"
            self.notices += (Notice("HeadroomGaveWay", "limits", f"Headroom is {reason}."),)
            return tuple(each._replace(count=0, reason=reason) for each in reserves)
        return tuple(reserves)

    def _shut_out(self, scene: Scene) -> Pod | None:
        """A real pod that cannot take a placeholder's place, and that the limits keep from getting a node."""
        if not (scene.cluster.pending and scene.config.limits.model_fields_set):
            return None
        oldest: dict[Shape, Pod] = {}
        for pod in sorted(scene.cluster.pending, key=lambda pod: pod.created):
            if pod.unschedulable and not (
                pod.shape.placeholder or pod.shape.per_node or pod.shape.expendable
            ):
                oldest.setdefault(pod.shape, pod)
        allowance = Allowance.of(scene)
        rooms = [(g.machine, *allowance.room(g)) for g in scene.groups.values() if g.can_grow and g.machine]
        for shape, pod in oldest.items():
            homes = [(room, why) for machine, room, why in rooms if fit.takes(machine, shape)]
            if not any(room for room, _ in homes) and any(why.startswith("limits.") for _, why in homes):
                if scene.now >= pod.created + GIVE_WAY_AFTER:
                    return pod
                self.wake_at = min(self.wake_at, pod.created + GIVE_WAY_AFTER)
        return None

    def _reserves(self, entry: Headroom, scene: Scene, closed: list[Site]) -> Iterator[Reserve]:
        workload = _deployment(entry, scene)
        if entry.deployment and not workload:
            self._notice("HeadroomDeploymentMissing", entry, f"there is no Deployment {entry.deployment}")
            return
        shape = self._shape(entry, workload)
        wanted, reason = (
            self._from_growth(entry, shape, workload, scene)
            if entry.pods.basis == "growth"
            else _wanted(entry, shape, workload, scene)
        )
        self.wake_at = min(self.wake_at, schedules.next_edge(entry.schedules, scene.now))
        if entry.schedules and not any(schedules.is_open(each, scene.now) for each in entry.schedules):
            yield Reserve(entry.name, shape, 0, "outside its schedule")
            return
        count = min(max(wanted, entry.min), entry.max)
        if count != wanted:
            reason += f", {'raised to its min' if count > wanted else 'cut to its max'}"
        if count and not _fits_somewhere(shape, scene):
            self._notice("HeadroomFitsNowhere", entry, f"no node or pool can take a pod of {_size(shape)}")
        reason = f"room for {count} of {_size(shape)}: {reason}"
        if stranded := count and _stranded(shape, closed):
            reason += f"; {stranded} more stand in for room on nodes that take no pods now"
        yield Reserve(entry.name, shape, count + stranded, reason)

    def _from_growth(
        self, entry: Headroom, shape: Shape, workload: Workload | None, scene: Scene
    ) -> tuple[int, str]:
        demand = workload.replicas if workload else _in_pods(_asked(shape, scene), shape)
        # History is counted in pods of one size, and means nothing for another.
        unit = entry.deployment or (shape.requests, shape.node_terms)
        known = self._growth.get(entry.name)
        if not known or known[0] != unit:
            known = self._growth[entry.name] = (unit, Growth(demand, scene.now))
        growth = known[1]
        growth.observe(demand, scene.now)
        self.wake_at = min(self.wake_at, growth.wake_at)
        share = entry.pods.value
        reason = (
            f"enough for {share:.0%} of growth, with {growth.forecast:.1f} more pods expected in a minute"
        )
        return math.ceil(growth.room(share) - NEGLIGIBLE), reason

    def _shape(self, entry: Headroom, workload: Workload | None) -> Shape:
        """One object for as long as its source is unchanged, since decisions are cached by shape."""
        source = workload.shape if workload else entry
        known = self._shapes.get(entry.name)
        if not known or known[0] is not source:
            model = workload.shape if workload else _stated(entry)
            known = self._shapes[entry.name] = (source, placeholder_for(model, entry.name))
        return known[1]

    def _notice(self, code: str, entry: Headroom, cause: str) -> None:
        self.notices += (Notice(code, entry.name, f"Headroom {entry.name} keeps no room: {cause}."),)


def placeholder_for(model: Shape, name: str) -> Shape:
    """A placeholder that can only be where a pod of the model's shape could take its place."""
    labels = {marks.PLACEHOLDER: name}
    # Preemption clears one node, so a placeholder must not repel real pods from a whole zone.
    terms = [t for t in model.pod_terms if t.required and (not t.anti or t.topology_key == HOST_LABEL)]
    if model.host_ports and model.labels:
        terms.append(PodTerm(selector(model.labels), (model.namespace,), HOST_LABEL, True, True))
    if any(term.anti and matches(term.selector, model.labels) for term in terms):
        terms.append(PodTerm(selector(labels), (NAMESPACE,), HOST_LABEL, True, True))
    return Shape(
        model.requests,
        NAMESPACE,
        labels,
        Owner("ReplicaSet", name),
        model.extended,
        model.node_terms,
        tolerations=model.tolerations,
        pod_terms=tuple(terms),
        priority=marks.PLACEHOLDER_PRIORITY,
        safe_to_evict="true",
    )


def _stated(entry: Headroom) -> Shape:
    return Shape(
        Resources(entry.cpu, entry.memory, entry.gpu, 1),
        node_terms=(selector(entry.selector),) if entry.selector else (),
        tolerations=(Toleration(GPU, "Exists", "", "NoSchedule"),) if entry.gpu else (),
    )


def _deployment(entry: Headroom, scene: Scene) -> Workload | None:
    if not entry.deployment:
        return None
    namespace, name = entry.deployment.split("/")
    return next((w for w in scene.cluster.deployments if w.name == name and w.namespace == namespace), None)


def _wanted(entry: Headroom, shape: Shape, workload: Workload | None, scene: Scene) -> tuple[int, str]:
    basis, value, text = entry.pods
    if basis == "count":
        return int(value), "a fixed number"
    if basis == "share":
        whole = workload.replicas if workload else _in_pods(_running(shape, scene), shape)
        reason = (
            f"{text} of {whole} replicas" if workload else f"{text} of requests worth {whole:.1f} such pods"
        )
    else:
        whole = sum(
            _in_use(site) * (site.host.node.capacity.cpu / 1000 if basis == "cores" else 1)
            for site in _sites_for(shape, scene)
        )
        reason = f"{text}, with {whole:.1f} in use"
    return math.ceil(round(value * whole, 9)), reason


def _sites_for(shape: Shape, scene: Scene) -> list[Site]:
    """The nodes whose demand the entry follows. Taints that come and go must not change that."""
    if not shape.node_terms:
        return list(scene.sites.values())
    return [site for site in scene.sites.values() if fit.suits(shape, site.host.node.labels, (), site.name)]


def _running(shape: Shape, scene: Scene) -> Resources:
    return total([site.host.demand for site in _sites_for(shape, scene)])


def _asked(shape: Shape, scene: Scene) -> Resources:
    """Running pods, and the pending ones that are on their way to the same nodes."""
    pending = Counter(pod.shape for pod in scene.cluster.pending if not pod.terminating)
    coming = [
        other.requests.times(count)
        for other, count in pending.items()
        if not (other.placeholder or other.per_node)
        and shape.node_terms in ((), other.node_terms)
        and _fits_somewhere(other, scene)
    ]
    return _running(shape, scene).plus(total(coming))


def _in_pods(requests: Resources, shape: Shape) -> float:
    """Requests as a number of pods of the shape, by its GPUs, else its CPU, else its memory."""
    i = next(i for i in (2, 0, 1) if shape.requests[i])
    return requests[i] / shape.requests[i]


def _in_use(site: Site) -> float:
    """An elastic node counts only as far as real pods fill it, so those bought for headroom add none."""
    return share_of(site.host, site.host.demand) if site.elastic else 1.0


def share_of(host: Host, requests: Resources) -> float:
    """The largest share that requests take of the CPU, memory or GPUs that DaemonSets leave."""
    usable = host.node.allocatable.minus(host.overhead)
    return max((requests[i] / usable[i] for i in range(3) if usable[i] > 0), default=0.0)


def _restricts(node: Node) -> bool:
    """A closed node's placeholders are about to be moved, so they need no stand-ins."""
    hard = [taint for taint in node.taints if taint.effect != "PreferNoSchedule"]
    return node.cordoned or bool(hard and marks.CLOSED not in hard)


def _stranded(shape: Shape, sites: list[Site]) -> int:
    """Placeholders whose room no real pod can take, as their node has since been cordoned or tainted."""
    return sum(
        pod.shape.placeholder and shape.labels.items() <= pod.shape.labels.items()
        for site in sites
        if (node := site.host.node).cordoned or not fit.suits(shape, node.labels, node.taints, node.name)
        for pod in site.host.movable
    )


def _fits_somewhere(shape: Shape, scene: Scene) -> bool:
    machines = (group.machine for group in scene.groups.values() if group.elastic and group.machine)
    nodes = (site.host.node for site in scene.sites.values())
    return any(fit.takes(each, shape) for each in machines) or any(fit.takes(each, shape) for each in nodes)


def _size(shape: Shape) -> str:
    cpu, memory, gpu, *_ = shape.requests
    return f"{quantity.show_cpu(cpu)} CPU / {quantity.show_bytes(memory)}" + (f" / {gpu} GPU" if gpu else "")
