"""Keeps what Python compiles anew at each import: generated methods of classes, and regular expressions.

That saves 35 ms of a 320 ms `run -- true`. The file is code, so it lies with the package's own bytecode:
whoever can write it can change the package anyway. An entry is found by its whole source, so none goes stale.
This is the adapter for the private names of `re`.
"""

import binascii
import collections
import contextlib
import dataclasses
import functools
import importlib.util
import marshal
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any

_FILE = Path(importlib.util.cache_from_source(__file__, optimization="entries1"))  # 1 is the format
_COMPILER: Any = getattr(re, "_compiler", None)
_UNTRIED_PYTHON = 3, 15  # from which on `re` is left alone
_new: dict[object, bytes] = {}


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Use the cache within the block, which must only import: any pattern that it compiles is stored."""
    with contextlib.ExitStack() as undo:
        # A global of that name hides the built-in function in this module alone.
        for module, run in ((dataclasses, exec), (collections, eval)):
            vars(module)[run.__name__] = functools.partial(_run, run)
            undo.callback(vars(module).pop, run.__name__, None)
        if sys.version_info < _UNTRIED_PYTHON:
            undo.callback(setattr, _COMPILER, "compile", _COMPILER.compile)
            _COMPILER.compile = functools.partial(_pattern, _COMPILER.compile)
        yield


def save() -> None:
    """Store what had to be compiled, if Python could store its own bytecode, and free the memory."""
    if _new and not sys.dont_write_bytecode:
        content = marshal.dumps(_stored() | _new)
        draft = _FILE.with_name(f"{_FILE.name}.{os.urandom(4).hex()}")
        with contextlib.suppress(OSError):
            try:
                draft.write_bytes(_checksum(content) + content)
                draft.replace(_FILE)
            finally:
                draft.unlink(missing_ok=True)
    _stored.cache_clear()
    _new.clear()


def _run(run: Callable[..., object], source: str, *namespaces: Any, **named: Any) -> object:
    code: CodeType | None = _find(key := (source, run.__name__))
    if not code:
        _new[key] = marshal.dumps(code := compile(source, "<string>", run.__name__))
    return run(code, *namespaces, **named)


def _pattern(compile_anew: Callable[..., Any], source: Any, flags: int = 0) -> object:
    """`re` translates a pattern into a list of numbers, in Python, and `_sre` builds the object from that."""
    if arguments := _find(key := (source, int(flags))):
        return _COMPILER._sre.compile(*arguments)
    pattern = compile_anew(source, flags)
    if type(source) not in (str, bytes) or sys.dont_write_bytecode or not os.access(_FILE.parent, os.W_OK):
        return pattern  # it could not be stored, so it is not translated a second time
    names = {number: name for name, number in pattern.groupindex.items()}
    code = list(map(int, _COMPILER._code(_COMPILER._parser.parse(source, flags), flags)))
    by_number = tuple(map(names.get, range(pattern.groups + 1)))
    arguments = source, int(pattern.flags), code, pattern.groups, dict(pattern.groupindex), by_number
    if _COMPILER._sre.compile(*arguments) == pattern:  # which compares their code
        _new[key] = marshal.dumps(arguments)
    return pattern


def _find(key: object) -> Any:
    return (entry := _stored().get(key)) and marshal.loads(entry)


@functools.cache
def _stored() -> dict[object, bytes]:
    with contextlib.suppress(OSError):
        data = memoryview(_FILE.read_bytes())
        if data[:4] == _checksum(data[4:]):
            return dict(marshal.loads(data[4:]))
    return {}


def _checksum(content: bytes | memoryview) -> bytes:
    """What shows that the content is whole, and from this very build of Python."""
    return binascii.crc32(content, binascii.crc32(sys.version.encode())).to_bytes(4)
