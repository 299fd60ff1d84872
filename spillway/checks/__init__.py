"""What `spillway doctor` looks at. No check changes anything."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "skipped", "note", "warning", "error"]
    message: str
    remedy: str = ""


def unless_any(findings: Iterable[Finding], all_well: str) -> Iterator[Finding]:
    yield from list(findings) or [Finding("ok", all_well)]
