"""The stock autoscaler as a user runs it: from its flags, and the priority expander's ConfigMap."""

import contextlib
import re
import shlex
from collections.abc import Sequence

import yaml

from fleet.model import autoscaler
from fleet.model.autoscaler import Command
from simulator import flags, history
from simulator.estate import Estate
from simulator.upstream import CHAINED, SPOT_FIRST, Upstream

MAX_BYTES = 2**20
_UNMODELLED = (
    "balance-similar-node-groups",
    "max-nodes-total",
    "cores-total",
    "memory-total",
    "scale-down-enabled",
)
_DRAIN_FLAGS = ("skip-nodes-with-", "blocking-system-pod-", "max-graceful-termination-sec")
_FLAG = re.compile(
    r"""(?<![\w-])--[a-z][-a-z0-9]*(?:=(?:"[^"]*"|'[^']*'|[^\s"'\]]*)|[ \t]+[^-\s\\"'\]#][^\s"']*)?"""
)

Priorities = tuple[tuple[int, str], ...]


def words_in(text: str) -> tuple[str, ...]:
    """The flags of a command line, or of a manifest in YAML or JSON. Raises ValueError if there is none."""
    plain = re.sub(r"(?m)(^|\s)#.*", " ", text)
    if re.search("[\u2013\u2014][a-z]", plain):
        raise ValueError("has a dash where a flag begins; write two hyphens")
    # A list may give a flag and its value as two items.
    plain = re.sub(r"""(--[-a-z0-9]+)["']?(?:,\s*|\s*\n\s*- +)["']?(?=[^-\s"'])""", r"\1=", plain)
    words = tuple(word.rstrip(",") for each in _FLAG.findall(plain) for word in shlex.split(each))
    if not words:
        raise ValueError("has no flag; write them like --expander=priority --scale-down-unneeded-time=5m")
    return words


def priorities_in(text: str) -> Priorities:
    """Of the ConfigMap, or of its `priorities` alone. Raises ValueError."""
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise ValueError("has a YAML alias, or a pattern that begins with *; write .* instead")
        found = next(filter(None, yaml.load_all(text, yaml.BaseLoader)), None)
        if isinstance(found, dict) and isinstance(inner := found.get("data", found), dict):
            found = inner.get("priorities", found)
        if isinstance(found, str):
            found = yaml.load(found, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"is not YAML: {' '.join(str(error).split())[:200]}") from None
    unlisted = ValueError("must list patterns under each priority, like `50: ['.*spot.*']`")
    if not (isinstance(found, dict) and found and all(isinstance(each, list) for each in found.values())):
        raise unlisted
    try:
        rules = tuple((int(rank), re.compile(each).pattern) for rank in found for each in found[rank])
    except re.error as error:
        raise ValueError(f"{error.pattern!r:.60} is not a regular expression: {error.msg}") from None
    except (TypeError, ValueError):
        raise unlisted from None
    return rules


def choose(
    seen: history.Autoscaler | None,
    words: tuple[str, ...] | None,
    priorities: Priorities,
    estate: Estate,
    notes: list[str],
) -> tuple[Upstream | None, Command]:
    """Stock as the user runs it, if that is known, and the flags on which pods may be moved.

    Those are the user's choice whoever scales the cluster. What is given goes before what a recording saw.
    Raises ValueError.
    """
    if seen and any("grpc" in word for word in seen.words if word.startswith("--expander")):
        notes.append("The recorded autoscaler used a gRPC expander, so its flags are not taken for stock's.")
        seen = None
    command = Command(seen.version if seen else "", seen.words if seen and words is None else words)
    listed = list(autoscaler.flags_in(command.words or ()))
    if seen and seen.priorities and not priorities and "priority" in dict(listed).get("expander", ""):
        with contextlib.suppress(ValueError):
            priorities = priorities_in(seen.priorities)
    drain = tuple(f"--{name}={value}" for name, value in listed if name.startswith(_DRAIN_FLAGS))
    known = command.words is not None or priorities
    return _yours(command, priorities, estate, notes) if known else None, estate.autoscaler._replace(
        words=drain
    )


def usual(estate: Estate) -> Upstream:
    """At its default flags. Whoever has Spot pools has it prefer them."""
    return Upstream(expander=f"{SPOT_FIRST},least-waste") if estate.offers_spot else Upstream()


def _yours(command: Command, priorities: Priorities, estate: Estate, notes: list[str]) -> Upstream:
    given = dict(autoscaler.flags_in(command.words or ()))
    if "expander" in given:
        chain: Sequence[str] = given["expander"].split(",")
    elif priorities:
        chain = ["priority", "least-waste"]
    else:
        old = re.match(r"v?1\.(2[0-9]|3[0-2])\b", command.version)
        chain = (
            ["random"] if old else ["least-waste"] if command.version else usual(estate).expander.split(",")
        )
    if odd := [name for name in chain if name not in CHAINED]:
        raise ValueError(f"the expander {odd[0][:40]!r} is not modelled; use one of {', '.join(CHAINED[1:])}")
    if priorities and "priority" not in chain:
        raise ValueError("priorities are given, but --expander does not name priority")
    policy = Upstream(flags.parse(given), ",".join(chain), priorities=priorities)
    if "priority" in chain and not any(
        policy.rank(estate, group) for group in estate.groups if group.elastic
    ):
        why = (
            "No priority matches a pool's MIG"
            if priorities
            else "The priority expander's priorities are unknown"
        )
        notes.append(f"{why}, so stock is taken to prefer Spot. Give them with --priorities.")
        policy = Upstream(
            policy.flags, ",".join(SPOT_FIRST if name == "priority" else name for name in chain)
        )
    if unread := [f"--{name}" for name in _UNMODELLED if name in given]:
        notes.append(f"Flags of yours that the model lacks: {', '.join(unread)}.")
    return policy
