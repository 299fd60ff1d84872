"""The objects in a file that `kubectl get -o json` or `-o yaml` wrote, or that several such runs did."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any, BinaryIO

import msgspec
import yaml
from msgspec import Raw

from controllers.wire import Identity

MAX_BYTES = 4 * 2**30
MAX_YAML_BYTES = 2**28
"""YAML is read some fifty times more slowly than JSON."""
MAX_DEPTH = 100

Objects = dict[str, dict[str, Raw]]
"""By resource, such as `pods`, and then by namespace and name."""

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {
    spelt: meaning
    for word, meaning in {"true": True, "false": False, "null": None, "~": None, "": None}.items()
    for spelt in (word, word.title(), word.upper())
}
_TEXTS = {"labels", "annotations", "matchLabels", "requests", "limits", "capacity", "allocatable"}
"""The maps whose values are text, even where an editor has dropped their quotes."""
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,18})")
_NOT_OBJECTS = "this is not the output of `kubectl get` with `-o json` or `-o yaml`"


class BadSnapshot(ValueError):
    """The message names the cause."""


class _Status(msgspec.Struct):
    phase: Any = ""


class _Head(msgspec.Struct, rename="camel"):
    api_version: str = ""
    kind: str = ""
    metadata: Identity | None = None
    status: _Status | str | None = None
    items: list[Raw] | msgspec.UnsetType | None = msgspec.UNSET


_heads = msgspec.json.Decoder(_Head | list[Raw] | None)


def read(file: BinaryIO, objects: Objects) -> None:
    """Add a file's objects, but for finished pods. Of two with one name, the later stands."""
    data = _utf8(file)
    if not re.search(rb"\S", data):
        raise BadSnapshot("the file is empty; check that kubectl succeeded")
    try:
        for document in _json(data) if re.match(rb'\s*(\{\s*["}]|\[)', data) else _yaml(data):
            _take(document, "", objects)
    except (msgspec.ValidationError, RecursionError, UnicodeError) as error:
        raise BadSnapshot(f"{_NOT_OBJECTS} ({error})") from None


def _utf8(file: BinaryIO) -> bytes:
    size = file.seek(0, 2) - file.seek(0) if file.seekable() else MAX_BYTES
    data = file.read(size + 1) if size <= MAX_BYTES else b""
    try:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=BytesIO(data)).read(MAX_BYTES + 1)
        if max(size, len(data)) > MAX_BYTES:
            raise BadSnapshot(f"it is over the limit of {MAX_BYTES >> 30} GiB; assess the cluster itself")
        encoding = json.detect_encoding(data)
        return data if encoding == "utf-8" else data.decode(encoding).encode()
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise BadSnapshot(f"it is damaged or cut short ({error}); save it again") from None


def _take(raw: Raw, kind: str, objects: Objects) -> None:
    """`kind` is that of the list around it. The API server's own lists do not repeat it on their items."""
    head = _heads.decode(raw)
    if head is None:
        return
    if isinstance(head, list) or head.items is not msgspec.UNSET:
        if isinstance(head, _Head) and head.api_version and not head.kind:
            raise BadSnapshot("it is cut short, since its list has no `kind` at the end; save it again")
        items, kind = (head, "") if isinstance(head, list) else (head.items, head.kind.removesuffix("List"))
        for number, item in enumerate(items or (), 1):
            try:
                _take(item, kind, objects)
            except (BadSnapshot, msgspec.ValidationError) as error:
                raise BadSnapshot(f"item {number:,} of its list: {error}") from None
        return
    kind, meta = (head.kind or kind).lower(), head.metadata
    if not (kind and meta and meta.name):
        raise BadSnapshot(f"{_NOT_OBJECTS}: an object has no kind or no name")
    if not (kind.isascii() and kind.isalnum()):
        raise BadSnapshot(f"{head.kind[:40]!r} is not a kind of object")
    key, found = f"{meta.namespace}/{meta.name}", objects.setdefault(kind + "es"[kind[-1] != "s" :], {})
    if kind == "pod" and isinstance(head.status, _Status) and head.status.phase in ("Succeeded", "Failed"):
        found.pop(key, None)
    elif meta.uid:
        found[key] = raw
    else:  # Tools that tidy or anonymise a dump remove it.
        whole = msgspec.json.decode(raw)
        whole["metadata"]["uid"] = key
        found[key] = Raw(msgspec.json.encode(whole))


