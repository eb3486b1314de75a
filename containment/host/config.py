"""Reads and writes the settings: `config.toml`, `managed.toml` and a repository's `.containment.toml`."""

import contextlib
import fcntl
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli_w

from containment.directories import config_directory
from containment.errors import ContainmentError
from containment.files import write_atomically
from containment.host.config_files import (
    SETTINGS_FORMAT,
    display_path,
    parse_settings,
    read_content,
    stored_trust,
)
from containment.host.denied_paths import unsafe_patterns
from containment.host.team_policy import load_ceiling
from containment.policy import values
from containment.policy.ceiling import Ceiling
from containment.policy.flags import FORGOTTEN_ENV, flag_layers
from containment.policy.hatches import Kind, parse_grant, split_access
from containment.policy.levels import default_limits
from containment.policy.network_values import allow_rule
from containment.policy.policy import Policy
from containment.policy.rules import Rule
from containment.policy.settings import SETTINGS, read_settings, unknown_key
from containment.policy.stack import BUILT_IN, Layer, SettingsStack, changes_if_trusted
from containment.policy.values import ValueSource, normalise_key

REPOSITORY_FILE = ".containment.toml"
BUILT_IMAGE = "localhost/containment"  # what `containment image build` makes
_MANAGED_HEADING = "# Written by containment. Comments are not kept here: your own belong in config.toml.\n"
_SECTION_FIX = 'Write [repository."~/code/app"].'
_TABLES = ("env", "credentials", "tui.keys")  # settings whose own keys are the person's to choose


@dataclass(frozen=True)
class InterfaceSettings:
    theme: str = SETTINGS["tui.theme"].default  # empty leaves it to the front end
    prefix: str = SETTINGS["tui.prefix"].default
    keys: Mapping[str, str] = field(default_factory=dict)


def own_file() -> Path:
    return config_directory() / "config.toml"


def managed_file() -> Path:
    return config_directory() / "managed.toml"


def _read(path: Path) -> dict[str, Any]:
    return parse_settings(read_content(path), display_path(path))


def _own_layers(path: Path, document: Mapping[str, Any], root: Path | None) -> list[Layer]:
    """The layers of a personal file: its top level, then each section that holds `root`, nearest last."""
    source = ValueSource(display_path(path), path.parent, True, os.environ)
    general = {key: value for key, value in document.items() if normalise_key(key) != "repository"}
    fitting = []
    for sections in (document[key] for key in document if key not in general):
        if not isinstance(sections, dict) or not all(isinstance(it, dict) for it in sections.values()):
            raise ContainmentError(f"{source.origin}: repository: a section has no path.", _SECTION_FIX)
        for written, section in sections.items():
            origin = f"{source.origin} for {written}"
            if not written.startswith(("/", "~", "$")):
                raise ContainmentError(f"{origin}: that is not a full path.", _SECTION_FIX)
            folder = values.path(written, source)
            settings = read_settings(section, replace(source, origin=origin, folder=folder))
            if root and Path(os.path.realpath(root)).is_relative_to(real := os.path.realpath(folder)):
                fitting.append((len(real), Layer(origin, settings)))
    fitting.sort(key=lambda pair: pair[0])
    return [Layer(source.origin, read_settings(general, source)), *(layer for _, layer in fitting)]


def personal_layers(root: Path | None) -> list[Layer]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    # No container can run the programs of a host that is not Linux.
    image = {} if sys.platform == "linux" else {"image": BUILT_IMAGE}
    layers = [Layer(BUILT_IN, default_limits(memory, os.cpu_count() or 1) | image)]
    for path in (own_file(), managed_file()):
        layers += _own_layers(path, _read(path), root)
    return layers


class RepositoryFile:
    """The checkout's own settings. It is read once, so what is shown is what gets trusted."""

    def __init__(self, root: Path) -> None:
        self.content = read_content(root / REPOSITORY_FILE)
        self.answer = stored_trust(root, self.content) if self.content else None
        document = parse_settings(self.content, REPOSITORY_FILE)
        settings = read_settings(document, ValueSource(REPOSITORY_FILE, root, False, os.environ))
        self.refused = [key for key in settings if SETTINGS[key].personal]
        usable = {key: value for key, value in settings.items() if key not in self.refused}
        if objections := {grant: _objection(grant, root) for grant in usable.get("hatches.grants", ())}:
            self.refused += dict.fromkeys(filter(None, objections.values()))
            usable["hatches.grants"] = tuple(grant for grant in objections if not objections[grant])
        self.layer = Layer(REPOSITORY_FILE, usable, trusted=bool(self.answer))


def _objection(grant: str, root: Path) -> str | None:
    """Why a repository may not ask for this grant: its scripts and links can change once it is trusted."""
    wanted = parse_grant(grant)
    if wanted.kind is Kind.COMMAND:
        return "a command grant"
    if wanted.kind is Kind.PATH and Path(split_access(wanted.target)[0]).is_relative_to(root):
        return "a path grant within the repository"
    return None


def load_stack(
    root: Path, flags: Mapping[str, Any], ceiling: Ceiling | None = None
) -> tuple[SettingsStack, list[str]]:
    ceiling = load_ceiling() if ceiling is None else ceiling
    file = RepositoryFile(root)
    layers = [*personal_layers(root), file.layer, *flag_layers(flags, os.environ)]
    stack = SettingsStack(layers, ceiling)
    stack.cuts += _drop_denied_patterns(stack, root)
    notices = list(stack.cuts)
    if file.refused:
        refused = ", ".join(file.refused)
        notices.append(f"{REPOSITORY_FILE} cannot set {refused}: only {display_path(own_file())} can.")
    if file.content and (keys := changes_if_trusted(layers)):
        notices.append(
            f"{REPOSITORY_FILE} is not trusted, so it does not widen {', '.join(keys)}. "
            "To look at it: containment config trust"
        )
    given = stack.values["env"]
    notices += [
        f"{name} is not set here, so it is not set inside."
        for name, value in given.items()
        if value is None and name not in os.environ
    ]
    notices += [
        f"The value of {name} was not kept. To set it again: --env {name}=VALUE"
        for name in flags.get(FORGOTTEN_ENV, ())
        if name not in given
    ]
    return stack, notices


