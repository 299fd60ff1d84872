"""Keeps the journal in a ConfigMap, so that it outlives a restart and every replica can answer from it.

No decision reads it. The chart makes the ConfigMap; where there is none, the journal is in memory alone.
"""

import gzip
import logging
import math
import zlib

import msgspec

from controllers.journal import Journal
from controllers.kube import Kube, KubeError
from controllers.patcher import Tally
from fleet.model.journal import Entries

log = logging.getLogger(__name__)

NAME, KEY = "spillway-journal", "journal.json.gz"
WRITE_EVERY, READ_EVERY = 10.0, 30.0
MOST_BYTES = 700_000
"""A ConfigMap holds 1 MiB."""
MOST_UNPACKED = 32 * 2**20


class _ConfigMap(msgspec.Struct, rename="camel"):
    binary_data: dict[str, bytes] = {}


class JournalStore:
    def __init__(self, kube: Kube, journal: Journal, writes: Tally) -> None:
        self._kube, self._journal, self._writes = kube, journal, writes
        self._path = f"/api/v1/namespaces/{kube.namespace}/configmaps/{NAME}"
        self._packed, self._stored = b"", Entries()
        self._tried_at, self._problem = -math.inf, ""

    def sync(self, now: float, writing: bool, parting: bool = False) -> None:
        """Take in what is stored and, if `writing`, store what is new. It blocks, and paces itself."""
        due = writing and not _same(self._journal.entries(), self._stored)
        rest = WRITE_EVERY if due and not self._problem else READ_EVERY
        if not (due if parting else now >= self._tried_at + rest):
            return
        try:
            self._read()
            if writing and not _same(entries := self._journal.entries(), self._stored):
                self._write(entries)
            problem = ""
        except (KubeError, msgspec.DecodeError) as error:
            problem = str(error)
            if not self._problem:
                log.warning("a restart will forget gone nodes and moved pods", extra={"error": problem})
        self._tried_at, self._problem = now, problem

    def _read(self) -> None:
        packed = msgspec.json.decode(self._kube.get(self._path), type=_ConfigMap).binary_data.get(KEY, b"")
        if packed != self._packed:
            self._packed, self._stored = packed, _unpack(packed)
            self._journal.adopt(self._stored)

    def _write(self, entries: Entries) -> None:
        packed = _pack(entries)
        try:
            self._kube.patch(self._path, msgspec.to_builtins(_ConfigMap({KEY: packed})))
        except KubeError:
            self._writes["journal", "error"] += 1
            raise
        self._writes["journal", "ok"] += 1
        self._packed, self._stored = packed, entries


def _same(ours: Entries, stored: Entries) -> bool:
    return ours == stored or {*ours.departures, *ours.moves} == {*stored.departures, *stored.moves}


def _pack(entries: Entries) -> bytes:
    while len(packed := gzip.compress(msgspec.json.encode(entries), 6, mtime=0)) > MOST_BYTES:
        departures, moves = entries.departures, entries.moves
        entries = Entries(departures[len(departures) // 4 + 1 :], moves[len(moves) // 4 + 1 :])
    return packed


def _unpack(packed: bytes) -> Entries:
    try:
        text = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(packed, MOST_UNPACKED)
        return msgspec.json.decode(text, type=Entries) if packed else Entries()
    except (zlib.error, msgspec.DecodeError) as error:
        log.warning(f"ConfigMap {NAME} cannot be read, and will be written anew", extra={"error": str(error)})
        return Entries()