def _json(data: bytes) -> list[Raw]:
    """kubectl's indentation is most of a file, and each object is gone through several times."""
    with suppress(msgspec.DecodeError):
        return [Raw(msgspec.json.format(data, indent=-1))]
    try:
        documents: list[Raw] = msgspec.json.Decoder(Raw).decode_lines(data)
    except msgspec.DecodeError as error:
        if not (place := re.search(r"\(byte ([0-9]+)\)", str(error))):
            raise BadSnapshot("it is cut short; save it again") from None
        line = data.count(b"\n", 0, int(place[1])) + 1
        raise BadSnapshot(f"line {line} is not valid JSON ({error}); save only kubectl's output") from None
    return documents


def _yaml(data: bytes) -> Iterator[Raw]:
    if len(data) > MAX_YAML_BYTES:
        raise BadSnapshot(f"YAML is read up to {MAX_YAML_BYTES >> 20} MiB; save it with `-o json`")
    parser = _LOADER(data)
    try:
        yield from _documents(iter(parser.get_event, None))
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "it is not text")
        place = f"line {mark.line + 1} is not valid YAML ({problem})" if mark else problem
        raise BadSnapshot(f"{place}; save only the output of `kubectl get` with `-o json`") from None


def _documents(events: Iterator[Any]) -> Iterator[Raw]:
    """As JSON. PyYAML's own loader takes four times as long, and refuses a bare `=`, which kubectl writes."""
    anchors: dict[str, Any] = {}

    def value(event: Any, depth: int, name: str = "") -> Any:
        kind = type(event)
        result: Any
        if kind is yaml.ScalarEvent:
            result = event.value
            if not event.style and name not in _TEXTS:
                result = int(result) if _INTEGER.fullmatch(result) else _WORDS.get(result, result)
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise BadSnapshot(f"line {event.start_mark.line + 1} names an alias that is not defined")
            anchors[""] = anchors.get("", 0) + len(anchors[event.anchor])
            if anchors[""] > MAX_YAML_BYTES:
                raise BadSnapshot("its aliases stand for too much; save it with `-o json`")
            return anchors[event.anchor]
        elif depth > MAX_DEPTH:
            raise BadSnapshot(f"{_NOT_OBJECTS}: it is nested too deeply")
        elif kind is yaml.SequenceStartEvent:
            result = []
            while type(item := next(events)) is not yaml.SequenceEndEvent:
                each = value(item, depth + 1)
                result.append(Raw(msgspec.json.encode(each)) if depth == 1 else each)
        else:
            result = mapping(depth, name if name in _TEXTS else "")
        if event.anchor:
            anchors[event.anchor] = Raw(msgspec.json.encode(result))
        return result

    def mapping(depth: int, texts: str) -> dict[str, Any]:
        result: dict[str, Any] = {}
        while type(key := next(events)) is yaml.ScalarEvent:
            event, name = next(events), key.value
            found = value(event, depth + 1, texts if type(event) is yaml.ScalarEvent else name)
            if name in result and not depth:
                # Lists that were appended to one file with no `---` between them.
                documents.append(result)
                result = {}
            result[name] = found
        if type(key) is not yaml.MappingEndEvent:
            raise BadSnapshot(f"{_NOT_OBJECTS}: line {key.start_mark.line + 1} has a key that is not a word")
        return result

    for event in events:
        if isinstance(event, yaml.NodeEvent):
            documents: list[Any] = []
            documents.append(value(event, 0))
            if isinstance(documents[0], str | int):
                raise BadSnapshot(_NOT_OBJECTS)
            yield from (Raw(msgspec.json.encode(each)) for each in documents)