def _drop_denied_patterns(stack: SettingsStack, root: Path) -> Iterator[str]:
    for key in ("carry", "reveal"):
        if unsafe := unsafe_patterns(stack.ceiling, root, stack.values[key]):
            stack.values[key] = tuple(pattern for pattern in stack.values[key] if pattern not in unsafe)
            yield stack.ceiling.says(
                f"denies a path in this project, so it leaves out of {key}: {'; '.join(unsafe)}. "
                "Only a whole path beside the denied one, such as ./data, can be named"
            )


def load_policy(
    root: Path, flags: Mapping[str, Any], ceiling: Ceiling | None = None
) -> tuple[Policy, list[str]]:
    """The policy for a session in the checkout at `root`, and what the person should be told about it.

    What starts nothing, and must work even if the team's policy is unusable, passes `NO_CEILING`.
    """
    stack, notices = load_stack(root, flags, ceiling)
    policy = stack.policy(os.environ)
    is_teams = stack.origins["network.offline"] == stack.ceiling.origin  # then `cuts` has said so
    if (
        policy.offline
        and not is_teams
        and (unusable := [f"--{name}" for name in ("allow", "grant") if flags.get(name)])
    ):
        origin = stack.origins["network.offline"]
        notices.append(f"Offline ({origin}): {' and '.join(unusable)} cannot apply.")
    return policy, notices


def load_interface() -> InterfaceSettings:
    found = SettingsStack(personal_layers(Path.cwd())).values
    return InterfaceSettings(found["tui.theme"], found["tui.prefix"], found["tui.keys"])


def split_key(key: str) -> tuple[str, list[str]]:
    """The setting that a dotted key belongs to, and the key's parts as they are stored."""
    for name in _TABLES:
        if normalise_key(key).startswith(f"{name}."):
            rest = key[len(name) + 1 :]
            return name, [
                *name.split("."),
                *(normalise_key(rest) if name == "credentials" else rest).split("."),
            ]
    if (name := normalise_key(key)) not in SETTINGS:
        raise unknown_key(name)
    return name, name.split(".")


def is_list(key: str) -> bool:
    return SETTINGS[split_key(key)[0]].is_list


@contextlib.contextmanager
def _managed_table(parts: list[str], repository: Path | None) -> Iterator[dict[str, Any]]:
    """Yield one table of `managed.toml` to change. The file is saved only if all of it is still valid."""
    path, name = managed_file(), display_path(managed_file())
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        table = document = _read(path)
        for part in (["repository", str(repository)] if repository else []) + parts:
            if not isinstance(table := table.setdefault(part, {}), dict):
                raise ContainmentError(f"{name}: {part} is not a table.", "Set it as a whole.")
        yield table
        document = _without_empty_tables(document)
        _own_layers(path, document, None)
        try:
            content = (_MANAGED_HEADING + tomli_w.dumps({"format": SETTINGS_FORMAT} | document)).encode()
        except UnicodeEncodeError:
            raise ContainmentError(f"{name} can hold only UTF-8.", "Use a name that is.") from None
        write_atomically(Path(os.path.realpath(path)), content)
    finally:
        os.close(folder)


def _without_empty_tables(table: dict[str, Any]) -> dict[str, Any]:
    pruned = {key: _without_empty_tables(it) if isinstance(it, dict) else it for key, it in table.items()}
    return {key: value for key, value in pruned.items() if value != {}}


def set_managed(key: str, value: Any, repository: Path | None = None) -> None:
    """Write one setting, for every repository or for one. None removes it."""
    *tables, last = split_key(key)[1]
    with _managed_table(tables, repository) as table:
        if value is None:
            table.pop(last, None)
        else:
            table[last] = value


def add_managed(key: str, items: list[Any], repository: Path | None = None) -> None:
    """Add items to a list setting, keeping those that it has."""
    *tables, last = split_key(key)[1]
    with _managed_table(tables, repository) as table:
        present = table.get(last, [])
        present = present if isinstance(present, list) else [present]
        table[last] = present + [item for item in items if item not in present]


def pass_variables(names: list[str], repository: Path | None = None) -> None:
    """Make every later start pass these variables in. Only their names are stored, never their values."""
    with _managed_table([], repository) as table:
        present = table.get("env", {})
        if not isinstance(present, dict):  # `config set env` writes NAME[=VALUE], or a list of them
            read = values.variables(present, ValueSource(display_path(managed_file())))
            present = {name: True if value is None else value for name, value in read.items()}
        table["env"] = present | dict.fromkeys(names, True)


def is_managed(key: str, repository: Path) -> bool:
    return key in _read(managed_file()).get("repository", {}).get(str(repository), {})


def always_allow(target: str, *, downloads_only: bool) -> Rule:
    """Allow a host in every later session. The agent chose the name, so it must be a public one."""
    source = ValueSource(display_path(managed_file()))
    entry: dict[str, Any] = {"host": str(allow_rule(target, source).pattern), "private": False}
    if downloads_only:
        entry["downloads_only"] = True
    add_managed("network.allow", [entry])
    return allow_rule(entry, source)
