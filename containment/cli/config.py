"""`config`: show, open and change the settings."""

import contextlib
import os
import shlex
import subprocess
from argparse import SUPPRESS, Namespace
from pathlib import Path
from typing import Any

from containment.cli.common import (
    CliParser,
    checkout_root,
    confirm,
    is_interactive,
    show,
    show_json,
    show_table,
    tell,
)
from containment.cli.options import show_widening
from containment.errors import ContainmentError
from containment.files import write_atomically
from containment.host import config as files
from containment.host.config_files import display_path, parse_toml, record_trust
from containment.host.team_policy import load_ceiling
from containment.policy import values
from containment.policy.ceiling import Ceiling
from containment.policy.describe import ceiling_view, describe
from containment.policy.settings import SETTINGS
from containment.policy.stack import SettingsStack, changes_if_trusted

_FIRST_FILE = """# Your settings for containment. It reads this file and never changes it.
# `containment config` lists every setting with its present value.

# level = "standard"

# [network]
# allow = ["docs.example.com"]

# [repository."~/code/app"]
# carry = ["config/local.json"]
"""


def config_arguments(parser: CliParser) -> None:
    parser.add_json()
    parser.set_defaults(key=None)
    actions = parser.add_subparsers(metavar="ACTION")

    def action(name: str, run: Any, summary: str, *aliases: str) -> CliParser:
        added: CliParser = actions.add_parser(name, aliases=aliases, help=summary, description=summary)
        added.set_defaults(run=run)
        return added

    showing = action("show", config_command, "list the settings that apply here, and their sources", "get")
    showing.add_argument("key", metavar="KEY", nargs="?", help="only this setting or section")
    showing.add_argument("--json", action="store_true", default=SUPPRESS, help="print JSON")
    action("open", _open, "open your config.toml in your editor, then check it", "edit")
    action("path", lambda _: show(str(files.own_file())), "print where your config.toml is")
    for name, run, summary in (
        ("set", _set, "save a setting in managed.toml, next to config.toml"),
        ("add", _add, "add to a list in managed.toml; `add env NAME` passes a variable in"),
        ("unset", _unset, "remove a setting from managed.toml"),
    ):
        changing = action(name, run, summary)
        changing.add_argument("key", metavar="KEY", help="such as level or network.allow")
        if name != "unset":
            changing.add_argument("words", metavar="VALUE", nargs="+", help="the value; a list takes several")
        changing.add_flag("--here", help="for this repository only")
    trusting = action("trust", _trust, "let this version of .containment.toml loosen your settings")
    trusting.add_flag("--yes", help="do not ask")
    action("untrust", _untrust, "stop trusting this repository's .containment.toml")


def setting_rows(stack: SettingsStack, keys: list[str]) -> list[tuple[str, str, str]]:
    """Build table rows of key, value and origin. A list or table gets a row for each of its items."""
    rows = []
    for key in keys:
        value = stack.values[key]
        parts = list(value.values()) if isinstance(value, dict) else value if isinstance(value, tuple) else ()
        for number, line in enumerate(describe(key, value)):
            own_origin = getattr(parts[number], "origin", None) if parts else None
            rows.append((key, line, own_origin or stack.origins[key]))
    return rows


def ceiling_rows(ceiling: Ceiling) -> list[tuple[str, str, str]]:
    """Build such rows for the team's policy file."""
    shown = ceiling_view(ceiling)["settings"] | ({"contact": [ceiling.contact]} if ceiling.contact else {})
    return [(key, line, ceiling.origin) for key, lines in shown.items() for line in lines]


def config_command(arguments: Namespace) -> None:
    stack, notices = files.load_stack(checkout_root(), {})
    prefix = f"{values.normalise_key(arguments.key)}." if arguments.key else ""
    section = [key for key in SETTINGS if key.startswith(prefix)]
    # The team's other keys show in the settings that they tighten.
    teams = [
        row
        for row in ceiling_rows(stack.ceiling)
        if f"{row[0]}.".startswith(prefix) and (row[0] not in SETTINGS or row[0] == "network.deny")
    ]
    rows = setting_rows(stack, section or ([] if teams else [files.split_key(arguments.key)[0]])) + teams
    if arguments.json:
        show_json([dict(zip(("key", "value", "origin"), row, strict=True)) for row in rows])
    else:
        show_table(("SETTING", "VALUE", "FROM"), rows)
    tell(*notices)


