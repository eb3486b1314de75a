"""The `command` hatch: runs one exact command line once on the host."""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from containment import code_snapshot, directories
from containment.errors import ContainmentError
from containment.host.system import python
from containment.policy.hatches import Kind
from containment.policy.plan import Plan
from containment.sandbox import listeners, processes
from containment.sandbox.async_channel import readable
from containment.sandbox.commands import InitClient
from containment.session.hatches.grants import Grant, Proposal

MAX_OUTPUT = 1 << 20  # of each stream; the end is kept
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG")
_PATH_LIKE = re.compile(r"""[^\s=:,;'"@<>|&()`]+""")


class HostCommandResult(NamedTuple):
    status: int
    stdout: bytes
    stderr: bytes
    left_running: bool


class HostCommands:
    """Proposes and runs host commands. It refuses any that names a path which the agent can write."""

    def __init__(self, checkout: Path, agent_writable: Callable[[], Iterable[Path]]) -> None:
        self._checkout = checkout
        self._agent_writable = agent_writable
        self._runs: dict[str, Callable[[], asyncio.Task[HostCommandResult]]] = {}

    def propose(self, target: str) -> Proposal:
        words = shlex.split(target)
        program = self._find(words[0])
        self._check([program or words[0], *words[1:]])

        async def open_(grant: Grant) -> str:
            if not program:
                raise ContainmentError(f"The host has no command {words[0]!r}.", "Deny this request.")
            self._check([program, *words[1:]])
            running: list[asyncio.Task[HostCommandResult]] = []

            def run_once() -> asyncio.Task[HostCommandResult]:
                if not running:
                    self._check([program, *words[1:]])
                    running.append(asyncio.create_task(self._run(grant, [program, *words[1:]])))
                return running[0]

            self._runs[grant.id] = run_once
            grant.stack.callback(self._runs.pop, grant.id, None)
            return f"runs once, on: containment request command {target}"

        detail = f"{program}, in {self._checkout}" if program else "no such command on the host"
        return Proposal(
            Kind.COMMAND, target, open_, detail, ("It runs on the host, outside the sandbox, as you.",)
        )

    def is_claimable(self, grant: Grant) -> bool:
        return grant.id in self._runs

    async def result(self, grant: Grant) -> HostCommandResult:
        """Run the grant's command, or wait for the run that an earlier client started."""
        return await asyncio.shield(self._runs[grant.id]())

    def delivered(self, grant: Grant, result: HostCommandResult) -> None:
        self._runs.pop(grant.id, None)
        if not result.left_running:  # what it left may run until the deadline
            grant.use_up()

    def _find(self, name: str) -> str | None:
        absolute = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
        return shutil.which(str(self._checkout / name) if "/" in name else name, path=absolute)

    def _check(self, words: Sequence[str]) -> None:
        if re.search(r"(^|[\s/;&|(`'\"]|-m)containment['\"]?(\s+-*[a-z]|\s*$)", " ".join(words)):
            raise ContainmentError(
                "containment itself cannot be run through a grant.", "Ask for the thing itself."
            )
        writable = [folder.resolve() for folder in (directories.state_directory(), *self._agent_writable())]
        pieces = {*words, *(piece for word in words for piece in _PATH_LIKE.findall(word))}
        pieces |= {piece[2:] for piece in pieces if re.match(r"-\w.", piece)}  # as in -f/some/file
        for piece in pieces:
            path = Path(os.path.realpath(self._checkout / os.path.expanduser(piece)))
            if folder := next((folder for folder in writable if path.is_relative_to(folder)), None):
                raise ContainmentError(
                    f"The command's {piece!r} leads into {folder}, which the agent can write.",
                    "Merge the change first, then run the command on your checkout.",
                )

    async def _run(self, grant: Grant, words: Sequence[str]) -> HostCommandResult:
        """Run a command under its own init, which ends all of its processes when the grant ends."""
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        ours, theirs = socket.socketpair()
        with theirs:
            init = subprocess.Popen(
                [python(), "-I", "-S", code_snapshot.package() / "inside", "init", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        commands = InitClient(ours, Plan("command", (), self._checkout, environment))
        grant.stack.push_async_callback(asyncio.to_thread, init.wait)
        grant.stack.push_async_callback(commands.close)
        await commands.configure({}, {})
        command = commands.new()
        await commands.start(command, words)
        os.close(command.streams[0])
        outputs = bytearray(), bytearray()
        for stream, output in zip(command.streams[1:], outputs, strict=True):
            os.set_blocking(stream, False)
            grant.stack.callback(os.close, stream)
            grant.stack.push_async_callback(listeners.cancel, asyncio.create_task(_collect(stream, output)))
        status = await command.wait()
        if grant.is_open:
            for stream, output in zip(command.streams[1:], outputs, strict=True):
                _read(stream, output)
        return HostCommandResult(
            status, bytes(outputs[0]), bytes(outputs[1]), len(processes.process_tree(init.pid)) > 1
        )


async def _collect(stream: int, output: bytearray) -> None:
    while _read(stream, output):
        await readable(stream)


def _read(stream: int, output: bytearray) -> bool:
    """Add what can be read now to `output`. Returns False at the end of the stream."""
    with contextlib.suppress(BlockingIOError):
        data = os.read(stream, MAX_OUTPUT)
        output += data
        del output[:-MAX_OUTPUT]
        return bool(data)
    return True
