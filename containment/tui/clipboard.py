"""Reads and writes the host's clipboard with whichever tool the desktop has. These calls block."""

import os
import shutil
import subprocess
from collections.abc import Sequence

_TOOL_TIMEOUT = 3
_XCLIP = "xclip", "-selection", "clipboard"
# For each desktop: the variable that says it is there, how to copy text, and how to read a PNG.
_TOOLS = (
    ("WAYLAND_DISPLAY", ("wl-copy",), ("wl-paste", "--type", "image/png")),
    ("DISPLAY", _XCLIP, (*_XCLIP, "-t", "image/png", "-o")),
    ("__CF_USER_TEXT_ENCODING", ("pbcopy",), ("pngpaste", "-")),
    ("TMUX", ("tmux", "load-buffer", "-w", "-"), ()),  # by default tmux does not pass a program's OSC 52 on
)
_PNG = b"\x89PNG\r\n\x1a\n"


def _usable(variable: str, command: Sequence[str]) -> bool:
    return bool(command and os.environ.get(variable) and shutil.which(command[0]))


def run_tool(command: Sequence[str], given: bytes | None = None) -> bytes:
    """Return a host tool's output, if any. With input none is read: it may stay to hold the clipboard."""
    output = subprocess.PIPE if given is None else subprocess.DEVNULL
    try:
        done = subprocess.run(
            command, input=given or b"", stdout=output, stderr=subprocess.DEVNULL, timeout=_TOOL_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired):
        return b""
    return b"" if done.returncode else done.stdout or b""


def write_text(text: str) -> None:
    """Copy text with the desktop's tools, for terminals that ignore OSC 52."""
    for variable, command, _ in _TOOLS:
        if _usable(variable, command):
            run_tool(command, text.encode(errors="replace"))


def read_image() -> bytes | None:
    """Return the clipboard's PNG: empty if it holds none, and None if no tool can read it."""
    for variable, _, command in _TOOLS:
        if _usable(variable, command):
            image = run_tool(command)
            return image if image.startswith(_PNG) else b""
    return None
