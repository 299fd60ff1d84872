"""A dump: the inputs of one planning pass and the plan that came of them, as gzipped JSON."""

import gzip
import io
import zlib
from importlib.metadata import version
from typing import BinaryIO, NamedTuple

import msgspec

from fleet.config import Config
from fleet.model.cluster import Cluster
from fleet.model.groups import Group
from fleet.model.snapshot import Snapshot
from fleet.plan import Plan
from fleet.state import State
from spillway import dump_codec, plan_record, redaction
from spillway.plan_record import Record
from spillway.remote import MAX_DUMP

FORMAT, VERSION = "spillway-dump", 2
"""Raise the version when a stored field is renamed, moved or given another meaning or default."""


class BadDump(ValueError):
    """The message says what is wrong with the file, and the remedy."""


class Dump(NamedTuple):
    snapshot: Snapshot
    state: State
    """The state that the pass began with."""
    plan: Record
    release: str
    """That of the Spillway that made the plan."""


class _Header(msgspec.Struct):
    format: str
    version: int
    release: str = ""


class _File(_Header, kw_only=True):
    inputs: msgspec.Raw
    plan: msgspec.Raw


class _Inputs(msgspec.Struct):
    now: float
    config: Config
    digest: str
    """The state knows the configuration by this, and it tells 3 from 3.0, which reading back does not."""
    groups: list[Group]
    cluster: Cluster
    state: State


def write(snapshot: Snapshot, state: State, plan: Plan) -> bytes:
    inputs = {
        "now": snapshot.now,
        "config": redaction.config(snapshot.config),
        "digest": snapshot.config.digest,
        "groups": snapshot.given_groups,
        "cluster": snapshot.cluster,
        "state": state,
    }
    file = _File(
        FORMAT,
        VERSION,
        version("spillway-autoscaler"),
        inputs=msgspec.Raw(dump_codec.encode(inputs)),
        plan=msgspec.Raw(msgspec.json.encode(plan_record.record(plan))),
    )
    return gzip.compress(msgspec.json.encode(file), compresslevel=3)


def read(source: BinaryIO) -> Dump:
    """Takes it gzipped or not. Raises BadDump."""
    text = _unpacked(source)
    try:
        _check(text)
        file = msgspec.json.decode(text, type=_File)
        inputs = dump_codec.decode(bytes(file.inputs), _Inputs)
        vars(inputs.config)["digest"] = inputs.digest
        snapshot = Snapshot(inputs.config, inputs.groups, inputs.cluster, inputs.now)
        return Dump(snapshot, inputs.state, msgspec.json.decode(file.plan, type=Record), file.release)
    except BadDump:
        raise
    except (ValueError, RecursionError) as error:
        raise _damaged(error) from None


def _unpacked(source: BinaryIO) -> bytes:
    data = source.read(MAX_DUMP + 1)
    if data.startswith(b"\x1f\x8b") and len(data) <= MAX_DUMP:
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_DUMP + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise _damaged(error) from None
    if len(data) > MAX_DUMP:
        raise BadDump(
            f"it is over the limit of {MAX_DUMP >> 20} MiB, unpacked; check that it is the right file"
        )
    return data


def _check(text: bytes) -> None:
    if FORMAT.encode() not in text[:200]:
        raise BadDump("it is not a Spillway dump; `spillway dump` makes one")
    header = msgspec.json.decode(text, type=_Header)
    if (header.format, header.version) != (FORMAT, VERSION):
        raise BadDump(
            f"it has format {header.version} and this Spillway reads format {VERSION}; "
            f"replay it with release {header.release[:40]}, which made it"
        )


def _damaged(cause: Exception) -> BadDump:
    return BadDump(f"it is damaged or cut short ({cause!s:.200}); copy it again, or make another")
