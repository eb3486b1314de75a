"""Loads pyghostty, the binding of libghostty-vt, and holds every use of its and cffi's private names.

A plain import parses the C declarations each time. So what cffi parsed is cached as tables beside our
bytecode, if that is writable, and pyghostty gets them from a fake `cffi` module. That saves 300 ms of the
910 ms of CPU before the agent's screen shows.
"""

import ast
import contextlib
import importlib.util
import io
import marshal
import os
import sys
import types
import weakref
from pathlib import Path
from typing import Any

import _cffi_backend

from containment.files import write_atomically

_TABLES_FILE = Path(importlib.util.cache_from_source(__file__)).with_suffix(".tables")


class _PreparsedFFI(_cffi_backend.FFI):  # type: ignore[misc]
    def cdef(self, declarations: str) -> None:
        """Skip parsing: the cached tables hold the declarations already."""


def _stamp() -> tuple[str, int, int]:
    spec = importlib.util.find_spec("pyghostty")
    declarations = Path((spec and spec.origin) or "").with_name("_cdef.py").stat()
    return _cffi_backend.__version__, declarations.st_size, declarations.st_mtime_ns


def _load_tables() -> Any:
    with contextlib.suppress(OSError, ValueError, EOFError, TypeError):
        stamp, tables = marshal.loads(_TABLES_FILE.read_bytes())
        if stamp == _stamp():
            return _PreparsedFFI("ghostty", **tables)
    return None


def _save_tables(parsed: Any) -> None:
    from cffi.recompiler import Recompiler  # the tables exist so that most runs need not import cffi

    source, compiler = io.StringIO(), Recompiler(parsed, "ghostty", target_is_python=True)
    compiler.collect_type_table()
    compiler.collect_step_tables()
    compiler.write_py_source_to_f(source)
    call = next(node for node in ast.walk(ast.parse(source.getvalue())) if isinstance(node, ast.Call))
    tables = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    with contextlib.suppress(OSError):
        write_atomically(_TABLES_FILE, marshal.dumps((_stamp(), tables)), 0o644)


def _load() -> Any:
    if "cffi" not in sys.modules and (declared := _load_tables()):
        stand_in = sys.modules["cffi"] = types.ModuleType("cffi")
        vars(stand_in)["FFI"] = lambda: declared
        try:
            return importlib.import_module("pyghostty.core")
        finally:
            del sys.modules["cffi"]
    core = importlib.import_module("pyghostty.core")
    if not sys.dont_write_bytecode and os.access(_TABLES_FILE.parent, os.W_OK) and not _load_tables():
        _save_tables(core.ffi)
    return core


_core = _load()
ffi, lib, Terminal = _core.ffi, _core.lib, _core.Terminal
init_sized, read_buf = _core.init_sized, _core.read_buf
LIBRARY_VERSION: str = sys.modules["pyghostty"].__version__


def handle_of(terminal: Any) -> Any:
    """The C handle of a `Terminal`, for the calls that pyghostty does not wrap."""
    return terminal._t[0]


def terminal_of(handle: Any) -> Any:
    """A `Terminal` that owns this C handle, which a call that pyghostty does not wrap has made."""
    terminal = Terminal(1, 1)
    terminal._free()
    terminal._t[0] = handle
    terminal._free = weakref.finalize(terminal, lib.ghostty_terminal_free, handle)
    return terminal


def scroll_viewport(handle: Any, rows: int) -> None:
    request = ffi.new("GhosttyTerminalScrollViewport*", {"tag": lib.GHOSTTY_SCROLL_VIEWPORT_DELTA})
    request.value.delta = rows
    # cffi cannot pass a union by value. pyghostty's point has the same layout: a tag, then sixteen bytes.
    call = _core.union_fn("ghostty_terminal_scroll_viewport", "void(*)(GhosttyTerminal, GhosttyPointS)")
    call(handle, ffi.cast("GhosttyPointS*", request)[0])
