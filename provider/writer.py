"""Carries accepted writes out. Each ends in Compute Engine, or in a failure that is shown: none just stops.

A write keeps its request id through every retry, and names its VMs, so a repeat changes nothing. Writes may
overtake each other, so each waits until the pool would stay within its bounds whichever of the others land.

Doubt is not failure: an order that may have been applied fails only once its MIG has been seen to lack it.
"""

import math
import uuid
from collections.abc import Container, Iterable
from dataclasses import replace
from functools import partial

from fleet.core.backoff import Backoff
from fleet.scale_up.bounds import is_fresh
from provider.compute import Compute, Failure, GceError, NotFound, Operation, RateLimited, Transient, Vm
from provider.ledger import FAILED_SHOWN, SETTLE, Ledger, Write
from provider.state import Job, State

CREATE_PATIENCE = 75.0
"""Rate limits refill each minute. Past this, the autoscaler does better to try another group."""
DELETE_PATIENCE = 300.0
"""Past this, the autoscaler may put a drained node back to work, so it has to ask again."""
OPERATION_PATIENCE = 600.0
RETRY = Backoff(0.5, 5.0)
RESEND_AFTER = 30.0
AFTER_OUTAGE = 20.0
"""How long an order is still tried once its MIG can be read again."""
LEASE = 15.0
"""After this long without a call, another autoscaler may lead, and have put a drained node back to work."""


