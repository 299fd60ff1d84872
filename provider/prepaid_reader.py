"""Keeps what is prepaid current. When it cannot be read, every VM soon has its full price again."""

import logging
import math
from collections.abc import Mapping

from fleet.model.groups import Prepaid
from fleet.model.reasons import Notice
from provider import prepaid
from provider.compute import Compute, Denied, GceError
from provider.prepaid import Buyer, Reading
from provider.state import Job, State

log = logging.getLogger(__name__)

READ_EVERY = 60.0
QUIET_EVERY = 300.0
"""While nothing prepaid bears on any MIG, or a permission is missing."""
TRUSTED_FOR = 300.0
DOUBTED_FOR = 6 * 3600.0
"""How long a reservation is passed over, once a VM that seemed to match it has started outside it."""


class PrepaidReader:
    def __init__(self, state: State, gce: Compute) -> None:
        self._state, self._gce = state, gce
        self._reading, self._shares = Reading(), dict[str, Prepaid]()
        self._doubted: dict[str, float] = {}
        self._recipe: object = None
        self._next, self._busy, self._error = -math.inf, False, ""

    def current(self, now: float) -> Mapping[str, Prepaid]:
        """By MIG."""
        stands = now - self._reading.at <= TRUSTED_FOR
        return self._shares if self._shares and stands and self._recipe == self._inputs() else {}

    def notices(self, now: float) -> list[Notice]:
        text = "reservation {} counts as full for now, since a VM that seemed to match it started outside it"
        found = [Notice("reservation_missed", k, text.format(k)) for k, t in self._doubted.items() if now < t]
        if self._error and self._state.config.commitments and not self.current(now):
            why = f"commitments are not counted, since their use cannot be read: {self._error}"
            found.append(Notice("commitments_unread", "commitments", why))
        return found

    def due(self, now: float) -> list[Job]:
        if self._busy:
            return []
        if (recipe := self._inputs()) != self._recipe:
            self._recipe, self._shares, self._next = recipe, {}, now
        self._busy = now >= self._next and bool(self._buyers())
        return [self._read] * self._busy

    def _inputs(self) -> object:
        """Shares that were worked out from anything else are void."""
        ledgers = (each for each in self._state.ledgers.values() if each.pool.elastic)
        kinds = [(each.id, each.lineup.consumer, each.machine and each.machine.type) for each in ledgers]
        return self._state.config.commitments, kinds

    def _buyers(self) -> list[Buyer]:
        ledgers = [each for each in self._state.ledgers.values() if each.pool.elastic and each.machine]
        return [Buyer.of(self._state.config, e.id, e.lineup, e.vms.values()) for e in ledgers]

    def _read(self) -> None:
        state, pause = self._state, READ_EVERY
        with state.lock:
            config, buyers, now = state.config, self._buyers(), state.clock()
        try:
            reading = prepaid.read(self._gce, config, buyers, now)
            with state.lock:
                # A VM that came or went during the read is ours all the same.
                earlier = {each.id: each.members for each in buyers}
                buyers = [b._replace(members={**earlier.get(b.id, {}), **b.members}) for b in self._buyers()]
            doubted = {name: until for name, until in self._doubted.items() if now < until}
            doubted |= dict.fromkeys(prepaid.missed(self._reading, reading, buyers), now + DOUBTED_FOR)
            shares = prepaid.share_out(reading, config, buyers, doubted)
            with state.lock:
                self._reading, self._shares, self._doubted, self._error = reading, shares, doubted, ""
            pause = READ_EVERY if reading.bears else QUIET_EVERY
        except GceError as error:
            if str(error) != self._error:
                log.info("reservations and commitments cannot be read: %s", error)
            self._error, pause = str(error), QUIET_EVERY if isinstance(error, Denied) else READ_EVERY
        finally:
            with state.lock:
                self._next, self._busy = now + pause, False
