"""Runs another `containment` command from a TUI, which has threads and so cannot fork a supervisor."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from containment.directories import PACKAGE
from containment.errors import ContainmentError

DETACH = "--detach", "--await-view"
# Not `-m`, which would import from the project's folder first, and run what a repository has put there.
_MAIN = "import sys; sys.path.append(sys.argv.pop(1)); from containment.cli.main import main; main()"


class DetachedStart(NamedTuple):
    name: str
    notices: str


def own_command(words: Sequence[str]) -> list[str]:
    """The command line that runs `containment WORDS…` from this installation."""
    return [sys.executable, "-P", "-c", _MAIN, str(PACKAGE.parent), *words]


def without_prefixes(said: str) -> str:
    """The notices and errors in what such a command wrote to stderr."""
    return "\n".join(line.removeprefix("containment: ").removeprefix("  ") for line in said.splitlines())


def start_detached(words: Sequence[str], folder: str) -> DetachedStart:
    """Run `containment WORDS…` in a folder, and wait until it has started its session."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:  # they outlast this TUI
        status = subprocess.call(
            own_command(words),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
        output.seek(0)
        errors.seek(0)
        name, said = output.read().decode().strip(), errors.read().decode(errors="replace")
    said = without_prefixes(said)
    if status or not name:
        raise ContainmentError(said or f"containment ended with status {status}, and did not say why.")
    return DetachedStart(name, said)


def resume_detached(name: str, project: str, *options: str) -> DetachedStart:
    """Resume a session from its project's folder. If that has moved, the command says what to do."""
    folder = project if os.path.isdir(project) else os.curdir
    return start_detached(["resume", *DETACH, *options, name], folder)
