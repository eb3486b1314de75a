"""All use of pexpect: starting a process on a terminal, and waiting for what a process prints."""

import os
import signal
from collections.abc import Sequence
from typing import Any

import pexpect
from pexpect.fdpexpect import fdspawn

from containment.sandbox.base import TerminalSize


class TerminalProcess(pexpect.spawn):  # type: ignore[type-arg]
    """A process on a new terminal, which inherits `descriptors` and has an empty environment."""

    def __init__(self, command: Sequence[str], descriptors: Sequence[int], size: TerminalSize) -> None:
        self._descriptors = descriptors
        dimensions = size.rows, size.columns
        super().__init__(
            command[0], list(command[1:]), env={}, cwd="/", dimensions=dimensions, preexec_fn=self._in_child
        )
        os.set_inheritable(self.child_fd, False)

    def _spawnpty(self, args: list[str], **options: Any) -> Any:
        """Overrides a private method of pexpect's, which has no public way to pass descriptors."""
        return super()._spawnpty(args, **options, pass_fds=self._descriptors)  # type: ignore[misc]

    def _in_child(self) -> None:
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):  # these are meant for the command
            signal.signal(number, signal.SIG_IGN)
        for descriptor in self._descriptors:
            os.set_inheritable(descriptor, True)


def read_until(stream: int, timeout: float, *ready: str) -> tuple[bool, str]:
    """Read to a `ready` text, the stream's end or the timeout. Returns whether it came, and all before it."""
    reader = fdspawn(stream, timeout=timeout, encoding="utf-8", codec_errors="replace", use_poll=True)
    found = reader.expect_exact([*ready, pexpect.EOF, pexpect.TIMEOUT])
    return found < len(ready), str(reader.before)
