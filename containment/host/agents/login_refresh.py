"""Refreshes an agent's OAuth login on the host, when its access token is about to expire.

A refresh token works once. So there is one copy of it, in the agent's own file; whoever refreshes holds a
lock, reads the file again first, and writes the answer back before using it.
"""

import base64
import fcntl
import json
import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from containment.errors import ContainmentError
from containment.files import write_atomically
from containment.host import http
from containment.host.agents import documents
from containment.host.agents.catalog import install_folder
from containment.host.agents.documents import Document, as_table, get, key_path, put, text_at
from containment.host.agents.program_files import program_files
from containment.host.agents.secret_sources import checked_key
from containment.host.toolchains.endpoints import basic_login
from containment.policy.profiles.accounts import Refresh
from containment.policy.rules import Pin

# Seconds. The agents refresh five minutes early, so one that is running on the host goes first.
REFRESH_MARGIN = 60
STALE_LOCK = 60
MAX_SCRIPT = 64 << 20
GRACE = 1  # for an agent that takes no lock to write down the token that it just got

_SCRIPTS = ("bundle/*.js", "*.js")


@dataclass(frozen=True)
class RefreshingLogin:
    """A `SecretSource` that returns the access token in a login file, refreshing it if that is due."""

    agent: str
    file: Path
    secret: str
    refresh: Refresh
    locks: Sequence[Path]
    pins: Sequence[Pin]
    package: str = ""  # the agent's, on npm

    def __call__(self) -> str:
        document = self._read()
        if self._is_due(document):
            try:
                with self._locked():
                    document = self._renewed()
            except OSError as error:
                raise self._failure(str(error), "Check the network, then try again.") from None
        return checked_key(text_at(document, self.secret), str(self.file))

    def _failure(self, why: str, fix: str = "") -> ContainmentError:
        fix = fix or f"Log in again with {self.agent}, outside containment. This session then picks it up."
        return ContainmentError(f"The login in {self.file} could not be refreshed: {why}.", fix)

    def _read(self) -> Document:
        for pause in (0, 0.05, 0.2):  # some agents rewrite the file in place
            time.sleep(pause)
            with suppress(ValueError):
                if text_at(document := documents.read(self.file), self.secret):
                    return document
        raise self._failure("it is gone")

    def _is_due(self, document: Document) -> bool:
        if self.refresh.expires:
            expiry, unit = get(document, self.refresh.expires), 1000
        else:
            expiry, unit = _claims(text_at(document, self.secret)).get("exp"), 1
        return (expiry / unit if isinstance(expiry, int | float) else math.inf) < time.time() + REFRESH_MARGIN

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with ExitStack() as stack:
            folder = os.open(self.file.resolve().parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
            for lock in self.locks:
                stack.enter_context(_folder_lock(lock))
            yield

    def _renewed(self) -> Document:
        document, refresh = self._read(), self.refresh
        if not self._is_due(document):
            return document
        if not os.access(self.file.resolve().parent, os.W_OK):
            raise self._failure("its folder is read-only, so the new token would be lost")
        spent = text_at(document, refresh.token)
        parameters = {"grant_type": "refresh_token", "refresh_token": spent} | refresh.parameters
        status, answer = self._post(parameters | self._from_program())
        if status != 200 or not text_at(answer, "access_token"):
            time.sleep(GRACE)
            if not self._is_due(document := self._read()):
                return document
            raise self._failure(f"the provider answered {status}")
        with suppress(ContainmentError):  # the file's other entries may have changed meanwhile
            document = self._read()
        lifetime = answer.get("expires_in")
        for where, value in (
            (self.secret, answer["access_token"]),
            (refresh.token, answer.get("refresh_token")),
            (refresh.identity, answer.get("id_token")),
            (refresh.expires, int((time.time() + (lifetime if isinstance(lifetime, int) else 3600)) * 1000)),
            (refresh.refreshed, datetime.now(UTC).isoformat()),
        ):
            if where and value:
                put(document, key_path(where), value)
        write_atomically(self.file.resolve(), documents.render(self.file.name, document))
        return document

    def _post(self, fields: dict[str, str]) -> tuple[int, Document]:
        """Send `fields` to the OAuth token endpoint. Returns the status and the JSON answer."""
        refresh, url = self.refresh, urlsplit(self.refresh.url)
        if url.scheme != "https":
            raise ConnectionError("its token endpoint is not an https URL")
        headers = {"Content-Type": f"application/{'x-www-form-urlencoded' if refresh.form else 'json'}"}
        if refresh.basic:
            headers["Authorization"] = f"Basic {basic_login(fields.get('client_id', ''), refresh.basic)}"
        pin = next((pin for pin in self.pins if pin.host == url.hostname), None)
        body = urlencode(fields) if refresh.form else json.dumps(fields)
        status, content = http.request(refresh.url, headers, pin, body)
        with suppress(ValueError):
            return status, as_table(json.loads(content))
        return status, {}

    def _from_program(self) -> dict[str, str]:
        """The parameters of the agent's OAuth client, read from its installed scripts."""
        patterns = self.refresh.from_program
        if not patterns:
            return {}
        seen = set()
        for script in self._scripts():
            if script in seen or not script.is_file() or script.stat().st_size > MAX_SCRIPT:
                continue
            seen.add(script)
            code = script.read_text(errors="replace")
            found = {name: match[1] for name, text in patterns.items() if (match := re.search(text, code))}
            if len(found) == len(patterns):
                return found
        raise self._failure(
            f"the installed {self.agent} does not show its OAuth client",
            f"Run {self.agent} once outside containment, which refreshes it. This session then picks it up.",
        )

    def _scripts(self) -> Iterator[Path]:
        for file in program_files(self.agent, self.package or self.agent, _SCRIPTS):
            yield file
            if not file.is_relative_to(install_folder(self.agent).resolve()):
                yield from sorted(file.parent.glob("*.js"))


@contextmanager
def _folder_lock(lock: Path) -> Iterator[None]:
    """Hold a lock as proper-lockfile does: the lock is a folder, and an old one is stale."""
    while True:
        with suppress(FileExistsError):
            lock.mkdir()
            break
        with suppress(FileNotFoundError):
            if abs(time.time() - lock.stat().st_mtime) > STALE_LOCK:
                lock.rmdir()
        time.sleep(0.05)
    try:
        yield
    finally:
        with suppress(OSError):
            lock.rmdir()


def _claims(token: str) -> Document:
    with suppress(IndexError, ValueError):
        return as_table(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    return {}
