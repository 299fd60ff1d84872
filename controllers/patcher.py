"""Sends patches at a bounded rate, and never the same one twice.

Every patch names the version it was worked out from. The API server refuses it if the object has moved on, so
a write can never undo one that we have not seen; the next round starts from the newer object.
"""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from controllers.kube import Kube, KubeError
from fleet.model.reasons import Notice

log = logging.getLogger(__name__)

PER_ROUND = 100
REMEMBER = 600.0
RETRY_REFUSED, RETRY_FAILED = 60.0, 5.0
_INAPPLICABLE = "the server rejected our request due to an error in our request"
"""The steps of a JSON patch are applied before its version is checked, and stale ones fail like this."""

Tally = Counter[tuple[str, str]]
"""Writes by what was written and how it went: ok, conflict or error."""


class Patch(NamedTuple):
    path: str
    body: Any
    style: str


class Patcher:
    def __init__(self, kube: Kube, what: str, tally: Tally) -> None:
        self._kube, self._what, self._tally = kube, what, tally
        self._sent: dict[int, float] = {}
        """Until when each patch, by its hash, is not to be sent again."""
        self._fault: tuple[float, str] = (0.0, "")

    def send(self, patches: Iterable[Patch], now: float) -> list[Patch]:
        """Send the first few that are due, and return those that were accepted."""
        self._sent = {mark: until for mark, until in self._sent.items() if until > now}
        accepted, tries = [], 0
        for patch in patches:
            mark = hash(msgspec.json.encode(patch))
            if mark in self._sent:
                continue
            self._sent[mark] = now + REMEMBER
            try:
                self._kube.patch(*patch)
                self._tally[self._what, "ok"] += 1
                accepted.append(patch)
            except KubeError as error:
                if error.status in (404, 409) or (error.status == 422 and _INAPPLICABLE in str(error)):
                    self._tally[self._what, "conflict"] += 1
                else:
                    self._sent[mark] = self._failed(error, now)
                if error.status in (0, 429):
                    break
            tries += 1
            if tries == PER_ROUND:
                break
        return accepted

    def notices(self, now: float) -> list[Notice]:
        until, cause = self._fault
        if now >= until:
            return []
        return [Notice("write-failed", self._what, f"A {self._what} could not be written: {cause}")]

    def _failed(self, error: KubeError, now: float) -> float:
        """Record the failure, and return when to try again."""
        self._tally[self._what, "error"] += 1
        if not self.notices(now):
            log.warning("cannot write to the cluster", extra={"what": self._what, "error": str(error)})
        retry = now + (RETRY_REFUSED if error.status in (400, 403, 422) else RETRY_FAILED)
        self._fault = (retry + RETRY_FAILED, str(error))
        return retry
