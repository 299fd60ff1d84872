"""Makes sure that a replica never acts on a view older than the other replica's last write.

Only the leading autoscaler calls its provider, so the first call after a silence, or after a restart, is a
takeover. Until an elastic MIG has been read afresh, with no operation under way on it, its pool stays frozen.
"""

import math
from collections import deque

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


class Takeover:
    def __init__(self, state: State, poller: Poller) -> None:
        self._state, self._poller = state, poller
        self._last_call = self._began = self._doubted = -math.inf
        self._gaps = deque([0.0] * 3, maxlen=3)

    def attend(self, now: float) -> bool:
        """Note a call from the autoscaler, and say whether it began a takeover."""
        gap, self._last_call = now - self._last_call, now
        # An autoscaler with a long scan interval is always this quiet.
        usual = min(*self._gaps, 120.0)
        self._gaps.append(gap)
        if gap <= usual + SILENCE:
            return False
        self._began = now
        self.adopt([ledger for ledger in self._state.ledgers.values() if ledger.pool.elastic])
        return True

    def adopt(self, ledgers: list[Ledger]) -> None:
        self._doubted = self._state.clock()
        self._poller.distrust(ledgers)

    def expire(self, now: float) -> None:
        for ledger in self._state.ledgers.values():
            patience = OPERATION_WAITS if ledger.id in self._poller.writing else UNREAD_WAITS
            if ledger.behind and (now > self._doubted + patience or not ledger.pool.elastic):
                ledger.behind = ""

    def is_over(self, now: float, ready: bool) -> bool:
        waiting = any(ledger.behind and not ledger.error for ledger in self._state.ledgers.values())
        return (ready and not waiting) or now > self._began + LOOP_WAITS > -math.inf
