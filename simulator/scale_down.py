"""The cluster-autoscaler's scale-down: finding unneeded nodes, timing them, and draining them."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from functools import partial
from operator import attrgetter

from fleet.model import autoscaler
from fleet.model.groups import Group
from simulator.beat import SLACK, Beat
from simulator.flags import Flags
from simulator.policy import Backend
from simulator.rules import Tally
from simulator.world import SimNode, SimPod, World

EVICTION_RETRY = 10.0
_CPU = attrgetter("family.cpu")
_TRUSTED = ("ReplicaSet", "ReplicationController", "StatefulSet", "Job")


class Trial:
    """Pods put on nodes in the autoscaler's imagination. It borrows the nodes' own counters until undone."""

    def __init__(self, world: World) -> None:
        self.counts = world.recorded
        """Whether there may be rules between pods."""
        self.placed: list[tuple[SimPod, SimNode]] = []
        self.lifted: list[tuple[Tally, SimNode]] = []

    def place(self, pod: SimPod, node: SimNode) -> None:
        node.take(pod.family)
        self.placed.append((pod, node))

    def lift(self, node: SimNode, pods: Iterable[SimPod]) -> None:
        """Pods that are to move no longer count where they are, for the rules between pods."""
        for tally in [tally for pod in pods for tally in pod.family.tallies]:
            tally.add(node, -1)
            self.lifted.append((tally, node))

    def mark(self) -> tuple[int, int]:
        return len(self.placed), len(self.lifted)

    def undo(self, mark: tuple[int, int] = (0, 0)) -> None:
        while len(self.lifted) > mark[1]:
            tally, node = self.lifted.pop()
            tally.add(node, 1)
        while len(self.placed) > mark[0]:
            pod, node = self.placed.pop()
            node.take(pod.family, -1)


class ScaleDown:
    def __init__(self, world: World, flags: Flags, backend: Backend, beat: Beat) -> None:
        self.world = world
        self.flags = flags
        self.backend = backend
        self.beat = beat
        self.recheck = max(1, math.ceil(flags.unremovable_node_recheck_timeout / beat.period)) * beat.period
        settings = autoscaler.settings(world.estate.autoscaler)
        self.rules, self.grace = settings.strictest, settings.grace_period
        self.unneeded: dict[SimNode, float] = {}
        """Since when each node has been removable without a break."""
        self.refused: dict[SimNode, float] = {}
        """When each node's pods first had nowhere to go. It is looked at again every `recheck` from then."""
        self.rechecks_due = False
        self.tainted: set[SimNode] = set()
        self.drains: set[SimNode] = set()
        self.grown: dict[str, float] = {}

    def grew(self, group: Group) -> None:
        self.grown[self._scope(group.id)] = self.world.now

    def review(self, trial: Trial) -> None:
        """Work out which nodes could go together, each one's pods taking room from the next."""
        world = self.world
        if not (world.loosened or self.unneeded or self.rechecks_due):
            return
        world.loosened = self.rechecks_due = False
        before, refused = self.unneeded, self.refused
        self.unneeded, self.refused = {}, {}
        if not (candidates := self._candidates()):
            return
        candidates.sort(key=lambda node: (bool(node.pods), node not in before))
        homes = sorted(world.open, key=lambda node: node.cpu)
        free = [node.cpu for node in homes]
        spare_cpu, spare_memory = sum(free), sum([node.memory for node in homes])
        for node in candidates:
            size, mark = node.room, trial.mark()
            fits = size.cpu <= spare_cpu and size.memory <= spare_memory
            fits = fits and not (world.recorded and any(map(self._blocks, node.pods)))
            fits = fits and _rehouse(node, homes, free, trial)
            if fits and (node not in refused or self._recheck_due(refused[node])):
                self.unneeded[node] = before.get(node, world.now)
                del free[homes.index(node)]
                homes.remove(node)
                spare_cpu -= size.cpu
                spare_memory -= size.memory
            else:
                trial.undo(mark)
                self.refused[node] = refused.get(node, world.now)

    def act(self, paused: bool) -> None:
        if self.unneeded and not paused:
            self._remove_ripe()
        if self.flags.max_bulk_soft_taint_count and self.tainted != self.unneeded.keys():
            for node in self.tainted ^ self.unneeded.keys():
                node.candidate, node.view = node in self.unneeded, None
            self.tainted = set(self.unneeded)

    def _candidates(self) -> list[SimNode]:
        world, flags = self.world, self.flags
        above_minimum = {
            group
            for group, (least, _) in self.backend.sizes().items()
            if len(world.members[group]) > least and self._cooled(group, local=True)
        }
        idle, idle_gpu = (
            1 - flags.scale_down_utilization_threshold,
            1 - flags.scale_down_gpu_utilization_threshold,
        )
        candidates = []
        for node in world.open:
            if node.held or node.group_id not in above_minimum:
                continue
            cpu, memory, gpu, _, _ = node.machine.allocatable
            underused = (
                node.gpu > idle_gpu * gpu if gpu else node.cpu > idle * cpu and node.memory > idle * memory
            )
            if underused and not self.backend.keeps(node):
                candidates.append(node)
        return candidates

    def _blocks(self, pod: SimPod) -> bool:
        template, drain = pod.family.template, self.rules
        budgets = [budget for budget in pod.family.budgets if budget.exists]
        if not all(budget.allowed for budget in budgets):
            return True
        if template.safe_to_evict:
            return template.safe_to_evict != "true"
        if template.owner is None or (drain.custom_controllers and template.owner.kind not in _TRUSTED):
            return True
        young = self.world.now < pod.created + drain.system_pod_age
        system = template.namespace == "kube-system" and young and not budgets
        return system or (template.local_storage and drain.local_storage)

    def _recheck_due(self, refused: float) -> bool:
        """Whether this is the first loop after one of the node's recheck times."""
        now = self.world.now + SLACK
        rechecks, since = divmod(now - refused, self.recheck)
        if rechecks and since < self.beat.period:
            return True
        self.rechecks_due = True
        self.beat.wake(refused + (rechecks + 1) * self.recheck)
        return False

    def _scope(self, group: str) -> str:
        return group if self.flags.scale_down_delay_type_local else ""

    def _cooled(self, group: str, local: bool) -> bool:
        """A group's own delay after growth stops its nodes' timers; the cluster-wide one runs beside them."""
        if local != self.flags.scale_down_delay_type_local:
            return True
        until = self.grown.get(self._scope(group), -math.inf) + self.flags.scale_down_delay_after_add
        if until > self.world.now:
            self.rechecks_due = True
            self.beat.wake(until)
        return until <= self.world.now

    def _remove_ripe(self) -> None:
        world, flags = self.world, self.flags
        sizes = self.backend.sizes()
        leaving = Counter(node.group_id for node in world.draining)
        for node, since in list(self.unneeded.items()):
            group = node.group_id
            if (ripe := since + flags.scale_down_unneeded_time + 10 * SLACK) > world.now + SLACK:
                self.beat.wake(ripe)
            elif (
                self._cooled(group, local=False)
                and len(world.members[group]) - leaving[group] > sizes[group][0]
                and len(world.draining) < flags.max_scale_down_parallelism
                and (not node.pods or len(self.drains) < flags.max_drain_parallelism)
            ):
                leaving[group] += 1
                del self.unneeded[node]
                if node.pods:
                    self.drains.add(node)
                world.cordon(node)
                world.at(world.now + flags.node_delete_delay_after_taint, partial(self._drain, node))

    def _drain(self, node: SimNode, tried_for: float = 0.0) -> None:
        """An eviction that a budget refuses is tried again, until the drain is given up."""
        world = self.world
        takes = world.estate.timing.drain if node.pods else 0.0
        for pod in list(node.pods):
            if not pod.ready or all(budget.allowed for budget in pod.family.budgets if budget.exists):
                world.evict(pod, self.grace)
        if not node.pods:
            stopped = min(max(node.stopping.values(), default=0.0), world.now + self.grace)
            world.at(max(world.now + takes, stopped), partial(self._delete, node))
        elif tried_for < self.flags.max_pod_eviction_time:
            world.at(world.now + EVICTION_RETRY, partial(self._drain, node, tried_for + EVICTION_RETRY))
        else:
            self.drains.discard(node)
            world.uncordon(node)

    def _delete(self, node: SimNode) -> None:
        self.drains.discard(node)
        self.world.release(node)


def _rehouse(node: SimNode, homes: list[SimNode], free: list[int], trial: Trial) -> bool:
    """Find other nodes for a node's pods, and for those imagined onto it.

    The autoscaler deals pods out in no set order, tries again at each recheck and remembers what worked.
    Largest first onto the fullest node stands for where that ends up, and errs in its favour.
    `free` is the CPU that each of `homes` had before the trial, in rising order.
    """
    pods = [*node.pods, *[pod for pod, home in trial.placed if home is node]]
    pods.sort(key=_CPU, reverse=True)
    if trial.counts:
        trial.lift(node, pods)
    for pod in pods:
        family = pod.family
        cpu, memory = family.cpu, family.memory
        for home in homes[bisect_left(free, cpu) :]:
            if cpu <= home.cpu and memory <= home.memory and home is not node and home.fits(family):
                trial.place(pod, home)
                break
        else:
            return False
    return True
