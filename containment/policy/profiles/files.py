"""The part of a profile that says which of an agent's files come into a sandbox."""

from dataclasses import dataclass, field

from containment.policy.profiles.accounts import EndpointSpec, Values, Words


@dataclass(frozen=True)
class FolderSpec:
    """Classifies the files in one of the agent's folders. Patterns start there; `*` stays within a name.

    A path belongs to the first of these lists that it fits. What fits none stays out, and is named.
    """

    private: Words = ()  # logins, history, other projects: never, whatever refers to them
    warm: Words = ()  # downloads that it needs, shown copy-on-write
    caches: Words = ()  # what it makes again
    own: Words = ()  # settings that the person wrote, so what they refer to comes too
    settings: Words = ()  # those that may be a stranger's, such as skills
    alike: Words = ()  # more folders that are laid out so


@dataclass(frozen=True)
class SettingsSpec:
    """A settings file of the agent's, which is read, cleared of secrets, adjusted and written inside."""

    file: str
    also: Words = ()  # other names for it, laid on top in this order
    siblings: str = ""  # a pattern for more files of this kind in its folder
    # More of this kind, which `set` leaves alone: patterns from HOME, /absolute, ./in/the/project,
    # ../above/it, and $VARIABLE or --option for one that holds such a file's path or its text.
    alike: Words = ()
    when: Values = field(default_factory=dict)  # a file that has other values here is passed over
    state: bool = False  # the agent keeps its own notes in it, so it is written only once
    keep: Words = ("*",)
    drop: Words = ()  # what cannot work inside; the person is told
    unset: Words = ()  # taken out, where that loses nothing
    set: Values = field(default_factory=dict)
    set_unless: dict[str, Values] = field(default_factory=dict)  # where that place is empty
    with_key: dict[str, Values] = field(default_factory=dict)  # defaults, where that provider has a key
    no_sandbox: Values = field(default_factory=dict)  # turns the agent's own sandbox off
    sandbox_by_default: bool = False
    variables: str = ""  # a table that the agent adds to its environment
    declined_keys: str = ""  # lists the endings of keys that the person told the agent not to use
    account: Words = ()  # keys without which the agent would turn to another account
    endpoints: tuple[EndpointSpec, ...] = ()
    # A path in any other place is named and stays out.
    paths: Words = ()  # name files or folders, from this file's folder
    project_paths: Words = ()  # the same, from the project
    commands: Words = ()  # hold command lines, whose scripts come along
    not_paths: Words = ()  # only speak of paths, as a rule that denies one does
    signed: Words = ()  # the agent trusts these by their hash, so no path in them is rewritten


def check_plain_path(name: str, example: str = ".config/agent") -> None:
    if not {"", ".", ".."}.isdisjoint(name.split("/")):
        raise ValueError(f"{name!r} must be a plain path from HOME, such as {example}")
