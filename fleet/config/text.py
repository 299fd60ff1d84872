"""From the bytes of a configuration file to a `Config`, or to faults with a line, a key and a remedy."""

import itertools
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fleet.config import Config
from fleet.config.fields import KeyFault
from fleet.config.servers import Listener
from fleet.core import document
from fleet.core.document import ConfigError, Fault, Item, KeyPath

_WHOLE = "{given} is not a whole number; write it with digits alone"
_NUMBER = "{given} is not a number; write it like 0.25, with no sign of currency"
_SWITCH = "{given} is not a switch; write true or false"
_SECTION = "{given} is not a section; write `key: value` lines, indented beneath it"
_LIST = "{given} is not a list; write [a, b], or start each entry with a dash"
_WORDING = {
    "int_parsing": _WHOLE,
    "int_parsing_size": _WHOLE,
    "int_type": _WHOLE,
    "float_parsing": _NUMBER,
    "float_type": _NUMBER,
    "finite_number": _NUMBER,
    "bool_parsing": _SWITCH,
    "bool_type": _SWITCH,
    "model_type": _SECTION,
    "dict_type": _SECTION,
    "tuple_type": _LIST,
    "list_type": _LIST,
    "string_type": "{given} is not text; give a single value, in quotes if it holds a colon or a bracket",
    "literal_error": "{given} is not a choice here; write {expected}",
    "greater_than": "{given} is too low; give more than {gt:g}",
    "greater_than_equal": "{given} is too low; give at least {ge:g}",
    "less_than": "{given} is too high; give less than {lt:g}",
    "less_than_equal": "{given} is too high; give at most {le:g}",
    "string_pattern_mismatch": "{given} is not well formed; make it match {pattern}",
    "too_short": "is too short; list at least {min_length}",
}


def parse(data: bytes, folder: Path = Path()) -> Config:
    """Raises ConfigError. Relative paths in the file are taken to start from `folder`."""
    root = document.read(data)
    if not isinstance(root.value, dict):
        raise ConfigError(Fault(root.line, (), "this is not a configuration; it needs project: and pools:"))
    try:
        config = Config.model_validate(root.plain(), context={"folder": folder})
    except ValidationError as error:
        faults = {_fault(root, detail) for detail in error.errors(include_url=False)[:100] if _own(detail)}
        raise ConfigError(*sorted(faults, key=lambda fault: (fault.line, fault.key))) from None
    _check_ports(config, root)
    return config


def _own(detail: ErrorDetails) -> bool:
    """False for a list that is short only because its entries were refused."""
    return detail["type"] != "too_short" or len(detail["input"]) < detail["ctx"]["min_length"]


def _fault(root: Item, detail: ErrorDetails) -> Fault:
    kind, place, context = detail["type"], detail["loc"], detail.get("ctx", {})
    cause = context.get("error")
    item, path = root.find((*place, *cause.path) if isinstance(cause, KeyFault) else place)
    if kind == "missing":
        return Fault(item.line, (*path, place[-1]), "is missing; add it")
    if kind == "extra_forbidden":
        return Fault(item.line, path, _unknown_key(path))
    if item.value is None:
        return Fault(item.line, path, "has no value; give it one, or remove it")
    if kind not in _WORDING:
        return Fault(item.line, path, str(cause or detail["msg"]))
    given = repr(item.value[:60]) if isinstance(item.value, str) else "this"
    return Fault(item.line, path, _WORDING[kind].format(given=given, **context))


def _unknown_key(path: KeyPath) -> str:
    import difflib  # Here, so that a sound file is read sooner.

    key = str(path[-1])[:80]
    known = _keys_at(path[:-1])
    if close := difflib.get_close_matches(key.lower(), known, 1, 0.7):
        return f"unknown key; did you mean {close[0]}?"
    if any(key in _keys_at(path[:depth]) for depth in range(len(path) - 1)):
        return "unknown key here; it belongs further out, so indent it less"
    return f"unknown key; remove it, or use one of {', '.join(known)}"


def _keys_at(path: KeyPath) -> dict[str, Any]:
    keys = _keys_in(Config)
    for step in path:
        if step in keys:
            keys = _keys_in(keys[step])
    return keys


def _keys_in(annotation: Any) -> dict[str, Any]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
    return {key: inner for part in get_args(annotation) for key, inner in _keys_in(part).items()}


def _check_ports(config: Config, root: Item) -> None:
    sections = [*config, ("load.extender", config.load and config.load.extender)]
    listeners = [(name, section.address) for name, section in sections if isinstance(section, Listener)]
    for (first, one), (second, other) in itertools.combinations(listeners, 2):
        if one.port == other.port != 0 and (one.host == other.host or one.everywhere or other.everywhere):
            places = (root.find((*name.split("."), "listen")) for name in (first, second))
            item, path = max(places, key=lambda place: place[0].line)
            message = f"{first} and {second} both listen on port {one.port}; move one"
            raise ConfigError(Fault(item.line, path, message))
