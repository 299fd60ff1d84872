"""Keeps the ledgers current on a small, fixed budget of calls.

One survey of the whole project every five seconds gives each MIG's summary. A MIG is listed when its summary
and its listing disagree, and every second while VMs are on their way. A slow sweep lists the rest in turn,
for changes that no summary shows. Idle, that is at most 12 + 20 calls a minute, however many MIGs there are.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

from fleet.core.backoff import Backoff
from provider.catalogue import Catalogue
from provider.compute import Compute, GceError, MigInfo, NotFound, RateLimited, Rejected, Tally
from provider.ledger import SETTLE, Ledger
from provider.lineup import LineupReader
from provider.state import Job, State

log = logging.getLogger(__name__)

SURVEY_EVERY = 5.0
SWEEP_EVERY = 3.0
SWEEP_AGE = 9.0
WATCH_EVERY = 1.0
WATCH_FOR = 900.0
"""By then the autoscaler has given up on a VM."""
WATCH_RATE = 10.0
"""Listings a second, at most, over all MIGs with VMs on their way. They share a rate limit with writes."""
READS_PER_LOCATION = 4
"""So that a zone that hangs cannot take up every thread."""
RETRY = Backoff(1.0, 8.0)
DISPUTE_LASTS = 45.0
"""No listing is stale for this long, so one that still contradicts the MIG's size is believed."""


