"""What is known of one MIG: Compute Engine's last listing, with our own writes laid over it.

Every write names its VMs, so it can be laid over any listing, however stale, and never be counted twice.
"""

import math
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from fleet.config.migs import Mig
from fleet.config.pools import Pool
from fleet.model.groups import Machine
from provider.compute import Failure, MigInfo, Origin, Tally, Vm
from provider.lineup import Lineup
from provider.refusals import refusal

SETTLE = 120.0
"""Seconds after a write has ended by which every listing is taken to show it."""
FAILED_SHOWN = 1200.0
"""How long a VM that was never made stays listed, if the autoscaler does not clear it."""
BLIND_AFTER = 60.0


@dataclass(eq=False)
class Write:
    """An accepted request. `delete` takes drained nodes, and `withdraw` VMs that never registered."""

    kind: Literal["create", "delete", "withdraw"]
    vms: dict[str, Vm]
    """Its VMs by name, as last known."""
    accepted_at: float
    nodes: frozenset[str] = frozenset()
    """The names among them that are working nodes, whose removal must respect the pool's min."""
    term: int = 0
    """The `State.term` of the autoscaler that asked."""
    request_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    operation: str = ""
    busy: bool = False
    """A call about it is under way."""
    tries: int = 0
    next_try: float = -math.inf
    in_doubt: bool = False
    """An attempt may have been applied, though Compute Engine has not said so."""
    delay: str = ""
    """What is holding it up."""
    extended_to: float = -math.inf
    """An order is tried until then at least, because its MIG could not be read."""
    overdue_at: float = math.inf
    """When an order in doubt was left to the next checked listing to settle."""
    ended_at: float = math.inf
    failure: Failure | None = None
    seen: dict[str, float] = field(default_factory=dict)
    """When a listing first showed each VM that it creates."""

    @property
    def open(self) -> bool:
        return self.ended_at == math.inf

    @property
    def started(self) -> bool:
        return self.busy or self.in_doubt or not self.open


