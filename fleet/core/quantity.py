"""Kubernetes quantities (`600m`, `1Gi`) and durations (`1h30m`), to and from text."""

import math
import re
from fractions import Fraction
from functools import lru_cache

KIB, MIB, GIB = 2**10, 2**20, 2**30
HOUR = 3600.0

_SUFFIXES = (
    {"": Fraction(1), "n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000)}
    | {letter: Fraction(1000**power) for power, letter in enumerate("kMGTPE", 1)}
    | {f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)}
)
_NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})"
_QUANTITY = re.compile(rf"\+?({_NUMBER})(?:[eE]([+-]?[0-9]{{1,2}})|({'|'.join(_SUFFIXES)}))")
_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": HOUR, "d": 24 * HOUR}
_SPAN = re.compile(rf"({_NUMBER}) ?(ms|s|m|h|d) ?")


def _exact(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text[:40]!r} is not a quantity; write it like 500m, 2 or 4Gi")
    number, exponent, suffix = match.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix])


@lru_cache(maxsize=4096)
def millis(text: str) -> int:
    """Thousandths of a quantity, rounded up as the scheduler does for CPU."""
    return math.ceil(_exact(text) * 1000)


@lru_cache(maxsize=4096)
def whole(text: str) -> int:
    """A quantity in whole units, rounded up: bytes, GPUs, pods."""
    return math.ceil(_exact(text))


def seconds(text: str) -> float:
    text = text.strip()
    if not text or len(text) > 64 or _SPAN.sub("", text):
        raise ValueError(f"{text[:40]!r} is not a duration; give a unit, like 90s, 10m or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in _SPAN.findall(text))


def show_cpu(millicores: float) -> str:
    return f"{millicores / 1000:g}" if millicores >= 1000 or not millicores else f"{millicores:.0f}m"


def show_bytes(size: float) -> str:
    return f"{round(size / GIB, 1):g}Gi" if size >= 10 * GIB or not size % GIB else f"{size / MIB:.0f}Mi"


def show_seconds(span: float) -> str:
    minutes, rest = divmod(round(span), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"
