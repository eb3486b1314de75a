"""Brokers one agent's keys and logins, and allows the hosts that they are for."""

import os
from collections.abc import Sequence
from importlib import import_module

from containment.host.agents import choices
from containment.host.agents.choices.base import ProviderChoice
from containment.host.agents.documents import Document
from containment.host.agents.home import AgentHome
from containment.host.agents.keyring import PLACEHOLDER_END, Keyring
from containment.host.agents.logins import Logins
from containment.host.agents.redaction import is_secret_name
from containment.host.agents.settings import SettingsFile
from containment.host.agents.settings_sources import Invocation
from containment.policy.hatches import Kind
from containment.policy.left_out import LeftOut
from containment.policy.profiles import Profile
from containment.policy.rules import Rule

_CHOICES = {"claude": "Claude", "codex": "Codex", "gemini": "Gemini", "opencode": "Opencode"}
_OFF = ("", "0", "false")
_NEED_NO_MODEL = ("--version", "-v", "-V", "--help", "-h")


class KeyBroker:
    """Collects one agent's keys in a `Keyring`. A command with no profile gets all known providers' keys."""

    def __init__(
        self, start: Invocation, profile: Profile | None, home: AgentHome, files: list[SettingsFile]
    ) -> None:
        self._start, self._policy, self._home, self._files = start, start.policy, home, files
        self._generic = profile is None
        self._profile = profile or Profile(providers=("*",))
        self._origin = f"profile {'generic' if self._generic else start.agent}"
        self.keyring = Keyring(start.policy, self._variables(), self._origin, self._profile.providers)

    def _variables(self) -> dict[str, str]:
        variables: dict[str, str] = {}
        for name in self._profile.variable_files:
            variables |= self._home.variables(name)
        variables |= os.environ
        for file in self._files:
            variables |= file.variables
        declined = tuple(ending for file in self._files for ending in file.declined_keys)
        return {name: value for name, value in variables.items() if not value.strip().endswith(declined)}

    def broker(self) -> dict[str, Document]:
        """Broker every key and login. Returns the content of each login file inside."""
        keyring = self.keyring
        logins = Logins(self._start, self._profile, self._home, keyring)
        kind = _choice_class(self._profile.accounts_of or self._start.agent)
        choice = kind(self._start, keyring, self._home, self._files, logins)
        # First which providers are meant, then where each is, then their keys.
        choice.select()
        keyring.follow_url_variables(choice.ignored_urls)
        for file in self._files:
            file.locate_servers(keyring)
        choice.locate()
        keyring.add_keys()
        for file in self._files:
            file.broker_keys(keyring)
        choice.add_keys()
        logins.bring()
        choice.verify()
        return {file: document for file, document in logins.inside.items() if document}

    def allow_hosts(self) -> None:
        profile, keyring, provisions = self._profile, self.keyring, self.keyring.provisions
        if self._policy.offline or _needs_no_model(self._start.arguments):
            provisions.stops = []
        if self._policy.offline:
            provisions.rules, provisions.credentials, provisions.grants = [], [], []
            variables = provisions.environment.items()
            provisions.environment = {name: it for name, it in variables if not it.endswith(PLACEHOLDER_END)}
            return
        provisions.rules = [rule._replace(websockets=profile.websockets) for rule in provisions.rules]
        has_model = keyring.has_model or bool(profile.hosts)
        provisions.rules += [Rule(host, True, self._origin) for host in profile.hosts]
        provisions.rules += [
            Rule(host, False, self._origin, quiet=True)
            for host in profile.side_hosts
            if has_model or not keyring.providers.serves(host)  # with no key, the person may log in there
        ]
        if not has_model and not provisions.stops:
            self._report_no_key()

    def _report_no_key(self) -> None:
        variables = self.keyring.variables
        signing = [name for name in self._profile.signed_variables if variables.get(name, "") not in _OFF]
        if signing and not any(map(is_secret_name, self._policy.environment)):
            reason = "That cloud's requests are signed within the agent, so its keys cannot stay outside."
            advice = "To hand them in, pass each with --env NAME, and the model's host with --allow."
            self.keyring.leave_out(LeftOut(signing[0], reason, advice=advice))
        elif not signing and not self._generic:
            asks = ": whichever it tries becomes a request" if Kind.NET in self._policy.hatches else ""
            self.keyring.provisions.notices.append(
                f"No key or login was found for {self._start.agent}, so no model host is allowed{asks}. "
                "Set your provider's key in this shell, or log in outside first."
            )


def _needs_no_model(arguments: Sequence[str]) -> bool:
    """Whether the first option asks for help or the version. A later one could be an option's value."""
    options = [word for word in arguments if word.startswith("-")]
    return bool(options) and options[0] in _NEED_NO_MODEL


def _choice_class(agent: str) -> type[ProviderChoice]:
    if agent not in _CHOICES:
        return ProviderChoice
    # Only this agent's module is loaded: see loading.py.
    kind: type[ProviderChoice] = getattr(import_module(f"{choices.__name__}.{agent}"), _CHOICES[agent])
    return kind
