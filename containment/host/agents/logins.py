"""Rebuilds an agent's login files for the sandbox, with placeholders for the tokens."""

from containment.host.agents import documents
from containment.host.agents.documents import Document, KeyPath, find, key_path, put, text_at
from containment.host.agents.home import AgentHome
from containment.host.agents.keyring import PLACEHOLDER_END, Keyring
from containment.host.agents.secret_sources import CachedSecret, SecretSource
from containment.host.agents.settings_sources import Invocation
from containment.policy.left_out import LeftOut
from containment.policy.profiles import Profile
from containment.policy.profiles.accounts import Login, Refresh

# Inside, a login never looks due, so the agent never tries to refresh it.
_FAR_FUTURE = "2100-01-01T00:00:00Z"
FAR_FUTURE_MS = 4_102_444_800_000


class Logins:
    """An agent's login files: `real` has their content on the host, and `inside` in the sandbox."""

    def __init__(self, start: Invocation, profile: Profile, home: AgentHome, keyring: Keyring) -> None:
        self._agent, self._home, self._keyring, self._pins = start.agent, home, keyring, start.policy.pins
        self._package = profile.install.npm if profile.install else ""
        self.kinds = list(profile.logins)
        self.real: dict[str, Document] = {}
        self.inside: dict[str, Document] = {}
        self.unread: dict[str, LeftOut] = {}
        for file in dict.fromkeys(login.file for login in self.kinds):
            self.real[file], self.inside[file] = {}, {}
            try:
                self.real[file] = documents.read(home.locate(file))
            except ValueError as error:
                self.unread[file] = LeftOut(f"~/{file}", f"{error}.", advice="Correct it, or log in again.")
                keyring.leave_out(self.unread[file])

    def bring(self) -> None:
        keyring = self._keyring
        for login in self.kinds:
            theirs, ours = self.real[login.file], self.inside[login.file]
            for where, secret in find(theirs, key_path(login.secret)):
                if secret and isinstance(secret, str):
                    self._bring(login, where, secret)
            if login.or_key and not ours and login.provider in keyring.placeholders:
                _fill(login, key_path(login.secret), keyring.placeholders[login.provider], ours)

    def _bring(self, login: Login, where: KeyPath, secret: str) -> None:
        keyring, theirs, ours = self._keyring, self.real[login.file], self.inside[login.file]
        name = dict(zip(key_path(login.secret), where, strict=True)).get("*", "")
        provider, refresh = login.provider or name, login.refresh
        keyring.secrets.update((secret, text_at(theirs, refresh.token) if refresh else secret))
        if provider in keyring.providers.excluded:
            return
        if not keyring.knows(provider):
            keyring.mark_unusable(provider, unknown_host(provider))
            return
        keyring.borrow_paths(provider, login.paths_of)
        source: str | SecretSource = secret
        if refresh:
            # It loads the HTTP client, which a start with no such login is spared: 40 ms of 320.
            from containment.host.agents.login_refresh import RefreshingLogin

            locks = [self._home.locate(lock) for lock in refresh.locks]
            file = self._home.locate(login.file)
            live = RefreshingLogin(self._agent, file, login.secret, refresh, locks, self._pins, self._package)
            source = CachedSecret(live, lifetime=0)
            _never_due(refresh, theirs, ours)
        _fill(login, where, keyring.add(provider, login.file, source, is_login=bool(refresh)), ours)
        for kept in login.keep:
            for spot, value in find(theirs, tuple(name if key == "*" else key for key in key_path(kept))):
                put(ours, spot, value)


def unknown_host(provider: str) -> LeftOut:
    advice = f"Name it with `hosts` under [credentials.{provider}] in your settings."
    return LeftOut(f"the key for {provider}", f"The host of {provider} is not known.", advice=advice)


def _fill(login: Login, where: KeyPath, placeholder: str, ours: Document) -> None:
    put(ours, where, placeholder)
    for dotted, value in login.set.items():
        put(ours, key_path(dotted), value)


def _never_due(refresh: Refresh, theirs: Document, ours: Document) -> None:
    unsigned = text_at(theirs, refresh.identity).rpartition(".")[0] + ".unsigned"
    for where, value in (
        (refresh.token, f"refresh{PLACEHOLDER_END}"),
        (refresh.expires, FAR_FUTURE_MS),
        (refresh.refreshed, _FAR_FUTURE),
        (refresh.identity, unsigned),
    ):
        if where:
            put(ours, key_path(where), value)
