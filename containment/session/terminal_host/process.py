"""Starts a terminal host, and gives it a session whose command has started."""

import contextlib
import os
import socket
import subprocess
import sys
from typing import TYPE_CHECKING

from containment.directories import PACKAGE
from containment.errors import ContainmentError
from containment.inside.channel import Channel
from containment.session.attachment import Attachment
from containment.session.control import listen_at
from containment.session.record import Folder
from containment.session.terminal_host import messages
from containment.session.terminal_host.direct_keys import DirectKeys

if TYPE_CHECKING:
    from containment.session.terminal_host.link import HostLink

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; import containment.session.terminal_host.main as m; m.main()"
)
_ANSWER_TIMEOUT = 60
_NEEDED_BY_PYTHON = ("LD_LIBRARY_PATH",)
# Or else glibc keeps the 8 MB that a snapshot has used, of the 25 MB that a host then takes.
_ALLOCATOR = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(1 << 20))


class HostProcess:
    """A new host, which loads while the sandbox is built. Make it after the supervisor has been forked."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours, messages.FROM_HOST, limit=messages.MAX_LINE_BYTES)
        flags = ["-IS", *["-B"] * sys.dont_write_bytecode]
        flags += ["-X", f"pycache_prefix={sys.pycache_prefix}"] if sys.pycache_prefix else []
        path = [*filter(os.path.isabs, sys.path), str(PACKAGE.parent)]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, *flags, "-c", _PROGRAM, *path],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=_ALLOCATOR | {name: os.environ[name] for name in _NEEDED_BY_PYTHON if name in os.environ},
                start_new_session=True,
            )

    def take_over(self, attachment: Attachment, size: tuple[int, int]) -> "HostLink":
        """Give the host the session, and return the link of its first view."""
        from containment.session.terminal_host.link import HostLink  # `--detach` needs no emulator

        keys = DirectKeys(os.dup(attachment.streams[0]))
        self._hand_over(attachment, size, awaits_view=True)
        return HostLink(attachment.name, self._channel, size, keys, attachment.report)

    def take_over_unseen(self, attachment: Attachment, size: tuple[int, int], *, awaits_view: bool) -> None:
        """Give the host the session, and return once it answers."""
        self._hand_over(attachment, size, awaits_view=awaits_view)
        with contextlib.closing(self._channel), contextlib.suppress(TimeoutError, subprocess.TimeoutExpired):
            self._channel.stream.settimeout(_ANSWER_TIMEOUT)
            with contextlib.suppress(ConnectionError):
                self._channel.send(messages.PeekScreen())
            # A host also leaves without an answer if the command has ended already.
            if not self._channel.receive() and self._process.wait(_ANSWER_TIMEOUT):
                raise _did_not_start(attachment.name)

    def _hand_over(self, attachment: Attachment, size: tuple[int, int], *, awaits_view: bool) -> None:
        folder = Folder(attachment.name)
        supervisor, unread = attachment.release()
        order = messages.TakeOver(
            size, bytes(folder.recording), bytes(folder.faults), unread, awaits_view, attachment.signs
        )
        with supervisor, listen_at(folder.terminal) as listener, open(attachment.streams[0], "rb", 0) as pty:
            try:
                self._channel.send(order, [supervisor.fileno(), pty.fileno(), listener.fileno()])
            except OSError:
                raise _did_not_start(folder.name) from None


def _did_not_start(name: str) -> ContainmentError:
    return ContainmentError(
        f"The terminal host of session {name} did not start, so the session was stopped.",
        "Install containment again. If that does not help, please report this.",
    )
