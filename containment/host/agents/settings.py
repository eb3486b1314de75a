"""One of the agent's settings files, on its way into the sandbox."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from containment.host.agents import documents, endpoints, restrictions
from containment.host.agents.documents import Document, Place, find, get, place, put, remove, table_at
from containment.host.agents.home import Home
from containment.host.agents.keyring import PLACEHOLDER_END, Keyring
from containment.host.agents.secrets import WITHHELD, is_secret_name, may_hold_secret, redact
from containment.policy.plan import HOME
from containment.policy.profiles import Settings
from containment.policy.profiles.accounts import Endpoint

_PASSED_TO_PROGRAMS = frozenset({"env", "environment", "set", "set-env", "args", "headers", "http_headers"})
# As in "get_token": "deny", and "server.key": "none".
_PERMISSIONS = frozenset({"allow", "ask", "deny", "none", "read", "write", "prompt", "forbidden"})


class SettingsFile:
    def __init__(self, settings: Settings, home: Home, root: Path) -> None:
        self.settings = settings
        self.notices: list[str] = []
        self.document: Document = {}
        self._home = home
        self._root = root
        self._folder = home.locate(settings.file).parent
        self._label = f"~/{settings.file}"
        self._harmless: set[Place] = set()
        self._withheld: list[str] = []
        whole: Document = {}
        for name in (settings.file, *settings.also):
            try:
                documents.overlay(whole, documents.read(home.locate(name)))
            except ValueError as error:
                self.notices.append(f"{error}, so it is left out.")
        for where, value in self._find(whole, settings.keep):
            put(self.document, where, value)
        declined = get(whole, settings.declined_keys)
        self.declined_keys = (
            [str(ending) for ending in declined if ending] if isinstance(declined, list) else []
        )
        self.variables = {name: str(value) for name, value in table_at(whole, settings.variables).items()}

    def _find(self, document: Document, patterns: Iterable[str]) -> list[tuple[Place, Any]]:
        return [found for pattern in patterns for found in find(document, place(pattern, self._root))]

    def _servers(self) -> Iterator[tuple[Endpoint, Place, Document]]:
        for endpoint in self.settings.endpoints:
            for where, table in self._find(self.document, [endpoint.at]):
                if isinstance(table, dict):
                    yield endpoint, where, table

    @property
    def programs(self) -> list[str]:
        """Those that start its local MCP servers."""
        return [
            name for endpoint, _, table in self._servers() if (name := endpoints.program_of(endpoint, table))
        ]

    def locate_servers(self, keyring: Keyring) -> None:
        for endpoint, where, table in self._servers():
            name = endpoints.provider_name(endpoint, where)
            if not endpoints.locate(endpoint, name, table, keyring, self._folder) and where:
                remove(self.document, where)

    def broker_keys(self, keyring: Keyring) -> None:
        for endpoint, where, table in self._servers():
            name = endpoints.provider_name(endpoint, where)
            # Again, since a later file may have given this name another URL.
            endpoints.locate(endpoint, name, table, keyring, self._folder)
            endpoints.broker(endpoint, name, table, keyring, self._folder)
            for dotted in filter(None, (endpoint.key_variable, endpoint.header_variables)):
                self._harmless.add(where + place(dotted))
        variables = table_at(self.document, self.settings.variables)
        for variable in variables.keys() & keyring.provisions.environment.keys():
            variables[variable] = keyring.provisions.environment[variable]

    def finish(self, keyring: Keyring) -> None:
        """Take out the secrets that are left and what cannot work inside, and add what the profile sets."""
        settings = self.settings
        dropped = [where for where, value in self._find(self.document, settings.drop) if value]
        for where in dropped:
            remove(self.document, where)
        self.document = self._clean(self.document, (), keyring.secrets)
        if dropped:
            names = ", ".join(".".join(where) for where in dropped)
            self.notices.append(f"Left out of {self._label}, since they need the host: {names}.")
        if self._withheld:
            self.notices.append(
                f"Secrets left out of {self._label}: {', '.join(dict.fromkeys(self._withheld))}. "
                "To hand one in, have the file refer to a variable, and pass that with --env NAME."
            )
        for dotted, off in settings.no_sandbox.items():
            theirs = get(self.document, dotted)
            if theirs != off and (theirs is not None or settings.sandbox_by_default):
                self.notices.append(
                    f"The agent's own sandbox cannot run within this one, and is off ({dotted})."
                )
                put(self.document, place(dotted), off)
        for provider, defaults in settings.with_key.items():
            for dotted, value in defaults.items():
                if provider in keyring.placeholders and get(self.document, dotted) is None:
                    put(self.document, place(dotted), value)
        for dotted, value in settings.set.items():
            if isinstance(value, list):  # adds to theirs
                theirs = get(self.document, dotted) or []
                ours = [with_home(item) if isinstance(item, str) else item for item in value]
                value = [*(theirs if isinstance(theirs, list) else [theirs]), *ours]
            put(self.document, place(dotted, self._root), value)

    def _clean(self, value: Any, where: Place, secrets: set[str], flag: str = "") -> Any:
        """`flag` is the word before this one in a list, as in ["--api-key", "…"]."""
        if where in self._harmless:
            return value
        if isinstance(value, dict):
            table = restrictions.with_redacted_keys(value, lambda key: redact(key, secrets))
            if table.keys() != value.keys():
                self._note_withheld(where)
            cleaned = {key: self._clean(item, (*where, key), secrets) for key, item in table.items()}
            return {key: item for key, item in cleaned.items() if item != WITHHELD}
        if isinstance(value, list):
            flags = ["", *(item if str(item).startswith("-") else "" for item in value)]
            return [
                self._clean(item, where, secrets, flag or " ")
                for item, flag in zip(value, flags, strict=False)
            ]
        if not isinstance(value, str) or not value or value in _PERMISSIONS:
            return value
        if re.fullmatch(rf"(\w+ )?[\w-]+{PLACEHOLDER_END}", value):
            return value
        named = is_secret_name(where[-1]) or is_secret_name(flag)
        passed = not _PASSED_TO_PROGRAMS.isdisjoint(where) or bool(flag and where[-1] == "command")
        text = re.sub(r"\{file:([^}]+)\}", lambda match: self._prompt(match[1], named or passed), value)
        literal = endpoints.REFERENCE.sub(r"\4", text).removeprefix("Bearer ")
        if literal and (named or (passed and may_hold_secret(literal))):
            text = WITHHELD
        text = redact(text, secrets)
        if WITHHELD in text:
            self._note_withheld(where)
            text = restrictions.widened_in_list(where[-1], text) if flag else text
        folder = self.settings.file.rpartition("/")[0]
        return self._home.relocate(text, folder) if folder else text

    def _note_withheld(self, where: Place) -> None:
        self._withheld.append(".".join(where).replace(str(self._root), "…") or "a name")

    def _prompt(self, name: str, secret: bool) -> str:
        """A file that a setting refers to is not inside, so a prompt is put in its place."""
        path = endpoints.referenced_file(name, self._folder)
        try:
            return (
                WITHHELD if secret or path.suffix not in (".md", ".txt") else path.read_text(errors="replace")
            )
        except OSError:
            return ""


def settings_files(settings: Settings, home: Home, root: Path) -> list[SettingsFile]:
    paths = sorted(home.locate(settings.file).parent.glob(settings.siblings)) if settings.siblings else []
    siblings = [
        replace(settings, file=str(Path(settings.file).with_name(path.name)), also=()) for path in paths
    ]
    return [SettingsFile(each, home, root) for each in (settings, *siblings)]


def with_home(text: str) -> str:
    return text.replace("{home}", str(HOME))
