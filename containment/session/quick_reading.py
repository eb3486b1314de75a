"""Reads sessions for `ls`, `status` and `peek` in the usual case, in half the time that `handle` takes.

It judges nothing itself: it recalls what `memos` left, and asks the sessions that run. It answers None if
anything is outdated, damaged, slow or of another version. The caller then asks `handle` or `listing`, which
tell what is wrong.
"""

from __future__ import annotations

import contextlib
import json
import os

from containment import memo, usual_directories
from containment.session.protocol_versions import CONTROL_VERSION, TERMINAL_VERSION

TYPE_CHECKING = False  # see cli/__init__.py
if TYPE_CHECKING:
    from typing import Any

    from containment.session.views import ChangedFile, GrantView, Status

_TIMEOUT = 0.25
_CHANGES_TIMEOUT = 5
_MAX_ANSWER_BYTES = 1 << 24
_UNUSUAL = OSError, ValueError, RecursionError


def names() -> list[str]:
    """The names in the folder of sessions, whatever state each is in."""
    return sorted(name for name in _list("sessions") if not name.startswith("."))


def folder_of(name: str) -> str:
    return f"{usual_directories.state()}/sessions/{name}"


def statuses() -> list[Status] | None:
    """What `listing.statuses` gives, unless `recovery.recover` has something to do first."""
    with contextlib.suppress(*_UNUSUAL):
        if _list("owed_journals") or any(name.endswith((".begun", ".done")) for name in _list("merges")):
            return None
        folders = list(map(folder_of, names()))
        if not any(os.path.lexists(f"{folder}/workspace/unreported.json") for folder in folders):
            return list(map(_status, folders))
    return None


def details(name: str | None) -> tuple[Status, list[ChangedFile], list[GrantView]] | None:
    """The status, changes and grants of the session with exactly this name."""
    with contextlib.suppress(*_UNUSUAL):
        if name and name in names():
            status, control = _status(folder := folder_of(name)), f"{folder}/control.sock"
            if (changes := memo.recall(f"{folder}/changes.memo")) is None:
                changes = _call(control, "changes", _CHANGES_TIMEOUT)
            return status, changes, _call(control, "grants") if status["state"] == "running" else []
    return None


def screen(name: str) -> str | None:
    """The screen of the running session with exactly this name, as untrusted text."""
    with contextlib.suppress(*_UNUSUAL):
        if name in names():
            return str(_call(f"{folder_of(name)}/terminal.sock", "peek", version=TERMINAL_VERSION))
    return None


def _list(folder: str) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        return os.listdir(f"{usual_directories.state()}/{folder}")
    return []


def _status(folder: str) -> Status:
    status: Status | None = None
    with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):  # it is not running
        status = _call(f"{folder}/control.sock", "listed_status")
    if not (status := status or memo.recall(f"{folder}/status.memo")):
        raise ValueError("the memo is outdated")
    return status


def _call(path: str, method: str, timeout: float = _TIMEOUT, version: int = CONTROL_VERSION) -> Any:
    """Make a call that has no fields, in the format of `inside.messages`, and return its result."""
    os.stat(path)  # most sessions have no socket
    import socket  # late: see cli/__init__.py

    from containment.session.socket_paths import socket_address

    with socket.socket(socket.AF_UNIX) as stream, stream.makefile("rb") as answers:
        stream.settimeout(timeout)
        with socket_address(path) as address:
            stream.connect(address)
        stream.sendall(b'{"v":%d,"method":"%s","params":{}}\n' % (version, method.encode()))
        match json.loads(answers.readline(_MAX_ANSWER_BYTES)):
            case {"v": spoken, "method": "result", "params": {"value": value}} if spoken == version:
                return value
    raise ValueError("the answer is not a result")
