"""Blocks of Prometheus's database, for series that keep one value.

A large cluster's week is hundreds of millions of samples, which promtool would take as tens of gigabytes of
text. The format is that of tsdb/docs/format in Prometheus's repository. Like chunks are stored once.
"""

import json
import struct
from collections import defaultdict
from functools import cache

SAMPLES_PER_CHUNK = 120
_CASTAGNOLI = list(range(256))
for _ in range(8):
    _CASTAGNOLI = [each >> 1 ^ 0x82F63B78 * (each & 1) for each in _CASTAGNOLI]


def _checked(data):
    crc, table = 0xFFFFFFFF, _CASTAGNOLI
    for byte in data:
        crc = table[crc & 255 ^ byte] ^ crc >> 8
    return data + struct.pack(">I", crc ^ 0xFFFFFFFF)


@cache
def _unsigned(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _unsigned(number >> 7)


def _signed(number):
    return _unsigned(number << 1 ^ number >> 63)


def _text(text):
    return _unsigned(len(text.encode())) + text.encode()


def _table(count, data):
    return struct.pack(">I", len(data) + 4) + _checked(struct.pack(">I", count) + data)


def write_block(folder, number, series, interval):
    """A series is its labels, its value, and its first and last scrape, counted in intervals since 1970."""
    step, chunks = interval * 1000, bytearray(b"\x85\xbd\x40\xdd\x01\0\0\0")

    @cache
    def chunk(first, count, value):
        """After two samples, one that brings no surprise takes two bits."""
        data = struct.pack(">H", count) + _signed(first * step) + struct.pack(">d", value)
        data += (_unsigned(step) + bytes(count // 4 + 1)) * (count > 1)
        offset = len(chunks)
        chunks.extend(_unsigned(len(data)) + _checked(b"\x01" + data))
        return offset

    @cache
    def references(value, first, last):
        parts, before = [], None
        for start in range(first, last + 1, SAMPLES_PER_CHUNK):
            count = min(SAMPLES_PER_CHUNK, last + 1 - start)
            offset, span = chunk(start, count, value), _unsigned((count - 1) * step)
            if before is None:
                parts.append(_signed(start * step) + span + _unsigned(offset))
            else:
                parts.append(_unsigned(step) + span + _signed(offset - before))
            before = offset
        return _unsigned(len(parts)) + b"".join(parts)

    series = sorted((sorted(labels.items()), *rest) for labels, *rest in series)
    words = sorted({"", *(word for labels, *_ in series for pair in labels for word in pair)})
    symbols = {word: _unsigned(position) for position, word in enumerate(words)}
    index = bytearray(b"\xba\xaa\xd7\x00\x02" + _table(len(words), b"".join(map(_text, words))))
    series_at, postings, offsets = len(index), defaultdict(list), []
    for labels, *samples in series:
        index += bytes(-len(index) % 16)
        for pair in (("", ""), *labels):
            postings[pair].append(len(index) // 16)
        entry = b"".join([symbols[name] + symbols[value] for name, value in labels])
        entry = _unsigned(len(labels)) + entry + references(*samples)
        index += _unsigned(len(entry)) + _checked(entry)
    index += bytes(-len(index) % 4)
    postings_at = len(index)
    for (name, value), ids in sorted(postings.items()):
        offsets.append(b"\x02" + _text(name) + _text(value) + _unsigned(len(index)))
        index += _table(len(ids), struct.pack(f">{len(ids)}I", *ids))
    contents = struct.pack(">6Q", 5, series_at, postings_at, len(index), postings_at, len(index))
    index += _table(len(offsets), b"".join(offsets)) + _checked(contents)

    block = folder / f"{number:026}"
    (block / "chunks").mkdir(parents=True)
    (block / "chunks" / "000001").write_bytes(chunks)
    (block / "index").write_bytes(index)
    since, until = min(each[2] for each in series) * step, max(each[3] for each in series) * step + 1
    meta = {"ulid": block.name, "minTime": since, "maxTime": until, "version": 1}
    (block / "meta.json").write_text(json.dumps(meta | {"compaction": {"level": 1, "sources": [block.name]}}))
