"""Describes a file by how it differs from an older form that the other machine has. Both ends use this.

A delta is a compressed run of steps. Each adds some new bytes, and then copies a range of the older form.
"""

import re
import struct
import zlib

from ..messages import BadMessage
from .entries import MAX_IN_MEMORY

WORTH_A_DELTA = range(8 << 10, MAX_IN_MEMORY + 1)  # sizes of a file
_STEP = struct.Struct(">III")  # how many new bytes follow; the start and the end of the range
_LINE = re.compile(rb"[^\n;}]+[\n;}]*|[\n;}]+")  # a minified file has no line ends


def encode(old: bytes, new: bytes) -> bytes:
    starts = {line[0]: line.start() for line in _LINE.finditer(old) if len(line[0]) > _STEP.size}
    steps, added, start, end = bytearray(), bytearray(), 0, 0
    for line in (found[0] for found in _LINE.finditer(new)) if old else [new]:
        if old.startswith(line, end):
            end += len(line)
            continue
        if (at := starts.get(line)) is None and end == start:
            added += line
            continue
        steps += _STEP.pack(len(added), start, end) + added
        added, start, end = (bytearray(line), end, end) if at is None else (bytearray(), at, at + len(line))
    steps += _STEP.pack(len(added), start, end) + added
    return zlib.compress(steps, 1) if len(steps) < 2 * MAX_IN_MEMORY else encode(b"", new)


def decode(old: bytes, delta: bytes) -> bytes:
    steps, new, at = decompress(delta, 2 * MAX_IN_MEMORY), bytearray(), 0
    while at < len(steps):
        if at + _STEP.size > len(steps):
            raise BadMessage("a delta is cut short")
        count, start, end = _STEP.unpack_from(steps, at)
        at += _STEP.size + count
        if at > len(steps) or not start <= end <= len(old) or len(new) + count + end - start > MAX_IN_MEMORY:
            raise BadMessage("a delta does not fit its file")
        new += steps[at - count : at] + old[start:end]
    return bytes(new)


def decompress(packed: bytes, limit: int) -> bytes:
    try:
        data = (inflater := zlib.decompressobj()).decompress(packed, limit)
    except zlib.error:
        raise BadMessage("compressed data is damaged") from None
    if not inflater.eof:
        raise BadMessage("compressed data is too large, or cut short")
    return data
