"""Starts the outermost process of a sandbox or a confined helper."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from containment.sandbox.base import TerminalSize


class Spawned(NamedTuple):
    pid: int
    streams: tuple[int, ...]
    handle: Any  # the library's object; `wait()` reaps the process


def spawn(command: Sequence[str], descriptors: Sequence[int], size: TerminalSize | None) -> Spawned:
    """Start it on a new terminal or on pipes, with no environment: /proc would show that to all inside."""
    if size:
        from containment.sandbox.pexpect_adapter import TerminalProcess  # late: see loading.py

        child = TerminalProcess(command, descriptors, size)
        assert child.pid
        return Spawned(child.pid, (os.dup(child.child_fd),), child)
    (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
    try:
        process = subprocess.Popen(
            command,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env={},
            cwd="/",
            pass_fds=descriptors,
            start_new_session=True,
        )
    finally:
        for descriptor in (stdin, stdout, stderr):
            os.close(descriptor)
    return Spawned(process.pid, (to_stdin, from_stdout, from_stderr), process)


class _ProcessGroup(subprocess.Popen[bytes]):
    def kill(self) -> None:
        """Kill the whole group: just after its start, bubblewrap's child would wait for ever otherwise."""
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)


def spawn_helper(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a process that dies with its parent. To the kernel that is a thread, so one waits for it."""
    started: Future[subprocess.Popen[bytes]] = Future()

    def parent() -> None:
        try:
            process = _ProcessGroup(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True, **options
            )
        except Exception as error:
            started.set_exception(error)
        else:
            started.set_result(process)
            process.wait()

    threading.Thread(target=parent, daemon=True).start()
    return started.result()