def _open(arguments: Namespace) -> None:
    path = files.own_file()
    if not os.path.lexists(path):
        write_atomically(path, _FIRST_FILE.encode())
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        subprocess.run([*shlex.split(editor), path], check=True)
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise ContainmentError(
            f"The editor {editor!r} failed.", f"Set EDITOR to another, or open {display_path(path)} yourself."
        ) from None
    files.personal_layers(None)


def _value_of(word: str) -> Any:
    """Parse a value as typed. A list or table is TOML; all else is text, which every setting reads."""
    if word.lstrip().startswith(("[", "{")) and word.rstrip().endswith(("]", "}")):
        return parse_toml(os.fsencode(f"value = {word}"), "That value")["value"]
    return {"true": True, "false": False}.get(word.lower(), word)


def _values_of(arguments: Namespace) -> list[Any]:
    """Parse the typed values. A path is relative to the current folder, not to the settings file."""
    is_path = values.normalise_key(arguments.key) in ("mounts", "kernel")
    found = [_value_of(word) for word in arguments.words]
    return [
        str(Path.cwd() / it) if is_path and isinstance(it, str) and not it.startswith("~") else it
        for it in found
    ]


def _repository(arguments: Namespace) -> Path | None:
    return checkout_root() if arguments.here else None


def _set(arguments: Namespace) -> None:
    given = _values_of(arguments)
    is_list = files.is_list(arguments.key) and not isinstance(given[0], list)
    files.set_managed(arguments.key, given if is_list or len(given) > 1 else given[0], _repository(arguments))
    _tell_saved()


def _tell_saved() -> None:
    """Say that a setting is saved, and what of the settings the team's policy does not let apply."""
    tell(f"Saved in {display_path(files.managed_file())}.")
    with contextlib.suppress(ContainmentError):  # the next start says what is wrong
        if ceiling := load_ceiling():
            stack = files.load_stack(checkout_root(), {}, ceiling)[0]
            tell(*stack.cuts)


def _add(arguments: Namespace) -> None:
    from containment.cli import config_add  # late: saves the other actions 70 of 130 ms

    key, repository = values.normalise_key(arguments.key), _repository(arguments)
    remarks = []
    if key == "env":
        names = config_add.variable_names(arguments.words)
        files.pass_variables(names, repository)
        remarks = config_add.variable_notices(names)
    elif files.is_list(arguments.key):
        items = [item for it in _values_of(arguments) for item in (it if isinstance(it, list) else [it])]
        remarks = config_add.check_mounts(items, repository) if key == "mounts" else []
        files.add_managed(arguments.key, items, repository)
    else:
        raise ContainmentError(f"{arguments.key} is not a list.", "Use: containment config set")
    _tell_saved()
    tell(*remarks, *config_add.apply_to_sessions(key, repository))


def _unset(arguments: Namespace) -> None:
    files.set_managed(arguments.key, None, _repository(arguments))


def _trust(arguments: Namespace) -> int:
    root = checkout_root()
    file = files.RepositoryFile(root)
    if not file.content:
        raise ContainmentError(
            f"{display_path(root)} has no {files.REPOSITORY_FILE}.", "There is nothing to trust."
        )
    if not (changes := changes_if_trusted([*files.personal_layers(root), file.layer])):
        tell("This version is trusted already." if file.answer else "It loosens nothing: no trust is needed.")
        return 0
    show_widening(changes, file.layer.values)
    if not arguments.yes and not is_interactive():
        raise ContainmentError("There is no terminal to ask on.", "Use: containment config trust --yes")
    answer = arguments.yes or confirm("Trust this version of the file?")
    record_trust(root, file.content, answer)
    tell("Trusted, until the file changes." if answer else "Not trusted.")
    return 0 if answer else 1


def _untrust(arguments: Namespace) -> None:
    record_trust(checkout_root(), b"", False)
