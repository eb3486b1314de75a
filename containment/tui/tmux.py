"""Detects whether tmux binds our prefix key, in which case it would never reach us."""

import os
import re

from containment.tui.clipboard import run_tool
from containment.tui.keymap import parse_key

_SPARE_PREFIXES = ("ctrl+]", "ctrl+^", "ctrl+g", "f12")
_BINDING = re.compile(r"^bind-key +(?:-r +)?-T +root +(\S+)", re.MULTILINE)


def spare_prefix(prefix: str) -> str | None:
    """Return a free key if tmux has taken `prefix`. It blocks."""
    if not os.environ.get("TMUX"):
        return None
    names = _BINDING.findall(run_tool(("tmux", "list-keys", "-T", "root")).decode(errors="replace"))
    for option in ("prefix", "prefix2"):
        names += run_tool(("tmux", "show-options", "-Av", option)).decode(errors="replace").split()
    taken = {parse_key(name.strip("'\"").replace("\\\\", "\\")) for name in names}
    return next((key for key in _SPARE_PREFIXES if key not in taken), None) if prefix in taken else None
