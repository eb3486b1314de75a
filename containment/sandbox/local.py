"""What the sandboxes share whose processes are this user's own children."""

import asyncio
import contextlib
from collections.abc import Sequence

from containment.policy.plan import Plan
from containment.sandbox.base import Process, Sandbox, TerminalSize, Usage
from containment.sandbox.commands import InitClient, LocalProcess
from containment.sandbox.limits import LimitEnforcer
from containment.sandbox.spawning import Spawned


class LocalSandbox(Sandbox):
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
