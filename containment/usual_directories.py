"""Two of `directories`, as text. In the usual set-up this loads no platformdirs, a third of an `ls`."""

import os
import sys


def state() -> str:
    return _find("state", ".local/state")


def cache() -> str:
    return _find("cache", ".cache")


def _find(kind: str, below_home: str) -> str:
    parent = os.environ.get(f"XDG_{kind.upper()}_HOME") or f"{os.environ.get('HOME', '~')}/{below_home}"
    if sys.platform == "linux" and parent.startswith("/") and parent == parent.strip():
        return f"{parent}/containment"
    from containment import directories  # late: see above

    return str(getattr(directories, f"{kind}_directory")())
