"""Reading a history from the JSON Lines that `spillway record` writes."""

import codecs
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from fleet.core.quantity import HOUR, MIB, show_seconds
from simulator import history
from simulator.history import Autoscaler, Budget, History, Node, Pod, Recording, Strategy, Template, Until
from simulator.trace_file import MAX_DAYS, TraceError

MAX_BYTES = 1024 * MIB
MAX_PODS = 1_000_000
SHORT_GAP = 300.0
"""A recorder that is silent for longer than this was not watching."""

_lines = msgspec.json.Decoder(Recording | Until | Template | Pod | Node | Budget | Strategy | Autoscaler)
_BEGINNING = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*\{")
_FIRST_LINE = re.compile(rb'"type": ?"recording"')


def is_history(data: bytes) -> bool:
    """Whether a file that starts so is meant for one, and not for CSV."""
    return bool(_BEGINNING.match(data) or _FIRST_LINE.search(data[:1000]))


def parse(data: bytes) -> History:
    """Raises TraceError at the first fault. A line that a dying recorder left unfinished is none."""
    if len(data) > MAX_BYTES:
        raise TraceError(0, f"is over {MAX_BYTES // MIB} MiB; record a shorter time")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # As a redirect in PowerShell writes.
        data = data.decode("utf-16", "replace").encode()
    reader = _Reader()
    torn: TraceError | None = None
    for number, text in enumerate(data.splitlines(), 1):
        if not (text := text.removeprefix(codecs.BOM_UTF8).strip(b" \t\0\x1a")):
            continue
        try:
            line = _lines.decode(text)
            if torn and not isinstance(line, Recording):
                raise torn
            torn = None
            reader.take(line)
        except TraceError:
            raise
        except (ValueError, RecursionError) as error:
            fault = TraceError(number, f"is not a line of `spillway record`: {str(error)[:200]}")
            if torn or not (reader.runs and "truncated" in str(error)):
                raise torn or fault from None
            torn = fault
    return reader.finish()


class _Reader:
    def __init__(self) -> None:
        self.history = History(0.0, 0.0)
        self.runs = 0
        self.unwatched = 0.0
        self.templates: dict[int, int] = {}
        self.objects: dict[type, dict[str, Any]] = {Pod: {}, Node: {}, Budget: {}}

    def take(self, line: history.Line) -> None:
        found = self.history
        if isinstance(line, Recording):
            self._begin(line)
        elif not self.runs:
            raise ValueError('the first must be like {"type":"recording",...}')
        elif isinstance(line, Pod):
            if line.template not in self.templates:
                raise ValueError(f"template {line.template} does not come before it")
            self.objects[Pod][line.id] = replace(line, template=self.templates[line.template])
            if len(self.objects[Pod]) > MAX_PODS:
                raise TraceError(0, f"has over {MAX_PODS:,} pods; record a shorter time")
        elif isinstance(line, Until):
            self._advance(line.time)
        elif isinstance(line, Template):
            _check(line.requests)
            self.templates[line.id] = len(found.templates)
            found.templates.append(line.pod_template())
        elif isinstance(line, Node | Budget):
            if isinstance(line, Node):
                _check(line.allocatable + line.capacity)
            self.objects[type(line)][line.id] = line
        elif isinstance(line, Strategy):
            found.strategies[line.id] = line
        elif isinstance(line, Autoscaler):
            found.autoscaler = line

    def _begin(self, line: Recording) -> None:
        if line.version != history.VERSION:
            raise TraceError(0, f"is a recording of version {line.version}; read it with a later Spillway")
        if not self.runs:
            self.history.start = self.history.end = line.start
        elif line.start < self.history.end - SHORT_GAP:
            raise ValueError("this recording begins before the one above it ends; join them in order")
        self.runs += 1
        self.templates = {}
        for objects in self.objects.values():
            for key, each in objects.items():
                if each.ended is None:
                    objects[key] = replace(each, ended=self.history.end)
        self._advance(line.start)

    def _advance(self, time: float) -> None:
        if (gap := time - self.history.end) > SHORT_GAP:
            self.unwatched += gap
        self.history.end = max(self.history.end, time)

    def finish(self) -> History:
        found = self.history
        if found.end <= found.start:
            raise TraceError(0, "covers no time; let `spillway record` run for longer")
        if found.end - found.start > MAX_DAYS * 24 * HOUR:
            raise TraceError(0, f"covers over {MAX_DAYS} days; record a shorter time")
        found.pods, found.nodes, found.budgets = (list(each.values()) for each in self.objects.values())
        if self.unwatched:
            found.notes.append(
                f"The recorder was not watching for {show_seconds(round(self.unwatched))}. "
                "What came and went in that time is missing from every row."
            )
        return found


def _check(amounts: tuple[int, ...]) -> None:
    if not all(0 <= amount < 2**62 for amount in amounts):
        raise ValueError("an amount is negative or too large")