class Poller:
    def __init__(self, state: State, gce: Compute) -> None:
        self._state, self._gce = state, gce
        self.catalogue = Catalogue(gce)
        self.last_read = -math.inf
        self._busy: dict[Hashable, str] = {}
        self._not_before: dict[Hashable, float] = {}
        self._failures: Counter[Hashable] = Counter()
        self._apart: set[str] = set()
        """Locations that the last survey did not cover."""
        self._surveyed = False
        self._next_sweep = -math.inf
        self._described: dict[Ledger, object] = {}
        self._takeovers = 0
        self.writing: set[str] = set()
        """MIGs on which someone else had an operation under way at the takeover, and still has."""

    @property
    def ready(self) -> bool:
        """Whether every MIG has been read, or at least tried."""
        return all(
            each.error or each.gone or (each.tally is not None and (each.machine or each.template_error))
            for each in self._state.ledgers.values()
        )

    def distrust(self, ledgers: list[Ledger]) -> None:
        """Read these MIGs afresh, after the operations now under way on them have ended."""
        self._takeovers += 1
        for ledger in ledgers:
            ledger.behind, ledger.error = "operations", ""
            self._not_before.pop(("operations", ledger.mig.location), None)
            self._not_before.pop(("list", ledger.id), None)

    def due(self, now: float) -> list[Job]:
        jobs: list[Job] = []

        def start(key: Hashable, location: str, pause: float, read: Callable[[], None]) -> bool:
            free = key not in self._busy and now >= self._not_before.get(key, -math.inf)
            if not free or list(self._busy.values()).count(location) >= READS_PER_LOCATION:
                return False
            self._busy[key], self._not_before[key] = location, now + pause
            jobs.append(partial(self._run, key, read))
            return True

        ledgers = list(self._state.ledgers.values())
        start("survey", "", SURVEY_EVERY, partial(self._survey, "", now))
        for location in sorted(self._apart):
            start(("survey", location), location, SURVEY_EVERY, partial(self._survey, location, now))
        for location in sorted({each.mig.location for each in ledgers if each.behind == "operations"}):
            read = partial(self._read_operations, location, self._takeovers)
            start(("operations", location), location, WATCH_EVERY, read)
        if not self._surveyed:
            return jobs

        def start_listing(ledger: Ledger) -> bool:
            takeover = self._takeovers if ledger.behind == "listing" else None
            read = partial(self._list, ledger, now, takeover)
            return start(("list", ledger.id), ledger.mig.location, WATCH_EVERY, read)

        watched = {each for each in ledgers if _awaits_news(each)}
        for ledger in sorted(ledgers, key=lambda each: each.listed_at):
            if _is_outdated(ledger, now) or (
                ledger in watched and now - ledger.listed_at >= _watch_interval(ledger, len(watched), now)
            ):
                start_listing(ledger)
            elif now >= self._next_sweep and now - ledger.listed_at >= SWEEP_AGE and start_listing(ledger):
                self._next_sweep = now + SWEEP_EVERY
            tried = ledger.tally is not None or ledger.error
            if ledger.info and tried and self._described.get(ledger) != self._recipe(ledger, ledger.info):
                read = partial(self._describe, ledger, ledger.info)
                start(("describe", ledger.id), ledger.mig.location, 0, read)
        return jobs

    def forget(self, ledger: Ledger) -> None:
        self._described.pop(ledger, None)

    def _run(self, key: Hashable, read: Callable[[], None]) -> None:
        failed = True
        try:
            read()
            failed = False
        except GceError as error:
            if not self._failures[key]:
                log.warning("a read from Compute Engine failed: %s", error, extra={"read": str(key)})
        finally:
            with self._state.lock:
                del self._busy[key]
                self._failures[key] = self._failures[key] + 1 if failed else 0
                if failed:
                    retry = self._state.clock() + RETRY.after(self._failures[key])
                    self._not_before[key] = max(self._not_before.get(key, retry), retry)

    def _survey(self, location: str, at: float) -> None:
        found: dict[str, MigInfo] = {}
        limited = False
        try:
            found = {info.mig.id: info for info in self._gce.migs(location)}
            self.last_read = max(self.last_read, at)
        except RateLimited:
            limited = True
            raise
        finally:
            with self._state.lock:
                ledgers = self._state.ledgers
                for mig_id in found.keys() & ledgers.keys():
                    ledgers[mig_id].note_summary(found[mig_id], at)
                missed = [each for each in ledgers.values() if each.id not in found and not each.gone]
                if not location:
                    self._surveyed = True
                    self._apart = set() if limited else {each.mig.location for each in missed}
                if found or self.last_read == at:
                    # Only "not found" from the MIG itself proves that it is gone, so ask it.
                    for ledger in missed:
                        if ledger.mig.location == location:
                            ledger.info_at = -math.inf

    def _list(self, ledger: Ledger, at: float, takeover: int | None) -> None:
        try:
            vms = self._gce.vms(ledger.mig)
            with self._state.lock:
                surprising = ledger.surprises(vms)
                unsurveyed = ledger.info is None or at - ledger.info_at > 3 * SURVEY_EVERY
                checking = surprising or unsurveyed or takeover is not None or ledger.needs_check
            info = self._gce.mig(ledger.mig) if checking else None
        except NotFound:
            vms, info, surprising = None, None, False
        except GceError as error:
            ledger.error = str(error)
            raise
        with self._state.lock:
            self.last_read = max(self.last_read, at)
            agreed = info is None or info.target == Tally.of(vms or ()).target
            # Equal sizes prove nothing if the MIG's counts one of our writes and the listing does not.
            believed = not surprising or (agreed and not ledger.outdates(vms or ()))
            if info:
                ledger.note_summary(info, self._state.clock())
            if vms is None:
                ledger.note_gone(at)
            elif believed or at - ledger.disputed_at > DISPUTE_LASTS:
                ledger.note_listing(vms, at, checked=info is not None)
            else:
                ledger.disputed_at = min(ledger.disputed_at, at)
            if takeover == self._takeovers and agreed and believed:
                ledger.behind = ""
            self._state.update(ledger)

    def _read_operations(self, location: str, takeover: int) -> None:
        ledgers = [each for each in self._state.ledgers.values() if each.mig.location == location]
        try:
            operations = self._gce.unfinished_operations(location)
        except (NotFound, Rejected) as error:
            # Asking again would not help, and would freeze these pools for a minute at every start.
            log.warning("operations in %s cannot be listed, so none is waited for: %s", location, error)
            operations = []
        except GceError as error:
            for ledger in ledgers:
                ledger.error = str(error)
            raise
        with self._state.lock:
            for ledger in ledgers:
                if takeover == self._takeovers and ledger.behind == "operations":
                    ours = {write.operation for write in ledger.writes}
                    path = f"/instanceGroupManagers/{ledger.mig.name}"
                    if any(each.target.endswith(path) and each.name not in ours for each in operations):
                        self.writing.add(ledger.id)
                    else:
                        self.writing.discard(ledger.id)
                        ledger.behind = "listing"

    def _describe(self, ledger: Ledger, info: MigInfo) -> None:
        state = self._state
        with state.lock:
            config, pool, samples, recipe = (
                state.config,
                ledger.pool,
                ledger.samples,
                self._recipe(ledger, info),
            )
            listed = [(vm.origin, vm.provider_id(config.project)) for vm in ledger.listed.values()]
        sightings = [(origin, state.registrations.sighting(key)) for origin, key in listed]
        labelled = {
            origin: seen.machine_type for origin, seen in sightings if origin and seen and seen.machine_type
        }
        try:
            reader = LineupReader(self.catalogue, self._gce, config, pool, info)
            lineup, fault, missing = reader.read(samples, labelled, ledger.lineup), "", reader.error
        except GceError as error:
            ledger.template_error = f"its instance template cannot be read: {error}"
            raise
        except Exception as error:  # One odd template must not stop the rest.
            lineup = replace(ledger.lineup, next=None, alternatives=())
            fault, missing = f"its instance template is unusable: {error}", None
        with state.lock:
            old, new = ledger.machine, lineup.next
            if old and new and (old.type, old.spot, old.quota) != (new.type, new.spot, new.quota):
                state.bans.lift(ledger.id)
            ledger.lineup, ledger.template_error = lineup, fault
            if missing:
                raise missing
            self._described[ledger] = recipe

    def _recipe(self, ledger: Ledger, info: MigInfo) -> object:
        """All that a MIG's machines are worked out from."""
        return (
            self._state.config.prices,
            self.catalogue.prices,
            ledger.pool,
            info.settings,
            set(ledger.samples),
        )


def _is_outdated(ledger: Ledger, now: float) -> bool:
    if ledger.behind == "listing" or ledger.info_at == -math.inf or ledger.needs_check:
        return True
    if ledger.info is None or ledger.disputed_at <= now:
        return ledger.info is not None
    if ledger.tally is None or ledger.gone:
        return True
    # The longer a disagreement has lasted, the less likely another listing is to settle it.
    patient = now - ledger.listed_at < min((now - ledger.changed_at - 2 * SURVEY_EVERY) / 4, 30)
    if ledger.info.tally != ledger.tally and ledger.info_at > ledger.listed_at and not patient:
        return True
    return any(not w.failure and ledger.listed_at < w.ended_at + SETTLE <= now for w in ledger.writes)


def _awaits_news(ledger: Ledger) -> bool:
    """Whether a VM is on its way, or the listing does not show one of our writes yet."""
    return ledger.pool.elastic and any(
        not vm.failure and (vm.creating or vm != ledger.listed.get(name)) for name, vm in ledger.vms.items()
    )


def _watch_interval(ledger: Ledger, watched: int, now: float) -> float:
    news = max([ledger.changed_at, *(write.accepted_at for write in ledger.writes)])
    return max(WATCH_EVERY if now - news < WATCH_FOR else 2 * SURVEY_EVERY, watched / WATCH_RATE)
