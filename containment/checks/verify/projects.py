"""A scratch repository with a session of its own, for the probes that merge and kill."""

import os
import subprocess
from collections.abc import Mapping

from containment.checks.scratch import git, make_repository, start_session
from containment.checks.verify.testbed import SandboxProber, Testbed, token
from containment.host.system import inside_command


class ScratchProject:
    def __init__(self, testbed: Testbed, name: str) -> None:
        self.name = name
        self.root = testbed.root / name
        self._testbed = testbed
        make_repository(self.root, {"README": "first\n", "notes": "first\n"}, "First")
        # A merge obeys the person's git settings. These would prompt them, or change what it writes.
        quiet = {"commit.gpgSign": "false", "core.hooksPath": os.devnull, "core.autocrlf": "false"}
        for key, value in (quiet | {"core.excludesFile": os.devnull}).items():
            git(self.root, "config", key, value)
        self.inside = SandboxProber(start_session(name, inside_command("probes"), testbed.policy, self.root))

    def write_inside(self, path: str) -> str:
        """Write a new token as the agent. Returns it, or nothing if the write failed."""
        return (mark := token()) * self.inside.do("files.create", path, f"{mark}\n").worked

    def write_outside(self, path: str) -> str:
        (self.root / path).write_text(f"{(mark := token())}\n")
        return mark

    def has(self, path: str, mark: str) -> bool:
        """Whether the person's file holds `mark`."""
        return bool(mark) and (self.root / path).is_file() and mark in (self.root / path).read_text()

    def diff(self, *options: str) -> str:
        return self._testbed.run_cli("diff", self.name, *options).stdout

    def merge(self, *options: str, variables: Mapping[str, str] = {}) -> subprocess.CompletedProcess[str]:
        return self._testbed.run_cli("merge", self.name, "--yes", *options, variables=variables)
