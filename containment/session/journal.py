"""The journal: JSON Lines, only ever appended to, each line chained to the one before by a hash.

A line is `{"v":1,"seq":N,"time":…,"event":…,…,"hash":H}`, where H is the SHA-256, in hex, of the previous
line's H followed by this line's bytes up to `,"hash"`. A kill can tear only the last line: readers pass over
it, and the next writer cuts it off.
"""

import hashlib
import itertools
import json
import os
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from containment.errors import ContainmentError
from containment.events import Entry, Event

FORMAT = 1
_HASH_FIELD = b',"hash":"'
_BATCH = 2000
_encode = json.JSONEncoder(separators=(",", ":")).encode


def _chain(previous: str, body: bytes) -> str:
    return hashlib.sha256(previous.encode() + body).hexdigest()


def _parse(line: bytes) -> Entry | None:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return entry if isinstance(entry, dict) and "event" in entry else None


class Journal:
    """Appends events to a journal. Only the holder of the session's lock makes one."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self._lock = threading.Lock()
        self.on_growth: Callable[[], None] = lambda: None
        self._size, last_line = self._tail()
        os.ftruncate(self._file, self._size)
        last = _parse(last_line) or {}
        self.sequence: int = last.get("seq", 0)
        self.last_hash: str = last.get("hash", "")
        self._missed = 0

    def emit(self, event: Event, /, **fields: Any) -> None:
        """Append an event. On a full disk it is counted as missed, and the next line that fits says so."""
        with self._lock:
            time = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            entry = {"v": FORMAT, "seq": self.sequence + 1, "time": time, "event": event, **fields}
            if self._missed:
                entry["missed"] = self._missed
            body = _encode(entry).encode()[:-1]
            digest = _chain(self.last_hash, body)
            line = b'%s%s%s"}\n' % (body, _HASH_FIELD, digest.encode())
            try:
                whole = os.write(self._file, line) == len(line)
            except OSError:
                whole = False
            if not whole:
                self._missed += 1
                os.ftruncate(self._file, self._size)
                return
            self._size += len(line)
            self.sequence, self.last_hash, self._missed = self.sequence + 1, digest, 0
        self.on_growth()

    def close(self) -> None:
        os.close(self._file)

    def _tail(self) -> tuple[int, bytes]:
        """The offset at which the last complete line ends, and that line."""
        size, span = os.fstat(self._file).st_size, 4096
        while True:
            start = max(0, size - span)
            *lines, torn = os.pread(self._file, size - start, start).split(b"\n")
            if len(lines) > 1 or start == 0:
                return size - len(torn), lines[-1] if lines else b""
            span *= 4


class JournalReader:
    """Reads a journal. Each read continues where the last one ended."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path = path
        self._offset = offset

    def read(self) -> Iterator[Entry]:
        return (entry for line in self.lines() if (entry := _parse(line)))

    def batches(self) -> Iterator[list[Entry]]:
        entries = self.read()
        while batch := list(itertools.islice(entries, _BATCH)):
            yield batch

    def lines(self) -> Iterator[bytes]:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                yield line


def verify(path: Path, recorded_hash: str) -> int:
    """Check that the hash chain is unbroken and reaches `recorded_hash`. Returns the number of events."""
    previous, reached, count = "", not recorded_hash, 0
    fix = "Something other than containment changed the journal. Do not rely on it from there on."
    for count, line in enumerate(JournalReader(path).lines(), 1):
        body, _, rest = line.rpartition(_HASH_FIELD)
        previous = _chain(previous, body)
        if rest != f'{previous}"}}\n'.encode():
            raise ContainmentError(
                f"Line {count} of {path} was edited, or lines before it are missing.", fix, 1
            )
        reached = reached or previous == recorded_hash
    if not reached:
        raise ContainmentError(f"{path} ends at line {count}, before the last event on record.", fix, 1)
    return count
