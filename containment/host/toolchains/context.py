"""The state that the package managers' modules share, with helpers for settings and registries."""

import netrc
import os
import re
import stat
from dataclasses import dataclass, field, replace
from pathlib import Path

from containment.host.agents.documents import Document, parse, strings
from containment.host.provisions import Provisions
from containment.host.system_folders import is_system
from containment.host.toolchains.caches import SharedCache, is_safe_to_mount, shared_left_out
from containment.host.toolchains.endpoints import DOWNLOAD, HttpEndpoint, basic_login
from containment.host.toolchains.file_hosts import FileHosts
from containment.host.toolchains.manifests import ManifestIndex, has_link_in
from containment.host.toolchains.script_scanner import ScriptScanner
from containment.policy.left_out import LeftOut
from containment.policy.plan import Mount
from containment.policy.policy import Policy
from containment.policy.rules import Reason, Route, judge

# Where a URL holds a token, as some hosted registries have it.
_TOKEN_IN_PATH = re.compile(r"/(?=[^/]*[a-z])(?=[^/]*[A-Z])(?=[^/]*[0-9][^/]*[0-9])[A-Za-z0-9_=]{16,}(?:/|$)")
_MAX_FILE_SIZE = 1 << 20
NOT_TEXT = "[\0\ud800-\udfff]"  # no path, variable or file can hold these


