"""Reading a trace from CSV."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from fleet.core import quantity
from fleet.core.quantity import HOUR, MIB
from fleet.core.resources import Resources
from simulator.trace import Row, Trace

MAX_BYTES = 64 * MIB
MAX_PODS = 200_000
MAX_DAYS = 400
LAST_TIME = datetime(2200, 1, 1, tzinfo=UTC).timestamp()
REQUIRED, OPTIONAL = ("start", "end", "cpu", "memory"), ("gpu", "owner")
HEADER_WITHIN = 20
"""Lines of titles and comments may come before the header, up to this many."""

_SECONDS = re.compile(r"[0-9]*\.?[0-9]+(?:[eE]\+?[0-9]{1,2})?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
"""Where cells are parted by semicolons, 3.600 is usually 3600."""
_SPREADSHEET_DAYS = (36_526, 73_051)
"""The years 2000 to 2099, as spreadsheets count them."""
_DATE = re.compile(r"(199[0-9]|20[0-9]{2})(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])([01][0-9]|2[0-3])?")
"""A day or an hour with nothing between its parts, which is also a number."""
_NOTHING = {"", "-", "<none>", "none", "null", "na", "n/a", "nan", "\\n"}
"""How exports write an empty cell. Taken as a name, one of these would make all jobs one Deployment."""
_T = TypeVar("_T")


class TraceError(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line
        """Zero where the fault is in the file as a whole."""


class Reading(NamedTuple):
    trace: Trace
    notes: tuple[str, ...]


def parse(data: bytes) -> Reading:
    """Raises TraceError at the first fault."""
    if len(data) > MAX_BYTES:
        raise TraceError(0, f"is over {MAX_BYTES // MIB} MiB; cut it into shorter traces")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TraceError(
            data.count(b"\n", 0, error.start) + 1, "is not UTF-8; save it as CSV UTF-8"
        ) from None
    records = _records(text)
    header_line, header = next(records)
    columns = [name.lower() for name in header]
    for name in REQUIRED + OPTIONAL:
        if columns.count(name) > 1:
            raise TraceError(header_line, f"two columns are named {name}; remove one")
    clock = _Clock()
    rows: list[Row] = []
    for line, cells in records:
        if len(rows) == MAX_PODS:
            raise TraceError(line, f"a trace holds at most {MAX_PODS:,} pods; cut it into shorter ones")
        if cells != header:
            rows.append(_row(line, columns, cells, clock))
    notes = []
    if unused := [name[:40] for name in header if name and name.lower() not in REQUIRED + OPTIONAL]:
        known = ", ".join(REQUIRED + OPTIONAL)
        notes.append(f"Columns not used: {', '.join(unused[:10])}. A trace has {known}.")
    return Reading(_finished(rows, notes), tuple(notes))


def text_of(data: bytes) -> str:
    """A redirect in PowerShell writes UTF-16, and says so. Raises ValueError for any other encoding."""
    try:
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text; if it is compressed, unpack it") from None


def _records(text: str) -> Iterator[tuple[int, list[str]]]:
    """The header and each later record that is not blank or a comment, with the line that it starts on."""
    lines = io.StringIO(text, newline=None).readlines()
    skipped, delimiter = _find_header(lines)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            # A comment is `# ...`, or alone on its line: `#N/A` beside other cells is a spreadsheet's error.
            if any(cells) and not cells[0].startswith("# " if any(cells[1:]) else "#"):
                if delimiter == ";" and (dotted := next(filter(_THOUSANDS.fullmatch, cells), "")):
                    raise TraceError(line, f"the point in {dotted} may mark thousands; write it without one")
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise TraceError(line, f"is not CSV ({error}); check its quotes") from None


def _find_header(lines: list[str]) -> tuple[int, str]:
    nearest, missing = 0, list(REQUIRED)
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        for delimiter in ",;\t|":
            names = {name.strip().strip('"').strip().lower() for name in line[:10_000].split(delimiter)}
            absent = [name for name in REQUIRED if name not in names]
            if not absent:
                return index, delimiter
            if len(absent) < len(missing):
                nearest, missing = index, absent
    fault = f"there is no column named {' or '.join(missing)}" if lines else "is empty"
    raise TraceError(nearest + bool(lines), f"{fault}; a trace starts with the header {','.join(REQUIRED)}")


def _row(line: int, columns: list[str], cells: list[str], clock: "_Clock") -> Row:
    if any(cells[len(columns) :]):
        raise TraceError(
            line, f"has {len(cells)} cells under {len(columns)} columns; look for a stray separator"
        )
    named = dict(zip(columns, cells, strict=False))

    def cell(column: str, read: Callable[[str], _T], default: _T | None = None) -> _T:
        text = named.get(column, "")
        if text.lower() in _NOTHING and default is not None and (column in named or column in OPTIONAL):
            return default
        try:
            if not text:
                raise ValueError("is empty")
            return read(text)
        except ValueError as error:
            raise TraceError(line, f"{column}: {error}") from None

    start, end = cell("start", clock.read), cell("end", clock.read, LAST_TIME)
    if end < start:
        raise TraceError(line, f"end {named['end']} is before start {named['start']}")
    requests = Resources(cell("cpu", quantity.millis), cell("memory", _memory), cell("gpu", _gpus, 0), 1)
    return Row(start, end, requests, cell("owner", str, ""), line)


class _Clock:
    """Reads times, and holds a file to one way of writing them."""

    def __init__(self) -> None:
        self.kind = ""

    def read(self, text: str) -> float:
        if _SECONDS.fullmatch(text[:64]):
            kind, time = "a number of seconds", float(text)
        else:
            try:
                moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
            except ValueError:
                forms = "seconds like 3600, or a timestamp like 2026-01-05T08:00:00Z"
                raise ValueError(f"{text[:40]!r} is not a time; write {forms}") from None
            kind, time = "a timestamp", moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if not 0 <= time < LAST_TIME:
            raise ValueError(
                f"{text[:40]!r} is not between 1970 and 2200; if it is milliseconds, give seconds"
            )
        if self.kind not in ("", kind):
            raise ValueError(f"{text[:40]!r} is {kind}, but the first time was {self.kind}; use one form")
        self.kind = kind
        return time


def _memory(text: str) -> int:
    size = quantity.whole(text)
    if 0 < size < 1_000_000:
        raise ValueError(f"{text!r} means only {size:,} bytes; give a unit, like 512Mi or 4Gi")
    return size


def _gpus(text: str) -> int:
    count, part = divmod(quantity.millis(text), 1000)
    if part:
        raise ValueError(f"{text!r} is part of a GPU, which Kubernetes does not hand out; round it up")
    return count


def _finished(rows: list[Row], notes: list[str]) -> Trace:
    if not rows:
        raise TraceError(0, "has no pods; add one row for each below the header")
    first = min(rows, key=lambda row: row.start)
    last = max(rows, key=_last_seen)
    end = _last_seen(last)
    if end - first.start > MAX_DAYS * 24 * HOUR:
        raise TraceError(
            last.line,
            f"is over {MAX_DAYS} days after line {first.line}; check both, or cut the trace shorter",
        )
    earliest, latest = _SPREADSHEET_DAYS
    if earliest <= first.start <= end <= min(latest, first.start + MAX_DAYS) and any(
        r.start % 1 for r in rows
    ):
        advice = "format them like 2026-01-05 08:00:00, or if they are seconds, count from 0"
        raise TraceError(first.line, f"times like {first.start:g} look like a spreadsheet's days; {advice}")
    times = (time for row in rows for time in row[:2] if time != LAST_TIME)
    if all(_DATE.fullmatch(f"{time:.0f}") for time in times):
        advice = "write them like 2026-01-05T08:00, or if they are seconds, count from 0"
        raise TraceError(first.line, f"times like {first.start:.0f} look like dates; {advice}")
    if unended := [row for row in rows if row.end == LAST_TIME]:
        notes.append(f"Pods with no end run until the trace's last time: {_tally(unended)}.")
        rows = [row._replace(end=min(row.end, end)) for row in rows]
    if instant := [row for row in rows if row.end == row.start]:
        notes.append(f"Pods that end as they start are left out: {_tally(instant)}.")
    if len(instant) == len(rows):
        raise TraceError(0, "has no pod that runs for any time; make end later than start")
    return Trace(tuple(row for row in rows if row.end > row.start))


def _last_seen(row: Row) -> float:
    return row.start if row.end == LAST_TIME else row.end


def _tally(rows: list[Row]) -> str:
    return f"{len(rows):,}, the first on line {rows[0].line}"
