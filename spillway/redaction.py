"""What a dump leaves out. A secret can hide in anything that planning does not read, so none of it stays."""

import re

from msgspec.structs import replace

from fleet.config import Config
from fleet.core import marks
from fleet.load import crane
from fleet.model.autoscaler import Command, flags_in, settings
from fleet.model.nodes import Node

_SECTIONS = ("project", "pools", "limits", "freezes", "features", "prices")
_LOAD_KEYS = ("source", "window", "cpu", "memory", "mode", "strict", "taints", "extender", "crane")
_ANNOTATIONS = frozenset({marks.SCALE_DOWN_DISABLED, *crane.KEYS})
_URL = re.compile(r"(https?://)(?:[^/\s]*@)?([^\s?#]*)\S*", re.IGNORECASE)


def config(whole: Config) -> dict[str, object]:
    """The keys to keep. Listeners, credentials, endpoints, queries and images are not among them."""
    stated = command(Command(whole.autoscaler.version, whole.autoscaler.flags))
    return {key: getattr(whole, key) for key in _SECTIONS} | {
        "headroom": [
            {k: getattr(each, k) for k in sorted(each.model_fields_set - {"image"})}
            for each in whole.headroom
        ],
        "load": whole.load and {key: getattr(whole.load, key) for key in _LOAD_KEYS},
        "autoscaler": {"version": stated.version, "flags": stated.words},
    }


def node(whole: Node) -> Node:
    kept = {k: v for k, v in whole.annotations.items() if k.startswith(marks.PREFIX) or k in _ANNOTATIONS}
    return replace(whole, annotations=kept, addresses=())


def command(whole: Command) -> Command:
    """Only the flags that change the autoscaler's settings, found by trying each, so no list can go stale."""
    if whole.words is None:
        return whole
    # Quotes are taken off a value after `=`, and left on one that is a word of its own.
    flags = [
        (name, (f"--{name}={value}",) if value == value.strip("\"'") else (f"--{name}", value))
        for name, value in flags_in(whole.words)
    ]
    read = {name for name, words in flags if settings(Command("", words)) != settings(Command("", ()))}
    return whole._replace(words=tuple(word for name, words in flags if name in read for word in words))


def text(whole: str) -> str:
    """An error from the cloud may quote a URL, with its password and its query."""
    return _URL.sub(r"\1\2", whole) if "://" in whole else whole
