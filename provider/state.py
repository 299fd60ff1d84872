"""All that the provider knows, under one lock. No call to Compute Engine is made while it is held."""

import logging
import threading
from collections.abc import Callable

from fleet.config import Config
from fleet.model.reasons import Notice
from provider.bans import Bans, Source
from provider.compute import Vm
from provider.ledger import Ledger
from provider.registrations import Registrations

log = logging.getLogger(__name__)

Job = Callable[[], None]
"""Blocks on Compute Engine, then records what it learnt. Jobs may run at once, in any threads."""

_ROUTINE = ("ordered", "deleting", "withdrawn", "dry_run")


class State:
    def __init__(
        self,
        config: Config,
        clock: Callable[[], float],
        on_event: Callable[[Notice], None] | None,
        on_boot: Callable[[str, float], None] | None,
    ) -> None:
        self.lock = threading.RLock()
        self.config, self.clock = config, clock
        self.ledgers: dict[str, Ledger] = {}
        self.bans = Bans()
        self.registrations = Registrations(clock)
        self.term = 0
        """Goes up whenever the autoscaler may have restarted, or another may have led."""
        self._on_event, self._on_boot = on_event, on_boot
        self._ordered_at: dict[str, dict[str, float]] = {}
        self.configure(config)

    def configure(self, config: Config) -> None:
        known, self.config, self.ledgers = self.ledgers, config, {}
        for pool in config.pools:
            for mig in pool.migs:
                ledger = self.ledgers[mig.id] = known.get(mig.id) or Ledger(mig, pool)
                ledger.pool = pool

    def pool_of(self, ledger: Ledger) -> list[Ledger]:
        return [self.ledgers[mig.id] for mig in ledger.pool.migs]

    def doubt(self, pool: list[Ledger]) -> str:
        """Why a pool's total is not known, so that its bounds could not be kept."""
        for ledger in pool:
            if ledger.behind:
                return f"{ledger.id} is being read afresh, in case another replica has just changed it"
            if ledger.info is None and not ledger.gone:
                return f"the pool's size is unknown until {ledger.id} has been read"
        return ""

    def is_node(self, vm: Vm) -> bool:
        return vm.provider_id(self.config.project) in self.registrations

    def tell(self, code: str, subject: str, message: str) -> None:
        """Report something that has just happened."""
        self.log(Notice(code, subject, message))
        if self._on_event:
            self._on_event(Notice(code, subject, message))

    @staticmethod
    def log(notice: Notice) -> None:
        level = logging.INFO if notice.code in _ROUTINE else logging.WARNING
        log.log(level, notice.message, extra={"code": notice.code, "group": notice.subject})

    def update(self, ledger: Ledger) -> None:
        """Show a change to a ledger's listing or writes, and take note of VMs that have failed or started."""
        before, now = ledger.vms, self.clock()
        ledger.overlay(self.is_node)
        if ledger.vms is before or not ledger.pool.elastic:
            return
        failures = {
            vm.failure.code: vm.failure
            for name, vm in ledger.vms.items()
            if vm.failure and (name not in before or not before[name].failure)
        }
        for failure in failures.values():
            self.bans.impose(Source(ledger.id, ledger.zone, ledger.machine), failure, now)
            self.tell(
                "vm_failed", ledger.id, f"{ledger.id} cannot make a VM: {failure.code}: {failure.message}"
            )
        self._lift_mistaken_ban(ledger, before, now)
        self._time_boots(ledger, now)

    def follow_nodes(self) -> None:
        """Show the VMs that have become nodes, or ceased to be, while Compute Engine is still making them."""
        for ledger in self.ledgers.values():
            if {vm.name for vm in ledger.creating if self.is_node(vm)} != ledger.registered:
                self.update(ledger)

    def _lift_mistaken_ban(self, ledger: Ledger, before: dict[str, Vm], now: float) -> None:
        """End a ban whose failure has proved to be none: its VM is a node, or its order was applied."""
        failures = [before[name].failure for name in ledger.registered & before.keys()]
        for write in ledger.writes:
            if write.kind == "create" and (write.seen or ledger.registered & write.vms.keys()):
                failures.append(write.failure)
        codes = tuple(f"{failure.code}:" for failure in failures if failure)
        if codes and not any(vm.failure for vm in ledger.vms.values()):
            reason = self.bans.reason(Source(ledger.id, ledger.zone, ledger.machine), now)
            if reason.startswith(codes):
                self.bans.lift(ledger.id)

    def _time_boots(self, ledger: Ledger, now: float) -> None:
        waiting = self._ordered_at.pop(ledger.id, {})
        for write in ledger.writes:
            if write.kind == "create" and not write.started:
                waiting |= dict.fromkeys(write.vms, write.accepted_at)
        for name, since in waiting.items():
            vm = ledger.vms.get(name)
            if vm and vm.running and self._on_boot:
                self._on_boot(ledger.id, now - since)
            elif vm and vm.creating:
                self._ordered_at.setdefault(ledger.id, {})[name] = since
