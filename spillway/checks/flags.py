"""What is wrong with the flags that an autoscaler has."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fleet.config import Config
from fleet.core import marks
from fleet.model.autoscaler import meaning
from fleet.model.ca_flags import behaviour_flags


class Objection(NamedTuple):
    serious: bool
    problem: str
    remedy: str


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
