"""The base class and the helpers that the agents' provider choices share."""

import copy
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from containment.host.agents import documents, endpoints
from containment.host.agents.documents import Document
from containment.host.agents.home import AgentHome
from containment.host.agents.keyring import Keyring
from containment.host.agents.logins import Logins
from containment.host.agents.redaction import is_secret_name, redact
from containment.host.agents.settings import SettingsFile
from containment.host.agents.settings_sources import Invocation
from containment.policy.left_out import LeftOut

_ON = ("1", "true", "yes", "on")
_DEFAULTS = ("/etc/codex/config.toml", "/system-defaults.json")  # machine-wide; the person's win


class Cloud(NamedTuple):
    """A cloud whose SDK signs requests or fetches tokens within the agent, so cannot be brokered."""

    name: str
    variables: tuple[str, ...]  # that hold its credentials, or lead to them
    folder: str  # in HOME, where they are kept otherwise


AWS = Cloud(
    "AWS",
    (
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_CONFIG_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
    ),
    ".aws",
)
AZURE = Cloud("Azure", ("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_CONFIG_DIR"), ".azure")
GOOGLE = Cloud("Google Cloud", ("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"), ".config/gcloud")


class ProviderChoice:
    """Applies an agent's rules for choosing a provider. The base class serves an agent that has none.

    `KeyBroker` calls `select`, `locate`, `add_keys` and `verify`, in that order.
    """

    ignored_urls: tuple[str, ...] = ()  # variables that move a provider for other programs alone

    def __init__(
        self, start: Invocation, keyring: Keyring, home: AgentHome, files: list[SettingsFile], logins: Logins
    ) -> None:
        self.policy, self.arguments, self.root = start.policy, start.arguments, start.root
        self.keyring, self.home, self.logins = keyring, home, logins
        self.files = files  # in rising precedence
        self.providers, self.variables = keyring.providers, keyring.variables
        self.environment = keyring.provisions.environment

    def select(self) -> None:
        """Decide which providers the agent will use, and which it will not."""

    def locate(self) -> None:
        """Set the providers' hosts. URLs in variables and settings have already been applied."""

    def add_keys(self) -> None:
        """Broker the keys that are not in a provider's variables, a settings file or a login file."""

    def verify(self) -> None:
        """Stop the start if the chosen provider is unusable."""

    def stop(self, thing: LeftOut) -> None:
        self.keyring.leave_out(thing)
        self.keyring.provisions.stops.append(thing)

    def require(self, provider: str) -> None:
        if unusable := self.keyring.unusable.get(provider):
            self.stop(unusable)

    def refuse_login_variables(self, names: Iterable[str], advice: str) -> None:
        """Stop for each of these that is set and not handed in. `{}` in `advice` stands for its name."""
        for name in filter(self.variables.get, names):
            if name not in self.policy.environment:
                reason = f"{name} chooses a way of logging in that cannot be brokered."
                self.stop(LeftOut(name, reason, advice=advice.format(name)))

    def is_on(self, switch: str) -> bool:
        return self.policy.environment.get(switch, self.variables.get(switch, "")).strip().lower() in _ON

    def first(self, *variables: str) -> str:
        """The value of the first of these variables that is set."""
        return next(filter(None, map(self.variables.get, variables)), "")

    def options(self, *names: str) -> list[str]:
        """The values of one of the agent's command-line options, as in `-m x`, `-mx` or `--model=x`."""
        values, words = [], iter(self.arguments)
        for word in words:
            if word == "--":
                break
            name, is_joined, value = word.partition("=")
            if name in names:
                values.append(value if is_joined else next(words, ""))
            elif word[:2] in names:
                values.append(word[2:])
        return values

    def pass_variables(self, *patterns: str) -> None:
        """Pass in the non-secret variables that match `patterns`, such as a provider's region."""
        for name, value in self.variables.items():
            is_wanted = any(fnmatchcase(name, pattern) for pattern in patterns)
            if is_wanted and (self.is_on(name) or not is_secret_name(name)) and redact(value) == value:
                self.environment.setdefault(name, value)

    def is_handed_in(self, cloud: Cloud) -> bool:
        folder = Path.home() / cloud.folder
        is_mounted = any(mount.source.is_relative_to(folder) for mount in self.policy.mounts)
        return is_mounted or any(name in self.policy.environment for name in cloud.variables)

    def broker_header_variable(
        self, variable: str, providers: Iterable[str], between: str, join: str
    ) -> None:
        """Broker the secrets in a variable that lists `Name: value` headers, split by the regex `between`."""
        if variable in self.policy.environment or not (text := self.variables.get(variable)):
            return
        names, entries = list(providers), []
        for entry in re.split(between, text):
            header, is_header, value = (part.strip() for part in entry.partition(":"))
            if is_header and endpoints.is_secret_header(header, value):
                value = endpoints.brokered_header(names, header, value, self.keyring)
                if self.keyring.handed_in.intersection(names):
                    value, reason = "", "It holds a secret, and none is brokered beside a key from --env."
                    self.keyring.leave_out(LeftOut(f"{header} in {variable}", reason, "env", (variable,)))
            if is_header and value:
                entries.append(f"{header}: {value}")
        self.environment[variable] = join.join(entries)

    def require_readable(self, files: Iterable[SettingsFile], choosing: str) -> None:
        """Stop the start if a broken settings file, which is left out, seems to choose the provider.

        `choosing` is a regex that finds such a choice in the file's text.
        """
        for path in (path for file in files if file.left_out for path in file.source.paths):
            try:
                documents.read(path)
            except ValueError as error:
                if re.search(choosing, self.home.text(str(path))):
                    reason = f"{error}, and it chooses the provider."
                    self.stop(LeftOut("your choice of provider", reason, advice="Correct that file."))

    def report_mcp_logins(self, *files: str) -> None:
        for file in files:
            if self.home.locate(file).is_file():
                self.keyring.leave_out(mcp_logins_left_out(f"~/{file}"))


def merged_settings(files: Iterable[SettingsFile]) -> Document:
    whole: Document = {}
    for file in sorted(files, key=lambda file: not file.settings.file.endswith(_DEFAULTS)):
        documents.overlay(whole, copy.deepcopy(file.document))
    return whole


def cloud_not_brokered(what: str, cloud: Cloud, key: str = "") -> LeftOut:
    """Explain that `what` needs a cloud's credentials. `key` names a variable for a plain key instead."""
    reason = (
        f"{what} takes {cloud.name} credentials that are used within the agent, so they cannot stay outside."
    )
    hand_in = f"hand them in with --env NAME (such as {cloud.variables[0]}), and their hosts with --allow."
    return LeftOut(what, reason, advice=f"Set {key}, or {hand_in}" if key else f"To go on, {hand_in}")


def mcp_logins_left_out(where: str) -> LeftOut:
    reason = "Logins to MCP servers are not brokered."
    advice = "Give the server a token in a header of its settings, which is brokered."
    return LeftOut(f"the MCP logins in {where}", reason, advice=advice)
