"""The planner's values as redacted JSON, and back.

msgspec reads them by their annotations. Three things that JSON lacks are written as objects with one key:

    {"$float": "inf"}                       a number that is not finite
    {"$template": {...}}, {"$pod": {...}}   a template or a pod, where it first appears
    {"$same": 7}                            the eighth of those to be completed, once more
"""

import dataclasses
import json
import math
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec

from fleet.config.fields import Section
from fleet.core.resources import NOTHING
from fleet.model.autoscaler import Command
from fleet.model.nodes import Node, NodeInfo
from fleet.model.pods import Pod, PodTemplate
from spillway import redaction

T = TypeVar("T")

_TAGS: dict[type, str] = {PodTemplate: "$template", Pod: "$pod"}
_KINDS = {tag: kind for kind, tag in _TAGS.items()}
_DERIVED = {
    each.name: getattr(PodTemplate(NOTHING), each.name)
    for each in dataclasses.fields(PodTemplate)
    if not each.init
}
"""msgspec asks for these too, and then the template works them out again."""


def encode(value: object) -> bytes:
    return msgspec.json.encode(_Writer().plain(value))


def decode(text: bytes, kind: type[T]) -> T:
    """Raises ValueError if the text does not describe a `kind`."""
    shared: list[object] = []

    def revive(fields: dict[str, Any]) -> object:
        if len(fields) != 1:
            return fields
        ((tag, body),) = fields.items()
        if tag == "$same":
            if type(body) is not int or not 0 <= body < len(shared):
                raise ValueError("it refers to a pod or a template that it does not hold")
            return shared[body]
        if tag == "$template":
            body = _DERIVED | msgspec.convert(body, dict[str, Any])
        if tag in _KINDS:
            shared.append(msgspec.convert(body, _KINDS[tag]))
            return shared[-1]
        return float(msgspec.convert(body, str)) if tag == "$float" else fields

    return _convert(json.loads(text, object_hook=revive), kind)


class _Writer:
    """msgspec has no hook for the types that it knows, so this swaps out those that need one."""

    def __init__(self) -> None:
        self._shared: dict[int, msgspec.Raw] = {}

    def plain(self, value: Any) -> Any:
        match value:
            case str():
                return redaction.text(value)
            case int() | None:
                return value
            case float():
                return float(value) if math.isfinite(value) else {"$float": str(value)}
            case Pod() | PodTemplate():
                return self._shared.get(id(value)) or self._introduce(value)
            case NodeInfo():
                # Encoded one by one, nodes take little memory, and other threads get their turns.
                return msgspec.Raw(msgspec.json.encode(self.plain((redaction.node(value.node), value.pods))))
            case Command():
                return self.plain(list(redaction.command(value)))
            case tuple() | list():
                return [self.plain(each) for each in value]
            case frozenset():
                return sorted(map(self.plain, value), key=repr)
            case Mapping():
                return {key: self.plain(each) for key, each in value.items()}
            case Section():
                # Only what was stated, since planning tells that from a default.
                return {key: self.plain(each) for key, each in value if key in value.model_fields_set}
        return self._fields(value)

    def _fields(self, value: Any) -> dict[str, Any]:
        fields = _defaults(value.__class__)
        return {key: self.plain(each) for key, usual in fields if (each := getattr(value, key)) != usual}

    def _introduce(self, value: Pod | PodTemplate) -> dict[str, Any]:
        body = self._fields(value)
        self._shared[id(value)] = msgspec.Raw(b'{"$same":%d}' % len(self._shared))
        return {_TAGS[type(value)]: body}


@cache
def _defaults(kind: Any) -> list[tuple[str, object]]:
    """The arguments of a struct or a dataclass, each with the value at which it is left out."""
    if issubclass(kind, msgspec.Struct):
        return [(field.name, field.default) for field in msgspec.structs.fields(kind)]
    return [(field.name, field.default) for field in dataclasses.fields(kind) if field.init]


def _convert(value: object, kind: type[T]) -> T:
    return msgspec.convert(value, kind, dec_hook=_build)


def _build(kind: Any, value: object) -> object:
    if kind is NodeInfo:
        return NodeInfo(*_convert(value, tuple[Node, tuple[Pod, ...]]))
    # A section's validators read the text of a file, and these are the values that they made of it.
    given, fields = _convert(value, dict[str, Any]), kind.model_fields
    if odd := given.keys() - fields.keys() | {k for k, f in fields.items() if f.is_required()} - given.keys():
        raise ValueError(f"the configuration's key {min(odd)[:40]} is unknown or missing")
    return kind.model_construct(**{key: _convert(given[key], fields[key].annotation) for key in given})
