"""Reads from a command's parser what completion needs, and keeps that in a memo."""

import contextlib
from pathlib import Path
from typing import Any

from containment import memo
from containment.cli.commands import COMMANDS
from containment.cli.main import parser_for
from containment.directories import PACKAGE
from containment.host.agents.catalog import install_folder, profile_files, profile_folders
from containment.policy.backends import BACKENDS
from containment.policy.hatches import Kind
from containment.policy.levels import LEVELS


def remember_grammar(command: str | None, file: str) -> dict[str, Any]:
    with contextlib.suppress(OSError):
        Path(file).parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        Path(file).parent.mkdir(exist_ok=True)
    module = COMMANDS[command].module if command else "options"
    code = PACKAGE / "cli", PACKAGE / f"cli/{module}.py"  # a checkout changes with no new installation
    return memo.remember(file, (*code, *profile_folders()), lambda: _grammar(command))


def _grammar(command: str | None) -> dict[str, Any]:
    """Each option has the values to offer after it, or None if it takes none."""
    actions, values = parser_for(command)._actions, {"level": [*LEVELS], "backend": [*BACKENDS]}
    first = next((action for action in actions if not action.option_strings), None)
    return {
        "options": {
            name: None if action.nargs == 0 else list(action.choices or values.get(action.dest, ()))
            for action in actions
            for name in action.option_strings
        },
        "takes_name": command in ("check", "exec", "grant") or bool(first and first.metavar == "NAME"),
        "first": list((first and first.choices) or ()),
        "kinds": list(Kind),
        "agents": {name: str(install_folder(name) / "bin") for name in profile_files()},
    }
