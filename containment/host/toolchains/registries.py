"""Registries as rules and credentials: download, but not publish."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from containment.host.agents.documents import Document, parse
from containment.host.provisions import Provisions
from containment.host.toolchains.caches import Cache, may_be_shown, shared_left_out
from containment.host.toolchains.endpoints import DOWNLOAD, Endpoint
from containment.host.toolchains.file_hosts import FileHosts
from containment.host.toolchains.programs import head_of
from containment.host.toolchains.projects import Projects
from containment.host.toolchains.scripts import Scanner
from containment.policy.left_out import LeftOut
from containment.policy.plan import Mount
from containment.policy.policy import Policy
from containment.policy.rules import Reason, Route, judge

# Where a URL holds a token, as some hosted registries have it.
_TOKEN_IN_PATH = re.compile(r"/(?=[^/]*[a-z])(?=[^/]*[A-Z])(?=[^/]*[0-9][^/]*[0-9])[A-Za-z0-9_=]{16,}(?:/|$)")


@dataclass
class Registries:
    """What the package managers' settings add up to."""

    policy: Policy
    checkout: Path
    found: Provisions = field(default_factory=Provisions)
    may_ask: bool = True  # or else no registry is contacted, and what was learnt before has to do
    caches: list[Cache] = field(default_factory=list)
    environments: list[Path] = field(default_factory=list)  # this project's, kept outside it
    git_remotes: dict[str, str] = field(default_factory=dict)  # what a tool fetches with git, and why
    variables: set[str] = field(default_factory=set)  # the host's that are dealt with

    def __post_init__(self) -> None:
        self._file_hosts = FileHosts(self.policy.pins, may_ask=self.may_ask)
        self.projects = Projects(self.checkout)

    def is_projects(self, path: Path) -> bool:
        return f"{os.path.realpath(path)}/".startswith(f"{self.checkout}/")

    def read(self, path: Path) -> str:
        """A settings file; never one of the project's, which could name any host."""
        content = head_of(path, 1 << 20)
        return "" if not content or self.is_projects(path) else content.decode("utf-8-sig", "replace")

    def document(self, path: Path, ending: str = "") -> Document:
        """A settings file in the format that its name, or else `ending`, stands for."""
        name = f"{path.with_suffix('')}{ending}" if ending else str(path)
        try:
            return parse(name, text) if (text := self.read(path)) else {}
        except ValueError as error:
            self.leave_out(str(path), f"It{str(error).removeprefix(name)}.", "Correct it.")
            return {}

    def show_folder(self, origin: str, folder: Path, *, holds_more: bool = False) -> None:
        """A registry that lies on this machine, read-only."""
        mounted = any(folder.is_relative_to(mount.target) for mount in self.policy.mounts)
        if mounted or self.is_projects(folder) or not may_be_shown(folder):
            return
        if holds_more or Scanner().secret_in(folder / ".git/config"):
            reason = "The folder holds more than packages."
            found = Provisions(left_out=[LeftOut(f"{origin} ({folder})", reason, "mounts", (str(folder),))])
        elif self.policy.level != "standard":
            found = Provisions(left_out=shared_left_out({folder: origin}, self.policy))
        else:
            found = Provisions(mounts=[Mount(folder.resolve(), folder, origin=origin)])
        self.found.add(found)

    def leave_out(self, what: str, reason: str, advice: str) -> None:
        self.found.add(Provisions(left_out=[LeftOut(what, reason, advice=advice)]))

    def endpoint(self, tool: str, url: str) -> Endpoint | None:
        endpoint = Endpoint.parse(url)
        if endpoint and _TOKEN_IN_PATH.search(endpoint.path):
            self.leave_out(
                f"{tool}'s registry at {endpoint.netloc}",
                "Its URL seems to hold a token, and only a login can be kept outside.",
                "Give the token as the registry's login instead.",
            )
            return None
        return endpoint

    def allow(
        self,
        tool: str,
        endpoint: Endpoint,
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
        added = Provisions(rules=[endpoint.rule(f"{tool}'s registry", (DOWNLOAD, *extra), vouched=own)])
        if endpoint.login:
            added.credentials.append(endpoint.credential(tool, _reach(endpoint), lambda: endpoint.login))
        self.found.add(added)
        if client and judge(self.policy.rules, endpoint.target).reason is not Reason.DENY_RULE:
            self._file_hosts.ask(tool, endpoint, client)
        return bool(endpoint.login)

    def allow_files(self, tool: str, url: str) -> None:
        if self.policy.downloads and (endpoint := Endpoint.parse(url)):
            self.found.add(Provisions(rules=[endpoint.rule(f"{tool}'s files", (DOWNLOAD,), vouched=False)]))

    def provisions(self) -> Provisions:
        for tool, registry, url in self._file_hosts.answers():
            self.allow_files(tool, url)
            if tool == "Cargo" and registry.login:
                self._allow_login_for_crates(registry, url)
        return self.found

    def _allow_login_for_crates(self, index: Endpoint, url: str) -> None:
        """Cargo sends an index's token to wherever that says its crates are."""
        if (crates := Endpoint.parse(url)) and crates.scheme in ("https", index.scheme):
            paths = (f"GET {crates.path.rstrip('/')}/*",)
            credential = crates.credential("Cargo", paths, lambda: index.login)
            self.found.add(Provisions(credentials=[replace(credential, placeholder=index.placeholder)]))


def _reach(endpoint: Endpoint) -> tuple[str, ...]:
    """The registry's part of its host. The same login may open much else there, such as a forge's API."""
    base = re.sub(r"/\+?simple$|(?<=/_packaging)/.*", "", endpoint.path.rstrip("/"))
    # GitLab lists the packages of an instance or a group, and serves each from the project that has it.
    if gitlab := re.fullmatch(r"(.*/api/v4)(?:/groups/[^/]+/-)?/packages/(npm|pypi)", base):
        files = f"{gitlab[1]}/projects/{{name}}/packages/{gitlab[2]}/*"
        return f"{base}/*", f"GET {files}", f"HEAD {files}"
    return (f"{base}/*",)
