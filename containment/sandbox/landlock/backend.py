"""Checks that this kernel's Landlock is new enough, and starts sandboxes and helpers under it."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from containment import directories
from containment.errors import ContainmentError
from containment.host import system
from containment.inside import landlock
from containment.inside.channel import Channel
from containment.inside.syscall_proxy.filters import ARCHITECTURES
from containment.inside.syscall_proxy.loopback import choose_addresses
from containment.inside.syscall_proxy.protocol import FROM_PROXY
from containment.policy.backends import BACKENDS
from containment.policy.plan import Plan
from containment.sandbox.base import Backend, Helper, Sandbox, Strength, TerminalSize, Unavailable
from containment.sandbox.filesystem import helper_plan
from containment.sandbox.landlock import rules
from containment.sandbox.landlock.sandbox import LandlockSandbox, first_process, not_started, strength

_SPECIAL_IN_SETTINGS = frozenset(':"\\\n')


class Landlock(Backend):
    name = "landlock"
    has_mounts = BACKENDS[name].mounts

    @property
    def version(self) -> int:
        if os.uname().machine not in ARCHITECTURES:
            raise Unavailable(
                f"The landlock backend does not know the system calls of {os.uname().machine}.",
                "Use another backend.",
            )
        if (found := landlock.version()) < landlock.TRUNCATE_SINCE:
            raise Unavailable(
                "This kernel's Landlock cannot stop a file from being emptied."
                if found
                else "This kernel has no Landlock, or it is turned off.",
                "Use Linux 6.2 or newer, with landlock among the modules in lsm= on its command line.",
            )
        return found

    def probe(self) -> Strength:
        if not _SPECIAL_IN_SETTINGS.isdisjoint(state := str(directories.state_directory())):
            raise Unavailable(
                f"{state!r} cannot be written in PATH or in an agent's settings.",
                "Set XDG_STATE_HOME to a path with no colon, quote or backslash.",
            )
        try:
            helper = _LandlockHelper("probes", (), (), self.version)
        except OSError as error:
            raise not_started(str(error)) from None
        with helper.process, contextlib.closing(helper.proxy):
            first_process(helper.proxy.receive())
        return strength(self.version)

    async def create(self, plan: Plan, size: TerminalSize | None, scratch: Path) -> Sandbox:
        rules.check_mounts(plan.mounts)
        if plan.image:
            raise ContainmentError("The landlock backend takes no image.", "Use a container backend.")
        return await LandlockSandbox.create(plan, self.version, size, scratch)

    def confine(self, program: str, *, readable: Sequence[Path], writable: Sequence[Path]) -> Helper:
        return _LandlockHelper(program, readable, writable, self.version)


class _LandlockHelper:
    """A confined helper. Its syscall proxy ends it when the channel closes, even if this process dies."""

    def __init__(
        self, program: str, readable: Sequence[Path], writable: Sequence[Path], version: int
    ) -> None:
        plan = helper_plan(system.system(), readable, writable, git=True)
        settings = rules.proxy_settings(plan, version, choose_addresses(), program)
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                rules.syscall_proxy_command(theirs.fileno()),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=plan.environment,
                cwd="/",
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.stdin, self.stdout = self.process.stdin, self.process.stdout
        self.proxy = Channel(ours, FROM_PROXY)
        self.proxy.send(settings)

    def kill(self) -> None:
        self.proxy.close()

    def wait(self, timeout: float | None = None) -> int:
        return self.process.wait(timeout)
