"""The agent's login files, rebuilt around placeholders."""

from collections.abc import Sequence

from containment.host.agents import documents
from containment.host.agents.documents import Document, Place, find, place, put, text_at
from containment.host.agents.home import Home
from containment.host.agents.keyring import PLACEHOLDER_END, Keyring
from containment.host.agents.refresh import LiveLogin
from containment.host.agents.sources import Cached, Source
from containment.policy.profiles.accounts import Login, Refresh
from containment.policy.rules import Pin

# Inside, a login never looks due, so the agent never tries to refresh it.
_FAR_OFF = "2100-01-01T00:00:00Z"
_FAR_OFF_MILLISECONDS = 4_102_444_800_000


def bring_logins(
    agent: str, logins: Sequence[Login], home: Home, keyring: Keyring, pins: Sequence[Pin]
) -> dict[str, Document]:
    """What each file holds inside."""
    real: dict[str, Document] = {}
    for file in dict.fromkeys(login.file for login in logins):
        try:
            real[file] = documents.read(home.locate(file))
        except ValueError as error:
            real[file] = {}
            keyring.provisions.notices.append(f"{error}, so it is left out.")
    inside: dict[str, Document] = {file: {} for file in real}
    for login in logins:
        theirs, ours = real[login.file], inside[login.file]
        for where, secret in find(theirs, place(login.secret)):
            name = dict(zip(place(login.secret), where, strict=True)).get("*", "")
            provider = login.provider or name
            if not secret or not isinstance(secret, str):
                continue
            keyring.secrets.add(secret)
            if not keyring.knows(provider):
                keyring.provisions.notices.append(
                    f"The key for {provider} is left out, since its host is not known. "
                    f"Name it with `hosts` under [credentials.{provider}] in your settings."
                )
                continue
            keyring.bind(provider, login.paths_of)
            source: str | Source = secret
            if refresh := login.refresh:
                locks = [home.locate(lock) for lock in refresh.locks]
                live = LiveLogin(agent, home.locate(login.file), login.secret, refresh, locks, pins)
                source = Cached(live, lifetime=0)
                keyring.secrets.add(text_at(theirs, refresh.token))
                _never_due(refresh, theirs, ours)
            _fill(login, where, keyring.add(provider, login.file, source), ours)
            for kept in login.keep:
                for spot, value in find(theirs, tuple(name if key == "*" else key for key in place(kept))):
                    put(ours, spot, value)
        if login.or_key and not ours and login.provider in keyring.placeholders:
            _fill(login, place(login.secret), keyring.placeholders[login.provider], ours)
    return {file: document for file, document in inside.items() if document}


def _fill(login: Login, where: Place, placeholder: str, ours: Document) -> None:
    put(ours, where, placeholder)
    for dotted, value in login.set.items():
        put(ours, place(dotted), value)


def _never_due(refresh: Refresh, theirs: Document, ours: Document) -> None:
    unsigned = text_at(theirs, refresh.identity).rpartition(".")[0] + ".unsigned"
    for where, value in (
        (refresh.token, f"refresh{PLACEHOLDER_END}"),
        (refresh.expires, _FAR_OFF_MILLISECONDS),
        (refresh.refreshed, _FAR_OFF),
        (refresh.identity, unsigned),
    ):
        if where:
            put(ours, place(where), value)
