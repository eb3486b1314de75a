"""What the apt and dnf sides share: their interface, the choice of sources, and running their programs."""

import contextlib
import difflib
import hashlib
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple, Protocol
from urllib.parse import urlsplit

from containment.errors import ContainmentError
from containment.host.packages.bundles import Bundle, PackageArchive
from containment.host.packages.messages import SourceAnswer
from containment.policy.addresses import is_public
from containment.text import plain

LISTS_LAST = 3600  # seconds
_AFTER_A_MISS = 30  # seconds before an unknown name or a failure makes the lists be fetched again
_PORTS = {"http": 80, "https": 443, "ftp": 21}
# Every parser finds the same host in one of these.
_PLAIN_WEB_ADDRESS = re.compile(r"https?://([\w.%~:-]+@)?[A-Za-z0-9.-]+(:[0-9]+)?(/\S*)?")
_URL = re.compile(r"(\w+://)(?:\S*@)?([^/?#\s'\"]*)[^\s'\"]*")
_PATH = re.compile(r"(?<![\w/])/(?!/|usr/s?bin/|s?bin/)[^\s'\"]+")  # an rpm can depend on a program's path
_RESOLVED_ADDRESS = re.compile(r" \[IP: [^\]]*\]| \([0-9a-f]*[.:][0-9a-f.:]+\)(?=[.,])")


class PackageSystem(NamedTuple):
    """The system that packages are chosen for."""

    identity: str
    files: Path | None = None  # for an image, a copy of its package manager's files

    @property
    def name(self) -> str:
        return "the image" if self.files else "this machine"


class PackageManager(Protocol):
    def look_up(self, name: str) -> Bundle:
        """Work out what the package of exactly this name needs. It downloads only lists."""

    def download(self, archives: Sequence[PackageArchive], folder: Path) -> list[Path]:
        """Fetch and check exactly these. The files are returned in the same order."""

    def files_of(self, archive: Path) -> contextlib.AbstractContextManager[IO[bytes]]:
        """The archive's files, as a tar stream."""

    def script_of(self, archive: Path) -> str:
        """What would run after its installation."""


class SourceGate:
    """Decides which sources may be used, and remembers why the others may not."""

    def __init__(self, system: PackageSystem, ask: Callable[[str, int], SourceAnswer]) -> None:
        self._system, self._ask = system, ask
        self._own_hosts: set[str] = set()
        self.notes: list[str] = []

    def note_own_sources(self, urls: Iterable[str]) -> None:
        """An image may use the hosts of this machine's sources."""
        self._own_hosts = {url.partition("://")[2].partition("/")[0].rpartition("@")[2] for url in urls}

    def leave_out(self, source: str, why: str) -> None:
        if (note := f"The source {hosts_only(source)} is not used. {why}") not in self.notes:
            self.notes.append(note)

    def admits(self, url: str) -> bool:
        try:
            why = self._refusal(url)
        except ValueError:
            why = "Its address cannot be read."
        if why:
            self.leave_out(url, why)
        return not why

    def _refusal(self, url: str) -> str:
        parts = urlsplit(url)
        if self._system.files and not _PLAIN_WEB_ADDRESS.fullmatch(url):
            return "An image's source must have a plain HTTP or HTTPS address."
        if not parts.hostname:
            return ""
        port = parts.port or _PORTS.get(parts.scheme.rpartition("+")[2], 443)
        answer = self._ask(parts.hostname, port)
        if answer.refusal or not self._system.files or answer.is_vouched or parts.netloc in self._own_hosts:
            return answer.refusal
        host = f"{parts.hostname}:{port}"
        if not answer.is_allowed:  # so its name is not even resolved
            return f"Only the image names it. It needs a grant of `net {host}`, or --allow {host}."
        if _is_private(parts.hostname):
            return f"Only the image names it, and it is at a private address. It needs --allow {host}."
        return ""

    def error(self, cause: str, fix: str) -> ContainmentError:
        """An error that also names the sources that were left out, since those may be the reason."""
        return ContainmentError(" ".join([cause, *self.notes[:10]]), fix)

    def no_source(self) -> ContainmentError:
        return self.error(
            f"{self._system.name.capitalize()} has no package source that this session can use.",
            "A source must be signed, and within the session's rules.",
        )

    def unknown(self, name: str, names: Collection[str], providers: Collection[str]) -> ContainmentError:
        if providers:
            return ContainmentError(
                f"{name} is a virtual package.", f"Ask for one of: {', '.join(sorted(providers)[:20])}."
            )
        near = difflib.get_close_matches(name.lower(), names, cutoff=0.75)
        return self.error(
            f"The sources of {self._system.name} have no package called {name}.",
            f"Did you mean {' or '.join(near)}?" if near else "Give its exact name.",
        )


