"""Keeps a copy of one kind of object current, by listing it once and then watching it.

An open watch that says nothing proves nothing: the cluster may be quiet, or the connection dead. So each
watch is asked to end after a few seconds. One that ends on time has delivered everything up to then, and one
that does not is hung.
"""

import logging
import math
import random
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import msgspec

from controllers import wire
from controllers.kube import Kube, KubeError
from controllers.objects import Json
from fleet.core.backoff import Backoff

log = logging.getLogger(__name__)

WATCH_SECONDS = 4
"""Long enough for the bookmark that the server sends 2 s before the end, which keeps our version young."""
RETRY = Backoff(0.25, 8.0)

T = TypeVar("T")

_outlines = msgspec.json.Decoder(wire.Outline)


@dataclass(frozen=True)
class Kind(Generic[T]):
    path: str
    read: Callable[[Json], T]
    key: Callable[[wire.Identity], str] = lambda meta: meta.uid
    query: Mapping[str, str] = field(default_factory=dict)
    stand_in: Callable[[wire.Outline], T | None] = lambda outline: None
    """What to keep in place of an object that cannot be read."""
    optional: bool = False
    """Spillway does without these if it may not read them."""


class Informer(Generic[T]):
    """`objects` and `odd` change only under `lock`, where `on_change(old, new)` is called too."""

    def __init__(
        self, kube: Kube, kind: Kind[T], lock: threading.Lock, on_change: Callable[[T | None, T | None], None]
    ) -> None:
        self._kube, self._kind, self._lock, self._on_change = kube, kind, lock, on_change
        self._version = ""
        self.objects: dict[str, T] = {}
        self.odd: dict[str, tuple[str, str]] = {}
        """The name of each object that cannot be read, and why."""
        self.current_at = -math.inf
        self.problem = f"{kind.path} has not been listed yet"
        self.lists = 0
        self.refused = False
        """Whether the API server has last said that we may not read these, or that it has none such."""

    @property
    def path(self) -> str:
        return self._kind.path

    def follow(self, stop: threading.Event) -> None:
        failures = 0
        while not stop.is_set():
            try:
                if not self._version:
                    self.relist()
                self._watch(stop)
                failures = 0
            except Exception as error:
                self.note_failure(error)
                failures += 1
                stop.wait(RETRY.after(failures) * random.uniform(0.5, 1))

    def list_if_allowed(self) -> None:
        """List once. Raises KubeError, unless the kind is optional and is refused."""
        try:
            self.relist()
        except KubeError as error:
            self.note_failure(error)
            if not self.refused:
                raise

    def relist(self) -> None:
        """Nothing is dropped until the listing is whole, so a failure halfway empties nothing."""
        started = time.time()
        unseen = self.objects.keys() | self.odd.keys()
        version = ""
        for page in self._kube.pages(self._kind.path, **self._kind.query):
            version = page.metadata.version
            for item in page.items or ():
                unseen.discard(self._take(item, _outlines.decode(item)))
        for key in unseen:
            self._put(key, None)
        self.lists += 1
        self._version, self.current_at, self.problem, self.refused = version, started, "", False

    def _watch(self, stop: threading.Event) -> None:
        opened, ends = time.monotonic(), time.time() + WATCH_SECONDS
        for change in self._kube.watch(self._kind.path, self._version, WATCH_SECONDS, **self._kind.query):
            outline = _outlines.decode(change.object)
            if change.type == "DELETED":
                self._put(self._kind.key(outline.metadata), None)
            elif change.type != "BOOKMARK":
                self._take(change.object, outline)
            self._version = outline.metadata.resource_version
            if stop.is_set():
                return
        if time.monotonic() - opened < WATCH_SECONDS - 0.5:
            raise KubeError(0, f"the watch of {self._kind.path} ended early")
        if self.problem:
            log.info("watching again", extra={"path": self._kind.path})
        self.current_at, self.problem = min(ends, time.time()), ""

    def note_failure(self, error: Exception) -> None:
        if self._kind.optional and isinstance(error, KubeError) and error.status in (403, 404):
            for key in list(self.objects):
                self._put(key, None)
            self._version, self.problem, self.refused = "", str(error), True
            return
        # 410: our version is too old. 504: it is ahead of the server's, as after a restore from backup.
        expected = isinstance(error, KubeError)
        if not isinstance(error, KubeError) or error.status in (410, 504):
            self._version = ""
        if not self.problem or not self.lists:
            fields = {"path": self._kind.path, "error": str(error)}
            log.warning("cannot follow the cluster; retrying", extra=fields, exc_info=not expected)
        self.problem = str(error)

    def _take(self, data: Json, outline: wire.Outline) -> str:
        meta = outline.metadata
        key = self._kind.key(meta)
        if getattr(self.objects.get(key), "version", None) == meta.resource_version:
            return key
        try:
            self._put(key, self._kind.read(data))
        except (ValueError, msgspec.DecodeError) as error:
            name = "/".join(filter(None, (self._kind.path.rpartition("/")[2], meta.namespace, meta.name)))
            self._put(key, self._kind.stand_in(outline), (name, str(error)))
        return key

    def _put(self, key: str, new: T | None, oddity: tuple[str, str] | None = None) -> None:
        with self._lock:
            old = self.objects.get(key)
            if new is None:
                self.objects.pop(key, None)
            else:
                self.objects[key] = new
            if oddity is None:
                self.odd.pop(key, None)
            else:
                self.odd[key] = oddity
            if new != old:
                self._on_change(old, new)
