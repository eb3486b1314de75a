"""Keeps the bytecode of the methods that `dataclasses` generates, which Python compiles anew in each process.

That saves 20 ms of a 320 ms `run -- true`. The file is code, so it lies with the package's own bytecode:
whoever can write it can change the package anyway. An entry is found by its whole source, so none goes stale.
"""

import binascii
import contextlib
import dataclasses
import functools
import importlib.util
import marshal
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_FILE = Path(importlib.util.cache_from_source(__file__, optimization="methods1"))  # 1 is the format
_new: dict[str, bytes] = {}


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Have the dataclasses that the block defines take their methods from the cache."""
    vars(dataclasses)["exec"] = _execute  # which hides the built-in one in that module alone
    try:
        yield
    finally:
        vars(dataclasses).pop("exec", None)


def save() -> None:
    """Store what had to be compiled, if Python could store its own bytecode."""
    if _new and not sys.dont_write_bytecode:
        content = marshal.dumps(_stored() | _new)
        draft = _FILE.with_name(f"{_FILE.name}.{os.urandom(4).hex()}")
        with contextlib.suppress(OSError):
            try:
                draft.write_bytes(_header(content) + content)
                draft.replace(_FILE)
            finally:
                draft.unlink(missing_ok=True)


def _execute(source: str, *namespaces: Any, **named: Any) -> None:
    if not (code := _stored().get(source) or _new.get(source)):
        code = _new[source] = marshal.dumps(compile(source, "<string>", "exec"))
    exec(marshal.loads(code), *namespaces, **named)


@functools.cache
def _stored() -> dict[str, bytes]:
    with contextlib.suppress(OSError):
        data = _FILE.read_bytes()
        if data[:8] == _header(data[8:]) and data[8:]:
            return dict(marshal.loads(data[8:]))
    return {}


def _header(content: bytes) -> bytes:
    """What shows that the content is whole, and for this Python."""
    return importlib.util.MAGIC_NUMBER + binascii.crc32(content).to_bytes(4)
