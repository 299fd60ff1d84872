"""Makes sure that a replica never acts on a view older than the other replica's last write.

Only the leading autoscaler calls its provider, so the first call after a silence, or after a restart, is a
takeover. Until an elastic MIG has been read afresh, with no operation under way on it, its pool stays frozen.
"""

import math
from collections import deque
from collections.abc import Container

from provider.ledger import Ledger
from provider.poller import Poller
from provider.state import State

SILENCE = 20.0
"""The autoscaler's lease lasts 15 s, so another cannot have led and lost in less."""
LOOP_WAITS = 10.0
"""How long the autoscaler's whole loop is held up. After that, only the pools in doubt are."""
UNREAD_WAITS = 60.0
"""How long a pool waits for a MIG that cannot be read, before going by its last known size."""
OPERATION_WAITS = 300.0
ARRIVAL_WAITS = 180.0
"""How long growth waits for VMs that were ordered before the takeover."""
READY_WAITS = 20.0
"""How long it goes on waiting once the last has come, for its node to turn Ready and take its pods."""


class Takeover:
    def __init__(self, state: State, poller: Poller) -> None:
        self._state, self._poller = state, poller
        self.last_call = self._began = self._doubted = self._arrived_at = -math.inf
        self._arriving: dict[str, list[str]] = {}
        """For each MIG, the VMs that were on their way at the takeover and still are."""
        self._gaps = deque([0.0] * 3, maxlen=3)

    def attend(self, now: float) -> bool:
        """Note a call from the autoscaler, and say whether it began a takeover."""
        gap, self.last_call = now - self.last_call, now
        # An autoscaler with a long scan interval is always this quiet.
        usual = min(*self._gaps, 120.0)
        self._gaps.append(gap)
        if gap <= usual + SILENCE:
            return False
        self._began, self._arriving = now, {}
        self._state.term += 1
        self.adopt([ledger for ledger in self._state.ledgers.values() if ledger.pool.elastic])
        return True

    def forget(self) -> None:
        self.last_call = -math.inf
        self._state.term += 1

    def hear(self, now: float) -> None:
        """A read shows that a long loop is no silence. It ends none, as a new leader may read first."""
        if now - self.last_call <= SILENCE:
            self.last_call = now

    def adopt(self, ledgers: list[Ledger]) -> None:
        self._doubted = self._state.clock()
        self._poller.distrust(ledgers)

    def expire(self, now: float) -> None:
        for ledger in self._state.ledgers.values():
            patience = OPERATION_WAITS if ledger.id in self._poller.writing else UNREAD_WAITS
            if ledger.behind and (now > self._doubted + patience or not ledger.pool.elastic):
                ledger.behind = ""

    def pause(self, now: float, registered: Container[str] | None) -> str:
        """Why nothing should be bought just now.

        From 1.36 the autoscaler counts only on nodes that it ordered itself. A new leader would buy again,
        in any pool, for the pods that its predecessor's VMs are coming for.
        """
        if now > self._began + ARRIVAL_WAITS:
            return ""
        coming = False
        for ledger in self._state.ledgers.values():
            if ledger.pool.elastic and not ledger.behind:
                coming |= self._follow(ledger, now, registered) and not ledger.problem(now)
        waiting = coming or now < self._arrived_at + READY_WAITS
        return "VMs ordered before the autoscaler took over are still starting" if waiting else ""

    def _follow(self, ledger: Ledger, now: float, registered: Container[str] | None) -> bool:
        """Whether any older VM is still on its way. One that has failed or gone is not waited for."""
        project, known = self._state.config.project, self._arriving.get(ledger.id)
        # A pool is frozen until it has been read afresh, so what it first shows is all older.
        older = (ledger.vms.get(name) for name in (ledger.vms if known is None else known))
        sound = [vm for vm in older if vm and vm.counts and not vm.failure and not vm.recreating]
        self._arriving[ledger.id] = coming = [
            vm.name
            for vm in sound
            if vm.creating or (registered is not None and vm.provider_id(project) not in registered)
        ]
        if known and len(coming) < len(sound):
            self._arrived_at = now
        return bool(coming)

    def is_over(self, now: float, ready: bool) -> bool:
        waiting = any(ledger.behind and not ledger.error for ledger in self._state.ledgers.values())
        return (ready and not waiting) or now > self._began + LOOP_WAITS > -math.inf
