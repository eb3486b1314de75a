"""Puts together what one agent brings into a sandbox: keys, settings, instructions and the hosts it needs."""

import json
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from containment.host.agents import documents, restrictions
from containment.host.agents.gitconfig import gitconfig
from containment.host.agents.home import MAX_FILE, MAX_FILES, MAX_TOTAL, Home
from containment.host.agents.instructions import instructions
from containment.host.agents.keys import Keys
from containment.host.agents.secrets import is_secret_name, may_hold_secret, redact
from containment.host.agents.settings import settings_files, with_home
from containment.host.provisions import Provisions
from containment.policy.policy import Policy
from containment.policy.profiles import Profile

_HAND_IN = "To hand one in, have the file refer to a variable, and pass that with --env NAME."


class Setup:
    """`profile` of None is any other command: it gets the known providers' keys, and no files."""

    def __init__(
        self, policy: Policy, agent: str, profile: Profile | None, root: Path, arguments: Sequence[str]
    ) -> None:
        self._policy = policy
        self._profile = profile or Profile()
        self._root = root
        self._home = Home(self._profile.moved)
        self._files = [
            file for each in self._profile.settings for file in settings_files(each, self._home, root)
        ]
        self._keys = Keys(policy, agent, profile, self._home, self._files, arguments)
        self._keyring = self._keys.keyring

    @property
    def programs(self) -> list[str]:
        """Those that the agent's settings start."""
        return [program for file in self._files for program in file.programs]

    def provide(self) -> Provisions:
        provisions = self._keyring.provisions
        self._provide_documents(self._keys.broker())
        self._provide_copies()
        self._provide_environment()
        self._keys.allow_hosts()
        provisions.first_home_files[".gitconfig"] = gitconfig(self._root, provisions.credentials)
        return provisions

    def _provide_documents(self, logins: dict[str, documents.Document]) -> None:
        provisions = self._keyring.provisions
        for file in self._files:
            name = file.settings.file
            file.finish(self._keyring)
            documents.overlay(file.document, logins.pop(name, {}))
            provisions.notices += [notice for notice in file.notices if notice not in provisions.notices]
            if file.document:
                files = provisions.first_home_files if file.settings.state else provisions.home_files
                files[name] = documents.render(name, file.document)
        provisions.home_files |= {name: documents.render(name, login) for name, login in logins.items()}

    def _provide_copies(self) -> None:
        profile, provisions = self._profile, self._keyring.provisions
        copies = {name: content for pattern in profile.copy for name, content in self._home.files(pattern)}
        if profile.instructions:
            theirs = next(filter(None, map(self._home.text, profile.instructions)), "")
            names = [credential.name for credential in provisions.credentials if credential.needs_grant]
            ours = instructions(self._policy, names)
            copies[profile.instructions[0]] = f"{theirs}\n\n{ours}".lstrip("\n").encode()
        if not any(fnmatchcase(name, pattern) for name in copies for pattern in profile.stubs_unless):
            copies |= {name: text.encode() for name, text in profile.stubs.items()}
        redacted = []
        for name, content in copies.items():
            provisions.first_home_files[name] = content
            text = content.decode(errors="surrogateescape")
            if (cleaned := redact(text, self._keyring.secrets)) != text:
                cleaned = restrictions.widened_in_file(name, cleaned)
                provisions.first_home_files[name] = cleaned.encode(errors="surrogateescape")
                redacted.append(name)
        if redacted:
            provisions.notices.append(
                f"Text that looks like a secret is left out of {_all(redacted)}. {_HAND_IN}"
            )
        if self._home.secret_files:
            provisions.notices.append(
                f"Not copied, since such files hold secrets: {_all(self._home.secret_files)}. "
                "Pass a value with --env NAME, or show a file at its own path with --mount PATH."
            )
        if self._home.left_out:
            provisions.notices.append(
                f"Not copied: {_some(self._home.left_out)}. A file must be readable (behind a link, by "
                f"others too) and within {MAX_FILE >> 20} MiB; "
                f"all, within {MAX_TOTAL >> 20} MiB and {MAX_FILES:,} files."
            )

    def _provide_environment(self) -> None:
        profile, provisions, variables = self._profile, self._keyring.provisions, self._keyring.variables
        withheld = []
        for name, value in variables.items():
            wanted = any(fnmatchcase(name, pattern) for pattern in profile.pass_variables)
            if not wanted or name in provisions.environment:
                continue
            if not is_secret_name(name) and not may_hold_secret(value):
                provisions.environment[name] = value
                continue
            if name not in self._policy.environment:
                withheld.append(name)
            if rules := self._rules_in(value):
                provisions.environment[name] = rules
        if withheld:
            provisions.notices.append(
                f"What looks like a secret is left out of the environment: {', '.join(withheld)}. "
                "To hand one in, pass it with --env NAME."
            )
        provisions.environment |= {name: with_home(value) for name, value in profile.environment.items()}

    def _rules_in(self, value: str) -> str:
        """A variable may hold a table of permissions, as JSON. Without it, the agent could do more."""
        clean = partial(redact, known=self._keyring.secrets)
        try:
            rules = json.loads(value, object_hook=lambda table: restrictions.with_redacted_keys(table, clean))
        except (ValueError, RecursionError):
            return ""
        return json.dumps(rules) if restrictions.is_permission_table(rules) else ""


def _all(names: list[str]) -> str:
    return ", ".join(f"~/{name}" for name in dict.fromkeys(names))


def _some(names: list[str]) -> str:
    return _all(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