class Ledger:
    def __init__(self, mig: Mig, pool: Pool) -> None:
        self.mig, self.pool = mig, pool
        self.id = mig.id
        self.info: MigInfo | None = None
        self.info_at = -math.inf
        self.gone = False
        self.listed: dict[str, Vm] = {}
        self.samples: dict[Origin, Vm] = {}
        """A listed VM of each origin, and a running one if there is any."""
        self.tally: Tally | None = None
        self.listed_at = -math.inf
        self.confirmed_at = -math.inf
        """When the listing was last known to be current."""
        self.checked_at = -math.inf
        """When a listing last agreed with the MIG itself, which is never stale."""
        self.changed_at = -math.inf
        self.disputed_at = math.inf
        """Since when listings have been set aside, because the MIG's own size contradicts them."""
        self.error = ""
        """Why the last read failed."""
        self.behind: Literal["", "operations", "listing"] = ""
        """What has yet to be read before another replica's last writes are sure to show."""
        self.lineup = Lineup()
        self.template_error = ""
        self.writes: list[Write] = []
        self.vms: dict[str, Vm] = {}
        """The listing with our writes laid over it. It is replaced, never changed, and only if it differs."""
        self.creating: list[Vm] = []
        """The VMs that Compute Engine has not shown as made."""
        self.registered: set[str] = set()
        """The names of those that are nodes all the same."""

    @property
    def machine(self) -> Machine | None:
        return self.lineup.next

    @property
    def zone(self) -> str:
        if self.info is None:
            return "" if self.mig.regional else self.mig.location
        return self.info.zones[0] if len(self.info.zones) == 1 else ""

    @property
    def refusal(self) -> str:
        return refusal(self.info, self.pool.elastic) if self.info else ""

    @property
    def unlisted(self) -> int:
        """How many VMs the summary counts beyond the listing, while the summary is the newer of the two."""
        if self.info is None or self.info_at < self.listed_at:
            return 0
        ours = {name for write in self.writes for name in write.vms if write.started}
        unseen = sum(name not in self.listed for name in ours)
        return max(0, self.info.target - (self.tally.target if self.tally else 0) - unseen)

    @property
    def deleted(self) -> set[str]:
        """The VMs that we are deleting, or lately have."""
        return {name for w in self.writes if w.kind != "create" and not w.failure for name in w.vms}

    @property
    def held_up(self) -> list[Write]:
        """The orders that have been tried, and that Compute Engine has neither taken nor shown."""
        orders = (write for write in self.writes if write.kind == "create" and write.open and write.tries)
        return [write for write in orders if not (write.operation or write.seen)]

    @property
    def needs_check(self) -> bool:
        return any(write.open and self.checked_at < write.overdue_at < math.inf for write in self.writes)

    def surprises(self, vms: Iterable[Vm]) -> bool:
        """Whether a listing adds or drops VMs in a way that our writes do not explain. It may be stale."""
        counted = {vm.name for vm in vms if vm.counts} - self.deleted
        expected = {name for name, vm in self.vms.items() if vm.counts}
        awaited = {name for w in self.writes if w.kind == "create" for name in w.vms.keys() - w.seen.keys()}
        return self.tally is not None and counted - awaited != expected - awaited

    def outdates(self, vms: Iterable[Vm]) -> bool:
        """Whether a listing has yet to show a write that Compute Engine may already count."""
        listed = {vm.name: vm for vm in vms}
        sent = [write for write in self.writes if write.started and not write.failure]
        made = {name for w in sent if w.kind == "create" for name in w.vms.keys() - w.seen.keys()}
        lacking = made - self.deleted - listed.keys()
        removed = {name for w in sent if w.kind != "create" for name in w.vms}
        return bool(lacking) or any(listed[name].counts for name in removed & listed.keys())

    def problem(self, now: float) -> str:
        if self.gone:
            return "the MIG does not exist; create it, or remove it from its pool"
        if self.refusal or now - self.confirmed_at <= BLIND_AFTER:
            return self.refusal
        when = "yet" if self.tally is None else "lately"
        return f"it has not been read {when}" + (f": {self.error}" if self.error else "")

    def note_summary(self, info: MigInfo, at: float) -> None:
        """`at` is when the read began, here and below."""
        if at < self.info_at:
            return
        if self.info is None or info.tally != self.info.tally:
            self.changed_at = at
        self.info, self.info_at = info, at
        if info.tally == self.tally and not self.gone:
            self.confirmed_at = max(self.confirmed_at, at)

    def note_listing(self, vms: Iterable[Vm], at: float, checked: bool = False) -> None:
        """`checked` says that the summary has just been read from the MIG itself, and not from a list."""
        listed = {vm.name: vm for vm in vms}
        if listed != self.listed:
            self.changed_at = at
            running_last = sorted(listed.values(), key=lambda vm: vm.running)
            self.samples = {vm.origin: vm for vm in running_last if vm.origin}
        self.listed, self.tally = listed, Tally.of(listed.values())
        self.listed_at = self.confirmed_at = at
        self.gone, self.error, self.disputed_at = False, "", math.inf
        current = checked and self.info is not None and self.info.target == self.tally.target
        if current:
            self.checked_at = at
        current = current and not self.outdates(listed.values())
        for write in self.writes:
            if write.kind == "create":
                self._follow(write, at, current)

    def note_gone(self, at: float) -> None:
        self.note_listing((), at)
        self.gone, self.info, self.info_at, self.checked_at = True, None, at, at
        for write in self.writes:
            if write.kind == "create" and not write.open and not write.failure:
                write.vms.clear()

    def _follow(self, order: Write, at: float, current: bool) -> None:
        """Keep a stand-in for each VM we ordered, until its absence from a listing can be believed."""
        for name, last in list(order.vms.items()):
            if name in self.listed:
                order.vms[name] = self.listed[name]
                order.seen.setdefault(name, at)
            elif name in order.seen and (current or last.leaving):
                del order.vms[name]

    def overlay(self, is_node: Callable[[Vm], bool]) -> None:
        """Bring `vms` up to date, after any change to the listing, the writes or the cluster's nodes."""
        vms = {name: vm for name, vm in self.listed.items() if not vm.parked}
        for write in self.writes:
            for name, vm in write.vms.items() if write.kind == "create" else ():
                if name not in self.listed:
                    vms[name] = vm if name in write.seen else vm._replace(failure=write.failure)
        self.creating = [vm for vm in vms.values() if vm.creating and self.pool.elastic]
        self.registered = {vm.name for vm in self.creating if is_node(vm)}
        for name in self.registered:
            vm = vms[name]
            vms[name] = vm._replace(failure=None, status=vm.status if vm.recreating else "RUNNING")
        for write in self.writes:
            for name in write.vms.keys() & vms.keys() if write.kind != "create" and not write.failure else ():
                if name in self.listed or (write.open and not vms[name].failure):
                    vms[name] = vms[name]._replace(action="DELETING", failure=None)
                else:
                    del vms[name]
        if vms != self.vms:
            self.vms = vms

    def at_most(self, now: float) -> set[str]:
        """Every VM that Compute Engine may be counting in the target, or may come to through a sent write."""
        names = {name for name, vm in self.listed.items() if vm.counts}
        doubtful: set[str] = set()
        for write in self.writes:
            if write.kind != "create":
                if not write.open and not write.failure:
                    names -= write.vms.keys()
            elif write.started and not write.failure:
                names.update(name for name, vm in write.vms.items() if vm.counts)
            elif write.in_doubt and now < write.ended_at + SETTLE:
                doubtful.update(write.vms.keys() - write.seen.keys())
        return names | doubtful

    def at_least(self) -> set[str]:
        """Every VM that Compute Engine surely counts in the target, and that no sent write will take away."""
        names = {name for name, vm in self.listed.items() if vm.counts}
        for write in self.writes:
            if write.kind != "create" and write.started and not write.failure:
                names -= write.vms.keys()
        return names
