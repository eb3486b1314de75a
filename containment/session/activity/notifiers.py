"""Runs the host's programs that tell the person of an alert: the desktop's, or one of their own."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from containment.errors import ContainmentError
from containment.host.agents.catalog import find_program

_TIME_LIMIT = 10
_APPLESCRIPT = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"
# notify-send expands backslashes in the body, and the desktop then reads it as markup.
_AS_TEXT = str.maketrans({"\\": "\\\\", "&": "&amp;", "<": "&lt;", ">": "&gt;"})


def desktop_command(title: str, text: str) -> list[str] | None:
    """The command that shows a notification, if this machine has one. `title` must be our own words."""
    if sys.platform == "darwin":
        return ["/usr/bin/osascript", "-e", _APPLESCRIPT, "--", title, text]
    if program := find_program("notify-send"):
        return [str(program), "--app-name=containment", "--", title, text.translate(_AS_TEXT)]
    return None


async def run_notifier(command: Sequence[str], data: bytes = b"") -> None:
    """Run a command on `data`. An error's cause says what it did, as the end of a sentence."""
    quiet = subprocess.DEVNULL
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True
        )
    except OSError as error:
        raise ContainmentError(f"did not start: {error.strerror}") from None
    except UnicodeError:
        raise ContainmentError("did not start: its words do not fit this locale") from None
    try:
        await asyncio.wait_for(asyncio.to_thread(process.communicate, data), _TIME_LIMIT)
    except TimeoutError:
        raise ContainmentError(f"was killed after {_TIME_LIMIT} seconds") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise ContainmentError(f"failed with status {process.returncode}")
