"""Finds bubblewrap, checks which options it has, and starts sandboxes and helpers with it."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from containment.host import system
from containment.inside import landlock
from containment.policy.plan import Plan
from containment.sandbox.base import Backend, Creating, Helper, Sandbox, Strength, TerminalSize, Unavailable
from containment.sandbox.bwrap.arguments import Arguments
from containment.sandbox.bwrap.diagnosis import INSTALL, explain, strength
from containment.sandbox.bwrap.start import StartedBubblewrap, start_bubblewrap
from containment.sandbox.filesystem import helper_plan
from containment.sandbox.spawning import spawn_helper


class Bubblewrap(Backend):
    name = "bwrap"
    _trial: subprocess.Popen[bytes] | None = None

    @functools.cached_property
    def _program(self) -> str:
        if not (program := shutil.which("bwrap")):
            raise Unavailable("bubblewrap is not installed.", INSTALL)
        return os.path.abspath(program)

    @functools.cached_property
    def _options(self) -> frozenset[str]:
        result = subprocess.run([self._program, "--help"], capture_output=True, text=True, errors="replace")
        options = frozenset(re.findall(r"--[a-z0-9-]+", result.stdout))
        if result.returncode:
            raise explain(result.stderr)
        if "--perms" not in options:
            raise Unavailable(f"{self._program} is older than bubblewrap 0.5.", INSTALL)
        return options

    def start_probe(self) -> None:
        self._trial = self._start_trial()

    def probe(self) -> Strength:
        trial, self._trial = self._trial or self._start_trial(), None
        _, said = trial.communicate()
        if trial.returncode:
            raise explain(said.decode(errors="replace"))
        return strength(landlock.version())

    def _start_trial(self) -> subprocess.Popen[bytes]:
        plan = helper_plan(system.system(bare=True), (), (), git=False)
        with Arguments(plan, self._options) as arguments:
            return subprocess.Popen(
                [self._program, *arguments.words, "--", "/bin/sh", "-c", ":"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={},
                pass_fds=arguments.descriptors,
            )

    def create(self, plan: Plan, size: TerminalSize | None, scratch: Path) -> Creating:
        return self._finish_creating(start_bubblewrap(self._program, self._options, plan, size), plan, size)

    async def _finish_creating(
        self, started: StartedBubblewrap, plan: Plan, size: TerminalSize | None
    ) -> Sandbox:
        from containment.sandbox.bwrap.sandbox import BubblewrapSandbox  # loads while init starts

        try:
            return await BubblewrapSandbox.create(started, plan)
        except Unavailable as error:
            if "overlay" not in error.cause.lower():
                raise
        # Some file systems cannot carry an overlay. Read-only is tighter, and is reported.
        started = start_bubblewrap(self._program, self._options - {"--overlay"}, plan, size)
        return await BubblewrapSandbox.create(started, plan)

    def confine(self, program: str, *, readable: Sequence[Path], writable: Sequence[Path]) -> Helper:
        plan = helper_plan(system.system(bare=True), readable, writable, git=True)
        with Arguments(plan, self._options) as arguments:
            return spawn_helper(
                [self._program, *arguments.words, "--", *system.inside_command(program)],
                stderr=subprocess.DEVNULL,
                env=plan.environment,
                pass_fds=arguments.descriptors,
            )
