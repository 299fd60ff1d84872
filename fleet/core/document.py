"""YAML as plain text values, with the line of each.

YAML's own typing is left out on purpose: it reads `no` as false, `010` as 8 and `1:30` as 90.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

MAX_BYTES = 2**20
"""As much as a ConfigMap holds."""
MAX_VALUES = 200_000
MAX_DEPTH = 20

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_TAGS = (None, "!", *(f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "bool", "map", "seq")))

KeyPath = tuple[str | int, ...]


class Fault(NamedTuple):
    line: int
    path: KeyPath
    message: str
    """What is wrong, then the remedy."""

    @property
    def key(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in self.path)
        return "".join(steps).removeprefix(".")


class ConfigError(ValueError):
    def __init__(self, *faults: Fault) -> None:
        super().__init__("; ".join(f"line {f.line}: {f.key}: {f.message}" for f in faults))
        self.faults = faults


class Item(NamedTuple):
    value: "str | list[Item] | dict[str, Item] | None"
    line: int
    size: int = 1
    """How many values it stands for, with aliases written out."""
    depth: int = 0

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return [item.plain() for item in self.value] if isinstance(self.value, list) else self.value

    def find(self, path: KeyPath) -> tuple["Item", KeyPath]:
        """The deepest item on a path, and the way to it. Steps that the file lacks are passed over."""
        item, found = self, []
        for step in path:
            children = dict(enumerate(item.value)) if isinstance(item.value, list) else item.value
            if isinstance(children, dict) and step in children:
                item = children[step]  # type: ignore[index]
                found.append(step)
        return item, tuple(found)


def read(data: bytes) -> Item:
    if len(data) > MAX_BYTES:
        raise _refusal(1, (), "the file is over the limit of 1 MiB; check that it is the right one")
    try:
        documents = [item for item in _Reader(data).documents() if item.value is not None]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, data) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise _refusal(line, (), f"this is not UTF-8 text ({error.reason}); save it as UTF-8") from None
    if not documents:
        raise _refusal(1, (), "the file is empty; `spillway init` writes one to start from")
    if len(documents) > 1:
        raise _refusal(documents[1].line, (), "a second document starts here; remove the --- above it")
    return documents[0]


def _refusal(line: int, path: KeyPath, message: str) -> ConfigError:
    return ConfigError(Fault(line, path, message))


def _syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> ConfigError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    remedy = "check the indentation, and quote a value that starts with a sign or holds a colon"
    typed = b"".join(data.splitlines()[line - 1 : line])
    if b"\t" in typed:
        remedy = "indent with spaces, not tabs"
    elif typed.startswith(b"```"):
        remedy = "remove the Markdown fence"
    elif (stray := data.find("\N{NO-BREAK SPACE}".encode())) >= 0:
        line, remedy = data.count(b"\n", 0, stray) + 1, "replace the no-break space with a plain one"
    elif error.context_mark and re.search("flow|quoted|simple key", error.context or ""):
        line = error.context_mark.line + 1
        remedy = "look for a missing colon, comma, quote or bracket from here on"
    return _refusal(line, (), f"not valid YAML ({error.problem}); {remedy}")


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._events: Iterator[Any] = yaml.parse(data, Loader=_LOADER)
        self._anchors: dict[str, Item] = {}
        self._values = 0

    def documents(self) -> Iterator[Item]:
        return (self._item(event, ()) for event in self._events if isinstance(event, yaml.NodeEvent))

    def _item(self, event: Any, path: KeyPath) -> Item:
        line, before = event.start_mark.line + 1, self._values
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _refusal(line, path, f"no &{event.anchor} is complete above; define it, or add quotes")
            item = self._anchors[event.anchor]
            self._admit(item.size, len(path) + item.depth, line, path)
            return item
        self._admit(1, len(path), line, path)
        if event.tag not in _TAGS:
            raise _refusal(line, path, "YAML tags are not read; remove the tag, or quote the value")
        if isinstance(event, yaml.ScalarEvent):
            item = Item(self._scalar(event, line, path), line)
        else:
            value = self._list(path) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(path)
            children = value.values() if isinstance(value, dict) else value
            item = Item(value, line, self._values - before, 1 + max((c.depth for c in children), default=0))
        if event.anchor:
            self._anchors[event.anchor] = item
        return item

    def _admit(self, values: int, depth: int, line: int, path: KeyPath) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise _refusal(line, path, f"over the limit of {MAX_VALUES:,} values; use fewer aliases")
        if depth > MAX_DEPTH:
            raise _refusal(line, path[:3], f"nested over {MAX_DEPTH} deep; check the brackets")

    @staticmethod
    def _scalar(event: Any, line: int, path: KeyPath) -> str | None:
        text: str = event.value
        if event.style or event.tag:
            return text.rstrip("\n")
        if re.fullmatch(r"[-+]?0[0-9_]+", text):
            raise _refusal(line, path, f"some tools read {text[:40]} as octal; drop the zero, or add quotes")
        return None if text in _NULLS else text

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _list(self, path: KeyPath) -> list[Item]:
        return [self._item(event, (*path, index)) for index, event in enumerate(self._until_end())]

    def _mapping(self, path: KeyPath) -> dict[str, Item]:
        items: dict[str, Item] = {}
        for event in self._until_end():
            key, line = self._item(event, (*path, "?")).value, event.start_mark.line + 1
            if not isinstance(key, str):
                raise _refusal(line, path, "a key must be plain text; fill in any {{ placeholder }}")
            if key in items:
                raise _refusal(line, (*path, key), f"is already set on line {items[key].line}; keep one")
            items[key] = self._item(next(self._events), (*path, key))._replace(line=line)
        if merged := items.pop("<<", None):
            for source in merged.value if isinstance(merged.value, list) else [merged]:
                if not isinstance(source.value, dict):
                    raise _refusal(
                        merged.line, (*path, "<<"), "merges sections only; give it an *alias of one"
                    )
                items = source.value | items
        return items
