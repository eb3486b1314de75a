"""Reads JSON of any size in little memory, by dropping all but what token counts need."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_MARK = re.compile(rb'["{}\[\]]')
_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_KEPT_OBJECTS = re.compile(
    rb"response|message|error|usage|usageMetadata|\w+_details|cache_creation|server_tool_use"
)
_MAX_STRING = 200
_MAX_OUTLINE = 64 * 1024


class JsonOutline:
    """Passes each top-level object to `read`. They may follow one another, or stand in an array.

    Long strings become empty, and lists and most inner objects become null.
    """

    def __init__(self, read: Callable[[Any], None]) -> None:
        self._read = read
        self._kept = bytearray()
        self._depth = 0
        self._dropped_depth = 0  # how many of the open brackets belong to a dropped value
        self._string = b""  # the start of the current or last one
        self._is_in_string = False
        self._backslash = b""  # one that ended the last piece

    def feed(self, data: bytes) -> None:
        data, self._backslash, at = self._backslash + data, b"", 0
        while at < len(data):
            if self._is_in_string:
                at = self._read_string(data, at)
            elif mark := _MARK.search(data, at):
                self._keep(data[at : mark.start()].strip())
                self._take_mark(mark[0])
                at = mark.end()
            else:
                self._keep(data[at:].strip())
                return

    def _read_string(self, data: bytes, start: int) -> int:
        rest = _REST_OF_STRING.match(data, start)
        assert rest
        end = rest.end()
        self._string = (self._string + data[start : min(end, start + _MAX_STRING)])[:_MAX_STRING]
        if data[end : end + 1] != b'"':
            self._backslash = data[end:]
            return len(data)
        self._is_in_string = False
        self._keep(b'"%b"' % (self._string if len(self._string) < _MAX_STRING else b""))
        return end + 1

    def _take_mark(self, mark: bytes) -> None:
        if mark == b'"':
            self._is_in_string, self._string = True, b""
        elif self._dropped_depth:
            self._dropped_depth += 1 if mark in b"{[" else -1
        elif mark == b"{" and (not self._depth or _KEPT_OBJECTS.fullmatch(self._string)):
            self._depth += 1
            self._keep(mark)
        elif self._depth and mark in b"{[":
            self._keep(b"null")
            self._dropped_depth = 1
        elif self._depth:
            self._keep(mark)
            self._depth -= 1
            if not self._depth:
                self._finish_object()

    def _keep(self, text: bytes) -> None:
        if self._depth and not self._dropped_depth and len(self._kept) < _MAX_OUTLINE:
            self._kept += text

    def _finish_object(self) -> None:
        text, self._kept = self._kept, bytearray()
        with suppress(ValueError, RecursionError):
            self._read(json.loads(text))
