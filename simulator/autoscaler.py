"""The cluster-autoscaler's main loop and scale-up."""

import math
from collections.abc import Sequence

from fleet.model.groups import Group
from simulator.beat import SLACK, Beat
from simulator.policy import Option, Policy
from simulator.scale_down import ScaleDown, Trial
from simulator.world import Family, SimNode, SimPod, World

YOUNG, YOUNG_WITH_GPU = 2.0, 30.0
"""It waits for more pods while the oldest pending pod, or the oldest with a GPU, is younger than this."""


class Autoscaler:
    def __init__(self, world: World, policy: Policy) -> None:
        self.world = world
        self.flags = policy.flags
        self.beat = Beat(world, self.flags.scan_interval, self._loop)
        self.cursor = 0
        self.newest_pending = 0
        self.backend = policy.start(world, self.rouse)
        self.scale_down = ScaleDown(world, self.flags, self.backend, self.beat)
        self.has_groups = bool(self.backend.sizes())

    def rouse(self) -> None:
        self.world.loosened = True
        self.beat.wake(self.world.now)

    def notice(self) -> None:
        if self.has_groups:
            self._look()
        self.backend.notice()

    def _look(self) -> None:
        world = self.world
        if world.pending or world.loosened or self.scale_down.unneeded:
            self.beat.wake(world.now)
        if world.pending and (newest := next(reversed(world.pending)).serial) > self.newest_pending:
            self.newest_pending = newest
            self._hurry()

    def _hurry(self) -> None:
        if self.flags.frequent_loops_enabled:
            self.beat.hurry()

    def _loop(self) -> None:
        world = self.world
        trial = Trial(world)
        stranded = self._stranded(trial) if world.pending or world.draining else []
        hold_until = self._gathering_until(stranded)
        gathering = hold_until > world.now + SLACK
        option = None if gathering or not stranded else self._best_option(stranded)
        if option is None:
            self.scale_down.review(trial)
        trial.undo()
        if option:
            self._buy(option.group, option.nodes)
            return
        if gathering:
            self.beat.wake(hold_until)
        draining = len(world.draining)
        self.scale_down.act(paused=gathering)
        if len(world.draining) > draining:
            self._hurry()
        if self.flags.enforce_node_group_min_size:
            for group, (least, _) in list(self.backend.sizes().items()):
                if (missing := least - len(world.members[group])) > 0:
                    self._buy(world.groups[group], missing)

    def _buy(self, group: Group, count: int) -> None:
        self.world.buy(group, count)
        self.scale_down.grew(group)
        self.beat.wake(self.world.now)
        self._hurry()

    def _stranded(self, trial: Trial) -> list[SimPod]:
        """Pending pods and those about to be evicted, less those that present and upcoming nodes absorb."""
        world = self.world
        pods = [*world.pending, *(pod for node in world.draining for pod in node.pods)]
        for leaving in world.draining:
            trial.lift(leaving, leaving.pods)
        # The autoscaler lists pods in no set order and renames upcoming nodes at every loop, so it deals
        # pods onto them afresh each time. The pod left over may be an old one, which ends the wait for more,
        # and with mixed pods it buys another node whenever a deal happens not to fit.
        if world.booting:
            world.random.shuffle(pods)
        if len(world.booting) > 1 and len({pod.family for pod in pods}) > 1:
            self.beat.wake(world.now)
        pods.sort(key=lambda pod: pod.family.placeholder)
        everywhere = world.open + world.booting if world.draining else world.booting
        stranded = []
        stuck: set[Family] = set()
        for pod in pods:
            family, node = pod.family, pod.hint
            if node is None or node.draining or node.ready_at > world.now or not node.fits(family):
                node = pod.hint = None if family in stuck else self._next_fit(family, everywhere)
            if node:
                trial.place(pod, node)
                continue
            stuck.add(family)
            if (ripe := pod.created + self.flags.new_pod_scale_up_delay) <= world.now + SLACK:
                stranded.append(pod)
            else:
                self.beat.wake(ripe)
        return stranded

    def _next_fit(self, family: Family, nodes: Sequence[SimNode]) -> SimNode | None:
        """Each search starts where the last one ended, so pods are dealt round the nodes, not packed."""
        for step in range(len(nodes)):
            index = (self.cursor + step) % len(nodes)
            if nodes[index].fits(family):
                self.cursor = index + 1
                return nodes[index]
        return None

    def _gathering_until(self, pods: Sequence[SimPod]) -> float:
        if not pods:
            return -math.inf
        # Creation timestamps are cut to whole seconds.
        waits = [math.floor(min(pod.created for pod in pods)) + YOUNG]
        if with_gpu := [pod.created for pod in pods if pod.family.gpu]:
            waits.append(math.floor(min(with_gpu)) + YOUNG_WITH_GPU)
        return max(waits)

    def _best_option(self, pods: Sequence[SimPod]) -> Option | None:
        alike: dict[Family, list[SimPod]] = {}
        for pod in pods:
            alike.setdefault(pod.family, []).append(pod)
        options = []
        for group, (_, most) in self.backend.sizes().items():
            limit = min(most - len(self.world.members[group]), self.flags.max_nodes_per_scaleup)
            if limit > 0 and (option := estimate(self.world, self.world.groups[group], alike, limit)).nodes:
                options.append(option)
        return self.backend.choose(options) if options else None


def estimate(world: World, group: Group, alike: dict[Family, list[SimPod]], limit: int) -> Option:
    """The binpacking estimator: the largest pods first, onto at most `limit` new nodes of one group."""
    machine = group.machine
    assert machine is not None
    size, room, trial = machine.allocatable, world.estate.room(group), Trial(world)
    families = [
        family for family in alike if group.id in family.groups and room.holds(family.template.requests)
    ]
    families.sort(key=lambda family: -family.cpu / size.cpu - family.memory / size.memory)
    nodes: list[SimNode] = []
    for family in families:
        roomy = [node for node in nodes if node.fits(family)]
        for pod in alike[family]:
            if family.rules:
                roomy = [node for node in roomy if node.fits(family)]
            if not roomy:
                if len(nodes) == limit or not (node := SimNode("", group, machine, 0.0, room)).fits(family):
                    break
                nodes.append(node)
                roomy.append(node)
            node = roomy.pop(0)
            trial.place(pod, node)
            if node.fits(family):
                roomy.append(node)
    placed = [pod for pod, _ in trial.placed]
    trial.undo()
    return Option(group, len(nodes), placed)
