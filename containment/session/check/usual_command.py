"""Guesses the command that runs a project's tests, to offer it to a person who has set none."""

import os
from pathlib import Path

_COMMANDS = {"go.mod": "go test ./...", "Cargo.toml": "cargo test", "pom.xml": "mvn test"}


def usual_command(root: Path) -> str:
    """Return the test command of the project's toolchain. Empty unless exactly one is known to fit."""
    found = [command for name, command in _COMMANDS.items() if os.path.isfile(root / name)]
    return found[0] if len(found) == 1 else ""
