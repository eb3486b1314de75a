"""The schema and parser of agent profiles and model providers. The TOML files here are the data.

profile   one agent: its hosts, its files, how to resume and install it
provider  a service that takes a key: where, and in which header
place     a dotted path into a JSON, TOML or YAML document; `*` is any name, `{root}` the checkout
"""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from containment.errors import ContainmentError
from containment.policy.hosts import HostPattern
from containment.policy.profiles.accounts import Accounts, Hosts, Words
from containment.policy.profiles.files import FolderSpec, SettingsSpec, check_plain_path
from containment.policy.profiles.memory import MemorySpec
from containment.policy.profiles.signs import Sign

FORMAT = 1

Record = TypeVar("Record")


@dataclass(frozen=True)
class Resume:
    """How to make an agent continue its last conversation."""

    arguments: Words = ()
    conversations: str = ""  # a pattern for files named by their ids; the newest follows `arguments`
    asked_by: Words = ()  # the agent's own options that ask to resume
    # Of the first command line only these options are repeated, so a prompt never is.
    switches: Words = ()
    options: Words = ()  # with one value
    lists: Words = ()  # with several


@dataclass(frozen=True)
class Install:
    """How to install an agent. The first way that works here is used; `{processor}` is x64 or arm64."""

    npm: str = ""
    program: str = ""  # its path in that package, if the package does not name it
    pip: str = ""
    archive: str = ""  # the URL of a tar file that holds the program
    hosts: Hosts = ()  # those that serve it


@dataclass(frozen=True)
class Profile(Accounts):
    """All that is known about one agent. File names are relative to HOME."""

    arguments: Words = ()  # put before the person's
    environment: dict[str, str] = field(default_factory=dict)
    # Patterns for variables: those that come along, those that stay out unnamed, and all that are its own.
    pass_variables: Words = ()
    private_variables: Words = ()
    own_variables: Words = ()
    path_variables: Words = ()  # they name files or folders, which come along
    path_options: Words = ()  # the same, on its command line
    variable_files: Words = ()  # NAME=VALUE lines that the agent loads
    moved: dict[str, str] = field(default_factory=dict)  # where a file is on the host, if $NAME is set
    folder_variables: dict[str, str] = field(default_factory=dict)  # each adds a folder: its name inside
    folders: dict[str, FolderSpec] = field(default_factory=dict)
    copy: Words = ()  # patterns for settings outside those
    project: Words = ()  # its files in a project, which come along where git ignores them
    parents: Words = ()  # those that it reads in the folders above a project
    stubs: dict[str, str] = field(default_factory=dict)  # files that spare the agent a download
    stubs_unless: Words = ()  # patterns for files that need that download after all
    instructions: Words = ()  # the first that exists is extended, and written under the first name
    settings: tuple[SettingsSpec, ...] = ()
    memory: tuple[MemorySpec, ...] = ()
    resume: Resume = field(default_factory=Resume)
    install: Install | None = None
    headless: Words = ()  # arguments with which it does one task and exits
    signs: tuple[Sign, ...] = ()  # the first that is found gives its activity

    def __post_init__(self) -> None:
        files = [settings.file for settings in self.settings] + [login.file for login in self.logins]
        for name in (*files, *self.copy, *self.instructions, *self.stubs, *self.stubs_unless):
            check_plain_path(name)
        for name in (*self.folders, *self.project, *self.parents, *self.folder_variables.values()):
            check_plain_path(name.removeprefix("/") if name in self.folders else name)


def parse(kind: type[Record], table: Mapping[str, Any], origin: str) -> Record:
    """Build a `kind` from a TOML table, with every key and type checked."""
    try:
        record: Record = _build(kind, table, "")
    except (ValueError, ContainmentError) as error:
        problem = error.cause if isinstance(error, ContainmentError) else f"{error}."
        raise ContainmentError(f"{origin}: {problem}", "docs/profiles.md lists a profile's keys.") from None
    return record


def _build(kind: Any, value: Any, place: str) -> Any:
    def expect(wanted: type, description: str) -> None:
        if not isinstance(value, wanted):
            raise ValueError(f"`{place}` must be {description}")

    if kind is Any:
        return value
    if isinstance(kind, UnionType):
        return _build(get_args(kind)[0], value, place)
    if kind is HostPattern:
        return HostPattern.parse(_build(str, value, place), frozenset({443}))
    if get_origin(kind) is tuple:
        expect(list, "a list")
        return tuple(_build(get_args(kind)[0], item, f"{place}[]") for item in value)
    if get_origin(kind) is dict:
        expect(dict, "a table")
        return {key: _build(get_args(kind)[1], item, f"{place}.{key}") for key, item in value.items()}
    if not is_dataclass(kind):
        expect(kind, "text" if kind is str else "true or false")
        return value
    expect(dict, "a table")
    prefix = f"{place}." if place else ""
    known = {each.name: each for each in fields(kind)}
    for key in value.keys() - known.keys():
        raise ValueError(f"`{prefix}{key}` is not a key of a profile")
    for key, each in known.items():
        if key not in value and each.default is MISSING and each.default_factory is MISSING:
            raise ValueError(f"`{prefix}{key}` is missing")
    return kind(**{key: _build(known[key].type, item, prefix + key) for key, item in value.items()})  # type: ignore[operator]
