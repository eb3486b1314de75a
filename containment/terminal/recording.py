"""Writes and reads recordings of the terminal's output, as asciicast version 2. Keys are never recorded."""

import codecs
import contextlib
import json
import math
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from containment.errors import ContainmentError
from containment.units import format_size

FORMAT = 2
MAX_BYTES = 32 << 20
_MAX_LINE_BYTES = 1 << 20
_MAX_EVENT_BYTES = 1 << 16
_ESCAPES = {code: json.dumps(chr(code))[1:-1].encode() for code in (*b'\\"', *range(32))}  # \ comes first
_UNESCAPED = bytes(code for code in range(256) if code not in _ESCAPES)
_SIZE = re.compile(r"([1-9]\d{0,3})x([1-9]\d{0,3})")


class CastEvent(NamedTuple):
    """One line of a recording: output, a new size or a marker."""

    time: float
    output: bytes = b""
    size: tuple[int, int] | None = None
    marker: str = ""


def _escaped(text: str) -> bytes:
    """Escape text for JSON. Over `json.dumps`, it saves 0.24 of 0.75 s of CPU on 50 MB of output."""
    data = text.encode()
    present = data.translate(None, _UNESCAPED)
    for code, escape in _ESCAPES.items():
        if code in present:
            data = data.replace(bytes([code]), escape)
    return data


class Recorder:
    """Appends output to a recording. At its size limit or on a full disk it stops; the session goes on."""

    def __init__(self, path: Path, columns: int, rows: int, max_bytes: int = MAX_BYTES) -> None:
        self._file: int | None = None
        self._max_bytes = max_bytes
        self._lines: list[bytes] = []
        self._output = bytearray()  # it becomes one event
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._size, self._origin = 0, time.monotonic()
        with contextlib.suppress(OSError):
            self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
            self._open_cast(self._file, columns, rows)
        self.flush()

    def _open_cast(self, file: int, columns: int, rows: int) -> None:
        size = os.fstat(file).st_size
        *lines, torn = os.pread(file, _MAX_LINE_BYTES, max(0, size - _MAX_LINE_BYTES)).split(b"\n")
        self._size = size - len(torn)
        os.ftruncate(file, self._size)
        if self._size >= self._max_bytes:
            self.close()
        elif not self._size:
            header = {"version": FORMAT, "width": columns, "height": rows, "timestamp": int(time.time())}
            self._lines.append(json.dumps(header).encode() + b"\n")
        else:
            last = _parse(lines[-1]) if lines else None
            self._origin -= last.time + 1 if last else 0
            self._add("m", "resumed")
            self._add("o", "\x18\x1bc")
            self.resize(columns, rows)

    def output(self, data: bytes) -> None:
        if self._file is not None:
            self._output += data
            if len(self._output) >= _MAX_EVENT_BYTES:
                self.flush()

    def _add_output(self) -> None:
        if self._output:
            self._add("o", self._decode(self._output))
            self._output.clear()

    def resize(self, columns: int, rows: int) -> None:
        self._add_output()
        self._add("r", f"{columns}x{rows}")

    def _add(self, kind: str, text: str) -> None:
        if self._file is not None:
            now = time.monotonic() - self._origin
            self._lines.append(b'[%.3f,"%b","%b"]\n' % (now, kind.encode(), _escaped(text)))

    def flush(self) -> None:
        self._add_output()
        if self._file is None or not self._lines:
            return
        self._size += sum(map(len, self._lines))
        if full := self._size >= self._max_bytes:
            self._add("m", f"the recording ends here, at its limit of {format_size(self._max_bytes)}")
        data, self._lines = b"".join(self._lines), []
        try:
            full |= os.write(self._file, data) < len(data)
        except OSError:
            full = True
        if full:
            self.close()

    def close(self) -> None:
        self.flush()
        if self._file is not None:
            os.close(self._file)
        self._file = None


def _parse_size(text: str) -> tuple[int, int] | None:
    return (int(match[1]), int(match[2])) if (match := _SIZE.fullmatch(text)) else None


def _parse(line: bytes) -> CastEvent | None:
    with contextlib.suppress(ValueError, RecursionError, OverflowError):
        match json.loads(line):
            case [int() | float() as at, str(kind), str(text)] if math.isfinite(at):
                output = text.encode(errors="replace") if kind == "o" else b""
                return CastEvent(at, output, _parse_size(text) if kind == "r" else None, text * (kind == "m"))
            case {"version": version, "width": width, "height": height} if version == FORMAT:
                return CastEvent(0, size=_parse_size(f"{width}x{height}"))
    return None


def read_events(path: Path) -> Iterator[CastEvent]:
    """Yield a recording's events, of which the first gives the size. Damaged lines are skipped."""
    with path.open("rb") as file:
        first = _parse(file.readline())
        if first is None or first.size is None:
            raise ContainmentError(
                f"{path} is not an asciicast of version {FORMAT}.",
                "It is damaged, or a newer containment wrote it. `containment log` shows what happened.",
            )
        yield first
        yield from filter(None, map(_parse, file))
