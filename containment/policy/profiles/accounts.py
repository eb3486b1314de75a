"""The part of a profile that says which services an agent talks to, and with which keys and logins."""

from dataclasses import dataclass, field
from typing import Any

from containment.policy.hosts import HostPattern

Words = tuple[str, ...]
Hosts = tuple[HostPattern, ...]
Values = dict[str, Any]  # by place


@dataclass(frozen=True)
class Provider:
    hosts: Hosts = ()
    variables: Words = ()  # each may hold a key
    url_variables: Words = ()  # the first that is set replaces `hosts`, and moves `paths` below it
    headers: Words = ("authorization",)
    paths: Words = ("/*",)  # "METHOD PATH", or a path alone for every method
    prefix: str = ""  # of a placeholder, for clients that check a key's shape
    command: Words = ()  # prints the key
    needs_grant: bool = False
    on_choice: bool = False  # it is unknown until a profile names it, or the agent's own switch does
    public_keys: Words = ()  # fixed words that it takes in place of a key
    subscription: bool = False  # it is paid for by the month, not by the token


@dataclass(frozen=True)
class EndpointSpec:
    """Where a settings file describes model providers or MCP servers. Places start at one's table."""

    at: str = ""
    model: bool = False
    provider: str = ""  # if not the table's name
    paths_of: str = ""  # the provider whose paths bind a key that has no list of its own
    url: Words = ()
    key: str = ""
    key_variable: str = ""  # names a variable that holds the key
    key_command: str = ""  # a line of shell that prints the key
    headers: str = ""
    header_variables: str = ""
    program: str = ""  # starts a local server
    # For each of the provider's own tools, what stops the agent from offering it where it would be refused.
    without_tool: dict[str, Values] = field(default_factory=dict)


@dataclass(frozen=True)
class Refresh:
    """How an OAuth login is renewed, and the places in its file that the answer goes to."""

    url: str
    token: str
    parameters: dict[str, str] = field(default_factory=dict)
    from_program: dict[str, str] = field(default_factory=dict)  # parameters, as patterns in the agent's code
    basic: str = ""  # a public client's fixed password, sent with `client_id` as a Basic login
    form: bool = False  # else JSON
    expires: str = ""  # in milliseconds; without it, the access token is a JWT that says
    refreshed: str = ""  # an ISO time
    identity: str = ""  # a JWT; it comes along without its signature
    locks: Words = ()  # folders that the agent makes while it refreshes


@dataclass(frozen=True)
class Login:
    """A secret in one of the agent's JSON files. Inside, the file holds only what is named here."""

    file: str
    secret: str
    provider: str = ""  # if not the name that `*` stands for in `secret`
    paths_of: str = ""  # as in an EndpointSpec
    keep: Words = ()
    set: Values = field(default_factory=dict)
    or_key: bool = False  # where the file has no login, the provider's key from elsewhere is put here
    refresh: Refresh | None = None

    def __post_init__(self) -> None:
        if not self.provider and "*" not in self.secret.split("."):
            raise ValueError(f"the login in {self.file} needs a `provider`")


@dataclass(frozen=True)
class Accounts:
    providers: Words = ()  # whose keys are taken from the environment; "*" is all
    accounts_of: str = ""  # the built-in agent whose provider switches it has, if not its own name
    hosts: Hosts = ()
    side_hosts: Hosts = ()
    websockets: bool = True  # False makes it fall back to plain requests, which can be inspected
    signed_variables: Words = ()  # any of them means that requests are signed inside the agent
    logins: tuple[Login, ...] = ()
