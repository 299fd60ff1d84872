"""The cluster-autoscaler flags that a configuration needs, and what is wrong with the ones it has."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fleet.config import Config
from fleet.core import marks
from fleet.model.autoscaler import flags_in, meaning

RELEASES = tuple(f"1.{minor}" for minor in range(30, 37))

SCAN_INTERVAL = 2.0
UNNEEDED_TIME = 1.0
RECHECK_TIME = 10.0
MAX_DRAINS = 10


class Objection(NamedTuple):
    serious: bool
    problem: str
    remedy: str


def release_of(version: str) -> str:
    """`1.36` for `v1.36.1`. Raises ValueError for a release that is not supported."""
    match = re.fullmatch(r"v?(1\.[0-9]+)(\.[0-9]+.*)?", version.strip())
    if not match or match[1] not in RELEASES:
        raise ValueError(f"{version[:40]!r} is not a supported release; use {RELEASES[0]} to {RELEASES[-1]}")
    return match[1]


def behaviour_flags(config: Config, holding: bool = True) -> dict[str, str]:
    """Flags other than addresses and files. `holding` is false where Spillway has no cluster to watch.

    Every supported release takes the same ones.
    """
    flags = {
        "cloud-provider": "externalgrpc",
        "expander": "grpc,least-waste",
        "enforce-node-group-min-size": "true",
        "scan-interval": f"{SCAN_INTERVAL:g}s",
    }
    if holding and config.features.hold_and_release:
        # Spillway decides when a node goes, so the autoscaler should agree at once, however full it is.
        flags |= {
            "scale-down-utilization-threshold": "1.01",
            "scale-down-gpu-utilization-threshold": "1.01",
            "scale-down-unneeded-time": f"{UNNEEDED_TIME:g}s",
            "scale-down-delay-after-add": "0s",
            "scale-down-delay-after-delete": "0s",
            "scale-down-delay-type-local": "true",
            "unremovable-node-recheck-timeout": f"{RECHECK_TIME:g}s",
            "max-drain-parallelism": str(MAX_DRAINS),
        }
    return flags


def read_flags(words: Sequence[str]) -> dict[str, str]:
    """The flags of a command line. As in the autoscaler, the last of a repeated flag counts."""
    return dict(flags_in(words))


_ESSENTIAL = {
    "cloud-provider": "the autoscaler does not call Spillway at all",
    "enforce-node-group-min-size": "minimums, schedules and replacements buy nothing",
    "scale-down-utilization-threshold": "a well-filled node that Spillway releases may stay",
}
_THRESHOLDS = ("scale-down-utilization-threshold", "scale-down-gpu-utilization-threshold")


def objections(config: Config, given: Mapping[str, str], holding: bool) -> Iterator[Objection]:
    wanted = behaviour_flags(config, holding)
    expanders = wanted.pop("expander")
    for name, value in wanted.items():
        if meaning(given.get(name, "")) != meaning(value):
            effect = _ESSENTIAL.get(name, "nodes come and go at another pace than Spillway plans for")
            yield Objection(
                name in _ESSENTIAL, f"{_stated(given, name)}, so {effect}", f"set --{name}={value}"
            )
    first, _, fallback = given.get("expander", "").partition(",")
    if first != "grpc" or not fallback:
        effect = (
            "it picks at random if Spillway fails" if first == "grpc" else "Spillway does not choose the pool"
        )
        yield Objection(
            first != "grpc", f"{_stated(given, 'expander')}, so {effect}", f"set --expander={expanders}"
        )
    for name in ("cloud-config", "grpc-expander-url", "grpc-expander-cert"):
        if not given.get(name):
            yield Objection(True, _stated(given, name), "take it from `spillway flags`")
    for name in _THRESHOLDS:
        if name not in wanted and _number(given, name, 0.5) >= 1:
            problem = f"{_stated(given, name)} while Spillway holds no nodes, so busy nodes are drained"
            yield Objection(True, problem, "remove it, or let Spillway watch the cluster and hold nodes")
    yield from _clashes(config, given)


def _clashes(config: Config, given: Mapping[str, str]) -> Iterator[Objection]:
    if meaning(given.get(name := "balance-similar-node-groups", "")) is True:
        yield Objection(False, f"--{name} overrides Spillway's choice of group", "remove it")
    if meaning(given.get(name := "scale-down-enabled", "")) is False:
        yield Objection(False, f"{_stated(given, name)}, so no node is handed back", "remove it")
    name = "expendable-pods-priority-cutoff"
    if config.headroom and _number(given, name, marks.PLACEHOLDER_PRIORITY) > marks.PLACEHOLDER_PRIORITY:
        remedy = f"set it to {marks.PLACEHOLDER_PRIORITY} or less"
        yield Objection(True, f"{_stated(given, name)}, so headroom buys no node", remedy)


def _stated(given: Mapping[str, str], name: str) -> str:
    return f"--{name} is {given[name][:60]}" if given.get(name) else f"--{name} is not set"


def _number(given: Mapping[str, str], name: str, default: float) -> float:
    value = meaning(given.get(name, ""))
    return value if isinstance(value, float) else default
