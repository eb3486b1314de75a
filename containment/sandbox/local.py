"""The common base of the bubblewrap and Landlock sandboxes."""

import asyncio
import contextlib
import os
from collections.abc import Sequence

from containment.inside.linux import pidfd_open
from containment.policy.plan import Plan
from containment.sandbox.async_channel import readable
from containment.sandbox.base import Process, Sandbox, TerminalSize, Usage
from containment.sandbox.commands import InitClient, LocalProcess
from containment.sandbox.limits import LimitEnforcer
from containment.sandbox.spawning import Spawned


class LocalSandbox(Sandbox):
    """A sandbox whose processes descend from this one, with `inside.init` starting its commands."""

    process: LocalProcess
    _enforcer: LimitEnforcer  # made once init's pid is known

    def __init__(self, plan: Plan, outer: Spawned, commands: InitClient) -> None:
        self._plan = plan
        self._outer = outer
        self._commands = commands
        self._cleanup = contextlib.AsyncExitStack()
        self.process = commands.new(outer.streams)

    async def start(self) -> None:
        await self._commands.start(self.process, self._plan.command)

    async def exec(self, command: Sequence[str], size: TerminalSize | None) -> Process:
        process = self._commands.new()
        await self._commands.start(process, command, size)
        return process

    async def freeze(self) -> None:
        await asyncio.to_thread(self._enforcer.freeze)

    async def thaw(self) -> None:
        self._enforcer.thaw()

    def usage(self) -> Usage:
        return self._enforcer.poll()

    async def close(self) -> None:
        await self._cleanup.aclose()

    async def _abort(self) -> None:
        """Close a sandbox that failed to come up, and the streams that nobody has taken over."""
        await self.close()
        for stream in self._outer.streams:
            os.close(stream)

    async def _reap_outer(self) -> None:
        with open(pidfd_open(self._outer.pid), "rb", buffering=0) as ended:
            await readable(ended.fileno())
        self._outer.handle.wait()
        await self._commands.close()