class Writer:
    def __init__(self, state: State, gce: Compute) -> None:
        self._state, self._gce = state, gce

    def due(self, now: float, called_at: float) -> list[Job]:
        """`called_at` is when the autoscaler last called."""
        jobs: list[Job] = []
        for ledger in self._state.ledgers.values():
            for write in [write for write in ledger.writes if not write.busy]:
                if not write.open:
                    self._check(ledger, write, now)
                elif self._goes_on(ledger, write, now) and now >= write.next_try:
                    if obstacle := "" if write.operation else self._obstacle(ledger, write, now, called_at):
                        write.delay = obstacle
                    else:
                        write.busy = True
                        jobs.append(partial(self._advance, ledger, write))
        return jobs

    def unsent(self, provider_ids: Container[str]) -> list[tuple[Ledger, Write, list[str]]]:
        """The deletions of these nodes that Compute Engine has not taken, each with their names in it."""
        project = self._state.config.project
        return [
            (ledger, write, names)
            for ledger in self._state.ledgers.values()
            for write in ledger.writes
            if write.kind == "delete" and write.open and not write.operation
            if (names := [vm.name for vm in write.vms.values() if vm.provider_id(project) in provider_ids])
        ]

    def cancel(self, provider_ids: Container[str], why: str) -> bool:
        idle = [
            (ledger, write, names) for ledger, write, names in self.unsent(provider_ids) if not write.busy
        ]
        for ledger, write, names in idle:
            self._keep(ledger, write, names, why)
        return bool(idle)

    def _keep(self, ledger: Ledger, write: Write, names: Iterable[str], why: str) -> None:
        """Take VMs out of a deletion that Compute Engine has not taken."""
        if kept := write.vms.keys() & names:
            write.vms = {name: vm for name, vm in write.vms.items() if name not in kept}
            write.nodes -= kept
            self._state.tell("write_failed", ledger.id, f"{ledger.id} keeps {describe(kept)}, {why}")
            self._state.update(ledger)

    def abandon(self, ledger: Ledger, why: str) -> None:
        for write in list(ledger.writes):
            if write.open:
                self._end(ledger, write, Failure("ABANDONED", why))
        ledger.writes.clear()
        self._state.update(ledger)

    def _goes_on(self, ledger: Ledger, write: Write, now: float) -> bool:
        """End an open write if it is done or has to be given up, and say whether it is still to be tried."""
        if write.kind == "withdraw" and not write.operation:
            self._keep_nodes(ledger, write)
        if self._is_shown(ledger, write):
            self._end(ledger, write)
        elif write.kind == "delete" and not write.operation and write.term != self._state.term:
            # An autoscaler begins by taking its taints off, so pods may be landing on these nodes.
            self._end(ledger, write, Failure("ABANDONED", "the autoscaler that asked may have restarted"))
        elif now <= max(write.accepted_at + _patience(write), write.extended_to):
            if write.kind == "create" and ledger.error and not write.vms.keys() <= ledger.deleted:
                write.extended_to = now + AFTER_OUTAGE
            return True
        elif write.kind == "create" and write.in_doubt and ledger.checked_at < write.overdue_at:
            write.overdue_at = min(write.overdue_at, now)
        else:
            self._end(ledger, write, Failure("TIMED_OUT", write.delay or "it took too long"))
        return False

    @staticmethod
    def _is_shown(ledger: Ledger, write: Write) -> bool:
        """Whether a listing or the cluster has proved the write, whatever became of its replies."""
        if write.kind == "create":
            return write.vms.keys() <= write.seen.keys() | ledger.registered
        if ledger.gone:
            return ledger.listed_at > write.accepted_at
        return all(name in ledger.listed and ledger.listed[name].leaving for name in write.vms)

    def _obstacle(self, ledger: Ledger, write: Write, now: float, called_at: float) -> str:
        pool, members = ledger.pool, self._state.pool_of(ledger)
        if write.kind == "create":
            if self._is_unwanted(ledger, write, now):
                return "it was held up, and no pod waits for it any more"
            others = sum(len(each.at_most(now) - write.vms.keys()) + each.unlisted for each in members)
            if others + len(write.vms) > pool.max:
                return f"it would take pool {pool.name} past its max of {pool.max}"
            return ledger.refusal or self._state.doubt(members)
        if now - max(called_at, write.accepted_at) > LEASE:
            return "the autoscaler that asked has stopped calling"
        if any(w.open and w.kind == "create" and w.vms.keys() & write.vms.keys() for w in ledger.writes):
            return "its VMs are still being ordered"
        if write.nodes and pool.min:
            left = sum(len(each.at_least() - write.nodes) for each in members)
            # A node that the listing lacks may have replaced one that it still shows.
            if left - len(write.nodes - ledger.listed.keys()) < pool.min:
                return f"it would take pool {pool.name} below its min of {pool.min}"
            return self._state.doubt(members)
        return ""

    def _is_unwanted(self, ledger: Ledger, write: Write, now: float) -> bool:
        """The newest orders give way first. If only some VMs do, they become an order of their own."""
        policy, held = self._state.registrations.policy, ledger.held_up
        if write not in held or not is_fresh(policy, now):
            return False
        spare = policy.unwanted.get(ledger.id, 0) - sum(len(w.vms) for w in held[held.index(write) + 1 :])
        if 0 < spare < len(write.vms):
            vms = list(write.vms.items())
            rest = replace(write, vms=dict(vms[-spare:]), seen={}, request_id=str(uuid.uuid4()))
            ledger.writes.insert(ledger.writes.index(write) + 1, rest)
            write.vms, write.request_id = dict(vms[:-spare]), str(uuid.uuid4())
            return False
        return spare > 0

    def _advance(self, ledger: Ledger, write: Write) -> None:
        outcome: Operation | GceError = Transient("an internal fault interrupted it")
        try:
            outcome = self._call(ledger, write)
        except GceError as error:
            outcome = error
        finally:
            with self._state.lock:
                write.busy = False
                if write.open:
                    self._record(ledger, write, outcome)

    def _call(self, ledger: Ledger, write: Write) -> Operation:
        if write.operation:
            return self._gce.operation(ledger.mig, write.operation)
        if write.kind == "withdraw":
            self._keep_started(ledger, write)
        with self._state.lock:
            vms = list(write.vms.values()) if write.open else []
        if not vms:
            return Operation("", done=True)
        send = self._gce.create if write.kind == "create" else self._gce.delete
        return send(ledger.mig, vms, write.request_id)

    def _keep_started(self, ledger: Ledger, write: Write) -> None:
        """Nothing has drained these VMs, so any that has come to run since the autoscaler asked is kept."""
        listed = self._gce.vms(ledger.mig)
        with self._state.lock:
            started = [vm.name for vm in listed if _has_started(write.vms.get(vm.name, vm), vm)]
            self._keep(ledger, write, started, "which started before being withdrawn")
            self._keep_nodes(ledger, write)

    def _keep_nodes(self, ledger: Ledger, write: Write) -> None:
        nodes = [name for name, vm in write.vms.items() if self._state.is_node(vm)]
        self._keep(ledger, write, nodes, "which registered before being withdrawn")

    def _record(self, ledger: Ledger, write: Write, outcome: Operation | GceError) -> None:
        write.tries += 1
        write.next_try = self._state.clock() + RETRY.after(write.tries)
        if isinstance(outcome, Operation):
            write.operation, write.in_doubt, write.delay = outcome.name, not outcome.done, "it is under way"
            if outcome.done:
                self._conclude(ledger, write, outcome.failure)
            return
        write.delay = str(outcome)
        if write.operation or isinstance(outcome, Transient):
            write.in_doubt |= not isinstance(outcome, RateLimited)
            if write.operation and isinstance(outcome, NotFound):
                self._end(ledger, write)
        elif write.kind == "create" and not write.in_doubt:
            self._end(ledger, write, Failure(outcome.kind.upper(), str(outcome)))

    def _conclude(self, ledger: Ledger, write: Write, failure: Failure | None) -> None:
        # Our names are unique, so "already exists" means that an earlier attempt got through.
        if failure is None or "ALREADY_EXISTS" in failure.code:
            self._end(ledger, write)
        elif write.kind == "create":
            self._end(ledger, write, failure)
        else:
            _renew(write, failure.message)

    def _end(self, ledger: Ledger, write: Write, failure: Failure | None = None) -> None:
        write.ended_at, write.failure = self._state.clock(), failure
        if failure:
            message = f"could not {write.kind} {describe(set(write.vms))} in {ledger.id}: {failure.message}"
            self._state.tell("write_failed", ledger.id, message)
        if write.kind != "create":
            _forget_failed_orders(ledger, write)
        self._state.update(ledger)

    def _check(self, ledger: Ledger, write: Write, now: float) -> None:
        """Hold a finished write against later listings, and forget it once they can be trusted alone."""
        if write.failure:
            shown = write.kind == "create" and write.vms.keys() - write.seen.keys()
            settled = now >= write.ended_at + (FAILED_SHOWN if shown else SETTLE)
        elif write.kind == "create":
            settled = ledger.listed_at >= write.ended_at + SETTLE
            if settled and write.vms.keys() - write.seen.keys() - ledger.deleted:
                write.vms = {name: vm for name, vm in write.vms.items() if name not in write.seen}
                self._end(ledger, write, Failure("NEVER_LISTED", "it was accepted, but never appeared"))
                return
        else:
            settled = ledger.listed_at >= write.ended_at + SETTLE
            left = any(name in ledger.listed and not ledger.listed[name].leaving for name in write.vms)
            if left and ledger.pool.elastic and ledger.listed_at >= write.ended_at + RESEND_AFTER:
                _renew(write, "it was accepted, but had no effect")
                return
        if settled:
            ledger.writes.remove(write)
            if write.kind != "create" and not write.failure:
                for order in ledger.writes:
                    if order.kind == "create":
                        order.vms = {name: vm for name, vm in order.vms.items() if name not in write.vms}
            self._state.update(ledger)


def describe(names: set[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(sorted(names)[:3]) + more


def _has_started(then: Vm, now: Vm) -> bool:
    return not then.running and (now.running or (now.recreating and not then.recreating))


def _patience(write: Write) -> float:
    if write.operation:
        return OPERATION_PATIENCE
    return CREATE_PATIENCE if write.kind == "create" else DELETE_PATIENCE


def _renew(write: Write, why: str) -> None:
    """Send a deletion again. The old request id would only bring back the old operation."""
    write.request_id, write.operation, write.ended_at, write.delay = str(uuid.uuid4()), "", math.inf, why


def _forget_failed_orders(ledger: Ledger, deletion: Write) -> None:
    """A VM that was never made must not come back as failed because deleting it failed too."""
    if deletion.failure:
        for order in ledger.writes:
            if order.kind == "create" and order.failure:
                order.vms = {name: vm for name, vm in order.vms.items() if name not in deletion.vms}
