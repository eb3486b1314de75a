"""Registries as rules and credentials: download, but not publish."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from containment.host.provisions import Provisions
from containment.host.toolchains.endpoints import DOWNLOAD, Endpoint
from containment.host.toolchains.file_hosts import FileHosts
from containment.host.toolchains.programs import head_of
from containment.policy.left_out import LeftOut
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

    def __post_init__(self) -> None:
        self._file_hosts = FileHosts(self.policy.pins, may_ask=self.may_ask)

    def is_projects(self, path: Path) -> bool:
        return f"{os.path.realpath(path)}/".startswith(f"{self.checkout}/")

    def read(self, path: Path) -> str:
        """A settings file; never one of the project's, which could name any host."""
        content = head_of(path, 1 << 20)
        return "" if not content or self.is_projects(path) else content.decode("utf-8-sig", "replace")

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
        for tool, url in self._file_hosts.answers():
            self.allow_files(tool, url)
        return self.found


def _reach(endpoint: Endpoint) -> tuple[str, ...]:
    """The registry's part of its host. The same login may open much else there, such as a forge's API."""
    base = re.sub(r"/\+?simple$|(?<=/_packaging)/.*", "", endpoint.path.rstrip("/"))
    return (f"{base}/*",)