@dataclass
class ToolContext:
    """Reads tools' settings safely, and collects their rules, credentials, files and caches.

    A registry is allowed for downloads only, never for publishing.
    """

    policy: Policy
    checkout: Path
    provisions: Provisions = field(default_factory=Provisions)
    may_ask: bool = True  # if False, no registry is contacted, and only cached answers are used
    caches: list[SharedCache] = field(default_factory=list)
    environments: list[Path] = field(default_factory=list)  # this project's, kept outside it
    git_remotes: dict[str, str] = field(default_factory=dict)  # what a tool fetches with git, and why
    variables: set[str] = field(default_factory=set)  # the host's variables that a tool's module has handled

    def __post_init__(self) -> None:
        self._file_hosts = FileHosts(self.policy.pins, may_ask=self.may_ask)
        self.projects = ManifestIndex(self.checkout)

    def is_in_project(self, path: Path) -> bool:
        """Whether `path` lies in the project, or leads through a link there to a non-system file."""
        real = Path(os.path.realpath(path))
        return real.is_relative_to(self.checkout) or (
            has_link_in(self.checkout, path) and not is_system(real)
        )

    def is_mounted(self, path: Path) -> bool:
        return any(path.is_relative_to(mount.target) for mount in self.policy.mounts)

    def content(self, path: Path) -> bytes:
        """The bytes of a settings file, or none. A project's is refused, since it could name any host."""
        try:
            status = os.stat(path)
            if stat.S_ISCHR(status.st_mode):  # /dev/null, to have none
                return b""
            if self.is_in_project(path):
                reason = "It is the project's, and a project may not choose hosts or settings for you."
            elif not stat.S_ISREG(status.st_mode):
                reason = "It is not a regular file."
            elif status.st_size > _MAX_FILE_SIZE:
                reason = "It is larger than 1 MiB."
            else:
                return path.read_bytes()
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return b""
        except OSError as error:
            if not os.path.lexists(path):  # its folder cannot be entered
                return b""
            reason = f"It cannot be read: {error.strerror}."
        self.leave_out(str(path), reason, "Keep these settings in a small text file outside the project.")
        return b""

    def read(self, path: Path) -> str:
        text = self.content(path).decode("utf-8-sig", "replace")
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            self.leave_out(str(path), f"It is not UTF-8 text, in line {line}.", "Save it as UTF-8.")
            return ""
        return text

    def netrc_login(self, host: str) -> str:
        path = Path(os.environ.get("NETRC") or os.path.expanduser("~/.netrc"))
        if not self.read(path):
            return ""
        try:
            entry = netrc.netrc(path).hosts.get(host)
        except (OSError, ValueError, netrc.NetrcParseError) as error:  # its message may quote a password
            reason = f"It has a syntax error near line {getattr(error, 'lineno', 1)}."
            self.leave_out(str(path), reason, "Correct it.")
            return ""
        return basic_login(entry[0], entry[2] or "") if entry else ""

    def document(self, path: Path, ending: str = "") -> Document:
        """Parse a settings file, in the format of `ending` or else of its name. A broken one is reported."""
        name = f"{path.with_suffix('')}{ending}" if ending else str(path)
        try:
            document = parse(name, text) if (text := self.read(path)) else {}
        except ValueError as error:
            self.leave_out(str(path), f"It{str(error).removeprefix(name)}.", "Correct it.")
            return {}
        if any(re.search(NOT_TEXT, value) for _, value in strings(document)):
            self.leave_out(
                str(path), "A value in it has an escape that is not a valid character.", "Correct it."
            )
            return {}
        return document

    def show_folder(self, origin: str, folder: Path, *, holds_more: bool = False) -> None:
        """Mount a registry that is a local folder, read-only."""
        if self.is_mounted(folder) or self.is_in_project(folder) or not is_safe_to_mount(folder):
            return
        if holds_more or ScriptScanner().secret_in(folder / ".git/config"):
            reason = "The folder holds more than packages."
            found = Provisions(left_out=[LeftOut(f"{origin} ({folder})", reason, "mounts", (str(folder),))])
        elif self.policy.level != "standard":
            found = Provisions(left_out=shared_left_out({folder: origin}, self.policy))
        else:
            found = Provisions(mounts=[Mount(folder.resolve(), folder, origin=origin)])
        self.provisions.add(found)

    def leave_out(self, what: str, reason: str, advice: str) -> None:
        self.provisions.add(Provisions(left_out=[LeftOut(what, reason, advice=advice)]))

    def endpoint(self, tool: str, url: str) -> HttpEndpoint | None:
        endpoint = HttpEndpoint.parse(url)
        if endpoint and _TOKEN_IN_PATH.search(endpoint.path):
            reason = "Its URL seems to hold a token, and only a login can be kept outside."
            advice = "Give the token as the registry's login instead."
            self.leave_out(f"{tool}'s registry at {endpoint.netloc}", reason, advice)
            return None
        return endpoint

    def allow(
        self,
        tool: str,
        endpoint: HttpEndpoint,
        *,
        own: bool = True,
        client: str | None = None,
        extra: tuple[Route, ...] = (),
    ) -> bool:
        """Allow downloads; True if a login is brokered for them.

        `own` says that the person's settings name the registry. `client` is the page, below it, of the
        package manager's own package, whose links show where files are served.
        """
        if not self.policy.downloads:
            return False
        rule = endpoint.rule(f"{tool}'s registry", (DOWNLOAD, *extra), vouched=own)
        logins = [endpoint.credential(tool, _login_paths(endpoint))] if endpoint.login else []
        self.provisions.add(Provisions(rules=[rule], credentials=logins))
        if client and judge(self.policy.rules, endpoint.target).reason is not Reason.DENY_RULE:
            self._file_hosts.ask(tool, endpoint, client)
        return bool(endpoint.login)

    def allow_files(self, tool: str, url: str) -> None:
        if self.policy.downloads and (endpoint := HttpEndpoint.parse(url)):
            rule = endpoint.rule(f"{tool}'s files", (DOWNLOAD,), vouched=False)
            self.provisions.add(Provisions(rules=[rule]))

    def finish(self) -> Provisions:
        for tool, registry, url in self._file_hosts.answers():
            self.allow_files(tool, url)
            if tool == "Cargo" and registry.login:
                self._allow_login_for_crates(registry, url)
        return self.provisions

    def _allow_login_for_crates(self, index: HttpEndpoint, url: str) -> None:
        """Send an index's token to the host of its crates too, as Cargo does."""
        if (crates := HttpEndpoint.parse(url)) and crates.scheme in ("https", index.scheme):
            paths = (f"GET {crates.path.rstrip('/')}/*",)
            credential = crates.credential("Cargo", paths, lambda: index.login)
            self.provisions.add(Provisions(credentials=[replace(credential, placeholder=index.placeholder)]))


def _login_paths(endpoint: HttpEndpoint) -> tuple[str, ...]:
    """The paths that get a registry's login, which may open much else on its host, such as a forge's API."""
    base = re.sub(r"/\+?simple$|(?<=/_packaging)/.*", "", endpoint.path.rstrip("/"))
    # GitLab lists the packages of an instance or a group, and serves each from the project that has it.
    if gitlab := re.fullmatch(r"(.*/api/v4)(?:/groups/[^/]+/-)?/packages/(npm|pypi)", base):
        files = f"{gitlab[1]}/projects/{{name}}/packages/{gitlab[2]}/*"
        return f"{base}/*", f"GET {files}", f"HEAD {files}"
    return (f"{base}/*",)