def _is_private(host: str) -> bool:
    with contextlib.suppress(OSError):  # behind a proxy, no name may resolve here
        return not all(is_public(str(found[4][0])) for found in socket.getaddrinfo(host, None))
    return False


class ListsAge:
    """When a folder's lists were last fetched, and what went wrong then."""

    def __init__(self, folder: Path) -> None:
        self._stamp = folder / "fetched"

    def is_due(self, *, after_miss: bool = False) -> bool:
        with contextlib.suppress(OSError):
            facts = self._stamp.stat()
            limit = _AFTER_A_MISS if after_miss or facts.st_size else LISTS_LAST
            return not 0 <= time.time() - facts.st_mtime < limit
        return True

    @property
    def is_whole(self) -> bool:
        return self._stamp.exists() and not self._stamp.stat().st_size

    def note_fetched(self, trouble: str) -> None:
        self._stamp.write_text(trouble)

    def expire(self) -> None:
        self._stamp.unlink(missing_ok=True)

    @property
    def notes(self) -> list[str]:
        trouble = self._stamp.read_text()
        return [f"Some lists could not be fetched, so they are old or missing: {trouble}"] if trouble else []


def bundle_of(
    name: str,
    system: PackageSystem,
    archives: Sequence[PackageArchive],
    conflicts: Sequence[str],
    sources: Sequence[str],
    notes: Sequence[str],
) -> Bundle:
    """Put the package first, and say where the system's own packages stand in its way."""
    said = [
        f"It wants {each.name} {each.version}, but {system.name} has {each.installed}, whose files stay. "
        "If it does not work, upgrade that there."
        for each in archives
        if each.installed
    ]
    said += (
        f"It conflicts with {other}, which {system.name} has, and whose files stay." for other in conflicts
    )
    ordered = sorted(archives, key=lambda each: (each.name != name, each.name, each.architecture))
    return Bundle(name, system.identity, ordered, sorted(set(sources)), [*said, *notes])


def hosts_only(text: str) -> str:
    """Drop logins, resolved addresses and paths, since the agent reads errors.

    The path of a URL can hold a token, and apt names its files after URLs.
    """
    return _RESOLVED_ADDRESS.sub("", _PATH.sub("…", _URL.sub(r"\1\2", text)))


def without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url)


def brief(said: str) -> str:
    return plain(hosts_only(" ".join(said.split()[:200])), limit=700)


def has_digest(file: Path, digest: str) -> bool:
    algorithm, _, wanted = digest.partition(":")
    with contextlib.suppress(OSError, ValueError), file.open("rb") as content:
        return hashlib.file_digest(content, algorithm).hexdigest() == wanted
    return False


def not_fetched(said: str) -> ContainmentError:
    return ContainmentError(
        f"The packages could not be fetched: {brief(said)}",
        "Try again. If the source has newer versions by now, deny the request and have it made anew.",
    )


def run_tool(
    *command: str | Path, cwd: Path | str = "/", input: str = ""
) -> subprocess.CompletedProcess[str]:
    """Run a program with its messages in English. The supervisor limits the time of the whole job."""
    environment = os.environ | {"LC_ALL": "C.UTF-8", "LANGUAGE": ""}
    return subprocess.run(
        command,
        cwd=cwd,
        env=environment,
        input=input,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )


@contextlib.contextmanager
def output_of(*command: str | Path, stdin: IO[bytes] | int = subprocess.DEVNULL) -> Iterator[IO[bytes]]:
    """A program's output as it comes. Raises afterwards if the program failed."""
    with subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        yield process.stdout
        while process.stdout.read(1 << 16):
            pass
    if process.returncode:
        raise ContainmentError(f"{command[0]} cannot read a package.", "Its source may be damaged.")
