"""Guesses the command that runs a project's tests, to offer it to a person who has set none."""

import contextlib
import os
from pathlib import Path

from containment.errors import ContainmentError
from containment.session.check.result import CheckResult
from containment.session.handle import Session

_COMMANDS = {"go.mod": "go test ./...", "Cargo.toml": "cargo test", "pom.xml": "mvn test"}
_COMMANDS |= {it: it for it in (".venv/bin/pytest", "venv/bin/pytest")}


def usual_command(root: Path) -> str:
    """Return the command last typed for this project, or else its toolchain's if exactly one fits."""
    if typed := _typed_checks(root):
        return max(typed, key=lambda it: it.started).command_line
    found = [command for name, command in _COMMANDS.items() if os.path.isfile(root / name)]
    return found[0] if len(found) == 1 else ""


def _typed_checks(root: Path) -> list[CheckResult]:
    found = []
    for session in Session.all_with_damaged():
        with contextlib.suppress(ContainmentError):
            if Path(session.record.repository) != root:
                continue
            if (result := CheckResult.load(session.folder)) and result.is_typed:
                found.append(result)
    return found
