"""The provider: answers from memory, accepts or refuses writes at once, and says what work is due.

It has no threads and reads only the clock it is given. `provider.server` runs its jobs in real time; `step`
runs them in the caller's, for a virtual clock. Every method may be called from any thread.
"""

import math
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from fleet.catalog.price_table import PriceTable
from fleet.config import Config
from fleet.model.groups import Group
from fleet.model.reasons import Notice
from fleet.plan import ProviderPolicy
from fleet.scale_up import bounds
from provider.compute import MAX_BATCH, Compute, Vm, name_in
from provider.ledger import Ledger, Write
from provider.poller import Poller
from provider.prepaid_reader import PrepaidReader
from provider.refusals import Refused, UnknownGroup
from provider.registrations import Sighting
from provider.state import Job, State
from provider.takeover import Takeover
from provider.view import Census, View, Viewer
from provider.writer import Writer, describe

_LETTERS = "bcdfghjklmnpqrstvwxz0123456789"


class Target(NamedTuple):
    """A node that the autoscaler wants deleted."""

    provider_id: str
    synthetic: bool = False
    """The autoscaler made it up, for a VM that failed or never registered."""


class Provider:
    def __init__(
        self,
        config: Config,
        gce: Compute,
        *,
        watching: bool = False,
        dry_run: bool = False,
        clock: Callable[[], float] = time.time,
        on_event: Callable[[Notice], None] | None = None,
        on_boot: Callable[[str, float], None] | None = None,
    ) -> None:
        """`watching` says that a cluster is configured. The callbacks run under a lock, and must be quick."""
        self.watching, self.dry_run, self.clock = watching, dry_run, clock
        self.residents: Callable[[str], Iterable[str]] = lambda _: ()
        """The UIDs of the pods on a Ready node, straight from the cluster watch."""
        self.record_deletion: Callable[[Iterable[str]], bool] = lambda _: False
        """Blocks to note in the cluster that these nodes are to be deleted, and says whether it could."""
        self.view = View()
        self.last_refresh = -math.inf
        self.ready = False
        """Whether every MIG has been read, or at least tried, since the start."""
        self.caught_up = False
        """Whether the autoscaler may act on the view."""
        self.work = threading.Event()
        """Set when `due` may have something new."""
        self._state = State(config, clock, on_event, on_boot)
        self._poller, self._writer = Poller(self._state, gce), Writer(self._state, gce)
        self._takeover = Takeover(self._state, self._poller)
        self._prepaid = PrepaidReader(self._state, gce)
        self._viewer = Viewer(self._state, self._prepaid, dry_run)
        self._census = Census()
        self._publish()

    @property
    def config(self) -> Config:
        return self._state.config

    @property
    def policy(self) -> ProviderPolicy:
        return self._state.registrations.policy

    @property
    def last_read(self) -> float:
        """When Compute Engine last answered a poll."""
        return self._poller.last_read

    @property
    def prices(self) -> PriceTable:
        return self._poller.catalogue.prices

    @property
    def pending_writes(self) -> int:
        return len(self._open_writes())

    @property
    def unsent_writes(self) -> int:
        """Accepted writes that would be lost if the process ended now."""
        return sum(not write.operation for write in self._open_writes())

    def groups(self) -> tuple[Group, ...]:
        return self.view.groups

    def bounds(self) -> Mapping[str, bounds.Bounds]:
        """Each group's true bounds, even in a dry run, where the autoscaler is shown every group frozen."""
        return self.view.bounds

    def notices(self) -> tuple[Notice, ...]:
        return self.view.notices

    def set_policy(self, policy: ProviderPolicy) -> None:
        with self._state.lock:
            self._state.registrations.policy = policy
            self._publish()

    def reconfigure(self, config: Config) -> None:
        """A MIG that is no longer listed is left exactly as it is."""
        with self._state.lock:
            if (config.project, config.gce) != (self.config.project, self.config.gce):
                raise ValueError("project and gce cannot change while serving; restart to change them")
            elastic = {mig.id for pool in config.pools if pool.elastic for mig in pool.migs}
            before = list(self._state.ledgers.values())
            for ledger in before:
                if ledger.writes and ledger.id not in elastic:
                    self._writer.abandon(ledger, "it is no longer in an elastic pool")
            newly = elastic - {ledger.id for ledger in before if ledger.pool.elastic}
            self._state.configure(config)
            for ledger in before:
                if ledger.id not in self._state.ledgers:
                    self._poller.forget(ledger)
            if newly:
                self._takeover.adopt([self._state.ledgers[mig_id] for mig_id in newly])
            self._publish()
        self.work.set()

    def reprice(self, table: PriceTable) -> None:
        """Each group takes these list prices at the next `due`."""
        self._poller.catalogue.prices = table

    def due(self) -> list[Job]:
        """Show what earlier jobs have learnt, and hand out the next ones. Each must be run, once."""
        with self._state.lock:
            now = self.clock()
            self._takeover.expire(now)
            jobs = self._writer.due(now, self._takeover.last_call) + self._poller.due(now)
            if self.ready or self._poller.ready:
                jobs += self._prepaid.due(now)
            self._publish()
            return jobs

    def step(self) -> None:
        """Do all that is due at this instant."""
        while jobs := self.due():
            for job in jobs:
                job()

    def refresh(self, census: Census | None = None) -> None:
        """The autoscaler begins a loop, which must not go on until `caught_up`."""
        with self._state.lock:
            self.last_refresh = self.clock()
            self._state.registrations.begin_loop()
            self.attend()
            if census is not None and census != self._census:
                self._census = census
                self._publish()

    def attend(self) -> None:
        """The autoscaler is acting through this replica. After a silence, the other may have acted last."""
        with self._state.lock:
            if self._takeover.attend(self.clock()):
                self._publish()
                self.work.set()

    def forget_autoscaler(self) -> None:
        """It has restarted and knows nothing of its own orders, so its next loop is a takeover."""
        with self._state.lock:
            self._takeover.forget()

    def hear(self) -> None:
        """The autoscaler is reading. This takes no lock, so that no read waits."""
        self._takeover.hear(self.clock())

    def note_node(self, provider_id: str, sighting: Sighting) -> None:
        """The autoscaler has asked about a node. Only one that is shown as failed takes the lock."""
        self._state.registrations.note(provider_id, sighting)
        view = self.view
        report = view.reports.get(view.homes.get(provider_id, ""))
        if sighting.registered and report and (vm := report.vms.get(provider_id)) and vm.failure:
            with self._state.lock:
                self._publish()

    def increase(self, group_id: str, delta: int) -> None:
        with self._state.lock:
            ledger = self._writable(group_id, f"add {delta} to")
            group = next(each for each in self.groups() if each.id == group_id)
            limit = bounds.refusal(self.config, self.groups(), group_id, delta, self.policy)
            why = group.problem or group.ban or limit
            if delta <= 0 or why or ledger.info is None:
                raise self._refuse(group_id, f"cannot grow by {delta}: {why or 'that is not an increase'}")
            names: set[str] = set()
            while len(names) < delta:
                name = f"{ledger.info.base_name[:54]}-{''.join(secrets.choice(_LETTERS) for _ in range(8))}"
                names.add(name)
            self._accept(
                ledger, Write("create", {name: Vm(name, ledger.zone) for name in names}, self.clock())
            )
            self._state.tell("ordered", group_id, f"ordered {describe(names)} in {group_id}")

    def decrease(self, group_id: str, delta: int) -> None:
        """Lower the target by `-delta`, taking only VMs that have never existed."""
        with self._state.lock:
            ledger = self._writable(group_id, f"withdraw {-delta} from")
            unborn = sorted((vm for vm in ledger.vms.values() if vm.unborn), key=lambda vm: not vm.failure)
            if not 0 < -delta <= len(unborn):
                why = f"only {len(unborn)} of its VMs do not exist" if delta < 0 else "that is not a decrease"
                raise self._refuse(group_id, f"cannot change its target by {delta}: {why}")
            vms = {vm.name: vm for vm in unborn[:-delta]}
            self._accept(ledger, Write("withdraw", vms, self.clock()))
            self._state.tell("withdrawn", group_id, f"withdrawing {describe(set(vms))} from {group_id}")

    def delete(self, group_id: str, targets: Sequence[Target]) -> None:
        """Delete all of the named VMs, or none. Naming one again, or one that is gone, is no error.

        The autoscaler drains nothing that it makes up, so a synthetic target that is a node is passed over.
        """
        with self._state.lock:
            ledger = self._writable(group_id, f"delete {len(targets)} from")
            named = {target: self._member(ledger, target) for target in targets}
            vms = {vm.name: vm for vm in named.values() if vm and not vm.leaving}
            real = {vm.name for target, vm in named.items() if vm and not target.synthetic} & vms.keys()
            nodes = frozenset(name for name in real if not vms[name].failure)
            counted = len(nodes & ledger.vms.keys())
            size = sum(group.target for group in self.groups() if group.pool == ledger.pool.name)
            if counted and size - counted < ledger.pool.min:
                why = f"pool {ledger.pool.name} has {size} and a min of {ledger.pool.min}"
                raise self._refuse(group_id, f"cannot delete {describe(set(nodes))}: {why}")
            kept = {name for name in vms.keys() - real if self._state.is_node(vms[name])}
            if kept:
                self._state.tell("refused", group_id, f"{group_id} keeps {describe(kept)}, which registered")
            if real:
                self._accept(ledger, Write("delete", {name: vms[name] for name in real}, self.clock(), nodes))
            if rest := vms.keys() - real - kept:
                self._accept(ledger, Write("withdraw", {name: vms[name] for name in rest}, self.clock()))
            if real or rest:
                self._state.tell("deleting", group_id, f"deleting {describe(real | rest)} from {group_id}")

    def is_unsent(self, provider_ids: Collection[str]) -> bool:
        """Whether Compute Engine has yet to take the deletion of any of these nodes."""
        with self._state.lock:
            return bool(self._writer.unsent(provider_ids))

    def cancel(self, provider_ids: Collection[str], why: str) -> bool:
        """Call off those of their deletions that are neither taken nor being sent, and say if any were."""
        with self._state.lock:
            cancelled = self._writer.cancel(provider_ids, why)
            self._publish()
            return cancelled

    def _member(self, ledger: Ledger, target: Target) -> Vm | None:
        name = name_in(target.provider_id)
        vm = ledger.vms.get(name) or Vm(name, ledger.zone, "NONE")
        home = self.view.homes.get(target.provider_id)
        if home == ledger.id:
            return vm
        if home is None and vm.provider_id(self.config.project) == target.provider_id:
            if name in ledger.deleted:
                return None
            # It may be gone, or only missing from a stale listing. Compute Engine skips a non-member.
            if ledger.info and name.startswith(ledger.info.base_name[:54]) and _is_name(name):
                return vm
        if home is None and target.synthetic:
            return None
        raise self._refuse(ledger.id, f"does not hold {target.provider_id[:200]!r}")

    def _writable(self, group_id: str, action: str) -> Ledger:
        if group_id not in self.view.reports:
            raise UnknownGroup(group_id)
        ledger = self._state.ledgers.get(group_id)
        if ledger is None or not ledger.pool.elastic:
            raise self._refuse(group_id, "is in a fixed pool, which is never resized")
        if ledger.refusal:
            raise self._refuse(group_id, f"is left alone: {ledger.refusal}")
        if self.dry_run:
            self._state.tell("dry_run", group_id, f"would {action} {group_id}")
            raise Refused("this is a dry run")
        self._publish()
        return ledger

    def _refuse(self, group_id: str, why: str) -> Refused:
        self._state.tell("refused", group_id, f"{group_id} {why}")
        return Refused(f"{group_id} {why}")

    def _accept(self, ledger: Ledger, write: Write) -> None:
        names = sorted(write.vms)
        for start in range(0, len(names), MAX_BATCH):
            vms = {name: write.vms[name] for name in names[start : start + MAX_BATCH]}
            nodes = write.nodes.intersection(vms)
            ledger.writes.append(Write(write.kind, vms, write.accepted_at, nodes, self._state.term))
        self._state.update(ledger)
        self._publish()
        self.work.set()

    def _open_writes(self) -> list[Write]:
        with self._state.lock:
            return [write for each in self._state.ledgers.values() for write in each.writes if write.open]

    def _publish(self) -> None:
        now, last = self.clock(), self.view
        self._state.follow_nodes()
        pause = self._takeover.pause(now, self.policy.registered)
        self.view = self._viewer.view(last, self.policy, self._census, now, pause)
        self.ready = self.ready or self._poller.ready
        self.caught_up = self._takeover.is_over(now, self.ready)
        for notice in set(self.view.notices) - set(last.notices):
            self._state.log(notice)


def _is_name(name: str) -> bool:
    return len(name) <= 63 and name.isascii() and name.replace("-", "").isalnum() and name[-1] != "-"
