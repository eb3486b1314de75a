"""Brokers one agent's keys and logins, and allows the hosts that they are for."""

import os
from collections.abc import Sequence

from containment.host.agents.documents import Document
from containment.host.agents.home import Home
from containment.host.agents.keyring import PLACEHOLDER_END, Keyring
from containment.host.agents.logins import bring_logins
from containment.host.agents.secrets import is_secret_name
from containment.host.agents.settings import SettingsFile
from containment.policy.hatches import Kind
from containment.policy.policy import Policy
from containment.policy.profiles import Profile
from containment.policy.rules import Rule

_OFF = ("", "0", "false")


class Keys:
    """`profile` of None is any other command: it gets the known providers' keys."""

    def __init__(
        self,
        policy: Policy,
        agent: str,
        profile: Profile | None,
        home: Home,
        files: Sequence[SettingsFile],
        arguments: Sequence[str],
    ) -> None:
        self._policy, self._agent, self._home, self._files = policy, agent, home, files
        self._arguments = arguments
        self._generic = profile is None
        self._profile = profile or Profile(providers=("*",))
        self._origin = f"profile {'generic' if self._generic else agent}"
        self.keyring = Keyring(policy, self._variables(), self._origin, self._profile.providers)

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
        """Returns what each login file holds inside."""
        profile, keyring = self._profile, self.keyring
        # First where each provider is, then its keys.
        keyring.follow_url_variables()
        for file in self._files:
            file.locate_servers(keyring)
        keyring.add_keys()
        for file in self._files:
            file.broker_keys(keyring)
        return bring_logins(self._agent, profile.logins, self._home, keyring, self._policy.pins)

    def allow_hosts(self) -> None:
        profile, keyring, provisions = self._profile, self.keyring, self.keyring.provisions
        if self._policy.offline:
            provisions.rules, provisions.credentials, provisions.grants = [], [], []
            provisions.environment = {
                name: value
                for name, value in provisions.environment.items()
                if not value.endswith(PLACEHOLDER_END)
            }
            return
        provisions.rules = [rule._replace(websockets=profile.websockets) for rule in provisions.rules]
        has_model = keyring.has_model or bool(profile.hosts)
        provisions.rules += [Rule(host, True, self._origin) for host in profile.hosts]
        provisions.rules += [
            Rule(host, False, self._origin, quiet=True)
            for host in profile.side_hosts
            if has_model or not keyring.serves(host)  # with no key, that may be where the person logs in
        ]
        self._remark_on_keys(has_model)

    def _remark_on_keys(self, has_model: bool) -> None:
        provisions, variables = self.keyring.provisions, self.keyring.variables
        signed = next(
            (name for name in self._profile.signed_variables if variables.get(name, "") not in _OFF), ""
        )
        if signed and any(is_secret_name(name) for name in self._policy.environment):
            return
        # AWS_PROFILE is in many shells; a variable that is passed on is the agent's own switch.
        if signed and (not has_model or signed in provisions.environment):
            provisions.notices.append(
                f"{signed} is set, but that cloud's requests are signed within the agent, so its "
                "credentials cannot be kept outside. To hand them in, pass each with --env NAME, and the "
                "model's host with --allow."
            )
        elif not has_model and not self._generic:
            asks = ": whichever it tries becomes a request" if Kind.NET in self._policy.hatches else ""
            provisions.notices.append(
                f"No key or login was found for {self._agent}, so no model host is allowed{asks}. "
                "Set your provider's key in this shell, or log in outside first."
            )
