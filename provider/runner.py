"""Runs a provider's jobs in real time, on threads, since Google's client blocks."""

import logging
import threading
import time

from provider.core import Provider
from provider.state import Job

log = logging.getLogger(__name__)

TICK = 0.25
DRAIN_TIME = 20.0
"""Kubernetes kills a pod 30 s after asking it to stop."""


class Runner:
    """Each job gets a thread, so none waits for another. A write has one at a time, a zone a few."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._stopping = False
        self._thread = threading.Thread(target=self._dispatch, name="provider", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, patience: float = DRAIN_TIME) -> None:
        """Block until Compute Engine has every accepted write, or say how many it has not."""
        deadline = time.monotonic() + patience
        while self._provider.unsent_writes and time.monotonic() < deadline:
            time.sleep(0.02)
        self._stopping = True
        self._provider.work.set()
        self._thread.join()
        if lost := self._provider.unsent_writes:
            log.error("stopping with %d accepted writes unsent; the autoscaler will have to ask again", lost)

    def _dispatch(self) -> None:
        while not self._stopping:
            self._provider.work.clear()
            try:
                for job in self._provider.due():
                    threading.Thread(target=self._run, args=(job,), name="gce", daemon=True).start()
            except Exception:
                log.exception("the provider could not schedule its work")
            # Jobs that end close together share one pass.
            time.sleep(0.01)
            self._provider.work.wait(TICK)

    def _run(self, job: Job) -> None:
        try:
            job()
        except Exception:
            log.exception("a call to Compute Engine failed unexpectedly")
        self._provider.work.set()
