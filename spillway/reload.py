"""Follows the configuration file. It is compared by content, so renames and symlink swaps need no care."""

import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from fleet.config import Config
from fleet.model.reasons import Notice
from spillway import config_file

log = logging.getLogger(__name__)

INTERVAL = 0.5
NEED_RESTART = ("provider", "expander", "http", "kubernetes")
HOLDS = "features.hold_and_release"
PLACES = ("project", "gce")
"""With one of these changed, the file's pools are another project's, so none of it is taken."""


class Reloader:
    def __init__(self, path: Path) -> None:
        """Raises BadConfig: there is no last good configuration to start with."""
        self._path = path
        self._seen: bytes | str = config_file.read(path)
        self._settled: bytes | str = self._seen
        self.config = config_file.parse(path, self._seen)
        self._extender = _extender_address(self.config)
        self.outcomes = Counter(applied=0, refused=0)
        self.fault = ""
        self.waiting: tuple[str, ...] = ()
        """Keys whose new values take effect at the next start."""

    def check(self, apply: Callable[[Config], None]) -> None:
        """Take up an edit once it has read the same twice running: half a saved file can be valid too."""
        try:
            content: bytes | str = config_file.read(self._path)
        except config_file.BadConfig as error:
            content = error.message
        steady, self._seen = content == self._seen, content
        if not steady or content == self._settled:
            return
        self._settled = content
        if isinstance(content, str):
            self._refuse("the file cannot be read", content)
            return
        try:
            edited = config_file.parse(self._path, content)
        except config_file.BadConfig as error:
            # Only the place is published. The full message quotes the file, so it goes to the log alone.
            self._refuse(f"line {error.faults[0].line} is wrong (the log says how)", error.message)
            return
        except Exception as error:  # No edit may bring down a running Spillway, even by a fault of ours.
            self._refuse("the file cannot be checked (the log says why)", repr(error))
            return
        self._take(edited, apply)

    def notices(self) -> list[Notice]:
        later = "its new value takes effect after a restart"
        first = {HOLDS: "; before that, give the autoscaler the new output of `spillway flags`"}
        notices = [Notice("restart-needed", key, later + first.get(key, "")) for key in self.waiting]
        if self.fault:
            notices.append(Notice("bad-config", "config", f"{self.fault}; the last good one is still in use"))
        return notices

    def _refuse(self, fault: str, detail: str) -> None:
        self.fault = fault
        self.outcomes["refused"] += 1
        log.error("config refused; keeping the last good one", extra={"error": detail})

    def _take(self, edited: Config, apply: Callable[[Config], None]) -> None:
        running = self.config
        changed = [key for key, value in edited if value != getattr(running, key)]
        if moved := [key for key in changed if key in PLACES]:
            self._refuse(*[f"changing {' and '.join(moved)} needs a restart"] * 2)
            return
        self.waiting = tuple(key for key in changed if key in NEED_RESTART)
        self.config = edited.model_copy(update={key: getattr(running, key) for key in self.waiting})
        if running.features.hold_and_release and not edited.features.hold_and_release:
            # The autoscaler still runs with the flags for held nodes, and would drain any that lost its hold.
            features = edited.features.model_copy(update={"hold_and_release": True})
            self.config = self.config.model_copy(update={"features": features})
            self.waiting += (HOLDS,)
        if _extender_address(edited) not in (None, self._extender):
            self.waiting += ("load.extender",)
        self.fault = ""
        apply(self.config)
        self.outcomes["applied"] += 1
        log.info("config reloaded", extra={"changed": [key for key in changed if key not in self.waiting]})
        if self.waiting:
            log.warning("some changes need a restart", extra={"keys": list(self.waiting)})


def _extender_address(config: Config) -> str | None:
    return config.load.extender.listen if config.load and config.load.extender else None
