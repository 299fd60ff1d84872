"""What the cluster-autoscaler beside us will and will not do, as its version and flags say."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from fleet.core import quantity
from fleet.core.constraints import Taint

NAME = "cluster-autoscaler"
_STARTUP = (f"startup-taint.{NAME}.kubernetes.io/", f"ignore-taint.{NAME}.kubernetes.io/")
_STATUS = (f"status-taint.{NAME}.kubernetes.io/",)
_CONDITIONS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")
_AGENTS = "not-ready"
"""How the keys of Cilium's, Istio's and the CSI drivers' startup taints end."""
_SYSTEM_PODS_MOVE_FROM = 33


class Command(NamedTuple):
    """How an autoscaler was started. Either part may be unknown."""

    version: str = ""
    words: tuple[str, ...] | None = None


class Drain(NamedTuple):
    """Which pods keep it from draining a node."""

    local_storage: bool = True
    custom_controllers: bool = True
    system_pod_age: float = math.inf
    """The age below which a kube-system pod with no disruption budget does."""


class Settings(NamedTuple):
    strictest: Drain = Drain()
    laxest: Drain = Drain(False, False, 0.0)
    """The same as `strictest`, unless its flags or version are unknown."""
    scale_up_delay: float = math.inf
    """How old a pending pod must be before it buys for it, at most."""
    scales_down: bool = True
    grace_period: float = 600.0
    """The longest that a drain waits for a pod to stop."""
    taint_keys: frozenset[str] = frozenset()
    taint_prefixes: tuple[str, ...] = ()
    status_keys: frozenset[str] = frozenset()
    expendable_below: float = -10.0

    def is_status(self, taint: Taint) -> bool:
        """Whether the autoscaler takes a node for Ready all the same."""
        return taint.key.startswith(_STATUS) or taint.key in self.status_keys

    def is_temporary(self, taint: Taint) -> bool:
        return is_temporary(taint, self.taint_keys) or taint.key.startswith(self.taint_prefixes)


def is_temporary(taint: Taint, keys: Collection[str] = ()) -> bool:
    """Whether a taint says nothing of a node once it is up. `keys` are those that the flags name."""
    key = taint.key
    return key.startswith(_STARTUP + _STATUS + _CONDITIONS) or key.endswith(_AGENTS) or key in keys


def is_condition(taint: Taint) -> bool:
    return taint.key.startswith(_CONDITIONS)


def command_of(image: str, arguments: Sequence[str]) -> Command | None:
    """A container's command, if it runs an autoscaler."""
    # Split again, for a command line that is handed whole to a shell.
    words = tuple(" ".join(arguments).split())
    name, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    if name.startswith(NAME) or any(word.endswith(f"/{NAME}") and "=" not in word for word in words):
        return Command(tag, words)
    return None


def flags_in(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each flag of a command line, with its value."""
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            yield name, value.strip("\"'") if equals else "true" if following.startswith("-") else following


def meaning(text: str) -> bool | float | str:
    """So that `10s` equals `0m10s`, and `True` equals `true`."""
    if text.lower() in ("true", "t", "false", "f"):
        return text[0] in "tT"
    for read in (float, quantity.seconds):
        try:
            return read(text)
        except ValueError:
            continue
    return text


@lru_cache(maxsize=8)
def settings(command: Command) -> Settings:
    if command.words is None:
        return Settings()
    listed = list(flags_in(command.words))
    given = {name: meaning(value) for name, value in listed}

    def number(name: str, default: float, unreadable: float) -> float:
        value = given.get(name, default)
        return value if isinstance(value, float) else unreadable

    def is_on(name: str) -> bool:
        return given.get(name, True) not in (False, 0.0)

    def named(*names: str) -> tuple[str, ...]:
        return tuple(value for name, value in listed if name in names and value)

    # The autoscaler spells the flag this way.
    age = number("blocking-system-pod-distruption-timeout", 3600.0, math.inf)
    minor = re.match(r"v?1\.([0-9]+)", command.version)
    ages = (age if int(minor[1]) >= _SYSTEM_PODS_MOVE_FROM else math.inf,) * 2 if minor else (math.inf, age)
    strictest, laxest = (
        Drain(
            is_on("skip-nodes-with-local-storage"),
            is_on("skip-nodes-with-custom-controller-pods"),
            each if is_on("skip-nodes-with-system-pods") else 0.0,
        )
        for each in ages
    )
    return Settings(
        strictest,
        laxest,
        number("new-pod-scale-up-delay", 0.0, math.inf),
        is_on("scale-down-enabled"),
        number("max-graceful-termination-sec", 600.0, 0.0),
        frozenset(named("startup-taint", "ignore-taint", "status-taint")),
        named("startup-taint-prefix"),
        frozenset(named("status-taint")),
        number("expendable-pods-priority-cutoff", -10.0, -10.0),
    )
